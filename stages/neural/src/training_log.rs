//! What a training reports: its progress, its log, and its learning curve.

use std::sync::Mutex;

use anyhow::Result;
use torna_model::train::{CurvePoint, TrainingCallback};
use torna_stage::{Context, Progress};

use crate::curve_writer::CurveWriter;

/// The result stays the trained model, since its key is shared with results that are already stored.
pub fn record_init_loss(cx: &Context, init_loss: f64, valid_loss: f64) {
    cx.record_metric("init_valid_loss", init_loss);
    cx.record_metric("init_was_better", init_loss < valid_loss);
    if init_loss < valid_loss {
        cx.record_warning(format_args!(
            "`init` was better: training raised the validation loss from {init_loss:.4} to {valid_loss:.4}; use `init` itself, or lower `lr`"
        ));
    }
}

pub struct ProgressReporter<'a> {
    cx: &'a Context,
    progress: Progress,
    metric: Option<&'a str>,
    curve_writer: Mutex<CurveWriter<'a>>,
}

impl<'a> ProgressReporter<'a> {
    pub fn create(cx: &'a Context, step_count: usize, metric: Option<&'a str>) -> Result<Self> {
        let curve_writer = Mutex::new(CurveWriter::create(cx, metric)?);
        Ok(Self {
            cx,
            progress: cx.start_progress(step_count as u64, "steps"),
            metric,
            curve_writer,
        })
    }

    pub fn finish(self, curve: &[CurvePoint]) -> Result<()> {
        self.curve_writer.into_inner().expect("no update has panicked").finish(curve)
    }
}

impl TrainingCallback for ProgressReporter<'_> {
    fn on_step(&self, step: usize, loss: f64) {
        self.progress.set(step as u64);
        self.progress.set_message(format!("loss {loss:.3}"));
    }

    fn on_validation(
        &self,
        CurvePoint { step, train_loss, valid_loss, valid_score, .. }: CurvePoint,
    ) {
        let loss = valid_loss.map_or(String::new(), |loss| format!(", validation loss {loss:.4}"));
        let score = self
            .metric
            .zip(valid_score)
            .map_or(String::new(), |(name, score)| format!(", {name} {score:.2}"));
        self.cx.log(format_args!("step {step}: training loss {train_loss:.4}{loss}{score}"));
    }

    fn on_curve(&self, curve: &[CurvePoint]) -> Result<()> {
        self.curve_writer.lock().expect("no update has panicked").update(curve)
    }

    fn log_notice(&self, message: &str) {
        self.cx.log_notice(message);
    }

    fn is_stop_requested(&self) -> bool {
        self.cx.is_stop_requested()
    }
}
