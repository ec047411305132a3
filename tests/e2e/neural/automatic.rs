//! Automatic hyperparameters, and the formats that a stage may compute in.

use serde_json::json;

use super::{create_project, read_json, read_nbest};

#[test]
fn derived_settings_are_reported_and_writing_them_out_gives_the_same_model() {
    let project = create_project(&[
        "few: {kind: read, source: few.src, target: few.tgt}",
        "derived: {kind: train, input: few, vocab: vocab, dropout: 0.1}",
    ]);
    project.write("few.src", "la fena\nda kesa\n").write("few.tgt", "lo fenu\ndo kesu\n");
    let run = project.run(&["derived"]).assert_stderr_contains(&["automatic hyperparameters"]);
    let mut settings = run.stage("derived")["metrics"]["hyperparameters"].clone();
    assert_eq!([&settings["dropout"], &settings["optimizer"]], [&json!(0.1), &json!("muon")]);
    assert_eq!(settings["arch"]["dim"], read_json(&project, "derived", "config.json")["dim"]);

    for (name, value) in [("kind", "train"), ("input", "few"), ("vocab", "vocab")] {
        settings[name] = json!(value);
    }
    project.edit("  derived:", &format!("  written: {settings}\n  derived:")).run(&["written"]);
    let read_weights =
        |stage| std::fs::read(project.get_result_path(stage).join("model.safetensors")).unwrap();
    assert!(read_weights("written") == read_weights("derived"));
}

#[test]
fn int8_scores_are_close_to_fp32s_and_training_refuses_it() {
    let project = create_project(&[
        "exact: {kind: translate, model: model, input: dev.source, precision: fp32}",
        "quantized: {kind: translate, model: model, input: dev.source, precision: int8}",
    ]);
    project.run(&[]);
    let [exact, quantized] =
        ["exact.nbest", "quantized.nbest"].map(|name| read_nbest(&project, name));
    let best = exact.iter().zip(&quantized).map(|(a, b)| (&a.hypotheses[0], &b.hypotheses[0]));
    let equal: Vec<_> = best.filter(|(a, b)| a.text == b.text).collect();
    assert!(2 * equal.len() > exact.len(), "{} of {}", equal.len(), exact.len());
    assert!(equal.iter().all(|(a, b)| (a.direct / b.direct - 1.0).abs() < 0.03));
    project
        .edit("      precision: fp32", "      precision: int8")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["for inference only"]);
}
