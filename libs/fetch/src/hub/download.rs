//! Downloads a model's files into the hub cache. hf-hub maintains the cache's refs and snapshots.
//! The blob is transferred here first, because hf-hub cannot resume, ignores `Retry-After`, and
//! would store the body of an error response as the file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::{HFClient, HFError, HFRepositorySync, RepoTypeModel};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use super::{ModelRevision, Snapshot, is_contained_path, is_hexadecimal, settings};
use crate::retry::{Backoff, DEFAULT_RETRIES, RetryableError, check_status};
use crate::{Transfer, TransferObserver, build_client, build_client_with_redirects, get_header};

const MAX_REDIRECTS: usize = 10;

pub struct Downloader {
    model: ModelRevision,
    cache_directory: PathBuf,
    max_retries: usize,
    token: Option<String>,
    /// Stops at a redirect to another host, whose response would lack the hub's headers.
    metadata_client: Client,
    content_client: Client,
    repository: HFRepositorySync<RepoTypeModel>,
}

struct FileMetadata {
    commit: String,
    etag: String,
    size: Option<u64>,
}

impl Downloader {
    /// Fails in offline mode.
    pub fn new(model: &ModelRevision) -> Result<Self> {
        Self::with_cache_directory(model, settings::get_cache_directory())
    }

    /// A downloader that adds files to `snapshot`, at its commit, and does not retry.
    pub fn for_snapshot(model: &ModelRevision, snapshot: &Snapshot) -> Result<Self> {
        let model = ModelRevision::new(&model.repo_id, &snapshot.commit)?;
        let cache_directory = snapshot.repo_directory.parent().expect("it is inside a cache");
        Ok(Self { max_retries: 0, ..Self::with_cache_directory(&model, cache_directory.into())? })
    }

