//! No stage drops text: long lines are translated in parts, and what is unusual is counted.

use itertools::Itertools;

use super::{copy_model, create_project, read_json, read_nbest, run_translate};
use crate::project::Project;

const RERANKERS: [&str; 2] = [
    "channel: {kind: train, input: pairs, reverse: true, <<: *training}",
    "lm: {kind: train_lm, input: pairs.target, <<: *training}",
];
const TEXT: &str = "text: {kind: read, text: text.txt}";

/// The sample has a few very long lines, for its filters to drop.
fn exclude_long_training_lines(project: &Project) {
    project.edit("steps: 40", "steps: 40\n      max_length: 60");
}

#[test]
fn line_of_120_sentences_is_translated_sentence_by_sentence() {
    let project = create_project(&[
        RERANKERS[0],
        RERANKERS[1],
        TEXT,
        "output: {kind: translate, model: model, input: text, beam: 2, precision: fp32}",
        "reranked: {kind: noisy_channel, model: model, channel: channel, lm: lm, input: text, beam: 1, max_length_ratio: 0, precision: fp32}",
        "rescored: {kind: rescore, input: output, source: text, channel: channel, lm: lm}",
        "selected: {kind: rerank, input: rescored, channel_weight: 0, lm_weight: 0}",
    ]);
    exclude_long_training_lines(&project);
    let training_text = project.read("sample/train.src");
    let sentences = training_text.lines().take(120).collect_vec();
    project.write("text.txt", format!("{}\n{}\n", sentences.join("\n"), sentences.join(" ")));
    let run = project.run(&[]).assert_stderr_contains(&["line 121 was split into sentences"]);
    for stage in ["output", "reranked"] {
        let output = project.read_result(stage);
        let lines = output.lines().collect_vec();
        assert_eq!(lines[120..], [lines[..120].join(" ")], "{stage}");
        assert_eq!(read_nbest(&project, &format!("{stage}.nbest")).len(), 121);
        let metrics = &run.stage(stage)["metrics"];
        assert_eq!([&metrics["split_lines"], &metrics["cut_lines"]], [1, 0]);
    }
    assert_eq!(project.read_result("selected"), project.read_result("output"));
    assert_eq!(run.stage("rescored")["metrics"]["cut_lines"], 1);

    // A copy knows its longest training line. Without that, the limit is what the model can read.
    copy_model(&project, "model", "copy");
    let output = project.read_result("output");
    let translate_joined = |count: usize, flags: &[&str]| {
        let flags = [&["--beam", "2"], flags].concat();
        let run = run_translate(&project, "copy", sentences[..count].join(" "), &flags);
        run.assert_exit_code(0).stdout == output.lines().take(count).join(" ") + "\n"
    };
    assert!(translate_joined(10, &[]));
    assert!(!translate_joined(10, &["--split-sentences=false"]));
    assert!(translate_joined(120, &["--split-sentences=false"]));
    std::fs::remove_file(project.path("copy/torna-metadata.json")).unwrap();
    assert!(!translate_joined(10, &[]));
    assert!(translate_joined(120, &[]));
}

#[test]
fn long_sentence_is_cut_into_parts_that_cover_it() {
    let project = create_project(&[
        TEXT,
        "output: {kind: translate, model: model, input: text, beam: 1, max_length_ratio: 0}",
        "requested: {kind: translate, model: model, input: text, beam: 1, max_length_ratio: 0, split_sentences: true}",
    ]);
    exclude_long_training_lines(&project);
    let lines =
        ["la fena lembo ".repeat(200), "ฉันกินข้าว".repeat(30), "x".repeat(1500), "La. La.".into()];
    let run = project.write("text.txt", lines.join("\n")).run(&[]);
    let run = run.assert_stderr_contains(&["line 1 and 2 more were cut at spaces or words"]);
    assert_eq!(run.stage("output")["metrics"]["split_lines"], 3);
    assert_eq!(run.stage("requested")["metrics"]["split_lines"], 4);
    let max_tokens =
        read_json(&project, "model", "torna-metadata.json")["source"]["max_tokens"].as_u64();
    assert!((10..100).contains(&max_tokens.unwrap()));
    // Every word is a token at least, and every unseen byte is one.
    for (entry, min_tokens) in read_nbest(&project, "output.nbest").iter().zip([600, 900, 1500]) {
        assert!(entry.source_length > min_tokens, "{entry:?}");
    }
}

#[test]
fn chinese_sentences_are_joined_without_spaces() {
    let project = create_project(&[]);
    project.write("sample/train.src", "Good day.\nGo home.\n".repeat(20));
    project.write("sample/train.tgt", "你好。\n回家。\n".repeat(20)).run(&["model"]);
    let run =
        run_translate(&project, "results/experiment/model", "Good day. Go home. Good day.", &[]);
    assert_eq!(run.assert_exit_code(0).stdout, "你好。回家。你好。\n");
}

#[test]
fn stopped_and_looping_outputs_are_counted_in_metrics_log_and_report() {
    let project =
        create_project(&[TEXT, "output: {kind: translate, model: model, input: text, beam: 1}"]);
    project.write("sample/train.src", "good\nbad\n".repeat(5));
    project.write("sample/train.tgt", format!("fine\n{}\n", ["again"; 40].join(" ")).repeat(5));
    let warnings =
        ["line 2 and 1 more were stopped at the length limit", "2 and 1 more were found looping"];
    let run = project.write("text.txt", "good\nbad\nbad\n").run(&["output"]);
    let metrics = run.assert_stderr_contains(&warnings).stage("output")["metrics"].clone();
    assert_eq!([&metrics["length_limited_lines"], &metrics["looping_lines"]], [2, 2]);
    let log = project.torna(&["logs", crate::project::SPEC, "output"]).stdout;
    assert!(warnings.iter().all(|warning| log.contains(warning)), "{log}");
    run_translate(&project, "results/experiment/model", "good\nbad\nbad\n", &["--beam", "1"])
        .assert_stderr_contains(&warnings);
    project.torna(&["report", crate::project::SPEC]).assert_exit_code(0);
    let report = project.read("results/experiment/report.html");
    assert!(warnings.iter().all(|warning| report.contains(warning)));
}
