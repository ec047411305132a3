//! Reads WMT's test sets. Segments are paired by their document's id and their own, never by position.
//! An XML document has all its versions, and is written at once. SGML documents wait for the last file.

mod parser;

use std::collections::VecDeque;

use anyhow::{Result, bail};
use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};
use torna_text::Reader;

use super::columns::{Column, describe_columns, describe_missing_column};
use super::format::INCOMPLETE;
use super::sink::RecordSink;
use parser::{Document, DocumentParser, Segment, Version};

pub struct TestSet {
    /// One or two names, such as `src` or `ref.A`. `None` takes a file's only version.
    columns: Vec<Option<String>>,
    /// For each column, the language of its first match.
    languages: Vec<Option<String>>,
    known_names: IndexSet<String>,
    /// SGML documents, by id and by how many earlier ones of the same version have that id.
    pending: IndexMap<(String, usize), Document>,
    occurrence_counts: HashMap<(String, String), usize>,
}

impl TestSet {
    pub fn new(columns: &[Column], has_one_version: bool) -> Self {
        let columns: Vec<_> = match columns {
            [] if has_one_version => vec![None],
            [] => vec![Some("src".into()), Some("ref".into())],
            _ => columns.iter().map(|column| Some(column.to_string())).collect(),
        };
        let (known_names, pending, occurrence_counts) = Default::default();
        Self {
            languages: vec![None; columns.len()],
            columns,
            known_names,
            pending,
            occurrence_counts,
        }
    }

    pub fn read_file(
        &mut self,
        file_index: usize,
        reader: Reader,
        sink: &mut RecordSink,
    ) -> Result<()> {
        let mut parser = DocumentParser::new(file_index, reader);
        while let Some(document) = parser.parse_next_document()? {
            if !document.is_sgml {
                self.write_document(&document, sink)?;
                continue;
            }
            let name = format_name(&document.versions[0]);
            let count = self.occurrence_counts.entry((document.id.clone(), name)).or_default();
            *count += 1;
            let key = (document.id.clone(), *count);
            match self.pending.get_mut(&key) {
                Some(earlier) => earlier.versions.extend(document.versions),
                None => drop(self.pending.insert(key, document)),
            }
        }
        Ok(())
    }

    pub fn finish(mut self, sink: &mut RecordSink) -> Result<()> {
        for document in std::mem::take(&mut self.pending).values() {
            self.write_document(document, sink)?;
        }
        let unmatched =
            self.columns.iter().zip(&self.languages).find(|(_, language)| language.is_none());
        match unmatched {
            Some((Some(name), _)) if !self.known_names.is_empty() => bail!(
                "{}. Choose one or two with `columns`, or list the file that has the other side",
                describe_missing_column(name, &Vec::from_iter(&self.known_names))
            ),
            _ => Ok(()),
        }
    }

    fn write_document(&mut self, document: &Document, sink: &mut RecordSink) -> Result<()> {
        self.known_names.extend(document.versions.iter().map(format_name));
        let sources = self.select_segments(0, document)?;
        if self.columns.len() == 1 {
            let write_segment =
                |segment: &Segment| sink.write_row(&[segment.location], [&segment.text, ""], None);
            return sources.iter().try_for_each(write_segment);
        }
        let targets = self.select_segments(1, document)?;
        let mut unpaired: IndexMap<&str, VecDeque<&Segment>> = IndexMap::new();
        targets.iter().for_each(|target| unpaired.entry(&target.id).or_default().push_back(target));
        for source in sources {
            match unpaired.get_mut(source.id.as_str()).and_then(VecDeque::pop_front) {
                Some(target) => {
                    let locations = [source.location, target.location];
                    sink.write_row(&locations, [&source.text, &target.text], None)?;
                }
                None => sink.write_row(&[source.location], [&source.text, ""], Some(INCOMPLETE))?,
            }
        }
        unpaired.values().flatten().try_for_each(|target| {
            sink.write_row(&[target.location], ["", &target.text], Some(INCOMPLETE))
        })
    }

    /// The segments of the version that the column at `index` names, or none if there is no such version.
    fn select_segments<'a>(
        &mut self,
        index: usize,
        document: &'a Document,
    ) -> Result<&'a [Segment]> {
        let name = self.columns[index].as_deref();
        let is_selected = |version: &&Version| name.is_none_or(|name| is_named(version, name));
        let versions: Vec<_> = document.versions.iter().filter(is_selected).collect();
        let version = match versions[..] {
            [] => return Ok(&[]),
            [version] => version,
            _ => bail!(
                "the document `{}` has {} versions for `{}`. {}. Choose one with `columns`",
                document.id,
                versions.len(),
                name.unwrap_or("wmt"),
                describe_columns(&document.versions.iter().map(format_name).collect::<Vec<_>>())
            ),
        };
        let language = self.languages[index].get_or_insert_with(|| version.language.clone());
        if *language != version.language {
            bail!(
                "the document `{}` has `{role}` in `{}`, and earlier ones in `{language}`. \
                 Name one language in `columns`, such as `{role}.{language}`",
                document.id,
                version.language,
                role = version.role
            );
        }
        Ok(&version.segments)
    }
}

/// The version's full name, such as `ref.de.A`.
fn format_name(version: &Version) -> String {
    let parts = [version.role, &version.language, &version.author];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")
}

/// Whether `name` is the version's role, alone or with its language, its author or both.
fn is_named(version: &Version, name: &str) -> bool {
    match name.split_once('.') {
        None => name == version.role,
        Some((role, rest)) => {
            role == version.role
                && (rest == version.language
                    || rest == version.author
                    || name == format_name(version))
        }
    }
}
