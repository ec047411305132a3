//! Locates a COMET model's checkpoint, and the configuration and tokeniser of the encoder that it names.

use std::path::PathBuf;

use anyhow::{Context, Result};
use torna_model::bert::comet::{CometClass, Hyperparameters};
use torna_stage::{ExternalDependencies, SpecPath};

use crate::model_source::{ModelSource, Network, apply_to_source, get_default_revision};

pub struct CometFiles {
    pub settings: Hyperparameters,
    pub hyperparameters: PathBuf,
    pub weights: PathBuf,
    pub encoder_config: PathBuf,
    pub tokenizer: PathBuf,
}

impl CometFiles {
    /// The files of `model`, or else of the hub's `default_name`. An error of `check` is reported at `model`.
    pub fn locate(
        model: Option<&SpecPath>,
        default_name: &str,
        revision: &str,
        network: Network,
        check: impl Fn(&Self) -> Result<()>,
    ) -> Result<Self> {
        let default_model = SpecPath { written: default_name.into(), base: "/".into() };
        apply_to_source("metric", model.unwrap_or(&default_model), revision, |source| {
            let files = Self::locate_in_source(source, network)?;
            check(&files).map(|()| files)
        })
    }

    pub fn reads_reference(&self) -> bool {
        self.settings.class_identifier == CometClass::Regression
    }

    pub fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        for path in [&self.hyperparameters, &self.weights, &self.encoder_config, &self.tokenizer] {
            dependencies.add_file("model", path)?;
        }
        Ok(())
    }

    fn locate_in_source(source: &ModelSource, network: Network) -> Result<Self> {
        let hyperparameters = source.require_file("hparams.yaml", network)?;
        let settings: Hyperparameters = yaml_serde::from_slice(&std::fs::read(&hyperparameters)?)
            .context("cannot read its hparams.yaml")?;
        settings.check_support()?;
        let base = hyperparameters.parent().expect("it is a file").into();
        let encoder = SpecPath { written: settings.pretrained_model.clone(), base };
        let require_encoder_file = |name| {
            let path =
                ModelSource::new(&encoder, &get_default_revision())?.require_file(name, network);
            path.with_context(|| format!("cannot use its encoder `{}`", encoder.written))
        };
        Ok(Self {
            encoder_config: require_encoder_file("config.json")?,
            tokenizer: require_encoder_file("tokenizer.json")?,
            weights: source.require_file("checkpoints/model.ckpt", network)?,
            hyperparameters,
            settings,
        })
    }
}
