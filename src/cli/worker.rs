//! `torna worker`: the hidden command that executes one job in a process of its own.

use anyhow::Result;

use crate::cli::{EXIT_FAILURE, EXIT_INTERRUPTED, Exit};
use crate::executor::JobOutcome;
use crate::executor::worker::run_worker;

#[derive(clap::Args)]
pub struct Args {
    /// Run as a cluster's job, which outlives the run that submitted it
    #[arg(long)]
    batch: bool,
    /// Use the CPU if the job asks for a GPU and this build can use none
    #[arg(long)]
    gpu_optional: bool,
}

pub fn run(args: Args) -> Result<()> {
    match run_worker(args.batch, args.gpu_optional)? {
        JobOutcome::Interrupted => Err(Exit(EXIT_INTERRUPTED).into()),
        JobOutcome::Failed(_) => Err(Exit(EXIT_FAILURE).into()),
        _ => Ok(()),
    }
}
