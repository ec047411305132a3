//! Formats a comparison: rounded tables with notes for readers, and one flat table for spreadsheets.
//! The terminal, the stored files and the report all show these same tables.

use indexmap::IndexSet;
use itertools::Itertools;
use torna_metrics::MetricName;

use crate::comparison::{Comparison, Coverage, Estimate, MIN_LINE_COUNT, Row};
use crate::significance::ALPHA;
use crate::table::{Cell, Table};

/// Follows the scores of a system that was chosen or tuned on its test set.
const SELECTION_MARK: &str = "†";

impl Comparison {
    /// The main table, and the table by length if there are groups. Scores have `decimals` decimals.
    pub fn tables(&self, decimals: usize) -> Vec<Table> {
        let by_length = (!self.length_groups.is_empty()).then(|| self.build_length_table(decimals));
        let main_table = match self.column_axis_index {
            Some(column_index) => self.build_pivot_table(column_index, decimals),
            None => self.build_main_table(decimals),
        };
        std::iter::once(main_table).chain(by_length).collect()
    }

    /// `decimals`, and two more for segment scores on a scale of 0 to 1 rather than 0 to 100.
    fn get_decimals(&self, metric: usize, decimals: usize) -> usize {
        let is_small = |row: &Row| {
            let estimate = &row.scores[metric];
            estimate.metric == MetricName::SegmentScores && estimate.score.abs() <= 1.0
        };
        if self.rows.iter().all(is_small) { decimals + 2 } else { decimals }
    }

    pub(crate) fn build_score_cell(&self, row: &Row, metric: usize, decimals: usize) -> Cell {
        let (estimate, decimals) = (&row.scores[metric], self.get_decimals(metric, decimals));
        let deviation =
            estimate.deviation.map_or_default(|deviation| format!(" ± {deviation:.decimals$}"));
        let mark = if row.selected_by.is_empty() { "" } else { SELECTION_MARK };
        Cell {
            text: format!("{:.decimals$}{deviation}{mark}", estimate.score),
            bold: self.is_best(row, metric, |estimate| Some(estimate.score)),
        }
    }

    /// Explains [`SELECTION_MARK`], if a row has it.
    fn explain_selection(&self) -> Option<String> {
        let parameters = self.rows.iter().flat_map(|row| &row.selected_by).unique().join(", ");
        (!parameters.is_empty()).then(|| {
            format!("Chosen or tuned on lines of this test set ({parameters}), so the score is optimistic.")
        })
    }

    fn iter_estimates(&self) -> impl Iterator<Item = &Estimate> {
        self.rows.iter().flat_map(|row| &row.scores)
    }

    /// One row for each of `rows`, with intervals and p-values.
    pub fn build_main_table(&self, decimals: usize) -> Table {
        let has_seeds = self.iter_estimates().any(|estimate| estimate.deviation.is_some());
        let has_intervals = self.iter_estimates().any(|estimate| estimate.interval.is_some());
        let has_tests = self.iter_estimates().any(|estimate| !list_p_values(estimate).is_empty());

        let mut header = Vec::from_iter(has_seeds.then(|| "seeds".to_owned()));
        for estimate in &self.rows[0].scores {
            header.push(estimate.name.clone());
            header.extend(has_intervals.then(|| "95% CI".into()));
            header.extend(has_tests.then(|| "p".into()));
        }
        let mut table = Table::new(&self.columns, header);
        for row in &self.rows {
            let mut cells =
                Vec::from_iter(has_seeds.then(|| Cell::from(row.scores[0].runs.len().to_string())));
            for (metric, estimate) in row.scores.iter().enumerate() {
                cells.push(self.build_score_cell(row, metric, decimals));
                let decimals = self.get_decimals(metric, decimals);
                let interval = estimate
                    .interval
                    .map_or("-".into(), |half_width| format!("±{half_width:.decimals$}"));
                cells.extend(has_intervals.then(|| interval.into()));
                cells.extend(has_tests.then(|| {
                    if row.is_baseline {
                        "baseline".into()
                    } else {
                        format_p_values(estimate, row).into()
                    }
                }));
            }
            table.push(&row.labels, cells);
        }
        table.notes = self.list_notes();
        table
    }

    /// What the intervals and p-values cover, then the signatures.
    pub(crate) fn list_notes(&self) -> Vec<String> {
        let mut notes =
            Vec::from_iter(self.explain_selection().map(|note| format!("{SELECTION_MARK} {note}")));
        if self.iter_estimates().any(|estimate| estimate.deviation.is_some()) {
            notes.push("Scores are means over seeds ± their standard deviation.".into());
        }
        let filter_rows =
            |coverage| self.rows.iter().filter(move |row| row.coverage == Some(coverage));
        let find_tested = |coverage| {
            filter_rows(coverage)
                .map(|row| &row.scores[0])
                .find(|estimate| !list_p_values(estimate).is_empty())
        };
        let has_seed_coverage = filter_rows(Coverage::SeedsAndTestSet).next().is_some();
        if has_seed_coverage {
            notes.push("With seeds, intervals and p-values cover both seeds and test set.".into());
        }
        if find_tested(Coverage::SeedsAndTestSet).is_some() {
            notes.push(format!(
                "p against the baseline: t-test over seeds and lines. A star marks p < {ALPHA}."
            ));
        }
        let is_single_run = |row: &Row| row.coverage.is_some() && row.scores[0].runs.len() == 1;
        if self.rows.iter().any(is_single_run) {
            notes.push("With one run a system, intervals and p-values cover the test set alone, not seed variance.".into());
        }
        if let Some(estimate) = find_tested(Coverage::TestSet) {
            let tests = [
                estimate.p_bootstrap.map(|_| "paired bootstrap"),
                estimate.p_randomisation.map(|_| "approximate randomisation"),
            ];
            let tests = tests.into_iter().flatten().join(" / ");
            let subject =
                if has_seed_coverage { "p between single runs" } else { "p against the baseline" };
            notes.push(format!("{subject}: {tests}. A star marks p < {ALPHA} in each test."));
        }
        notes.extend(self.explain_missing_tests());
        let signatures: IndexSet<_> = self
            .iter_estimates()
            .map(|estimate| format!("{}|{}", estimate.name, estimate.signature))
            .collect();
        notes.extend(signatures);
        notes
    }

