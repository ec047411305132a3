//! `pretrained` and fine-tuning, on a small model in NLLB's layout: language codes, LoRA, and errors.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{read_json, run_translate};
use crate::project::Project;
use crate::tiny_published::add_model;

const SPEC: &str = "
stages:
  base:
    kind: pretrained
    model: ./published
    source_language: spa_Latn
    target_language: arg_Latn
    added_language_codes: {arg_Latn: spa_Latn}
  pairs: {kind: read, tsv: pairs.tsv}
  other_pairs: {kind: read, tsv: other.tsv}
";

fn create_project(stages: &[&str]) -> Project {
    let stages: String = stages.iter().map(|stage| format!("  {stage}\n")).collect();
    let project = Project::with_spec(&(SPEC.to_owned() + &stages));
    project.write("pairs.tsv", "no\tab\nyes\tcd\n").write("other.tsv", "no\tw\nyes\tz\n");
    add_model(&project, "published", 1);
    project
}

#[test]
fn fine_tuning_learns_in_full_and_with_lora_and_lora_changes_only_linear_layers() {
    let project = create_project(&[
        "full: {kind: train, init: base, input: pairs, steps: 150, lr: 0.01, dropout: 0}",
        "adapted: {kind: train, init: base, input: pairs, steps: 300, lr: 0.01, dropout: 0, lora: {rank: 4, alpha: 8}}",
    ]);
    assert_eq!(
        project.run(&["full", "adapted"]).stage("base")["metrics"]["license"],
        "cc-by-nc-4.0"
    );
    for model in ["full", "adapted"] {
        let run = run_translate(&project, &format!("results/experiment/{model}"), "yes\nno\n", &[]);
        assert_eq!(run.assert_exit_code(0).stdout, "cd\nab\n", "{model}");
    }
    let files = ["base", "adapted"].map(|stage| {
        std::fs::read(project.get_result_path(stage).join("model.safetensors")).unwrap()
    });
    let [base, adapted] =
        files.each_ref().map(|bytes| safetensors::SafeTensors::deserialize(bytes).unwrap());
    assert_eq!(base.len(), adapted.len());
    for (name, tensor) in base.iter() {
        let is_linear = tensor.shape().len() == 2 && name != "embedding.weight";
        assert_eq!(adapted.tensor(name).unwrap() != tensor, is_linear, "{name}");
    }
}

#[test]
fn killed_lora_training_gives_the_same_bytes() {
    let stage = "tuned: {kind: train, init: base, input: pairs, valid: pairs, steps: 400, lora: {rank: 2}, checkpoint_every: 40, average: 2}";
    let (uninterrupted, killed) = (create_project(&[stage]), create_project(&[stage]));
    uninterrupted.run(&["tuned"]);
    let mut run = killed.start_run(&["tuned"]);
    run.wait_until("there is a checkpoint", || {
        !super::training::list_checkpoints(&killed).is_empty()
    });
    run.stop(Signal::SIGKILL);
    killed.run(&["tuned"]).assert_stderr_contains(&["resumed at step"]);
    assert!(killed.read_linked_results() == uninterrupted.read_linked_results());
}

#[test]
fn one_model_learns_several_directions_and_reverse_swaps_them() {
    let project = create_project(&[
        "both: {kind: concat, inputs: [pairs, other_pairs], tags: [<arg>, <ast>]}",
        "tuned: &tuned {kind: train, init: base, input: both, valid: both, steps: 400, lr: 0.01, dropout: 0,
            languages_by_tag: {<arg>: {target_language: arg_Latn}, <ast>: {target_language: ast_Latn}}}",
        "reversed: {<<: *tuned, reverse: true}",
        "asturian: {kind: translate, model: tuned, input: pairs.source, target_language: ast_Latn}",
    ]);
    let run = project.run(&["asturian", "tuned", "reversed"]);
    assert_eq!(project.read_result("asturian"), "w\nz\n");
    let losses = run.stage("tuned")["metrics"]["valid_loss_by_tag"].clone();
    assert!(["<arg>", "<ast>"].iter().all(|tag| losses[tag].as_f64().unwrap() < 1.0), "{losses}");
    let translate = |model, text, flags: &[&str]| {
        run_translate(&project, &format!("results/experiment/{model}"), text, flags)
            .assert_exit_code(0)
            .stdout
    };
    assert_eq!(translate("tuned", "no\nyes\n", &[]), "ab\ncd\n");
    assert_eq!(translate("reversed", "z\nw\n", &["--source-language", "ast_Latn"]), "yes\nno\n");
    let settings = read_json(&project, "reversed", "published.json");
    assert_eq!(
        [&settings["source_language"], &settings["target_language"]],
        ["arg_Latn", "spa_Latn"]
    );
}

