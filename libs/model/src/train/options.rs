//! The settings of a training run, and the learning rate that they give each step.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Lora;
use crate::ops::Update;
use crate::store::StepState;

// A spec gives the skipped fields through a struct of its own, which knows whether each was written.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Options {
    #[serde(skip)]
    pub steps: usize,
    #[serde(skip)]
    pub max_tokens: usize,
    #[serde(skip)]
    pub accumulate: usize,
    #[serde(skip)]
    pub optimizer: Optimizer,
    #[serde(skip)]
    pub weight_decay: f64,
    #[serde(skip)]
    pub dropout: f64,
    #[serde(skip)]
    pub subword_dropout: f64,
    #[serde(skip)]
    pub rdrop_alpha: f64,
    /// The highest learning rate. With `steps`, 0.001 by default. Where `init` descends from `pretrained`, 0.0003 for T5
    /// and 0.00005 for other families, or with `lora` 0.001 and 0.0003.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub lr: Option<f64>,
    /// Steps over which the rate rises to `lr`. By default a tenth of `steps`, and at most 4,000.
    pub warmup: Option<usize>,
    /// The rate that the warm-up starts from.
    #[schemars(range(min = 0))]
    pub warmup_init_lr: f64,
    /// How the rate falls after the warm-up.
    pub schedule: Schedule,
    /// Adam's decay of the gradient's mean.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    pub adam_beta1: f64,
    /// Adam's decay of the gradient's square.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    pub adam_beta2: f64,
    /// Added to the root of the uncorrected mean square, as in fairseq.
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub adam_eps: f64,
    /// The longest that a gradient may be; 0 turns clipping off.
    #[schemars(range(min = 0))]
    pub clip_norm: f64,
    /// Dropout on the attention weights.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    pub attention_dropout: f64,
    /// The fraction of the target's probability that is spread over the other tokens.
    /// By default 0.1, and 0 for a language model.
    #[schemars(range(min = 0), extend("exclusiveMaximum" = 1))]
    pub label_smoothing: Option<f64>,
    /// Steps between validations, each of which takes a snapshot. By default a tenth of `steps`, from 100 to 2,000.
    #[schemars(range(min = 1))]
    pub validate_every: Option<usize>,
    /// Stop after this many validations in a row without a new best loss.
    #[schemars(range(min = 1))]
    pub patience: Option<usize>,
    /// Give the mean of this many last snapshots, instead of the snapshot with the best validation loss.
    #[schemars(range(min = 1))]
    pub average: Option<usize>,
    /// Train only low-rank adapters on the linear layers of `init`, and merge them into the result: `{rank: 16}`.
    pub lora: Option<Lora>,
    /// Decides the first weights, the order of the data and dropout.
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// In a straight line, to zero after the last step.
    Linear,
    /// With the inverse square root of the step.
    InverseSqrt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Optimizer {
    Adam,
    /// Orthogonalised momentum, which learns more from each step. Embeddings, norms and biases keep Adam.
    Muon,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            steps: 10_000,
            max_tokens: 2048,
            accumulate: 1,
            lr: None,
            warmup: None,
            warmup_init_lr: 0.0,
            schedule: Schedule::Linear,
            optimizer: Optimizer::Adam,
            adam_beta1: 0.9,
            adam_beta2: 0.98,
            adam_eps: 1e-8,
            weight_decay: 0.0,
            clip_norm: 1.0,
            dropout: 0.1,
            subword_dropout: 0.0,
            rdrop_alpha: 0.0,
            attention_dropout: 0.0,
            label_smoothing: None,
            validate_every: None,
            patience: None,
            average: None,
            lora: None,
            seed: 1,
        }
    }
}

impl Options {
    pub const DEFAULT_LR: f64 = 1e-3;

    pub fn get_default_warmup(&self) -> usize {
        (self.steps / 10).min(4000)
    }

    pub fn get_default_validate_every(&self) -> usize {
        (self.steps / 10).clamp(100, 2000)
    }

    pub fn get_default_label_smoothing(is_language_model: bool) -> f64 {
        if is_language_model { 0.0 } else { 0.1 }
    }

    /// R-Drop passes each example through the model twice.
    pub(crate) fn count_copies(&self) -> usize {
        1 + usize::from(self.rdrop_alpha > 0.0)
    }

    /// The rate of update number `step`, counted from 1.
    pub(super) fn get_learning_rate(&self, step: usize) -> f64 {
        let warmup = self.warmup.unwrap_or(self.get_default_warmup()).max(1) as f64;
        let (step, end) = (step as f64, self.steps as f64 + 1.0);
        let lr = self.lr.unwrap_or(Self::DEFAULT_LR);
        match self.schedule {
            _ if step <= warmup => self.warmup_init_lr + (lr - self.warmup_init_lr) * step / warmup,
            Schedule::Linear => lr * (end - step) / (end - warmup),
            Schedule::InverseSqrt => lr * (warmup / step).sqrt(),
        }
    }

    pub(super) fn get_step_state(&self, step: usize) -> StepState {
        let (rate, betas) = (self.get_learning_rate(step), [self.adam_beta1, self.adam_beta2]);
        let [first, second] = betas.map(|beta| 1.0 - beta.powf(step as f64));
        let update = Update {
            rate: rate as f32,
            correction: (second.sqrt() / first) as f32,
            betas: betas.map(|beta| beta as f32),
            epsilon: self.adam_eps as f32,
            decay_factor: (1.0 - rate * self.weight_decay) as f32,
        };
        StepState { update, clip_norm: self.clip_norm, loss_scale: 1.0 }
    }

    pub(super) fn validates_at(&self, step: usize) -> bool {
        step == self.steps
            || step.is_multiple_of(self.validate_every.unwrap_or(self.get_default_validate_every()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_rise_then_fall() {
        let linear = Options { steps: 199, warmup: Some(100), lr: Some(1.0), ..Options::default() };
        assert_eq!(
            [25, 100, 150, 199].map(|step| linear.get_learning_rate(step)),
            [0.25, 1.0, 0.5, 0.01]
        );
        let root = Options { schedule: Schedule::InverseSqrt, warmup_init_lr: 0.5, ..linear };
        assert_eq!([50, 100, 400].map(|step| root.get_learning_rate(step)), [0.75, 1.0, 0.5]);
    }
}
