//! Downloads a URL into a file, resuming and retrying as needed.
//! A partial file is resumed only if the server's validator matches, or the caller pins the content.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Result, anyhow};
use reqwest::StatusCode;
use reqwest::blocking::{RequestBuilder, Response};

use crate::get_header;
use crate::retry::{Backoff, RetryableError, check_status};

const BUFFER_BYTES: usize = 64 << 10;

/// Receives a transfer's events.
pub trait TransferObserver {
    fn log(&self, message: &str);
    /// A response has arrived. `total_bytes` is zero if the server did not give the length.
    fn start_progress(&self, total_bytes: u64);
    /// An error cancels the transfer.
    fn update_progress(&self, downloaded_bytes: u64) -> Result<()>;
}

pub struct Transfer<'a> {
    /// A GET with no body.
    pub request: RequestBuilder,
    pub path: &'a Path,
    /// Stores the `ETag` or `Last-Modified` that the server gave for the bytes in `path`.
    pub validator_path: Option<&'a Path>,
    /// Whether the caller would detect changed content, as with a checksum.
    pub is_pinned: bool,
    /// The limit on consecutive retries without progress.
    pub max_retries: usize,
    pub observer: &'a dyn TransferObserver,
}

impl Transfer<'_> {
    pub fn count_downloaded_bytes(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Downloads the rest of the file.
    pub fn download_remainder(&self) -> Result<()> {
        let mut backoff = Backoff::new(self.max_retries);
        let mut max_length = self.count_downloaded_bytes();
        while let Err(error) = self.attempt_download() {
            let length = self.count_downloaded_bytes();
            if length > max_length {
                max_length = length;
                backoff.reset();
            }
            backoff.wait_for_retry(
                error,
                |message| self.observer.log(message),
                || self.observer.update_progress(length),
            )?;
        }
        Ok(())
    }

    fn attempt_download(&self) -> Result<()> {
        let mut response = self.send_request()?;
        let mut file = File::options().create(true).append(true).open(self.path)?;
        let mut length = self.count_downloaded_bytes();
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let range = get_header(&response, "Content-Range").unwrap_or_default();
            if !range.starts_with(&format!("bytes {length}-")) {
                file.set_len(0)?;
                return Err(RetryableError::wrap(anyhow!(
                    "the server sent the range `{range}` instead of one from byte {length}"
                )));
            }
            self.observer.log(&format!("resumed at byte {length}"));
        } else {
            length = 0;
            file.set_len(0)?;
            if let Some(path) = self.validator_path {
                let strong_etag =
                    get_header(&response, "ETag").filter(|tag| !tag.starts_with("W/"));
                let validator = strong_etag.or(get_header(&response, "Last-Modified"));
                fs::write(path, validator.unwrap_or_default())?;
            }
        }

        self.observer.start_progress(response.content_length().map_or(0, |rest| length + rest));
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            self.observer.update_progress(length)?;
            match response.read(&mut buffer).map_err(RetryableError::wrap)? {
                0 => return Ok(()),
                byte_count => {
                    file.write_all(&buffer[..byte_count])?;
                    length += byte_count as u64;
                }
            }
        }
    }

    fn send_request(&self) -> Result<Response> {
        let request = self.request.try_clone().ok_or_else(|| anyhow!("the request is invalid"))?;
        let mut request = request.header("Accept-Encoding", "identity");
        let length = self.count_downloaded_bytes();
        let validator = self.validator_path.and_then(|path| fs::read_to_string(path).ok());
        let validator = validator.filter(|validator| !validator.is_empty());
        if length > 0 && (self.is_pinned || validator.is_some()) {
            request = request.header("Range", format!("bytes={length}-"));
            if let Some(validator) = validator {
                request = request.header("If-Range", validator);
            }
        }
        let response = request.send().map_err(|error| RetryableError::wrap(error.without_url()))?;
        // The partial file is at least as long as the remote one, which does not prove them equal.
        if response.status() == StatusCode::RANGE_NOT_SATISFIABLE && length > 0 {
            fs::remove_file(self.path)?;
            return self.send_request();
        }
        check_status(response)
    }
}
