//! The parameters that choose columns of a table, and how they are found in a file's header.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::ValidationError;
use torna_text::normalize::to_nfc;

use super::csv::Delimiter;
use super::format::Format;

const MAX_LISTED_NAMES: usize = 50;

#[derive(Deserialize, JsonSchema)]
pub struct TableOptions {
    /// For `tsv`, `csv`, `jsonl`, `parquet` and `wmt`: the source's and the target's columns, or one column
    /// for a text. Give names, with dots for nesting as in `translation.es`, or numbers counted from 1.
    /// Without it, `tsv` and `csv` must have two columns, and `wmt` reads `[src, ref]`.
    #[schemars(length(min = 1, max = 2))]
    pub columns: Option<Vec<Column>>,
    /// For `tsv` and `csv`: whether each file's first row names the columns. Columns by name imply it.
    /// Otherwise it is false for `tsv`, and `csv` needs it.
    header: Option<bool>,
    /// For `tsv`: whether fields are in quotes as spreadsheets write them. Without it quotes are
    /// text, and a field that looks like a spreadsheet's is an error.
    pub quoted: Option<bool>,
    /// For `csv`: what separates fields. By default, the first of these that splits the first row into its columns.
    pub delimiter: Option<Delimiter>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Column {
    Number(#[schemars(range(min = 1))] usize),
    Name(String),
}

impl fmt::Display for Column {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(formatter),
            Self::Name(name) => name.fmt(formatter),
        }
    }
}

impl TableOptions {
    pub fn validate(&self, format: Format) -> Result<(), ValidationError> {
        use Format::{Csv, JsonLines, Parquet, Tsv, Wmt};
        let uses = [
            (
                "columns",
                self.columns.is_some() && !matches!(format, Tsv | Csv | JsonLines | Parquet | Wmt),
                "`tsv`, `csv`, `jsonl`, `parquet` and `wmt`",
            ),
            (
                "header",
                self.header == Some(true) && !matches!(format, Tsv | Csv),
                "`tsv` and `csv`",
            ),
            ("quoted", self.quoted.is_some() && format != Tsv, "`tsv`"),
            ("delimiter", self.delimiter.is_some() && format != Csv, "`csv`"),
        ];
        if let Some((field, _, formats)) = uses.into_iter().find(|(_, is_unused, _)| *is_unused) {
            return Err(ValidationError::new(
                field,
                format!("`{field}` applies only to {formats}"),
            ));
        }
        let has_numbers =
            self.get_columns().iter().any(|column| matches!(column, Column::Number(_)));
        match (format, self.has_names(), self.header) {
            (_, true, _) if has_numbers => {
                Err(ValidationError::new("columns", "`columns` mixes names and numbers")
                    .with_help("numbers count from 1; put a name that is a number in quotes"))
            }
            (Tsv | Csv, true, Some(false)) => {
                Err(ValidationError::new("header", "`columns` has names, which need a header")
                    .with_help("remove `header`, or give the columns by number"))
            }
            (Csv, false, None) => Err(ValidationError::new(
                "csv",
                "the first row of a CSV file may be a header or a pair",
            )
            .with_help("give `columns` by name, or set `header: true` or `header: false`")),
            _ => Ok(()),
        }
    }

    /// `columns`, which is empty if it is not set.
    pub fn get_columns(&self) -> &[Column] {
        self.columns.as_deref().unwrap_or_default()
    }

    pub fn has_names(&self) -> bool {
        self.get_columns().iter().any(|column| matches!(column, Column::Name(_)))
    }

    pub fn has_header(&self) -> bool {
        self.header.unwrap_or(self.has_names())
    }

    /// The zero-based indices of the source and the target among `names`, or `None` if `columns`
    /// is not set. A text's one index is given twice.
    pub fn resolve_indices(&self, names: &[&str]) -> Result<Option<[usize; 2]>, String> {
        let resolve_index = |column: &Column| {
            let name = match column {
                Column::Number(number) => return Ok(number - 1),
                Column::Name(name) => name,
            };
            let find_matches = |normalize: fn(&str) -> String| -> Vec<_> {
                let expected = normalize(name);
                (0..names.len()).filter(|&index| normalize(names[index]) == expected).collect()
            };
            let mut matches = find_matches(|name| to_nfc(name.trim()).into());
            if matches.is_empty() {
                matches = find_matches(|name| to_nfc(name.trim()).to_lowercase());
            }
            match matches[..] {
                [index] => Ok(index),
                [] => Err(describe_missing_column(name, names)),
                _ => Err(format!("several columns are named `{name}`. Give `columns` by number")),
            }
        };
        let Some((source, target)) = self.get_columns().first().zip(self.get_columns().last())
        else {
            return Ok(None);
        };
        Ok(Some([resolve_index(source)?, resolve_index(target)?]))
    }
}

pub fn describe_missing_column(name: &str, names: &[impl AsRef<str>]) -> String {
    format!("there is no column `{name}`. {}", describe_columns(names))
}

pub fn describe_unset_columns(names: &[impl AsRef<str>]) -> String {
    format!("`columns` must name a source and a target, or one text. {}", describe_columns(names))
}

pub fn describe_columns(names: &[impl AsRef<str>]) -> String {
    let listed = names.iter().take(MAX_LISTED_NAMES).map(|name| format!("`{:.80}`", name.as_ref()));
    let listed = listed.collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "There are no columns".into(),
        1..=MAX_LISTED_NAMES => format!("The columns are {listed}"),
        count => format!("The columns are {listed} and {} more", count - MAX_LISTED_NAMES),
    }
}
