//! The `read` stage: users' files to a stored text or parallel corpus.
//! This file holds the parameters; its modules find the files and parse each format.

mod columns;
mod csv;
mod encoding;
mod files;
mod format;
mod format_check;
mod jsonl;
mod languages;
mod line_source;
mod parquet;
mod po;
mod segment;
mod sink;
mod tmx;
mod tsv;
mod wmt;
mod xliff;
mod xml;

use std::path::Path;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::lineage::RowSource;
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, RowMapping, SpecPath, Stage,
    ValidationError, artifact::Any,
};
use torna_text::{Encoding, Reader};

use crate::download::unpack::is_contained_path;
use encoding::{apply_declared_encoding, parse_encoding};
use files::InputFile;
use format::Format;
use languages::LanguageSelector;
use sink::{Record, RecordSink};

/// Read files into a text or a parallel corpus.
///
/// Give `text`, `source` and `target`, or one of the other formats. Each takes a path, a glob or a list
/// of them; a glob's files are read in the order of their names. Files may be compressed with gzip, zstd,
/// xz or bzip2, or be a zip of one file, and may have any line ends or a byte-order mark. A record is
/// always one line of the result. Those that lack a side go to the part `dropped`.
#[derive(Deserialize, JsonSchema)]
pub struct Read {
    /// Files with one sentence a line.
    text: Option<Vec<SpecPath>>,
    /// The source side of a parallel corpus.
    source: Option<Vec<SpecPath>>,
    /// The target side. The files of two globs are paired by stem: the part that the wildcards match.
    target: Option<Vec<SpecPath>>,
    /// Files with a source, a tab and a target on each line.
    tsv: Option<Vec<SpecPath>>,
    /// CSV files.
    csv: Option<Vec<SpecPath>>,
    /// JSON Lines files, with one object a line. They need `columns`.
    jsonl: Option<Vec<SpecPath>>,
    /// Parquet files. They need `columns`.
    parquet: Option<Vec<SpecPath>>,
    /// Translation memories in the TMX format.
    tmx: Option<Vec<SpecPath>>,
    /// WMT's test sets: XML files, or SGML files of sources and of references. One `.sgm` file alone is a text.
    wmt: Option<Vec<SpecPath>>,
    /// XLIFF files, version 1 or 2.
    xliff: Option<Vec<SpecPath>>,
    /// gettext PO files.
    po: Option<Vec<SpecPath>>,
    /// A stage, such as a `download`, in whose result the paths are looked up.
    from: Option<Input<Any>>,
    /// The encoding of files that have no byte-order mark, such as `windows-1252` or `utf-16le`.
    /// By default `utf-8`, or what an XML or PO file declares.
    encoding: Option<String>,
    #[serde(flatten)]
    table: columns::TableOptions,
    /// For `tmx` and `xliff`: the source and target languages, such as `[es, an]`. Needed if the files have more than two.
    /// `es` also matches `es-ES`. Matching two regions or scripts is an error, unless it is written `es-*`.
    #[schemars(length(equal = 2))]
    languages: Option<Vec<String>>,
}

