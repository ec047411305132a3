//! Sentence encoders of the BERT and XLM-R families, such as LaBSE, and the COMET metrics built on them.

pub mod comet;
mod config;
mod encoder;
mod weights;

use std::path::Path;

use anyhow::Result;
pub use config::{EncoderConfig, Fetch};

use self::config::{Head, Pooling};
use self::encoder::Encoder;
use self::weights::load_linear;
use crate::Compute;
use crate::batch::{PackedSequences, batch_by_size};
use crate::ops::{self, Affine, Epilogue, Matrix, OutputType, download, get_kernels};
use crate::pretrained::Checkpoint;
use crate::replicas::Replicas;
use crate::scoring::PASS_TOKENS;

enum HeadLayer {
    Dense { parameters: Affine, tanh: bool },
    Normalize,
}

impl HeadLayer {
    fn forward(&self, x: Matrix) -> Matrix {
        match self {
            Self::Dense { parameters, tanh } => {
                let epilogue = Epilogue { output_type: OutputType::Fp32, ..Epilogue::default() };
                let x = ops::linear(x, parameters, epilogue, None);
                if *tanh { x.tanh() } else { x }
            }
            Self::Normalize => x.clone() / (x.clone() * x).sum_dim(1).sqrt().clamp_min(1e-12),
        }
    }
}

pub struct SentenceEncoder(Replicas<Network>);

impl SentenceEncoder {
    pub fn load(config: &EncoderConfig, compute: Compute) -> Result<Self> {
        Replicas::try_load(compute, |compute| Network::load(config, compute)).map(Self)
    }

    /// A vector of length 1 for each sentence. Sentences come with their special tokens, cut to the model's limit.
    pub fn embed(&self, sentences: &[Vec<u32>]) -> Result<Vec<Vec<f32>>> {
        embed_in_passes(sentences, &self.0, |network, tokens| {
            let head = network.head.iter().chain([&HeadLayer::Normalize]);
            Ok(download_rows(
                head.fold(network.encode_and_pool(tokens)?, |x, layer| layer.forward(x)),
            ))
        })
    }
}

struct Network {
    encoder: Encoder,
    pooling: Pooling,
    head: Vec<HeadLayer>,
}

impl Network {
    fn load(config: &EncoderConfig, compute: Compute) -> Result<Self> {
        let open = |path: &Path| Checkpoint::open(&[("model.safetensors".into(), path.into())]);
        let load_head_layer = |head: &Head| {
            let Head::Dense { dense, weights, tanh } = head else {
                return Ok(HeadLayer::Normalize);
            };
            let shape = [dense.out_features, dense.in_features];
            Ok(HeadLayer::Dense {
                parameters: load_linear(&open(weights)?, "linear", shape, dense.bias, compute)?,
                tanh: *tanh,
            })
        };
        Ok(Self {
            encoder: Encoder::load(&config.body, open(&config.weights)?, "", compute)?,
            pooling: config.pooling,
            head: config.head.iter().map(load_head_layer).collect::<Result<_>>()?,
        })
    }

    /// `[sentences, dim]`
    fn encode_and_pool(&self, tokens: &PackedSequences) -> Result<Matrix> {
        let last_index = self.encoder.count_layers() - 1;
        let run_layer = |x, index| self.encoder.run_layer(index, x, tokens);
        let x = (0..last_index).fold(self.encoder.embed_tokens(tokens)?, run_layer);
        if self.pooling == Pooling::First {
            return Ok(self.encoder.run_last_layer_on_first_rows(x, tokens));
        }
        let x = run_layer(x, last_index);
        Ok(get_kernels(&x).pool_rows(x, &tokens.spans, self.pooling == Pooling::Max))
    }
}

fn embed_in_passes<M: Sync>(
    sentences: &[Vec<u32>],
    replicas: &Replicas<M>,
    embed_pass: impl Fn(&M, &PackedSequences) -> Result<Vec<Vec<f32>>> + Sync,
) -> Result<Vec<Vec<f32>>> {
    let passes =
        batch_by_size(sentences, PASS_TOKENS * replicas.compute.get_batch_factor(), Vec::len);
    let embedded = replicas
        .map_items(passes, |model, pass| embed_pass(model, &PackedSequences::new(&[], pass, &[])));
    Ok(embedded.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

fn download_rows(x: Matrix) -> Vec<Vec<f32>> {
    let column_count = x.dims()[1];
    download(x).chunks(column_count).map(Vec::from).collect()
}
