//! The report's analyses: their tables, and three charts for each system,
//! of line lengths and of how close output and reference are to the source.

use anyhow::Result;
use torna_eval::analysis::{Analysis, BINS, Distribution, Lengths, MAX_LENGTH, SystemAnalysis};
use torna_eval::name_of;
use torna_stage::ReportSection;

use super::chart::Chart;
use super::{Block, Figures, InstanceView};

pub fn build_blocks(views: &[InstanceView], figures: &mut Figures) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    for view in InstanceView::list_finished(views, ReportSection::Analysis) {
        let analysis: Analysis = view.read_json(&["json"])?;
        let mut block =
            Block { title: view.get_id().into(), tables: analysis.tables(), figures: Vec::new() };
        for SystemAnalysis { labels, output, reference, lengths, .. } in &analysis.rows {
            let charts = [
                (
                    "Jaccard similarity to the source",
                    build_similarity_chart(
                        "Jaccard similarity",
                        &output.jaccard,
                        &reference.jaccard,
                    ),
                ),
                (
                    "edit distance to the source",
                    build_similarity_chart(
                        "normalised edit distance",
                        &output.edit_distance,
                        &reference.edit_distance,
                    ),
                ),
                ("line lengths", build_length_chart(lengths)),
            ];
            for (name, chart) in charts {
                let caption = format!("{}: {name}.", name_of(labels));
                block.figures.push(figures.add(
                    &format!("{} {caption}", view.get_id()),
                    &caption,
                    chart.render_svg()?,
                ));
            }
        }
        blocks.push(block);
    }
    Ok(blocks)
}

fn build_similarity_chart(measure: &str, output: &Distribution, reference: &Distribution) -> Chart {
    let mut chart = Chart::new(measure, "% of lines");
    for (label, distribution) in [("output", output), ("reference", reference)] {
        chart.add_bars(
            label,
            0.0,
            1.0 / BINS as f64,
            distribution.shares.iter().map(|fraction| 100.0 * fraction),
        );
    }
    chart
}

fn build_length_chart(lengths: &Lengths) -> Chart {
    let texts = [
        ("output", Some(&lengths.output)),
        ("reference", Some(&lengths.reference)),
        ("training", lengths.training.as_ref()),
    ];
    let texts: Vec<(&str, &Vec<u64>)> =
        texts.into_iter().filter_map(|(label, counts)| Some((label, counts?))).collect();
    let max_length = texts
        .iter()
        .filter_map(|(_, counts)| counts.iter().rposition(|&count| count > 0))
        .max()
        .unwrap_or(0);
    // A test set has too few lines to fill more than some thirty bars.
    let bin_width = max_length / 35 + 1;
    let mut chart = Chart::new(
        &if max_length == MAX_LENGTH {
            format!("words (up to {MAX_LENGTH} or more)")
        } else {
            "words".into()
        },
        "% of lines",
    );
    for (label, counts) in texts {
        let total = counts.iter().sum::<u64>() as f64;
        let percentages = counts[..=max_length]
            .chunks(bin_width)
            .map(|bin| 100.0 * bin.iter().sum::<u64>() as f64 / total);
        chart.add_bars(label, 0.0, bin_width as f64, percentages);
    }
    chart
}
