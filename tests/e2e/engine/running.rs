//! `torna run`: what runs, in what order, and what a failure stops.
//! The stages are commands, so these tests are about the engine alone.

use std::fs;

use crate::project::{Project, SPEC, create_gated_command};

const CHAIN: &str = r#"
stages:
  words: {kind: file, path: words.txt}
  upper: {kind: command, inputs: {text: words}, outputs: [out], run: 'tr a-z A-Z < "$text" > "$out"'}
  count: {kind: command, inputs: {text: upper.out}, outputs: [out], run: 'wc -l < "$text" > "$out"'}
"#;

#[test]
fn a_second_run_does_nothing() {
    let project = Project::with_spec(CHAIN);
    project.write("words.txt", "a\nb\n");
    assert_eq!(project.run(&[]).list_executed_ids(), ["count", "upper", "words"]);
    assert_eq!(project.read_result("upper.out"), "A\nB\n");
    assert_eq!(project.read("results/experiment/upper/out"), "A\nB\n");
    assert_eq!(project.run(&[]).list_ids("cached"), ["count", "upper", "words"]);
    project.torna(&["run", SPEC]).assert_exit_code(0).assert_stderr_contains(&["3 cached"]);
}

fn run_chain() -> Project {
    let project = Project::with_spec(CHAIN);
    project.write("words.txt", "a\nb\n").run(&[]);
    project
}

#[test]
fn json_lists_id_kind_status_seconds_and_metrics() {
    let project = Project::with_spec("stages:\n  words: {kind: read, text: words.txt}");
    let words = project.write("words.txt", "a\nb\n").run(&[]).stage("words");
    assert_eq!(
        (&words["kind"], &words["status"], &words["metrics"]["kept"]),
        (&"read".into(), &"ran".into(), &2.into())
    );
    assert!(words["seconds"].as_f64().unwrap() > 0.0);
    assert_eq!(project.run(&[]).stage("words")["metrics"], words["metrics"]);
}

#[test]
fn a_rerun_that_gives_the_same_bytes_stops_there() {
    let project = run_chain();
    assert_eq!(
        project.write("words.txt", "A\nb\n").run(&[]).list_executed_ids(),
        ["upper", "words"]
    );
    assert_eq!(project.read("results/experiment/count/out").trim(), "2");
}