    fn with_cache_directory(model: &ModelRevision, cache_directory: PathBuf) -> Result<Self> {
        ensure!(
            !settings::is_offline(),
            "revision `{}` is not in the cache at {}, and HF_HUB_OFFLINE forbids a download",
            model.revision,
            cache_directory.display()
        );
        let token = settings::find_token();
        let mut builder = HFClient::builder()
            .endpoint(settings::get_endpoint())
            .cache_dir(&cache_directory)
            .retry_max_attempts(0);
        if let Some(token) = &token {
            builder = builder.token(token);
        }
        let client = builder.build_sync().context("cannot create a client for HF_ENDPOINT")?;
        let (owner, name) = hf_hub::split_id(&model.repo_id);
        let same_origin_redirects = Policy::custom(|attempt| {
            let previous = attempt.previous();
            if previous.len() <= MAX_REDIRECTS && attempt.url().origin() == previous[0].origin() {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        Ok(Self {
            model: model.clone(),
            cache_directory,
            max_retries: DEFAULT_RETRIES,
            token,
            metadata_client: build_client_with_redirects(
                settings::get_timeout("HF_HUB_ETAG_TIMEOUT"),
                same_origin_redirects,
            )?,
            content_client: build_client(settings::get_timeout("HF_HUB_DOWNLOAD_TIMEOUT"))?,
            repository: client.model(owner, name),
        })
    }

    /// Downloads a file unless its content is cached. Returns `None` if the hub has no such file.
    pub fn download_file(&self, name: &str) -> Result<Option<PathBuf>> {
        ensure!(is_contained_path(name), "`{name}` is outside the model's repository");
        let progress = DownloadProgress::new(format!("{}/{name}", self.model.repo_id))?;
        let Some(metadata) = self.run_with_retries(&progress, || self.fetch_metadata(name))? else {
            return Ok(None);
        };
        let path = self.get_snapshot(&metadata.commit).get_file_path(name);
        if !path.is_file() {
            self.download_blob(name, &metadata, &progress)?;
        } else if self
            .model
            .find_snapshot(&self.cache_directory)
            .is_some_and(|snapshot| snapshot.commit == metadata.commit)
        {
            return Ok(Some(path));
        }
        self.run_with_retries(&progress, || self.link_into_snapshot(name))?;
        ensure!(path.is_file(), "`{}` moved during the download. Run again", self.model.revision);
        Ok(Some(path))
    }

    fn fetch_metadata(&self, name: &str) -> Result<Option<FileMetadata>> {
        let request = self.build_request(&self.metadata_client, Method::HEAD, name)?;
        let response = request.send().map_err(RetryableError::wrap)?;
        let commit = get_header(&response, "X-Repo-Commit").map(String::from);
        if is_missing_entry(&response) {
            // A mirror's 404 may name no commit. It then applies to the cached one.
            let cached_commit = || Some(self.model.find_snapshot(&self.cache_directory)?.commit);
            let commit = commit.or_else(cached_commit);
            let commit = commit.as_ref().unwrap_or(&self.model.revision);
            if is_hexadecimal(commit) {
                // The cache may be read-only, and the marker only saves a later request.
                let _ = open_in_cache(&self.get_snapshot(commit).get_absence_marker_path(name));
            }
            return Ok(None);
        }
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            bail!(
                "the server answered {}: the model does not exist, or needs a valid HF_TOKEN. For a gated model, accept its terms on its page, then set HF_TOKEN or run `hf auth login`",
                response.status()
            );
        }
        let response = check_status(response)?;
        let etag = get_header(&response, "X-Linked-ETag")
            .or_else(|| get_header(&response, "ETag"))
            .map(|etag| etag.trim_start_matches("W/").trim_matches('"'))
            .filter(|etag| is_contained_path(etag) && !etag.contains('/'));
        let size = get_header(&response, "X-Linked-Size").or_else(|| {
            get_header(&response, "Content-Length").filter(|_| response.status().is_success())
        });
        Ok(Some(FileMetadata {
            commit: commit
                .filter(|commit| is_hexadecimal(commit))
                .context("the response has no valid X-Repo-Commit header. Check HF_ENDPOINT")?,
            etag: etag.context("the response has no valid ETag header. Check HF_ENDPOINT")?.into(),
            size: size.and_then(|size| size.parse().ok()),
        }))
    }

    /// Resumes any partial file of the same blob, under the lock that other hub clients take.
    fn download_blob(
        &self,
        name: &str,
        metadata: &FileMetadata,
        progress: &DownloadProgress,
    ) -> Result<()> {
        let (repo, etag) = (self.model.get_directory_name(), &metadata.etag);
        let lock = open_in_cache(&self.cache_directory.join(format!(".locks/{repo}/{etag}.lock")))?;
        lock.lock()?;
        let blob_path = self.cache_directory.join(format!("{repo}/blobs/{etag}"));
        if blob_path.exists() {
            return Ok(());
        }
        let partial_path = blob_path.with_added_extension("incomplete");
        open_in_cache(&partial_path)?;
        let transfer = Transfer {
            request: self.build_request(&self.content_client, Method::GET, name)?,
            path: &partial_path,
            validator_path: None,
            is_pinned: true,
            max_retries: self.max_retries,
            observer: progress,
        };
        transfer.download_remainder()?;
        let actual_size = transfer.count_downloaded_bytes();
        if let Some(expected_size) = metadata.size.filter(|&size| size != actual_size) {
            fs::remove_file(&partial_path)?;
            bail!("size mismatch: expected {expected_size} bytes, received {actual_size}");
        }
        File::open(&partial_path)?.sync_all()?;
        Ok(fs::rename(partial_path, blob_path)?)
    }

    /// Has hf-hub update the ref and link the blob, which it finds already downloaded.
    fn link_into_snapshot(&self, name: &str) -> Result<()> {
        let download = self.repository.download_file().filename(name);
        match download.revision(&self.model.revision).send() {
            Ok(_) => Ok(()),
            Err(error @ HFError::RateLimited { retry_after, .. }) => {
                Err(RetryableError { message: error.to_string(), retry_after }.into())
            }
            Err(error @ (HFError::Http { .. } | HFError::Request { .. })) => {
                Err(RetryableError::wrap(error))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn build_request(&self, client: &Client, method: Method, name: &str) -> Result<RequestBuilder> {
        let mut url = Url::parse(&settings::get_endpoint())?;
        url.path_segments_mut()
            .map_err(|()| anyhow!("HF_ENDPOINT is not an http or https URL"))?
            .pop_if_empty()
            .extend(self.model.repo_id.split('/'))
            .extend(["resolve", &self.model.revision])
            .extend(name.split('/'));
        let request = client.request(method, url);
        Ok(match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        })
    }

    fn run_with_retries<T>(
        &self,
        progress: &DownloadProgress,
        operation: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let mut backoff = Backoff::new(self.max_retries);
        loop {
            match operation() {
                Ok(value) => return Ok(value),
                Err(error) => {
                    backoff.wait_for_retry(error, |text| progress.log(text), || Ok(()))?
                }
            }
        }
    }

    fn get_snapshot(&self, commit: &str) -> Snapshot {
        let repo_directory = self.cache_directory.join(self.model.get_directory_name());
        Snapshot { repo_directory, commit: commit.into() }
    }
}

/// Whether the file is missing, as opposed to its repository or revision. Mirrors may not say which.
fn is_missing_entry(response: &Response) -> bool {
    response.status() == StatusCode::NOT_FOUND
        && get_header(response, "X-Error-Code").is_none_or(|code| code == "EntryNotFound")
}

/// Opens a file for appending, creating it and its directory if needed.
fn open_in_cache(path: &Path) -> Result<File> {
    fs::create_dir_all(path.parent().expect("it is inside a cache"))
        .and_then(|()| File::options().create(true).append(true).open(path))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// A progress bar on stderr for one file.
struct DownloadProgress(ProgressBar);

impl DownloadProgress {
    fn new(label: String) -> Result<Self> {
        let template = "downloading {prefix} {wide_bar} {bytes}/{total_bytes}, {eta} left";
        let bar = ProgressBar::no_length().with_style(ProgressStyle::with_template(template)?);
        Ok(Self(bar.with_prefix(label).with_finish(ProgressFinish::AndClear)))
    }
}

impl TransferObserver for DownloadProgress {
    fn log(&self, message: &str) {
        // `suspend` holds the bar's lock, which `prefix` also takes.
        let label = self.0.prefix();
        self.0.suspend(|| eprintln!("{label}: {message}"));
    }

    fn start_progress(&self, total_bytes: u64) {
        self.0.set_length(total_bytes);
    }

    fn update_progress(&self, downloaded_bytes: u64) -> Result<()> {
        self.0.set_position(downloaded_bytes);
        Ok(())
    }
}
