//! Locates a sentence encoder's files, in a directory or in the Hugging Face cache, and downloads them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use torna_fetch::hub::{self, Downloader, ModelRevision, Snapshot};
use torna_model::bert::EncoderConfig;
use torna_stage::NotFetched;

use crate::model_source::ModelSource;

/// An optional file.
const PROMPT_CONFIG: &str = "config_sentence_transformers.json";

pub struct EncoderFiles {
    pub encoder_config: EncoderConfig,
    /// The files that `encoder_config` was read from.
    pub paths: Vec<PathBuf>,
    /// The text that the encoder expects before every sentence. It may be empty.
    pub prompt: String,
}

#[derive(Deserialize)]
struct PromptConfig {
    prompts: Option<HashMap<String, Option<String>>>,
    default_prompt_name: Option<String>,
}

impl ModelSource {
    /// Uses no network. The error is [`NotFetched`] if a hub model is not completely cached.
    pub fn locate_encoder_files(&self) -> Result<EncoderFiles> {
        match self {
            Self::Directory(directory) => {
                let find_file =
                    |name: &str| Some(directory.join(name)).filter(|path| path.is_file());
                read_files(find_file(PROMPT_CONFIG), |name| {
                    find_file(name)
                        .with_context(|| format!("there is no {}", directory.join(name).display()))
                })
            }
            Self::Hub { name, model } => match find_complete_snapshot(model)? {
                Some((_, files)) => Ok(files),
                None => bail!(NotFetched(format!("the encoder `{name}`"))),
            },
        }
    }

    /// Downloads a hub model, unless it is cached: a branch is not checked for new commits.
    pub fn fetch_encoder_files(&self) -> Result<()> {
        let Self::Hub { model, .. } = self else {
            return Ok(());
        };
        if find_complete_snapshot(model)?.is_none() {
            let downloader = Downloader::new(model)?;
            let download = |name: &str| {
                downloader.download_file(name).with_context(|| format!("cannot download {name}"))
            };
            read_files(download(PROMPT_CONFIG)?, |name| {
                download(name)?.with_context(|| format!("the hub has no {name} for it"))
            })?;
        }
        // torna 0.1 did not download this file. Its downloads stay usable if the hub is unreachable.
        if let Some((snapshot, _)) = find_complete_snapshot(model)?
            && !snapshot.is_resolved(PROMPT_CONFIG)
            && !hub::is_offline()
        {
            let _ = Downloader::for_snapshot(model, &snapshot)
                .and_then(|downloader| downloader.download_file(PROMPT_CONFIG));
        }
        Ok(())
    }
}

fn find_complete_snapshot(model: &ModelRevision) -> Result<Option<(Snapshot, EncoderFiles)>> {
    for snapshot in model.list_snapshots() {
        let files = read_files(snapshot.find_file(PROMPT_CONFIG), |name| {
            Ok(snapshot.find_file(name).ok_or_else(|| NotFetched(name.into()))?)
        });
        match files {
            Err(error) if error.is::<NotFetched>() => {}
            files => return Ok(Some((snapshot, files?))),
        }
    }
    Ok(None)
}

fn read_files(
    prompt_config: Option<PathBuf>,
    locate_file: impl Fn(&str) -> Result<PathBuf>,
) -> Result<EncoderFiles> {
    let mut paths = Vec::new();
    let encoder_config = EncoderConfig::read(&mut |name: &str| {
        locate_file(name).inspect(|path| paths.push(path.clone()))
    })?;
    let prompt = prompt_config.as_deref().map(read_default_prompt).transpose()?.unwrap_or_default();
    for path in paths.iter().filter(|path| !prompt.is_empty() && path.ends_with("config.json")) {
        ensure!(
            read_json::<Value>(path)?["include_prompt"] != false,
            "{} has `include_prompt: false`; torna pools over the prompt's tokens too",
            path.display()
        );
    }
    Ok(EncoderFiles { encoder_config, paths, prompt })
}

fn read_default_prompt(path: &Path) -> Result<String> {
    let config: PromptConfig = read_json(path)?;
    let Some(name) = config.default_prompt_name else {
        return Ok(String::new());
    };
    let prompt = config.prompts.unwrap_or_default().remove(&name).with_context(|| {
        format!("{}: `default_prompt_name` ({name}) is not a key of `prompts`", path.display())
    })?;
    Ok(prompt.unwrap_or_default())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}
