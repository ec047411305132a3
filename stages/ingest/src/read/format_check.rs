//! Rejects a structured file that a parameter would read as sentences, and names the one to use.

use torna_stage::ValidationError;
use torna_text::{FileFormat, Reader};

use super::files::InputFile;

/// The checks that need only the file's name, and so run before any work.
pub fn check_file_name(file: &InputFile) -> Result<(), ValidationError> {
    // Tables of any delimiter are called `.csv` or `.tsv`, and a `.tsv` may have one column.
    match (file.field, FileFormat::detect_from_name(&file.path)) {
        (_, None | Some(FileFormat::Tsv)) => Ok(()),
        ("text" | "source" | "target", Some(format)) => Err(build_error(file, format)),
        _ => Ok(()),
    }
}

/// The checks that need the start of the file. Downloads and scripts' outputs have no extension.
pub fn check_file_content(file: &InputFile, reader: &mut Reader) -> Result<(), ValidationError> {
    let named_format = match reader.get_member_name() {
        Some(name) => FileFormat::detect_from_name(name),
        None => FileFormat::detect_from_name(&file.path),
    };
    let prefix = reader.peek_bytes();
    let has_tab = prefix.contains(&b'\t');
    let format = match (file.field, FileFormat::detect_from_content(prefix).or(named_format)) {
        (_, None)
        | ("tmx", Some(FileFormat::Tmx | FileFormat::Xml))
        | ("wmt", Some(FileFormat::Wmt | FileFormat::Xml))
        | ("xliff", Some(FileFormat::Xliff | FileFormat::Xml))
        | ("csv", Some(FileFormat::Csv | FileFormat::Tsv))
        | ("tsv", Some(FileFormat::Tsv))
        | ("jsonl", Some(FileFormat::JsonLines | FileFormat::Json))
        | ("parquet", Some(FileFormat::Parquet))
        | ("po", Some(FileFormat::Po)) => None,
        ("tsv", format @ Some(FileFormat::Csv)) => format.filter(|_| !has_tab),
        (_, format @ Some(FileFormat::Tsv)) => format.filter(|_| has_tab),
        (_, format) => format,
    };
    format.map_or(Ok(()), |format| Err(build_error(file, format)))
}

fn build_error(file: &InputFile, format: FileFormat) -> ValidationError {
    let convert = "convert it to TSV or to one sentence a line, for example in a `command` stage";
    let advice = match format {
        FileFormat::Tmx => "Read it with `tmx`".into(),
        FileFormat::Tsv => "Read it with `tsv`".into(),
        FileFormat::Csv => "Read it with `csv` and `columns`".into(),
        FileFormat::JsonLines => "Read it with `jsonl` and `columns`".into(),
        FileFormat::Json => {
            "If it has one object a line, read it with `jsonl` and `columns`".into()
        }
        FileFormat::Parquet => "Read it with `parquet` and `columns`".into(),
        FileFormat::Po => "Read it with `po`".into(),
        FileFormat::Wmt => "Read it with `wmt`".into(),
        FileFormat::Xliff => "Read it with `xliff`".into(),
        FileFormat::Xml => "Read it with `tmx`, `wmt` or `xliff`, whichever it is".into(),
        FileFormat::Html | FileFormat::Office | FileFormat::Pdf | FileFormat::Subtitles => {
            format!("No parameter reads that format: {convert}")
        }
    };
    let (name, field) = (&file.display_name, file.field);
    ValidationError::new(
        field,
        format!("{name} is {format}, which `{field}` cannot read. {advice}"),
    )
}
