//! The results of `analyze`, as plain data stored in `table.json`, and the tables made from it.
//! The report draws its figures from the same data.

use serde::{Deserialize, Serialize};

use crate::significance::compute_mean;
use crate::table::Table;

pub const FORMAT_VERSION: u32 = 1;
/// Similarities and distances are counted in this many equal bins from 0 to 1.
pub const BINS: usize = 20;
/// Lines with more words are counted as having this many.
pub const MAX_LENGTH: usize = 100;
/// The maximum number of a system's missing characters in a table. The JSON has them all.
const MAX_MISSING_ROWS: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Analysis {
    pub version: u32,
    /// The names of the label columns.
    pub columns: Vec<String>,
    /// The tokens that lines were compared by: `subwords` or `words`.
    pub units: String,
    pub rows: Vec<SystemAnalysis>,
}

#[derive(Serialize, Deserialize)]
pub struct SystemAnalysis {
    pub labels: Vec<String>,
    pub output: CopyingMetrics,
    pub reference: CopyingMetrics,
    /// In descending order of `in_reference`.
    pub missing: Vec<MissingCharacter>,
    pub lengths: Lengths,
}

/// The similarity of a text to the source, line by line.
#[derive(Serialize, Deserialize)]
pub struct CopyingMetrics {
    pub jaccard: Distribution,
    pub edit_distance: Distribution,
    /// The fraction of lines that equal their source.
    pub identical: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Distribution {
    pub mean: f64,
    /// The fraction of lines in each of the [`BINS`] bins.
    pub shares: Vec<f64>,
}

impl Distribution {
    pub fn from_values(values: &[f64]) -> Self {
        let mut counts = [0u32; BINS];
        for value in values {
            counts[((value * BINS as f64) as usize).min(BINS - 1)] += 1;
        }
        Self {
            mean: compute_mean(values),
            shares: counts.map(|count| f64::from(count) / values.len() as f64).into(),
        }
    }
}

/// A character of the reference that the output never has.
#[derive(Serialize, Deserialize)]
pub struct MissingCharacter {
    pub character: char,
    pub in_reference: u64,
    pub in_training: Option<u64>,
    /// Its fraction of the training text's characters.
    pub training_share: Option<f64>,
}

/// How many lines have each number of words, from 0 to [`MAX_LENGTH`].
#[derive(Serialize, Deserialize)]
pub struct Lengths {
    pub training: Option<Vec<u64>>,
    pub reference: Vec<u64>,
    pub output: Vec<u64>,
}

impl Analysis {
    /// The table of copying, then the table of missing characters if there are any.
    pub fn tables(&self) -> Vec<Table> {
        let header = [
            "Jaccard, output",
            "edit distance, output",
            "Jaccard, reference",
            "edit distance, reference",
            "copied lines",
        ];
        let mut copying = Table::new(&self.columns, header.map(String::from));
        for row in &self.rows {
            let means = row.list_means().map(|mean| format!("{mean:.2}"));
            copying.push(
                &row.labels,
                means.into_iter().chain([format!("{:.1}%", 100.0 * row.output.identical)]),
            );
        }
        copying.notes.push(format!(
            "Mean Jaccard similarity and normalised edit distance to the source, on {}. An output closer to the source than the reference is copies too much.",
            self.units
        ));

        let labels = [&self.columns[..], &["missing character".into()]].concat();
        let mut missing = Table::new(
            &labels,
            ["in reference", "in training", "share of training"].map(String::from),
        );
        for row in &self.rows {
            for entry in row.missing.iter().take(MAX_MISSING_ROWS) {
                let name = format!("{} (U+{:04X})", entry.character, u32::from(entry.character));
                let count = entry.in_training.map_or("-".into(), |count| count.to_string());
                let share = entry
                    .training_share
                    .map_or("-".into(), |share| format!("{:.4}%", 100.0 * share));
                missing.push(
                    &[&row.labels[..], &[name]].concat(),
                    [entry.in_reference.to_string(), count, share],
                );
            }
        }
        missing.notes.push(format!("Characters of the reference that the output never has: at most {MAX_MISSING_ROWS} a system, most frequent first."));
        [copying, missing].into_iter().filter(|table| !table.rows.is_empty()).collect()
    }

    /// One row a system, for spreadsheets.
    pub fn build_records(&self) -> Table {
        let header = [
            "jaccard_output",
            "edit_distance_output",
            "jaccard_reference",
            "edit_distance_reference",
            "copied_lines",
            "missing_characters",
        ];
        let mut table = Table::new(&self.columns, header.map(String::from));
        for row in &self.rows {
            let numbers = row
                .list_means()
                .into_iter()
                .chain([row.output.identical])
                .map(|value| format!("{value:.4}"));
            table.push(
                &row.labels,
                numbers.chain([row.missing.iter().map(|entry| entry.character).collect()]),
            );
        }
        table
    }
}

impl SystemAnalysis {
    fn list_means(&self) -> [f64; 4] {
        [
            self.output.jaccard.mean,
            self.output.edit_distance.mean,
            self.reference.jaccard.mean,
            self.reference.edit_distance.mean,
        ]
    }
}
