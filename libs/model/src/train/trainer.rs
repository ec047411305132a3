//! The model being trained, with its optimiser: one update, and one validation.

use std::cell::Cell;
use std::sync::Arc;

use anyhow::Result;

use super::checkpoint::{MOMENT_PREFIXES, TrainingState};
use super::corpus::count_labels;
use super::micro_batch::{MicroBatch, split_batches};
use super::sampler::get_cost;
use super::{Corpus, Evaluator, Optimizer, Options};
use crate::batch::{Batch, batch_by_size};
use crate::layers::DropoutState;
use crate::lora::ADAPTER_NAMES;
use crate::ops::{ComputeType, Loss, Matrix, Parameter, download_scalars};
use crate::parameters::{Init, ParameterSpec, load_frozen};
use crate::positions::PositionTable;
use crate::replicas::Replicas;
use crate::scoring::PASS_TOKENS;
use crate::search::{Models, Searcher};
use crate::store::{ParameterGroup, ParameterState, ParameterStore, StepState, create_store};
use crate::transformer::Transformer;
use crate::{Compute, Config, FIRST_WORD, Lora, Model};

/// In fp16, the gradient of each token's loss starts this large, as in fairseq.
const INITIAL_LOSS_SCALE: f32 = 128.0;
/// After an overflow, the step is repeated with a loss scale this many times smaller.
const LOSS_SCALE_BACKOFF: f32 = 8.0;
const MAX_OVERFLOW_COUNT: usize = 8;

pub struct Trainer<'a> {
    /// One for each device.
    networks: Vec<Network>,
    options: &'a Options,
    /// Those of the parameters in `store`.
    specs: Vec<ParameterSpec>,
    pub(super) store: Box<dyn ParameterStore>,
}

/// All of a Transformer but its trainable parameters, on one device.
struct Network {
    config: Config,
    lora: Option<Lora>,
    /// One for each parameter of the layers; `None` for a trainable one.
    frozen: Vec<Option<Arc<Parameter>>>,
    positions: [PositionTable; 2],
    compute: Compute,
}

impl Network {
    /// With `lora`, it takes the weights of `model`.
    fn new(model: &mut Model, lora: Option<Lora>, compute: Compute) -> Self {
        let (config, positions) = (model.config, PositionTable::create_pair(model, compute));
        let weights = lora.map_or_default(|_| std::mem::take(&mut model.weights));
        let mut frozen =
            load_frozen(config.list_layer_specs(None), weights, compute, true).into_iter();
        let get_frozen = |spec| if is_trainable(&spec, lora) { None } else { frozen.next() };
        let frozen = config.list_layer_specs(lora).into_iter().map(get_frozen).collect();
        Self { config, lora, frozen, positions, compute }
    }

    fn assemble(&self, trainable: Vec<Arc<Parameter>>) -> Transformer {
        let mut trainable = trainable.into_iter();
        let parameters =
            self.frozen.iter().filter_map(|frozen| frozen.clone().or_else(|| trainable.next()));
        Transformer::new(self.config, self.lora, parameters.collect(), self.positions.clone())
    }
}

/// The adapters, or without `lora` all the parameters of the layers.
pub fn list_trainable_specs(config: &Config, lora: Option<Lora>) -> Vec<ParameterSpec> {
    let mut specs = config.list_layer_specs(lora);
    specs.retain(|spec| is_trainable(spec, lora));
    specs
}

fn is_trainable(spec: &ParameterSpec, lora: Option<Lora>) -> bool {
    lora.is_none() || ADAPTER_NAMES.iter().any(|name| spec.name.ends_with(name))
}

