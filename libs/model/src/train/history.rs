//! What a run has done so far, and what follows from it: when to stop, and which snapshots make the model.

use serde::{Deserialize, Serialize};

use super::Options;
use super::sampler::SamplerState;

/// About this many points make a learning curve.
const CURVE_POINTS: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub step: usize,
    #[serde(rename = "place")]
    pub(super) sampler_state: SamplerState,
    pub curve: Vec<CurvePoint>,
    /// The losses of the steps since the curve's last point.
    pub(super) recent_losses: Vec<f64>,
    pub(super) snapshots: Vec<Snapshot>,
    /// Target tokens trained on, and the time spent in steps.
    pub tokens: u64,
    pub seconds: f64,
}

/// Losses are in nats for each target token; only the training loss is label-smoothed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CurvePoint {
    pub step: usize,
    pub train_loss: f64,
    pub valid_loss: Option<f64>,
    /// An [`Evaluator`](super::Evaluator)'s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub valid_score: Option<f64>,
    pub lr: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub step: usize,
    pub loss: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
    /// Not written if it can't be part of the model, or if the run ended with it.
    pub file: Option<String>,
}

impl History {
    pub(super) fn add_step(&mut self, loss: f64, options: &Options) {
        self.step += 1;
        self.recent_losses.push(loss);
        if self.step.is_multiple_of(options.steps.div_ceil(CURVE_POINTS))
            || options.validates_at(self.step)
        {
            let train_loss =
                self.recent_losses.iter().sum::<f64>() / self.recent_losses.len() as f64;
            self.curve.push(CurvePoint {
                step: self.step,
                train_loss,
                valid_loss: None,
                valid_score: None,
                lr: options.get_learning_rate(self.step),
            });
            self.recent_losses.clear();
        }
    }

    pub(super) fn add_validation(&mut self, loss: Option<f64>, score: Option<f64>) {
        let point = self.curve.last_mut().expect("a validated step is a point");
        (point.valid_loss, point.valid_score) = (loss, score);
        self.snapshots.push(Snapshot { step: self.step, loss, score, file: None });
    }

    /// The earliest snapshot with the highest score, or without scores the lowest loss.
    fn find_best_snapshot(&self) -> Option<usize> {
        let losses = self.snapshots.iter().enumerate().filter_map(|(index, snapshot)| {
            Some((index, snapshot.score.map(|score| -score).or(snapshot.loss)?))
        });
        losses.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    pub(super) fn is_finished(&self, options: &Options) -> bool {
        let since_best =
            self.find_best_snapshot().map_or(0, |best| self.snapshots.len() - 1 - best);
        self.step >= options.steps
            || options.patience.is_some_and(|patience| since_best >= patience)
    }

    /// The snapshots whose mean would be the model now; none means the latest weights.
    pub(super) fn select_snapshots(&self, options: &Options) -> &[Snapshot] {
        match (options.average, self.find_best_snapshot()) {
            (Some(count), _) => &self.snapshots[self.snapshots.len().saturating_sub(count)..],
            (None, Some(best)) => &self.snapshots[best..=best],
            (None, None) => &[],
        }
    }
}
