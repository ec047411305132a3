//! Reads YAML text into nodes, with aliases and merge keys, within stated limits.
//! An alias shares its anchor's nodes, and is counted as if it were written out.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use saphyr_parser::{Event, Marker, Parser, ScalarStyle, ScanError, StrInput};

use super::node::{Mapping, Node, Scalar, Value};
use super::{Source, SourceKind, SourceLocation, SpecError, SpecResult};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_VALUE_COUNT: usize = 2_000_000;
const MAX_NESTING_DEPTH: usize = 64;

/// Reads a file in UTF-8, or in UTF-16 with a byte order mark, and returns the location of its start.
/// `build_error` gives an I/O error its location.
pub fn read_source(
    path: &Path,
    build_error: impl Fn(String) -> SpecError,
) -> SpecResult<SourceLocation> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| build_error(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(build_error(format!(
            "{name} is larger than the {} MiB that a spec may be",
            MAX_FILE_BYTES >> 20
        )));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let invalid_offset =
        text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER));
    let invalid_line = invalid_offset.map(|offset| text[..offset].matches('\n').count() + 1);
    let directory = std::path::absolute(path)
        .ok()
        .and_then(|path| Some(path.parent()?.to_owned()))
        .unwrap_or_default();
    let start =
        SourceLocation::from_source(Source { name, text, directory, kind: SourceKind::File });
    match invalid_line {
        Some(line) => Err(SourceLocation { line, ..start }
            .error("this file is not UTF-8 text")
            .help("save it as UTF-8")),
        None => Ok(start),
    }
}

/// Parses `text`, which was written at `start`.
pub fn parse(text: &str, start: &SourceLocation) -> SpecResult<Node> {
    let mut reader = Reader {
        parser: Parser::new_from_str(text),
        start,
        anchors: HashMap::new(),
        value_count: 0,
    };
    let mut document = None;
    loop {
        match reader.next_event()? {
            (Event::StreamEnd, _) => {
                return Ok(document.unwrap_or_else(|| Node::new(Value::Null, start.clone())));
            }
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, location) => match reader.parse_node(event, location, 0)? {
                Node { value: Value::Null, .. } => {}
                node if document.is_some() => {
                    return Err(node.error("a spec is one YAML document, and a second starts here"));
                }
                node => document = Some(node),
            },
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    start: &'a SourceLocation,
    /// Each anchor's node, and how many values it holds.
    anchors: HashMap<usize, (Node, usize)>,
    value_count: usize,
}

impl<'a> Reader<'a> {
    fn get_location(&self, marker: &Marker) -> SourceLocation {
        SourceLocation {
            source: self.start.source.clone(),
            line: marker.line(),
            column: marker.col(),
        }
    }

    fn next_event(&mut self) -> SpecResult<(Event<'a>, SourceLocation)> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.get_location(&span.start))),
            Some(Err(error)) => Err(self.convert_scan_error(&error)),
            None => Ok((Event::StreamEnd, self.start.clone())),
        }
    }

    fn convert_scan_error(&self, error: &ScanError) -> SpecError {
        let location = self.get_location(error.marker());
        let line = location.get_line_text();
        let spec_error = location.error(format!("this is not valid YAML: {}", error.info()));
        if line.contains("${") && error.info().contains("flow") {
            spec_error.help(
                "inside {...} or [...], YAML needs a value with ${name} in quotes: \"${name}\"",
            )
        } else if line.trim_start_matches(' ').starts_with('\t') {
            spec_error.help("indent with spaces, not tabs")
        } else if line.contains('\\') && error.info().contains("escape") {
            spec_error.help("a backslash starts an escape inside \"...\"; use '...' instead")
        } else {
            spec_error
        }
    }

    fn parse_node(
        &mut self,
        event: Event,
        location: SourceLocation,
        depth: usize,
    ) -> SpecResult<Node> {
        if depth > MAX_NESTING_DEPTH {
            return Err(location.error(format!(
                "values are nested more than {MAX_NESTING_DEPTH} deep, which is the limit"
            )));
        }
        let initial_value_count = self.value_count;
        let (value, anchor) = match event {
            Event::Alias(anchor) => {
                let anchored = self.anchors.get(&anchor).cloned();
                let (node, value_count) = anchored
                    .ok_or_else(|| location.error("this alias is inside its own anchor"))?;
                self.add_value_count(value_count, &location)?;
                return Ok(node);
            }
            Event::Scalar(text, style, anchor, tag) => {
                let quoted =
                    style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                match &*text {
                    "" | "~" | "null" | "Null" | "NULL" if !quoted => (Value::Null, anchor),
                    text => (
                        Value::Scalar(Scalar { text: text.into(), quoted, literal: false }),
                        anchor,
                    ),
                }
            }
            Event::SequenceStart(anchor, _) => (self.parse_sequence(depth)?, anchor),
            Event::MappingStart(anchor, _) => (self.parse_mapping(depth)?, anchor),
            _ => return Err(location.error("this is not valid YAML: a value is missing")),
        };
        self.add_value_count(1, &location)?;
        let node = Node::new(value, location);
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), self.value_count - initial_value_count));
        }
        Ok(node)
    }

    fn add_value_count(&mut self, value_count: usize, location: &SourceLocation) -> SpecResult<()> {
        self.value_count += value_count;
        if self.value_count > MAX_VALUE_COUNT {
            return Err(location.error(format!(
                "with its aliases expanded, this file passes the limit of {MAX_VALUE_COUNT} values"
            )));
        }
        Ok(())
    }

    fn parse_sequence(&mut self, depth: usize) -> SpecResult<Value> {
        let mut items = Vec::new();
        loop {
            match self.next_event()? {
                (Event::SequenceEnd, _) => return Ok(Value::List(items.into())),
                (event, location) => items.push(self.parse_node(event, location, depth + 1)?),
            }
        }
    }

    fn parse_mapping(&mut self, depth: usize) -> SpecResult<Value> {
        let (mut mapping, mut merged) = (Mapping::new(), Vec::new());
        loop {
            let (name, name_location) = match self.next_event()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(name, ..), location) => (name.into_owned(), location),
                (_, location) => return Err(location.error("a key must be a name")),
            };
            let (event, location) = self.next_event()?;
            let mut node = self.parse_node(event, location, depth + 1)?;
            if matches!(node.value, Value::Null) {
                node.location = name_location.clone();
            }
            if name == "<<" {
                merged.extend(node.items().iter().cloned());
            } else if let Some((first, _)) =
                mapping.insert(name.clone(), (name_location.clone(), node))
            {
                return Err(name_location
                    .error(format!("`{name}` is defined twice"))
                    .with_related("first defined here", &first));
            }
        }
        for node in merged {
            for (name, entry) in node.entries("what `<<` merges")?.iter() {
                mapping.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        Ok(Value::Map(Rc::new(mapping)))
    }
}
