//! One stage instance as the report sees it: its state, its inputs, and its result if it has one.
//! This is the report's only contact with the graph and the cache.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use torna_cache::{Digest, Entry};
use torna_stage::{InputRole, OutputSchema, ReportSection, Type, WARNINGS_KEY};

use crate::executor::{CurveFiles, get_stage_state};
use crate::fingerprint::experiment::{Experiment, get_entry_path};
use crate::graph::{Edge, Instance, NodeIndex, stage_json};
use crate::tracking::bundle::is_free_of_text;

#[derive(Clone, Copy)]
pub struct InstanceView<'a> {
    experiment: &'a Experiment,
    node: NodeIndex,
    samples: Samples,
}

/// Whether the report may quote corpora and translations. If not, no section can open them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Samples {
    Shown,
    Hidden,
}

impl<'a> InstanceView<'a> {
    pub fn list(experiment: &'a Experiment, nodes: &[NodeIndex], samples: Samples) -> Vec<Self> {
        nodes.iter().map(|&node| Self { experiment, node, samples }).collect()
    }

    /// Whether the report may read this instance's part of type `part_type`.
    fn can_read(&self, part_type: Type) -> bool {
        self.samples == Samples::Shown
            || is_free_of_text(part_type)
            || (part_type == Type::Untyped && is_free_of_text(self.get_instance().shape.ty))
    }

    /// Those of `views` that have a result, and whose kind declares `section`.
    pub fn list_finished(views: &[Self], section: ReportSection) -> Vec<Self> {
        let is_selected = |view: &Self| view.get_section() == Some(section) && view.is_finished();
        views.iter().copied().filter(is_selected).collect()
    }

