//! The Slurm executor: submits jobs for one instance until its result is stored.
//! It adopts a job that an earlier run left, spreads shards over an array, and submits again after a time limit.

mod queue;
mod sbatch;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::{Mutex, Semaphore};
use torna_stage::{ArrayTask, Device, Kind, ResourceClass, Type};

use super::DeviceChoice;
use super::job::{Job, JobOutcome};
use super::status_files::{self, StatusFile};
use crate::spec::{Resources, SpecError, SpecResult, read_settings};
use queue::{JobId, Queue, QueuedJob, create_slurm_command};
use sbatch::{Request, Settings, Submission};

const DEFAULT_SETTINGS: &str = "slurm.yaml";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The delay after `sbatch` fails for a passing reason doubles from the first of these to the second.
const MIN_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
/// How long a shared file system may take to show what a finished job wrote.
const FILE_SYSTEM_LAG: Duration = Duration::from_secs(65);
/// How many jobs in a row may end with nothing saved: by their time limit, and by preemption or node failure.
const MAX_TIMEOUTS_WITHOUT_PROGRESS: usize = 2;
const MAX_PREEMPTIONS_WITHOUT_PROGRESS: usize = 10;

pub struct Slurm {
    settings: Settings,
    device: DeviceChoice,
    started: Instant,
    queue: Queue,
    slots: Semaphore,
    /// The jobs to cancel on Ctrl-C; `None` after that. It is held while submitting.
    active: Mutex<Option<ActiveJobs>>,
}

#[derive(Default)]
struct ActiveJobs {
    ids: BTreeSet<JobId>,
    /// The comments of the jobs that may have been queued although `sbatch` failed.
    unconfirmed: BTreeSet<String>,
}

/// The result of one try to put a job in the queue.
enum Attempt {
    Submitted(SubmittedJob),
    Deferred(String),
    /// No job is needed.
    Finished(JobOutcome),
}

/// A job in the queue that is working on the key.
struct SubmittedJob {
    id: JobId,
    is_array: bool,
}

impl Slurm {
    /// Reads the settings at `path`, or in `slurm.yaml` if that exists.
    pub fn new(path: Option<&Path>, device: DeviceChoice) -> SpecResult<Self> {
        if let Some(missing) =
            ["sbatch", "squeue", "scancel"].iter().find(|program| which::which(program).is_err())
        {
            return Err(SpecError::usage(format!(
                "--executor slurm needs `{missing}`, which is not on PATH"
            ))
            .help("run torna on the cluster's login node"));
        }
        let path = path.or(Some(Path::new(DEFAULT_SETTINGS)).filter(|path| path.exists()));
        let settings: Settings = path.map(read_settings).transpose()?.unwrap_or_default();
        let (slots, active) = (
            Semaphore::new(settings.max_jobs.min(Semaphore::MAX_PERMITS)),
            Mutex::new(Some(ActiveJobs::default())),
        );
        let queue = Queue::default();
        for cluster in settings.list_clusters() {
            queue.add_cluster(&cluster);
        }
        Ok(Self { settings, device, started: Instant::now(), queue, slots, active })
    }

    /// Whether a light stage with this many bytes of input is too large for the login node.
    pub fn is_large_input(&self, byte_count: u64) -> bool {
        byte_count > self.settings.max_local_bytes
    }

    pub async fn cancel_all(&self) {
        let ActiveJobs { mut ids, unconfirmed } =
            self.active.lock().await.take().unwrap_or_default();
        if !unconfirmed.is_empty() {
            let jobs = self.queue.query_jobs().await.unwrap_or_default().into_iter();
            let queued =
                jobs.filter(|(_, job)| unconfirmed.contains(&job.comment) && !job.has_ended());
            ids.extend(queued.map(|(id, _)| id));
        }
        for ids in Vec::from_iter(ids).chunk_by(|a, b| a.cluster == b.cluster) {
            let mut scancel = create_slurm_command("scancel");
            scancel.args(ids[0].cluster.iter().map(|cluster| format!("--clusters={cluster}")));
            scancel.args(ids.iter().map(|id| id.number.to_string()));
            if !scancel.status().await.is_ok_and(|status| status.success()) {
                tracing::warn!("could not cancel every one of the jobs {}", ids.iter().join(", "));
            }
        }
    }

