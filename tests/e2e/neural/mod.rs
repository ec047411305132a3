//! Training and decoding.

mod automatic;
mod comet;
mod curves;
mod decoding;
mod defaults;
mod direction;
#[cfg(not(any(feature = "cuda", feature = "wgpu")))]
mod doctor;
mod fine_tuning;
mod long_lines;
mod published;
mod released_formats;
mod spelling;
mod tags;
mod training;

use serde_json::Value;

use crate::project::{CompletedProcess, Project};

/// The sample as `pairs` and `dev`, a vocabulary, and `model`, whose options are the anchor `training`.
const BASE_SPEC: &str = "
stages:
  pairs: {kind: read, source: sample/train.src, target: sample/train.tgt}
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  vocab: {kind: vocab, inputs: pairs, size: 400}
  model:
    kind: train
    input: pairs
    <<: &training
      vocab: vocab
      arch: {dim: 32, heads: 2, ffn: 32, encoder_layers: 1, decoder_layers: 1}
      steps: 40
      max_tokens: 300
      lr: 0.01
      precision: fp32
";

/// A project with the sample, and [`BASE_SPEC`] followed by `stages`.
fn create_project(stages: &[&str]) -> Project {
    let stages: String = stages.iter().map(|stage| format!("  {stage}\n")).collect();
    let project = Project::with_spec(&(BASE_SPEC.to_owned() + &stages));
    project.add_sample();
    project
}

/// Runs `torna translate --model MODEL FLAGS` on `input`.
fn run_translate(
    project: &Project,
    model: &str,
    input: impl AsRef<[u8]>,
    flags: &[&str],
) -> CompletedProcess {
    project.write("input.txt", input);
    let args = ["translate", "--model", model, "--input", "input.txt", "--precision", "fp32"];
    project.torna(&[&args, flags].concat())
}

/// Copies the result of the model stage `stage` to `directory`, as writable files.
fn copy_model(project: &Project, stage: &str, directory: &str) {
    for file in std::fs::read_dir(project.get_result_path(stage)).unwrap().map(Result::unwrap) {
        let name = format!("{directory}/{}", file.file_name().display());
        project.write(&name, std::fs::read(file.path()).unwrap());
    }
}

fn read_nbest(project: &Project, reference: &str) -> Vec<torna_nbest::Entry> {
    torna_nbest::read(&project.get_result_path(reference)).unwrap().map(Result::unwrap).collect()
}

fn read_json(project: &Project, stage: &str, file_name: &str) -> Value {
    serde_json::from_str(&project.read(project.get_result_path(stage).join(file_name))).unwrap()
}