    fn get_instance(&self) -> &'a Instance {
        &self.experiment.graph[self.node]
    }

    fn get_entry(&self) -> Option<&'a Entry> {
        self.experiment.get_cache_status(self.node).entry().map(|entry| &**entry)
    }

    pub fn get_id(&self) -> &'a str {
        &self.get_instance().id
    }

    pub fn get_stage_name(&self) -> &'a str {
        self.get_id().split('@').next().unwrap_or_default()
    }

    pub fn get_kind_name(&self) -> &'static str {
        self.get_instance().kind().name
    }

    pub fn get_section(&self) -> Option<ReportSection> {
        self.get_instance().kind().report_section
    }

    pub fn list_part_names(&self) -> impl Iterator<Item = &'a String> + use<'a> {
        self.get_instance().shape.parts.keys()
    }

    /// The state's name and detail, as `torna status` prints them.
    pub fn get_state(&self) -> (&'static str, String) {
        get_stage_state(self.experiment, self.node)
    }

    pub fn locate_curve(&self) -> Option<CurveFiles> {
        CurveFiles::locate(self.experiment, self.node)
    }

    pub fn is_finished(&self) -> bool {
        self.get_entry().is_some()
    }

    /// The key of its result, and the seconds that it took to make.
    pub fn get_run_time(&self) -> Option<(Digest, f64)> {
        self.get_entry().map(|entry| (entry.manifest.key, entry.manifest.provenance.seconds))
    }

    pub fn get_metric(&self, name: &str) -> Option<&'a Value> {
        self.get_entry()?.manifest.provenance.metrics.get(name)
    }

    pub fn list_warnings(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let metadata = self.get_entry().map(|entry| &entry.manifest.provenance.facts);
        let warnings = metadata.and_then(|metadata| metadata.get(WARNINGS_KEY)?.as_array());
        warnings.into_iter().flatten().filter_map(Value::as_str)
    }

    /// Its parameters, with inputs that have names but no files.
    pub fn get_fields(&self) -> Value {
        let instance = self.get_instance();
        stage_json(&instance.variant, &instance.inputs, |_| PathBuf::new())
    }

    /// The path of its result, or of the part that `parts` lead to.
    pub fn get_path(&self, parts: &[&str]) -> Option<PathBuf> {
        let (part, _) = self.get_instance().shape.locate_part(parts)?;
        self.experiment.get_result_path(self.node, parts).filter(|_| self.can_read(part.ty))
    }

    /// Reads what the stage stored with `Context::record_detail`. If samples are hidden, that is
    /// only a model's details, and the counts of the lines that a filter dropped.
    pub fn read_detail<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let (entry, ty) = (self.get_entry()?, self.get_instance().shape.ty);
        if self.samples == Samples::Shown || matches!(ty, Type::Model | Type::LanguageModel) {
            return entry.detail(name);
        }
        let rules: Vec<Value> = entry.detail(name).filter(|_| name == "dropped")?;
        let remove_samples =
            |rule: &Value| json!({"rule": rule["rule"], "count": rule["count"], "samples": []});
        serde_json::from_value(rules.iter().map(remove_samples).collect()).ok()
    }

    pub fn read_json<T: DeserializeOwned>(&self, parts: &[&str]) -> Result<T> {
        let read = || -> Result<T> {
            let path = self.get_path(parts).context("it is missing")?;
            Ok(serde_json::from_slice(&std::fs::read(path)?)?)
        };
        read().with_context(|| format!("cannot read the result of `{}`", self.get_id()))
    }

    /// The rows of a CSV file in the directory that its result is stored in.
    pub fn read_csv<T: DeserializeOwned>(&self, file_name: &str) -> Result<Vec<T>> {
        let read = || -> Result<Vec<T>> {
            let path = self.get_entry().context("it is missing")?.output().join(file_name);
            Ok(csv::Reader::from_path(path)?.deserialize().collect::<Result<_, _>>()?)
        };
        read().with_context(|| format!("cannot read the {file_name} of `{}`", self.get_id()))
    }

    pub fn list_inputs(&self) -> impl Iterator<Item = InputView<'a>> + use<'a> {
        let (view, instance) = (*self, self.get_instance());
        let slots = instance.variant.slots.iter().zip(&instance.inputs);
        slots.flat_map(move |(slot, edges)| {
            edges.iter().map(move |edge| InputView {
                field: &slot.field,
                role: instance.variant.find_input_role(&slot.field),
                edge,
                producer: Self { node: edge.from, ..view },
            })
        })
    }

    /// The inputs that `field` refers to.
    pub fn find_inputs(&self, field: &str) -> impl Iterator<Item = InputView<'a>> {
        self.list_inputs().filter(move |input| input.field == field)
    }

    /// The first input that `field` refers to.
    pub fn find_input(&self, field: &str) -> Option<InputView<'a>> {
        self.list_inputs().find(|input| input.field == field)
    }
}

/// A result, or a part of one, that an instance reads.
#[derive(Clone, Copy)]
pub struct InputView<'a> {
    field: &'a str,
    pub role: Option<InputRole>,
    edge: &'a Edge,
    pub producer: InstanceView<'a>,
}

impl<'a> InputView<'a> {
    /// The instance and part, as a reference.
    pub fn get_name(&self) -> &'a str {
        &self.edge.name
    }

    pub fn get_schema(&self) -> &'a OutputSchema {
        &self.edge.shape
    }

    /// Itself if it is a corpus, and otherwise the corpora that its producer reads.
    pub fn list_corpora(self) -> Vec<Self> {
        if self.edge.is_corpus() {
            return vec![self];
        }
        self.producer.list_inputs().filter(|input| input.edge.is_corpus()).collect()
    }

    /// `None` if its producer has no result yet, or it is text and samples are hidden.
    pub fn get_path(&self) -> Option<PathBuf> {
        let entry =
            self.producer.get_entry().filter(|_| self.producer.can_read(self.edge.shape.ty))?;
        Some(get_entry_path(entry, &self.edge.within))
    }
}

/// An id without its `seed` axis, which the runs of one system then share.
pub fn strip_seed(id: &str) -> String {
    id.split('@').filter(|term| !term.starts_with("seed=")).collect::<Vec<_>>().join("@")
}