impl Stage for Read {
    const KIND: &str = "read";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        let is_text = self.text.is_some()
            || self.table.get_columns().len() == 1
            || self.is_single_sgml_file();
        let schema = if is_text { OutputSchema::text() } else { OutputSchema::parallel() };
        let schema = schema.with_row_mapping(RowMapping::Recorded);
        if self.get_format() == Format::Lines { schema } else { schema.with_dropped_part() }
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.resolve_encoding()?;
        self.validate_fields()?;
        if self.from.is_none() {
            return Ok(());
        }
        // What lies outside `from` would be read without being in the key.
        match self.list_paths().find(|(_, path)| !is_contained_path(Path::new(&path.written))) {
            None => Ok(()),
            Some((field, path)) => {
                Err(ValidationError::new(field, format!("`{}` is not inside `from`", path.written))
                    .with_help("write a relative path with no `..`, or remove `from`"))
            }
        }
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        let (format, mut defaults) = (self.get_format(), Vec::new());
        // Elsewhere, writing `utf-8` overrides the file's declaration.
        if !format.declares_encoding() {
            defaults.push(("encoding", "utf-8".into()));
        }
        match format {
            Format::Csv if !self.table.has_names() => {}
            Format::Csv | Format::Tsv => defaults.push(("header", self.table.has_names().into())),
            _ => defaults.push(("header", false.into())),
        }
        defaults
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        if self.from.is_some() {
            self.list_paths()
                .for_each(|(field, path)| dependencies.add_value(field, &path.written));
            return Ok(());
        }
        // The rows' lineage refers to the files by their indices here.
        for file in self.find_files()?.iter().flatten() {
            dependencies.add_file(file.field, &file.path)?;
        }
        // The file's name decides this, and names are not in the key.
        if self.is_single_sgml_file() {
            dependencies.add_value("output", "text");
        }
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (format, files) = (self.get_format(), self.find_files()?);
        let sources =
            files.iter().flatten().enumerate().map(|(index, file)| self.get_source(index, file));
        let mut sink = RecordSink::create(cx, format, sources.collect())?;
        let mut selector = LanguageSelector::new(self.languages.as_deref());
        let mut test_set = wmt::TestSet::new(self.table.get_columns(), self.is_single_sgml_file());
        for (index, sides) in files.iter().enumerate() {
            let mut readers =
                sides.iter().map(|file| self.open_reader(file)).collect::<Result<Vec<_>>>()?;
            let emit = |record: Record| sink.write_record(index, record);
            match format {
                Format::Lines => sink.copy_lines(index * sides.len(), readers)?,
                Format::Tsv => self.table.read_tsv_rows(readers.remove(0), emit)?,
                Format::Csv => csv::read_rows(&self.table, readers.remove(0), emit)?,
                Format::JsonLines => {
                    jsonl::read_records(cx, self.table.get_columns(), readers.remove(0), emit)?;
                }
                Format::Parquet => parquet::read_rows(&self.table, &sides[0], emit)?,
                Format::Tmx => tmx::read_units(readers.remove(0), &mut selector, emit)?,
                Format::Wmt => test_set.read_file(index, readers.remove(0), &mut sink)?,
                Format::Xliff => xliff::read_units(readers.remove(0), &mut selector, emit)?,
                Format::Po => po::read_messages(readers.remove(0), emit)?,
            }
        }
        test_set.finish(&mut sink)?;
        if let (None, Some([source, target])) = (&self.languages, selector.get_codes()) {
            cx.log_notice(format_args!("inferred `languages: [{source}, {target}]`"));
        }
        sink.finish()
    }
}

