//! Draws the report's charts as standalone SVG, with plotters.
//! A chart is a few series on two numeric axes, or one score with its interval for each system.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::text::{estimate_width, truncate};

/// Colours that stay apart for colour-blind readers and in grey print.
pub const PALETTE: [RGBColor; 8] = [
    RGBColor(0x1f, 0x6f, 0xb4),
    RGBColor(0xe0, 0x7b, 0x1a),
    RGBColor(0x1b, 0x9e, 0x77),
    RGBColor(0xc2, 0x3b, 0x5a),
    RGBColor(0x7e, 0x5b, 0xb5),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x8c, 0x6d, 0x31),
    RGBColor(0x66, 0x66, 0x66),
];
const TEXT_COLOUR: RGBColor = RGBColor(0x3a, 0x41, 0x4b);
const GRID_COLOUR: RGBColor = RGBColor(0xe9, 0xeb, 0xee);
const AXIS_COLOUR: RGBColor = RGBColor(0xa9, 0xb0, 0xb9);

const WIDTH: u32 = 480;
const PLOT_HEIGHT: u32 = 270;
const LINE_HEIGHT: u32 = 18;
/// Text is laid out without reading any font, from this upper estimate of a column's width.
const CHARACTER_WIDTH: u32 = 7;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy)]
pub enum SeriesStyle {
    Line,
    Dots,
    /// Each point is the left edge and the height of a bar of this width.
    Bars(f64),
    /// The points are the outline of a shaded area.
    Area,
    /// A line with a dot at each point.
    MarkedLine,
}

pub struct Series {
    /// Series with the same label have the same colour and one entry in the legend.
    pub label: String,
    pub style: SeriesStyle,
    pub points: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Chart {
    pub x_label: String,
    pub y_label: String,
    pub series: Vec<Series>,
    /// An interval of the x axis to shade, with its name. Its ends may be infinite.
    pub band: Option<(String, Range<f64>)>,
    /// Positions on the x axis, ascending, with their labels. If there are any, they replace the automatic ticks.
    pub x_ticks: Vec<(f64, String)>,
}

impl Chart {
    pub fn new(x_label: &str, y_label: &str) -> Self {
        Self { x_label: x_label.into(), y_label: y_label.into(), ..Self::default() }
    }

    pub fn add_series(
        &mut self,
        label: &str,
        style: SeriesStyle,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) {
        let points: Vec<_> =
            points.into_iter().filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        if !points.is_empty() {
            self.series.push(Series { label: label.into(), style, points });
        }
    }

    /// Adds a histogram whose first bin starts at `start`.
    pub fn add_bars(
        &mut self,
        label: &str,
        start: f64,
        width: f64,
        heights: impl IntoIterator<Item = f64>,
    ) {
        let edges = (0..).map(|bin| start + f64::from(bin) * width);
        self.add_series(label, SeriesStyle::Bars(width), edges.zip(heights));
    }

    fn compute_ranges(&self) -> (Range<f64>, Range<f64>) {
        let corners = self.series.iter().flat_map(|series| {
            series.points.iter().flat_map(move |&(x, y)| match series.style {
                SeriesStyle::Bars(width) => [(x, y), (x + width, 0.0)],
                _ => [(x, y); 2],
            })
        });
        let (xs, ys): (Vec<f64>, Vec<f64>) = corners.unzip();
        let has_dots = self
            .series
            .iter()
            .any(|series| matches!(series.style, SeriesStyle::Dots | SeriesStyle::MarkedLine));
        let y = compute_padded_range(&ys, 0.06);
        let lower_bound = if ys.iter().all(|&y| y >= 0.0) { 0.0 } else { f64::MIN };
        (
            compute_padded_range(&xs, if has_dots { 0.03 } else { 0.0 }),
            y.start.max(lower_bound)..y.end,
        )
    }

