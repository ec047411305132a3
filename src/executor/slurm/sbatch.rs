//! Turns a job, its resources and the site's settings into one call of `sbatch`.
//! The script is fixed text around one line of JSON, and paths reach it as arguments, so nothing is ever quoted.

use std::fs::File;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use torna_stage::{Device, ResourceClass};

use super::queue::{JobId, create_slurm_command, remove_variables};
use crate::executor::job::Job;
use crate::executor::status_files::StatusFile;
use crate::spec::Resources;

/// How long before its time limit a stage is told to write a checkpoint.
const SIGNAL_LEAD_TIME: Duration = Duration::from_secs(120);
const SBATCH_TIMEOUT: Duration = Duration::from_secs(120);
/// In lower case, what `sbatch` prints when the controller is busy or the user has too many jobs.
const TRANSIENT_ERRORS: [&str; 10] = [
    "timed out",
    "temporarily",
    "unable to contact slurm controller",
    "zero bytes were transmitted",
    "connection failure",
    "unexpected message received",
    "standby mode",
    "try again",
    "maxsubmit",
    "grpsubmit",
];
/// Follows the name of the limit that a job exceeds, if Slurm gives that.
const POLICY_ERROR: &str = "job submit limit";

/// A cluster's settings, which belong to the site and not to the experiment.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    partition: Option<String>,
    /// The partition for jobs that ask for a GPU, if it is another.
    gpu_partition: Option<String>,
    account: Option<String>,
    /// More arguments for every sbatch.
    flags: Vec<String>,
    /// The threads of a built-in stage whose `resources` name none.
    #[schemars(range(min = 1))]
    pub threads: usize,
    /// The most jobs to have queued or running at once. An array counts as one.
    #[schemars(range(min = 1))]
    pub max_jobs: usize,
    /// The most tasks in the job array of one stage.
    #[schemars(range(min = 1))]
    pub max_array_tasks: usize,
    /// How many bytes of input text justify another task.
    #[schemars(range(min = 1))]
    pub array_task_bytes: u64,
    /// How many bytes of input a light stage may have and still run beside `torna run`.
    pub max_local_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            partition: None,
            gpu_partition: None,
            account: None,
            flags: Vec::new(),
            threads: 1,
            max_jobs: 100,
            max_array_tasks: 16,
            array_task_bytes: 4 << 20,
            max_local_bytes: 256 << 20,
        }
    }
}

impl Settings {
    /// The clusters that `flags` or the environment send jobs to.
    pub fn list_clusters(&self) -> Vec<String> {
        let previous_flags = [""].into_iter().chain(self.flags.iter().map(String::as_str));
        let from_flags =
            previous_flags.zip(&self.flags).filter_map(|(previous, flag)| match previous {
                "-M" | "--clusters" | "--cluster" => Some(flag.as_str()),
                _ => ["--clusters=", "--cluster=", "-M"]
                    .iter()
                    .find_map(|name| flag.strip_prefix(name)),
            });
        let from_environment = ["SBATCH_CLUSTERS", "SLURM_CLUSTERS"].map(std::env::var);
        let lists = from_flags.chain(from_environment.iter().flatten().map(String::as_str));
        lists
            .flat_map(|list| list.split(','))
            .filter(|name| !name.is_empty())
            .map(Into::into)
            .collect()
    }
}

pub enum Submission {
    Queued(JobId),
    /// `sbatch` failed for this reason, which may pass. The job may be in the queue all the same.
    Deferred(String),
}

pub struct Request<'a> {
    pub job: &'a Job,
    pub resource_class: ResourceClass,
    pub resources: &'a Resources,
    pub is_gpu_optional: bool,
}

/// The comment that identifies this key's job in the queue, even if ids are reused.
pub fn format_comment(job: &Job, is_array: bool) -> String {
    format!("torna:{}{}", job.key, if is_array { ":array" } else { "" })
}

