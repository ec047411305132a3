//! Runs a job on this machine: on a thread of this process, or in a `torna worker`.
//! A worker confines an out-of-memory kill to one stage, and gives each its own thread pool and GPU.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::watch;
use torna_stage::Progress;

use super::execute::{JobCallbacks, LockPolicy, execute_job};
use super::job::{Job, JobOutcome};
use super::status_files::StatusFile;

/// Runs `job` on a thread, calling `on_computed` once the stage itself has returned.
pub async fn run_in_process(
    job: Job,
    progress: Progress,
    on_computed: impl Fn() + Send + 'static,
) -> Result<JobOutcome> {
    let run = move || {
        execute_job(
            job,
            LockPolicy::ReturnBusy,
            JobCallbacks { progress, on_locked: &|| {}, on_computed: &on_computed },
        )
    };
    Ok(tokio::task::spawn_blocking(run).await?)
}

/// Runs `job` in a worker, which is asked to stop when `stopping` becomes true.
pub async fn run_in_worker(job: Job, mut stopping: watch::Receiver<bool>) -> Result<JobOutcome> {
    // This names the running program even after an upgrade has replaced its file.
    let mut command = Command::new(if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    });
    command
        .arg0("torna")
        .arg("worker")
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    command.envs(job.allocation.visible_gpus.iter().map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus)));
    let mut worker = command.spawn().context("cannot start a worker")?;
    let pid = Pid::from_raw(worker.id().context("the worker has no id")? as i32);
    let (mut stdin, mut stdout) =
        worker.stdin.take().zip(worker.stdout.take()).context("the worker has no pipes")?;
    // A worker that dies before it has read its job is reported by its status.
    let _ = stdin.write_all((serde_json::to_string(&job)? + "\n").as_bytes()).await;
    let status = tokio::select! {
        status = worker.wait() => status?,
        _ = stopping.changed() => {
            let _ = kill(pid, Signal::SIGTERM);
            worker.wait().await?
        }
    };
    let _ = killpg(pid, Signal::SIGKILL);
    let mut outcome_json = Vec::new();
    stdout.read_to_end(&mut outcome_json).await?;
    Ok(match serde_json::from_slice(&outcome_json) {
        Ok(outcome) => outcome,
        Err(_) if job.is_done() => JobOutcome::Stored,
        Err(_) if *stopping.borrow() => JobOutcome::Interrupted,
        Err(_) => {
            let cause = if status.signal() == Some(Signal::SIGKILL as i32) {
                ", perhaps because it ran out of memory; the same command resumes it"
            } else {
                ""
            };
            let message = format!("its worker ended with {status}{cause}");
            StatusFile::Failed.write(&job.get_work_directory(), &message);
            JobOutcome::Failed(message)
        }
    })
}
