//! Reads gettext PO catalogues, one entry at a time.

use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use regex::bytes::Regex;
use torna_text::Reader;

use super::format::{FUZZY, OBSOLETE, UNTRANSLATED};
use super::sink::Record;

/// The lines of one entry, with its comments.
#[derive(Default)]
struct Entry {
    text: String,
    first_line: usize,
    /// The line of `msgid`, once there is one.
    id_line: Option<usize>,
    /// How many `msgstr` it has.
    form_count: usize,
}

pub fn read_messages(mut reader: Reader, mut emit: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let name = reader.name().to_owned();
    let mut entry = Entry { first_line: 1, ..Entry::default() };
    while let Some(block) = reader.next_block()? {
        for (line, text) in (block.offset() as usize + 1..).zip(block.lines()) {
            let content = text.trim_start();
            let content = content.strip_prefix("#~").unwrap_or(content).trim_start();
            let is_id = content.starts_with("msgid") && !content.starts_with("msgid_plural");
            let starts_entry =
                is_id || content.starts_with(['#', '|']) || content.starts_with("msgctxt");
            if starts_entry && entry.id_line.is_some() {
                entry.emit_records(&name, &mut emit)?;
                entry = Entry { first_line: line, ..Entry::default() };
            }
            entry.id_line = entry.id_line.or(is_id.then_some(line));
            entry.form_count += usize::from(content.starts_with("msgstr"));
            // `#~|` is the previous `msgid` of an obsolete entry.
            entry.text.extend([if content.starts_with('|') { "" } else { text }, "\n"]);
            // The parser would read an unclosed string as an empty one.
            if content.starts_with(['m', '"']) && !is_closed_string(content) {
                return Err(anyhow!(
                    "{name}, line {line}: expected a string in double quotes. \
                     The file is truncated, or is not a PO file"
                ));
            }
        }
    }
    entry.emit_records(&name, &mut emit)
}

fn is_closed_string(line: &str) -> bool {
    let inside = line.split_once('"').and_then(|(_, rest)| rest.trim_end().strip_suffix('"'));
    inside.is_some_and(|inside| (inside.len() - inside.trim_end_matches('\\').len()) % 2 == 0)
}

impl Entry {
    /// Emits a record for each form. The first has `msgid` as its source, and the rest `msgid_plural`.
    fn emit_records(&self, name: &str, emit: &mut impl FnMut(Record) -> Result<()>) -> Result<()> {
        let catalogue = ferrocat_po::parse_po(&self.text).map_err(|error| {
            let offset = error.position().map_or(0, |position| position.line().saturating_sub(1));
            anyhow!("{name}, line {}: {error}", self.first_line + offset)
        })?;
        let line = self.id_line.unwrap_or(self.first_line);
        for item in catalogue.items.iter().filter(|item| !item.msgid.is_empty()) {
            for (index, target) in item.msgstr.iter().take(self.form_count.max(1)).enumerate() {
                let source =
                    item.msgid_plural.as_ref().filter(|_| index > 0).unwrap_or(&item.msgid);
                let violations = [
                    (OBSOLETE, item.obsolete),
                    (UNTRANSLATED, target.is_empty()),
                    (FUZZY, item.flags.iter().any(|flag| flag == "fuzzy")),
                ];
                let drop_rule =
                    violations.into_iter().find_map(|(rule, is_set)| is_set.then_some(rule));
                emit(Record { line, sides: [source, target], drop_rule })?;
            }
        }
        Ok(())
    }
}

/// The `charset` in the header of a file that starts with `prefix`.
pub fn parse_encoding_label(prefix: &[u8]) -> Option<String> {
    static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)"Content-Type:[^"\n]*charset=([\w.:-]+)"#)
            .expect("the pattern is valid")
    });
    let label = String::from_utf8_lossy(&CHARSET.captures(prefix)?[1]).into_owned();
    // A template has this placeholder.
    (label != "CHARSET").then_some(label)
}
