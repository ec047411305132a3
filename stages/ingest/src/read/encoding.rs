//! Encodings by their labels, as a spec gives them or a file declares them.

use anyhow::{Result, bail};
use quick_xml::encoding::{DetectedEncoding, detect_encoding};
use torna_text::{Encoding, Reader};

pub fn parse_encoding(label: &str) -> Option<&'static Encoding> {
    // Python's labels, such as `latin-1` and `utf_16_le`, differ from the standard's in their separators.
    let compact = label.replace(['-', '_'], "").to_lowercase();
    let aliased = match compact.as_str() {
        "utf8sig" => "utf-8".into(),
        "cp932" => "shift_jis".into(),
        "cp936" => "gbk".into(),
        "cp949" => "euc-kr".into(),
        "cp950" => "big5".into(),
        "cp874" => "windows-874".into(),
        _ => compact.replace("utf16", "utf-16"),
    };
    [label, &label.replace('_', "-"), &aliased]
        .into_iter()
        .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
}

/// Sets the encoding that `parse_label` finds at the start of the file. A byte-order mark still overrides it.
pub fn apply_declared_encoding(
    mut reader: Reader,
    parse_label: fn(&[u8]) -> Option<String>,
) -> Result<Reader> {
    let name = reader.name().to_owned();
    let prefix = reader.peek_bytes();
    let label = match detect_encoding(prefix) {
        Some(DetectedEncoding::Utf16LeLike) => {
            return Ok(reader.with_encoding(encoding_rs::UTF_16LE));
        }
        Some(DetectedEncoding::Utf16BeLike) => {
            return Ok(reader.with_encoding(encoding_rs::UTF_16BE));
        }
        _ => parse_label(prefix),
    };
    let Some(label) = label else {
        return Ok(reader);
    };
    let Some(encoding) = parse_encoding(&label) else {
        bail!("{name}, line 1: the declared encoding `{label}` is unknown. Set `encoding`");
    };
    let is_utf8 =
        |bytes| str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none());
    // A single-byte encoding decodes anything, so a file converted with `iconv` would be garbled.
    if encoding.is_single_byte() && !prefix.is_ascii() && is_utf8(prefix) {
        bail!(
            "{name}, line 1: it declares the encoding `{label}`, but its bytes are valid UTF-8. \
             Set `encoding: utf-8` or `encoding: {label}`"
        );
    }
    // A declaration that is readable as ASCII is not in UTF-16, whatever it says.
    Ok(reader.with_encoding(Encoding::output_encoding(encoding)))
}
