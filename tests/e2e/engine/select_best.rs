//! `select_best`: which candidate wins, and that its result stands in for the winner's.

use serde_json::json;

use crate::project::Project;

/// `output` keeps the first `length` words of the reference, so the longest is the best by every metric.
fn create_project(stages: &str) -> Project {
    let project = Project::with_spec(&format!(
        r#"
grid: {{length: [4, 8, 6], domain: [news, talks]}}
stages:
  dev: {{kind: read, text: dev.txt}}
  output: {{kind: command, inputs: {{text: dev}}, env: {{n: "${{length}}"}}, outputs: [out], run: 'cut -d " " -f "1-$n" "$text" > "$out"'}}
  score: {{kind: score, input: output.out, reference: dev, metrics: [ter, bleu]}}
  loss: {{kind: command, env: {{n: "${{length}}", domain: "${{domain}}"}}, outputs: [out], run: 'case $domain$n in news4) echo 9;; talks4) echo 0;; *6) seq 4 6;; *) echo 1;; esac > "$out"'}}
  {stages}
"#
    ));
    project.write("dev.txt", "a b c d e f g h\n");
    project
}

#[test]
fn the_best_score_wins_in_the_metrics_direction() {
    let project = create_project(
        "by_bleu: {kind: select_best, candidates: output@length=*, scores: score@length=*, metric: bleu}
  by_ter: {kind: select_best, candidates: output@length=*, scores: score@length=*}
  by_mean: {kind: select_best, candidates: output.out@length=*, scores: loss.out@length=*@domain=*}
  tie: {kind: select_best, candidates: {first: output@length=6, second: output@length=4}, scores: {second: score@length=8, first: score@length=8}}
  listed: {kind: select_best, candidates: [output@length=4, output@length=6], scores: [score@length=4, score@length=6]}",
    );
    let run = project.run(&[]);
    assert_eq!(run.stage("by_bleu")["metrics"]["winner"], "length=8");
    assert_eq!(
        run.stage("by_ter")["metrics"],
        json!({"winner": "length=8", "ter": {"length=4": 50.0, "length=8": 0.0, "length=6": 25.0}})
    );
    assert_eq!(
        run.stage("by_mean")["metrics"]["score"],
        json!({"length=4": 4.5, "length=8": 1.0, "length=6": 5.0})
    );
    assert_eq!(project.read_result("by_bleu.out"), "a b c d e f g h\n");
    for reference in ["by_mean", "tie.out", "listed.out"] {
        assert_eq!(project.read_result(reference), "a b c d e f\n", "{reference}");
    }
}

#[test]
fn mismatched_candidates_and_scores_are_errors() {
    for (fields, message) in [
        (
            "candidates: output@length=*, scores: score@length=4",
            "no score has the axis values of `output@length=4`",
        ),
        (
            "candidates: [dev, output@length=4], scores: [score@length=4, score@length=6]",
            "same type and parts",
        ),
        (
            "candidates: {a: dev, b: dev}, scores: {a: score@length=4, c: score@length=6}",
            "does not match",
        ),
        ("candidates: output@length=*, scores: output@length=*", "is a group of parts"),
    ] {
        create_project(&format!("best: {{kind: select_best, {fields}}}"))
            .assert_spec_rejected(&[], &[message]);
    }
    create_project("best: {kind: select_best, candidates: output@length=*, scores: score@length=*, metric: chrf}")
        .try_run(&["best"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["it has ter, bleu; add `chrf`"]);
}

#[test]
fn a_winning_model_or_translation_stands_wherever_it_could() {
    let project = Project::with_spec(
        r#"
grid: {dim: [16, 32]}
stages:
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  vocab: {kind: vocab, inputs: dev, size: 350}
  model: {kind: train, input: dev, vocab: vocab, steps: 2, precision: fp32, arch: {dim: "${dim}", heads: 2, ffn: 32, encoder_layers: 1, decoder_layers: 1}}
  output: {kind: translate, model: model, input: dev.source, beam: 2, max_length_ratio: 0.5, precision: fp32}
  size: {kind: command, env: {n: "${dim}"}, outputs: [out], run: 'echo $n > "$out"'}
  winner: {kind: select_best, candidates: model@dim=*, scores: size.out@dim=*}
  again: {kind: translate, model: winner, input: dev.source, beam: 2, max_length_ratio: 0.5, precision: fp32}
  tuned: {kind: train, init: winner, input: dev, steps: 1, precision: fp32}
  best_output: {kind: select_best, candidates: output@dim=*, scores: size.out@dim=*}
  score: {kind: score, input: best_output, reference: dev.target}
"#,
    );
    let run = project.add_sample().run(&[]);
    assert_eq!(run.stage("again")["key"], run.stage("output@dim=32")["key"]);
    assert_eq!(
        project.read_result("best_output.nbest"),
        project.read_result("output.nbest@dim=32")
    );
    assert_ne!(
        project.read_result("best_output.nbest"),
        project.read_result("output.nbest@dim=16")
    );
}
