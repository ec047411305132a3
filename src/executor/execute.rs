//! Executes one job: acquires the key's lock, runs the stage, and commits its result.
//! What the stage reads is validated before and after, so that nothing is stored under the wrong key.

use std::fs;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::json;
use torna_cache::{ContentMismatch, LockMode, Provenance, WorkLock};
use torna_stage::{
    ArrayTaskDone, Context, Dependency, DynStage, Interrupted, Outcome, OutputSchema, Progress,
    ResourceClass, StageDirectories, Type,
};

use super::job::{FORMAT_VERSION, Job, JobOutcome, StoredInput};
use super::status_files::{self, StatusFile};
use crate::fingerprint::key::FINGERPRINT_DETAIL;
use crate::spec::registry;

/// With less free space than this, a failure is attributed to a full disk.
const MIN_FREE_BYTES: u64 = 256 << 10;
const MAX_MESSAGE_BYTES: usize = 8000;

/// What to do when another process holds the key's lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockPolicy {
    Wait,
    ReturnBusy,
}

/// How the caller observes a job.
pub struct JobCallbacks<'a> {
    pub progress: Progress,
    /// Called once the lock is held and the work directory exists.
    pub on_locked: &'a dyn Fn(),
    /// Called once the stage has returned, when mostly disk I/O remains.
    pub on_computed: &'a dyn Fn(),
}

pub fn execute_job(mut job: Job, policy: LockPolicy, callbacks: JobCallbacks) -> JobOutcome {
    let work = job.get_work_directory();
    let mode = if job.allocation.share.is_some() { LockMode::Shared } else { LockMode::Exclusive };
    let lock = match policy {
        LockPolicy::Wait => work.acquire_lock(mode).map(Some),
        LockPolicy::ReturnBusy => work.try_acquire_lock(),
    };
    let lock = match lock {
        Ok(Some(lock)) => lock,
        Ok(None) => return JobOutcome::Busy,
        Err(error) => return JobOutcome::Failed(format_error(&error, job.cache.get_root())),
    };
    if job.is_done() {
        lock.remove_work_directory();
        return JobOutcome::Reused;
    }
    if mode == LockMode::Exclusive && !lock.is_new() {
        lock.remove_earlier_attempts();
        status_files::clear_outcome(&work);
    }
    (callbacks.on_locked)();
    let Err(error) = run_attempt(&mut job, &lock, callbacks) else {
        lock.remove_work_directory();
        return JobOutcome::Stored;
    };
    let outcome = match error {
        error if error.is::<ArrayTaskDone>() => JobOutcome::ArrayTaskDone,
        error if error.chain().any(|cause| cause.is::<Interrupted>()) => JobOutcome::Interrupted,
        error => JobOutcome::Failed(format_error(&error, job.cache.get_root())),
    };
    lock.remove_attempt();
    match &outcome {
        JobOutcome::Interrupted => StatusFile::Interrupted.write(&work, ""),
        JobOutcome::Failed(message) => StatusFile::Failed.write(&work, message),
        _ => {}
    }
    outcome
}

fn run_attempt(job: &mut Job, lock: &WorkLock, callbacks: JobCallbacks) -> Result<()> {
    let registered = registry::find(&job.kind).filter(|registered| {
        registered.kind.version == job.version && job.format == FORMAT_VERSION
    });
    let kind = registered.context("this job was made by another release of torna")?.kind;
    let stage = (kind.configure)(&job.fields)?;
    let started = Instant::now();
    validate_dependencies(job)?;
    validate_inputs(job)?;
    job.inputs.iter().try_for_each(|input| prepare_input(job, input, lock))?;

    let work = job.get_work_directory();
    let directories = StageDirectories {
        output: lock.get_output_directory(),
        details: lock.get_details_directory(),
        work: work.get_state_directory(),
        scratch: lock.get_scratch_directory(),
        monitoring: work.get_monitoring_directory(),
        log: work.get_log_path(),
    };
    let schema = stage.build_output_schema();
    let cx = Context::new(directories, schema.clone(), job.allocation.clone(), callbacks.progress)?;
    let result = catch_unwind(AssertUnwindSafe(|| stage.execute(&cx))).unwrap_or_else(|panic| {
        let message = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| panic.downcast_ref::<&str>().copied());
        Err(anyhow!(
            "the stage panicked, which is a bug in torna: {}",
            message.unwrap_or("no message")
        ))
    });
    (callbacks.on_computed)();
    // Shards and checkpoints may have been computed from changed content.
    let remove_state = || drop(fs::remove_dir_all(work.get_state_directory()));
    check_dependencies_unmodified(job, &*stage).inspect_err(|_| remove_state())?;
    validate_inputs(job).inspect_err(|error| {
        if error.is::<ContentMismatch>() {
            remove_state();
        }
    })?;
    result?;
    check_outputs_exist(&schema, &lock.get_output_directory())?;

    if let Some(fingerprint) = &job.fingerprint {
        cx.record_detail(FINGERPRINT_DETAIL, fingerprint).context("cannot store the result")?;
    }
    let Outcome { metrics, mut facts, summary } = cx.into_outcome();
    facts.insert("torna".into(), json!(env!("CARGO_PKG_VERSION")));
    if kind.resource_class == ResourceClass::Neural || facts.contains_key("precision") {
        facts.entry("device").or_insert(json!(job.allocation.device));
    }
    let provenance = Provenance {
        key_fields: std::mem::take(&mut job.key_fields),
        seconds: started.elapsed().as_secs_f64(),
        metrics,
        facts,
        summary,
    };
    lock.commit_attempt(provenance).context("cannot store the result")
}

