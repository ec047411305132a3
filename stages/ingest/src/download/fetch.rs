//! Downloads a URL into the stage's work directory, and verifies its checksum.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use torna_fetch::{DEFAULT_RETRIES, DEFAULT_TIMEOUT, Transfer, TransferObserver, Url};
use torna_stage::{Context, ValidationError, parameters};

/// The parameters that `download` and `opus` share.
#[derive(Deserialize, JsonSchema)]
pub struct FetchOptions {
    /// The SHA-256 checksum of the file as served. Without it, the first download is kept, and the
    /// stage prints its checksum for you to write here.
    pub sha256: Option<String>,
    /// The limit on consecutive retries after a transient failure.
    #[serde(default = "parameters::default_usize::<DEFAULT_RETRIES>")]
    #[schemars(extend("x-unkeyed" = true))]
    pub retries: usize,
}

impl FetchOptions {
    /// Validates the checksum's format, and the field `url`.
    pub fn validate(&self, url: &str) -> Result<(), ValidationError> {
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            return Err(ValidationError::new(
                "url",
                format!("`{url}` is not an http or https URL"),
            )
            .with_help("import a local path with a `file` stage"));
        }
        match &self.sha256 {
            Some(sum) if sum.len() != 64 || !sum.bytes().all(|digit| digit.is_ascii_hexdigit()) => {
                Err(ValidationError::new("sha256", format!("`{sum}` is not 64 hexadecimal digits"))
                    .with_help("`sha256sum FILE` prints a file's checksum"))
            }
            _ => Ok(()),
        }
    }

    /// Downloads `url`, and returns the path of the verified file.
    pub fn download_file(&self, cx: &Context, url: &str) -> Result<PathBuf> {
        let work_directory = cx.get_work_directory()?;
        let path = work_directory.join("download");
        let transfer = Transfer {
            request: torna_fetch::build_client(DEFAULT_TIMEOUT)?.get(url),
            path: &path,
            validator_path: Some(&work_directory.join("validator")),
            is_pinned: self.sha256.is_some(),
            max_retries: self.retries,
            observer: &StageObserver(cx),
        };
        let mut is_resumed = transfer.count_downloaded_bytes() > 0;
        let checksum = loop {
            transfer.download_remainder().with_context(|| format!("cannot download {url}"))?;
            let actual = compute_sha256(&path)?;
            let Some(expected) =
                self.sha256.as_ref().filter(|expected| !expected.eq_ignore_ascii_case(&actual))
            else {
                break actual;
            };
            fs::remove_file(&path)?;
            // A crash may have corrupted the partial file, so a resumed download is repeated once.
            if !std::mem::take(&mut is_resumed) {
                bail!(
                    "{url} has the checksum {actual}, but `sha256` is {expected}. \
                     If the file was meant to change, write the new checksum"
                );
            }
        };
        if self.sha256.is_none() {
            cx.log_notice(format_args!("to pin this download, add `sha256: {checksum}`"));
        }
        cx.record_metadata("sha256", checksum);
        cx.record_metric("bytes", transfer.count_downloaded_bytes());
        Ok(path)
    }
}

pub fn compute_sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let mut reader = BufReader::with_capacity(1 << 16, File::open(path)?);
    while let byte_count @ 1.. = reader.fill_buf()?.len() {
        hasher.update(reader.buffer());
        reader.consume(byte_count);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

/// Reports a transfer through the stage's log and progress bar.
pub struct StageObserver<'a>(pub &'a Context);

impl TransferObserver for StageObserver<'_> {
    fn log(&self, message: &str) {
        self.0.log_notice(message);
    }

    fn start_progress(&self, total_bytes: u64) {
        self.0.start_progress(total_bytes, "bytes");
    }

    fn update_progress(&self, downloaded_bytes: u64) -> Result<()> {
        self.0.get_progress().set(downloaded_bytes);
        Ok(self.0.check_stop()?)
    }
}
