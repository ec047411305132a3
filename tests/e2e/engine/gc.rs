//! `torna cache gc`: what each scope removes, and what none does.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;

use super::cache::RANDOM;
use super::records::list_run_ids;
use crate::project::{Project, SPEC, create_gated_command};

const REMOVE_ALL: [&str; 2] = ["--max-size", "0"];

#[track_caller]
pub fn run_gc(project: &Project, args: &[&str]) -> String {
    project.torna(&[&["cache", "gc"], args].concat()).assert_exit_code(0).stdout
}

/// Runs `dice` with this `n`, and returns its key.
fn run_dice(project: &Project, n: u32, args: &[&str]) -> String {
    let run = project.run(&[&["dice", "--set", &format!("n={n}")], args].concat());
    run.stage("dice")["key"].as_str().unwrap().into()
}

fn is_cached(project: &Project, n: u32) -> bool {
    project.plan(&["dice", "--set", &format!("n={n}")]).list_ids("cached") == ["dice"]
}

#[test]
fn a_bare_gc_keeps_results_after_a_trial_or_a_failure_and_lists_them() {
    let project = Project::with_spec(RANDOM);
    project.run(&[]);
    project.run(&["--set", "n=2"]);
    project.edit("echo $n", "ecko $n").try_run(&[]).assert_exit_code(1);
    let output = run_gc(&project, &[]);
    assert!(output.starts_with("removed 0 results"), "{output}");
    let row = output.lines().find(|line| line.starts_with("  command")).unwrap();
    assert!(row.contains("4 results") && row.contains("B  ") && row.contains("took 0."), "{row}");
    assert!(run_gc(&project, &["--unused"]).starts_with("removed 0 results"));

    project.edit("ecko $n", "echo $n");
    assert_eq!(project.run(&[]).list_ids("cached"), ["copy", "dice"]);
}

