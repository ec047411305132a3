//! Runs the instances that the cache lacks: the scheduler, and the local and Slurm executors.
//! A job is self-contained, so the same code executes it in this process, in a worker or under Slurm.

mod budget;
mod curves;
mod display;
mod execute;
mod job;
mod local;
mod schedule;
mod slurm;
mod stage_state;
pub mod status_files;
pub mod worker;

pub use budget::{Budget, DeviceChoice};
pub use curves::CurveFiles;
pub use display::iterate_warnings;
pub use job::JobOutcome;
pub use schedule::{Scheduler, StageStatus};
pub use slurm::Slurm;
pub use stage_state::get_stage_state;

/// The runtime of `torna run` and of a worker: one event loop thread, and a pool of blocking threads.
fn create_runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Stages run on the blocking threads, and model code needs a main thread's stack size.
    tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(16 << 20).build()
}