#[test]
fn a_failure_stops_only_what_depends_on_it() {
    let project = Project::with_spec(
        r#"
grid: {code: [0, 3]}
stages:
  first: {kind: command, env: {code: "${code}"}, outputs: [out], run: 'echo half > "$out"; echo "oh no" >&2; exit $code'}
  second: {kind: command, inputs: {first: first.out}, outputs: [out], run: 'cp "$first" "$out"'}
"#,
    );
    let run = project.try_run(&["--threads", "1"]).assert_exit_code(1).assert_stderr_contains(&[
        "first@code=3 failed",
        "exit status: 3",
        "| oh no",
    ]);
    assert_eq!(run.list_executed_ids(), ["first@code=0", "second@code=0"]);
    assert_eq!(
        (run.list_ids("failed"), run.list_ids("skipped")),
        (vec!["first@code=3".into()], vec!["second@code=3".into()])
    );
    project
        .torna(&["path", SPEC, "first@code=3"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["no current result"]);
    assert_eq!(project.try_run(&[]).assert_exit_code(1).list_ids("cached").len(), 2);
}

#[test]
fn instances_with_equal_keys_run_once() {
    let project = Project::with_spec(
        r#"
grid:
  size: {small: {n: 1}, tiny: {n: 1}, big: {n: 2}}
stages:
  s: {kind: command, env: {n: "${size.n}"}, pass_env: [PROJECT], outputs: [out], run: 'echo $n >> "$PROJECT/runs"; echo $n > "$out"'}
"#,
    );
    let run = project.run(&[]);
    assert_eq!(
        (run.list_executed_ids().len(), run.list_ids("cached")),
        (2, vec!["s@size=tiny".into()])
    );
    assert_eq!(project.read("runs").lines().count(), 2);
    assert_eq!(project.read("results/experiment/s@size=tiny/out"), "1\n");
}

/// Four scripts that each record how many of them are running.
fn measure_max_concurrency(resources: &str, threads: &str) -> usize {
    let project = Project::with_spec(&format!(
        r#"
grid: {{n: [1, 2, 3, 4]}}
stages:
  s:
    kind: command
    env: {{n: "${{n}}"}}
    pass_env: [PROJECT]
    resources: {resources}
    run: cd "$PROJECT"; touch running-$n; sleep 0.4; echo running-* | wc -w >> counts; rm running-$n
"#
    ));
    project.run(&["--threads", threads]);
    project.read("counts").lines().map(|count| count.trim().parse().unwrap()).max().unwrap()
}

#[test]
fn stages_run_side_by_side_within_the_thread_budget() {
    assert_eq!(measure_max_concurrency("{}", "3"), 3);
    assert_eq!(measure_max_concurrency("{threads: 2}", "5"), 2);
    assert_eq!(measure_max_concurrency("{threads: 64}", "2"), 1);
}

#[test]
fn each_stage_gets_a_gpu_of_its_own() {
    let mut project = Project::with_spec(
        r#"
grid: {n: [1, 2, 3, 4]}
stages:
  s:
    kind: command
    env: {n: "${n}"}
    pass_env: [PROJECT]
    resources: {gpus: 1}
    run: cd "$PROJECT"; mkdir held-$CUDA_VISIBLE_DEVICES; echo $CUDA_VISIBLE_DEVICES >> used; sleep 0.2; rmdir held-$CUDA_VISIBLE_DEVICES
"#,
    );
    project.env("CUDA_VISIBLE_DEVICES", "3,5");
    project.run(&["--threads", "4"]);
    let used = project.read("used");
    assert_eq!(used.lines().collect::<std::collections::BTreeSet<_>>(), ["3", "5"].into());
}

#[test]
fn asking_for_a_gpu_that_is_not_there_is_refused() {
    let mut project = Project::with_spec(CHAIN);
    project.env("CUDA_VISIBLE_DEVICES", "");
    project.write("words.txt", "").assert_spec_rejected(&["--device", "cuda"], &["--device cuda"]);
}

#[test]
fn two_terminals_build_a_shared_parent_once() {
    let parent = create_gated_command("parent", r#"echo shared > "$out""#);
    let project = Project::with_spec(&format!(
        r#"
stages:
  parent: {{{parent}}}
  left: {{kind: command, inputs: {{p: parent.out}}, outputs: [out], run: 'cat "$p" "$p" > "$out"'}}
  right: {{kind: command, inputs: {{p: parent.out}}, outputs: [out], run: 'cat "$p" > "$out"'}}
"#
    ));
    let mut left = project.start_run(&["left"]);
    left.wait_until("the parent starts", || project.path("parent.started").exists());
    let mut right = project.start_run(&["right"]);
    right.wait_for("another run is making it");
    project.write("parent.go", "");
    assert_eq!(left.wait().assert_exit_code(0).list_executed_ids(), ["left", "parent"]);
    assert_eq!(right.wait().assert_exit_code(0).list_executed_ids(), ["right"]);
    assert_eq!(project.read("parent.started").lines().count(), 1);
    assert_eq!(
        project.read("results/experiment/left/out") + &project.read("results/experiment/right/out"),
        "shared\n".repeat(3)
    );
}

#[test]
fn force_redoes_a_stage_and_what_its_new_output_affects() {
    let project = run_chain();
    assert_eq!(project.run(&["--force", "upper"]).list_executed_ids(), ["upper"]);
    project.edit("tr a-z A-Z < \"$text\"", "echo $RANDOM$RANDOM$$").run(&[]);
    let before = project.read_result("upper.out");
    assert_eq!(project.run(&["--force", "upper"]).list_executed_ids(), ["count", "upper"]);
    assert_ne!(project.read_result("upper.out"), before);
    assert!(project.run(&[]).list_executed_ids().is_empty());
}

fn list_links(project: &Project) -> Vec<String> {
    let directory = fs::read_dir(project.path("results/experiment")).unwrap();
    itertools::sorted(directory.map(|link| link.unwrap().file_name().into_string().unwrap()))
        .collect()
}

#[test]
fn links_are_dropped_when_they_are_no_longer_current() {
    let project = run_chain();
    project.write("results/experiment/notes.txt", "mine").run(&["words"]);
    assert_eq!(list_links(&project), ["count", "notes.txt", "upper", "words"]);
    project.write("words.txt", "A\nB\n").run(&["upper"]);
    assert_eq!(
        list_links(&project),
        ["count", "notes.txt", "upper", "words"],
        "`count` is current again"
    );
    project.write("words.txt", "c\n").run(&["words"]);
    assert_eq!(list_links(&project), ["notes.txt", "words"]);
    project.edit("words: ", "text: ").edit("text: words", "text: text").run(&["text"]);
    assert_eq!(list_links(&project), ["notes.txt", "text"]);
}

#[test]
fn an_axis_value_with_a_slash_stays_inside_the_results_directory() {
    let project = Project::with_spec(
        "grid: {f: [../a/b]}\nstages:\n  s: {kind: command, env: {f: '${f}'}, run: 'true'}",
    );
    assert_eq!(project.run(&[]).list_executed_ids(), ["s@f=../a/b"]);
    assert_eq!(list_links(&project), ["s@f=..%2Fa%2Fb"]);
}

#[test]
fn only_what_a_target_needs_is_run_or_checked() {
    let project = Project::with_spec(&format!(
        "{CHAIN}  missing: {{kind: file, path: nowhere}}\ntargets: [upper]"
    ));
    assert_eq!(project.write("words.txt", "a\n").run(&[]).list_executed_ids(), ["upper", "words"]);
    assert_eq!(project.run(&["count"]).list_executed_ids(), ["count"]);
    project.try_run(&["missing"]).assert_exit_code(2).assert_stderr_contains(&["nowhere"]);
}

#[test]
fn stored_warnings_are_shown_for_cached_stages_and_in_json() {
    let project = run_chain();
    let stage = project.run(&[]).stage("upper");
    assert_eq!(stage["warnings"], serde_json::json!([]));
    let path = format!(".torna/v1/store/{}/manifest.json", stage["key"].as_str().unwrap());
    let mut manifest: serde_json::Value = serde_json::from_str(&project.read(&path)).unwrap();
    manifest["provenance"]["facts"][torna_stage::WARNINGS_KEY] = ["3 lines looped"].into();
    project.write(&path, manifest.to_string());

    let run = project.run(&[]).assert_stderr_contains(&["warning: upper: 3 lines looped"]);
    assert_eq!(run.stage("upper")["warnings"], serde_json::json!(["3 lines looped"]));
}
