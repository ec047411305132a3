//! The training loop: steps, validations, checkpoints, and the model that they end in.
//! On one kind of device its result depends on the data and the options alone, however often it is stopped.

mod checkpoint;
mod corpus;
mod history;
mod micro_batch;
mod options;
mod sampler;
#[cfg(test)]
mod tests;
mod trainer;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use corpus::Corpus;
pub use history::{CurvePoint, History};
pub use options::{Optimizer, Options, Schedule};
pub use sampler::Merges;
pub use trainer::compute_validation_losses;

use self::checkpoint::Checkpoints;
pub(crate) use self::corpus::Example;
use self::corpus::count_labels;
pub(crate) use self::micro_batch::split_batches;
use self::sampler::BatchSampler;
pub(crate) use self::trainer::Trainer;
use self::trainer::list_trainable_specs;
use crate::ops::download_scalars;
use crate::search::{Search, Translator};
use crate::{Compute, Config, Device, Model};

/// The time between checkpoints, unless they go by steps.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(120);
/// Steps that a GPU is given before their losses are read back, which makes it wait.
const GPU_SYNC_INTERVAL: usize = 16;
/// No model that is learning anything has a loss of this many nats a token.
const DIVERGED_LOSS: f64 = 1e4;

pub trait TrainingCallback {
    fn on_step(&self, step: usize, loss: f64);
    fn on_validation(&self, point: CurvePoint);
    /// Called before each run of steps with all points so far, including those of a checkpoint.
    fn on_curve(&self, _curve: &[CurvePoint]) -> Result<()> {
        Ok(())
    }
    /// Something that the user should see.
    fn log_notice(&self, message: &str);
    fn is_stop_requested(&self) -> bool;
}

/// Scores the translations of a validation set. The snapshot with the highest score is the best.
pub trait Evaluator {
    fn create_search(&self) -> Search;
    fn evaluate(&self, translator: &dyn Translator) -> Result<f64>;
}

pub struct Training<'a> {
    pub options: &'a Options,
    pub corpus: &'a Corpus,
    /// What `subword_dropout` may undo.
    pub merges: &'a Merges,
    pub valid: Option<&'a Corpus>,
    /// Without one, the snapshot with the lowest validation loss is the best.
    pub evaluator: Option<&'a dyn Evaluator>,
    pub compute: Compute,
    /// Where checkpoints are written, and looked for.
    pub checkpoint_directory: &'a Path,
    pub checkpoint_every: Option<usize>,
    pub callback: &'a dyn TrainingCallback,
}

pub struct TrainingResult {
    pub model: Model,
    pub history: History,
    /// Of the model that is returned.
    pub valid_loss: Option<f64>,
}

