//! Lists the files of a data set on the hub, and builds the requests for them.

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::{is_contained_path, is_hexadecimal, is_valid_repo_id, settings};
use crate::retry::{Backoff, RetryableError, check_status};
use crate::{TransferObserver, build_client};

/// One commit of a data set's repository.
pub struct Dataset {
    repo_id: String,
    client: Client,
    pub commit: String,
    pub files: Vec<DatasetFile>,
}

#[derive(Deserialize)]
pub struct DatasetFile {
    /// The path inside the repository.
    #[serde(rename = "rfilename")]
    pub name: String,
    pub size: Option<u64>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    sha256: Option<String>,
}

#[derive(Deserialize)]
struct RepositoryInfo {
    sha: String,
    siblings: Vec<DatasetFile>,
}

impl DatasetFile {
    /// The hub gives a checksum only for large files.
    pub fn get_sha256(&self) -> Option<&str> {
        self.lfs.as_ref()?.sha256.as_deref()
    }
}

impl Dataset {
    /// Asks the hub for the commit and the files of `revision`.
    pub fn resolve_revision(
        repo_id: &str,
        revision: &str,
        max_retries: usize,
        observer: &dyn TransferObserver,
    ) -> Result<Self> {
        ensure!(is_valid_repo_id(repo_id), "`{repo_id}` is not of the form OWNER/NAME");
        ensure!(!settings::is_offline(), "HF_HUB_OFFLINE forbids a download");
        let client = build_client(settings::get_timeout("HF_HUB_DOWNLOAD_TIMEOUT"))?;
        let fetch_info = || -> Result<RepositoryInfo> {
            let segments = ["api", "datasets"].into_iter().chain(repo_id.split('/'));
            let mut url = build_url(segments.chain(["revision", revision]))?;
            url.set_query(Some("blobs=true"));
            let response = authorize(client.get(url)).send().map_err(RetryableError::wrap)?;
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                bail!(
                    "the server answered {}: the data set does not exist, or needs a valid HF_TOKEN",
                    response.status()
                );
            }
            let body = check_status(response)?.bytes().map_err(RetryableError::wrap)?;
            serde_json::from_slice(&body).context("the response lists no files. Check HF_ENDPOINT")
        };
        let mut backoff = Backoff::new(max_retries);
        let RepositoryInfo { sha: commit, siblings: files } = loop {
            match fetch_info() {
                Ok(info) => break info,
                Err(error) => backoff.wait_for_retry(
                    error,
                    |message| observer.log(message),
                    || observer.update_progress(0),
                )?,
            }
        };
        ensure!(is_hexadecimal(&commit), "the response has no valid commit. Check HF_ENDPOINT");
        if let Some(file) = files.iter().find(|file| !is_contained_path(&file.name)) {
            bail!("the response lists `{}`, which is outside the repository", file.name);
        }
        Ok(Self { repo_id: repo_id.into(), client, commit, files })
    }

    /// The GET for a [`Transfer`](crate::Transfer) of `file` at this commit.
    pub fn build_request(&self, file: &DatasetFile) -> Result<RequestBuilder> {
        let repository = ["datasets"].into_iter().chain(self.repo_id.split('/'));
        let segments = repository.chain(["resolve", &self.commit]).chain(file.name.split('/'));
        Ok(authorize(self.client.get(build_url(segments)?)))
    }
}

fn build_url<'a>(segments: impl Iterator<Item = &'a str>) -> Result<Url> {
    let mut url = Url::parse(&settings::get_endpoint())?;
    url.path_segments_mut()
        .map_err(|()| anyhow!("HF_ENDPOINT is not an http or https URL"))?
        .pop_if_empty()
        .extend(segments);
    Ok(url)
}

/// Adds the token, which the client removes at a redirect to another host.
fn authorize(request: RequestBuilder) -> RequestBuilder {
    match settings::find_token() {
        Some(token) => request.bearer_auth(token),
        None => request,
    }
}