    pub fn render_svg(&self) -> Result<String> {
        let mut labels: indexmap::IndexSet<&str> =
            self.series.iter().map(|series| series.label.as_str()).collect();
        labels.extend(self.band.as_ref().map(|(name, _)| name.as_str()));
        let get_colour =
            |label: &str| PALETTE[labels.get_index_of(label).unwrap_or(0) % PALETTE.len()];
        let legend = lay_out_legend(labels.iter().copied().filter(|label| !label.is_empty()));
        let legend_height = legend.last().map_or(0, |&(_, (_, y))| y as u32 + LINE_HEIGHT / 2);

        render_area(PLOT_HEIGHT + legend_height, |area| {
            for (label, (x, y)) in &legend {
                area.draw(&Rectangle::new(
                    [(*x, y - 5), (x + 10, y + 5)],
                    get_colour(label).filled(),
                ))?;
                area.draw(&Text::new(
                    fit_label(label, 56),
                    (x + 15, *y),
                    get_font().pos(Pos::new(HPos::Left, VPos::Center)),
                ))?;
            }
            let (x, y) = self.compute_ranges();
            let mut plot = ChartBuilder::on(area)
                .margin_top(legend_height + 10)
                .margin_right(24)
                .x_label_area_size(40)
                .y_label_area_size(60)
                .build_cartesian_2d(x.clone(), y.clone())?;
            plot.configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(GRID_COLOUR)
                .axis_style(AXIS_COLOUR)
                .label_style(get_font())
                .x_labels(if self.x_ticks.is_empty() { 7 } else { 0 })
                .y_labels(6)
                .x_label_formatter(&format_tick)
                .y_label_formatter(&format_tick)
                .x_desc(&self.x_label)
                .y_desc(&self.y_label)
                .draw()?;

            let mut previous_end = i32::MIN;
            for (position, label) in &self.x_ticks {
                let (center, top) = plot.backend_coord(&(*position, y.start));
                area.draw(&PathElement::new([(center, top), (center, top + 5)], AXIS_COLOUR))?;
                let label = fit_label(label, 12);
                let half_width = get_text_width(&label) as i32 / 2 + 3;
                if center - half_width >= previous_end {
                    let font = get_font().pos(Pos::new(HPos::Center, VPos::Top));
                    area.draw(&Text::new(label, (center, top + 10), font))?;
                    previous_end = center + half_width;
                }
            }
            if let Some((name, band)) = &self.band {
                let [start, end] = [band.start, band.end].map(|edge| edge.clamp(x.start, x.end));
                plot.draw_series([Rectangle::new(
                    [(start, y.start), (end, y.end)],
                    get_colour(name).mix(0.16).filled(),
                )])?;
                plot.draw_series(
                    [start, end]
                        .map(|x| PathElement::new([(x, y.start), (x, y.end)], get_colour(name))),
                )?;
            }
            for Series { label, style, points } in &self.series {
                let colour = get_colour(label);
                match *style {
                    SeriesStyle::Line if points.len() > 1 => plot.draw_series(LineSeries::new(
                        points.clone(),
                        colour.mix(0.85).stroke_width(2),
                    ))?,
                    SeriesStyle::Line | SeriesStyle::Dots => {
                        let (radius, opacity) = if points.len() == 1 { (5, 1.0) } else { (3, 0.5) };
                        plot.draw_series(points.iter().map(|&point| {
                            Circle::new(point, radius, colour.mix(opacity).filled())
                        }))?
                    }
                    SeriesStyle::Area => {
                        plot.draw_series([Polygon::new(points.clone(), colour.mix(0.15))])?
                    }
                    SeriesStyle::MarkedLine => plot.draw_series(
                        LineSeries::new(points.clone(), colour.filled().stroke_width(2))
                            .point_size(3),
                    )?,
                    SeriesStyle::Bars(width) => {
                        let top: Vec<_> =
                            points.iter().flat_map(|&(x, y)| [(x, y), (x + width, y)]).collect();
                        let outline =
                            [&[(top[0].0, 0.0)], &top[..], &[(top[top.len() - 1].0, 0.0)]].concat();
                        plot.draw_series([Polygon::new(outline.clone(), colour.mix(0.3))])?;
                        plot.draw_series([PathElement::new(outline, colour)])?
                    }
                };
            }
            Ok(())
        })
    }
}

/// A system's score, as a chart of intervals shows it.
pub struct Interval {
    pub label: String,
    pub score: f64,
    pub half_width: f64,
    /// The score of each seed.
    pub runs: Vec<f64>,
    pub is_baseline: bool,
}

/// One row for each system: a dot on its interval, and a tick for each seed.
pub fn render_intervals(x_label: &str, rows: &[Interval]) -> Result<String> {
    let ends = rows.iter().flat_map(|row| {
        [row.score - row.half_width, row.score + row.half_width].into_iter().chain(row.runs.clone())
    });
    let x = compute_padded_range(&ends.collect::<Vec<_>>(), 0.06);
    let labels: Vec<String> = rows.iter().map(|row| fit_label(&row.label, 34)).collect();
    let label_width = labels.iter().map(|label| get_text_width(label)).max().unwrap_or(0) + 14;
    let height = rows.len() as f64;

    render_area(56 + 26 * rows.len() as u32, |area| {
        let mut plot = ChartBuilder::on(area)
            .margin_top(8)
            .margin_right(24)
            .margin_left(label_width)
            .x_label_area_size(40)
            .build_cartesian_2d(x.clone(), 0.0..height)?;
        plot.configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID_COLOUR)
            .axis_style(AXIS_COLOUR)
            .label_style(get_font())
            .x_labels(6)
            .x_label_formatter(&format_tick)
            .x_desc(x_label)
            .draw()?;
        for (index, (row, label)) in rows.iter().zip(labels).enumerate() {
            let (y, colour) = (
                height - index as f64 - 0.5,
                if row.is_baseline { TEXT_COLOUR } else { PALETTE[0] },
            );
            let (left, middle) = plot.backend_coord(&(x.start, y));
            area.draw(&Text::new(
                label,
                (left - 8, middle),
                get_font().pos(Pos::new(HPos::Right, VPos::Center)),
            ))?;
            let interval = [(row.score - row.half_width, y), (row.score + row.half_width, y)];
            plot.draw_series([PathElement::new(interval, colour.mix(0.35).stroke_width(6))])?;
            plot.draw_series(
                row.runs
                    .iter()
                    .map(|&run| PathElement::new([(run, y - 0.27), (run, y + 0.27)], colour)),
            )?;
            plot.draw_series([Circle::new((row.score, y), 4, colour.filled())])?;
        }
        Ok(())
    })
}