    pub async fn run_job(
        &self,
        mut job: Job,
        kind: &Kind,
        resources: Resources,
    ) -> Result<JobOutcome> {
        let _slot = self.slots.acquire().await?;
        let needs_gpu = resources.gpus.map_or(self.device == DeviceChoice::Cuda, |gpus| {
            gpus > 0 && self.device != DeviceChoice::Cpu
        });
        job.allocation.device = if kind.resource_class == ResourceClass::Neural && needs_gpu {
            Device::Gpu
        } else {
            Device::Cpu
        };
        job.allocation.gpu_count = resources.gpus.unwrap_or(1);
        job.allocation.threads =
            resources.threads.unwrap_or(if kind.resource_class == ResourceClass::External {
                1
            } else {
                self.settings.threads
            });
        job.allocation.share = self.plan_array(&job).filter(|_| kind.sharded);
        let (work, mut no_progress_count) = (job.get_work_directory(), 0);
        loop {
            let saved_before = get_last_save_time(&work.get_state_directory());
            let request = Request {
                job: &job,
                resource_class: kind.resource_class,
                resources: &resources,
                is_gpu_optional: self.device == DeviceChoice::Auto,
            };
            let submitted = match self.submit_with_retries(&request).await? {
                Ok(submitted) => submitted,
                Err(outcome) => return Ok(outcome),
            };
            let ended = self.wait_for_job(&job, &submitted).await;
            let is_stopping = self
                .active
                .lock()
                .await
                .as_mut()
                .map(|active| active.ids.remove(&submitted.id))
                .is_none();
            let Some(ended) = ended.filter(|_| !job.is_done()) else {
                return Ok(JobOutcome::Stored);
            };
            if is_stopping {
                return Ok(JobOutcome::Interrupted);
            }
            if submitted.is_array
                && !ended.states.is_empty()
                && ended.states.iter().all(|state| state == "COMPLETED")
            {
                // One more job concatenates the shards.
                job.allocation.share = None;
                continue;
            }
            no_progress_count = if get_last_save_time(&work.get_state_directory()) > saved_before {
                0
            } else {
                no_progress_count + 1
            };
            match get_retry_reason(&job, &ended, no_progress_count) {
                Ok(reason) => tracing::info!(
                    "note    {}: job {} {reason}; submitting it again",
                    job.id,
                    submitted.id
                ),
                Err(reason) => {
                    let message = format!("{reason} (Slurm job {})", submitted.id);
                    StatusFile::Failed.write(&work, &message);
                    return Ok(JobOutcome::Failed(message));
                }
            }
        }
    }

    /// How to spread the job's shards, if its input is large enough for an array.
    fn plan_array(&self, job: &Job) -> Option<ArrayTask> {
        let texts = job
            .inputs
            .iter()
            .filter(|input| matches!(input.ty, Type::Text | Type::Parallel | Type::Nbest));
        let tasks = texts.map(|input| input.listing.count_bytes()).sum::<u64>()
            / self.settings.array_task_bytes;
        Some(ArrayTask { index: 0, count: self.settings.max_array_tasks.min(tasks as usize) })
            .filter(|task| task.count > 1)
    }

    /// Returns the job that works on the key, or the outcome that makes one unnecessary.
    async fn submit_with_retries(
        &self,
        request: &Request<'_>,
    ) -> Result<Result<SubmittedJob, JobOutcome>> {
        let (mut delay, mut not_before) = (MIN_RETRY_DELAY, self.started);
        loop {
            match self.adopt_or_submit(request, not_before).await? {
                Attempt::Submitted(submitted) => return Ok(Ok(submitted)),
                Attempt::Finished(outcome) => return Ok(Err(outcome)),
                Attempt::Deferred(reason) => tracing::warn!(
                    "{}: sbatch failed ({reason}); trying again in {}s",
                    request.job.id,
                    delay.as_secs()
                ),
            }
            tokio::time::sleep(delay).await;
            (delay, not_before) = (MAX_RETRY_DELAY.min(2 * delay), Instant::now());
        }
    }

    /// Finds the key's job in a snapshot of the queue from after `not_before`, or else submits one.
    async fn adopt_or_submit(&self, request: &Request<'_>, not_before: Instant) -> Result<Attempt> {
        let (job, work) = (request.job, request.job.get_work_directory());
        let recorded = sbatch::read_job_id(job);
        let adopted = self.find_active_job(job, recorded.as_ref(), not_before).await;
        let mut active = self.active.lock().await;
        let Some(active) = active.as_mut() else {
            return Ok(Attempt::Finished(JobOutcome::Interrupted));
        };
        let comment = sbatch::format_comment(job, job.allocation.share.is_some());
        active.unconfirmed.remove(&comment);
        if let Some(adopted) = adopted {
            tracing::info!("adopt   {}: job {} is already in the queue", job.id, adopted.id);
            if recorded.is_none() {
                sbatch::write_job_id(job, &adopted.id);
            }
            active.ids.insert(adopted.id.clone());
            return Ok(Attempt::Submitted(adopted));
        }
        // Under the key's lock, two runs can't both submit.
        let Some(lock) = work.try_acquire_lock()?.filter(|_| sbatch::read_job_id(job) == recorded)
        else {
            return Ok(Attempt::Finished(JobOutcome::Busy));
        };
        if job.is_done() {
            lock.remove_work_directory();
            // After a retry, it is this run's unconfirmed job that stored it.
            let is_retry = not_before > self.started;
            return Ok(Attempt::Finished(if is_retry {
                JobOutcome::Stored
            } else {
                JobOutcome::Reused
            }));
        }
        status_files::clear_outcome(&work);
        let submission = sbatch::submit_job(request, &self.settings).await?;
        self.queue.record_submission();
        let id = match submission {
            Submission::Queued(id) => id,
            Submission::Deferred(reason) => {
                active.unconfirmed.insert(comment);
                return Ok(Attempt::Deferred(reason));
            }
        };
        if let Some(cluster) = &id.cluster {
            self.queue.add_cluster(cluster);
        }
        let tasks = job
            .allocation
            .share
            .map(|task| format!(", an array of {} tasks", task.count))
            .unwrap_or_default();
        tracing::info!("submit  {}: job {id}{tasks}", job.id);
        active.ids.insert(id.clone());
        Ok(Attempt::Submitted(SubmittedJob { id, is_array: job.allocation.share.is_some() }))
    }

