//! Reads the references and translations of `torna score`, including sacreBLEU's tab-separated forms.

use std::io;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use torna_metrics::Segments;
use torna_text::{Encoding, Reader};

use super::Args;

const STDIN_PATH: &str = "-";

impl Args {
    fn read_text(&self, path: &Path) -> Result<Segments> {
        let reader = if path == Path::new(STDIN_PATH) {
            Reader::new("standard input", io::stdin(), self.encoding)
        } else {
            Reader::open(path).map(|reader| reader.with_encoding(self.encoding))
        };
        Segments::read(reader?, &[])
    }

    /// With `--num-refs`, tabs after the last delimiter belong to the last reference.
    pub(super) fn read_references(&self) -> Result<Vec<Segments>> {
        let texts: Vec<_> =
            self.references.iter().map(|path| self.read_text(path)).collect::<Result<_>>()?;
        let (field_count, text) = (usize::from(self.num_refs), &texts[0]);
        if field_count == 1 {
            return Ok(texts);
        }
        split_columns(text, field_count, "`--num-refs` expects")
    }

    /// The translations with their labels. Files are read one at a time, as the iterator advances.
    pub(super) fn read_systems(&self) -> Result<impl Iterator<Item = Result<(String, Segments)>>> {
        let piped_systems =
            if self.input.is_empty() { self.read_piped_systems()? } else { Vec::new() };
        let files =
            self.input.iter().map(|path| Ok((path.display().to_string(), self.read_text(path)?)));
        Ok(piped_systems.into_iter().map(Ok).chain(files))
    }

    /// Standard input holds one system for each tab-separated field of its first line.
    fn read_piped_systems(&self) -> Result<Vec<(String, Segments)>> {
        const ADVICE: &str = "if tabs are part of the text, pass it with `-i FILE` or `-i -`";
        let text = self.read_text(Path::new(STDIN_PATH))?;
        let count_fields = |line: &str| line.trim_end().split('\t').count();
        let system_count = text.iter_lines().next().map_or(1, count_fields);
        if system_count == 1 {
            let tabbed_line_count = text.iter_lines().filter(|line| count_fields(line) > 1).count();
            ensure!(
                2 * tabbed_line_count <= text.get_line_count(),
                "standard input, line 1: it has 1 tab-separated field, but most lines have more; {ADVICE}"
            );
            return Ok(vec![(STDIN_PATH.into(), text)]);
        }
        if let Some(index) = text.iter_lines().position(|line| count_fields(line) > system_count) {
            bail!(
                "standard input, line {}: more than the {system_count} tab-separated fields of line 1; {ADVICE}",
                index + 1
            );
        }
        let columns = split_columns(&text, system_count, "line 1 has")
            .map_err(|error| anyhow::anyhow!("{error}; {ADVICE}"))?;
        let format_label = |index: usize| match index {
            0 if self.has_paired_test() => "Baseline".into(),
            _ => format!("System {}", index + usize::from(!self.has_paired_test())),
        };
        Ok((0..).map(format_label).zip(columns).collect())
    }
}

/// Splits each line of `text` at its first `column_count - 1` tabs. `count_origin` explains the count in an error.
fn split_columns(
    text: &Segments,
    column_count: usize,
    count_origin: &str,
) -> Result<Vec<Segments>> {
    let name = text.get_name();
    let mut columns: Vec<_> = (0..column_count).map(|_| Segments::new(name)).collect();
    for (line, line_number) in text.iter_lines().zip(1..) {
        let fields: Vec<&str> = line.splitn(column_count, '\t').collect();
        ensure!(
            fields.len() == column_count,
            "{name}, line {line_number}: {count_origin} {column_count} tab-separated fields, but this line has {}",
            fields.len()
        );
        columns.iter_mut().zip(fields).for_each(|(column, field)| column.push(field));
    }
    Ok(columns)
}

/// Parses `--encoding`, which also takes Python's spellings such as `latin-1` and `utf_8`.
pub(super) fn parse_encoding(label: &str) -> Result<&'static Encoding, String> {
    [label.into(), label.replace('_', "-"), label.replace(['_', '-'], "")]
        .iter()
        .find_map(|label: &String| Encoding::for_label_no_replacement(label.as_bytes()))
        .ok_or_else(|| "not a known encoding, such as `utf-8`, `gbk` or `windows-1252`".into())
}
