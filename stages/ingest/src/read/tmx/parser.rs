//! Parses the `<tu>` elements of a TMX file, one at a time.

use anyhow::{Result, bail};
use quick_xml::events::Event;
use torna_text::Reader;

use crate::read::languages::Variant;
use crate::read::line_source::LineSource;
use crate::read::segment::SegmentBuilder;
use crate::read::xml::{self, XmlReader, get_attribute};

pub struct UnitParser {
    xml: XmlReader,
    buffer: Vec<u8>,
    /// The header's `srclang`.
    source_language: String,
    /// Whether `<tmx>` is open, once it has been seen.
    is_in_root: Option<bool>,
    /// The line of the last `<tu>`.
    unit_line: usize,
}

impl UnitParser {
    pub fn new(reader: Reader) -> Self {
        let (xml, source_language) = (xml::create_reader(reader), String::new());
        Self { xml, buffer: Vec::new(), source_language, is_in_root: None, unit_line: 1 }
    }

    pub fn get_unit_line(&self) -> usize {
        self.unit_line
    }

    pub fn get_source(&self) -> &LineSource {
        self.xml.get_ref()
    }

    pub fn get_source_language(&self) -> &str {
        &self.source_language
    }

    /// The next unit's variants. Errors name the file and the line.
    pub fn parse_next_unit(&mut self) -> Result<Option<Vec<Variant>>> {
        self.parse_unit().map_err(|error| xml::locate_error(&self.xml, error))
    }

    fn parse_unit(&mut self) -> Result<Option<Vec<Variant>>> {
        let (mut unit, mut code) = (Vec::new(), String::new());
        loop {
            self.buffer.clear();
            match self.xml.read_event_into(&mut self.buffer)? {
                Event::Start(tag) => match tag.local_name().as_ref() {
                    "tmx" => self.is_in_root = Some(true),
                    "header" => self.source_language = get_attribute(&tag, "srclang")?,
                    "tu" => self.unit_line = self.xml.get_ref().get_line_number(),
                    "tuv" => code = get_attribute(&tag, "lang")?,
                    "seg" => unit.push(Variant { code: code.clone(), text: self.parse_segment()? }),
                    _ => {}
                },
                Event::End(tag) => match tag.local_name().as_ref() {
                    "tu" => return Ok(Some(unit)),
                    "tmx" => self.is_in_root = Some(false),
                    _ => {}
                },
                Event::Eof => match self.is_in_root {
                    None => bail!("there is no <tmx> element, so this is not a TMX file"),
                    Some(true) => return Err(xml::build_truncation_error("tmx")),
                    Some(false) => return Ok(None),
                },
                _ => {}
            }
        }
    }

    /// The text up to the end of a `<seg>`, on one line.
    fn parse_segment(&mut self) -> Result<String> {
        let is_inline_code = |name: &str| matches!(name, "bpt" | "ept" | "it" | "ph" | "ut" | "x");
        let mut segment = SegmentBuilder::default();
        // The state of the outermost open inline code. Codes nest through `<sub>`.
        let (mut depth, mut code_type, mut native_code) = (0usize, String::new(), String::new());
        loop {
            self.buffer.clear();
            let event = self.xml.read_event_into(&mut self.buffer)?;
            let text = match &event {
                Event::Start(tag) if is_inline_code(tag.local_name().as_ref()) => {
                    if depth == 0 {
                        code_type = get_attribute(tag, "type")?;
                        native_code.clear();
                    }
                    depth += 1;
                    continue;
                }
                Event::End(tag) if is_inline_code(tag.local_name().as_ref()) => {
                    depth -= 1;
                    if depth == 0 {
                        let is_standalone = matches!(tag.local_name().as_ref(), "ph" | "x");
                        segment.push_code(&code_type, &native_code, is_standalone);
                    }
                    continue;
                }
                Event::End(tag) if tag.local_name().as_ref() == "seg" => {
                    return Ok(segment.finish());
                }
                Event::Eof => return Err(xml::build_truncation_error("tmx")),
                _ => xml::decode_text(&event, depth > 0)?.unwrap_or_default(),
            };
            if depth == 0 { segment.push_text(&text) } else { native_code.push_str(&text) }
        }
    }
}
