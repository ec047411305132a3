//! A cache that version 0.1.0 wrote: it has no run records, and its keys included more.
//! Each test converts a new cache to that layout.

use std::fs;

use serde_json::{Value, json};
use torna_cache::{Cache, Digest, FileFilter};

use super::cache::RANDOM;
use super::gc::run_gc;
use super::records::list_run_ids;
use crate::project::Project;

type KeyFields = Vec<(String, String)>;

/// Rewrites the entry of `stage` as version 0.1.0 stored it, with `edit` applied to what its key hashes.
fn downgrade_entry(project: &Project, stage: &Value, edit: impl FnOnce(&mut KeyFields)) -> String {
    let directory = project.path(".torna/v1/store").join(stage["key"].as_str().unwrap());
    let mut manifest: Value =
        serde_json::from_str(&project.read(directory.join("manifest.json"))).unwrap();
    let mut fields: KeyFields =
        serde_json::from_value(manifest["provenance"]["recipe"].take()).unwrap();
    edit(&mut fields);
    let key =
        Digest::hash_parts("torna key 1", fields.iter().flat_map(|(name, value)| [name, value]));
    (manifest["key"], manifest["provenance"]["recipe"]) = (json!(key), json!(fields));
    manifest.as_object_mut().unwrap().remove("is_recorded").unwrap();
    fs::write(directory.join("manifest.json"), manifest.to_string()).unwrap();
    fs::remove_file(directory.join("details/fingerprint-v1.json")).unwrap();
    fs::rename(&directory, directory.with_file_name(key.to_string())).unwrap();
    key.to_string()
}

fn delete_all_runs(project: &Project) {
    for id in list_run_ids(project, &[]) {
        project.torna(&["runs", "delete", &id]).assert_exit_code(0);
    }
}

#[test]
fn a_result_or_checkpoint_keyed_with_a_written_default_is_still_found() {
    let project = Project::with_spec(
        "stages:\n  raw: {kind: read, text: a.txt}\n  both: {kind: concat, inputs: [raw, raw], weights: [1, 1.0], tags: ['', '']}",
    );
    let stage = project.write("a.txt", "a\n").run(&[]).stage("both");
    let key = downgrade_entry(&project, &stage, |fields| {
        fields.push(("tags".into(), r#"["",""]"#.into()));
        fields.push(("weights".into(), "[1.0,1.0]".into()));
    });
    assert_eq!(project.run(&[]).list_ids("cached"), ["both", "raw"]);
    assert_eq!(project.edit(", tags: ['', '']", "").run(&[]).stage("both")["key"], key);
    project.edit("[1, 1.0]", "[1, 2]");
    assert_eq!(project.plan(&[]).stage("both")["reason"], "weights: [1.0,1.0] -> [1.0,2.0]");
    assert_eq!(project.edit(", weights: [1, 2]", "").run(&[]).list_ids("cached"), ["both", "raw"]);

    fs::remove_dir_all(project.path(format!(".torna/v1/store/{key}"))).unwrap();
    project.write(&format!(".torna/v1/work/{key}/state/checkpoint"), "");
    assert!(project.plan(&[]).stage("both")["reason"].as_str().unwrap().contains("resumes"));
    assert_eq!(project.run(&[]).stage("both")["key"], key);
    assert_eq!(project.run(&[]).list_ids("cached"), ["both", "raw"]);
}

#[test]
fn a_directory_keyed_with_its_generated_files_is_still_found_after_they_change() {
    let project = Project::with_spec("stages:\n  tools: {kind: file, path: tools}");
    let stage =
        project.write("tools/a.py", "a").write("tools/.DS_Store", "1").run(&[]).stage("tools");
    let mut index = Cache::open(&project.path("unused")).unwrap().open_index();
    let digest =
        index.list_files(&project.path("tools"), FileFilter::All).unwrap().compute_digest();
    let key = downgrade_entry(&project, &stage, |fields| fields[1].1 = format!("#{digest}"));
    assert_ne!(stage["key"], key);
    for content in ["1", "2"] {
        let stage = project.write("tools/.DS_Store", content).run(&[]).stage("tools");
        assert_eq!((&stage["status"], &stage["key"]), (&json!("cached"), &json!(key)));
    }
}

#[test]
fn results_from_before_run_records_count_as_used() {
    let project = Project::with_spec(RANDOM);
    for stage in project.run(&[]).stages() {
        downgrade_entry(&project, &stage, |_| {});
    }
    project.run(&["--set", "n=2"]);
    delete_all_runs(&project);
    assert!(run_gc(&project, &["--unused"]).starts_with("removed 0 results"));

    // A project that shares the cache, and was renamed since.
    let cache = Cache::open(&project.path(".torna")).unwrap();
    cache.add_root(&project.path("old-name/results/experiment")).unwrap();
    let output = run_gc(&project, &["--max-size", "0"]);
    assert!(output.starts_with("removed 0 results") && output.contains("old-name"), "{output}");
    fs::remove_file(output.lines().last().unwrap().trim()).unwrap();
    assert!(run_gc(&project, &["--max-size", "0"]).starts_with("removed 2 results"));
}
