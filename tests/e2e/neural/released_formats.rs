//! What commit 28ccb0f stored still opens, and a seed still gives what it gave there.
//! Floating-point results are compared within a tolerance, since they differ between instruction sets.

use std::fs::{self, File};

use safetensors::SafeTensors;

use super::{copy_model, run_translate};
use crate::project::{Project, get_repository_root};

/// The project in `released/`, with its cache extracted.
fn open_released_project() -> Project {
    let project = Project::new();
    torna_cache::copy_tree(
        &get_repository_root().join("tests/e2e/neural/released"),
        &project.path(""),
    )
    .unwrap();
    let mut archive = zip::ZipArchive::new(File::open(project.path("cache.zip")).unwrap()).unwrap();
    archive.extract(project.path(".torna")).unwrap();
    project
}

/// The result file `file_name` of the released stage whose key hashed the name and value `key_field`.
fn read_released_file(project: &Project, key_field: (&str, &str), file_name: &str) -> Vec<u8> {
    let entries = fs::read_dir(project.path(".torna/v1/store")).unwrap();
    let field = serde_json::json!(key_field);
    let entry = entries.map(|entry| entry.unwrap().path()).find(|entry| {
        let manifest: serde_json::Value =
            serde_json::from_str(&project.read(entry.join("manifest.json"))).unwrap();
        manifest["provenance"]["recipe"].as_array().unwrap().contains(&field)
    });
    fs::read(entry.unwrap().join("out").join(file_name)).unwrap()
}

#[track_caller]
fn assert_all_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "at {index}: {actual} is not {expected}");
    }
}

#[test]
fn released_cache_model_checkpoint_and_nbest_list_still_open() {
    let project = open_released_project();
    let rescored = read_released_file(&project, ("kind", "rescore v1"), "nbest.jsonl");
    let weights = read_released_file(&project, ("kind", "tune v1"), "weights.json");
    let run = project.run(&["model", "tuned_model", "lm", "unfinished"]);
    let run = run.assert_stderr_contains(&["resumed at step"]);
    for stage in ["model", "tuned_model", "lm"] {
        assert_eq!(run.stage(stage)["status"], "cached", "{stage}");
    }
    assert_eq!(run.stage("unfinished")["metrics"]["steps"], 200);

    let (sources, targets) = (project.read("pairs.src"), project.read("pairs.tgt"));
    for model in ["results/experiment/model", "results/experiment/unfinished"] {
        let run = run_translate(&project, model, sources.replace(' ', "\u{a0}"), &[]);
        assert_eq!(run.assert_exit_code(0).stdout, targets, "{model}");
    }

    project.write("rescored.jsonl", rescored).write("weights.json", weights).edit(
        "  reranked: {kind: rerank, input: rescored, weights: weights}",
        "  list: {kind: file, path: rescored.jsonl}
  tuned_weights: {kind: file, path: weights.json}
  reranked: {kind: rerank, input: list, weights: tuned_weights}",
    );
    project.run(&["reranked"]);
    assert_eq!(project.read_result("reranked"), targets);
}

#[test]
fn model_metadata_moves_no_key_of_a_fine_tuned_model() {
    let project = open_released_project();
    project.run(&["model", "untrained"]);
    project.run(&["untrained", "--force", "untrained"]);
    copy_model(&project, "untrained", "new");
    copy_model(&project, "model", "copy");
    project.write("copy/torna-metadata.json", project.read("new/torna-metadata.json"));
    project
        .edit("init: model", "init: copy")
        .edit("stages:", "stages:\n  copy: {kind: file, path: copy}");
    assert_eq!(project.run(&["tuned_model"]).stage("tuned_model")["status"], "cached");
}

#[test]
fn seeds_give_the_released_initial_weights_batch_order_and_samples() {
    let project = open_released_project();
    let [weights, curve] = ["model.safetensors", "curve.csv"]
        .map(|name| read_released_file(&project, ("seed", "7"), name));
    let samples = read_released_file(&project, ("sampling.seed", "3"), "text");
    project.run(&["untrained", "sampled", "--force", "untrained", "--force", "sampled"]);
    let read_new_file = |name| fs::read(project.get_result_path("untrained").join(name)).unwrap();

    let parse_weights = |bytes: &[u8]| -> Vec<f32> {
        let mut tensors = SafeTensors::deserialize(bytes).unwrap().tensors();
        tensors.sort_by(|a, b| a.0.cmp(&b.0));
        let values = tensors.iter().flat_map(|(_, tensor)| tensor.data().as_chunks().0);
        values.map(|&bytes| f32::from_le_bytes(bytes)).collect()
    };
    assert_all_close(
        &parse_weights(&read_new_file("model.safetensors")),
        &parse_weights(&weights),
        1e-6,
    );

    let parse_losses = |csv: &[u8]| -> Vec<f32> {
        let rows = str::from_utf8(csv).unwrap().lines().skip(1);
        rows.map(|row| row.split(',').nth(1).unwrap().parse().unwrap()).collect()
    };
    assert_eq!(parse_losses(&curve).len(), 30);
    assert_all_close(&parse_losses(&read_new_file("curve.csv")), &parse_losses(&curve), 1e-3);
    assert_eq!(project.read_result("sampled"), str::from_utf8(&samples).unwrap());
}
