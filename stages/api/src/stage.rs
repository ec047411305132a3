//! The trait that makes a struct a stage kind.
//! The struct's fields are the parameters and inputs; its doc comments are the user's reference.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{Context, ExternalDependencies, Input, OutputSchema, RowLineage};

/// A kind of stage. Derive `Deserialize` and `JsonSchema`; the engine reads a spec against the schema.
///
/// - Unknown keys, wrong types, unknown enum values and `#[schemars(range(..), length(..))]` limits are
///   rejected at their location in the spec. For an open bound, use `#[schemars(extend("exclusiveMaximum" = 1))]`.
/// - A `#[serde(default)]` value stays out of the key, so adding an option moves no key. The field's type
///   must be `Serialize` for the schema to hold its default. Changing a default means raising `VERSION`.
/// - `#[schemars(extend("x-unkeyed" = true))]` keeps a field that can't change the result out of the key.
/// - [`Input`], [`InputSet`](crate::InputSet) and [`Gathered`](crate::Gathered) fields are the graph's edges, at any depth.
/// - Any `Vec` also takes a single value, as a list of one.
/// - `#[serde(flatten)]` structs, untagged enums, `Option` and `IndexMap` all work.
///
/// ```
/// use torna_stage::{Context, Input, OutputSchema, Stage, artifact::Text};
///
/// /// Turn a text into capitals.
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Shout {
///     /// The text to change.
///     input: Input<Text>,
/// }
///
/// impl Stage for Shout {
///     const KIND: &str = "shout";
///     const VERSION: u32 = 1;
///
///     fn get_output_schema(&self) -> OutputSchema {
///         OutputSchema::text().with_rows_of(&self.input)
///     }
///
///     fn run(&self, cx: &Context) -> anyhow::Result<()> {
///         let text = std::fs::read_to_string(self.input.get_path())?;
///         Ok(std::fs::write(cx.get_output_path(), text.to_uppercase())?)
///     }
/// }
/// ```
pub trait Stage: DeserializeOwned + JsonSchema + Send + Sync + 'static {
    /// What `kind:` calls it.
    const KIND: &str;
    /// Raised whenever the same parameters and inputs would give other bytes.
    const VERSION: u32;
    /// Where it runs and what it can use.
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Light;
    /// Whether its time goes to one call of [`Context::plan_shards`], which a cluster can then spread over jobs.
    const SHARDED: bool = false;
    /// What the report shows of it, besides its metrics and warnings.
    const REPORT_SECTION: Option<crate::ReportSection> = None;
    /// The parameters that give one value for each input of a list.
    const PER_INPUT_FIELDS: &[crate::PerInputField] = &[];
    /// The input fields that it trains on or selects on, so that a table can flag their lines.
    const INPUT_ROLES: &[(&str, crate::InputRole)] = &[];
    /// The field of inputs, one of which it returns unchanged. Where such an input is a file with
    /// parts beside it, the stage gets the directory of them all, and all are in the key.
    const PASSTHROUGH_FIELD: Option<&str> = None;

    /// The type and parts of the result. Inputs have their schemas here, but no files yet.
    fn get_output_schema(&self) -> OutputSchema;

    /// For a kind that runs a model only under some parameters: `Neural` then, and otherwise `Heavy`.
    fn get_resource_class(&self) -> ResourceClass {
        Self::RESOURCE_CLASS
    }

    /// Checks constraints that span fields, before any work. Inputs have their schemas here, but no files yet.
    fn validate(&self) -> Result<(), ValidationError> {
        Ok(())
    }

    /// The defaults that the schema can't hold because they depend on other fields: for each such field
    /// (a dotted path), the value that would apply if the spec left it out. A field that is written
    /// with that value stays out of the key. A path may be listed again with an equivalent value.
    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        Vec::new()
    }

    /// Downloads the remote dependencies that [`Stage::declare_dependencies`] needs. Only `torna run`
    /// calls it, before that method. It is the one method besides `run` that may use the network.
    fn fetch_dependencies(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Checks that the files and programs it needs exist, and declares them for the key. It is called only
    /// if a target needs the stage: before any work, and again after `run` to see that nothing changed.
    /// It must not read inputs' files, or use the network: see [`NotFetched`](crate::NotFetched).
    /// An error that is a [`ValidationError`] points at its field.
    fn declare_dependencies(&self, _dependencies: &mut ExternalDependencies) -> anyhow::Result<()> {
        Ok(())
    }

    /// Writes the result that [`Stage::get_output_schema`] declares.
    fn run(&self, cx: &Context) -> anyhow::Result<()>;
}

/// Where a kind runs, and which resources it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceClass {
    /// Runs inside `torna run`, counted as one thread. It may use rayon, whose pool all light stages share.
    Light,
    /// Waits for one other program: started by `torna run` itself, or submitted to a cluster.
    External,
    /// Runs in a worker process of its own, with rayon's pool set to [`Context::get_thread_count`].
    Heavy,
    /// As `Heavy`, and takes a GPU when there is one.
    Neural,
}

/// An error in a spec, with the field that it is reported at.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ValidationError {
    /// A field's name, or a dotted path such as `arch.heads` or `modes.1`.
    pub field: String,
    pub message: String,
    pub help: Option<String>,
}

impl ValidationError {
    pub fn new(field: impl Into<String>, message: impl Into<String>) -> Self {
        Self { field: field.into(), message: message.into(), help: None }
    }

    /// Adds what to do about it.
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Rejects two inputs whose rows were last chosen or reordered by different stages.
    pub fn check_aligned<A, B>(field: &str, a: &Input<A>, b: &Input<B>) -> Result<(), Self> {
        match (&a.get_schema().rows, &b.get_schema().rows) {
            (RowLineage::ChosenBy(by_a), RowLineage::ChosenBy(by_b)) if by_a != by_b => Err(Self::new(
                field,
                format!(
                    "`{}` and `{}` are not aligned: the rows of one were chosen by `{by_a}`, and of the other by `{by_b}`",
                    a.get_name(),
                    b.get_name()
                ),
            )
            .with_help("derive both from the same stage, so that line N of one belongs with line N of the other")),
            _ => Ok(()),
        }
    }
}