#[test]
fn a_bare_gc_removes_scratch_files_and_keeps_checkpoints_of_any_age() {
    let slow = create_gated_command("slow", r#"touch "$out""#)
        .replace("run: '", "run: 'head -c 4096 /dev/zero > temporary; ");
    let project =
        Project::with_spec(&format!("{RANDOM}  slow: {{inputs: {{dice: dice.out}}, {slow}}}"));
    let mut run = project.start_run(&["slow"]);
    run.wait_until("the script starts", || project.path("slow.started").exists());
    run.stop(Signal::SIGKILL);
    let key = project.plan(&["slow"]).stage("slow")["key"].as_str().unwrap().to_owned();
    let checkpoint = format!(".torna/v1/work/{key}/state/checkpoint");
    project.write(&checkpoint, "weights");
    set_age(&project, &format!("work/{key}"), 400);

    assert!(run_gc(&project, &[]).starts_with("removed 0 results, 0 B, and 4.0 KiB of scratch"));
    assert!(run_gc(&project, &[]).starts_with("removed 0 results, 0 B, and 0 B of scratch"));
    // The killed run's record has this key, which was unknown when the run began.
    run_gc(&project, &["--unused"]);
    run_gc(&project, &[SPEC]);
    assert_eq!(project.read(&checkpoint), "weights");

    project.torna(&["runs", "delete", &list_run_ids(&project, &[])[0]]).assert_exit_code(0);
    assert!(run_gc(&project, &["--unused"]).starts_with("removed 1 result,"));
    assert!(!project.path(&checkpoint).exists());
}

#[test]
fn unused_removes_what_no_recorded_run_used_and_no_scope_removes_a_named_run() {
    let project = Project::with_spec(RANDOM);
    run_dice(&project, 1, &["--name", "paper"]);
    for n in [2, 3, 3, 4] {
        run_dice(&project, n, &[]);
    }
    let list_cached = || [1, 2, 3, 4].map(|n| is_cached(&project, n));
    let ids = list_run_ids(&project, &[]);
    project.torna(&["runs", "delete", &ids[2], &ids[3]]).assert_exit_code(0);
    assert!(
        run_gc(&project, &[]).contains("--unused can remove what no recorded run used: 1 result")
    );
    assert!(run_gc(&project, &["--unused", "--older-than", "1d"]).starts_with("removed 0 results"));
    assert!(run_gc(&project, &["--unused", "--dry-run"]).starts_with("would remove 1 result,"));
    assert_eq!(list_cached(), [true; 4]);
    run_gc(&project, &["--unused"]);
    assert_eq!(list_cached(), [true, false, true, true]);

    run_gc(&project, &REMOVE_ALL);
    assert_eq!(list_cached(), [true, false, false, true], "one is named, and one is linked");
    project.torna(&["runs", "delete", "paper"]).assert_exit_code(0);
    run_gc(&project, &["--unused"]);
    assert_eq!(list_cached(), [false, false, false, true]);
}

#[test]
fn a_random_output_stays_consistent_through_gc() {
    let project = Project::with_spec(RANDOM);
    project.run(&[]);
    assert!(run_gc(&project, &REMOVE_ALL).starts_with("removed 0 results"));
    assert!(project.run(&[]).list_executed_ids().is_empty());
    fs::remove_file(project.path("results/experiment/dice")).unwrap();
    assert!(run_gc(&project, &REMOVE_ALL).starts_with("removed 1 result,"));
    assert_eq!(project.run(&[]).list_executed_ids(), ["copy", "dice"]);
    assert!(project.run(&[]).list_executed_ids().is_empty());
    assert_eq!(project.read_result("copy.out"), project.read_result("dice.out"));
}

/// Sets the `mtime` of everything under `directory` in the cache.
fn set_age(project: &Project, directory: &str, day_count: u64) {
    let time = SystemTime::now() - Duration::from_secs(day_count * 86_400);
    for item in walkdir::WalkDir::new(project.path(".torna/v1").join(directory)) {
        File::open(item.unwrap().path()).unwrap().set_modified(time).unwrap();
    }
}

#[test]
fn gc_removes_by_age_size_or_spec() {
    let project = Project::with_spec(RANDOM);
    let keys = [1, 2, 3, 4, 5].map(|n| run_dice(&project, n, &[]));
    let list_cached = || [1, 2, 3, 4, 5].map(|n| is_cached(&project, n));
    assert!(run_gc(&project, &["--max-size", "0", "--dry-run"]).contains("would remove 4 results"));

    set_age(&project, &format!("store/{}", keys[0]), 40);
    run_gc(&project, &["--older-than", "30d"]);
    assert_eq!(list_cached(), [false, true, true, true, true]);

    run_dice(&project, 2, &[]);
    run_dice(&project, 5, &[]);
    let files = walkdir::WalkDir::new(project.path(".torna/v1/store")).into_iter();
    let files = files.map(|item| item.unwrap().metadata().unwrap());
    let byte_count: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    run_gc(&project, &["--max-size", &(byte_count - 1).to_string()]);
    assert_eq!(list_cached(), [false, true, false, true, true], "least recently used first");

    // The key of `copy` is unknown while `dice` has no result, so any command may be needed.
    assert!(run_gc(&project, &[SPEC, "--set", "n=9"]).starts_with("removed 0 results"));
    project.write("other.yaml", RANDOM);
    assert!(run_gc(&project, &["other.yaml", "--set", "n=4"]).starts_with("removed 0 results"));
    run_gc(&project, &[SPEC, "--set", "n=4"]);
    assert_eq!(list_cached(), [false, false, false, true, true]);
    let sizes = project.torna(&["cache", "size"]).assert_exit_code(0).stdout;
    assert!(sizes.contains("command  2 results"), "{sizes}");
}

#[test]
fn gc_removes_nothing_from_a_live_run() {
    let slow = create_gated_command("slow", r#"cat "$dice" > "$out""#);
    let project =
        Project::with_spec(&format!("{RANDOM}  slow: {{inputs: {{dice: dice.out}}, {slow}}}"));
    let mut run = project.start_run(&["slow"]);
    run.wait_until("the script starts", || project.path("slow.started").exists());
    fs::remove_dir_all(project.path("results")).unwrap();
    assert!(run_gc(&project, &REMOVE_ALL).starts_with("removed 0 results, 0 B, and 0 B"));
    project.write("slow.go", "");
    run.wait().assert_exit_code(0);
    assert_eq!(project.read_result("slow.out"), project.read_result("dice.out"));
}

#[test]
fn a_renamed_project_keeps_its_results_in_a_shared_cache_until_its_runs_are_deleted() {
    let (mut first, mut second) = (Project::with_spec(RANDOM), Project::with_spec(RANDOM));
    let shared = second.path("shared").display().to_string();
    first.env("TORNA_CACHE_DIR", &shared);
    second.env("TORNA_CACHE_DIR", &shared);
    first.run(&[]);
    assert!(run_gc(&second, &REMOVE_ALL).starts_with("removed 0 results"));

    let old_path = first.path("").canonicalize().unwrap().display().to_string();
    fs::rename(&old_path, second.path("renamed")).unwrap();
    for scope in [&REMOVE_ALL[..], &["--older-than", "0s"], &["--unused"], &[]] {
        let output = run_gc(&second, scope);
        assert!(output.starts_with("removed 0 results"), "{output}");
        assert!(output.contains(&format!("cannot find the project {old_path};")), "{output}");
    }
    assert_eq!(second.plan(&[]).list_ids("cached"), ["copy", "dice"]);

    second.torna(&["runs", "delete", &list_run_ids(&second, &[])[0]]).assert_exit_code(0);
    let output = run_gc(&second, &REMOVE_ALL);
    assert!(output.starts_with("removed 2 results") && !output.contains("cannot find"), "{output}");
}
