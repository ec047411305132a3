//! Locates the files of a `transformers` model, in a directory or in the Hugging Face cache, and downloads them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use torna_fetch::hub::{self, Downloader};
use torna_model::pretrained::{Family, FindFile, locate_weight_files};
use torna_stage::NotFetched;
use torna_tokenizer::PUBLISHED_FILE_NAMES;

use crate::model_source::ModelSource;

/// Its front matter names the licence.
const MODEL_CARD: &str = "README.md";

pub struct PublishedFiles {
    pub directory: PathBuf,
    /// The names and paths of the files that determine the converted model.
    pub paths: Vec<(String, PathBuf)>,
    /// The commit, for a model from the hub.
    pub commit: Option<String>,
}

impl PublishedFiles {
    /// Asks for the configuration first, so that an unsupported family costs no large download.
    fn collect(find_file: &mut FindFile) -> Result<Self> {
        let config = find_file("config.json")?.context("it has no config.json")?;
        Family::detect(
            &serde_json::from_slice(&std::fs::read(&config)?)
                .context("cannot read its config.json")?,
        )?;
        let mut paths = Vec::new();
        for name in PUBLISHED_FILE_NAMES {
            paths.extend(find_file(name)?.map(|path| (name.into(), path)));
        }
        paths.extend(locate_weight_files(find_file)?);
        Ok(Self { directory: config.parent().expect("it is a file").into(), paths, commit: None })
    }

    pub fn read_license(&self) -> Option<String> {
        let card = std::fs::read_to_string(self.directory.join(MODEL_CARD)).ok()?;
        let front_matter = card.trim_start().strip_prefix("---")?.split("\n---").next()?;
        let license = &yaml_serde::from_str::<Value>(front_matter).ok()?["license"];
        license.get(0).unwrap_or(license).as_str().map(String::from)
    }
}

pub fn find_in_directory(directory: &Path) -> impl FnMut(&str) -> Result<Option<PathBuf>> {
    move |name| Ok(Some(directory.join(name)).filter(|path| path.is_file()))
}

impl ModelSource {
    /// Uses no network. The error is [`NotFetched`] if a hub model is not completely cached.
    pub fn locate_published_files(&self) -> Result<PublishedFiles> {
        let (name, model) = match self {
            Self::Directory(directory) => {
                return PublishedFiles::collect(&mut find_in_directory(directory));
            }
            Self::Hub { name, model } => (name, model),
        };
        let not_fetched = || NotFetched(format!("the model `{name}`"));
        let snapshot = model.list_snapshots().into_iter().next().ok_or_else(not_fetched)?;
        let files =
            PublishedFiles::collect(&mut |file_name| match snapshot.find_file(file_name) {
                // Another client may have filled the cache, and never asked for this file.
                None if !snapshot.is_resolved(file_name) && !hub::is_offline() => {
                    bail!(not_fetched())
                }
                path => Ok(path),
            })?;
        let commit = files.directory.file_name().map(|name| name.display().to_string());
        Ok(PublishedFiles { commit, ..files })
    }

    /// Downloads a hub model, unless it is cached: a branch is not checked for new commits.
    pub fn fetch_published_files(&self) -> Result<PublishedFiles> {
        match (self, self.locate_published_files()) {
            (Self::Hub { model, .. }, Err(error)) if error.is::<NotFetched>() => {
                let downloader = Downloader::new(model)?;
                let download = &mut |name: &str| {
                    downloader
                        .download_file(name)
                        .with_context(|| format!("cannot download {name}"))
                };
                PublishedFiles::collect(download)?;
                download(MODEL_CARD)?;
                self.locate_published_files()
            }
            (_, located) => located,
        }
    }
}
