//! COMET and CometKiwi: an XLM-R, a learnt mix of its layers, and a feed-forward estimator.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::config::{Body, read_body};
use super::encoder::{Encoder, gather_first_rows};
use super::weights::load_linear;
use super::{HeadLayer, download_rows, embed_in_passes};
use crate::Compute;
use crate::batch::{PackedSequences, deduplicate};
use crate::ops::{Matrix, download, get_kernels};
use crate::pretrained::Checkpoint;
use crate::replicas::Replicas;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub enum CometClass {
    /// Embeds the translation, the source and the reference apart.
    #[serde(rename = "regression_metric")]
    Regression,
    #[serde(rename = "referenceless_regression_metric")]
    Referenceless,
    /// CometKiwi, which reads the translation and the source as one sequence.
    #[serde(rename = "unified_metric")]
    Unified,
}

/// A model's `hparams.yaml`, with unbabel-comet's defaults.
#[derive(Deserialize)]
pub struct Hyperparameters {
    pub class_identifier: CometClass,
    /// The model whose configuration and tokeniser it uses.
    pub pretrained_model: String,
    hidden_sizes: Vec<usize>,
    layer_transformation: Option<String>,
    layer_norm: Option<bool>,
    #[serde(flatten)]
    others: Value,
}

impl Hyperparameters {
    /// Fails for the variants, such as XCOMET, that torna does not run.
    pub fn check_support(&self) -> Result<()> {
        let is_unified = self.class_identifier == CometClass::Unified;
        let mut supported = vec![
            ("encoder_model", Value::from("XLM-RoBERTa")),
            (if is_unified { "sent_layer" } else { "layer" }, "mix".into()),
            ("activations", "Tanh".into()),
            ("final_activation", Value::Null),
            ("word_level_training", false.into()),
        ];
        supported.push(if is_unified {
            ("input_segments", ["mt", "src"].into())
        } else {
            ("pool", "avg".into())
        });
        for (key, expected) in supported {
            let actual = &self.others[key];
            ensure!(
                actual.is_null() || *actual == expected,
                "its `{key}` is {actual}; torna runs only {expected}"
            );
        }
        Ok(())
    }
}

/// The tokens of one line's texts, each between its start and end marks.
pub struct CometInput<'a> {
    pub translation: &'a [u32],
    pub source: &'a [u32],
    /// Only [`CometClass::Regression`] reads it.
    pub reference: &'a [u32],
}

pub struct Comet {
    class: CometClass,
    encoders: Replicas<Encoder>,
    /// The weight of the embeddings and of each layer's output.
    layer_weights: Vec<f32>,
    normalizes_layers: bool,
    estimator: Vec<HeadLayer>,
    /// The most tokens that the encoder reads.
    max_tokens: usize,
    compute: Compute,
}

impl Comet {
    /// `encoder_config` is the `config.json` of `pretrained_model`.
    pub fn load(
        settings: &Hyperparameters,
        encoder_config: &Path,
        weights: &Path,
        compute: Compute,
    ) -> Result<Self> {
        let body: Body = read_body(encoder_config)?;
        let checkpoint = Checkpoint::open_lightning(weights)?;
        let class = settings.class_identifier;
        let read_scalar = |name: String| {
            anyhow::Ok(checkpoint.read(&format!("layerwise_attention.{name}"), &[1])?[0])
        };
        let scalars = (0..=body.num_hidden_layers)
            .map(|index| read_scalar(format!("scalar_parameters.{index}")));
        let mut layer_weights: Vec<_> = scalars.collect::<Result<_>>()?;
        let default_transformation =
            if class == CometClass::Unified { "sparsemax" } else { "softmax" };
        // Any other name, `sparsemax_patch` included, means softmax in unbabel-comet.
        match settings.layer_transformation.as_deref().unwrap_or(default_transformation) {
            "sparsemax" => apply_sparsemax(&mut layer_weights),
            _ => torna_kernels::softmax::convert_to_probabilities(&mut layer_weights, 1.0),
        }
        let gamma = read_scalar("gamma".into())?;
        layer_weights.iter_mut().for_each(|weight| *weight *= gamma);

        let feature_count = match class {
            CometClass::Regression => 6,
            CometClass::Referenceless => 4,
            CometClass::Unified => 1,
        };
        let sizes =
            [&[feature_count * body.hidden_size], &settings.hidden_sizes[..], &[1]].concat();
        let load_layer = |(index, &[inputs, outputs]): (usize, &[usize; 2])| {
            // Each hidden layer is three modules: linear, tanh and dropout.
            let parameters = load_linear(
                &checkpoint,
                &format!("estimator.ff.{}", 3 * index),
                [outputs, inputs],
                true,
                compute,
            )?;
            Ok(HeadLayer::Dense { parameters, tanh: index < settings.hidden_sizes.len() })
        };
        let estimator = sizes.array_windows().enumerate().map(load_layer).collect::<Result<_>>()?;
        let max_tokens = body.max_position_embeddings.saturating_sub(body.get_position_offset());
        if max_tokens < 8 {
            bail!("`max_position_embeddings` ({}) is too small", body.max_position_embeddings);
        }
        let load_encoder = |compute| {
            Encoder::load(&body, Checkpoint::open_lightning(weights)?, "encoder.model.", compute)
        };
        Ok(Self {
            class,
            encoders: Replicas::try_load(compute, load_encoder)?,
            layer_weights,
            normalizes_layers: settings.layer_norm.unwrap_or(true),
            estimator,
            max_tokens,
            compute,
        })
    }

