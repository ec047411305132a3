//! `translate`, `noisy_channel` and `rescore` as stages, and `torna translate` in a pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{copy_model, run_translate};
use crate::every_kind;
use crate::project::Project;

const MODEL_PATH: &str = "results/experiment/train";
const RERANKING_FLAGS: [&str; 4] =
    ["--channel", "results/experiment/channel", "--lm", "results/experiment/train_lm"];

/// The experiment of every kind, with `text` as the stage `text`, and these stages added.
fn create_project(text: &str, added: Value) -> Project {
    let (project, mut stages) =
        (every_kind::project("http://127.0.0.1:1"), every_kind::stages("http://127.0.0.1:1"));
    stages.insert("text".into(), json!({"kind": "read", "text": "text.txt"}));
    stages.extend(added.as_object().unwrap().clone());
    every_kind::write_spec(project.write("text.txt", text), &stages);
    project
}

fn list_decoding_stages() -> Value {
    json!({
        "beam": {"kind": "translate", "model": "train", "input": "text", "beam": 2, "max_length_ratio": 0.1},
        "sampled_output": {"kind": "translate", "model": "train", "input": "text", "sampling": {"top_p": 0.9}, "max_length_ratio": 0.1},
        "reranked": {"kind": "noisy_channel", "model": "train", "channel": "channel", "lm": "train_lm", "input": "text", "beam": 2, "candidates": 1, "max_length_ratio": 0.1},
    })
}

#[test]
fn every_input_line_gives_one_output_line() {
    let project = create_project(
        &format!("a\n\n \n{}\nḤ 字 🙂 <unk>", "ab cd ".repeat(600)),
        list_decoding_stages(),
    );
    project
        .run(&["beam", "sampled_output", "reranked"])
        .assert_stderr_contains(&["line 4 was cut at spaces or words"]);
    for stage in ["beam", "sampled_output", "reranked"] {
        let output = project.read_result(stage);
        assert_eq!(
            output.lines().map(str::is_empty).collect::<Vec<_>>()[..3],
            [false, true, true],
            "{stage}"
        );
        assert_eq!(output.lines().count(), 5, "{stage}");
        assert!(!output.contains("<unk>"), "{output}");
    }
}

#[test]
fn killed_search_resumes_at_its_last_shard_with_the_same_bytes_and_counts() {
    for (stage, copies) in [("sampled_output", 25), ("reranked", 2)] {
        let project = create_project("", list_decoding_stages());
        project
            .write("text.txt", project.read("sample/mono.tgt").repeat(copies))
            .run(&["train", "channel", "train_lm"]);
        let mut run = project.start_run(&[stage, "--threads", "1"]);
        run.wait_until("a shard is saved", || project.has_saved_shard());
        run.stop(Signal::SIGKILL);
        let resumed_run = project.run(&[stage]).assert_stderr_contains(&["resumed at"]);
        let resumed = project.read_result(&format!("{stage}.nbest"));
        let [resumed_count, expected_count] =
            [resumed_run, project.run(&[stage, "--force", stage])]
                .map(|run| run.stage(stage)["metrics"]["length_limited_lines"].as_u64().unwrap());
        assert!(resumed_count == expected_count && expected_count > 0);
        assert!(resumed == project.read_result(&format!("{stage}.nbest")));
    }
}

#[test]
fn zero_weights_give_plain_beam_search_and_a_grid_of_weights_decodes_once() {
    let zero = json!({"kind": "noisy_channel", "model": "train", "channel": "channel", "lm": "train_lm", "input": "dev.source", "beam": 3, "channel_weight": 0, "lm_weight": 0, "precision": "fp32"});
    let project = create_project(
        "",
        json!({"zero": zero, "grid": {"kind": "rerank", "input": "rescore", "channel_weight": "${ch}", "lm_weight": "${lm}"}}),
    );
    let executed_ids = project
        .edit("\"stages\"", "\"grid\": {\"ch\": [0, 0.5, 1], \"lm\": [0, 0.5, 1]}, \"stages\"")
        .run(&["grid", "zero"])
        .list_executed_ids();
    let count = |name: &str| executed_ids.iter().filter(|id| id.starts_with(name)).count();
    assert_eq!([count("translate"), count("rescore"), count("grid")], [1, 1, 9]);
    assert_eq!(project.read_result("grid@ch=0@lm=0"), project.read_result("translate"));
    assert_eq!(project.read_result("zero"), project.read_result("translate"));
    assert_ne!(project.read_result("grid@ch=1@lm=1"), project.read_result("translate"));
}

