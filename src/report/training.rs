//! The report's learning curves, from the `curve.csv` of each finished or unfinished training.
//! A stage's instances share a chart, and the seeds of one setting share a colour.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Deserialize;

use super::chart::{Chart, PALETTE, SeriesStyle};
use super::view::strip_seed;
use super::{Block, Figures, InstanceView};

/// Longer curves are downsampled to about this many points.
const MAX_POINT_COUNT: usize = 500;

#[derive(Deserialize)]
struct CurvePoint {
    step: f64,
    train_loss: Option<f64>,
    valid_loss: Option<f64>,
    valid_chrf: Option<f64>,
    valid_bleu: Option<f64>,
}

type Curve = Vec<CurvePoint>;
type GetValue = fn(&CurvePoint) -> Option<f64>;

const QUANTITIES: [(&str, GetValue); 4] = [
    ("training loss", |point| point.train_loss),
    ("validation loss", |point| point.valid_loss),
    ("validation chrF", |point| point.valid_chrf),
    ("validation BLEU", |point| point.valid_bleu),
];

pub fn build_blocks(views: &[InstanceView], figures: &mut Figures) -> Result<Vec<Block>> {
    let mut stages: IndexMap<&str, IndexMap<String, Vec<Curve>>> = IndexMap::new();
    for view in views {
        // A training that finishes meanwhile takes its files from the monitoring directory.
        let points = match view.locate_curve().map(|files| files.read_points()) {
            Some(Err(_)) if !view.is_finished() => continue,
            Some(points) => points?,
            None => continue,
        };
        let setting = strip_seed(view.get_id()).split('@').skip(1).join(", ");
        let curves_by_setting = stages.entry(view.get_stage_name()).or_default();
        curves_by_setting.entry(setting).or_default().push(serde_json::from_value(points)?);
    }
    let mut blocks = Vec::new();
    for (stage, curves_by_setting) in stages {
        let mut block = Block { title: stage.into(), ..Block::default() };
        for settings in curves_by_setting.iter().collect_vec().chunks(PALETTE.len()) {
            for (name, get_value) in QUANTITIES {
                let chart = build_chart(settings, name, get_value);
                if chart.series.is_empty() {
                    continue;
                }
                let has_seeds = chart.series.len() > settings.len();
                let seed_note = if has_seeds { ", with a line for each seed" } else { "" };
                block.figures.push(figures.add(
                    &format!("{stage} {name}"),
                    format!("The {name} of {stage}{seed_note}."),
                    chart.render_svg()?,
                ));
            }
        }
        blocks.push(block);
    }
    Ok(blocks)
}

fn build_chart(settings: &[(&String, &Vec<Curve>)], y_label: &str, get_value: GetValue) -> Chart {
    let mut chart = Chart::new("step", y_label);
    for &(label, curves) in settings {
        for curve in curves {
            let points = curve.iter().filter_map(|point| Some((point.step, get_value(point)?)));
            chart.add_series(label, SeriesStyle::Line, downsample(points.collect()));
        }
    }
    chart
}

fn downsample(points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    let stride = points.len().div_ceil(MAX_POINT_COUNT).max(1);
    // Counting from the end keeps the final loss.
    points.into_iter().rev().step_by(stride).rev().collect()
}