#[test]
fn default_learning_rate_suits_fine_tuning_and_a_written_one_holds() {
    let project = create_project(&[
        "unset: {kind: train, init: base, input: pairs, steps: 1}",
        "written: {kind: train, init: base, input: pairs, steps: 1, lr: 0.001}",
        "second_round: {kind: train, init: written, input: pairs, steps: 1, lora: {}}",
    ]);
    project.run(&["unset", "second_round"]);
    for (stage, rate) in
        [("unset", "5.0000e-5"), ("written", "1.0000e-3"), ("second_round", "3.0000e-4")]
    {
        let curve = project.read(project.get_result_path(stage).join("curve.csv"));
        assert!(curve.trim_end().ends_with(rate), "{stage}: {curve}");
    }
}

#[test]
fn best_checkpoint_is_chosen_by_chrf() {
    let project = create_project(&[
        "tuned: {kind: train, init: base, input: pairs, valid: pairs, steps: 300, lr: 0.01, dropout: 0,
            validate_every: 10, patience: 8, best_checkpoint_metric: chrf}",
        "output: {kind: translate, model: tuned, input: pairs.source, beam: 1}",
        "scores: {kind: score, input: output, reference: pairs.target, metrics: [chrf]}",
    ]);
    let run = project.run(&["scores"]);
    let metrics = &run.stage("tuned")["metrics"];
    assert_eq!(
        [&metrics["best_valid_chrf"], &run.stage("scores")["metrics"]["chrf"]],
        [100.0, 100.0]
    );
    let curve = project.read(project.get_result_path("tuned").join("curve.csv"));
    let first_best = curve.lines().find(|row| row.ends_with(",100.00000")).unwrap();
    let step: u64 = first_best.split(',').next().unwrap().parse().unwrap();
    assert_eq!(metrics["steps"], step + 80, "{curve}");
    project.torna(&["report", crate::project::SPEC, "scores"]).assert_exit_code(0);
    assert!(project.read("results/experiment/report.html").contains("validation chrF"));
}

#[test]
fn characters_that_the_vocabulary_lacks_are_reported() {
    let project = create_project(&[
        "tuned: {kind: train, init: base, input: pairs, steps: 1}",
        "output: {kind: translate, model: base, input: pairs.source, beam: 1}",
    ]);
    project.write("pairs.tsv", "no\tab\naño\tañí\n");
    let run = project
        .run(&["tuned", "output"])
        .assert_stderr_contains(&["'ñ' (2), 'í' (1)", "line 2 was read with <unk>"]);
    assert_eq!(run.stage("output")["metrics"]["unknown_character_lines"], 1);
}

#[test]
fn wrong_codes_families_and_exports_are_refused_before_any_work() {
    let project = create_project(&[]);
    project.edit("source_language: spa_Latn", "source_language: oc_Latn");
    project.assert_spec_rejected(&[], &["`source_language` is `oc_Latn`", "codes are oci_Latn, "]);
    project.write("published/config.json", json!({"model_type": "llama"}).to_string());
    project.assert_spec_rejected(&[], &["\"llama\"", "Marian (OPUS-MT), M2M100 and NLLB"]);

    create_project(&[
        "vocab: {kind: vocab, inputs: pairs}",
        "model: {kind: train, input: pairs, vocab: vocab, positions: aligned}",
        "shipped: {kind: export, model: model, format: ctranslate2}",
    ])
    .assert_spec_rejected(&["shipped"], &["CTranslate2 has no layer for `positions: aligned`"]);
}

#[test]
fn translate_command_reads_a_transformers_directory_and_asks_for_its_languages() {
    let project = create_project(&[]);
    let flags = ["--source-language", "spa_Latn", "--target-language", "oci_Latn"];
    let run = run_translate(&project, "published", "no\nyes\n", &flags).assert_exit_code(0);
    assert_eq!(run.stdout.lines().count(), 2);
    run_translate(&project, "published", "no\n", &flags[..2])
        .assert_exit_code(1)
        .assert_stderr_contains(&["needs `target_language`"]);
}
