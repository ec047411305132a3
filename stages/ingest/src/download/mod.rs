//! The `download` stage: a file from the web, unpacked if it is an archive, or a data set's files.
//! `opus` shares its fetching and unpacking.

mod dataset;
pub mod fetch;
pub mod unpack;

use anyhow::{Context as _, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_fetch::hub::{DEFAULT_REVISION, is_valid_repo_id};
use torna_stage::{Context, OutputSchema, Stage, Type, ValidationError};

use fetch::FetchOptions;

/// Download a file and unpack it, or the files of a Hugging Face data set.
///
/// Give `url` or `dataset`. A data set, or a zip or tar archive, becomes a directory, which `read` takes as its `from`. An interrupted transfer
/// resumes, and `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` are honoured.
#[derive(Deserialize, JsonSchema)]
pub struct Download {
    /// An http or https URL.
    url: Option<String>,
    /// A data set on the Hugging Face hub, as `OWNER/NAME`.
    dataset: Option<String>,
    /// For `dataset`: paths or globs in its repository, such as `an-es/train-*.parquet`.
    files: Option<Vec<String>>,
    /// For `dataset`: a branch, tag or commit; by default `main`. The first download of a branch is kept,
    /// and the stage prints its commit for you to write here.
    revision: Option<String>,
    #[serde(flatten)]
    fetch: FetchOptions,
    /// How to unpack it. Without this, the extension of the URL decides. A tar archive may be compressed.
    unpack: Option<ArchiveFormat>,
    /// The password of a zip archive.
    #[schemars(extend("x-unkeyed" = true))]
    password: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ArchiveFormat {
    Zip,
    Tar,
    None,
}

impl Stage for Download {
    const KIND: &str = "download";
    const VERSION: u32 = 1;

    fn get_output_schema(&self) -> OutputSchema {
        match self.resolve_format() {
            ArchiveFormat::None if self.dataset.is_none() => OutputSchema::file(Type::Untyped),
            _ => OutputSchema::directory(Type::Untyped),
        }
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let is_dataset = self.dataset.is_some();
        let unused_fields = [
            ("url", self.url.is_some() && is_dataset),
            ("sha256", self.fetch.sha256.is_some() && is_dataset),
            ("unpack", self.unpack.is_some() && is_dataset),
            ("password", self.password.is_some() && is_dataset),
            ("files", self.files.is_some() && !is_dataset),
            ("revision", self.revision.is_some() && !is_dataset),
        ];
        if let Some((field, _)) = unused_fields.into_iter().find(|(_, is_unused)| *is_unused) {
            let relation = if is_dataset { "can't be combined with" } else { "applies only to" };
            return Err(ValidationError::new(field, format!("`{field}` {relation} `dataset`")));
        }
        if self.password.is_some() && self.resolve_format() != ArchiveFormat::Zip {
            return Err(ValidationError::new("password", "only a zip archive has a password")
                .with_help("add `unpack: zip`"));
        }
        match (&self.url, &self.dataset) {
            (Some(url), _) => self.fetch.validate(url),
            (_, Some(dataset)) if is_valid_repo_id(dataset) => Ok(()),
            (_, Some(dataset)) => Err(ValidationError::new(
                "dataset",
                format!("`{dataset}` is not a data set's name of the form OWNER/NAME"),
            )),
            _ => Err(ValidationError::new("kind", "`download` needs `url` or `dataset`")),
        }
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        self.dataset.iter().map(|_| ("revision", DEFAULT_REVISION.into())).collect()
    }

    fn run(&self, cx: &Context) -> Result<()> {
        if let Some(name) = &self.dataset {
            let revision = self.revision.as_deref().unwrap_or(DEFAULT_REVISION);
            let patterns = self.files.as_deref().unwrap_or_default();
            return dataset::download_dataset(cx, name, revision, patterns, self.fetch.retries)
                .with_context(|| format!("cannot download the data set `{name}`"));
        }
        let url = self.url.as_deref().unwrap_or_default();
        let file = self.fetch.download_file(cx, url)?;
        let unpacked = match self.resolve_format() {
            ArchiveFormat::None => return Ok(std::fs::rename(file, cx.get_output_path())?),
            ArchiveFormat::Zip => {
                unpack::extract_zip(cx, &file, self.password.as_deref(), &cx.get_output_path())
            }
            ArchiveFormat::Tar => unpack::extract_tar(cx, &file, &cx.get_output_path()),
        };
        unpacked.with_context(|| format!("cannot unpack {url}"))
    }
}

impl Download {
    fn resolve_format(&self) -> ArchiveFormat {
        let url = self.url.as_deref().unwrap_or_default().to_lowercase();
        // The name may come before a query, or be the end of one: `a.zip?download=1`, `get?file=a.zip`.
        let ends_with =
            |extension: &&str| url.split(['?', '#']).any(|piece| piece.ends_with(extension));
        let tar_extensions =
            [".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".txz", ".tar.bz2", ".tbz2"];
        match self.unpack {
            Some(format) => format,
            None if ends_with(&".zip") => ArchiveFormat::Zip,
            None if tar_extensions.iter().any(ends_with) => ArchiveFormat::Tar,
            None => ArchiveFormat::None,
        }
    }
}
