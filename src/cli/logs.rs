//! `torna logs`: prints what stages have logged, whether they are finished, failed or running.
//! A running stage's log is in its work directory, and moves beside its result when that is stored.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use torna_cache::Entry;

use crate::cli::{self, PastRunArgs, SpecArgs};
use crate::executor::status_files::StatusFile;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHUNK_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    past_run: PastRunArgs,
    /// The stages to show [default: all that the targets need]
    #[arg(value_name = "REF")]
    references: Vec<String>,
    /// Keep printing a running stage's log until it ends
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (mut experiment, needed) = args.past_run.lookup_experiment(&args.spec, &args.references)?;
    let nodes = if args.references.is_empty() { needed } else { experiment.graph.targets.clone() };
    let mut has_output = false;
    for &node in &nodes {
        let mut heading =
            (nodes.len() > 1).then(|| format!("==> {} <==\n", experiment.graph[node].id));
        let mut print = |bytes: &[u8]| {
            has_output = true;
            heading.take().map_or(Ok(()), cli::print).and_then(|()| cli::print(bytes))
        };
        if args.past_run.run.is_none() {
            // Its inputs may have finished while their logs were followed.
            experiment.lookup_node(node)?;
        }
        let Some(key) = experiment.get_cache_status(node).get_key() else {
            continue;
        };
        let (work, mut offset) = (experiment.cache.get_work_directory(key), 0);
        loop {
            let is_running = work.is_locked();
            let entry = experiment.cache.read_entry(key).into_entry().filter(|_| !is_running);
            let path = entry.as_ref().map_or_else(|| work.get_log_path(), Entry::get_log_path);
            offset += stream_log(&path, offset, &mut print)?;
            if !is_running
                && entry.is_none()
                && let Some(message) = StatusFile::Failed.read(&work)
            {
                print(format!("error: {message}\n").as_bytes())?;
            }
            if !(args.follow && is_running) {
                break;
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
    if !has_output {
        tracing::info!("nothing has been logged");
    }
    Ok(())
}

/// Passes the log at `path` to `print` in chunks, from byte `offset` on. Returns how many bytes that was.
fn stream_log(
    path: &Path,
    offset: u64,
    print: &mut impl FnMut(&[u8]) -> Result<()>,
) -> Result<u64> {
    let format_error = || format!("cannot read {}", path.display());
    let mut file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
        opened => opened.with_context(format_error)?,
    };
    file.seek(SeekFrom::Start(offset)).with_context(format_error)?;
    let (mut buffer, mut total) = (vec![0; CHUNK_BYTES], 0);
    while let byte_count @ 1.. = file.read(&mut buffer).with_context(format_error)? {
        print(&buffer[..byte_count])?;
        total += byte_count as u64;
    }
    Ok(total)
}
