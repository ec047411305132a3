//! `--executor slurm`, against a real Slurm.

use nix::sys::signal::Signal;

use crate::cluster::Cluster;
use crate::every_kind;
use crate::project::{Project, SPEC, create_gated_command};

pub const ON_SLURM: [&str; 2] = ["--executor", "slurm"];

pub fn create_cluster_project(spec: &str) -> (Project, Cluster) {
    let mut project = Project::with_spec(spec);
    let cluster = Cluster::start(&mut project);
    (project, cluster)
}

pub fn create_gated_spec() -> String {
    format!(
        "stages:\n  job: {{{}}}",
        create_gated_command("job", r#"echo "$SLURM_JOB_ID" > "$out""#)
    )
}

#[test]
#[ignore = "needs Slurm and munge"]
fn the_quickstart_runs_on_the_cluster_and_is_then_cached_here() {
    let mut project = Project::new();
    let cluster = Cluster::start(&mut project);
    project.torna(&["init"]).assert_exit_code(0);
    let stage_count = project.run(&ON_SLURM).stages().len();
    let submitted = cluster.list_jobs("%j");
    assert!(
        submitted.contains(&"model@bt=long".into()) && !submitted.contains(&"unique".into()),
        "{submitted:?}"
    );
    assert_eq!(project.run(&[]).list_ids("cached").len(), stage_count);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn resources_and_settings_reach_the_job_and_names_stay_text() {
    let (project, cluster) = create_cluster_project(
        r#"
grid: {word: ["$(touch x) %j 'a'"]}
stages:
  here: {kind: command, resources: {local: true}, outputs: [out], run: 'echo "${SLURM_JOB_ID:-here}" > "$out"'}
  there: {kind: command, env: {word: "${word}"}, resources: {threads: 2, memory: 1G, time: 90m}, outputs: [out], run: 'echo "$word $SLURM_JOB_ID" > "$out"'}
"#,
    );
    project.write("slurm.yaml", "partition: other\naccount: lab\nflags: [--nice=7]").run(&ON_SLURM);
    assert_eq!(
        cluster.list_jobs("%j|%c|%m|%l|%P|%a|%y"),
        ["there@word=$(touch x) %j 'a'|2|1G|1:30:00|other|lab|7"]
    );
    assert_eq!(
        [project.read_result("here.out"), project.read_result("there.out")],
        ["here\n", "$(touch x) %j 'a' 1\n"]
    );

    project
        .write("slurm.yaml", "partition: none")
        .try_run(&[&ON_SLURM[..], &["--force", "there"]].concat())
        .assert_exit_code(1)
        .assert_stderr_contains(&["sbatch refused", "partition"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_failed_job_shows_its_log() {
    let (project, _cluster) = create_cluster_project(
        "stages:\n  job: {kind: command, outputs: [out], run: 'echo the last words >&2; exit 3'}",
    );
    project.try_run(&ON_SLURM).assert_exit_code(1).assert_stderr_contains(&[
        "job failed",
        "the last words",
        "Slurm job 1",
    ]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_cancelled_job_fails_its_stage_and_ctrl_c_cancels_the_jobs() {
    let (project, cluster) = create_cluster_project(&create_gated_spec());
    let count_starts = || {
        std::fs::read_to_string(project.path("job.started")).map_or(0, |pids| pids.lines().count())
    };
    let mut run = project.start_run(&ON_SLURM);
    run.wait_until("the job starts", || count_starts() == 1);
    cluster.run_client("scancel", &["1"]);
    run.wait().assert_exit_code(1).assert_stderr_contains(&["its job was cancelled"]);

    let mut run = project.start_run(&ON_SLURM);
    run.wait_until("the job starts again", || count_starts() == 2);
    run.stop(Signal::SIGINT).assert_exit_code(130);
    cluster.wait_until_empty();
    assert_eq!(cluster.list_jobs("%T"), ["CANCELLED", "CANCELLED"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn the_job_of_a_killed_run_is_adopted() {
    let (project, cluster) = create_cluster_project(&create_gated_spec());
    let mut run = project.start_run(&ON_SLURM);
    run.wait_until("the job starts", || project.path("job.started").exists());
    run.stop(Signal::SIGKILL);
    assert_eq!(project.torna(&["status", SPEC, "--json"]).list_ids("running"), ["job"]);

    let mut run = project.start_run(&ON_SLURM);
    run.wait_for("adopt");
    project.write("job.go", "");
    run.wait().assert_exit_code(0);
    assert_eq!(
        (cluster.list_jobs("%i"), project.read_result("job.out")),
        (vec!["1".into()], "1\n".into())
    );
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_job_near_its_time_limit_saves_a_checkpoint_and_is_submitted_again() {
    let (project, cluster) = create_cluster_project(
        &super::interruption::ENDLESS.replace("steps:", "resources: {time: 1m}, steps:"),
    );
    let mut run = project.add_sample().start_run(&ON_SLURM);
    run.wait_for("reached its time limit");
    run.wait_for("resumed at step");
    run.stop(Signal::SIGINT).assert_exit_code(130);
    assert_eq!(cluster.list_jobs("%j"), ["model", "model"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_long_sharded_stage_spreads_over_an_array_with_the_same_bytes() {
    let mut project = every_kind::project("http://127.0.0.1:1");
    project
        .write("sample/dev.src", project.read("sample/dev.src").repeat(4))
        .write("sample/dev.tgt", project.read("sample/dev.tgt").repeat(4));
    project.run(&["noisy_channel"]);
    let local = project.read_result("noisy_channel.nbest");

    let cluster = Cluster::start(&mut project);
    project.write("slurm.yaml", "array_task_bytes: 100\nmax_array_tasks: 3");
    project
        .run(&[&ON_SLURM[..], &["noisy_channel", "--force", "noisy_channel"]].concat())
        .assert_stderr_contains(&["an array of 3 tasks", "resumed at 240 of 240"]);
    assert_eq!(cluster.list_jobs("%i").len(), 4);
    assert!(project.read_result("noisy_channel.nbest") == local);
}

#[test]
fn a_machine_without_slurm_is_told_so_before_any_work() {
    let mut project = Project::with_spec(&create_gated_spec());
    project.env("PATH", "/nowhere");
    project.assert_spec_rejected(&ON_SLURM, &["sbatch", "login node"]);
}
