//! `torna completions`: prints a shell's completion script.
//! The script is generated from the command line's own definition.

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{self, Cli};

#[derive(clap::Args)]
pub struct Args {
    /// The shell [default: the one that $SHELL names]
    shell: Option<Shell>,
}

pub fn run(args: Args) -> Result<()> {
    let shell = args
        .shell
        .or_else(Shell::from_env)
        .context("cannot tell which shell this is; name one, as in `torna completions bash`")?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "torna", &mut script);
    cli::print(script)
}
