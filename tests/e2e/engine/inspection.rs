//! `plan`, `status`, `logs` and `graph`: what torna reports about an experiment.
//! None of them runs a stage, and all work while a run is in progress.

use crate::project::{Project, SPEC, create_gated_command};

const CLEANING: &str = "
stages:
  raw: {kind: read, source: a.txt, target: b.txt}
  short: {kind: ratio_filter, input: raw}
  unique: {kind: dedup, input: short}
";

fn create_project() -> Project {
    let project = Project::with_spec(CLEANING);
    project.write("a.txt", "one two\n").write("b.txt", "uno dos\n");
    project
}

fn get_reason(project: &Project, id: &str) -> String {
    project.plan(&[]).stage(id)["reason"].as_str().unwrap().into()
}

#[test]
fn plan_writes_nothing() {
    let project = create_project();
    let plan = project.plan(&[]);
    assert_eq!(
        (plan.list_ids("will_run"), plan.list_ids("may_run").len()),
        (vec!["raw".into()], 2)
    );
    assert_eq!(
        [get_reason(&project, "raw"), get_reason(&project, "short")],
        ["it has not run before", "waits on raw"]
    );
    assert!(!project.path(".torna").exists() && !project.path("results").exists());
}

#[test]
fn plan_names_the_parameter_input_or_file_that_changed() {
    let project = create_project();
    project.run(&[]);
    assert_eq!(
        get_reason(project.edit("input: raw", "input: raw, max_tokens: 100"), "short"),
        "max_tokens: 140 -> 100"
    );
    let text = project.torna(&["plan", SPEC]).assert_exit_code(0).stdout;
    assert!(text.contains("will run  short   max_tokens: 140 -> 100 (took 0."), "{text}");
    project.run(&[]);

    project.write("b.txt", "un dos\n").edit("100", "90");
    assert_eq!(
        [get_reason(&project, "raw"), get_reason(&project, "short")],
        ["target: b.txt changed", "waits on raw; max_tokens: 100 -> 90"]
    );
    project.run(&["short"]);
    assert_eq!(get_reason(&project, "unique"), "input: short changed");
    assert_eq!(project.plan(&["--force", "raw"]).stage("raw")["reason"], "--force asks for it");
}

#[test]
fn plan_names_the_file_that_changed_among_globs() {
    let project =
        Project::with_spec("stages:\n  raw: {kind: read, source: '*.es', target: '*.an'}");
    let write_pair = |name: &str, text: &str| {
        project.write(&format!("{name}.es"), text).write(&format!("{name}.an"), text);
    };
    for name in ["a", "b", "c"] {
        write_pair(name, name);
    }
    let key = project.run(&[]).stage("raw")["key"].as_str().unwrap().to_owned();
    project.write("b.es", "a");
    assert_eq!(get_reason(&project, "raw"), "source: b.es changed");
    write_pair("b", "b");
    write_pair("aa", "aa");
    let added = "source: aa.es was added; target: aa.an was added";
    assert_eq!(get_reason(&project, "raw"), added);
    for name in ["c.es", "c.an"] {
        std::fs::remove_file(project.path(name)).unwrap();
    }
    assert_eq!(
        get_reason(&project, "raw"),
        "source: aa.es was added; source: c.es was removed; target: aa.an was added; target: c.an was removed"
    );

    // Version 0.1.0 stored no file names.
    std::fs::remove_dir_all(project.path(format!(".torna/v1/store/{key}/details"))).unwrap();
    write_pair("c", "c");
    assert_eq!(get_reason(&project, "raw"), added);
    for name in ["aa.es", "aa.an"] {
        std::fs::remove_file(project.path(name)).unwrap();
    }
    project.write("b.an", "other");
    assert_eq!(get_reason(&project, "raw"), "target: b.an changed");
}

#[test]
fn status_and_logs_follow_a_run() {
    let slow = create_gated_command("slow", r#"echo two; touch "$out""#)
        .replace("run: '", "run: 'echo one; ");
    let project = Project::with_spec(&format!(
        "stages:\n  slow: {{{slow}}}\n  next: {{kind: command, inputs: {{s: slow}}, run: 'echo bad; false'}}"
    ));
    let list_states = || {
        project
            .torna(&["status", SPEC])
            .assert_exit_code(0)
            .stdout
            .lines()
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let read_log = |id| project.torna(&["logs", SPEC, id]).assert_exit_code(0).stdout;
    assert_eq!(list_states(), ["ready", "waiting"]);
    let mut run = project.start_run(&[]);
    run.wait_until("the first line is logged", || read_log("slow") == "one\n");
    assert_eq!(list_states(), ["running", "waiting"]);
    let follower = project.start(&["logs", SPEC, "slow", "--follow"]);
    project.write("slow.go", "");
    run.wait().assert_exit_code(1);
    assert_eq!(follower.wait().assert_exit_code(0).stdout, "one\ntwo\n");
    assert_eq!(list_states(), ["cached", "failed"]);
    assert_eq!(read_log("next"), "bad\nerror: the script ended with exit status: 1\n");
}

#[test]
fn graph_writes_dot_and_mermaid_with_labels_as_text() {
    let project = Project::with_spec(
        "grid: {v: ['a\"<b>']}\nstages:\n  f: {kind: file, path: '${v}'}\n  d: {kind: dedup, input: f}",
    );
    let dot = project.torna(&["graph", SPEC]).assert_exit_code(0).stdout;
    assert!(
        dot.starts_with("digraph")
            && dot.contains(r#"n0 [label="f@v=a\"<b>\nfile"];"#)
            && dot.contains("n0 -> n1;"),
        "{dot}"
    );
    let mermaid = project.torna(&["graph", SPEC, "--format", "mermaid"]).assert_exit_code(0).stdout;
    assert!(
        mermaid.contains(r#"n1["d@v=a#34;#60;b#62;<br>dedup"]"#) && mermaid.contains("n0 --> n1"),
        "{mermaid}"
    );
}

#[test]
fn stages_and_completions_describe_the_program() {
    let project = Project::new();
    assert!(
        project
            .torna(&["stages"])
            .assert_exit_code(0)
            .stdout
            .lines()
            .any(|line| line.starts_with("noisy_channel "))
    );
    assert!(
        project
            .torna(&["stages", "ratio_filter"])
            .assert_exit_code(0)
            .stdout
            .contains("max_tokens: a whole number (at least 1); `140` by default")
    );
    project
        .torna(&["stages", "trian"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["did you mean `train`?"]);
    assert!(
        project.torna(&["completions", "bash"]).assert_exit_code(0).stdout.contains("--cache-dir")
    );
}
