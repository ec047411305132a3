//! Recognises structured files, whose markup must not be read as sentences.

use std::fmt;
use std::path::Path;

use crate::COMPRESSED_EXTENSIONS;

/// How much of a file [`FileFormat::detect_from_content`] examines.
const PREFIX_BYTES: usize = 64 << 10;

/// A file format other than one sentence a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Html,
    Json,
    JsonLines,
    Office,
    Parquet,
    Pdf,
    Po,
    Subtitles,
    Tmx,
    Tsv,
    Wmt,
    Xliff,
    Xml,
}

impl FileFormat {
    /// The format that the extension names, ignoring case and compression: `TEST.SGM.gz` is `Wmt`.
    pub fn detect_from_name(name: impl AsRef<Path>) -> Option<Self> {
        let name = name.as_ref().file_name()?.to_string_lossy().to_lowercase();
        let (_, extensions) = name.split_once('.')?;
        let extension =
            extensions.rsplit('.').find(|extension| !COMPRESSED_EXTENSIONS.contains(extension))?;
        // `.po` is also used as a language suffix, so only its content identifies a PO file.
        Some(match extension {
            "csv" => Self::Csv,
            "html" | "htm" | "xhtml" => Self::Html,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "docx" | "xlsx" | "xls" | "odt" | "ods" | "rtf" => Self::Office,
            "parquet" => Self::Parquet,
            "pdf" => Self::Pdf,
            "srt" | "vtt" => Self::Subtitles,
            "tmx" => Self::Tmx,
            "tsv" => Self::Tsv,
            "sgm" | "sgml" => Self::Wmt,
            "xlf" | "xliff" | "sdlxliff" | "mqxliff" => Self::Xliff,
            "xml" => Self::Xml,
            _ => return None,
        })
    }

    /// The format of a file that starts with `prefix`. Only signatures that no sentence starts with
    /// count, so a corpus of strings with inline tags or braces is still text.
    pub fn detect_from_content(prefix: &[u8]) -> Option<Self> {
        if prefix.starts_with(b"PAR1\x15") {
            return Some(Self::Parquet);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&prefix[..prefix.len().min(PREFIX_BYTES)]);
        let text = text.trim_start();
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let mut uncommented_lines = lines.clone().filter(|line| !line.starts_with('#'));
        let is_json_object = |line: &str| {
            serde_json::from_str::<serde_json::Map<_, _>>(line).is_ok_and(|map| !map.is_empty())
        };
        if text.starts_with('<') {
            Self::detect_markup(&text.to_ascii_lowercase())
        } else if text.starts_with("%PDF-") {
            Some(Self::Pdf)
        } else if text.starts_with('{') && lines.clone().take(2).all(is_json_object) {
            Some(Self::JsonLines)
        } else if uncommented_lines
            .next()
            .is_some_and(|line| line.starts_with("msgid \"") || line.starts_with("msgctxt \""))
        {
            Some(Self::Po)
        } else {
            None
        }
    }

    fn detect_markup(text: &str) -> Option<Self> {
        const ROOT_ELEMENTS: [(&str, FileFormat); 8] = [
            ("<tmx", FileFormat::Tmx),
            ("<xliff", FileFormat::Xliff),
            ("<srcset", FileFormat::Wmt),
            ("<refset", FileFormat::Wmt),
            ("<tstset", FileFormat::Wmt),
            ("<mteval", FileFormat::Wmt),
            ("<dataset ", FileFormat::Wmt),
            ("<!doctype html", FileFormat::Html),
        ];
        let has_prolog = text.starts_with("<?xml ") || text.starts_with("<!doctype ");
        let is_root =
            |tag: &str| if has_prolog { text.contains(tag) } else { text.starts_with(tag) };
        let format = ROOT_ELEMENTS.iter().find(|(tag, _)| is_root(tag)).map(|&(_, format)| format);
        format.or(has_prolog.then_some(Self::Xml))
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Csv => "a CSV file",
            Self::Html => "an HTML file",
            Self::Json => "a JSON file",
            Self::JsonLines => "a JSON Lines file",
            Self::Office => "an office document",
            Self::Parquet => "a Parquet file",
            Self::Pdf => "a PDF file",
            Self::Po => "a gettext PO file",
            Self::Subtitles => "a subtitle file",
            Self::Tmx => "a TMX file",
            Self::Tsv => "a TSV file",
            Self::Wmt => "a WMT test set in SGML or XML",
            Self::Xliff => "an XLIFF file",
            Self::Xml => "an XML file",
        })
    }
}