    /// The key's queued or running job, if one was ever submitted. It is found by its comment,
    /// since ids are reused, and `sbatch` may have failed before it printed one.
    async fn find_active_job(
        &self,
        job: &Job,
        recorded: Option<&JobId>,
        not_before: Instant,
    ) -> Option<SubmittedJob> {
        let id_file = StatusFile::SlurmJob.get_path(&job.get_work_directory());
        let age = id_file.metadata().and_then(|metadata| metadata.modified()).ok()?.elapsed();
        let submitted = Instant::now().checked_sub(age.unwrap_or_default());
        let cluster_added =
            recorded.and_then(|id| Some(self.queue.add_cluster(id.cluster.as_ref()?)));
        let since = submitted.into_iter().chain(cluster_added).fold(not_before, Instant::max);
        let snapshot = loop {
            match self.queue.get_snapshot_since(since).await {
                Some(snapshot) => break snapshot,
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        };
        [false, true].into_iter().find_map(|is_array| {
            let comment = sbatch::format_comment(job, is_array);
            let mut jobs = snapshot.jobs.iter();
            let (id, _) =
                jobs.find(|(_, queued)| queued.comment == comment && !queued.has_ended())?;
            Some(SubmittedJob { id: id.clone(), is_array })
        })
    }

    /// Waits until the result is stored, and returns `None`, or until the job has ended without it.
    async fn wait_for_job(&self, job: &Job, submitted: &SubmittedJob) -> Option<Arc<QueuedJob>> {
        let (mut last_poll, mut completed) = (Instant::now(), None);
        while !job.is_done() {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Some(snapshot) = self.queue.get_snapshot_since(last_poll).await else {
                continue;
            };
            last_poll = Instant::now();
            let queued = snapshot.jobs.get(&submitted.id).cloned().unwrap_or_default();
            let may_lag = !submitted.is_array
                && queued.has_state("COMPLETED")
                && completed.get_or_insert(last_poll).elapsed() < FILE_SYSTEM_LAG;
            if queued.has_ended() && !may_lag {
                return Some(queued);
            }
        }
        None
    }
}

/// Why a job that ended without a result should be submitted again, or else why the stage has failed.
fn get_retry_reason(
    job: &Job,
    ended: &QueuedJob,
    no_progress_count: usize,
) -> Result<&'static str, String> {
    let (work, fail) = (job.get_work_directory(), |reason: &str| Err(reason.to_owned()));
    let is_preempted =
        ["PREEMPTED", "NODE_FAIL", "BOOT_FAIL"].iter().any(|state| ended.has_state(state));
    match StatusFile::Failed.read(&work) {
        _ if ended.has_state("CANCELLED") => fail("its job was cancelled"),
        _ if ended.has_state("OUT_OF_MEMORY") => {
            fail("its job ran out of memory; raise `resources.memory`")
        }
        _ if is_preempted && no_progress_count >= MAX_PREEMPTIONS_WITHOUT_PROGRESS => {
            fail("its jobs keep being preempted, or losing their node, before they save anything")
        }
        _ if is_preempted => Ok("was preempted or lost its node"),
        Some(message) if !ended.has_state("TIMEOUT") => Err(message),
        _ if ended.has_state("TIMEOUT") || StatusFile::Interrupted.read(&work).is_some() => {
            match no_progress_count {
                MAX_TIMEOUTS_WITHOUT_PROGRESS.. => fail(
                    "its jobs reach their time limit before they save anything; raise `resources.time`",
                ),
                _ => Ok("reached its time limit or was told to stop"),
            }
        }
        _ if ended.states.is_empty() && no_progress_count < MAX_TIMEOUTS_WITHOUT_PROGRESS => {
            Ok("left the queue with no result")
        }
        _ => Err(format!(
            "its job ended with no result, in the state {}",
            ended.states.iter().unique().join(", ")
        )),
    }
}

/// When a checkpoint or a shard was last written.
fn get_last_save_time(state: &Path) -> Option<SystemTime> {
    std::fs::read_dir(state)
        .ok()?
        .flatten()
        .filter_map(|item| item.metadata().ok()?.modified().ok())
        .max()
}
