//! `train` and `train_lm`: stopping and resuming, divergence, fine-tuning, and models as directories.

use std::fs;

use nix::sys::signal::Signal;

use crate::project::Project;

const SPEC: &str = "
vars: {steps: 400, lr: 0.003}
stages:
  pairs: {kind: read, source: sample/test.src, target: sample/test.tgt}
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  vocab: {kind: vocab, inputs: pairs, size: 350}
  model:
    kind: train
    input: pairs
    valid: dev
    vocab: vocab
    arch: {dim: 32, heads: 2, ffn: 32, encoder_layers: 1, decoder_layers: 1}
    steps: ${steps}
    lr: ${lr}
    max_tokens: 400
    dropout: 0.1
    validate_every: 20
    average: 3
    checkpoint_every: 17
";

fn create_project() -> Project {
    let project = Project::with_spec(SPEC);
    project.add_sample();
    project
}

/// Oldest first.
pub fn list_checkpoints(project: &Project) -> Vec<std::path::PathBuf> {
    let files = project.list_saved_states().into_iter().flat_map(fs::read_dir).flatten().flatten();
    itertools::sorted(
        files
            .filter(|file| file.file_name().to_string_lossy().starts_with("checkpoint"))
            .map(|file| file.path()),
    )
    .collect()
}

#[test]
fn killed_training_gives_the_same_bytes_even_if_its_newest_checkpoint_is_truncated() {
    let (uninterrupted, killed) = (create_project(), create_project());
    uninterrupted.run(&["--threads", "1"]);

    let mut run = killed.start_run(&["--threads", "2"]);
    run.wait_until("there are two checkpoints", || list_checkpoints(&killed).len() >= 2);
    run.stop(Signal::SIGINT).assert_exit_code(130);
    fs::write(list_checkpoints(&killed).pop().unwrap(), "truncated").unwrap();

    let mut run = killed.start_run(&["--threads", "3"]);
    run.wait_for("falling back");
    run.wait_for("resumed at step");
    run.stop(Signal::SIGKILL);
    killed.run(&[]);
    assert!(killed.read_linked_results() == uninterrupted.read_linked_results());
}

#[test]
fn diverging_instance_reports_its_step_and_the_others_finish() {
    let project = create_project();
    project
        .edit(
            "vars: {steps: 400, lr: 0.003}",
            "vars: {steps: 20}\ngrid: {lr: {unstable: {value: 1e30}, stable: {value: 0.003}}}",
        )
        .edit("${lr}", "${lr.value}");
    let run = project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&[
        "model@lr=unstable failed",
        "diverged at step",
        "lower `lr`",
    ]);
    assert_eq!(run.list_ids("failed"), ["model@lr=unstable"]);
    assert_eq!(run.stage("model@lr=stable")["status"], "ran");
    assert_eq!(project.plan(&[]).list_ids("will_run"), ["model@lr=unstable"]);
}

#[test]
fn fine_tuning_starts_from_a_copied_model_directory() {
    let first = create_project();
    let get_valid_loss = |run: crate::project::CompletedProcess, id| {
        run.stage(id)["metrics"]["valid_loss"].as_f64().unwrap()
    };
    let before = get_valid_loss(first.run(&["--set", "steps=100"]), "model");

    let second = create_project();
    torna_cache::copy_tree(&first.path("results/experiment/model"), &second.path("copied"))
        .unwrap();
    second.edit("stages:", "stages:\n  copied: {kind: file, path: copied}\n  tuned: {kind: train, init: copied, input: dev, valid: dev, steps: 5, lr: 0.001}");
    assert!(get_valid_loss(second.run(&["tuned"]), "tuned") < before);

    second
        .edit("init: copied,", "init: copied, arch: tiny,")
        .try_run(&["tuned"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["another architecture"]);
}

#[test]
fn blank_and_overlong_lines_are_excluded_and_counted() {
    let project = create_project();
    for side in ["src", "tgt"] {
        project.write(
            &format!("sample/test.{side}"),
            format!("a b\n\n{}\nb a\n", "a b ".repeat(2000)),
        );
    }
    let run = project
        .run(&["--set", "steps=2"])
        .assert_stderr_contains(&["1 blank lines, and 1 of more than 1023 tokens"]);
    assert_eq!(run.stage("model")["metrics"]["lines"], 2);
}

#[test]
fn fine_tuning_that_raises_the_validation_loss_says_that_init_was_better() {
    let project = create_project();
    project.edit(
        "stages:",
        "stages:
  backwards: {kind: read, source: sample/test.tgt, target: sample/test.src}
  worse: {kind: train, init: model, input: backwards, valid: dev, steps: 30, lr: 0.01}
  better: {kind: train, init: model, input: dev, valid: dev, steps: 5, lr: 0.001}",
    );
    let run = project.run(&["--set", "steps=100"]).assert_stderr_contains(&["`init` was better"]);
    let get_metric = |id, name: &str| run.stage(id)["metrics"][name].clone();
    assert_eq!(get_metric("worse", "init_was_better"), true);
    assert_eq!(get_metric("better", "init_was_better"), false);
    let [before, after] = [("worse", "init_valid_loss"), ("model", "valid_loss")]
        .map(|(id, name)| get_metric(id, name).as_f64().unwrap());
    assert!((before - after).abs() < 0.01, "{before} and {after}");

    let logs = project.torna(&["logs", "experiment.yaml", "worse", "--set", "steps=100"]);
    assert!(logs.stdout.contains("step 0: validation loss"), "{logs:?}");
    project.torna(&["report", "experiment.yaml", "--set", "steps=100"]).assert_exit_code(0);
    assert!(project.read("results/experiment/report.html").contains("was better"));
}