    pub fn get_max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// Each input's score, and whether it was truncated. A text that recurs is encoded once.
    pub fn score_inputs(&self, inputs: &[CometInput]) -> Result<Vec<(f32, bool)>> {
        let (sequences, truncations): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| self.list_sequences(input)).unzip();
        let (distinct, indices) = deduplicate(sequences.iter().flatten());
        let distinct: Vec<_> = distinct.into_iter().cloned().collect();
        let embeddings = embed_in_passes(&distinct, &self.encoders, |encoder, tokens| {
            self.mix_layers(encoder, tokens)
        })?;

        let rows: Vec<_> = indices.chunks(sequences.first().map_or(1, Vec::len)).collect();
        let scores = self.compute.map_items(rows.chunks(128).collect(), |rows| {
            let mut features = Vec::new();
            for row in rows {
                append_features(
                    &mut features,
                    &row.iter().map(|&index| &embeddings[index][..]).collect::<Vec<_>>(),
                );
            }
            let width = features.len() / rows.len();
            download(
                self.estimator
                    .iter()
                    .fold(self.compute.upload(features, width), |x, layer| layer.forward(x)),
            )
        });
        Ok(scores.into_iter().flatten().zip(truncations).collect())
    }

    /// What the encoder reads for one input, truncated as unbabel-comet does, and whether it was.
    fn list_sequences(&self, input: &CometInput) -> (Vec<Vec<u32>>, bool) {
        let mut is_truncated = false;
        let mut truncate = |tokens: &[u32]| {
            let limit = self.max_tokens - 2;
            is_truncated |= tokens.len() > limit;
            [&tokens[..tokens.len().min(limit) - 1], &tokens[tokens.len() - 1..]].concat()
        };
        let (translation, source) = (truncate(input.translation), truncate(input.source));
        let sequences = match self.class {
            CometClass::Regression => vec![translation, truncate(input.reference), source],
            CometClass::Referenceless => vec![translation, source],
            CometClass::Unified => {
                // Two end marks separate the texts.
                let mut joined =
                    [&translation, &translation[translation.len() - 1..], &source[1..]].concat();
                is_truncated |= joined.len() > self.max_tokens;
                joined.truncate(self.max_tokens);
                vec![joined]
            }
        };
        (sequences, is_truncated)
    }

    /// Pooling is linear, so each layer is pooled first, and only one vector a sentence is mixed.
    fn mix_layers(&self, encoder: &Encoder, tokens: &PackedSequences) -> Result<Vec<Vec<f32>>> {
        let pool_mean =
            |x: Matrix| download_rows(get_kernels(&x).pool_rows(x, &tokens.spans, false));
        let average = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
        let mut x = encoder.embed_tokens(tokens)?;
        let mut mixed = vec![vec![0.0; x.dims()[1]]; tokens.spans.len()];
        let used_count =
            self.layer_weights.iter().rposition(|&weight| weight != 0.0).map_or(0, |last| last + 1);
        for (index, &weight) in self.layer_weights[..used_count].iter().enumerate() {
            if index > 0 {
                x = encoder.run_layer(index - 1, x, tokens);
            }
            if weight == 0.0 {
                continue;
            }
            let pooled = match self.class {
                CometClass::Unified => download_rows(gather_first_rows(x.clone(), tokens)),
                _ => pool_mean(x.clone()),
            };
            let moments =
                self.normalizes_layers.then(|| [x.clone(), x.clone() * x.clone()].map(pool_mean));
            for (sentence, (mixed, pooled)) in mixed.iter_mut().zip(pooled).enumerate() {
                let (mean, deviation) = moments.as_ref().map_or((0.0, 1.0), |moments| {
                    let [mean, mean_square] =
                        moments.each_ref().map(|rows| average(&rows[sentence]));
                    (mean, (mean_square - mean * mean + 1e-12).sqrt())
                });
                for (total, value) in mixed.iter_mut().zip(pooled) {
                    *total += weight * (value - mean) / deviation;
                }
            }
        }
        Ok(mixed)
    }
}

/// The first two `embeddings`, then the first one's product with and distance from each of the others.
fn append_features(features: &mut Vec<f32>, embeddings: &[&[f32]]) {
    features.extend(embeddings.iter().take(2).copied().flatten());
    for other in &embeddings[1..] {
        let pairs = embeddings[0].iter().zip(*other);
        features.extend(pairs.clone().map(|(a, b)| a * b));
        features.extend(pairs.map(|(a, b)| (a - b).abs()));
    }
}

/// The Euclidean projection of `values` onto the probability simplex.
fn apply_sparsemax(values: &mut [f32]) {
    let mut sorted = values.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let (mut sum, mut threshold) = (0.0, f32::NEG_INFINITY);
    for (count, value) in (1u16..).zip(sorted) {
        sum += value;
        threshold = threshold.max((sum - 1.0) / f32::from(count));
    }
    values.iter_mut().for_each(|value| *value = (*value - threshold).max(0.0));
}