impl<'a> Trainer<'a> {
    pub fn new(
        mut start: Model,
        resumed: Option<TrainingState>,
        options: &'a Options,
        compute: Compute,
    ) -> Self {
        let (compute, lora) = (compute.adapt_to_model(&start.config), options.lora);
        let specs = list_trainable_specs(&start.config, lora);
        let mut devices = compute.list_devices();
        let first_device = devices.next().expect("there is a device");
        let mut networks: Vec<_> =
            devices.map(|on| Network::new(&mut start.clone(), lora, on)).collect();
        networks.insert(0, Network::new(&mut start, lora, first_device));
        let initial_weights = match lora {
            None => start.weights,
            Some(_) => specs.iter().map(|spec| spec.initialize(options.seed)).collect(),
        };

        let TrainingState { weights, mut moments } = resumed
            .unwrap_or(TrainingState { weights: initial_weights, moments: Default::default() });
        let create_state = |(spec, weight): (ParameterSpec, _)| {
            let group = match options.optimizer {
                _ if !spec.is_matrix() => ParameterGroup::Vector,
                Optimizer::Muon if spec.init != Init::Embedding => ParameterGroup::MuonMatrix,
                _ => ParameterGroup::AdamMatrix,
            };
            let [exp_avg, exp_avg_sq] =
                MOMENT_PREFIXES.map(|prefix| moments.remove(&format!("{prefix}{}", spec.name)));
            ParameterState { spec, group, weight, exp_avg, exp_avg_sq }
        };
        let store =
            create_store(specs.iter().cloned().zip(weights).map(create_state).collect(), compute);
        Self { networks, options, specs, store }
    }

    pub fn download_weights(&self) -> Vec<Vec<f32>> {
        self.store.download_weights()
    }

    pub fn download_state(&self) -> TrainingState {
        let moments = self.specs.iter().enumerate().flat_map(|(index, spec)| {
            let names = MOMENT_PREFIXES.map(|prefix| format!("{prefix}{}", spec.name));
            names.into_iter().zip(self.store.download_moments(index))
        });
        TrainingState { weights: self.store.download_weights(), moments: moments.collect() }
    }

    /// Makes update number `step`. Returns each micro-batch's part of the mean loss, and waits for
    /// the device only in fp16. The loss scale starts afresh at each step, so it needs no checkpoint.
    pub fn run_step(&mut self, step: usize, micro_batches: &[MicroBatch]) -> Vec<Matrix> {
        let examples = micro_batches.iter().flat_map(|micro_batch| &micro_batch.examples);
        let row_count = (count_labels(examples) * self.options.count_copies()) as f32;
        let is_fp16 = self.networks[0].compute.compute_type == ComputeType::Fp16;
        let mut loss_scale = if is_fp16 { INITIAL_LOSS_SCALE * row_count } else { 1.0 };
        let mut losses = Vec::new();
        for _ in 0..MAX_OVERFLOW_COUNT {
            losses = self.compute_gradients(step, micro_batches, row_count.recip(), loss_scale);
            self.store.all_reduce();
            if self
                .store
                .apply_update(StepState { loss_scale, ..self.options.get_step_state(step) })
            {
                break;
            }
            loss_scale /= LOSS_SCALE_BACKOFF;
        }
        losses
    }

    /// Runs a batch as large on both sides as any of `corpus`, with a loss weight of zero, so that a
    /// GPU with too little memory fails now and not hours later.
    pub fn probe_memory(&mut self, corpus: &Corpus, compute: Compute) {
        let max_rows = corpus.get_max_length() + 1;
        let row_count = self.options.max_tokens.min(corpus.count_tokens() as usize).max(max_rows);
        let lengths =
            (0..row_count).step_by(max_rows).map(|start| max_rows.min(row_count - start) - 1);
        let batch = lengths.map(|length| [(); 2].map(|()| vec![FIRST_WORD; length])).collect();
        let micro_batches = split_batches(vec![batch], self.options.count_copies(), compute);
        download_scalars(self.compute_gradients(0, &micro_batches, 0.0, 1.0));
    }

