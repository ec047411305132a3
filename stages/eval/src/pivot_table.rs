//! Lays a comparison out with one axis as columns, as papers do with test sets or languages.

use indexmap::{IndexMap, IndexSet};

use crate::comparison::{Comparison, Row};
use crate::table::{Cell, ColumnGroup, Table};

impl Comparison {
    /// A group of columns for each value of the label column `column_index`, with one column a metric.
    pub(crate) fn build_pivot_table(&self, column_index: usize, decimals: usize) -> Table {
        let remove_column = |labels: &[String]| {
            let mut labels = labels.to_vec();
            labels.remove(column_index);
            labels
        };
        let values: IndexSet<&String> =
            self.rows.iter().map(|row| &row.labels[column_index]).collect();
        let mut rows_by_labels: IndexMap<Vec<String>, Vec<&Row>> = IndexMap::new();
        for row in &self.rows {
            rows_by_labels.entry(remove_column(&row.labels)).or_default().push(row);
        }

        let metrics = &self.rows[0].scores;
        let header = values.iter().flat_map(|_| metrics).map(|estimate| estimate.name.clone());
        let mut table = Table::new(&remove_column(&self.columns), header);
        let build_group =
            |value: &&String| ColumnGroup { name: value.to_string(), column_count: metrics.len() };
        table.column_groups = values.iter().map(build_group).collect();
        for (labels, rows) in &rows_by_labels {
            let cells = values.iter().flat_map(|&value| {
                let row = rows.iter().find(|row| &row.labels[column_index] == value);
                (0..metrics.len()).map(move |metric| {
                    row.map_or(Cell::from("-"), |row| {
                        let mut cell = self.build_score_cell(row, metric, decimals);
                        cell.text.extend(row.scores[metric].is_significant().then_some('*'));
                        cell
                    })
                })
            });
            table.push(labels, cells);
        }

        let baselines: IndexSet<String> = (self.rows.iter())
            .filter(|row| row.is_baseline)
            .map(|row| match crate::name_of(&remove_column(&row.labels)) {
                name if self.is_compared_across(row, column_index) || name.is_empty() => {
                    row.labels[column_index].clone()
                }
                name => name,
            })
            .collect();
        if self.rows.iter().any(|row| !row.is_baseline) {
            let names = Vec::from_iter(baselines).join("; ");
            table.notes.push(format!("Baseline: {names}."));
        }
        table.notes.extend(self.list_notes());
        table
    }

    /// Whether the test set of `row` has rows with other values in the label column `column_index`.
    fn is_compared_across(&self, row: &Row, column_index: usize) -> bool {
        self.rows.iter().any(|other| {
            other.test_set == row.test_set && other.labels[column_index] != row.labels[column_index]
        })
    }
}
