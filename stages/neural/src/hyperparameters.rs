//! Automatic hyperparameters: what a training uses for the settings that its spec leaves out, when
//! `steps` is one of them. They depend on the corpus alone. docs/training.md gives the reasons.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use torna_model::train::{Optimizer, Options};
use torna_model::{Config, NormPosition, Size};

/// Part of the key of a stage without `steps`. Raise it whenever a rule below changes.
pub const RULES_VERSION: &str = "1";
/// The corpus for which the rules were tuned has this many tokens. Others are scaled from it.
const REFERENCE_TOKEN_COUNT: f64 = 440_000.0;
/// A larger update is accumulated from batches of this size, which a 16 GB GPU holds for any size below.
const MAX_BATCH_TOKENS: usize = 8192;
const MIN_STEPS: usize = 100;

/// The settings of [`Options`] for which it matters whether the spec wrote them.
#[derive(Deserialize, JsonSchema)]
pub struct OptionalSettings {
    /// Updates to make, unless `patience` ends the run first. If it is left out, it is derived from the size of
    /// the corpus, and so are `arch`, `lr`, `average` and the settings below that say "with `steps`".
    #[schemars(range(min = 1))]
    pub steps: Option<usize>,
    /// Tokens in a batch. A pair counts as its longer side, and nothing is padded. With `steps`, 2,048 by default.
    #[schemars(range(min = 1))]
    max_tokens: Option<usize>,
    /// Batches summed into each update. With `steps`, 1 by default.
    #[schemars(range(min = 1, max = 4096))]
    accumulate: Option<usize>,
    /// How the layers' matrices are updated. With `steps`, `adam` by default.
    optimizer: Option<Optimizer>,
    /// Decoupled decay of the matrices. With `steps`, 0 by default.
    #[schemars(range(min = 0))]
    weight_decay: Option<f64>,
    /// Dropout on the embeddings and on each sublayer's output. With `steps`, 0.1 by default.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    dropout: Option<f64>,
    /// The probability that a subword is split into the two that it was merged from, drawn anew in each epoch. It
    /// needs a vocabulary from `vocab`. With `steps`, 0 by default.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    pub subword_dropout: Option<f64>,
    /// The weight of R-Drop, which passes each pair twice and penalises the divergence of the two predictions. Any
    /// positive value doubles a step's time and memory. With `steps`, 0 by default.
    #[schemars(range(min = 0))]
    rdrop_alpha: Option<f64>,
}

/// What the rules know of a training.
#[derive(Clone, Copy)]
pub struct Workload {
    pub token_count: u64,
    pub is_fine_tuning: bool,
    /// Whether the result must be the snapshot that does best on `valid`.
    pub selects_best_snapshot: bool,
    pub config: Config,
}

/// The size of a model that is trained from scratch on `token_count` tokens.
pub fn choose_size(token_count: u64) -> Size {
    let (dim, heads, ffn, encoder_layers, decoder_layers) = match token_count {
        ..1_500_000 => (128, 4, 384, 4, 3),
        1_500_000..15_000_000 => (256, 4, 768, 4, 3),
        15_000_000..300_000_000 => (512, 8, 2048, 6, 4),
        300_000_000.. => (1024, 16, 4096, 6, 6),
    };
    Size { dim, heads, ffn, encoder_layers, decoder_layers }
}

impl OptionalSettings {
    /// `defaults`, with each setting that was written.
    pub fn apply_to(&self, defaults: Options) -> Options {
        Options {
            steps: self.steps.unwrap_or(defaults.steps),
            max_tokens: self.max_tokens.unwrap_or(defaults.max_tokens),
            accumulate: self.accumulate.unwrap_or(defaults.accumulate),
            optimizer: self.optimizer.unwrap_or(defaults.optimizer),
            weight_decay: self.weight_decay.unwrap_or(defaults.weight_decay),
            dropout: self.dropout.unwrap_or(defaults.dropout),
            subword_dropout: self.subword_dropout.unwrap_or(defaults.subword_dropout),
            rdrop_alpha: self.rdrop_alpha.unwrap_or(defaults.rdrop_alpha),
            ..defaults
        }
    }

    /// `others` with the written settings, and the rest derived. Fine-tuning derives only its length and batches.
    pub fn derive_options(&self, others: &Options, workload: Workload) -> Options {
        let scale = workload.token_count as f64 / REFERENCE_TOKEN_COUNT;
        let is_language_model = workload.config.is_language_model();
        let update_tokens = 1 << (12.0 + 0.5 * scale.log2()).round().clamp(10.0, 16.0) as u32;
        let max_tokens = if workload.is_fine_tuning { others.max_tokens } else { MAX_BATCH_TOKENS }
            .min(update_tokens);
        let accumulate = if self.max_tokens.is_some() { 1 } else { update_tokens / max_tokens };
        let mut options = Options { max_tokens, accumulate, ..others.clone() };

        let mut epoch_count = (40.0 * scale.powf(-0.45)).clamp(3.0, 100.0);
        if workload.is_fine_tuning {
            epoch_count = (epoch_count / 8.0).max(1.0);
        } else {
            (options.optimizer, options.weight_decay) = (Optimizer::Muon, 0.02);
            options.dropout = round_to_hundredths((0.25 - 0.075 * scale.log10()).clamp(0.1, 0.3));
            if is_language_model {
                // With no source to condition on, a model starts to memorise much sooner.
                epoch_count = (epoch_count / 3.0).max(2.0);
            } else if scale < 0.5 {
                options.subword_dropout = 0.1;
            }
        }
        let mut options = self.apply_to(options);
        let step_tokens = (options.max_tokens * options.accumulate) as f64;
        options.steps =
            ((epoch_count * workload.token_count as f64 / step_tokens) as usize).max(MIN_STEPS);
        if !workload.is_fine_tuning {
            options.lr.get_or_insert(choose_learning_rate(workload.config, options.optimizer));
            if !workload.selects_best_snapshot && options.patience.is_none() {
                options.average.get_or_insert(1);
            }
        }
        options
    }
}

/// An update moves a layer's output in proportion to its width.
fn choose_learning_rate(config: Config, optimizer: Optimizer) -> f64 {
    let optimizer_factor = if optimizer == Optimizer::Muon { 1.0 } else { 0.4 };
    let norm_factor = if config.norm == NormPosition::Pre { 1.0 } else { 0.5 };
    1.28 / config.size.dim.max(128) as f64 * optimizer_factor * norm_factor
}

fn round_to_hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// The values in `options` of the fields of [`OptionalSettings`].
pub fn list_optional_settings(options: &Options) -> [(&'static str, Value); 8] {
    [
        ("steps", json!(options.steps)),
        ("max_tokens", json!(options.max_tokens)),
        ("accumulate", json!(options.accumulate)),
        ("optimizer", json!(options.optimizer)),
        ("weight_decay", json!(options.weight_decay)),
        ("dropout", json!(options.dropout)),
        ("subword_dropout", json!(options.subword_dropout)),
        ("rdrop_alpha", json!(options.rdrop_alpha)),
    ]
}
