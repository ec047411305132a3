//! The histogram of each list of scores, with the range that each threshold keeps, and sample rows
//! from each band of scores.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use torna_stage::ReportSection;
use torna_stage::filter_stats::truncate_line;
use torna_stage::random::hash_index;
use torna_text::{AlignedReader, Reader};

use super::chart::Chart;
use super::{Block, Figures, InstanceView};

const BIN_COUNT: usize = 50;
const BINS_PER_BAND: usize = 5;
/// In bins. It keeps a score on an edge, such as 0.9, from being rounded into the bin below.
const EDGE_TOLERANCE: f64 = 1e-9;
const SAMPLES_PER_BAND: usize = 3;

/// All that the report shows of one list of scores.
#[derive(Serialize)]
pub struct ScoreDistribution {
    block: Block,
    /// The bands that have lines, highest first.
    bands: Vec<Band>,
}

#[derive(Serialize)]
struct Band {
    range: String,
    line_count: u64,
    cumulative_percent: String,
    samples: Vec<Sample>,
}

#[derive(Serialize)]
struct Sample {
    score: String,
    line: usize,
    sides: Vec<String>,
}

/// A distribution for each list of scores, with a chart for each of its thresholds. A list that has
/// none yet gets one chart, so that a threshold can be chosen from it.
pub fn build_blocks(
    views: &[InstanceView],
    figures: &mut Figures,
) -> Result<Vec<ScoreDistribution>> {
    // For each file of scores: its name, a stage whose `input` it scores, and its thresholds.
    let mut lists: IndexMap<PathBuf, (&str, InstanceView, Vec<InstanceView>)> = IndexMap::new();
    for &view in views.iter().filter(|view| view.get_section() == Some(ReportSection::Threshold)) {
        if let Some(scores) = view.find_input("scores")
            && let Some(path) = scores.get_path()
        {
            lists.entry(path).or_insert((scores.get_name(), view, Vec::new())).2.push(view);
        }
    }
    for view in InstanceView::list_finished(views, ReportSection::ScoreHistogram) {
        if let Some(path) = view.get_path(&["scores"]) {
            lists.entry(path).or_insert((view.get_id(), view, Vec::new()));
        }
    }
    let mut distributions = Vec::new();
    for (path, (name, view, thresholds)) in lists {
        let Some(histogram) = Histogram::read(&path) else {
            continue;
        };
        let mut block = Block { title: format!("scores in {name}"), ..Block::default() };
        if thresholds.is_empty() {
            let svg = histogram.build_chart().render_svg()?;
            block.figures.push(figures.add(name, format!("The scores in {name}."), svg));
        }
        for threshold in thresholds {
            let (id, fields) = (threshold.get_id(), threshold.get_fields());
            let min = threshold.get_metric("min_kept_score").unwrap_or(&fields["min"]).as_f64();
            let max = fields["max"].as_f64();
            let limits =
                [min.map(|min| format!(" from {min}")), max.map(|max| format!(" up to {max}"))];
            let label = format!("kept{}", String::from_iter(limits.into_iter().flatten()));
            let mut chart = histogram.build_chart();
            chart.band =
                Some((label, min.unwrap_or(f64::NEG_INFINITY)..max.unwrap_or(f64::INFINITY)));
            let caption = format!("The scores in {name}, and the band that {id} keeps.");
            block.figures.push(figures.add(&format!("{id} band"), caption, chart.render_svg()?));
        }
        let mut bands = histogram.list_bands();
        if let Some(corpus) = view.find_input("input").and_then(|input| input.get_path()) {
            // The stage that reads the corpus reports its errors. Here they only cost the samples.
            let _ = read_samples(&corpus, &mut bands);
        }
        bands.iter_mut().for_each(|band| band.samples.retain(|sample| !sample.sides.is_empty()));
        distributions.push(ScoreDistribution { block, bands });
    }
    Ok(distributions)
}

struct Histogram {
    /// One for each line. A line that is not a number has NaN.
    scores: Vec<f64>,
    min: f64,
    bin_width: f64,
}

