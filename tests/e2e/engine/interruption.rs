//! Stopping a run by Ctrl-C, SIGTERM, SIGKILL, an out-of-memory kill, a full disk or a file size limit.
//! No process may be left, and the same command must carry on with no other step.

use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::project::{Project, RunningProcess, SPEC, is_alive, wait_until};

const SCRIPT: &str = r#"
stages:
  quick: {kind: command, outputs: [out], run: 'echo quick > "$out"'}
  slow:
    kind: command
    inputs: {quick: quick}
    outputs: [out]
    pass_env: [PROJECT]
    run: |
      trap 'exit 0' TERM
      echo first >> "$out"
      if [ ! -e "$PROJECT/pids" ]; then
        (trap '' TERM; exec sleep 600) &
        echo $$ $! > "$PROJECT/pids.new"; mv "$PROJECT/pids.new" "$PROJECT/pids"
        wait
      fi
      echo second >> "$out"
"#;

#[test]
fn a_stopped_script_leaves_no_orphan_and_no_partial_output() {
    for (signal, status) in
        [(Signal::SIGKILL, None), (Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(130))]
    {
        let project = Project::with_spec(SCRIPT);
        let mut run = project.start_run(&[]);
        run.wait_until("the script starts", || project.path("pids").exists());
        assert_eq!(run.stop(signal).status.code(), status);
        wait_until("the script and its child are gone", || {
            !project.read("pids").split(' ').any(is_alive)
        });
        assert_eq!(project.run(&[]).list_executed_ids(), ["slow"]);
        assert_eq!(project.read_result("slow.out"), "first\nsecond\n");
    }
}

/// A training that never ends by itself, beside a stage that does.
pub const ENDLESS: &str = "
stages:
  pairs: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  vocab: {kind: vocab, inputs: pairs, size: 300}
  model: {kind: train, input: pairs, vocab: vocab, steps: 100000000, arch: {dim: 8, heads: 1, ffn: 8, encoder_layers: 1, decoder_layers: 1}}
";

/// Starts the training, and returns its worker's id once it is taking steps.
fn start_training(project: &Project) -> (RunningProcess, String) {
    let mut run = project.start_run(&["--threads", "1"]);
    let is_stepping = |line: &str| line.starts_with("running") && line.contains("steps, ");
    run.wait_until("the training takes steps", || {
        project.torna(&["status", SPEC]).stdout.lines().any(is_stepping)
    });
    let children =
        Command::new("pgrep").args(["-P", &run.id().to_string()]).output().unwrap().stdout;
    (run, String::from_utf8(children).unwrap().trim().into())
}

#[test]
fn a_worker_dies_with_its_run() {
    let project = Project::with_spec(ENDLESS);
    let (run, worker) = start_training(project.add_sample());
    assert!(is_alive(&worker));
    run.stop(Signal::SIGKILL);
    wait_until("the worker is gone", || !is_alive(&worker));
    assert_eq!(project.torna(&["status", SPEC, "--json"]).list_ids("interrupted"), ["model"]);
}

#[test]
fn a_killed_worker_fails_only_its_own_stage() {
    let project = Project::with_spec(&format!("{ENDLESS}  other: {{kind: dedup, input: pairs}}"));
    let (run, worker) = start_training(project.add_sample());
    kill(Pid::from_raw(worker.parse().unwrap()), Signal::SIGKILL).unwrap();
    let run = run.wait().assert_exit_code(1).assert_stderr_contains(&["model failed", "memory"]);
    assert_eq!(run.list_executed_ids(), ["other", "pairs", "vocab"]);
}

#[test]
fn ctrl_c_waits_for_a_checkpoint_and_the_next_run_says_where_it_resumed() {
    let project = Project::with_spec(ENDLESS);
    let (run, worker) = start_training(project.add_sample());
    run.stop(Signal::SIGINT).assert_exit_code(130);
    assert!(!is_alive(&worker));
    assert!(project.plan(&[]).stage("model")["reason"].as_str().unwrap().contains("resumes"));
    project.torna(&["cache", "gc"]).assert_exit_code(0);
    project.start_run(&[]).wait_for("resumed");
}

#[test]
#[ignore = "needs unshare and the right to mount a small tmpfs in a private namespace"]
fn a_full_disk_is_named_and_a_rerun_carries_on() {
    let project = Project::with_spec(
        r#"
stages:
  small: {kind: command, outputs: [out], run: 'echo small > "$out"'}
  read: {kind: read, text: big.txt}
  script: {kind: command, inputs: {s: small}, outputs: [out], run: 'head -c 9000000 /dev/zero > "$out"'}
"#,
    );
    project.write("big.txt", "some words on a line\n".repeat(400_000)).write(".torna/.keep", "");
    let script = r#"mount -t tmpfs -o size=4m tmpfs .torna
        "$0" run experiment.yaml --threads 1 2> full.log; test $? = 1 || exit 9
        "$0" cache verify >&2 && mount -o remount,size=64m .torna && "$0" run experiment.yaml --json && "$0" cache verify >&2"#;
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount", "sh", "-c", script, env!("CARGO_BIN_EXE_torna")]);
    unshare.current_dir(project.path("")).env_remove("TORNA_CACHE_DIR");
    assert_eq!(
        RunningProcess::new(unshare).wait().assert_exit_code(0).list_executed_ids(),
        ["read", "script"]
    );
    assert_eq!(
        project.read("full.log").matches("is full").count(),
        2,
        "{}",
        project.read("full.log")
    );
}

#[test]
fn a_file_size_limit_is_an_error_and_a_rerun_carries_on() {
    let project = Project::with_spec("stages:\n  words: {kind: read, text: big.txt}");
    project.write("big.txt", "some words on a line\n".repeat(10_000));
    let run_limited = |args: &[&str]| {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", r#"ulimit -f 8; exec "$0" "$@""#, env!("CARGO_BIN_EXE_torna")])
            .args(args);
        shell.current_dir(project.path("")).env_remove("TORNA_CACHE_DIR");
        RunningProcess::new(shell).wait()
    };
    run_limited(&["run", SPEC]).assert_exit_code(1).assert_stderr_contains(&[
        "words failed",
        "File too large",
        "ulimit -f",
    ]);
    run_limited(&["schema"]).assert_exit_code(1).assert_stderr_contains(&["File too large"]);
    assert_eq!(project.run(&[]).stage("words")["metrics"]["kept"], 10_000);
}
