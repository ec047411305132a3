//! `init` and `report` leave no partial file when a write fails, and can then be run again.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;

use crate::project::{CompletedProcess, Project, RunningProcess, SPEC};

const EXPERIMENT: &str = r#"
stages:
  text: {kind: read, text: numbers.txt}
  band: {kind: threshold, input: text, scores: text, min: 2}
"#;
const PAGE: &str = "results/experiment/report.html";

/// Runs `script` in the project through `launcher`, with the binary as `$0`.
fn run_script(project: &Project, launcher: &[&str], script: &str) -> CompletedProcess {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).args(["-c", script, env!("CARGO_BIN_EXE_torna")]);
    command.current_dir(project.path("")).env_remove("TORNA_CACHE_DIR");
    RunningProcess::new(command).wait()
}

fn run_with_file_size_limit(project: &Project, arguments: &str) -> CompletedProcess {
    run_script(project, &["sh"], &format!(r#"trap '' XFSZ; ulimit -f 8; exec "$0" {arguments}"#))
}

/// Every path under `directory`, with the content of those that are files.
fn snapshot_directory(project: &Project, directory: &str) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let entries = walkdir::WalkDir::new(project.path(directory)).into_iter().map(Result::unwrap);
    entries.map(|entry| (entry.path().into(), fs::read(entry.path()).ok())).collect()
}

fn create_finished_project() -> Project {
    let project = Project::with_spec(EXPERIMENT);
    project.write("numbers.txt", "1\n2\n3\n").run(&[]);
    project
}

#[test]
fn init_past_a_file_size_limit_writes_nothing_and_can_be_rerun() {
    let project = Project::new();
    let empty_snapshot = snapshot_directory(&project, "");
    run_with_file_size_limit(&project, "init")
        .assert_exit_code(1)
        .assert_stderr_contains(&["cannot write sample/train.src", "File too large"]);
    assert_eq!(snapshot_directory(&project, ""), empty_snapshot);
    project.torna(&["init"]).assert_exit_code(0);

    let get_mode = |name| fs::metadata(project.path(name)).unwrap().permissions().mode();
    project.write("ordinary.txt", "");
    assert_eq!(get_mode(SPEC), get_mode("ordinary.txt"));
}

#[test]
fn init_completes_an_interrupted_one_but_overwrites_nothing() {
    let project = Project::new();
    project.torna(&["init"]).assert_exit_code(0);
    let complete_snapshot = snapshot_directory(&project, "");
    for name in [SPEC, "sample/test.tgt"] {
        fs::remove_file(project.path(name)).unwrap();
    }
    project.torna(&["init"]).assert_exit_code(0);
    assert_eq!(snapshot_directory(&project, ""), complete_snapshot);

    fs::remove_file(project.path(SPEC)).unwrap();
    (project.write("sample/dev.src", "mine").torna(&["init"]).assert_exit_code(2))
        .assert_stderr_contains(&["sample/dev.src already exists"]);
    assert_eq!(project.read("sample/dev.src"), "mine");
}

#[test]
fn report_past_a_file_size_limit_changes_no_file_and_can_be_rerun() {
    let project = create_finished_project();
    // The second round has an earlier report to keep whole.
    for _ in 0..2 {
        let snapshot = snapshot_directory(&project, "results");
        run_with_file_size_limit(&project, "report experiment.yaml")
            .assert_exit_code(1)
            .assert_stderr_contains(&["cannot write", PAGE, "File too large"]);
        assert_eq!(snapshot_directory(&project, "results"), snapshot);
        project.torna(&["report", SPEC]).assert_exit_code(0);
        assert!(project.read(PAGE).trim_end().ends_with("</html>"));
    }
}

#[test]
fn report_writes_through_a_symbolic_link_or_a_pipe() {
    let project = create_finished_project();
    project.write("site/index.html", "old");
    let script = r#"ln -s site/index.html link.html && "$0" report experiment.yaml -o link.html &&
        mkfifo pipe && { cat pipe > piped.html & "$0" report experiment.yaml -o pipe; wait; }"#;
    run_script(&project, &["sh"], script).assert_exit_code(0);
    assert!(project.path("link.html").is_symlink());
    assert!(project.path("pipe").metadata().unwrap().file_type().is_fifo());
    assert!(project.read("site/index.html").contains("</html>"));
    assert_eq!(project.read("piped.html"), project.read("site/index.html"));
}

#[test]
#[ignore = "needs unshare and the right to mount a small tmpfs in a private namespace"]
fn init_and_report_on_a_full_disk_write_nothing_and_can_be_rerun() {
    let project = create_finished_project();
    let script = r#"set -e; mkdir disk; mount -t tmpfs -o size=16k tmpfs disk
        "$0" report experiment.yaml -o disk/report.html && exit 8
        (cd disk; "$0" init) && exit 8
        test -z "$(ls -A disk)"
        mount -o remount,size=4m disk
        "$0" report experiment.yaml -o disk/report.html; cd disk; "$0" init"#;
    let unshare = ["unshare", "--map-root-user", "--mount", "sh"];
    let stderr = run_script(&project, &unshare, script).assert_exit_code(0).stderr;
    assert_eq!(stderr.matches("No space left on device").count(), 2, "{stderr}");
}
