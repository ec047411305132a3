//! The spec as a bundle holds it: its files under one root, with `--set` written into them.
//! The files keep their text. A new top file includes them, and overrides what `--set` did.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use crate::graph::{Graph, stage_json};
use crate::spec::{Spec, SpecFile, normalize_path};
use crate::tracking::records::RunRecord;

/// Rewrites the spec of `record` for a bundle. Returns the absolute directory that its paths are now relative to.
pub fn resolve_spec(record: &mut RunRecord) -> Result<PathBuf> {
    let mut root = std::env::current_dir()?;
    for file in &mut record.files {
        file.path = normalize_path(&root.join(&file.path));
    }
    let contains_all =
        |directory: &Path| record.files.iter().all(|file| file.path.starts_with(directory));
    if !contains_all(&root) {
        let mut ancestors = record.files[0].path.ancestors().skip(1);
        root = ancestors.find(|directory| contains_all(directory)).unwrap_or(&root).into();
    }
    for file in &mut record.files {
        file.path = file.path.strip_prefix(&root)?.into();
    }
    let graph =
        record.load_graph(&[]).ok().filter(|graph| graph.spec.files.len() == record.files.len());
    ensure!(
        graph.is_some(),
        "the spec includes a file by its absolute path, which a bundle can't reproduce; make each `include` relative"
    );
    if let Some(graph) = graph.filter(|_| !record.flags.overrides.is_empty()) {
        let resolved = write_overrides(record, &graph.spec);
        // A relative path inside a var would start from the new file's directory.
        if resolved.load_graph(&[]).is_ok_and(|resolved| has_same_instances(&graph, &resolved)) {
            *record = resolved;
        }
    }
    record.spec = record.files[0].path.clone();
    Ok(root)
}

/// `record` with a top file in place of its `--set` flags. `spec` has those applied.
fn write_overrides(record: &RunRecord, spec: &Spec) -> RunRecord {
    let mut resolved = record.clone();
    let original = &mut resolved.files[0].path;
    let path = PathBuf::from(original.file_name().unwrap_or_default());
    if *original == path {
        original.set_extension("base.yaml");
    }
    let mut text = format!(
        "# The spec as it was run, with its --set flags applied.\ninclude: [{}]\n",
        json!(original)
    );
    let names = record
        .flags
        .overrides
        .keys()
        .filter_map(|path| path.split('.').next())
        .unique()
        .collect_vec();
    let vars = names.iter().filter_map(|&name| Some((name, spec.vars.get(name)?.1.format_yaml())));
    let axes =
        names.iter().filter_map(|&name| Some((name, spec.grid.axes.get(name)?.format_yaml())));
    for (section, entries) in [("vars", vars.collect_vec()), ("grid", axes.collect_vec())] {
        if !entries.is_empty() {
            let lines = entries.iter().map(|(name, value)| format!("  {name}: {value}\n"));
            text += &format!("{section}:\n{}", lines.format(""));
        }
    }
    // An including file inherits neither of these.
    text.extend(spec.grid.one_at_a_time.then_some("grid_mode: one_at_a_time\n"));
    text.extend(spec.targets.iter().map(|targets| format!("targets: {}\n", targets.format_yaml())));
    resolved.files.insert(0, SpecFile { path, text });
    resolved.flags.overrides.clear();
    resolved
}

fn has_same_instances(a: &Graph, b: &Graph) -> bool {
    let describe = |graph: &Graph| {
        let describe_node = |node| {
            let instance = &graph[node];
            (
                instance.id.clone(),
                stage_json(&instance.variant, &instance.inputs, |_| PathBuf::new()),
            )
        };
        graph.needed().into_iter().map(describe_node).collect_vec()
    };
    describe(a) == describe(b)
}