    /// `weight` is the factor on the loss of each row, and `loss_scale` a further one on its gradient.
    pub(super) fn compute_gradients(
        &mut self,
        step: usize,
        micro_batches: &[MicroBatch],
        weight: f32,
        loss_scale: f32,
    ) -> Vec<Matrix> {
        let (networks, options) = (&self.networks, self.options);
        let config = networks[0].config;
        let default_smoothing = Options::get_default_label_smoothing(config.is_language_model());
        let loss = Loss {
            label_smoothing: options.label_smoothing.unwrap_or(default_smoothing) as f32,
            rdrop_alpha: options.rdrop_alpha as f32,
            weight,
            ..create_plain_loss(&config)
        };
        self.store.compute_gradients(micro_batches.len(), &|index, parameters| {
            let (network, micro_batch) = (&networks[index % networks.len()], &micro_batches[index]);
            if micro_batch.examples.is_empty() {
                return network.compute.upload(vec![0.0], 1);
            }
            let mut batch = Batch::new(
                &micro_batch.examples,
                loss.count_copies(),
                config.variant.special_tokens,
            );
            [batch.source.first_row, batch.decoder_input.first_row] = micro_batch.first_rows;
            let dropout = create_dropout_state(options, step, micro_batch.mask_index);
            network.assemble(parameters).compute_loss(&batch, &dropout, loss, loss_scale)
        })
    }

    pub fn validate(&self, corpus: &Corpus) -> f64 {
        let network = &self.networks[0];
        evaluate(
            &network.assemble(self.store.get_parameters()),
            corpus,
            self.options,
            network.compute,
        )
    }

    /// Scores the present weights, which stay on the first device.
    pub fn run_evaluator(&self, evaluator: &dyn Evaluator) -> Result<f64> {
        let network = &self.networks[0];
        let direct = vec![network.assemble(self.store.get_parameters())];
        let models = vec![Models { direct, channel_and_lm: None }];
        let replicas = Replicas { models, compute: network.compute };
        evaluator.evaluate(&Searcher { replicas, search: evaluator.create_search() })
    }
}

/// The mean negative log-likelihood of a target token of each corpus, with no smoothing or dropout.
pub fn compute_validation_losses<'a>(
    model: Model,
    corpora: impl IntoIterator<Item = &'a Corpus>,
    options: &Options,
    compute: Compute,
) -> Vec<f64> {
    let model = Transformer::load(model, compute);
    corpora.into_iter().map(|corpus| evaluate(&model, corpus, options, compute)).collect()
}

fn evaluate(model: &Transformer, corpus: &Corpus, options: &Options, compute: Compute) -> f64 {
    let examples: Vec<_> = (0..corpus.len() as u32).map(|pair| corpus.get_example(pair)).collect();
    let budget = (PASS_TOKENS * compute.get_batch_factor()).min(options.max_tokens);
    let losses = compute.map_items(batch_by_size(&examples, budget, get_cost), |examples| {
        let batch = Batch::new(examples, 1, model.config.variant.special_tokens);
        model.compute_loss(&batch, &DropoutState::default(), create_plain_loss(&model.config), 1.0)
    });
    let total: f64 = download_scalars(losses).into_iter().map(f64::from).sum();
    total / count_labels(&examples) as f64
}

/// The sum of the labels' negative log-likelihoods.
fn create_plain_loss(config: &Config) -> Loss {
    let ignore_index = config.variant.special_tokens.pad;
    Loss { ignore_index, label_smoothing: 0.0, rdrop_alpha: 0.0, weight: 1.0 }
}

fn create_dropout_state(options: &Options, step: usize, mask_index: usize) -> DropoutState {
    let seed = blake3::hash(format!("{} {step} {mask_index}", options.seed).as_bytes());
    DropoutState {
        rate: options.dropout as f32,
        attention_rate: options.attention_dropout as f32,
        state: Cell::new(bytemuck::pod_read_unaligned(&seed.as_bytes()[..8])),
        first_row: Cell::default(),
    }
}
