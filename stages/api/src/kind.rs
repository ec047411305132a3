//! A stage kind with its type erased, as the registry and the engine hold it.
//! `Kind::of::<MyStage>()` is the one line that adds a kind.

use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::{Context, ExternalDependencies, OutputSchema, ResourceClass, Stage, ValidationError};

#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    pub version: u32,
    pub resource_class: ResourceClass,
    pub sharded: bool,
    pub report_section: Option<crate::ReportSection>,
    pub per_input_fields: &'static [crate::PerInputField],
    pub input_roles: &'static [(&'static str, crate::InputRole)],
    pub passthrough_field: Option<&'static str>,
    /// The JSON schema of its fields.
    pub schema: fn() -> Value,
    /// Builds the stage from fields that were checked against the schema.
    pub configure: fn(&Value) -> serde_json::Result<Box<dyn DynStage>>,
}

impl Kind {
    pub fn of<S: Stage>() -> Self {
        Self {
            name: S::KIND,
            version: S::VERSION,
            resource_class: S::RESOURCE_CLASS,
            sharded: S::SHARDED,
            report_section: S::REPORT_SECTION,
            per_input_fields: S::PER_INPUT_FIELDS,
            input_roles: S::INPUT_ROLES,
            passthrough_field: S::PASSTHROUGH_FIELD,
            schema: generate_schema::<S>,
            configure: |fields| Ok(Box::new(S::deserialize(fields)?)),
        }
    }
}

/// The JSON schema of `T`, with no `$ref` in it.
pub fn generate_schema<T: schemars::JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// The methods of [`Stage`], on a stage whose fields are filled in.
pub trait DynStage: Send + Sync {
    fn build_output_schema(&self) -> OutputSchema;
    fn resolve_resource_class(&self) -> ResourceClass;
    fn validate(&self) -> Result<(), ValidationError>;
    fn list_defaults(&self) -> Vec<(&'static str, Value)>;
    fn fetch(&self) -> anyhow::Result<()>;
    fn collect_dependencies(&self) -> anyhow::Result<ExternalDependencies>;
    fn execute(&self, cx: &Context) -> anyhow::Result<()>;
}

impl<S: Stage> DynStage for S {
    fn build_output_schema(&self) -> OutputSchema {
        self.get_output_schema()
    }

    fn resolve_resource_class(&self) -> ResourceClass {
        self.get_resource_class()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        Stage::validate(self)
    }

    fn list_defaults(&self) -> Vec<(&'static str, Value)> {
        self.list_implied_defaults()
    }

    fn fetch(&self) -> anyhow::Result<()> {
        self.fetch_dependencies()
    }

    fn collect_dependencies(&self) -> anyhow::Result<ExternalDependencies> {
        let mut dependencies = ExternalDependencies::default();
        self.declare_dependencies(&mut dependencies)?;
        Ok(dependencies)
    }

    fn execute(&self, cx: &Context) -> anyhow::Result<()> {
        self.run(cx)
    }
}
