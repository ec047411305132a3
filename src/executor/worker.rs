//! The worker process: executes one job, read from stdin, in a process of its own.
//! A local worker dies with the run that started it, since its stdin stays open only as long as that run lives.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use torna_stage::{Device, Progress, ResourceClass};

use super::execute::{JobCallbacks, LockPolicy, execute_job};
use super::job::{Job, JobOutcome};
use super::status_files::{self, StatusFile};
use crate::spec::registry;

/// How long a stage with no checkpoint to write gets to stop by itself.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const BATCH_PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// With `is_batch`, it is a cluster's job. With `is_gpu_optional`, it uses the CPU if no GPU is usable.
pub fn run_worker(is_batch: bool, is_gpu_optional: bool) -> Result<JobOutcome> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let mut job: Job = serde_json::from_str(&line)
        .context("stdin does not hold a job of this release of torna")?;
    let mut stdout = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    job.cache.share_new_files();
    if is_batch {
        job.cache.check_cross_host_locking()?;
        resolve_node_allocation(&mut job, is_gpu_optional)?;
    } else {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            // The whole process group, so that the stage's child processes are killed too.
            let _ = kill(Pid::from_raw(-(std::process::id() as i32)), Signal::SIGKILL);
        });
    }
    // The run that submitted the job may have exited, which releases its pins.
    let mut pins = job.cache.create_pins()?;
    pins.add_keys(job.inputs.iter().map(|input| input.key).chain([job.key]))?;
    rayon::ThreadPoolBuilder::new()
        .num_threads(job.allocation.threads)
        .stack_size(16 << 20)
        .build_global()?;

    let runtime = super::create_runtime()?;
    let outcome = runtime.block_on(supervise_job(job, is_batch));
    runtime.shutdown_background();
    let outcome = outcome?;
    if !is_batch {
        stdout.write_all(&serde_json::to_vec(&outcome)?)?;
    }
    Ok(outcome)
}

/// Resolves what only the cluster's node knows: the task's index in its array, and whether it has a GPU.
fn resolve_node_allocation(job: &mut Job, is_gpu_optional: bool) -> Result<()> {
    if let Some(task) = &mut job.allocation.share {
        task.index = std::env::var("SLURM_ARRAY_TASK_ID")?.parse()?;
    }
    if job.allocation.device == Device::Gpu
        && let Err(reason) = super::budget::count_usable_gpus()
    {
        anyhow::ensure!(is_gpu_optional, "--device cuda can't be used on this node: {reason}");
        job.allocation.device = Device::Cpu;
    }
    Ok(())
}

/// Runs the job on another thread, while this one publishes its progress and handles signals.
async fn supervise_job(job: Job, is_batch: bool) -> Result<JobOutcome> {
    let [mut interrupt, mut terminate, mut time_limit_signal] = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::user_defined1())?,
    ];
    let saves_checkpoints = registry::find(&job.kind).is_some_and(|registered| {
        registered.kind.resource_class == ResourceClass::Neural && !registered.kind.sharded
    });
    let (work, progress) = (job.get_work_directory(), Progress::default());
    let mut running = tokio::task::spawn_blocking({
        let (work, progress) = (work.clone(), progress.clone());
        move || {
            let on_locked = || drop(redirect_output_to_log(&work.get_log_path()));
            execute_job(
                job,
                if is_batch { LockPolicy::Wait } else { LockPolicy::ReturnBusy },
                JobCallbacks { progress, on_locked: &on_locked, on_computed: &|| {} },
            )
        }
    });
    let mut ticks =
        tokio::time::interval(if is_batch { BATCH_PROGRESS_INTERVAL } else { PROGRESS_INTERVAL });
    let mut published = progress.get_state();
    loop {
        tokio::select! {
            outcome = &mut running => return Ok(outcome?),
            _ = ticks.tick() => {
                let state = progress.get_state();
                if state != published {
                    status_files::write_progress(&work, &state);
                    published = state;
                }
            }
            _ = interrupt.recv() => break,
            _ = terminate.recv() => break,
            _ = time_limit_signal.recv() => break,
        }
    }
    torna_stage::request_stop();
    if saves_checkpoints {
        return Ok(running.await?);
    }
    match tokio::time::timeout(STOP_TIMEOUT, running).await {
        Ok(Ok(outcome @ (JobOutcome::Stored | JobOutcome::Reused | JobOutcome::ArrayTaskDone))) => {
            Ok(outcome)
        }
        // The signal may have reached the programs that the stage ran, and their failure is not the stage's.
        _ => {
            status_files::clear_outcome(&work);
            StatusFile::Interrupted.write(&work, "");
            Ok(JobOutcome::Interrupted)
        }
    }
}

/// Sends this process's stdout and stderr to the stage's log.
fn redirect_output_to_log(log: &std::path::Path) -> Result<()> {
    let log = std::fs::File::options().create(true).append(true).open(log)?;
    nix::unistd::dup2_stdout(&log)?;
    Ok(nix::unistd::dup2_stderr(&log)?)
}
