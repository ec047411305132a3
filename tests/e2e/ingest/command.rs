//! The `command` and `file` stages: what a script sees, and what becomes of its outputs.
//! Values must stay text, and nothing half-written may be stored.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::project::{Project, SPEC, is_alive, wait_until};

fn create_script_project(fields: &str, run: &str) -> Project {
    Project::with_spec(&format!(
        "vars: {{value: x}}\nstages:\n  s:\n    kind: command\n    outputs: [out]\n    {fields}\n    run: |\n      {run}\n"
    ))
}

#[test]
fn a_value_stays_text_and_the_script_is_never_substituted() {
    let project = create_script_project(
        "env: {v: '${value}', rate: 5e-5, version: 1.10, lang: no}",
        r#"value=own; echo "$v" ${value} $rate $version $lang > "$out""#,
    );
    let value = r#"$(touch x); `id` "q" 'q' ${value} [a, b] #: \n"#;
    project.run(&["--set", &format!("value={value}")]);
    let path = "results/experiment/s/out";
    assert_eq!(project.read(path), format!("{value} own 0.00005 1.10 no\n"));
}

#[test]
fn a_script_gets_a_clean_environment_and_an_empty_directory() {
    let mut project = create_script_project(
        "pass_env: [TOKEN]",
        r#"echo "key $TOKEN" >&2; echo "${LEAK:-none} $CUDA_X $LC_ALL ${#TOKEN} $(ls -A | wc -l)" > "$out"; cat >> "$out""#,
    );
    for (name, value) in [("LEAK", "1"), ("CUDA_X", "kept"), ("LC_ALL", "C"), ("TOKEN", "hunter2")]
    {
        project.env(name, value);
    }
    project.run(&[]);
    assert_eq!(project.read_result("s.out"), "none kept C.UTF-8 7 0\n");
    assert_eq!(project.torna(&["logs", SPEC, "s"]).stdout, "key *******\n");
    project.env("TOKEN", "another");
    assert!(project.run(&[]).list_executed_ids().is_empty());
}

#[test]
fn errexit_pipefail_and_a_missing_output_fail_the_stage() {
    create_script_project("", r#"false; touch "$out""#).try_run(&[]).assert_exit_code(1);
    create_script_project("", r#"false | cat > "$out""#).try_run(&[]).assert_exit_code(1);
    create_script_project("", "true")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["did not write its output `out`"]);
    create_script_project("", "true\n      nosuchprogram")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["line 2: nosuchprogram"]);
}

#[test]
fn a_child_that_exits_halfway_through_its_input_fails_promptly() {
    let project = Project::with_spec(
        r#"
stages:
  big: {kind: file, path: big.txt}
  half:
    kind: command
    inputs: {text: big}
    outputs: [out]
    pass_env: [PROJECT]
    run: |
      sleep 600 & echo $! > "$PROJECT/sleeper"
      cat "$text" | { head -c 5000000 | tee "$out"; echo; echo "gave up" >&2; exit 1; }
"#,
    );
    project
        .write("big.txt", "123456789\n".repeat(1_000_000))
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["half failed", "| gave up"]);
    assert_eq!(project.plan(&[]).list_ids("will_run"), ["half"]);
    wait_until("its other child is gone", || !is_alive(&project.read("sleeper")));
}

