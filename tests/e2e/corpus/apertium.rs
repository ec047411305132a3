//! The `apertium` stage, against the real program: lines stay apart, marks survive, shards resume.
//! Modes that misbehave are written here, and run by the real driver's tools.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::project::{Project, wait_until};

fn create_project(text: &str, fields: &str) -> Project {
    let project = Project::with_spec(&format!(
        "stages:\n  text: {{kind: read, text: text}}\n  out: {{kind: apertium, input: text, {fields}}}\n"
    ));
    project.write("text", text);
    project
}

fn translate_text(text: &str, fields: &str) -> String {
    let project = create_project(text, fields);
    project.run(&[]);
    project.read_result("out")
}

/// A project whose only mode runs `script`. Apertium gives it the flag `-z`.
fn create_project_with_mode(text: &str, script: &str) -> Project {
    let mut project = create_project(text, "modes: [own], data_dir: pair, timeout: 60");
    project.write("script", script).write("bin/own-step", "#!/bin/sh\nexec bash \"$2\"\n");
    fs::set_permissions(project.path("bin/own-step"), fs::Permissions::from_mode(0o755)).unwrap();
    project.env(
        "PATH",
        format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    let mode = format!("own-step '{}'\n", project.path("script").display());
    project.write("pair/modes/own.mode", mode);
    project
}

#[test]
fn a_missing_program_is_reported_before_any_work() {
    let mut project = create_project("a\n", "modes: [spa-arg]");
    project.env("PATH", "/nowhere");
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["apt install apertium"]);
    project.torna(&["path", "experiment.yaml", "text"]).assert_exit_code(1);
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn a_missing_mode_is_reported_with_what_to_install() {
    let project = create_project("a\n", "modes: [spa-arg, arg-xyz]");
    project
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["`arg-xyz` is not installed", "apertium-xyz-arg"]);
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn each_line_is_translated_alone() {
    assert_eq!(
        translate_text("el\nagua\nde\nel perro\n", "modes: [spa-arg]"),
        "lo\naugua\nde\nlo can\n"
    );
    assert_eq!(translate_text("a\n\n \nb", "modes: [spa-arg]"), "a\n\n \nb\n");
    assert_eq!(
        translate_text("la cancio\u{301}n\n", "modes: [spa-arg]"),
        translate_text("la canción\n", "modes: [spa-arg]")
    );
    assert_eq!(translate_text("", "modes: [spa-arg]"), "");
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn the_users_own_marks_survive() {
    let marks = "a@b\n^$q\n[x] \\ /\n*x #y\n{<~>}\nx\\\n[]\nx.[]\n";
    assert_eq!(translate_text(marks, "modes: [spa-arg, arg-spa]"), marks);
    assert_eq!(translate_text("\u{ffff}\nperro\n", "modes: [spa-arg]"), "\u{fffd}\ncan\n");
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn a_chain_marks_unknown_words_once() {
    assert_eq!(
        translate_text("el perro zzyx\n", "modes: [spa-arg, arg-spa], marks: true"),
        "el perro *zzyx\n"
    );
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn a_killed_run_resumes_to_the_same_bytes_on_any_threads() {
    let words = ["la", "como", "vino", "bajo", "el", "sobre", "una", "cura", "de", "este", "para"];
    let lines = words.iter().permutations(4).cycle().take(16_000);
    let text: String = lines.map(|words| words.into_iter().join(" ") + "\n").collect();
    let expected = translate_text(&text, "modes: [spa-arg]");
    assert_eq!(expected.lines().count(), 16_000);

    let project = create_project(&text, "modes: [spa-arg]");
    let mut run = project.start_run(&["--threads", "1"]);
    run.wait_until("a shard was done", || {
        project.list_saved_states().iter().any(|state| state.join("lines-0-5000").exists())
    });
    run.stop(Signal::SIGKILL);
    project.run(&["--threads", "3"]).assert_stderr_contains(&["resumed at"]);
    assert!(project.read_result("out") == expected);
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn a_tag_is_copied_and_not_translated() {
    let project = create_project("el perro\n", "modes: [spa-arg]");
    let stages =
        "input: tagged, modes: [spa-arg]}\n  tagged: {kind: concat, inputs: text, tags: agua}";
    project.edit("input: text, modes: [spa-arg]}", stages).run(&[]);
    assert_eq!(project.read_result("out"), "agua lo can\n");
}

#[test]
#[ignore = "needs Apertium"]
fn a_changed_pair_file_reruns_the_stage() {
    let project = create_project_with_mode("a\n", "tr a b");
    project.run(&[]);
    assert_eq!(project.write("script", "tr a c").run(&[]).list_executed_ids(), ["out"]);
    assert_eq!(project.read_result("out"), "c\n");
}

#[test]
#[ignore = "needs Apertium"]
fn a_mode_that_fails_or_loses_a_line_gives_no_result() {
    let text = format!("{}\n", "word ".repeat(400)).repeat(5000);
    let project = create_project_with_mode(&text, "head -c 5000000; echo 'bad rule' >&2; exit 1");
    project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&["`own` failed", "bad rule"]);
    project.write("script", "sed -z 2d");
    project
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["changed the line count", "4999 lines"]);
}

#[test]
#[ignore = "needs Apertium"]
fn a_stuck_mode_ends_at_the_timeout_or_with_torna() {
    let project = create_project_with_mode("a\n", "");
    let pid_file = project.path("pid");
    project.write("script", format!("echo $$ > '{}'; exec sleep 600", pid_file.display()));
    let read_pid = || fs::read_to_string(&pid_file).unwrap_or_default().trim().to_owned();
    let has_ended = || {
        fs::read_to_string(format!("/proc/{}/cmdline", read_pid())).unwrap_or_default().is_empty()
    };

    let mut run = project.start_run(&[]);
    run.wait_until("the mode started", || !read_pid().is_empty());
    run.stop(Signal::SIGKILL);
    wait_until("the mode ended", has_ended);

    project
        .edit("timeout: 60", "timeout: 1")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["no output for 1 s"]);
    wait_until("the mode ended", has_ended);
}
