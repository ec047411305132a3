//! A channel model or a language model of the wrong direction is an error.

use super::{copy_model, create_project, run_translate};

const MODELS: [&str; 5] = [
    "subset: {kind: select, input: pairs, size: 900}",
    "forward: {kind: train, input: subset, <<: *training}",
    "channel: {kind: train, input: subset, reverse: true, <<: *training}",
    "lm: {kind: train_lm, input: pairs.target, <<: *training}",
    "source_lm: {kind: train_lm, input: subset.source, <<: *training}",
];
const NBEST: &str = "nbest: {kind: translate, model: model, input: dev.source, beam: 1}";

#[test]
fn wrong_direction_in_the_graph_is_a_spec_error() {
    for (fields, message) in [
        ("channel: model, lm: lm", "same direction as the direct model"),
        ("channel: forward, lm: lm", "same direction as the direct model"),
        ("channel: channel, lm: source_lm", "trained on the direct model's source side"),
    ] {
        for kind in [
            "noisy_channel, model: model, input: dev.source",
            "rescore, input: nbest, source: dev.source",
        ] {
            let stage = format!("output: {{kind: {kind}, {fields}}}");
            create_project(&[&MODELS[..], &[NBEST, &stage]].concat())
                .assert_spec_rejected(&[], &[message]);
        }
    }
}

#[test]
fn wrong_direction_of_a_stored_model_is_an_error() {
    let stages = [
        NBEST,
        "copy: {kind: file, path: forward}",
        "rescored: {kind: rescore, input: nbest, source: dev.source, channel: copy}",
        "backward: {kind: translate, model: model, input: dev.target, beam: 1}",
    ];
    let project = create_project(&[&MODELS[..], &stages].concat());
    let names = ["model", "forward", "channel", "lm", "source_lm"];
    project.edit("steps: 40", "steps: 1").run(&names);
    names.iter().for_each(|name| copy_model(&project, name, name));
    let rerank =
        |channel, lm| run_translate(&project, "model", "la", &["--channel", channel, "--lm", lm]);
    rerank("channel", "lm").assert_exit_code(0);
    rerank("forward", "lm").assert_exit_code(1).assert_stderr_contains(&["same direction"]);
    rerank("channel", "source_lm").assert_exit_code(1).assert_stderr_contains(&["source language"]);
    project.try_run(&["rescored"]).assert_exit_code(1).assert_stderr_contains(&["same direction"]);
    project.run(&["backward"]).assert_stderr_contains(&["check `reverse`"]);

    std::fs::remove_file(project.path("model/torna-metadata.json")).unwrap();
    rerank("model", "lm").assert_exit_code(1).assert_stderr_contains(&["the direct model itself"]);
}
