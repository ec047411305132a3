//! The output formats of `torna score`, which follow sacreBLEU's.

use std::io::{self, Write};

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Map, Value};
use torna_eval::comparison::Comparison;
use torna_eval::table::{self, Table};
use torna_metrics::{Score, Scorer, Statistics, shorten_signature};

use super::{Args, Format};
use crate::terminal::layout::fit_to_terminal;

impl Args {
    pub(super) fn print_table(
        &self,
        mut comparison: Comparison,
        out: &mut impl Write,
    ) -> Result<()> {
        if self.score_only {
            for row in &comparison.rows {
                writeln!(
                    out,
                    "{}",
                    row.scores.iter().map(|estimate| self.format_number(estimate.score)).join("\t")
                )?;
            }
            return Ok(());
        }
        if self.short && self.format != Some(Format::Json) {
            for estimate in comparison.rows.iter_mut().flat_map(|row| &mut row.scores) {
                estimate.signature = shorten_signature(estimate.metric, &estimate.signature);
            }
        }
        let format_tables = |format| {
            table::format_tables(&comparison.tables(self.width.into()), format).into_bytes()
        };
        let text = match self.format.unwrap_or(Format::Text) {
            Format::Json => (serde_json::to_string_pretty(&comparison)? + "\n").into_bytes(),
            Format::Text => format_tables(|table| fit_to_terminal(&table.format_text())),
            Format::Markdown => format_tables(Table::format_markdown),
            Format::Latex => format_tables(Table::format_latex),
            Format::Csv => comparison.build_records().format_csv()?,
        };
        Ok(out.write_all(&text)?)
    }

    /// As sacreBLEU does, JSON is one value for one metric and a list for several.
    pub(super) fn print_scores<'a>(
        &self,
        scores: impl Iterator<Item = (&'a Score, Option<f64>)>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let is_json = self.format != Some(Format::Text);
        let entries: Vec<String> = scores
            .map(|(score, interval)| {
                if is_json && !self.score_only {
                    format!("{:#}", self.build_json(score, interval))
                } else {
                    self.format_score(score, interval)
                }
            })
            .collect();
        if is_json && entries.len() > 1 {
            writeln!(out, "[\n{}\n]", entries.join(",\n"))
        } else {
            writeln!(out, "{}", entries.join("\n"))
        }
    }

    /// One line of output for each line of input, with tabs between the metrics.
    pub(super) fn print_sentences(
        &self,
        scorer: &Scorer,
        statistics: &Statistics,
        reference_count: usize,
        out: &mut impl Write,
    ) -> io::Result<()> {
        for row in statistics.iter_rows() {
            let scores = scorer.compute_scores(row, reference_count, "");
            if self.format == Some(Format::Json) && !self.score_only {
                writeln!(
                    out,
                    "{}",
                    Value::from_iter(scores.iter().map(|score| self.build_json(score, None)))
                )?;
            } else {
                writeln!(
                    out,
                    "{}",
                    scores.iter().map(|score| self.format_score(score, None)).join("\t")
                )?;
            }
        }
        Ok(())
    }

    fn format_number(&self, value: f64) -> String {
        format!("{value:.*}", usize::from(self.width))
    }

    fn format_score(&self, score: &Score, interval: Option<f64>) -> String {
        let value = self.format_number(score.score)
            + &interval.map_or(String::new(), |half_width| {
                format!(" ± {}", self.format_number(half_width))
            });
        if self.score_only {
            return value;
        }
        let breakdown =
            score.breakdown.as_ref().map_or(String::new(), |breakdown| format!(" {breakdown}"));
        let signature = if self.short {
            &shorten_signature(score.metric, &score.signature)
        } else {
            &score.signature
        };
        format!("{}|{signature} = {value}{breakdown}", score.name)
    }

    fn build_json(&self, score: &Score, interval: Option<f64>) -> Value {
        let round_number = |value| Value::from(self.format_number(value).parse::<f64>().ok());
        let fields = [
            ("name", Some(score.name.as_str().into())),
            ("score", Some(round_number(score.score))),
            ("signature", Some(score.signature.as_str().into())),
            ("confidence_var", interval.map(round_number)),
            ("verbose_score", score.breakdown.as_deref().map(Value::from)),
        ];
        let settings = score
            .signature
            .split('|')
            .filter_map(|pair| pair.split_once(':'))
            .map(|(key, value)| (key, value.into()));
        let present_fields = fields.into_iter().filter_map(|(key, value)| Some((key, value?)));
        Value::Object(
            present_fields
                .chain(settings)
                .map(|(key, value)| (key.to_owned(), value))
                .collect::<Map<_, _>>(),
        )
    }
}
