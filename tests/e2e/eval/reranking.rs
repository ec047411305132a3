//! The `rerank` and `tune` stages, on a written n-best list whose expected results are known:
//! the direct model prefers a wrong line, and only the channel model ranks the right one first.

use expect_test::expect;
use serde_json::{Value, json};

use crate::project::Project;

const SPEC: &str = "
stages:
  list: {kind: file, path: list.jsonl}
  reference: {kind: read, text: reference.txt}
  direct: {kind: rerank, input: list}
  tuned: {kind: tune, input: list, reference: reference, trials: 60}
  reranked: {kind: rerank, input: list, weights: tuned}
";

const RIGHT: &str = "this is the right line";
const WRONG: &str = "this is the wrong one";

/// A blank line, then lines whose ranking becomes right as `channel_weight` passes 0.1, 0.2, ... 1.
pub fn add_list(project: &Project) {
    let format_entry = |line: u8| {
        let hypotheses = json!([
            {"text": WRONG, "length": 6, "direct": -1.0, "channel": -20.0},
            {"text": RIGHT, "length": 6, "direct": -1.0 - f64::from(line), "channel": -10.0},
        ]);
        let hypotheses = if line == 0 { json!([]) } else { hypotheses };
        format!("{}\n", json!({"version": 1, "source_length": 6, "hypotheses": hypotheses}))
    };
    project
        .write("list.jsonl", (0..=10).map(format_entry).collect::<String>())
        .write("reference.txt", build_text(10));
}

fn build_text(right_count: usize) -> String {
    format!(
        "\n{}{}",
        format!("{RIGHT}\n").repeat(right_count),
        format!("{WRONG}\n").repeat(10 - right_count)
    )
}

fn create_project() -> Project {
    let project = Project::with_spec(SPEC);
    add_list(&project);
    project
}

#[test]
fn zero_weights_give_the_direct_ranking_and_others_follow_the_formula() {
    let project = create_project();
    project.run(&["direct"]);
    assert_eq!(project.read_result("direct"), build_text(0));
    project.edit("input: list}", "input: list, channel_weight: 0.45}");
    assert_eq!(project.run(&["direct"]).stage("direct")["metrics"]["changed"], 4);
    assert_eq!(project.read_result("direct"), build_text(4));
}

#[test]
fn tuning_finds_the_weight_that_matters_and_depends_only_on_its_seed() {
    let project = create_project();
    let metrics = project.run(&[]).stage("tuned")["metrics"].clone();
    assert_eq!(project.read_result("reranked"), build_text(10));
    assert_eq!(
        (metrics["bleu"].as_f64().unwrap().round(), &metrics["lm_weight"]),
        (100.0, &json!(0.0))
    );

    let trials = project.read_result("tuned.trials");
    assert!(trials.starts_with("lenpen,channel_weight,lm_weight,score\n1.0,0.0,0.0,"));
    assert_eq!(trials.lines().count(), 1 + 31 + 60);
    // The first random trial and the last one of the estimator pin the generator and the search.
    let pinned = [32, 91].map(|index| trials.lines().nth(index).unwrap());
    expect!["2.435,1.494,0.0,100.0 1.154,1.542,0.0,100.0"].assert_eq(&pinned.join(" "));
    project.run(&["--force", "tuned", "--threads", "1"]);
    assert_eq!(project.read_result("tuned.trials"), trials);
    project.edit("trials: 60", "trials: 60, seed: 2").run(&[]);
    assert_ne!(project.read_result("tuned.trials"), trials);
}

#[test]
fn zero_weights_win_where_reranking_hurts() {
    let project = create_project();
    project.write("reference.txt", build_text(0));
    project.edit("trials: 60", "metric: ter, channel_weight: [0.5, 2]").run(&[]);
    let tuned: Value = serde_json::from_str(&project.read_result("tuned")).unwrap();
    assert_eq!(
        tuned,
        json!({"version": 1, "lenpen": 1.0, "channel_weight": 0.0, "lm_weight": 0.0, "direct_lenpen": 1.0})
    );
}

#[test]
fn a_weight_is_never_silently_ignored() {
    let project = create_project();
    project.edit("input: list}", "input: list, lm_weight: 0.5}");
    project.try_run(&["direct"]).assert_exit_code(1).assert_stderr_contains(&["no `lm` model"]);
    project.edit("weights: tuned", "weights: tuned, lenpen: 2");
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["remove either `weights`"]);
}

#[test]
fn a_stopped_search_resumes_at_its_last_trial_with_the_same_result() {
    let project = create_project();
    let mut run = project.edit("trials: 60", "trials: 1000").start_run(&[]);
    let has_scores = |state: std::path::PathBuf| {
        state.join("scores1").metadata().is_ok_and(|file| file.len() > 100)
    };
    run.wait_until("some trials are saved", || {
        project.list_saved_states().into_iter().any(has_scores)
    });
    run.stop(nix::sys::signal::Signal::SIGKILL);
    project.run(&[]).assert_stderr_contains(&["resumed at", "of 1000 trials"]);
    let resumed = project.read_result("tuned.trials");
    project.run(&["--force", "tuned"]);
    assert!(resumed == project.read_result("tuned.trials"));
}

#[test]
fn tuning_on_blank_lines_is_an_error() {
    let project = create_project();
    let assert_rejected = || {
        project
            .try_run(&["tuned"])
            .assert_exit_code(1)
            .assert_stderr_contains(&["every line is blank in `list` or in `reference`"]);
    };
    project.write("reference.txt", " \n".repeat(11));
    assert_rejected();
    let blank = json!([{"text": "", "length": 1, "direct": -1.0, "channel": -1.0}]);
    for hypotheses in [json!([]), blank] {
        let entry = json!({"version": 1, "source_length": 1, "hypotheses": hypotheses});
        project
            .write("list.jsonl", format!("{entry}\n").repeat(11))
            .write("reference.txt", build_text(10));
        assert_rejected();
    }
}

#[test]
fn tuning_chooses_its_tokenization_from_the_reference() {
    let project = Project::with_spec(SPEC);
    let hypotheses = json!([
        {"text": "明天我们去北京", "length": 6, "direct": -1.0, "channel": -20.0},
        {"text": "今天天气非常好", "length": 6, "direct": -2.0, "channel": -10.0},
    ]);
    let entry = json!({"version": 1, "source_length": 6, "hypotheses": hypotheses});
    project
        .write("list.jsonl", format!("{entry}\n"))
        .write("reference.txt", "今天天气非常好啊\n")
        .run(&[]);
    assert_eq!(project.read_result("reranked"), "今天天气非常好\n");
    // Under `13a` each line is one word, and no hypothesis matches.
    let run = project.edit("trials: 60", "trials: 60, tokenize: 13a").run(&[]);
    run.assert_stderr_contains(&["BLEU counts whole clauses as words", "every trial scored 0.00"]);
}
