//! The files, programs and versions that an instance uses from outside the graph.
//! A stage declares them, and this module hashes their content for its key.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use torna_cache::{Cache, FileFilter, Index, Listing};
use torna_stage::{Dependency, NotFetched, OutputSchema, RowLineage, ValidationError};

use crate::graph::{Graph, Instance, NodeIndex, Variant};
use crate::spec::SpecResult;

#[derive(Clone, Serialize, Deserialize)]
pub struct ResolvedDependency {
    pub label: String,
    pub dependency: Dependency,
    /// Its files at the time of hashing.
    pub listing: Listing,
}

#[derive(Clone)]
pub enum Resolution {
    Resolved(Rc<[ResolvedDependency]>),
    /// This remote dependency has no local copy, so the instance has no key yet.
    NotFetched(String),
}

/// All that a stage's declarations can depend on: its parameters, and its inputs' schemas as JSON.
pub type ConfigurationId = (*const Variant, String);

pub fn get_configuration_id(instance: &Instance) -> ConfigurationId {
    // Row lineage names an instance, so including it would make every id unique.
    fn clear_lineage(schema: &mut OutputSchema) {
        schema.rows = RowLineage::Unknown;
        schema.parts.values_mut().for_each(clear_lineage);
    }
    let mut schemas: Vec<_> =
        instance.inputs.iter().flatten().map(|edge| edge.shape.clone()).collect();
    schemas.iter_mut().for_each(clear_lineage);
    (Rc::as_ptr(&instance.variant), serde_json::to_string(&schemas).expect("a schema is JSON"))
}

/// Converts the error of a stage's method to one at a field, which may be the stage as a whole.
pub fn convert_to_validation_error(error: anyhow::Error) -> ValidationError {
    error.downcast().unwrap_or_else(|error| ValidationError::new("", format!("{error:#}")))
}

/// Collects each configuration's dependencies once, and lists each path once.
#[derive(Default)]
pub struct DependencyResolver {
    by_node: HashMap<NodeIndex, SpecResult<Resolution>>,
    by_configuration: HashMap<ConfigurationId, SpecResult<Resolution>>,
    by_path: HashMap<(PathBuf, FileFilter), Listing>,
}

impl DependencyResolver {
    pub fn resolve_node(
        &mut self,
        graph: &Graph,
        node: NodeIndex,
        cache: &Cache,
        index: &mut Index,
    ) -> SpecResult<Resolution> {
        if !self.by_node.contains_key(&node) {
            let id = get_configuration_id(&graph[node]);
            let resolution = self.by_configuration.get(&id).cloned().unwrap_or_else(|| {
                let resolution = self.resolve_instance(&graph[node], cache, index);
                resolution.map_err(|error| graph.locate_error(node, &error))
            });
            self.by_configuration.insert(id, resolution.clone());
            self.by_node.insert(node, resolution);
        }
        self.by_node[&node].clone()
    }

    fn resolve_instance(
        &mut self,
        instance: &Instance,
        cache: &Cache,
        index: &mut Index,
    ) -> Result<Resolution, ValidationError> {
        let declared = match instance.stage.collect_dependencies() {
            Ok(declared) => declared.dependencies,
            Err(error) => {
                let name = error.downcast_ref::<NotFetched>().map(|NotFetched(name)| name.clone());
                return name
                    .map(Resolution::NotFetched)
                    .ok_or_else(|| convert_to_validation_error(error));
            }
        };
        let resolve = |(label, dependency): (String, Dependency)| {
            let listing = match &dependency {
                Dependency::Value(_) => Listing::default(),
                Dependency::Content(path) => self
                    .list_path(path, FileFilter::Tracked, cache, index)
                    .map_err(|error| ValidationError::new(&label, format!("{error:#}")))?,
            };
            Ok(ResolvedDependency { label, dependency, listing })
        };
        declared.into_iter().map(resolve).collect::<Result<_, _>>().map(Resolution::Resolved)
    }

    pub fn list_path(
        &mut self,
        path: &Path,
        filter: FileFilter,
        cache: &Cache,
        index: &mut Index,
    ) -> anyhow::Result<Listing> {
        let id = (path.to_owned(), filter);
        if !self.by_path.contains_key(&id) {
            let contains_cache =
                path.is_dir() && cache.get_root().starts_with(path.canonicalize()?);
            anyhow::ensure!(
                !contains_cache,
                "{} holds the cache itself; name a directory inside it instead",
                path.display()
            );
            self.by_path.insert(id.clone(), index.list_files(path, filter)?);
        }
        Ok(self.by_path[&id].clone())
    }
}