/// Checks that each external file has the content that is in the key, and refreshes its metadata.
fn validate_dependencies(job: &mut Job) -> Result<()> {
    for resolved in &mut job.dependencies {
        if let Dependency::Content(path) = &resolved.dependency {
            resolved.listing.validate(path).map_err(|error| match error.downcast_ref() {
                Some(mismatch @ ContentMismatch { .. }) => {
                    anyhow!("{mismatch} since this run began; run again to use it as it is now")
                }
                None => error,
            })?;
        }
    }
    Ok(())
}

fn validate_inputs(job: &mut Job) -> Result<()> {
    job.inputs.iter_mut().try_for_each(|StoredInput { name, path, listing, .. }| {
        listing.validate(path).map_err(|error| {
            let context = if error.is::<ContentMismatch>() {
                format!(
                    "the input `{name}` was altered in the cache, and the next run will rebuild it"
                )
            } else {
                format!("cannot check the input `{name}`")
            };
            error.context(context)
        })
    })
}

/// An external file may have been modified and restored while it was read, so its metadata must match too.
fn check_dependencies_unmodified(job: &Job, stage: &dyn DynStage) -> Result<()> {
    const ADVICE: &str = "while the stage ran, so nothing was stored; run again";
    for resolved in &job.dependencies {
        if let Dependency::Content(path) = &resolved.dependency {
            ensure!(resolved.listing.is_unmodified(path), "{} changed {ADVICE}", path.display());
        }
    }
    let current = stage.collect_dependencies()?.dependencies;
    ensure!(
        current.len() == job.dependencies.len(),
        "the files that it reads were added to or removed {ADVICE}"
    );
    for ((label, dependency), resolved) in current.iter().zip(&job.dependencies) {
        match (dependency, &resolved.dependency) {
            _ if *dependency == resolved.dependency => {}
            // On a cluster's node, the same program may have another path.
            (Dependency::Content(path), Dependency::Content(_))
                if resolved.listing.clone().validate(path).is_ok() => {}
            _ => bail!("what `{label}` names changed {ADVICE}"),
        }
    }
    Ok(())
}

/// Ensures that a directory input holds only its stored files, and converts untyped lines to clean text.
fn prepare_input(job: &Job, input: &StoredInput, lock: &WorkLock) -> Result<()> {
    let is_directory = input.path.is_dir();
    if is_directory && let Some(entry) = job.cache.read_entry(input.key).into_entry() {
        entry.move_unlisted_files()?;
    }
    let Some(destination) = &input.import_to else {
        return Ok(());
    };
    let temporary = lock.get_scratch_directory().join("import");
    fs::create_dir_all(lock.get_scratch_directory())?;
    // The tasks of a job array share `destination`, so each file is renamed into it.
    let import_file = |source: &Path, destination: &Path| -> Result<u64> {
        let line_count = torna_text::import(source, &temporary)?;
        fs::rename(&temporary, destination)?;
        Ok(line_count)
    };
    let import_input = || match input.ty {
        Type::Parallel => {
            let [source, target] = ["source", "target"].map(|side| input.path.join(side));
            ensure!(
                source.is_file() && target.is_file(),
                "it must be a directory with the files `source` and `target`"
            );
            fs::create_dir_all(destination)?;
            let source_count = import_file(&source, &destination.join("source"))?;
            let target_count = import_file(&target, &destination.join("target"))?;
            ensure!(
                source_count == target_count,
                "its source has {source_count} lines and its target has {target_count}"
            );
            Ok(())
        }
        _ if is_directory => {
            bail!("it is a directory; name a file in it with a `read` stage and its `from`")
        }
        _ => import_file(&input.path, destination).map(drop),
    };
    import_input().with_context(|| format!("cannot use `{}` as {}", input.name, input.ty))
}

fn check_outputs_exist(schema: &OutputSchema, output: &Path) -> Result<()> {
    for (_, path) in schema.list_part_routes().iter().filter_map(|parts| schema.locate_part(parts))
    {
        ensure!(
            output.join(&path).exists(),
            "the stage did not write {}, which is a bug in torna",
            path.display()
        );
    }
    Ok(())
}

/// The message of `error`, with advice if it was caused by a full disk or a file size limit.
fn format_error(error: &anyhow::Error, cache_root: &Path) -> String {
    let mut message = format!("{error:#}");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let has_cause = |kind: ErrorKind| {
        error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == kind)
    };
    let free_bytes = nix::sys::statvfs::statvfs(cache_root)
        .ok()
        .filter(|disk| disk.blocks() > 0)
        .map(|disk| u128::from(disk.blocks_available()) * u128::from(disk.fragment_size()));
    if has_cause(ErrorKind::FileTooLarge) {
        message += "\na file exceeds the size limit: raise `ulimit -f`, and run again to resume";
    } else if has_cause(ErrorKind::StorageFull)
        || has_cause(ErrorKind::QuotaExceeded)
        || free_bytes.is_some_and(|free_bytes| free_bytes < MIN_FREE_BYTES.into())
    {
        message += &format!(
            "\nthe disk that holds {} is full: free some space (`torna cache gc` lists what could be removed) and run again to resume",
            cache_root.display()
        );
    }
    message
}
