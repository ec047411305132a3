//! Reads pairs from tab-separated files, as corpora are published or as spreadsheets save them.
//! A row that could be read in two ways is an error, never a guess.

use anyhow::Result;
use torna_text::Reader;

use super::columns::TableOptions;
use super::format::BLANK;
use super::line_source::LineSource;
use super::sink::Record;

const QUOTING_ADVICE: &str =
    "Set `quoted: true` to undo that, or `quoted: false` if the quotes are part of the text";

impl TableOptions {
    pub(super) fn read_tsv_rows(
        &self,
        reader: Reader,
        mut emit: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut table = csv::ReaderBuilder::new()
            .delimiter(b'\t')
            .terminator(csv::Terminator::Any(b'\n'))
            .quoting(self.quoted == Some(true))
            .has_headers(false)
            .flexible(true)
            .from_reader(LineSource::new(reader));
        let mut is_header_pending = self.has_header();
        let mut fields = csv::StringRecord::new();
        // The first row's field count, and the indices of `columns`.
        let mut layout = None;
        // One quoted pair is text, but a file of nothing else is a spreadsheet's "quote all".
        let mut is_all_quoted = None;
        // A bare tab is a pair of empty lines if a row follows, and else a spreadsheet's padding.
        let mut bare_tab_lines = Vec::new();
        while table.read_record(&mut fields)? {
            let source = table.get_ref();
            let line = source
                .get_line_number()
                .saturating_sub(fields.as_slice().matches('\n').count())
                .max(1);
            if fields.len() != 2 && fields.iter().all(|field| field.trim().is_empty()) {
                emit(Record { line, sides: [""; 2], drop_rule: Some(BLANK) })?;
                continue;
            }
            let (first_field_count, indices) = match layout {
                Some(layout) => layout,
                // A bare tab names no column, so it is not the header that `columns` refers to.
                None if self.has_names() && fields.as_slice().trim().is_empty() => {
                    emit(Record { line, sides: [""; 2], drop_rule: Some(BLANK) })?;
                    continue;
                }
                None => {
                    let indices = self.resolve_indices(&fields.iter().collect::<Vec<_>>());
                    let indices = indices.map_err(|message| source.build_error(message))?;
                    *layout.insert((fields.len(), indices))
                }
            };
            if std::mem::take(&mut is_header_pending) {
                continue;
            }
            if fields.as_slice().is_empty() {
                bare_tab_lines.push(line);
                continue;
            }
            let sides = self
                .select_sides(&fields, first_field_count, indices)
                .map_err(|message| source.build_error(message))?;
            *is_all_quoted.get_or_insert(true) &=
                sides.iter().all(|side| strip_quotes(side).is_some());
            for line in bare_tab_lines.drain(..) {
                emit(Record { line, sides: [""; 2], drop_rule: None })?;
            }
            // `paste` of files with byte-order marks leaves one after the tab.
            let sides = sides.map(|side| side.trim_start_matches('\u{feff}'));
            emit(Record { line, sides, drop_rule: None })?;
        }
        if self.quoted.is_none() && is_all_quoted == Some(true) {
            let message = format!("every field up to here is in quotes. {QUOTING_ADVICE}");
            return Err(table.get_ref().build_error(message));
        }
        bare_tab_lines
            .into_iter()
            .try_for_each(|line| emit(Record { line, sides: [""; 2], drop_rule: Some(BLANK) }))
    }

    fn select_sides<'a>(
        &self,
        fields: &'a csv::StringRecord,
        first_field_count: usize,
        indices: Option<[usize; 2]>,
    ) -> Result<[&'a str; 2], String> {
        let count = fields.len();
        // Spreadsheets write empty columns on every row. On one row, they come from a stray tab.
        let has_empty_columns = count > 2
            && count == first_field_count
            && fields.iter().skip(2).all(|field| field.trim().is_empty());
        let sides = match indices {
            // A stray tab would move the named columns.
            Some(_) if self.has_names() && count > first_field_count => {
                return Err(format!(
                    "the row has {count} fields, but the header has {first_field_count}. Remove the stray tab"
                ));
            }
            Some([source, target]) if source.max(target) < count => {
                [&fields[source], &fields[target]]
            }
            Some(_) => {
                let columns: Vec<_> = self.get_columns().iter().map(ToString::to_string).collect();
                return Err(format!(
                    "the row has {count} fields, too few for `columns: [{}]`",
                    columns.join(", ")
                ));
            }
            None if count == 2 || has_empty_columns => [&fields[0], &fields[1]],
            None if count == 1 => {
                return Err(
                    "the row has 1 field instead of 2. Put a tab between the source and the target"
                        .into(),
                );
            }
            None => {
                return Err(format!(
                    "the row has {count} fields instead of 2. Remove the stray tab, or choose two with `columns: [1, 2]`"
                ));
            }
        };
        match sides.iter().find(|side| self.quoted.is_none() && has_escaped_quotes(side)) {
            None => Ok(sides),
            Some(side) => Err(format!(
                "the field {side:.60} is quoted as spreadsheets do it. {QUOTING_ADVICE}"
            )),
        }
    }
}

/// Whether a field is in quotes, and has quotes inside that are all doubled.
fn has_escaped_quotes(field: &str) -> bool {
    strip_quotes(field)
        .is_some_and(|inside| inside.contains('"') && !inside.replace("\"\"", "").contains('"'))
}

fn strip_quotes(field: &str) -> Option<&str> {
    field.strip_prefix('"')?.strip_suffix('"')
}