fn render_area(height: u32, draw_content: impl FnOnce(&Area) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw_content(&area)?;
        area.present()?;
    }
    Ok(svg)
}

fn get_font() -> TextStyle<'static> {
    ("sans-serif", 15).into_font().color(&TEXT_COLOUR)
}

/// Lays labels out from left to right, on as many lines as they need.
fn lay_out_legend<'a>(labels: impl Iterator<Item = &'a str>) -> Vec<(&'a str, (i32, i32))> {
    const LEFT: u32 = 60;
    let (mut x, mut y) = (LEFT, LINE_HEIGHT * 2 / 3);
    let position_label = |label| {
        let width = get_text_width(label) + 28;
        if x > LEFT && x + width > WIDTH {
            (x, y) = (LEFT, y + LINE_HEIGHT);
        }
        x += width;
        (label, ((x - width) as i32, y as i32))
    };
    labels.map(position_label).collect()
}

fn get_text_width(text: &str) -> u32 {
    CHARACTER_WIDTH * estimate_width(text) as u32
}

/// `label` truncated to `max_width` columns, without the control characters that XML forbids.
fn fit_label(label: &str, max_width: usize) -> String {
    truncate(&label.replace(char::is_control, " "), max_width)
}

/// The range of `values`, widened at each end by `margin_fraction` of itself. It is never empty.
fn compute_padded_range(values: &[f64], margin_fraction: f64) -> Range<f64> {
    let min = values.iter().copied().reduce(f64::min).unwrap_or(0.0);
    let max = values.iter().copied().fold(min, f64::max);
    let margin = if max - min > 1e-9 * max.abs().max(1.0) {
        (max - min) * margin_fraction
    } else {
        0.5f64.max(max.abs() / 100.0)
    };
    min - margin..max + margin
}

fn format_tick(value: &f64) -> String {
    let (scaled, suffix) = match value.abs() {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (*value, ""),
    };
    // Adding zero turns -0 into 0.
    format!("{}{suffix}", (scaled * 1e4).round() / 1e4 + 0.0)
}
