//! Writes a training's learning curve, as CSV and as TensorBoard events, while it runs and when it ends.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use torna_model::train::CurvePoint;
use torna_stage::{CURVE_FILE_NAME, Context, TENSORBOARD_DIRECTORY_NAME};

use crate::tensorboard::EventWriter;

pub struct CurveWriter<'a> {
    cx: &'a Context,
    /// The name of the points' `valid_score`, which gets a column only if there is one.
    metric: Option<&'a str>,
    events: EventWriter,
    written_point_count: usize,
}

impl<'a> CurveWriter<'a> {
    pub fn create(cx: &'a Context, metric: Option<&'a str>) -> Result<Self> {
        let directory = cx.get_monitoring_directory()?.join(TENSORBOARD_DIRECTORY_NAME);
        // An earlier attempt's events go past its checkpoint, and `update` writes the rest again.
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        Ok(Self { cx, metric, events: EventWriter::create(&directory)?, written_point_count: 0 })
    }

    /// `curve` holds all points so far, including those of earlier attempts.
    pub fn update(&mut self, curve: &[CurvePoint]) -> Result<()> {
        if curve.len() == self.written_point_count {
            return Ok(());
        }
        for point in &curve[self.written_point_count..] {
            let scalars = [
                Some(("train_loss".into(), point.train_loss)),
                point.valid_loss.map(|loss| ("valid_loss".into(), loss)),
                self.metric.map(|metric| format!("valid_{metric}")).zip(point.valid_score),
                Some(("lr".into(), point.lr)),
            ];
            self.events.write_scalars(point.step, scalars.into_iter().flatten())?;
        }
        self.written_point_count = curve.len();
        // The rename keeps `torna status` from reading a partial file.
        let path = self.cx.get_monitoring_directory()?.join(CURVE_FILE_NAME);
        let temporary_path = path.with_extension("partial");
        self.write_csv(curve, &temporary_path)?;
        Ok(fs::rename(temporary_path, path)?)
    }

    /// Stores the CSV file in the result. The events hold times, so they go outside its hash.
    pub fn finish(mut self, curve: &[CurvePoint]) -> Result<()> {
        self.update(curve)?;
        self.write_csv(curve, &self.cx.get_output_path().join(CURVE_FILE_NAME))?;
        torna_cache::copy_tree(
            &self.cx.get_monitoring_directory()?.join(TENSORBOARD_DIRECTORY_NAME),
            &self.cx.get_details_directory()?.join(TENSORBOARD_DIRECTORY_NAME),
        )
    }

    fn write_csv(&self, curve: &[CurvePoint], path: &Path) -> Result<()> {
        let header = self.metric.map_or(String::new(), |metric| format!(",valid_{metric}"));
        let mut csv = format!("step,train_loss,valid_loss,lr{header}\n");
        let format_number =
            |number: &Option<f64>| number.map_or(String::new(), |number| format!("{number:.5}"));
        for CurvePoint { step, train_loss, valid_loss, valid_score, lr } in curve {
            let score =
                self.metric.map_or(String::new(), |_| format!(",{}", format_number(valid_score)));
            writeln!(csv, "{step},{train_loss:.5},{},{lr:.4e}{score}", format_number(valid_loss))?;
        }
        Ok(fs::write(path, csv)?)
    }
}
