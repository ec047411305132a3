//! Run records: `torna runs`, `torna runs delete` and `torna run --name`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::cache::RANDOM;
use crate::project::{Project, SPEC, create_gated_command};

pub fn list_runs(project: &Project, args: &[&str]) -> Vec<Value> {
    let stdout = project.torna(&[&["runs", "--json"], args].concat()).assert_exit_code(0).stdout;
    serde_json::from_str::<Value>(&stdout).unwrap()["runs"].as_array().unwrap().clone()
}

fn list_field(project: &Project, field: &str) -> Value {
    list_runs(project, &[]).iter().map(|run| run[field].clone()).collect()
}

/// Newest first.
pub fn list_run_ids(project: &Project, args: &[&str]) -> Vec<String> {
    list_runs(project, args).iter().map(|run| run["id"].as_str().unwrap().into()).collect()
}

#[test]
fn runs_are_listed_newest_first_with_their_flags_and_outcome() {
    let project = Project::with_spec(RANDOM);
    assert!(list_runs(&project, &[]).is_empty() && !project.path(".torna").exists());
    project.run(&["--name", "línea base"]);
    project.run(&["dice", "--set", "n=2"]);
    project.write("other.yaml", "stages:\n  job: {kind: command, run: 'false'}");
    project.torna(&["run", "./other.yaml"]).assert_exit_code(1);

    assert_eq!(list_field(&project, "name"), json!([null, null, "línea base"]));
    assert_eq!(list_field(&project, "overrides"), json!([{}, {"n": "2"}, {}]));
    assert_eq!(list_field(&project, "outcome"), json!(["failed", "succeeded", "succeeded"]));
    let ids = list_run_ids(&project, &[]);
    assert_eq!(list_run_ids(&project, &[SPEC]), ids[1..]);
    assert_eq!(list_run_ids(&project, &[project.path("other.yaml").to_str().unwrap()]), ids[..1]);
    let table = project.torna(&["runs", SPEC]).assert_exit_code(0).stdout;
    let row = table.lines().nth(1).unwrap();
    assert!(row.starts_with(&ids[1]) && row.ends_with("dice --set n=2"), "{table}");

    project
        .torna(&["runs", "delete", &ids[0], "nothing"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["`nothing`"]);
    project.torna(&["runs", "delete", &ids[0], "línea base"]).assert_exit_code(0);
    assert_eq!(list_run_ids(&project, &[]), ids[1..2]);
    assert_eq!(project.plan(&[]).list_ids("cached"), ["copy", "dice"]);
}

#[test]
fn a_name_follows_a_resumed_run_and_is_never_taken_from_other_results() {
    let slow = create_gated_command("slow", r#"touch "$out""#);
    let project = Project::with_spec(&format!("{RANDOM}  slow: {{{slow}}}"));
    let name = ["--name", "paper"];
    let mut run = project.start_run(&name);
    run.wait_until("the script starts", || project.path("slow.started").exists());
    assert_eq!(list_field(&project, "outcome"), json!(["running"]));
    project
        .torna(&["runs", "delete", "paper"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["still running"]);
    run.stop(Signal::SIGKILL);

    project.write("slow.go", "").run(&name);
    project.run(&name);
    assert_eq!(list_field(&project, "outcome"), json!(["succeeded", "succeeded", "interrupted"]));
    assert_eq!(list_field(&project, "name"), json!(["paper", null, null]));
    project
        .try_run(&["--name", "paper", "--set", "n=2"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["`paper` belongs to"]);
    assert!(project.path("results/experiment/dice").exists());
    project.try_run(&["--name", ""]).assert_exit_code(2);
}

#[test]
fn a_record_of_another_format_version_stops_gc_until_it_is_deleted() {
    let project = Project::with_spec(RANDOM);
    project.run(&[]);
    let id = &list_run_ids(&project, &[])[0];
    project.write(&format!(".torna/v1/records/{id}.json"), r#"{"version": 2}"#);
    project.run(&["--set", "n=2"]);
    project.torna(&["runs"]).assert_exit_code(0).assert_stderr_contains(&[id, "version is 2"]);
    project.torna(&["cache", "gc", "--unused"]).assert_exit_code(1).assert_stderr_contains(&[id]);
    assert_eq!(project.plan(&[]).list_ids("cached"), ["copy", "dice"]);
    project.torna(&["runs", "delete", id]).assert_exit_code(0);
    assert!(super::gc::run_gc(&project, &["--unused"]).starts_with("removed 2 results"));
}
