//! A tag is one reserved symbol that a model reads, and never writes.

use super::{copy_model, create_project, read_json, read_nbest, run_translate};

#[test]
fn tag_is_one_symbol_and_never_a_target() {
    let project = create_project(&[
        "tagged: {kind: concat, inputs: [pairs], tags: [<bt>]}",
        "tagged_vocab: {kind: vocab, inputs: tagged, size: 401}",
        "channel: {kind: train, input: pairs, reverse: true, <<: *training}",
        "tagged_channel: {kind: train, input: tagged, reverse: true, <<: *training}",
        "lm: {kind: train_lm, input: pairs.source, <<: *training}",
        "tagged_lm: {kind: train_lm, input: tagged.source, <<: *training}",
        "target_lm: {kind: train_lm, input: pairs.target, <<: *training}",
        "mixed: {kind: concat, inputs: [dev, dev], tags: ['', <bt>]}",
        "tuned: {kind: train, input: mixed, init: model, <<: *training, steps: 1}",
        "output: {kind: noisy_channel, model: tuned, channel: channel, lm: target_lm, input: mixed.source, beam: 1, max_length_ratio: 0, precision: fp32}",
        "rescored: {kind: rescore, input: ignoring, source: mixed.source, channel: channel, precision: fp32}",
        "ignoring: {kind: translate, model: model, input: mixed.source, beam: 1, precision: fp32}",
        "sampled: {kind: translate, model: tuned, input: mixed.source, sampling: {temperature: 1000}, beam: 4, max_length_ratio: 0}",
    ]);
    let run = project.run(&[]);
    for stage in ["channel", "lm"] {
        let read_weights = |stage: &str| {
            std::fs::read(project.get_result_path(stage).join("model.safetensors")).unwrap()
        };
        assert!(read_weights(stage) == read_weights(&format!("tagged_{stage}")), "{stage}");
    }
    let read_tokenizer = |stage| read_json(&project, stage, "tokenizer.json");
    assert_eq!(read_tokenizer("tagged_vocab"), read_tokenizer("tuned"));
    assert_eq!(read_tokenizer("tuned")["model"], read_tokenizer("vocab")["model"]);
    let added_token = &read_tokenizer("tuned")["added_tokens"][0];
    assert_eq!(
        (added_token["content"].as_str(), added_token["id"].as_u64()),
        (Some("<bt>"), Some(400))
    );

    let entries = read_nbest(&project, "output.nbest");
    for (untagged, tagged) in entries.iter().zip(&entries[60..]) {
        assert_eq!(untagged.source_length + 1, tagged.source_length);
        let (untagged, tagged) = (&untagged.hypotheses[0], &tagged.hypotheses[0]);
        assert!(untagged.text != tagged.text || untagged.channel == tagged.channel);
    }
    let rescored = read_nbest(&project, "rescored");
    assert_eq!(rescored[..60], rescored[60..]);
    assert_eq!(run.stage("ignoring")["metrics"]["ignored_tag_lines"], 60);
    assert!(!project.read_result("sampled.nbest").contains("<bt>"));
}

#[test]
fn model_with_a_tag_on_every_line_requires_one_and_repeats_it_on_every_sentence() {
    let project = create_project(&[
        "upper: {kind: read, source: sample/train.src, target: upper.txt}",
        "tagged: {kind: concat, inputs: [pairs, upper], tags: [<lower>, <upper>]}",
        "untagged_output: {kind: translate, model: model, input: pairs.source}",
        "unknown: {kind: concat, inputs: [pairs.source], tags: [<other>]}",
        "unknown_output: {kind: translate, model: model, input: unknown}",
        "literal: {kind: read, source: literal.txt, target: sample/train.tgt}",
        "literal_model: {kind: train, input: literal, <<: *training, steps: 1}",
    ]);
    project
        .write("sample/train.src", "Go.\n".repeat(10))
        .write("sample/train.tgt", "ve.\n".repeat(10));
    project.write("upper.txt", "VE.\n".repeat(10)).write("literal.txt", "<2es> Go.\n".repeat(10));
    let run = project.edit("    input: pairs", "    input: tagged").try_run(&[]);
    let run = run.assert_exit_code(1).assert_stderr_contains(&[
        "`pairs.source`, line 1",
        "no tag or an unknown one. The model's tags are `<lower>`, `<upper>`",
        "not trained with the tag `<other>`; its tags are `<lower>`, `<upper>`",
    ]);
    assert_eq!(run.list_ids("failed"), ["unknown_output", "untagged_output"]);

    copy_model(&project, "model", "copy");
    let run =
        run_translate(&project, "copy", "<upper> Go. Go.\n\n<lower>\tGo.\n<other> Go.\n", &[]);
    let run = run.assert_exit_code(1).assert_stderr_contains(&["input.txt, line 4", "`<upper>`"]);
    assert_eq!(run.stdout, "VE. VE.\n\nve.\n");
    run_translate(&project, "results/experiment/literal_model", "<2es> Go.\nGo.\n", &[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["line 2", "`<2es>`"]);
}
