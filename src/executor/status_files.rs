//! The small files in a work directory through which other processes and hosts observe a job.
//! None is needed for a correct result, so failing to write one is not an error.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use torna_cache::WorkDirectory;
use torna_stage::ProgressState;

const MAX_TAIL_BYTES: u64 = 4096;
const MAX_TAIL_LINES: usize = 20;

#[derive(Clone, Copy)]
pub enum StatusFile {
    /// The stage's [`ProgressState`], as JSON.
    Progress,
    /// The error of the last attempt.
    Failed,
    /// The last attempt was asked to stop.
    Interrupted,
    /// The id of the Slurm job that was submitted for it.
    SlurmJob,
}

impl StatusFile {
    pub fn get_path(self, work: &WorkDirectory) -> PathBuf {
        work.get_path().join(match self {
            Self::Progress => "progress",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
            Self::SlurmJob => "slurm-job",
        })
    }

    pub fn write(self, work: &WorkDirectory, text: &str) {
        let _ = fs::write(self.get_path(work), text);
    }

    pub fn read(self, work: &WorkDirectory) -> Option<String> {
        fs::read_to_string(self.get_path(work)).ok()
    }
}

/// Removes the files that record the outcome of the last attempt.
pub fn clear_outcome(work: &WorkDirectory) {
    for file in [StatusFile::Failed, StatusFile::Interrupted] {
        let _ = fs::remove_file(file.get_path(work));
    }
}

pub fn write_progress(work: &WorkDirectory, progress: &ProgressState) {
    StatusFile::Progress.write(work, &serde_json::json!(progress).to_string());
}

pub fn read_progress(work: &WorkDirectory) -> Option<ProgressState> {
    serde_json::from_str(&StatusFile::Progress.read(work)?).ok()
}

pub fn get_log_length(log: &Path) -> u64 {
    log.metadata().map_or(0, |metadata| metadata.len())
}

/// The bytes of `log` from `offset` on.
pub fn read_log(log: &Path, offset: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_to_end(&mut bytes))
    });
    bytes
}

/// The last lines of `log` after `offset`.
pub fn read_log_tail(log: &Path, offset: u64) -> Vec<String> {
    let bytes = read_log(log, offset.max(get_log_length(log).saturating_sub(MAX_TAIL_BYTES)));
    let lines: Vec<_> = String::from_utf8_lossy(&bytes).lines().map(String::from).collect();
    lines[lines.len().saturating_sub(MAX_TAIL_LINES)..].to_vec()
}
