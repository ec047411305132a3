//! Downloads the files of a Hugging Face data set, all from one commit.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail};
use glob::{MatchOptions, Pattern};
use torna_fetch::Transfer;
use torna_fetch::hub::{Dataset, DatasetFile};
use torna_stage::Context;

use super::fetch::{StageObserver, compute_sha256};

const MAX_LISTED_FILES: usize = 30;

/// Fills the stage's result with the files that match `patterns`, under their paths in the repository.
pub fn download_dataset(
    cx: &Context,
    repo_id: &str,
    revision: &str,
    patterns: &[String],
    max_retries: usize,
) -> Result<()> {
    let dataset = Dataset::resolve_revision(repo_id, revision, max_retries, &StageObserver(cx))?;
    let files = select_files(&dataset, patterns)?;
    // A branch may move between attempts, so each commit has its own partial files.
    let directory = cx.get_work_directory()?.join(&dataset.commit);
    let mut byte_count = 0;
    for file in &files {
        let path = directory.join(&file.name);
        download_file(cx, &dataset, file, &path, max_retries).with_context(|| file.name.clone())?;
        byte_count += path.metadata()?.len();
    }
    for file in &files {
        let destination = cx.get_output_path().join(&file.name);
        fs::create_dir_all(destination.parent().expect("it is inside the result"))?;
        fs::rename(directory.join(&file.name), destination)?;
    }
    if revision != dataset.commit {
        cx.log_notice(format_args!("to pin this download, add `revision: {}`", dataset.commit));
    }
    cx.record_metadata("revision", &dataset.commit);
    cx.record_metric("files", files.len());
    cx.record_metric("bytes", byte_count);
    Ok(())
}

/// Each of `patterns` must match a file.
fn select_files<'a>(dataset: &'a Dataset, patterns: &[String]) -> Result<Vec<&'a DatasetFile>> {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let is_match = |pattern: &str, file: &DatasetFile| {
        file.name == pattern
            || Pattern::new(pattern).is_ok_and(|pattern| pattern.matches_with(&file.name, options))
    };
    let has_match = |pattern: &str| dataset.files.iter().any(|file| is_match(pattern, file));
    let problem = match patterns.iter().find(|pattern| !has_match(pattern)) {
        Some(pattern) => format!("no file matches `{pattern}` in `files`"),
        None if patterns.is_empty() => "`files` must say which files to take".into(),
        None => {
            let is_selected =
                |file: &&DatasetFile| patterns.iter().any(|pattern| is_match(pattern, file));
            return Ok(dataset.files.iter().filter(is_selected).collect());
        }
    };
    let names: Vec<_> =
        dataset.files.iter().take(MAX_LISTED_FILES).map(|file| file.name.as_str()).collect();
    match dataset.files.len() - names.len() {
        0 => bail!("{problem}. It has {}", names.join(", ")),
        count => bail!("{problem}. It has {} and {count} more", names.join(", ")),
    }
}

fn download_file(
    cx: &Context,
    dataset: &Dataset,
    file: &DatasetFile,
    path: &Path,
    max_retries: usize,
) -> Result<()> {
    fs::create_dir_all(path.parent().expect("it is inside the work directory"))?;
    let transfer = Transfer {
        request: dataset.build_request(file)?,
        path,
        validator_path: None,
        is_pinned: true,
        max_retries,
        observer: &StageObserver(cx),
    };
    if !path.exists() || file.size != Some(transfer.count_downloaded_bytes()) {
        transfer.download_remainder()?;
    }
    let size = transfer.count_downloaded_bytes();
    let mismatch = match (file.size, file.get_sha256()) {
        (Some(expected), _) if expected != size => {
            format!("size mismatch: expected {expected} bytes, received {size}")
        }
        (_, Some(expected)) => match compute_sha256(path)? {
            actual if actual == expected => return Ok(()),
            actual => format!("checksum mismatch: expected {expected}, computed {actual}"),
        },
        _ => return Ok(()),
    };
    fs::remove_file(path)?;
    bail!("{mismatch}. Run again to download it anew")
}
