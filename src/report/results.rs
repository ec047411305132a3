//! The report's results: each comparison with a chart of its intervals, then the plain scores.
//! The tables are the ones that the stages themselves write.

use anyhow::Result;
use indexmap::IndexSet;
use serde::Deserialize;
use torna_eval::comparison::Comparison;
use torna_eval::name_of;
use torna_eval::table::Table;
use torna_metrics::Score;
use torna_stage::ReportSection;

use super::chart::{self, Interval};
use super::overlap::Overlaps;
use super::{Block, Figures, InstanceView, sweep};

pub fn build_blocks(views: &[InstanceView], figures: &mut Figures) -> Result<Vec<Block>> {
    let [comparisons, scores] = [ReportSection::Comparison, ReportSection::Scores]
        .map(|section| InstanceView::list_finished(views, section));
    let overlaps = Overlaps::count(comparisons.iter().chain(&scores));
    let blocks = comparisons.iter().map(|&view| build_comparison_block(view, &overlaps, figures));
    let mut blocks: Vec<Block> = blocks.collect::<Result<_>>()?;
    blocks.extend(build_scores_block(&scores, &overlaps)?);
    Ok(blocks)
}

fn build_comparison_block(
    view: InstanceView,
    overlaps: &Overlaps,
    figures: &mut Figures,
) -> Result<Block> {
    let comparison: Comparison = view.read_json(&["json"])?;
    let mut block =
        Block { title: view.get_id().into(), tables: comparison.tables(2), figures: Vec::new() };
    let main_index = usize::from(comparison.column_axis_index.is_some());
    if comparison.column_axis_index.is_some() {
        // A pivoted table has no room for intervals and p-values, so they follow it. Its notes hold for both.
        block.tables.insert(1, Table { notes: Vec::new(), ..comparison.build_main_table(2) });
    }
    overlaps.add_columns(&mut block.tables[main_index], |row_index| (view.get_id(), row_index));
    block.figures = sweep::build_figures(view.get_id(), &comparison, figures)?;
    for (metric_index, first) in comparison.rows[0].scores.iter().enumerate() {
        let rows = comparison.rows.iter().map(|row| Interval {
            label: name_of(&row.labels),
            score: row.scores[metric_index].score,
            half_width: row.scores[metric_index].interval.unwrap_or(0.0),
            runs: row.scores[metric_index].runs.clone(),
            is_baseline: row.is_baseline,
        });
        let svg = chart::render_intervals(&first.name, &rows.collect::<Vec<_>>())?;
        let caption = [
            Some(&first.name[..]),
            first.interval.map(|_| " with its 95% interval"),
            comparison
                .rows
                .iter()
                .find_map(|row| row.scores[metric_index].deviation)
                .map(|_| "; a tick for each seed"),
            Some(if first.orient_score(1.0) < 0.0 { ". Lower is better." } else { "." }),
        ];
        block.figures.push(figures.add(
            &format!("{} {}", view.get_id(), first.name),
            String::from_iter(caption.into_iter().flatten()),
            svg,
        ));
    }
    Ok(block)
}

#[derive(Deserialize)]
struct ScoreFile {
    scores: Vec<Score>,
}

/// One table of all single-system scores, with a column for each metric that any of them has.
fn build_scores_block(views: &[InstanceView], overlaps: &Overlaps) -> Result<Option<Block>> {
    let results: Vec<ScoreFile> =
        views.iter().map(|view| view.read_json(&[])).collect::<Result<_>>()?;
    let list_scores = || results.iter().flat_map(|result| &result.scores);
    let names: IndexSet<&String> = list_scores().map(|score| &score.name).collect();
    let signatures: IndexSet<(&String, &String)> =
        list_scores().map(|score| (&score.name, &score.signature)).collect();
    // Scores under one name can't be compared if their settings differ, so each then points to its own signature.
    let has_mixed_signatures = signatures.len() > names.len();
    let format_footnote = |index: usize| {
        if has_mixed_signatures { format!(" [{}]", index + 1) } else { String::new() }
    };

    let mut table = Table::new(
        &["stage".into(), "translation".into()],
        names.iter().map(|name| name.to_string()),
    );
    for (view, result) in views.iter().zip(&results) {
        let cells = names.iter().map(|&name| {
            match result.scores.iter().find(|score| &score.name == name) {
                Some(score) => format!(
                    "{:.2}{}",
                    score.score,
                    signatures
                        .get_index_of(&(name, &score.signature))
                        .map_or(String::new(), format_footnote)
                ),
                None => "-".into(),
            }
        });
        table.push(
            &[
                view.get_id().into(),
                view.find_input("input").map_or("", |input| input.get_name()).into(),
            ],
            cells,
        );
    }
    table.notes = signatures
        .iter()
        .enumerate()
        .map(|(index, (name, signature))| format!("{} {name}|{signature}", format_footnote(index)))
        .collect();
    overlaps.add_columns(&mut table, |row_index| (views[row_index].get_id(), 0));
    Ok((!views.is_empty()).then(|| Block {
        title: "scores".into(),
        tables: vec![table],
        figures: Vec::new(),
    }))
}
