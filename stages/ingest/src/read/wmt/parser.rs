//! Parses the documents of a WMT test set, one at a time, from its XML or from NIST's SGML.

use std::borrow::Cow;
use std::io::BufRead;
use std::sync::LazyLock;

use anyhow::{Result, bail};
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use regex::{Captures, Regex};
use torna_text::Reader;

use crate::read::sink::Location;
use crate::read::xml::{self, XmlReader};

pub struct Segment {
    pub id: String,
    pub text: String,
    pub location: Location,
}

/// A document's source, or one of its references or system outputs.
#[derive(Default)]
pub struct Version {
    /// `src`, `ref` or `hyp`.
    pub role: &'static str,
    pub language: String,
    /// The translator or system.
    pub author: String,
    pub segments: Vec<Segment>,
}

pub struct Document {
    pub id: String,
    pub versions: Vec<Version>,
    /// Whether it has one version, whose others are in other files or sets.
    pub is_sgml: bool,
}

pub struct DocumentParser {
    xml: XmlReader,
    file_index: usize,
    /// The name of the open `<dataset>` or SGML set, in lower case.
    open_set: Option<String>,
    has_set: bool,
    /// What an SGML set says of all its documents.
    set_version: Option<Version>,
}

impl DocumentParser {
    pub fn new(file_index: usize, reader: Reader) -> Self {
        let mut xml = xml::create_reader(reader);
        // SGML's tags differ in case, and some are never closed.
        let config = xml.config_mut();
        (config.check_end_names, config.allow_unmatched_ends, config.allow_dangling_amp) =
            (false, true, true);
        Self { xml, file_index, open_set: None, has_set: false, set_version: None }
    }

    /// Errors name the file and the line.
    pub fn parse_next_document(&mut self) -> Result<Option<Document>> {
        self.parse_document().map_err(|error| xml::locate_error(&self.xml, error))
    }

    fn parse_document(&mut self) -> Result<Option<Document>> {
        let (mut buffer, mut document) = (Vec::new(), None::<Document>);
        loop {
            buffer.clear();
            match self.xml.read_event_into(&mut buffer)? {
                Event::Start(tag) => {
                    let name = tag.local_name().as_ref().to_ascii_lowercase();
                    match (name.as_str(), &mut document) {
                        ("dataset" | "srcset" | "refset" | "tstset", _) => {
                            self.open_set(name, &tag)
                        }
                        ("doc", None) => document = Some(self.create_document(&tag)),
                        ("doc", Some(_)) => {
                            bail!("a <doc> starts before the last one has its </doc>")
                        }
                        ("src" | "ref" | "hyp", Some(document)) => {
                            document.versions.push(Version {
                                role: parse_role(&name),
                                language: get_attribute(&tag, &["lang", "language"]),
                                author: get_attribute(&tag, &["translator", "system"]),
                                segments: Vec::new(),
                            })
                        }
                        ("supplemental", _) => {
                            self.xml.read_to_end_into(tag.name(), &mut Vec::new())?;
                        }
                        ("seg", document) => {
                            let version =
                                document.as_mut().and_then(|document| document.versions.last_mut());
                            let Some(version) = version else {
                                bail!("a <seg> is outside the <doc> of a source or a translation");
                            };
                            let line = self.xml.get_ref().get_line_number();
                            let is_sgml = self.set_version.is_some();
                            version.segments.push(Segment {
                                id: get_attribute(&tag, &["id"]),
                                text: if is_sgml {
                                    self.read_sgml_text()?
                                } else {
                                    self.read_xml_text()?
                                },
                                location: Location { file_index: self.file_index, line },
                            });
                        }
                        _ => {}
                    }
                }
                Event::End(tag) => {
                    let name = tag.local_name().as_ref().to_ascii_lowercase();
                    if name == "doc" && document.is_some() {
                        return Ok(document);
                    }
                    self.open_set.take_if(|set| *set == name && document.is_none());
                }
                Event::Eof => match &self.open_set {
                    Some(set) => return Err(xml::build_truncation_error(set)),
                    None if self.has_set => return Ok(None),
                    None => bail!(
                        "there is no <dataset>, <srcset>, <refset> or <tstset>, so this is not a WMT test set"
                    ),
                },
                _ => {}
            }
        }
    }

    fn open_set(&mut self, name: String, tag: &BytesStart) {
        let role = parse_role(&name);
        self.set_version = (name != "dataset").then(|| Version {
            role,
            language: get_attribute(tag, &[if role == "src" { "srclang" } else { "trglang" }]),
            author: get_attribute(tag, &["refid", "sysid"]),
            segments: Vec::new(),
        });
        (self.open_set, self.has_set) = (Some(name), true);
    }

    fn create_document(&self, tag: &BytesStart) -> Document {
        let version = self.set_version.as_ref().map(|set| {
            let author = match set.role {
                "src" => String::new(),
                _ if set.author.is_empty() => get_attribute(tag, &["sysid"]),
                _ => set.author.clone(),
            };
            Version { role: set.role, language: set.language.clone(), author, segments: Vec::new() }
        });
        let id = get_attribute(tag, &["docid", "id"]);
        Document { id, is_sgml: version.is_some(), versions: version.into_iter().collect() }
    }

    fn read_xml_text(&mut self) -> Result<String> {
        let (mut buffer, mut text) = (Vec::new(), String::new());
        loop {
            buffer.clear();
            match self.xml.read_event_into(&mut buffer)? {
                Event::End(tag) if tag.local_name().as_ref() == "seg" => return Ok(text),
                Event::Start(_) | Event::End(_) => {
                    bail!("a <seg> holds a tag. Write `<` in its text as `&lt;`")
                }
                Event::Eof => return Err(xml::build_truncation_error("seg")),
                event => text.push_str(&xml::decode_text(&event, true)?.unwrap_or_default()),
            }
        }
    }

    /// SGML's segments hold bare `<` and `&`, so they are read without the parser.
    fn read_sgml_text(&mut self) -> Result<String> {
        const END_TAG: &[u8] = b"</seg>";
        static ENTITY: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"&#?[0-9A-Za-z]+;").expect("the pattern is valid"));
        let mut bytes = Vec::new();
        while !bytes[bytes.len().saturating_sub(END_TAG.len())..].eq_ignore_ascii_case(END_TAG) {
            let byte_count = self.xml.stream().read_until(b'>', &mut bytes);
            if byte_count.map_err(quick_xml::Error::from)? == 0 {
                return Err(xml::build_truncation_error("seg"));
            }
        }
        let text = str::from_utf8(&bytes[..bytes.len() - END_TAG.len()])?;
        if text.to_ascii_lowercase().contains("<seg ") {
            bail!("a <seg> starts before the last one has its </seg>");
        }
        let decode_entity = |entity: &Captures| {
            unescape(&entity[0]).map_or_else(|_| entity[0].to_owned(), Cow::into_owned)
        };
        Ok(ENTITY.replace_all(text.trim(), decode_entity).into_owned())
    }
}

fn parse_role(element: &str) -> &'static str {
    match element {
        "src" | "srcset" => "src",
        "ref" | "refset" => "ref",
        _ => "hyp",
    }
}

/// The first attribute with one of `names`, in any case and with or without quotes. Empty if absent.
fn get_attribute(tag: &BytesStart, names: &[&str]) -> String {
    let is_named = |key: &str| names.iter().any(|name| key.eq_ignore_ascii_case(name));
    let mut attributes = tag.html_attributes().flatten();
    let attribute = attributes.find(|attribute| is_named(attribute.key.local_name().as_ref()));
    attribute.map_or_else(String::new, |attribute| attribute.value.trim().into())
}
