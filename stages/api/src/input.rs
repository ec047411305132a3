//! Typed references from one stage to another's result.
//! A spec writes them as `STAGE.PART@AXIS=VALUE`; the engine hands the stage a resolved [`Link`].

use std::borrow::Cow;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{OutputSchema, Type};

/// What an [`Input`] accepts.
pub trait Artifact {
    /// An untyped file is taken as the first of these. Empty means anything, as it is.
    const ACCEPTS: &[Type];
}

/// The markers for `Input<T>`.
pub mod artifact {
    use super::{Artifact, Type};

    macro_rules! artifacts {
        ($($(#[$doc:meta])* $name:ident: [$($ty:ident),*];)*) => {$(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug)]
            pub enum $name {}
            impl Artifact for $name {
                const ACCEPTS: &[Type] = &[$(Type::$ty),*];
            }
        )*};
    }

    artifacts! {
        /// UTF-8 lines, each ended by LF. An untyped file is converted to that before the stage runs.
        Text: [Text];
        Parallel: [Parallel];
        /// A text or a parallel corpus.
        Corpus: [Text, Parallel];
        /// One number a line.
        Scores: [Scores, Text];
        Vocab: [Vocab];
        Model: [Model];
        LanguageModel: [LanguageModel];
        Nbest: [Nbest];
        Rescored: [Rescored];
        Weights: [Weights];
        /// Any file or directory, unconverted.
        Any: [];
    }
}

/// A reference as the engine resolved it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub shape: OutputSchema,
    pub path: PathBuf,
}

/// Another stage's result, or a part of it. Given a result of another type with exactly one part that
/// fits, it takes that part. In a `Vec`, a reference that gathers an axis adds its values in the grid's order.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Input<T> {
    link: Link,
    #[serde(skip)]
    artifact: PhantomData<fn() -> T>,
}

impl<T> Input<T> {
    /// The file or directory to read. It is set only in `run`.
    pub fn get_path(&self) -> &Path {
        &self.link.path
    }

    /// The instance and part, for messages. It is not in the key, so it must never reach the result.
    pub fn get_name(&self) -> &str {
        &self.link.name
    }

    pub fn get_schema(&self) -> &OutputSchema {
        &self.link.shape
    }

    pub fn is_parallel(&self) -> bool {
        self.link.shape.ty == Type::Parallel
    }

    /// The source and target files of a parallel corpus, or the one file of a text.
    pub fn get_side_paths(&self) -> Vec<PathBuf> {
        if self.is_parallel() {
            vec![self.get_source_path(), self.get_target_path()]
        } else {
            vec![self.get_path().into()]
        }
    }

    /// The tags that may start the lines of each side, for [`torna_text::split_tag`]. A stage whose
    /// result depends on them calls [`add_tags`](crate::ExternalDependencies::add_tags).
    pub fn get_side_tags(&self) -> Vec<&[String]> {
        let schema = &self.link.shape;
        if self.is_parallel() {
            ["source", "target"].map(|side| schema.parts[side].tags.as_slice()).into()
        } else {
            vec![&schema.tags]
        }
    }

    /// The source file of a parallel corpus.
    pub fn get_source_path(&self) -> PathBuf {
        self.get_path().join("source")
    }

    /// The target file of a parallel corpus.
    pub fn get_target_path(&self) -> PathBuf {
        self.get_path().join("target")
    }
}

/// One or more inputs whose order has no effect, such as an ensemble. They arrive ordered by content,
/// so reordering the list or the grid reruns nothing.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent, bound = "")]
pub struct InputSet<T>(Vec<Input<T>>);

impl<T> Deref for InputSet<T> {
    type Target = [Input<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// One or more inputs with the labels that a table gives them, which are therefore in the key. A spec writes
/// a reference, a list of them, or a mapping of labels to them. Members come in the order written, each gather
/// in the grid's order, so the first is the baseline. `--only` narrows these gathers and no others.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Gathered<T>(Vec<Member<T>>);

impl<T> Deref for Gathered<T> {
    type Target = [Member<T>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(bound = "")]
pub struct Member<T> {
    /// Its key in a mapping, its stage's name in a list of several, or nothing for a lone reference.
    pub label: Option<String>,
    /// The value of each gathered axis, in the grid's order.
    pub axes: IndexMap<String, String>,
    pub input: Input<T>,
}

macro_rules! reference_schema {
    ($name:ident, $schema:literal, $json_type:tt) => {
        impl<T: Artifact> JsonSchema for $name<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                format!("{}{:?}", stringify!($name), T::ACCEPTS).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": $json_type, "x-reference": $schema, "x-accepts": T::ACCEPTS})
            }
        }
    };
}

reference_schema!(Input, "one", "string");
reference_schema!(InputSet, "set", ["string", "array"]);
reference_schema!(Gathered, "labelled", ["string", "array", "object"]);
