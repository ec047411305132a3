//! Reads pairs from XLIFF 1 and 2, one for each segment, without their inline codes.

use anyhow::{Result, bail};
use quick_xml::events::{BytesStart, Event};
use torna_text::Reader;

use super::format::{FUZZY, INCOMPLETE, UNTRANSLATED};
use super::languages::{LanguageSelector, Variant};
use super::segment::SegmentBuilder;
use super::sink::Record;
use super::xml::{self, XmlReader, get_attribute};

pub fn read_units(
    reader: Reader,
    selector: &mut LanguageSelector,
    mut emit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let xml = xml::create_reader(reader);
    let mut parser = UnitParser { xml, languages: Default::default(), is_in_root: None };
    while let Some(unit) =
        parser.parse_unit().map_err(|error| xml::locate_error(&parser.xml, error))?
    {
        for [source, target] in unit.list_pairs() {
            let is_untranslated = target.trim().is_empty();
            let rule = is_untranslated.then_some(UNTRANSLATED).or(unit.drop_rule);
            let [source_code, target_code] = &parser.languages;
            let (line, sides) = (unit.line, [source, target]);
            // Converters leave the target's language out, or repeat the source's.
            if source_code.is_empty() || target_code.is_empty() || source_code == target_code {
                emit(Record { line, sides, drop_rule: rule })?;
                continue;
            }
            let variants = [(source_code, source), (target_code, target)]
                .map(|(code, text)| Variant { code: code.clone(), text: text.into() });
            let selected = selector.select_sides(&variants, source_code);
            emit(match selected.map_err(|message| parser.xml.get_ref().build_error(message))? {
                [Some(source), Some(target)] => {
                    Record { line, sides: [source, target], drop_rule: rule }
                }
                _ => Record { line, sides, drop_rule: Some(INCOMPLETE) },
            })?;
        }
    }
    Ok(())
}

/// The content of a `<source>`, `<seg-source>` or `<target>`.
#[derive(Default)]
struct Content {
    text: String,
    /// The `mid` and text of each `<mrk mtype="seg">` in it.
    segments: Vec<(String, String)>,
}

/// A `<trans-unit>` of version 1, or a `<segment>` of version 2.
#[derive(Default)]
struct Unit {
    line: usize,
    source: Content,
    segmented_source: Content,
    target: Content,
    /// The rule that the target's `state` calls for.
    drop_rule: Option<&'static str>,
}

impl Unit {
    fn list_pairs(&self) -> Vec<[&str; 2]> {
        if self.segmented_source.segments.is_empty() || self.target.segments.is_empty() {
            return vec![[&self.source.text, &self.target.text]];
        }
        let find_target = |id: &str| {
            let target = self.target.segments.iter().find(|(other_id, _)| other_id == id);
            target.map_or("", |(_, text)| text)
        };
        self.segmented_source.segments.iter().map(|(id, text)| [text, find_target(id)]).collect()
    }
}

struct UnitParser {
    xml: XmlReader,
    /// The source's and the target's codes, which are empty if the file lacks them.
    languages: [String; 2],
    /// Whether `<xliff>` is open, once it has been seen.
    is_in_root: Option<bool>,
}