#[test]
fn command_output_equals_stage_output() {
    let project = create_project("", list_decoding_stages());
    project.write("text.txt", project.read("sample/dev.src").replace('\n', "\r\n")).run(&[
        "beam",
        "sampled_output",
        "reranked",
    ]);
    let shared =
        ["translate", "--model", MODEL_PATH, "-i", "text.txt", "--max-length-ratio", "0.1"];
    let reranking = [&RERANKING_FLAGS[..], &["--beam", "2", "--candidates", "1"]].concat();
    for (stage, flags) in [
        ("beam", &["--beam", "2"][..]),
        ("sampled_output", &["--sample", "--top-p", "0.9"]),
        ("reranked", &reranking),
    ] {
        assert_eq!(
            project.torna(&[&shared, flags].concat()).assert_exit_code(0).stdout,
            project.read_result(stage)
        );
    }
    project
        .torna(&["translate", "--model", "sample"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["sample is not a model"]);
    project
        .torna(&["translate", "--model", RERANKING_FLAGS[3]])
        .assert_exit_code(1)
        .assert_stderr_contains(&["not a translation model"]);
    project
        .torna(&["translate", "--model", "gone"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["there is no model at gone"]);
    project
        .torna(&["translate", "--model", MODEL_PATH, "--lm-weight", "1"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["--lm"]);
    for (flags, message) in [
        (&["--top-k", "3"][..], "--sample"),
        (&["--beam", "1001"], "at most 1000"),
        (&["--sample", "--top-p", "0"], "above 0"),
        (&["--lenpen", "nan"], "must be a number"),
    ] {
        let run = project.torna(&[&["translate", "--model", MODEL_PATH], flags].concat());
        run.assert_exit_code(2).assert_stderr_contains(&[message]);
    }
}

#[test]
fn command_translates_each_line_on_arrival_and_exits_with_no_error_on_a_closed_pipe() {
    let project = create_project("", json!({}));
    project.run(&["train"]);
    let mut command = project.command(&["translate", "--model", MODEL_PATH]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, mut stdout_lines) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for line in ["a", "a longer line"] {
        writeln!(stdin, "{line}").unwrap();
        assert!(!stdout_lines.next().unwrap().unwrap().is_empty());
    }
    drop(stdout_lines);
    writeln!(stdin, "stdout is closed").unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(0), "{stderr}");
    // Only the warnings about the lines that were translated, such as looping ones, may remain.
    assert!(stderr.lines().all(|line| line.starts_with("warning: line ")), "{stderr}");
}

#[test]
fn command_prints_every_line_before_an_invalid_byte() {
    let project = super::create_project(&[]);
    project.run(&["model"]);
    let input = [&b"la fena\n".repeat(499)[..], b"la \xff\nla fena\n"].concat();
    let run = run_translate(&project, "results/experiment/model", input, &["--beam", "1"]);
    let run = run.assert_exit_code(1).assert_stderr_contains(&["input.txt, line 500"]);
    assert_eq!(run.stdout.lines().count(), 499);
}

#[test]
fn invalid_model_directory_is_an_error() {
    let project = super::create_project(&[]);
    project
        .edit("decoder_layers: 1", "decoder_layers: 2")
        .edit("steps: 40", "steps: 1")
        .run(&["model"]);
    let assert_rejected = |file_name: &str, corrupt: &dyn Fn(Vec<u8>) -> Vec<u8>| {
        copy_model(&project, "model", "copy");
        let path = format!("copy/{file_name}");
        project.write(&path, corrupt(std::fs::read(project.path(&path)).unwrap()));
        run_translate(&project, "copy", "la", &[])
            .assert_exit_code(1)
            .assert_stderr_contains(&[file_name]);
    };
    let replace_text = |old: &'static str, new: &'static str| {
        move |bytes| String::from_utf8(bytes).unwrap().replace(old, new).into_bytes()
    };
    assert_rejected("torna-metadata.json", &replace_text("\"version\":1", "\"version\":2"));
    assert_rejected("config.json", &replace_text("\"decoder_layers\": 2", "\"decoder_layers\": 1"));
    assert_rejected("model.safetensors", &|mut bytes| {
        *bytes.last_chunk_mut().unwrap() = f32::NAN.to_le_bytes();
        bytes
    });
}

#[test]
fn unsupported_bf16_is_reported() {
    let project = super::create_project(&[]);
    let run = project.edit("precision: fp32", "precision: bf16").run(&["model"]);
    let entry = project.path(".torna/v1/store").join(run.stage("model")["key"].as_str().unwrap());
    let manifest: Value = serde_json::from_str(&project.read(entry.join("manifest.json"))).unwrap();
    let is_unsupported = manifest["provenance"]["facts"]["precision"] != "bf16";
    let args = ["translate", "--model", "results/experiment/model", "--precision", "bf16"];
    for stderr in [run.stderr, project.torna(&args).assert_exit_code(0).stderr] {
        assert_eq!(stderr.contains("this device does not support"), is_unsupported, "{stderr}");
    }
}
