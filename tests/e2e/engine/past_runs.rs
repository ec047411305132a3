//! What run records give back: `torna diff`, `--run`, scores in `torna runs`, and the report's provenance.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::records::{list_run_ids, list_runs};
use crate::project::{Project, SPEC, create_gated_command};

const REFERENCE: &str = "a b c d e f g h\n";

/// `output` keeps the first `length` words, so BLEU is 100 times the brevity penalty.
fn create_project() -> Project {
    let project = Project::with_spec(
        r#"
include: [shared/data.yaml]
vars: {length: 4}
stages:
  output: {kind: command, inputs: {text: test}, env: {n: "${length}"}, outputs: [out], run: 'echo "kept $n"; cut -d " " -f "1-$n" "$text" > "$out"'}
  score: {kind: score, input: output.out, reference: test, metrics: [bleu, ter]}
"#,
    );
    project.write("shared/data.yaml", "stages:\n  test: {kind: read, text: ../test.txt}");
    project.write("test.txt", REFERENCE);
    project
}

fn run_torna(project: &Project, args: &[&str]) -> String {
    project.torna(args).assert_exit_code(0).stdout
}

#[test]
fn diff_shows_changed_settings_inputs_and_scores() {
    let project = create_project();
    project.run(&["--name", "tuesday"]);
    project
        .write("test.txt", "a b c d e f g h i j\n")
        .edit("[bleu, ter]", "[bleu, ter], lowercase: true");
    project.run(&["--name", "today", "--set", "length=10"]);
    // The records are enough.
    std::fs::remove_dir_all(project.path(".torna/v1/store")).unwrap();

    expect_test::expect![[r#"
        settings
          length  4 -> 10
        parameters
          output  env.n: 4 -> 10
          score   lowercase: false -> true
        inputs
          test  text: test.txt changed
        stages
          changed  test, output, score
        scores
          score  bleu: 36.79 -> 100.00 (+63.21)
          score  ter: 50.00 -> 0.00 (-50.00)
    "#]]
    .assert_eq(&run_torna(&project, &["diff", "tuesday", "today"]));
    let diff: Value =
        serde_json::from_str(&run_torna(&project, &["diff", "tuesday", "today", "--json"]))
            .unwrap();
    assert_eq!(diff["settings"], json!([{"name": "length", "old": "4", "new": "10"}]));
    assert_eq!(diff["inputs"][0]["old"], blake3::hash(REFERENCE.as_bytes()).to_string());
    let expected = 100.0 - 100.0 * (-1.0_f64).exp();
    assert!((diff["scores"][0]["difference"].as_f64().unwrap() - expected).abs() < 1e-6, "{diff}");
    assert_eq!(run_torna(&project, &["diff", "today", "today"]), "");
    project
        .torna(&["diff", "today", "monday"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["`monday`"]);
}

#[test]
fn a_past_runs_results_logs_and_report_outlive_its_spec_and_inputs() {
    let project = create_project();
    project.run(&["--set", "length=5", "--name", "five"]);
    project.write("test.txt", "z y x w v u\n").run(&[]);
    let current_report = run_torna(&project, &["report", SPEC]);
    let current_page = project.read(current_report.trim_end());
    project.write(SPEC, "not: [valid");
    std::fs::remove_dir_all(project.path("shared")).unwrap();

    let path = run_torna(&project, &["path", SPEC, "output.out", "--run", "five"]);
    assert_eq!(project.read(path.trim_end()), "a b c d e\n");
    assert_eq!(run_torna(&project, &["logs", SPEC, "output", "--run", "five"]), "kept 5\n");
    let page = project.read(run_torna(&project, &["report", SPEC, "--run", "five"]).trim_end());
    let run = &list_runs(&project, &[])[1];
    let input_hash = blake3::hash(REFERENCE.as_bytes()).to_string();
    for expected in [
        "54.88",
        "--set length=5",
        "vars: {length: 4}",
        &format!(
            "{} (five), {}",
            run["id"].as_str().unwrap(),
            &run["date"].as_str().unwrap()[..19]
        ),
        &format!("torna version</th><td class=\"text\">{}", env!("CARGO_PKG_VERSION")),
        "compute time",
        &input_hash,
    ] {
        assert!(page.contains(expected), "no `{expected}` in {page}");
    }
    assert_eq!(project.read(current_report.trim_end()), current_page);
    assert!(
        current_page.contains(&list_run_ids(&project, &[])[0])
            && !current_page.contains(&input_hash)
    );

    project
        .torna(&["path", SPEC, "score", "--run", "five", "--set", "length=1"])
        .assert_exit_code(2);
    project
        .torna(&["logs", "other.yaml", "--run", "five"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["not of other.yaml"]);
    std::fs::remove_dir_all(project.path(".torna/v1/store")).unwrap();
    project
        .torna(&["path", SPEC, "score", "--run", "five"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["no longer in the cache"]);
}

#[test]
fn a_killed_runs_finished_results_are_found() {
    let project = create_project();
    let slow = create_gated_command("slow", r#"touch "$out""#);
    project
        .edit("  score:", &format!("  slow: {{inputs: {{text: output.out}}, {slow}}}\n  score:"));
    let mut run = project.start_run(&["--name", "killed"]);
    run.wait_until("the script starts", || project.path("slow.started").exists());
    run.stop(Signal::SIGKILL);
    let path = run_torna(&project, &["path", SPEC, "output.out", "--run", "killed"]);
    assert_eq!(project.read(path.trim_end()), "a b c d\n");
}

#[test]
fn runs_shows_the_scores_of_the_last_table_or_else_of_the_last_score() {
    let mut project = create_project();
    project.run(&[]);
    project.edit("vars: {length: 4}", "grid: {length: [5, 8]}").edit(
        "  score:",
        "  table: {kind: compare, systems: output.out@length=*, reference: test, metrics: [bleu]}\n  score:",
    );
    project.run(&["table", "score@length=8", "--name", "a-table-of-lengths"]);
    let table = run_torna(&project, &["runs"]);
    let rows: Vec<_> = table.lines().collect();
    assert!(
        rows[1].ends_with("  bleu 54.88..100.00") && rows[2].ends_with("  bleu 36.79, ter 50.00"),
        "{table}"
    );
    assert_eq!(
        list_runs(&project, &[])[1]["scores"][1],
        json!({"stage": "score", "system": null, "metric": "ter", "value": 50.0})
    );

    project.env("COLUMNS", "80");
    let narrow = run_torna(&project, &["runs"]);
    assert!(narrow.lines().all(|line| line.len() <= 80), "{narrow}");
    assert!(
        narrow.contains("a-table-of-lengths") && narrow.contains("bleu 54.88..100.00"),
        "{narrow}"
    );
}
