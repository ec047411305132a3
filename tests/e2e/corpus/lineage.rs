//! `torna lineage`, backwards and forwards.

use std::fs;

use expect_test::expect;
use serde_json::Value;

use super::fixture::{CorpusProject, make_numbered_pairs};
use crate::project::{Project, SPEC};

#[track_caller]
fn run_lineage(project: &Project, args: &[&str]) -> String {
    project.torna(&[&["lineage", SPEC], args].concat()).assert_exit_code(0).stdout
}

/// `replace` stands for a translation: both declare that their rows are their input's.
fn create_back_translation_project() -> Project {
    let project = Project::with_spec(
        "grid: {tag: [bt]}
stages:
  raw: {kind: read, source: '*.es', target: '*.an'}
  unique: {kind: dedup, input: raw}
  directory: {kind: file, path: mono}
  mono: {kind: read, from: directory, csv: text.csv, columns: an}
  chosen: {kind: select, input: mono, min_words: 2}
  back: {kind: replace, input: chosen, rules: [{find: chen, with: gen}]}
  synthetic: {kind: pair, source: back, target: chosen}
  mixed: {kind: concat, inputs: [unique, synthetic], tags: ['', '<${tag}>']}
  script: {kind: command, inputs: {text: mixed.target}, outputs: [out], run: 'cp \"$text\" \"$out\"'}",
    );
    project.write("a.es", "uno\nuno\n").write("a.an", "I\nI\n");
    project.write("b.es", "dos\ntres\n").write("b.an", "II\nIII\n");
    project.write("mono/text.csv", "an\n\"sola\n\"\nbuena chen\n").run(&[]);
    project
}

#[test]
fn a_line_is_traced_back_to_its_file() {
    let project = create_back_translation_project();
    expect![[r#"
        mixed@tag=bt (concat) line 4
          | <bt> buena gen
          | buena chen
          synthetic (pair) line 1
            | buena gen
            | buena chen
            back (replace) line 1
              chosen (select) line 1
                | buena chen
                mono (read) line 2, from mono/text.csv:4
            chosen (select) line 1
              mono (read) line 2, from mono/text.csv:4
    "#]]
    .assert_eq(&run_lineage(&project, &["mixed", "--line", "4"]));
    // A renamed file reruns nothing, and is reported under its new name.
    for side in ["es", "an"] {
        fs::rename(project.path(format!("b.{side}")), project.path(format!("c.{side}"))).unwrap();
    }
    expect![[r#"
        mixed.target@tag=bt (concat) line 3
          | III
          unique.target (dedup) line 3
            raw.target (read) line 4, from c.an:2
    "#]]
    .assert_eq(&run_lineage(&project, &["mixed.target@tag=bt", "--line", "3"]));
    expect![[r#"
        script.out@tag=bt (command) line 1: this kind does not map its lines to those of its inputs
          | I
    "#]]
    .assert_eq(&run_lineage(&project, &["script.out", "--line", "1"]));
    let beyond = project.torna(&["lineage", SPEC, "mixed", "--line", "5"]);
    beyond.assert_exit_code(1).assert_stderr_contains(&["has 4 lines, so it has no line 5"]);
}

#[test]
fn a_text_is_traced_to_where_it_went_or_to_the_rule_that_dropped_it() {
    let project = create_back_translation_project();
    expect![[r#"
        raw.source (read) line 1, from a.es:1
          | uno
          | I
          unique.source (dedup) line 1
            mixed.source@tag=bt (concat) line 1

        raw.source (read) line 2, from a.es:2
          | uno
          | I
          unique.dropped.source (dedup) line 1: dropped by the rule `repeat`
    "#]]
    .assert_eq(&run_lineage(&project, &["--contains", "uno"]));
    expect![[r#"
        mono (read) line 1, from mono/text.csv:2
          | sola
          chosen (select): dropped by the rule `min_words`
    "#]]
    .assert_eq(&run_lineage(&project, &["--contains", "sola"]));
    expect![[r#"
        mono (read) line 2, from mono/text.csv:4
          | buena chen
          chosen (select) line 1
            back (replace) line 1
              synthetic.source (pair) line 1
                mixed.source@tag=bt (concat) line 4
            synthetic.target (pair) line 1
              mixed.target@tag=bt (concat) line 4
                script@tag=bt (command): reads it as `inputs.text`
    "#]]
    .assert_eq(&run_lineage(&project, &["--contains", "buena"]));
    let limited = project.torna(&["lineage", SPEC, "--contains", "I", "--limit", "1"]);
    limited.assert_exit_code(0).assert_stderr_contains(&["raise --limit"]);
    let absent = project.torna(&["lineage", SPEC, "--contains", "cuatro"]);
    absent.assert_exit_code(1).assert_stderr_contains(&["no stored line holds that text"]);
}

#[test]
fn every_word_of_a_reordered_line_comes_from_the_traced_lines() {
    fn collect_locations(step: &Value) -> Vec<String> {
        let own =
            step["locations"].as_array().unwrap().iter().map(|text| text.as_str().unwrap().into());
        own.chain(step["steps"].as_array().unwrap().iter().flat_map(collect_locations)).collect()
    }

    let project = CorpusProject::new(
        &make_numbered_pairs(20_000),
        &[
            "chosen: {kind: select, input: raw, pick: random, size: 9000}",
            "parts: {kind: split, input: chosen, valid: 0.3}",
            "mixed: {kind: concat, inputs: [parts.valid, parts.train], weights: [1.5, 0.7]}",
            "joined: {kind: join, input: mixed, order: random, max_lines: 4}",
            "phrases: {kind: cut, input: joined.source, max_words: 2}",
        ],
    );
    project.run(&[]);
    for reference in ["parts.valid.source", "mixed.source", "joined.source", "phrases"] {
        let lines = project.read_lines(reference);
        for index in [0, lines.len() / 3, lines.len() / 2, lines.len() - 1] {
            let json =
                run_lineage(&project, &[reference, "--line", &(index + 1).to_string(), "--json"]);
            let actual =
                collect_locations(&serde_json::from_str::<Value>(&json).unwrap()["traces"][0]);
            let locate_word =
                |word: &str| format!("raw.src:{}", word[1..].parse::<usize>().unwrap() + 1);
            let expected: Vec<_> = lines[index].split(' ').map(locate_word).collect();
            if reference == "phrases" {
                assert!(actual.windows(expected.len()).any(|window| window == expected), "{json}");
            } else {
                assert_eq!(actual, expected);
            }
        }
    }
    let group = project.torna(&["lineage", SPEC, "parts", "--line", "1"]);
    group.assert_exit_code(2).assert_stderr_contains(&["name a part: train, valid"]);
}

#[test]
fn a_result_stored_without_lineage_says_how_to_record_it() {
    let stages = ["unique: {kind: dedup, input: raw}", "out: {kind: join, input: unique}"];
    let project = CorpusProject::new(&make_numbered_pairs(2), &stages);
    let key = project.run(&[]).stage("unique")["key"].as_str().unwrap().to_owned();
    fs::remove_file(project.path(format!(".torna/v1/store/{key}/details/lineage-v1.json")))
        .unwrap();
    let traced = project.torna(&["lineage", SPEC, "out", "--line", "1"]);
    traced
        .assert_exit_code(1)
        .assert_stderr_contains(&["torna run experiment.yaml --force unique`"]);
    assert_eq!(project.run(&["--force", "unique"]).list_executed_ids(), ["unique"]);
    assert!(
        run_lineage(&project, &["out", "--line", "1"]).contains("from raw.src:2 and raw.tgt:2")
    );
}
