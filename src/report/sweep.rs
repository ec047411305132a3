//! Line plots of a comparison's scores against each of its numeric axes, with the range of the seeds shaded.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use torna_eval::comparison::{Comparison, Row};
use torna_eval::name_of;

use super::chart::{Chart, SeriesStyle};
use super::figures::{Figure, Figures};

/// A label column whose values are all numbers.
struct NumericAxis {
    column_index: usize,
    /// Each value's position on the x axis, ascending, with its label.
    ticks: Vec<(f64, String)>,
    is_logarithmic: bool,
}

impl NumericAxis {
    /// Returns `None` unless the column has two or more values, all finite numbers.
    fn parse(rows: &[Row], column_index: usize) -> Option<Self> {
        let labels = rows.iter().map(|row| &row.labels[column_index]);
        let ticks = labels.filter(|label| !label.is_empty()).unique().map(|label| {
            Some((label.parse().ok().filter(|value: &f64| value.is_finite())?, label.clone()))
        });
        let mut ticks: Vec<(f64, String)> = ticks.collect::<Option<_>>()?;
        ticks.sort_by(|a, b| a.0.total_cmp(&b.0));
        if ticks.len() < 2 {
            return None;
        }
        // Whichever scale spaces the values more evenly, as judged by its widest gap.
        let compute_widest_gap = |scale: fn(f64) -> f64| {
            let gaps = ticks.array_windows().map(|[a, b]| scale(b.0) - scale(a.0)).collect_vec();
            gaps.iter().copied().fold(0.0, f64::max) / gaps.iter().sum::<f64>()
        };
        let is_logarithmic =
            ticks[0].0 > 0.0 && compute_widest_gap(f64::ln) < compute_widest_gap(|value| value);
        if is_logarithmic {
            ticks.iter_mut().for_each(|(position, _)| *position = position.ln());
        }
        // The chart's padding assumes values that are not tiny, as learning rates are.
        let (start, end) = (ticks[0].0, ticks[ticks.len() - 1].0);
        ticks.iter_mut().for_each(|(position, _)| *position = (*position - start) / (end - start));
        (start < end).then_some(Self { column_index, ticks, is_logarithmic })
    }

    fn find_position(&self, row: &Row) -> Option<f64> {
        let tick = self.ticks.iter().find(|(_, label)| *label == row.labels[self.column_index]);
        tick.map(|(position, _)| *position)
    }

    /// One line for each combination of the other labels. A system without this axis is a horizontal line.
    fn build_chart(&self, comparison: &Comparison, metric_index: usize) -> Chart {
        let scale = if self.is_logarithmic { " (log scale)" } else { "" };
        let x_label = format!("{}{scale}", comparison.columns[self.column_index]);
        let mut chart = Chart::new(&x_label, &comparison.rows[0].scores[metric_index].name);
        chart.x_ticks = self.ticks.clone();

        let mut points_by_labels: IndexMap<_, Vec<(f64, &Row)>> = IndexMap::new();
        for row in &comparison.rows {
            let mut labels = row.labels.clone();
            labels.remove(self.column_index);
            let position = self.find_position(row);
            let points = points_by_labels.entry((labels, position.is_some())).or_default();
            points.extend(position.map_or(vec![0.0, 1.0], |x| vec![x]).iter().map(|&x| (x, row)));
        }
        for ((labels, has_axis), mut points) in points_by_labels {
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            let label = name_of(&labels);
            let estimates = points.iter().map(|&(x, row)| (x, &row.scores[metric_index]));
            if estimates.clone().any(|(_, estimate)| estimate.runs.len() > 1) {
                let trace_edge = |select: fn(f64, f64) -> f64| {
                    estimates.clone().map(move |(x, estimate)| {
                        (x, estimate.runs.iter().copied().fold(estimate.score, select))
                    })
                };
                let outline = trace_edge(f64::min).chain(trace_edge(f64::max).rev());
                chart.add_series(&label, SeriesStyle::Area, outline);
            }
            let style = if has_axis { SeriesStyle::MarkedLine } else { SeriesStyle::Line };
            chart.add_series(&label, style, estimates.map(|(x, estimate)| (x, estimate.score)));
        }
        chart
    }
}

pub fn build_figures(
    id: &str,
    comparison: &Comparison,
    figures: &mut Figures,
) -> Result<Vec<Figure>> {
    let mut added = Vec::new();
    for (column_index, column) in comparison.columns.iter().enumerate() {
        let Some(axis) = NumericAxis::parse(&comparison.rows, column_index) else {
            continue;
        };
        for (metric_index, first) in comparison.rows[0].scores.iter().enumerate() {
            let mut caption = format!("{} by {column}", first.name);
            if comparison.rows.iter().any(|row| row.scores[metric_index].runs.len() > 1) {
                caption += ": the mean of the seeds, with their range shaded";
            }
            caption += if first.orient_score(1.0) < 0.0 { ". Lower is better." } else { "." };
            let svg = axis.build_chart(comparison, metric_index).render_svg()?;
            added.push(figures.add(&format!("{id} {} by {column}", first.name), caption, svg));
        }
    }
    Ok(added)
}
