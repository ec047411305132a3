//! Polls Slurm's queue with one `squeue` for all jobs, less often the longer nothing is submitted.
//! It needs no accounting: Slurm lists a finished job for some minutes, and the cache has the rest.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;
use tokio::sync::Mutex;

const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
/// Site-wide defaults that would change how a job is submitted, found or cancelled. Those that only
/// say where it runs, such as `SBATCH_ACCOUNT` and `SBATCH_PARTITION`, still apply.
const IGNORED_VARIABLE_PREFIXES: [&str; 12] = [
    "SQUEUE_",
    "SCANCEL_",
    "SBATCH_ARRAY_INX",
    "SBATCH_WAIT",
    "SBATCH_INPUT",
    "SBATCH_OUTPUT",
    "SBATCH_ERROR",
    "SBATCH_EXPORT",
    "SBATCH_GET_USER_ENV",
    "SBATCH_SIGNAL",
    "SBATCH_REQUEUE",
    "SBATCH_DEBUG",
];
const TERMINAL_STATES: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// A job as `squeue` lists it.
#[derive(Default)]
pub struct QueuedJob {
    pub comment: String,
    /// Its state, or for an array the state of each task.
    pub states: Vec<String>,
}

impl QueuedJob {
    pub fn has_ended(&self) -> bool {
        self.states.iter().all(|state| TERMINAL_STATES.contains(&state.as_str()))
    }

    pub fn has_state(&self, state: &str) -> bool {
        self.states.iter().any(|other| other == state)
    }
}

/// A job's number, and its cluster if it was submitted with `--clusters`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub cluster: Option<String>,
    pub number: u64,
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.number)?;
        self.cluster.iter().try_for_each(|cluster| write!(f, " on {cluster}"))
    }
}

pub struct Snapshot {
    pub time: Instant,
    pub jobs: BTreeMap<JobId, Arc<QueuedJob>>,
}

#[derive(Default)]
pub struct Queue {
    latest: Mutex<Option<Arc<Snapshot>>>,
    last_submission: std::sync::Mutex<Option<Instant>>,
    last_query: std::sync::Mutex<Option<Instant>>,
    /// The clusters to poll besides the default one, each with the time that it was added.
    clusters: std::sync::Mutex<BTreeMap<String, Instant>>,
}

impl Queue {
    pub fn record_submission(&self) {
        *self.last_submission.lock().expect("nothing panics under this lock") =
            Some(Instant::now());
    }

    /// Polls `cluster` too. Returns the time since which snapshots cover it.
    pub fn add_cluster(&self, cluster: &str) -> Instant {
        let mut clusters = self.clusters.lock().expect("nothing panics under this lock");
        *clusters.entry(cluster.into()).or_insert_with(Instant::now)
    }

    /// This user's jobs on every cluster.
    pub async fn query_jobs(&self) -> Result<BTreeMap<JobId, Arc<QueuedJob>>> {
        let clusters = self.clusters.lock().expect("nothing panics under this lock").clone();
        let mut jobs = query_cluster(None).await?;
        for cluster in clusters.keys() {
            jobs.append(&mut query_cluster(Some(cluster)).await?);
        }
        Ok(jobs.into_iter().map(|(id, job)| (id, Arc::new(job))).collect())
    }

    /// A snapshot of the queue taken after `time`, if there is one or if it is time to ask for one.
    pub async fn get_snapshot_since(&self, time: Instant) -> Option<Arc<Snapshot>> {
        let mut latest = self.latest.lock().await;
        let is_recent = |snapshot: &Arc<Snapshot>| snapshot.time >= time;
        if !latest.as_ref().is_some_and(is_recent) && self.try_start_query() {
            let query_time = Instant::now();
            match self.query_jobs().await {
                Ok(jobs) => *latest = Some(Arc::new(Snapshot { time: query_time, jobs })),
                // A busy controller is no reason to fail jobs that are running.
                Err(error) => tracing::warn!("{error:#}; trying again shortly"),
            }
        }
        latest.clone().filter(is_recent)
    }

    fn try_start_query(&self) -> bool {
        let mut submitted = self.last_submission.lock().expect("nothing panics under this lock");
        let interval = (submitted.get_or_insert_with(Instant::now).elapsed() / 10)
            .clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        let mut queried = self.last_query.lock().expect("nothing panics under this lock");
        let is_due = queried.is_none_or(|time| time.elapsed() >= interval);
        if is_due {
            *queried = Some(Instant::now());
        }
        is_due
    }
}

/// A Slurm command, in its own process group, so that Ctrl-C can't kill it before it prints a job's id.
pub fn create_slurm_command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.process_group(0);
    remove_variables(&mut command, &IGNORED_VARIABLE_PREFIXES);
    command
}

/// Keeps the environment variables that start with one of `prefixes` from `command`.
pub fn remove_variables(command: &mut Command, prefixes: &[&str]) {
    for (name, _) in std::env::vars_os() {
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
}

async fn query_cluster(cluster: Option<&str>) -> Result<BTreeMap<JobId, QueuedJob>> {
    let mut squeue = create_slurm_command("squeue");
    squeue.args(["--me", "--all", "--noheader", "--states=all", "--format=%F %T %k"]);
    // Outside a federation, `--federation` has no effect.
    squeue.arg(cluster.map_or("--federation".into(), |cluster| format!("--clusters={cluster}")));
    let output = squeue.output().await.context("cannot run squeue")?;
    ensure!(
        output.status.success(),
        "squeue failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    let (text, mut cluster) = (String::from_utf8_lossy(&output.stdout), cluster);
    let mut jobs: BTreeMap<JobId, QueuedJob> = BTreeMap::new();
    for line in text.lines() {
        if let Some(name) = line.strip_prefix("CLUSTER: ") {
            cluster = Some(name.trim());
        } else if let [number, state, comment] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
            && let Ok(number) = number.parse()
            // This is the copy of a job that another cluster of the federation has started.
            && state != "REVOKED"
        {
            let job = jobs.entry(JobId { cluster: cluster.map(Into::into), number }).or_default();
            job.comment = comment.into();
            job.states.push(state.into());
        }
    }
    Ok(jobs)
}