/// Submits the job. sbatch itself writes its id to the work directory, so a kill can't lose it.
pub async fn submit_job(request: &Request<'_>, settings: &Settings) -> Result<Submission> {
    let (job, work) = (request.job, request.job.get_work_directory());
    let mut sbatch = create_slurm_command("sbatch");
    // Slurm refuses these beside the options that the stage's resources give.
    if request.resources.memory.is_some() {
        remove_variables(&mut sbatch, &["SBATCH_MEM_PER_"]);
    }
    remove_variables(&mut sbatch, &["SBATCH_CPUS_PER_GPU"]);
    sbatch
        .args(build_options(request, settings))
        .args(&settings.flags)
        .arg("--chdir")
        .arg(job.cache.get_root());
    sbatch.arg("/dev/stdin").arg(std::env::current_exe()?).arg(work.get_log_path());
    sbatch
        .stdin(Stdio::piped())
        .stdout(File::create(StatusFile::SlurmJob.get_path(&work))?)
        .stderr(Stdio::piped());
    let flags = if request.is_gpu_optional { "--batch --gpu-optional" } else { "--batch" };
    let script = format!(
        "#!/bin/sh\nexec \"$1\" worker {flags} >>\"$2\" 2>&1 <<'JOB'\n{}\nJOB\n",
        serde_json::to_string(job)?
    );
    let mut child = sbatch.spawn().context("cannot run sbatch")?;
    let process_group = Pid::from_raw(child.id().context("sbatch has no id")? as i32);
    let mut stdin = child.stdin.take().context("sbatch has no stdin")?;
    let run_sbatch = async {
        // If sbatch refuses its options before it reads the script, its own message says more than a broken pipe.
        let _ = stdin.write_all(script.as_bytes()).await;
        drop(stdin);
        child.wait_with_output().await
    };
    let Ok(output) = tokio::time::timeout(SBATCH_TIMEOUT, run_sbatch).await else {
        let _ = killpg(process_group, Signal::SIGKILL);
        return Ok(Submission::Deferred(format!(
            "no answer in {} seconds",
            SBATCH_TIMEOUT.as_secs()
        )));
    };
    let output = output?;
    if let Some(id) = read_job_id(job) {
        return Ok(Submission::Queued(id));
    }
    let message = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    ensure!(!output.status.success(), "sbatch printed no job id");
    ensure!(is_transient_error(&message), "sbatch refused the job: {message}");
    Ok(Submission::Deferred(message.replace('\n', "; ")))
}

fn is_transient_error(message: &str) -> bool {
    let message = message.to_lowercase();
    // A named limit other than that on submitted jobs, such as `QOSMaxWallDurationPerJobLimit`, never passes.
    let names_limit = |line: &str| line.contains("error: qos") || line.contains("error: assoc");
    TRANSIENT_ERRORS.iter().any(|error| message.contains(error))
        || (message.contains(POLICY_ERROR) && !message.lines().any(names_limit))
}

/// Records an adopted job's id as `sbatch` would have.
pub fn write_job_id(job: &Job, id: &JobId) {
    let cluster = id.cluster.as_ref().map(|cluster| format!(";{cluster}")).unwrap_or_default();
    StatusFile::SlurmJob.write(&job.get_work_directory(), &format!("{}{cluster}\n", id.number));
}

/// The id of the job last submitted for this key.
pub fn read_job_id(job: &Job) -> Option<JobId> {
    // `--parsable` prints `NUMBER` or `NUMBER;CLUSTER`, and a site's wrapper may print more.
    StatusFile::SlurmJob.read(&job.get_work_directory())?.lines().rev().find_map(|line| {
        let mut fields = line.trim().split(';');
        Some(JobId { number: fields.next()?.parse().ok()?, cluster: fields.next().map(Into::into) })
    })
}

fn build_options(
    Request { job, resource_class, resources, .. }: &Request,
    settings: &Settings,
) -> Vec<String> {
    let gpus = resources.gpus.unwrap_or(usize::from(job.allocation.device == Device::Gpu));
    let partition =
        settings.gpu_partition.as_ref().filter(|_| gpus > 0).or(settings.partition.as_ref());
    let lead_seconds = resources
        .time
        .map_or(SIGNAL_LEAD_TIME, |limit| SIGNAL_LEAD_TIME.min(limit / 4))
        .as_secs()
        .max(1);
    let fixed = [
        "--parsable",
        "--nodes=1",
        "--ntasks=1",
        "--no-requeue",
        "--export=ALL",
        "--output=/dev/null",
    ]
    .map(String::from);
    let optional = [
        Some(format!("--job-name={}", job.id)),
        Some(format!("--comment={}", format_comment(job, job.allocation.share.is_some()))),
        Some(format!("--cpus-per-task={}", job.allocation.threads)),
        resources.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20).max(1))),
        resources.time.map(|limit| format!("--time={}", limit.as_secs().div_ceil(60).max(1))),
        (gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
        // A command or a light stage has no checkpoint to write, so it keeps all of its time.
        matches!(resource_class, ResourceClass::Heavy | ResourceClass::Neural)
            .then(|| format!("--signal=B:USR1@{lead_seconds}")),
        job.allocation.share.map(|task| format!("--array=0-{}", task.count - 1)),
        partition.map(|partition| format!("--partition={partition}")),
        settings.account.as_ref().map(|account| format!("--account={account}")),
    ];
    fixed.into_iter().chain(optional.into_iter().flatten()).collect()
}
