//! The schema of a result: its type, its named parts and their paths, and the lineage of its rows.
//! Schemas are known from the graph alone, so invalid references are rejected before any work.

use std::fmt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Input;

/// What a result, or a part of one, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Text,
    Parallel,
    Scores,
    Vocab,
    Model,
    LanguageModel,
    Nbest,
    Rescored,
    Weights,
    Table,
    /// Nothing but its parts.
    Group,
    /// An external file or directory, which its consumer validates.
    Untyped,
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "a text",
            Self::Parallel => "a parallel corpus",
            Self::Scores => "a list of scores",
            Self::Vocab => "a vocabulary",
            Self::Model => "a translation model",
            Self::LanguageModel => "a language model",
            Self::Nbest => "an n-best list",
            Self::Rescored => "a rescored n-best list",
            Self::Weights => "a set of tuned weights",
            Self::Table => "a table",
            Self::Group => "a group of parts",
            Self::Untyped => "a file or directory",
        })
    }
}

/// The stage that last selected or reordered a result's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RowLineage {
    /// The rows are external, so only their count can be checked.
    Unknown,
    /// The stage being described. The engine resolves this to `ChosenBy`.
    New,
    /// The named instance, or part of an instance.
    ChosenBy(String),
}

/// How a result's rows map to those of the stage's inputs, which `torna lineage` follows.
/// It applies to the result's parts too, unless they declare their own.
#[derive(Clone, Debug, Default)]
pub enum RowMapping {
    #[default]
    Undeclared,
    /// Row N comes from row N of each of these inputs.
    Aligned(Vec<AlignedInput>),
    /// The stage records it with a [`LineageWriter`](crate::lineage::LineageWriter).
    Recorded,
    /// The result is a copy of the stage's first external dependency.
    CopiedDependency,
}

#[derive(Clone, Debug)]
pub struct AlignedInput {
    /// The input's [name](Input::get_name).
    pub name: String,
    /// The index of the one side of the result that it fills, or `None` for all sides.
    pub side: Option<usize>,
}

/// The layout of a result. A directory contains its parts; the parts of a file are its siblings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutputSchema {
    pub ty: Type,
    pub rows: RowLineage,
    /// Only the engine reads it, so it is not passed to consumers.
    #[serde(skip)]
    pub row_mapping: RowMapping,
    pub parts: IndexMap<String, OutputSchema>,
    /// Of a text: the tags, such as `<bt>`, that a `concat` upstream may have put before its lines.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Of a text: the instance and part that it was first read or generated as. Filters preserve
    /// it, so texts with equal origins are in the same language.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// What the producing kind declares for its consumers' validation, such as a model's architecture.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    properties: Map<String, Value>,
    #[serde(rename = "is_folder")]
    is_directory: bool,
    file_name: Option<String>,
}

impl OutputSchema {
    /// One file. As a part it has the part's name, unless [`Self::with_file_name`] sets another.
    pub fn file(ty: Type) -> Self {
        Self {
            ty,
            rows: RowLineage::Unknown,
            row_mapping: RowMapping::Undeclared,
            parts: IndexMap::new(),
            tags: Vec::new(),
            origin: None,
            properties: Map::new(),
            is_directory: false,
            file_name: None,
        }
    }

    /// A directory, which may contain any files besides its parts.
    pub fn directory(ty: Type) -> Self {
        Self { is_directory: true, ..Self::file(ty) }
    }

    pub fn text() -> Self {
        Self::file(Type::Text)
    }

    pub fn parallel() -> Self {
        Self::parallel_of(&Self::text(), &Self::text())
    }

    /// A directory that contains only the parts added to it.
    pub fn group() -> Self {
        Self::directory(Type::Group)
    }

    /// A parallel corpus if `input` is one, and otherwise a text, with the tags and origins of `input`.
    pub fn corpus_like<T>(input: &Input<T>) -> Self {
        let schema = input.get_schema();
        if input.is_parallel() {
            Self::parallel_of(&schema.parts["source"], &schema.parts["target"])
        } else {
            schema.copy_text_schema()
        }
    }

    /// A parallel corpus whose sides have the tags and origins of the texts `source` and `target`.
    pub fn parallel_of(source: &Self, target: &Self) -> Self {
        Self::directory(Type::Parallel)
            .with_part("source", source.copy_text_schema())
            .with_part("target", target.copy_text_schema())
    }

    fn copy_text_schema(&self) -> Self {
        Self { tags: self.tags.clone(), origin: self.origin.clone(), ..Self::text() }
    }

    /// Declares a property that consumers read with [`Self::get_property`]. It is in no key.
    pub fn with_property(mut self, name: &str, value: impl Serialize) -> Self {
        self.properties.insert(name.into(), json!(value));
        self
    }