    /// Why intervals and p-values are missing, if a test set is too small for them.
    pub fn explain_missing_tests(&self) -> Option<String> {
        self.rows.iter().any(|row| row.has_too_few_lines).then(|| {
            format!("A test set of fewer than {MIN_LINE_COUNT} non-blank lines gets no interval and no p-value.")
        })
    }

    fn build_length_table(&self, decimals: usize) -> Table {
        let names = self.rows[0].scores.iter().map(|estimate| &estimate.name);
        let header = names
            .flat_map(|name| self.length_groups.iter().map(move |group| format!("{name} {group}")));
        let mut table = Table::new(&self.columns, header);
        for row in &self.rows {
            let cells = row.scores.iter().enumerate().flat_map(|(metric, estimate)| {
                let decimals = self.get_decimals(metric, decimals);
                estimate.by_length.iter().enumerate().map(move |(group, score)| Cell {
                    text: score.map_or("-".into(), |score| format!("{score:.decimals$}")),
                    bold: self.is_best(row, metric, |estimate| estimate.by_length[group]),
                })
            });
            table.push(&row.labels, cells);
        }
        let line_counts = self.rows.iter().filter(|row| row.is_baseline).map(|row| {
            row.lines_by_length.iter().map(usize::to_string).collect::<Vec<_>>().join(" / ")
        });
        table.notes.push(format!(
            "Scores by sentence length in words. Lines in each group: {}.",
            line_counts.collect::<Vec<_>>().join("; ")
        ));
        table
    }

    /// Whether the test set of `row` has other rows, and none of them has a better value.
    fn is_best(&self, row: &Row, metric: usize, value: impl Fn(&Estimate) -> Option<f64>) -> bool {
        let get_oriented_score = |row: &Row| {
            value(&row.scores[metric]).map(|score| row.scores[metric].orient_score(score))
        };
        let oriented_scores: Vec<_> = self
            .rows
            .iter()
            .filter(|other| other.test_set == row.test_set)
            .map(get_oriented_score)
            .collect();
        oriented_scores.len() > 1
            && get_oriented_score(row).is_some()
            && oriented_scores.iter().all(|&other| other <= get_oriented_score(row))
    }

    /// One row a system and one number a cell, to four decimals.
    pub fn build_records(&self) -> Table {
        let mut header = vec!["baseline".to_owned(), "seeds".to_owned()];
        for estimate in &self.rows[0].scores {
            let fixed = ["", "_sd", "_ci", "_p_bootstrap", "_p_randomisation"].map(String::from);
            let groups = self.length_groups.iter().map(|group| format!("_length_{group}"));
            let suffixes = fixed.into_iter().chain(groups).chain(["_signature".into()]);
            header.extend(suffixes.map(|suffix| estimate.get_key() + &suffix));
        }
        header.push("coverage".into());
        let has_selection = self.explain_selection().is_some();
        header.extend(has_selection.then(|| "selected_by".into()));
        let mut table = Table::new(&self.columns, header);
        for row in &self.rows {
            let mut cells = vec![row.is_baseline.to_string(), row.scores[0].runs.len().to_string()];
            for estimate in &row.scores {
                let fixed = [
                    Some(estimate.score),
                    estimate.deviation,
                    estimate.interval,
                    estimate.p_bootstrap,
                    estimate.p_randomisation,
                ];
                cells.extend(
                    fixed
                        .iter()
                        .chain(&estimate.by_length)
                        .map(|value| value.map_or(String::new(), |value| format!("{value:.4}"))),
                );
                cells.push(estimate.signature.clone());
            }
            cells.push(serde_json::json!(row.coverage).as_str().unwrap_or_default().into());
            cells.extend(has_selection.then(|| row.selected_by.join(" ")));
            table.push(&row.labels, cells);
        }
        table
    }
}

impl Estimate {
    /// Whether it differs from the baseline's in every test that was run.
    pub(crate) fn is_significant(&self) -> bool {
        let p_values = list_p_values(self);
        !p_values.is_empty() && p_values.iter().all(|&p| p < ALPHA)
    }
}

fn list_p_values(estimate: &Estimate) -> Vec<f64> {
    [estimate.p_bootstrap, estimate.p_randomisation].into_iter().flatten().collect()
}

fn format_p_values(estimate: &Estimate, row: &Row) -> String {
    let mut values = list_p_values(estimate);
    if values.is_empty() {
        return "-".into();
    }
    if row.coverage == Some(Coverage::SeedsAndTestSet) {
        values.truncate(1);
    }
    let format_value = |&p: &f64| if p < 0.0005 { "<0.001".into() } else { format!("{p:.3}") };
    let star = if estimate.is_significant() { "*" } else { "" };
    values.iter().map(format_value).join("/") + star
}
