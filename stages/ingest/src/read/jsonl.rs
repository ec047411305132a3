//! Reads JSON Lines: one object a line, whose values are chosen by dotted names.

use anyhow::{Result, anyhow, bail};
use indexmap::IndexSet;
use serde_json::Value;
use torna_stage::rows::{self, Row, RowStream};
use torna_stage::{Context, Progress};
use torna_text::Reader;

use super::columns::{Column, describe_columns, describe_missing_column, describe_unset_columns};
use super::format::INCOMPLETE;
use super::sink::Record;

/// How many records an error takes the columns' names from.
const SAMPLED_RECORD_COUNT: usize = 100;

/// The text of each column. `None` is a missing key or a null.
type Sides = [Option<String>; 2];

pub fn read_records(
    cx: &Context,
    columns: &[Column],
    reader: Reader,
    mut emit: impl FnMut(Record) -> Result<()> + Send,
) -> Result<()> {
    let file_name = reader.name().to_owned();
    let names: Vec<_> = columns.iter().map(Column::to_string).collect();
    let (mut known_names, mut record_count, mut has_value) = (IndexSet::new(), 0, [false; 2]);
    // `emit` advances the stage's own progress.
    RowStream::new(cx, vec![reader], Progress::default()).for_each_batch(|batch| {
        let records = rows::measure_rows(batch, |row| parse_record(row.source(), &names));
        let rows = batch.iter().flat_map(|blocks| Row::iterate(blocks));
        for (row, record) in rows.zip(records.into_iter().flatten()) {
            let line = row.get_index() + 1;
            let record =
                record.map_err(|message| anyhow!("{file_name}, line {line}: {message}"))?;
            let Some(sides) = record else {
                continue;
            };
            record_count += 1;
            if record_count <= SAMPLED_RECORD_COUNT {
                collect_names(&serde_json::from_str(row.source())?, "", &mut known_names);
            }
            if names.is_empty() {
                bail!("{file_name}: {}", describe_unset_columns(&Vec::from_iter(&known_names)));
            }
            has_value = [0, 1].map(|side| has_value[side] || sides[side].is_some());
            let drop_rule = sides[..names.len()].contains(&None).then_some(INCOMPLETE);
            let sides = sides.each_ref().map(|side| side.as_deref().unwrap_or_default());
            emit(Record { line, sides, drop_rule })?;
        }
        Ok(())
    })?;
    // Any one record may lack a key, so only the whole file shows that a name is wrong.
    let is_unknown =
        |(side, name): &(usize, &String)| !has_value[*side] && !known_names.contains(*name);
    match names.iter().enumerate().find(is_unknown) {
        Some((_, name)) if record_count > 0 => {
            bail!("{file_name}: {}", describe_missing_column(name, &Vec::from_iter(&known_names)))
        }
        _ => Ok(()),
    }
}

/// Returns `None` for a blank line.
fn parse_record(line: &str, names: &[String]) -> Result<Option<Sides>, String> {
    const ADVICE: &str = "Each line must be one JSON object, as pandas writes with `lines=True`";
    if line.trim().is_empty() {
        return Ok(None);
    }
    let record = match serde_json::from_str(line) {
        Ok(record @ Value::Object(_)) => record,
        Ok(_) => return Err(format!("this is not an object. {ADVICE}")),
        Err(error) => {
            let message = error.to_string().replace(" at line 1 column ", " at column ");
            return Err(format!("invalid JSON: {message}. {ADVICE}"));
        }
    };
    let mut sides = Sides::default();
    for (side, name) in sides.iter_mut().zip(names) {
        *side = match find_value(&record, name) {
            None | Some(Value::Null) => None,
            Some(Value::String(text)) => Some(text.clone()),
            Some(scalar @ (Value::Number(_) | Value::Bool(_))) => Some(scalar.to_string()),
            Some(_) => {
                let mut known_names = IndexSet::new();
                collect_names(&record, "", &mut known_names);
                let columns = describe_columns(&Vec::from_iter(known_names));
                return Err(format!("`{name}` is an object or a list, not text. {columns}"));
            }
        };
    }
    Ok(Some(sides))
}

/// The value at a dotted `path` of keys and zero-based list indices. A key may itself have dots.
fn find_value<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let get_child = |key: &str| match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    };
    get_child(path).or_else(|| {
        let mut dots = path.match_indices('.').map(|(index, _)| index);
        dots.find_map(|index| find_value(get_child(&path[..index])?, &path[index + 1..]))
    })
}

/// Adds the dotted path of each scalar under `value`, whose own path is `path`.
fn collect_names(value: &Value, path: &str, names: &mut IndexSet<String>) {
    let separator = if path.is_empty() { "" } else { "." };
    let mut collect_child =
        |key: &str, child: &Value| collect_names(child, &format!("{path}{separator}{key}"), names);
    match value {
        Value::Object(entries) => entries.iter().for_each(|(key, child)| collect_child(key, child)),
        Value::Array(items) => {
            items
                .iter()
                .enumerate()
                .for_each(|(index, item)| collect_child(&index.to_string(), item));
        }
        _ => drop(names.insert(path.into())),
    }
}