    /// Returns `None` if the producer declared no property `name` of type `T`.
    pub fn get_property<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.properties.get(name)?).ok()
    }

    /// Declares that lines of one side may start with one of `tags`. A text has only side 0.
    pub fn add_tags(mut self, side_index: usize, tags: &[String]) -> Self {
        let side = if self.ty == Type::Parallel { &mut self.parts[side_index] } else { &mut self };
        side.tags.extend_from_slice(tags);
        side.tags.sort();
        side.tags.dedup();
        self
    }

    /// Sets the name on disk, such as `table.csv`.
    pub fn with_file_name(self, file_name: &str) -> Self {
        Self { file_name: Some(file_name.into()), ..self }
    }

    /// Adds a part, which has its parent's rows unless it sets its own.
    pub fn with_part(mut self, name: &str, schema: OutputSchema) -> Self {
        self.parts.insert(name.into(), schema);
        self
    }

    /// Line N of the result belongs with line N of `input`.
    pub fn with_rows_of<T>(self, input: &Input<T>) -> Self {
        let aligned = AlignedInput { name: input.get_name().into(), side: None };
        Self { rows: input.get_schema().rows.clone(), ..self }
            .with_row_mapping(RowMapping::Aligned(vec![aligned]))
    }

    /// This stage drops, adds or reorders rows.
    pub fn with_new_rows(self) -> Self {
        Self { rows: RowLineage::New, ..self }
    }

    /// As [`with_new_rows`](Self::with_new_rows), for a stage that records where each row came from.
    pub fn with_recorded_rows(self) -> Self {
        self.with_new_rows().with_row_mapping(RowMapping::Recorded)
    }

    pub fn with_row_mapping(self, row_mapping: RowMapping) -> Self {
        Self { row_mapping, ..self }
    }

    /// The schema of a result that is either this one or `other`: what is true of both.
    /// Returns `None` if their types or parts differ.
    pub fn merge_alternative(mut self, other: &Self) -> Option<Self> {
        let has_same_layout = (self.ty, self.is_directory, &self.file_name, self.parts.len())
            == (other.ty, other.is_directory, &other.file_name, other.parts.len());
        if !has_same_layout {
            return None;
        }
        let has_same_rows = self.rows == other.rows;
        for (name, part) in &mut self.parts {
            let inherits_rows = part.rows == self.rows;
            *part = part.clone().merge_alternative(other.parts.get(name)?)?;
            if inherits_rows && !has_same_rows {
                part.rows = RowLineage::Unknown;
            }
        }
        if !has_same_rows {
            self.rows = RowLineage::New;
        }
        self.row_mapping = RowMapping::Undeclared;
        self.origin.take_if(|origin| other.origin.as_ref() != Some(origin));
        self.properties.retain(|name, value| other.properties.get(name) == Some(value));
        self.tags.extend_from_slice(&other.tags);
        self.tags.sort();
        self.tags.dedup();
        Some(self)
    }

    /// Attributes new rows and new texts to the instance `owner`, and propagates rows to parts.
    pub fn resolve_row_lineage(&mut self, owner: &str) {
        if self.ty == Type::Text {
            self.origin.get_or_insert_with(|| owner.into());
        }
        if self.rows == RowLineage::New {
            self.rows = RowLineage::ChosenBy(owner.into());
        }
        for (name, part) in &mut self.parts {
            if part.rows == RowLineage::Unknown {
                part.rows = self.rows.clone();
            }
            part.resolve_row_lineage(&format!("{owner}.{name}"));
        }
    }

    /// Returns the schema of the nested part `parts`, and its path relative to the result's directory.
    pub fn locate_part<S: AsRef<str>>(&self, parts: &[S]) -> Option<(&OutputSchema, PathBuf)> {
        let root_name = if self.ty == Type::Text { "text" } else { "content" };
        let mut path = PathBuf::new();
        if !self.is_directory {
            path.push(self.file_name.as_deref().unwrap_or(root_name));
        }
        let mut schema = self;
        for name in parts {
            if !schema.is_directory {
                path.pop();
            }
            schema = schema.parts.get(name.as_ref())?;
            path.push(schema.file_name.as_deref().unwrap_or(name.as_ref()));
        }
        Some((schema, path))
    }

    /// The path of the result itself, when it is stored in `directory`.
    pub fn get_path_in(&self, directory: &Path) -> PathBuf {
        let (_, relative_path) = self.locate_part::<&str>(&[]).expect("a schema has a root");
        directory.join(relative_path).components().collect()
    }

    pub fn is_directory(&self) -> bool {
        self.is_directory
    }

    /// The part names that lead to the result itself and to each of its parts, parents first.
    pub fn list_part_routes(&self) -> Vec<Vec<&str>> {
        let nested_routes = self.parts.iter().flat_map(|(name, part)| {
            part.list_part_routes()
                .into_iter()
                .map(move |rest| [vec![name.as_str()], rest].concat())
        });
        std::iter::once(Vec::new()).chain(nested_routes).collect()
    }
}
