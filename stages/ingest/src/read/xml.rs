//! What the XML formats share: a parser over decoded lines, text, attributes and located errors.

use std::borrow::Cow;

use anyhow::{Result, anyhow};
use quick_xml::events::{BytesStart, Event};
use torna_text::Reader;

use super::line_source::LineSource;

/// How far into a file its XML declaration is looked for.
const MAX_DECLARATION_BYTES: usize = 1024;

pub type XmlReader = quick_xml::Reader<LineSource>;

pub fn create_reader(reader: Reader) -> XmlReader {
    let mut xml = quick_xml::Reader::from_reader(LineSource::new(reader));
    xml.config_mut().expand_empty_elements = true;
    xml
}

/// Adds the file and the current line to a parser's `error`.
pub fn locate_error(xml: &XmlReader, error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        // The text reader's errors already have their location.
        Some(quick_xml::Error::Io(error)) => anyhow!("{error}"),
        _ => xml.get_ref().build_error(error),
    }
}

pub fn build_truncation_error(element: &str) -> anyhow::Error {
    anyhow!("the file ends before </{element}>, so it is truncated. Fetch or export it again")
}

/// The characters of a text event, or `None` for any other event. An unknown entity is an error,
/// unless `keeps_unknown_entities`.
pub fn decode_text<'a>(
    event: &'a Event,
    keeps_unknown_entities: bool,
) -> Result<Option<Cow<'a, str>>> {
    Ok(Some(match event {
        Event::Text(text) => Cow::Borrowed(text),
        Event::CData(text) => Cow::Borrowed(text),
        Event::GeneralRef(name) => {
            let reference = format!("&{};", &**name);
            match quick_xml::escape::unescape(&reference) {
                Ok(text) => text.into_owned().into(),
                Err(_) if keeps_unknown_entities => reference.into(),
                Err(error) => return Err(error.into()),
            }
        }
        _ => return Ok(None),
    }))
}

/// The attribute `name`, with or without the `xml:` prefix that TMX 1.1 lacks. Empty if absent.
pub fn get_attribute(tag: &BytesStart, name: &str) -> Result<String> {
    for attribute in tag.attributes() {
        let attribute = attribute?;
        if attribute.key.local_name().as_ref() == name {
            return Ok(attribute
                .normalized_value(quick_xml::XmlVersion::Implicit1_0)?
                .trim()
                .into());
        }
    }
    Ok(String::new())
}

/// The encoding in the XML declaration of a file that starts with `prefix`.
pub fn parse_encoding_label(prefix: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(&prefix[..prefix.len().min(MAX_DECLARATION_BYTES)]);
    if !text.trim_start().starts_with("<?xml") {
        return None;
    }
    match quick_xml::Reader::from_str(text.trim_start()).read_event().ok()? {
        Event::Decl(declaration) => Some(declaration.encoding()?.ok()?.into_owned()),
        _ => None,
    }
}