impl Training<'_> {
    /// Trains from the newest checkpoint, or else from the start. Asked to stop, it saves its state and
    /// returns `None`. Frozen weights are loaded again at the end, so that they are not held twice.
    pub fn run(&self, load_start: &dyn Fn() -> Result<Model>) -> Result<Option<TrainingResult>> {
        let Self { options, corpus, compute, callback, .. } = *self;
        let start = load_start()?;
        let config = start.config;
        let specs = list_trainable_specs(&config, options.lora);
        let mut checkpoints = Checkpoints::new(self.checkpoint_directory, options, &specs);
        let (state, history) = checkpoints.resume(callback)?.unzip();
        let mut history = history.unwrap_or_default();
        let mut trainer = Trainer::new(start, state, options, compute);
        if compute.device == Device::Gpu {
            trainer.probe_memory(corpus, compute);
        }
        let mut sampler = BatchSampler::new(corpus, self.merges, options, history.sampler_state);
        let mut next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL;

        loop {
            callback.on_curve(&history.curve)?;
            let (started, mut losses) = (Instant::now(), Vec::new());
            for step in history.step + 1.. {
                let batches: Vec<_> =
                    (0..options.accumulate).map(|_| sampler.next_batch()).collect();
                history.tokens += count_labels(batches.iter().flatten()) as u64;
                losses.push(
                    trainer
                        .run_step(step, &split_batches(batches, options.count_copies(), compute)),
                );
                if compute.device == Device::Cpu || self.synchronizes_at(step) {
                    break;
                }
            }
            let mut values = download_scalars(losses.concat()).into_iter();
            for parts in losses {
                let loss: f32 = values.by_ref().take(parts.len()).sum();
                history.add_step(check_not_diverged(loss.into(), history.step + 1)?, options);
                callback.on_step(history.step, loss.into());
            }
            history.seconds += started.elapsed().as_secs_f64();
            history.sampler_state = sampler.state;

            if options.validates_at(history.step) {
                let loss = self
                    .valid
                    .map(|valid| check_not_diverged(trainer.validate(valid), history.step));
                let loss = loss.transpose()?;
                let score = self.evaluator.map(|evaluator| trainer.run_evaluator(evaluator));
                history.add_validation(loss, score.transpose()?);
                callback.on_validation(history.curve[history.curve.len() - 1]);
                if history.is_finished(options) {
                    let latest = trainer.download_weights();
                    drop(trainer);
                    let weights = self.average_snapshots(latest, &history, &checkpoints)?;
                    return self.finish(config, weights, history, load_start).map(Some);
                }
                if history
                    .select_snapshots(options)
                    .last()
                    .is_some_and(|snapshot| snapshot.step == history.step)
                {
                    checkpoints.save_snapshot(&trainer.download_weights(), &mut history)?;
                }
            }

            let is_stopping = callback.is_stop_requested();
            let now = Instant::now();
            if is_stopping
                || self
                    .checkpoint_every
                    .map_or(now >= next_checkpoint, |every| history.step.is_multiple_of(every))
            {
                checkpoints.save(&trainer.download_state(), &history)?;
                // A large model on a slow disk must not spend its time being saved.
                next_checkpoint = Instant::now() + CHECKPOINT_INTERVAL.max(now.elapsed() * 30);
            }
            if is_stopping {
                return Ok(None);
            }
        }
    }

    fn synchronizes_at(&self, step: usize) -> bool {
        let mut intervals = self.checkpoint_every.into_iter().chain([GPU_SYNC_INTERVAL]);
        self.options.validates_at(step) || intervals.any(|every| step.is_multiple_of(every))
    }

    /// The mean of the selected snapshots, of which only the latest may not be on disk.
    fn average_snapshots(
        &self,
        latest: Vec<Vec<f32>>,
        history: &History,
        checkpoints: &Checkpoints,
    ) -> Result<Vec<Vec<f32>>> {
        let mut latest = Some(latest);
        let mut snapshots =
            history.select_snapshots(self.options).iter().map(|snapshot| match &snapshot.file {
                Some(file) => checkpoints.read_snapshot(file),
                None => latest.take().context("a snapshot was not stored"),
            });
        let Some(first) = snapshots.next() else {
            return Ok(latest.unwrap_or_default());
        };
        let mut weights = first?;
        for (count, next) in (2u16..).zip(snapshots) {
            for (mean, value) in weights.iter_mut().flatten().zip(next?.iter().flatten()) {
                *mean += (value - *mean) / f32::from(count);
            }
        }
        Ok(weights)
    }

    /// Joins the trained `weights` with what was frozen.
    fn finish(
        &self,
        config: Config,
        weights: Vec<Vec<f32>>,
        history: History,
        load_start: &dyn Fn() -> Result<Model>,
    ) -> Result<TrainingResult> {
        let largest = weights.iter().flatten().map(|weight| weight.abs()).max_by(f32::total_cmp);
        check_not_diverged(largest.unwrap_or_default().into(), history.step)?;
        let mut model = Model { config, weights };
        if let Some(lora) = self.options.lora {
            let adapters = std::mem::replace(&mut model, load_start()?).weights;
            lora.merge_adapters(&mut model, &list_trainable_specs(&config, Some(lora)), &adapters);
        } else if !config.list_table_specs().is_empty() {
            let tables = load_start()?.weights.split_off(model.weights.len());
            model.weights.extend(tables);
        }
        let valid_loss = match history.select_snapshots(self.options) {
            [only] => only.loss,
            _ => self.valid.map(|valid| {
                compute_validation_losses(model.clone(), [valid], self.options, self.compute)[0]
            }),
        };
        Ok(TrainingResult { model, history, valid_loss })
    }
}

fn check_not_diverged(value: f64, step: usize) -> Result<f64> {
    ensure!(
        value.abs() < DIVERGED_LOSS,
        "training diverged at step {step}; lower `lr`, or lengthen `warmup`"
    );
    Ok(value)
}
