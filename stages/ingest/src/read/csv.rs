//! Reads CSV files. A row whose quotes or field count could shift a column is an error.

use std::io::{self, BufRead, Read};

use anyhow::{Result, anyhow};
use csv::{ReaderBuilder, StringRecord};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_text::Reader;

use super::columns::{TableOptions, describe_unset_columns};
use super::format::BLANK;
use super::line_source::LineSource;
use super::sink::Record;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Delimiter {
    Comma = b',',
    Semicolon = b';',
    Tab = b'\t',
    Pipe = b'|',
}

const DELIMITERS: [Delimiter; 4] =
    [Delimiter::Comma, Delimiter::Semicolon, Delimiter::Tab, Delimiter::Pipe];

pub fn read_rows(
    options: &TableOptions,
    reader: Reader,
    mut emit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let name = reader.name().to_owned();
    let mut source = LineSource::new(reader);
    let delimiter = choose_delimiter(options, &mut source)?;
    let mut table = create_builder(delimiter).from_reader(Recorder { source, bytes: Vec::new() });
    let mut fields = StringRecord::new();
    // The first row's field count, and the indices of the source and the target.
    let mut layout: Option<(usize, [usize; 2])> = None;
    // Whether the header shows that a space follows each delimiter, as in `es, an`.
    let mut is_padded = false;
    while table.read_record(&mut fields)? {
        let Recorder { source, bytes } = table.get_mut();
        let written = str::from_utf8(bytes)?.trim_start_matches('\n');
        let line = source.get_line_number() + 1 - written.matches('\n').count().max(1);
        let locate = |message: String| anyhow!("{name}, line {line}: {message}");
        if !is_well_quoted(written, &fields, delimiter) {
            return Err(locate(
                "a quoted field is not closed, or text follows its closing quote. \
                 Put the whole field in quotes, and double the quotes inside it"
                    .into(),
            ));
        }
        bytes.clear();
        // In a file of one column, `""` is an empty line of the text.
        let has_one_column = layout.is_some_and(|(field_count, _)| field_count == 1);
        if !has_one_column && fields.iter().all(|field| field.trim().is_empty()) {
            emit(Record { line, sides: [""; 2], drop_rule: Some(BLANK) })?;
            continue;
        }
        let is_first_row = layout.is_none();
        let (field_count, indices) = match layout {
            Some(layout) => layout,
            None => *layout.insert((fields.len(), find_indices(options, &fields).map_err(locate)?)),
        };
        if is_first_row && options.has_header() {
            is_padded = field_count > 1 && fields.iter().skip(1).all(|name| name.starts_with(' '));
            continue;
        }
        if fields.len() != field_count {
            return Err(locate(format!(
                "the row has {} fields, but the first row has {field_count}. \
                 Put a field that holds {:?} or a line break in quotes",
                fields.len(),
                char::from(delimiter)
            )));
        }
        if is_padded && fields.iter().skip(1).any(|field| field.starts_with(" \"")) {
            return Err(locate(
                "a space precedes a quote, which may or may not be part of the text. \
                 Remove the spaces after the delimiters"
                    .into(),
            ));
        }
        let sides = indices.map(|index| {
            fields[index]
                .strip_prefix(' ')
                .filter(|_| is_padded && index > 0)
                .unwrap_or(&fields[index])
        });
        emit(Record { line, sides, drop_rule: None })?;
    }
    Ok(())
}

fn create_builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).terminator(csv::Terminator::Any(b'\n'));
    builder.has_headers(false).flexible(true);
    builder
}

/// The indices of the source and the target, given the first row.
fn find_indices(options: &TableOptions, fields: &StringRecord) -> Result<[usize; 2], String> {
    let names: Vec<_> = fields.iter().collect();
    let indices = options.resolve_indices(&names);
    match indices.map_err(|message| message + ". The header must be the first row")? {
        Some(indices) if indices.iter().all(|&index| index < names.len()) => Ok(indices),
        Some(_) => Err(format!("the row has {} fields, too few for `columns`", names.len())),
        None if names.len() == 2 => Ok([0, 1]),
        None => Err(describe_unset_columns(&names)),
    }
}

/// Consumes the blank lines and the `sep=;` line of Excel that precede the first row.
fn choose_delimiter(options: &TableOptions, source: &mut LineSource) -> Result<u8> {
    let mut delimiter = options.delimiter.map(|delimiter| delimiter as u8);
    loop {
        let line = source.fill_buf()?;
        match line.trim_ascii_end() {
            [] if !line.is_empty() => {}
            [b's', b'e', b'p', b'=', declared] => delimiter = delimiter.or(Some(*declared)),
            _ => {
                let rank_candidate = |&candidate: &u8| {
                    let mut table = create_builder(candidate).from_reader(line);
                    let fields = table.records().next().and_then(Result::ok).unwrap_or_default();
                    let is_split = fields.len() > 1;
                    (find_indices(options, &fields).is_err() && options.has_names(), !is_split)
                };
                let candidates = DELIMITERS.into_iter().map(|delimiter| delimiter as u8);
                return Ok(delimiter.or(candidates.min_by_key(rank_candidate)).unwrap_or(b','));
            }
        }
        let length = line.len();
        source.consume(length);
    }
}

/// Whether `written` is `fields`, each either bare or wholly in quotes. The parser accepts any other
/// quoting too, and then loses quotes or takes the following rows into a field.
fn is_well_quoted(written: &str, fields: &StringRecord, delimiter: u8) -> bool {
    let skip_field = |remainder: &str, field: &str| -> Option<usize> {
        let end = match remainder.strip_prefix('"') {
            Some(inside) => inside.strip_prefix(&field.replace('"', "\"\""))?.strip_prefix('"')?,
            None => remainder.strip_prefix(field)?,
        };
        end.strip_prefix([char::from(delimiter), '\n']).map(|rest| written.len() - rest.len())
    };
    !written.contains('"')
        || fields.iter().try_fold(0, |start, field| skip_field(&written[start..], field)).is_some()
}

/// Keeps the bytes that the parser has taken. They end with a row, since they come a line at a time.
struct Recorder {
    source: LineSource,
    bytes: Vec<u8>,
}

impl Read for Recorder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.source.read(buffer)?;
        self.bytes.extend_from_slice(&buffer[..byte_count]);
        Ok(byte_count)
    }
}
