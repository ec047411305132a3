//! Files, downloads, scripts and the shipped pipelines.

mod command;
mod datasets;
mod downloading;
mod hub;
mod localization;
mod pipelines;
mod reading;
mod similarity;
mod tables;
mod tmx;
mod wmt;

use std::process::Command;

use crate::project::{Project, SPEC};

/// A project whose stage `raw` is a `read` with `fields`.
fn create_read_project(fields: &str) -> Project {
    Project::with_spec(&format!("stages:\n  raw: {{kind: read, {fields}}}\n"))
}

#[track_caller]
fn assert_reads_pairs(project: &Project, source: &str, target: &str) {
    project.run(&[]);
    assert_eq!(project.read_result("raw.source"), source);
    assert_eq!(project.read_result("raw.target"), target);
}

/// Asserts that a stage fails with a message that contains each of `texts`.
#[track_caller]
fn assert_run_fails(project: &Project, texts: &[&str]) {
    project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(texts);
}

/// The `FILE:LINE` of each file that a line of a `read` stage came from, separated by spaces.
#[track_caller]
fn get_origin(project: &Project, reference: &str, line: usize) -> String {
    let traced =
        project.torna(&["lineage", SPEC, reference, "--line", &line.to_string(), "--json"]);
    let json: serde_json::Value = serde_json::from_str(&traced.assert_exit_code(0).stdout).unwrap();
    serde_json::from_value::<Vec<String>>(json["traces"][0]["locations"].clone()).unwrap().join(" ")
}

fn encode_utf16_with_bom(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// The standard output of a shell command, run in an empty directory.
fn capture_shell_output(command: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let output =
        Command::new("sh").args(["-ec", command]).current_dir(&directory).output().unwrap();
    assert!(output.status.success());
    output.stdout
}

fn build_zip<'a>(
    members: impl IntoIterator<Item = (impl ToString, &'a str)>,
    password: Option<&str>,
) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in members {
        let options = zip::write::SimpleFileOptions::default();
        let options = password.map_or(options, |password| {
            options.with_aes_encryption(zip::AesMode::Aes256, password)
        });
        archive.start_file(name, options).unwrap();
        std::io::Write::write_all(&mut archive, content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