impl Read {
    fn list_format_fields(&self) -> [(&'static str, Format, &Option<Vec<SpecPath>>); 11] {
        [
            ("text", Format::Lines, &self.text),
            ("source", Format::Lines, &self.source),
            ("target", Format::Lines, &self.target),
            ("tsv", Format::Tsv, &self.tsv),
            ("csv", Format::Csv, &self.csv),
            ("jsonl", Format::JsonLines, &self.jsonl),
            ("parquet", Format::Parquet, &self.parquet),
            ("tmx", Format::Tmx, &self.tmx),
            ("wmt", Format::Wmt, &self.wmt),
            ("xliff", Format::Xliff, &self.xliff),
            ("po", Format::Po, &self.po),
        ]
    }

    fn get_format(&self) -> Format {
        let field = self.list_format_fields().into_iter().find(|(.., paths)| paths.is_some());
        field.map_or(Format::Lines, |(_, format, _)| format)
    }

    /// Whether `wmt` is one SGML file, which has only one side, and `columns` does not name it.
    fn is_single_sgml_file(&self) -> bool {
        let is_sgml = |name: &str| {
            !name.contains(['*', '?', '['])
                && name.to_lowercase().split('.').skip(1).any(|part| matches!(part, "sgm" | "sgml"))
        };
        self.table.columns.is_none()
            && matches!(self.wmt.as_deref(), Some([path]) if is_sgml(&path.written))
    }

    /// How the rows' lineage refers to `file`, which is at `index` among all the files.
    fn get_source(&self, index: usize, file: &InputFile) -> RowSource {
        let Some(from) = &self.from else {
            return RowSource::Dependency(index);
        };
        let path = file.path.strip_prefix(from.get_path()).unwrap_or(&file.path);
        RowSource::InputFile { field: "from".into(), path: path.to_string_lossy().into() }
    }

    /// The path fields that are set.
    fn list_path_fields(&self) -> Vec<(&'static str, &[SpecPath])> {
        let all = self.list_format_fields().into_iter();
        all.filter_map(|(field, _, paths)| Some((field, paths.as_deref()?))).collect()
    }

    fn list_paths(&self) -> impl Iterator<Item = (&'static str, &SpecPath)> {
        let fields = self.list_path_fields().into_iter();
        fields.flat_map(|(field, paths)| paths.iter().map(move |path| (field, path)))
    }

    fn validate_fields(&self) -> Result<(), ValidationError> {
        let reject = |field, message: String| {
            Err(ValidationError::new(field, message)
                .with_help("give one of: `text`; `source` and `target`; `tsv`; `csv`; `jsonl`; `parquet`; `tmx`; `wmt`; `xliff`; `po`"))
        };
        match self.list_path_fields().as_slice() {
            [(field, _)] if !matches!(*field, "source" | "target") => {}
            [("source", sources), ("target", targets)] if sources.len() == targets.len() => {}
            [("source", sources), ("target", targets)] => {
                let message = format!(
                    "`source` lists {} paths, but `target` lists {}",
                    sources.len(),
                    targets.len()
                );
                return Err(ValidationError::new("target", message)
                    .with_help("list the same corpora, in the same order"));
            }
            [] => return reject("kind", "there is no file to read".into()),
            [(side, _)] => return reject(side, format!("`{side}` is only one side of a corpus")),
            [(first, _), .., (last, _)] => {
                return reject(last, format!("`{first}` and `{last}` can't be combined"));
            }
        }
        let format = self.get_format();
        if self.languages.is_some() && !matches!(format, Format::Tmx | Format::Xliff) {
            let message = "`languages` applies only to `tmx` and `xliff`";
            return Err(ValidationError::new("languages", message));
        }
        if format == Format::Parquet
            && self.resolve_encoding()?.is_some_and(|encoding| encoding != encoding_rs::UTF_8)
        {
            return Err(ValidationError::new(
                "encoding",
                "the strings of a Parquet file are UTF-8",
            )
            .with_help("remove `encoding`"));
        }
        self.table.validate(format)
    }

    fn resolve_encoding(&self) -> Result<Option<&'static Encoding>, ValidationError> {
        let resolve = |label: &str| {
            parse_encoding(label).ok_or_else(|| {
                ValidationError::new("encoding", format!("`{label}` is not a known encoding")).with_help(
                    "use a name such as utf-8, utf-16le, windows-1252, iso-8859-15, shift_jis or gbk",
                )
            })
        };
        self.encoding.as_deref().map(resolve).transpose()
    }

    /// The files to read, in order: one at a time, or a source with its target.
    fn find_files(&self) -> Result<Vec<Vec<InputFile>>, ValidationError> {
        let find = |field, path| files::find_files(field, path, self.from.as_ref());
        let mut all = Vec::new();
        if let Some((sources, targets)) = self.source.as_ref().zip(self.target.as_ref()) {
            for (source, target) in sources.iter().zip(targets) {
                all.extend(files::pair_by_stem(find("source", source)?, find("target", target)?)?);
            }
        } else {
            for (field, path) in self.list_paths() {
                all.extend(find(field, path)?.into_iter().map(|file| vec![file]));
            }
        }
        all.iter().flatten().try_for_each(format_check::check_file_name)?;
        Ok(all)
    }

    fn open_reader(&self, file: &InputFile) -> Result<Reader> {
        let mut reader = Reader::open(&file.path)?.named(&file.display_name);
        format_check::check_file_content(file, &mut reader)?;
        let reader = reader.with_optional_trailing_blank_lines();
        match (self.resolve_encoding()?, self.get_format()) {
            (Some(encoding), _) => Ok(reader.with_encoding(encoding)),
            (None, Format::Po) => apply_declared_encoding(reader, po::parse_encoding_label),
            (None, format) if format.declares_encoding() => {
                apply_declared_encoding(reader, xml::parse_encoding_label)
            }
            (None, _) => Ok(reader),
        }
    }
}
