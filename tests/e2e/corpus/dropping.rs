//! Which rows the filters keep by rank or recency, and the part `dropped` that holds the rest.

use std::fs;

use super::fixture::{CorpusProject, make_numbered_pairs};
use crate::project::SPEC;

#[test]
fn dedup_can_keep_the_last_occurrence_and_counts_conflicts() {
    let pairs = [("a", "wrong"), ("b", "B"), ("a", "right"), ("c", "C"), ("b", "B")];
    let project = CorpusProject::new(&pairs, &["out: {kind: dedup, input: raw, by: source}"]);
    assert_eq!(project.assert_output(&[("a", "wrong"), ("b", "B"), ("c", "C")])["conflicts"], 1);
    project.edit("by: source", "by: source, keep: last");
    assert_eq!(project.assert_output(&[("a", "right"), ("c", "C"), ("b", "B")])["conflicts"], 1);
    project.assert_pairs("out.dropped", &[("a", "wrong"), ("b", "B")]);
    project.edit("by: source, ", "");
    project.assert_output(&[("a", "wrong"), ("a", "right"), ("c", "C"), ("b", "B")]);
}

fn create_scored_project(fields: &str) -> CorpusProject {
    let threshold = format!("out: {{kind: threshold, input: raw, scores: scores, {fields}}}");
    let project = CorpusProject::new(
        &make_numbered_pairs(6),
        &["scores: {kind: file, path: scores}", &threshold],
    );
    project.write("scores", "0.5\n0.9\n0\n0.5\n1\n0.5\n");
    project
}

#[test]
fn threshold_keeps_the_highest_scores_in_their_order() {
    let project = create_scored_project("top_fraction: 0.5");
    let metrics = project.assert_output(&[("s0", "t0"), ("s1", "t1"), ("s4", "t4")]);
    assert_eq!(metrics["min_kept_score"], 0.5);
    project.edit("top_fraction: 0.5", "top_count: 3, max: 0.95");
    project.assert_output(&[("s0", "t0"), ("s1", "t1"), ("s3", "t3")]);
    assert_eq!(project.read_lines("out.dropped.rule"), ["top_count", "max", "top_count"]);
    assert_eq!(
        project.edit("top_count: 3", "top_count: 9").run(&[]).stage("out")["metrics"]["kept"],
        5
    );
    project.edit("top_count: 9, max: 0.95", "top_fraction: 0.01");
    project.assert_output(&[("s4", "t4")]);
    for fields in ["top_fraction: 0", "top_fraction: 50", "top_fraction: 0.5, top_count: 1"] {
        create_scored_project(fields).assert_spec_rejected(&[], &["top_fraction"]);
    }
}

#[test]
fn the_report_shows_sample_pairs_from_each_band_of_scores() {
    let project = create_scored_project("top_count: 2");
    project.run(&[]);
    project.torna(&["report", SPEC]).assert_exit_code(0);
    let page = project.read("results/experiment/report.html");
    assert!(page.contains("kept from 0.9"));
    let table =
        page.split_once("this band or higher").unwrap().1.split_once("</section>").unwrap().0;
    let cells = table.split("</td>").map(|cell| cell.rsplit_once('>').unwrap().1);
    let cells: Vec<_> = cells.map(str::trim).filter(|cell| !cell.is_empty()).collect();
    assert_eq!(
        cells.join(" "),
        "0.90 to 1.00 2 33.3% 1.000 5 s4 t4 0.900 2 s1 t1 \
         0.50 to 0.60 3 83.3% 0.500 1 s0 t0 0.500 4 s3 t3 0.500 6 s5 t5 \
         0.00 to 0.10 1 100.0% 0.000 3 s2 t2"
    );
}

#[test]
fn what_a_filter_drops_is_in_no_key_but_that_of_its_readers() {
    let project = CorpusProject::new(
        &[("a", "A"), ("", "B")],
        &[
            "clean: {kind: ratio_filter, input: raw}",
            "kept: {kind: concat, inputs: clean}",
            "rest: {kind: concat, inputs: clean.dropped}",
            "texts: {kind: dedup, input: raw.target, against: clean}",
            "table: {kind: command, inputs: {pairs: clean}, outputs: [out], run: 'paste \"$pairs\"/* > \"$out\"'}",
        ],
    );
    project.run(&[]);
    project.assert_pairs("rest", &[("", "B")]);
    assert_eq!(project.read_lines("table.out"), ["a\tA"]);
    assert_eq!(project.read_lines("texts.dropped"), ["A"]);
    assert_eq!(project.read_lines("texts.dropped.rule"), ["overlap"]);
    let rerun = project.write_pairs(&[("a", "A"), ("", "C")]).run(&[]);
    assert_eq!(rerun.list_executed_ids(), ["clean", "raw", "rest", "texts"]);
}

#[test]
fn a_result_stored_without_dropped_is_rebuilt_only_if_that_is_read() {
    let project = CorpusProject::new(
        &[("a", "A"), ("a", "A")],
        &["unique: {kind: dedup, input: raw}", "out: {kind: concat, inputs: unique}"],
    );
    let key = project.run(&[]).stage("unique")["key"].as_str().unwrap().to_owned();
    let entry = project.path(".torna/v1/store").join(key);
    let mut manifest: serde_json::Value =
        serde_json::from_str(&project.read(entry.join("manifest.json"))).unwrap();
    let files = manifest["files"].as_array_mut().unwrap();
    files.retain(|file| !file["file"]["path"].as_str().unwrap().starts_with(".torna-auxiliary"));
    fs::write(entry.join("manifest.json"), manifest.to_string()).unwrap();
    fs::remove_dir_all(entry.join("out/.torna-auxiliary")).unwrap();

    assert_eq!(project.run(&[]).list_executed_ids(), [""; 0]);
    let path = project.torna(&["path", SPEC, "unique.dropped"]);
    path.assert_exit_code(1).assert_stderr_contains(&["--force unique"]);
    project.edit("  out:", "  rest: {kind: concat, inputs: unique.dropped}\n  out:");
    assert_eq!(
        project.plan(&[]).stage("unique")["reason"],
        "an earlier release stored it without `unique.dropped`"
    );
    assert_eq!(project.run(&[]).list_executed_ids(), ["rest", "unique"]);
    project.assert_pairs("rest", &[("a", "A")]);
}