#[test]
fn an_output_is_stored_only_when_the_process_writing_it_has_finished() {
    let project = create_script_project("", r#"echo late > >(sleep 0.3; cat > "$out")"#);
    project.run(&[]);
    assert_eq!(project.read_result("s.out"), "late\n");
}

#[test]
fn a_background_process_that_writes_late_is_waited_for() {
    const WRITE_LATE: &str = r#"sleep 0.3; echo late >> "$out""#;
    for launch in [
        format!("({WRITE_LATE}) > log 2>&1 &"),
        // In a process group of its own.
        format!("set -m; ({WRITE_LATE}) > /dev/null 2>&1 & disown"),
        // With no inherited descriptor, as Python's `subprocess` starts it.
        format!("({WRITE_LATE}) > /dev/null 2>&1 199>&- &"),
    ] {
        let project = create_script_project("", &format!(r#"echo early > "$out"; {launch}"#));
        project.run(&[]);
        assert_eq!(project.read_result("s.out"), "early\nlate\n", "{launch}");
    }
}

#[test]
fn a_background_process_that_keeps_running_fails_the_stage() {
    let project = create_script_project(
        "pass_env: [PROJECT]",
        r#"echo early > "$out"; sleep 600 > /dev/null 2>&1 & echo $! > "$PROJECT/sleeper""#,
    );
    project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&["left a process running"]);
    wait_until("the process is killed", || !is_alive(&project.read("sleeper")));
}

#[test]
fn a_script_that_kills_its_own_group_harms_no_other() {
    let project = Project::with_spec(
        "stages:\n  killer: {kind: command, run: 'sleep 0.1; kill -KILL 0'}\n  bystander: {kind: command, run: 'sleep 0.4'}",
    );
    assert_eq!(
        project.try_run(&["--threads", "2"]).assert_exit_code(1).list_executed_ids(),
        ["bystander"]
    );
}

#[test]
fn links_in_an_output_become_copies() {
    let project = create_script_project(
        "pass_env: [PROJECT]",
        r#"mkdir "$out"; ln -s "$PROJECT/a" "$out/soft"; ln "$PROJECT/a" "$out/hard""#,
    );
    project.write("a", "first").run(&[]);
    assert!(!fs::metadata(project.path("a")).unwrap().permissions().readonly());
    assert!(project.write("a", "later").run(&[]).list_executed_ids().is_empty());
    assert_eq!(
        project.read("results/experiment/s/out/soft")
            + &project.read("results/experiment/s/out/hard"),
        "firstfirst"
    );
}

#[test]
fn a_tool_is_keyed_by_its_content() {
    let mut project = create_script_project("tools: [greet]", r#"greet > "$out""#);
    project.assert_spec_rejected(&[], &["`greet` is not on PATH", "experiment.yaml:6"]);
    project.env(
        "PATH",
        format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    for word in ["hello", "howdy"] {
        project.write("bin/greet", format!("#!/bin/sh\necho {word}\n"));
        fs::set_permissions(project.path("bin/greet"), fs::Permissions::from_mode(0o755)).unwrap();
        assert_eq!(project.run(&[]).list_executed_ids(), ["s"]);
        assert_eq!(project.read_result("s.out").trim(), word);
    }
}

#[test]
fn a_directory_is_tracked_by_every_name_and_byte() {
    let project = Project::with_spec("stages:\n  f: {kind: file, path: data}");
    project.write("data/a/x", "1").write("data/b", "2").run(&[]);
    assert_eq!(project.read("results/experiment/f/a/x"), "1");
    assert_eq!(project.write("data/a/x", "3").run(&[]).list_executed_ids(), ["f"]);
    fs::rename(project.path("data/b"), project.path("data/c")).unwrap();
    assert_eq!(project.run(&[]).list_executed_ids(), ["f"]);
    fs::rename(project.path("data"), project.path("moved")).unwrap();
    assert!(project.edit("data", "moved").run(&[]).list_executed_ids().is_empty());
    project
        .edit("moved", ".")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["holds the cache itself"]);
}

#[test]
fn built_in_stages_check_a_script_s_output_as_they_would_a_file() {
    let project = Project::with_spec(
        r#"
vars: {bytes: '\xef\xbb\xbfa\r\na\r\nb'}
stages:
  made: {kind: command, env: {bytes: "${bytes}"}, outputs: [source, target], run: 'printf "$bytes" | gzip > "$source"; seq 3 > "$target"'}
  text: {kind: dedup, input: made.source}
  pairs: {kind: dedup, input: made}
"#,
    );
    project.run(&[]);
    assert_eq!(
        (project.read_result("text"), project.read_result("pairs.source")),
        ("a\nb\n".into(), "a\na\nb\n".into())
    );
    project
        .try_run(&["text", "--set", r"bytes=a\n\xff\n"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["made.source", "line 2"]);
    project
        .try_run(&["pairs", "--set", "bytes=a"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["source has 1 lines and its target has 3"]);
}

#[test]
fn variable_names_are_checked() {
    create_script_project("env: {my-var: 1}", "true").assert_spec_rejected(
        &[],
        &["`my-var` can't be the name of a shell variable", "experiment.yaml:6"],
    );
    create_script_project("env: {out: 1}", "true")
        .assert_spec_rejected(&[], &["`out` is given twice"]);
}
