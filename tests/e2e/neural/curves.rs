//! Learning curves during and after a training: in `status --json`, in the report, and for TensorBoard.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::project::{Project, RunningProcess, SPEC, get_required_path};

fn create_project(step_count: usize) -> Project {
    let project = Project::with_spec(&format!(
        "
stages:
  pairs: {{kind: read, source: sample/dev.src, target: sample/dev.tgt}}
  vocab: {{kind: vocab, inputs: pairs, size: 350}}
  model:
    kind: train
    input: pairs
    valid: pairs
    vocab: vocab
    arch: {{dim: 16, heads: 1, ffn: 16, encoder_layers: 1, decoder_layers: 1}}
    steps: {step_count}
    max_tokens: 200
    validate_every: 5
"
    ));
    project.add_sample();
    project
}

fn read_curve(project: &Project) -> Vec<Value> {
    let model = project.torna(&["status", SPEC, "--json"]).assert_exit_code(0).stage("model");
    model["curve"].as_array().cloned().unwrap_or_default()
}

#[test]
fn a_running_training_shows_its_curve_and_a_resumed_one_extends_it() {
    let project = create_project(10_000_000);
    let mut run = project.start_run(&[]);
    run.wait_until("the curve has two points", || read_curve(&project).len() >= 2);
    let first_points = read_curve(&project)[..2].to_vec();
    assert_eq!(first_points[1]["step"], 10);
    assert!(first_points[1]["valid_loss"].as_f64().unwrap() > 0.0);
    project.torna(&["report", SPEC]).assert_exit_code(0);
    assert!(
        project.read("results/experiment/report.html").contains("The validation loss of model")
    );
    run.stop(Signal::SIGINT).assert_exit_code(130);

    let point_count = read_curve(&project).len();
    let mut run = project.start_run(&[]);
    run.wait_until("the curve has grown", || read_curve(&project).len() > point_count);
    run.stop(Signal::SIGINT);
    assert_eq!(read_curve(&project)[..2], first_points);
}

#[test]
#[ignore = "needs TensorBoard in TORNA_TEST_PYTHON"]
fn tensorboard_reads_the_values_of_the_curve() {
    const SCRIPT: &str = "
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
print(json.dumps([[e.step, e.value] for e in EventAccumulator(sys.argv[1]).Reload().Scalars('valid_loss')]))";
    let project = create_project(20);
    project.run(&[]);
    let runs = project.torna(&["status", SPEC, "--tensorboard"]).assert_exit_code(0).stdout;
    let mut command = Command::new(get_required_path("TORNA_TEST_PYTHON"));
    command.args(["-c", SCRIPT, runs.trim().strip_prefix("model:").unwrap()]);
    command.current_dir(project.path(""));
    let stdout = RunningProcess::new(command).wait().assert_exit_code(0).stdout;
    let events: Vec<(usize, f64)> = serde_json::from_str(&stdout).unwrap();
    itertools::assert_equal(events.iter().map(|event| event.0), [5, 10, 15, 20]);
    let curve = read_curve(&project);
    for (step, actual) in events {
        let expected = curve[step - 1]["valid_loss"].as_f64().unwrap();
        assert!((actual - expected).abs() < 1e-4, "step {step}: {actual}, expected {expected}");
    }
}