impl UnitParser {
    fn parse_unit(&mut self) -> Result<Option<Unit>> {
        let (mut buffer, mut unit) = (Vec::new(), None::<Unit>);
        loop {
            buffer.clear();
            let event = self.xml.read_event_into(&mut buffer)?;
            let line = self.xml.get_ref().get_line_number();
            match &event {
                Event::Start(tag) => match (tag.local_name().as_ref(), &mut unit) {
                    ("xliff", _) => {
                        self.is_in_root = Some(true);
                        self.update_languages(tag, ["srcLang", "trgLang"])?;
                    }
                    ("file", _) => {
                        self.update_languages(tag, ["source-language", "target-language"])?
                    }
                    // A converted PO file has its header as a unit.
                    ("trans-unit", _)
                        if get_attribute(tag, "restype")? == "x-gettext-domain-header" => {}
                    ("trans-unit" | "segment", None) => {
                        unit = Some(Unit { line, ..Unit::default() })
                    }
                    // Its source and target are a suggestion from elsewhere.
                    ("alt-trans", _) => {
                        self.xml.read_to_end_into(tag.name(), &mut Vec::new())?;
                    }
                    ("source", Some(unit)) => {
                        (unit.line, unit.source) = (line, self.parse_content()?)
                    }
                    ("seg-source", Some(unit)) => unit.segmented_source = self.parse_content()?,
                    ("target", Some(unit)) => {
                        unit.drop_rule = match get_attribute(tag, "state")?.as_str() {
                            "new" | "needs-translation" => Some(UNTRANSLATED),
                            state => state.starts_with("needs-").then_some(FUZZY),
                        };
                        unit.target = self.parse_content()?;
                    }
                    _ => {}
                },
                Event::End(tag) => match tag.local_name().as_ref() {
                    "trans-unit" | "segment" if unit.is_some() => return Ok(unit),
                    "xliff" => self.is_in_root = Some(false),
                    _ => {}
                },
                Event::Eof => match self.is_in_root {
                    None => bail!("there is no <xliff> element, so this is not an XLIFF file"),
                    Some(true) => return Err(xml::build_truncation_error("xliff")),
                    Some(false) => return Ok(None),
                },
                _ => {}
            }
        }
    }

    fn update_languages(&mut self, tag: &BytesStart, attributes: [&str; 2]) -> Result<()> {
        let source = get_attribute(tag, attributes[0])?;
        if !source.is_empty() {
            self.languages = [source, get_attribute(tag, attributes[1])?];
        }
        Ok(())
    }

    /// Parses up to the end of the element that has just started.
    fn parse_content(&mut self) -> Result<Content> {
        let (mut buffer, mut segments) = (Vec::new(), Vec::new());
        let mut whole = SegmentBuilder::default();
        // The open `<mrk mtype="seg">`: its depth, its `mid` and its text.
        let mut segment: Option<(usize, String, SegmentBuilder)> = None;
        let mut depth = 0;
        loop {
            buffer.clear();
            let event = self.xml.read_event_into(&mut buffer)?;
            let mut update_builders = |update: &dyn Fn(&mut SegmentBuilder)| {
                update(&mut whole);
                segment.iter_mut().for_each(|(.., builder)| update(builder));
            };
            match &event {
                Event::Start(tag) => match tag.local_name().as_ref() {
                    name @ ("bpt" | "ept" | "it" | "ph" | "x" | "bx" | "ex" | "sc" | "ec") => {
                        let code_type =
                            get_attribute(tag, "ctype")? + &get_attribute(tag, "subType")?;
                        let code_type = code_type.trim_start_matches("xlf:");
                        let (code, is_standalone) =
                            (self.parse_code()?, matches!(name, "ph" | "x"));
                        update_builders(&|builder| {
                            builder.push_code(code_type, &code, is_standalone)
                        });
                    }
                    name => {
                        depth += 1;
                        if name == "mrk" && get_attribute(tag, "mtype")? == "seg" {
                            segment = Some((
                                depth,
                                get_attribute(tag, "mid")?,
                                SegmentBuilder::default(),
                            ));
                        }
                    }
                },
                Event::End(_) if depth == 0 => {
                    return Ok(Content { text: whole.finish(), segments });
                }
                Event::End(_) => {
                    let closed = segment.take_if(|(segment_depth, ..)| *segment_depth == depth);
                    segments.extend(closed.map(|(_, id, builder)| (id, builder.finish())));
                    depth -= 1;
                }
                Event::Eof => return Err(xml::build_truncation_error("xliff")),
                _ => {
                    let text = xml::decode_text(&event, false)?.unwrap_or_default();
                    update_builders(&|builder| builder.push_text(&text));
                }
            }
        }
    }

    /// The native code inside the inline element that has just started.
    fn parse_code(&mut self) -> Result<String> {
        let (mut buffer, mut code, mut depth) = (Vec::new(), String::new(), 0);
        loop {
            buffer.clear();
            match self.xml.read_event_into(&mut buffer)? {
                Event::Start(_) => depth += 1,
                Event::End(_) if depth == 0 => return Ok(code),
                Event::End(_) => depth -= 1,
                Event::Eof => return Err(xml::build_truncation_error("xliff")),
                event => code.push_str(&xml::decode_text(&event, true)?.unwrap_or_default()),
            }
        }
    }
}