impl Histogram {
    /// Returns `None` if the file has no numbers. The stage that reads the file reports its invalid lines.
    fn read(path: &Path) -> Option<Self> {
        let lines = Reader::open(path).ok()?.lines().map_while(Result::ok);
        let scores: Vec<f64> = lines.map(|line| line.trim().parse().unwrap_or(f64::NAN)).collect();
        let finite = scores.iter().copied().filter(|score| score.is_finite());
        let (min, max) = finite.minmax().into_option()?;
        let bin_width = if max > min { max - min } else { 1.0 } / BIN_COUNT as f64;
        Some(Self { scores, min, bin_width })
    }

    /// The row index and the bin index of each finite score.
    fn iterate_bins(&self) -> impl Iterator<Item = (usize, usize)> {
        let finite = self.scores.iter().enumerate().filter(|(_, score)| score.is_finite());
        finite.map(|(index, &score)| {
            (
                index,
                (((score - self.min) / self.bin_width + EDGE_TOLERANCE) as usize)
                    .min(BIN_COUNT - 1),
            )
        })
    }

    fn build_chart(&self) -> Chart {
        let mut counts = [0.0; BIN_COUNT];
        self.iterate_bins().for_each(|(_, bin)| counts[bin] += 1.0);
        let mut chart = Chart::new("score", "lines");
        chart.add_bars("all lines", self.min, self.bin_width, counts);
        chart
    }

    /// The bands, with samples whose `sides` are still empty.
    fn list_bands(&self) -> Vec<Band> {
        let mut bands = vec![(0u64, Vec::new()); BIN_COUNT / BINS_PER_BAND];
        for (index, bin) in self.iterate_bins() {
            let (line_count, indices) = &mut bands[bin / BINS_PER_BAND];
            *line_count += 1;
            // Reservoir sampling, so that the samples come from all over the corpus.
            if indices.len() < SAMPLES_PER_BAND {
                indices.push(index);
            } else if let Some(slot) =
                indices.get_mut((hash_index(0, index) % *line_count) as usize)
            {
                *slot = index;
            }
        }
        let total_count: u64 = bands.iter().map(|(line_count, _)| line_count).sum();
        let band_width = self.bin_width * BINS_PER_BAND as f64;
        let precision = (1.0 - band_width.log10().floor()).max(0.0) as usize;
        let get_edge = |band_index: usize| self.min + band_index as f64 * band_width;
        let mut cumulative_count = 0;
        let nonempty = bands.into_iter().enumerate().rev().filter(|(_, band)| band.0 > 0);
        let build_band = |(band_index, (line_count, mut indices)): (usize, (u64, Vec<usize>))| {
            cumulative_count += line_count;
            indices.sort_by(|&left, &right| self.scores[right].total_cmp(&self.scores[left]));
            let create_sample = |index: usize| Sample {
                score: format!("{:.*}", precision + 1, self.scores[index]),
                line: index + 1,
                sides: Vec::new(),
            };
            let (low, high) = (get_edge(band_index), get_edge(band_index + 1));
            let percent = 100.0 * cumulative_count as f64 / total_count as f64;
            Band {
                range: format!("{low:.precision$} to {high:.precision$}"),
                line_count,
                cumulative_percent: format!("{percent:.1}%"),
                samples: indices.into_iter().map(create_sample).collect(),
            }
        };
        nonempty.map(build_band).collect()
    }
}

/// Fills the `sides` of each sample, in one pass over the text or parallel corpus at `path`.
fn read_samples(path: &Path, bands: &mut [Band]) -> Result<()> {
    let side_paths = if path.is_dir() {
        vec![path.join("source"), path.join("target")]
    } else {
        vec![path.into()]
    };
    let mut reader = AlignedReader::open(&side_paths)?;
    let samples = bands.iter_mut().flat_map(|band| &mut band.samples);
    let mut samples = samples.sorted_by_key(|sample| sample.line).peekable();
    while samples.peek().is_some()
        && let Some(blocks) = reader.next_blocks()?
    {
        let offset = blocks[0].offset() as usize;
        while let Some(sample) = samples.next_if(|sample| sample.line <= offset + blocks[0].len()) {
            let lines = blocks.iter().map(|block| block.line(sample.line - 1 - offset));
            sample.sides = lines.map(truncate_line).collect();
        }
    }
    Ok(())
}
