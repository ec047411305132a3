//! `--executor slurm` at a busy or unusual site: a real Slurm behind wrappers of its commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use super::slurm::{ON_SLURM, create_cluster_project, create_gated_spec};
use crate::project::{Project, RunningProcess, SPEC};

const TIMEOUT_ERROR: &str =
    "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation";
const POLICY_ERROR: &str = "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)";

/// Puts `script` on the project's `PATH` as `program`. It can call `$real`, and `$call` counts from 1.
fn wrap_program(project: &mut Project, program: &str, script: &str) {
    let real = which::which(program).unwrap();
    let name = format!("bin/{program}");
    project.write(
        &name,
        format!("#!/bin/bash\nreal='{}'\necho >> \"$0.calls\"\ncall=$(wc -l < \"$0.calls\")\n{script}\n", real.display()),
    );
    fs::set_permissions(project.path(name), Permissions::from_mode(0o755)).unwrap();
    project.env(
        "PATH",
        format!("{}:{}", project.path("bin").display(), std::env::var("PATH").unwrap()),
    );
}

#[test]
#[ignore = "needs Slurm and munge"]
fn sbatch_is_retried_and_a_job_that_got_in_is_adopted() {
    let (mut project, cluster) = create_cluster_project(&create_gated_spec());
    let script = format!(
        r#"case $call in
  1) echo "sbatch: error: QOSMaxSubmitJobPerUserLimit"; echo "{POLICY_ERROR}" ;;
  2) "$real" "$@" > /dev/null; echo "{TIMEOUT_ERROR}" ;;
  *) echo "sbatch: error: QOSMaxWallDurationPerJobLimit"; echo "{POLICY_ERROR}" ;;
esac >&2; exit 1"#
    );
    wrap_program(&mut project, "sbatch", &script);
    let mut run = project.start_run(&ON_SLURM);
    run.wait_for("adopt");
    project.write("job.go", "");
    run.wait()
        .assert_exit_code(0)
        .assert_stderr_contains(&["QOSMaxSubmitJobPerUserLimit", "Socket timed out"]);
    assert_eq!(
        (cluster.list_jobs("%i"), project.read_result("job.out")),
        (vec!["1".into()], "1\n".into())
    );

    project
        .try_run(&[&ON_SLURM[..], &["--force", "job"]].concat())
        .assert_exit_code(1)
        .assert_stderr_contains(&["sbatch refused", "QOSMaxWallDurationPerJobLimit"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn ctrl_c_cancels_a_job_whose_id_was_never_printed() {
    let (mut project, cluster) = create_cluster_project(&create_gated_spec());
    wrap_program(
        &mut project,
        "sbatch",
        &format!(r#""$real" "$@" > /dev/null; echo "{TIMEOUT_ERROR}" >&2; exit 1"#),
    );
    let mut run = project.start_run(&ON_SLURM);
    run.wait_for("trying again");
    run.stop(Signal::SIGINT).assert_exit_code(130);
    cluster.wait_until_empty();
    assert_eq!(cluster.list_jobs("%T"), ["CANCELLED"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_sites_variables_choose_where_a_job_runs_and_nothing_else() {
    let (mut project, cluster) = create_cluster_project(&create_gated_spec());
    project.edit("kind: command,", "kind: command, resources: {memory: 100M},");
    for (name, value) in [
        ("SBATCH_PARTITION", "other"),
        ("SBATCH_WAIT", "1"),
        ("SBATCH_ARRAY_INX", "0-2"),
        ("SBATCH_MEM_PER_CPU", "10"),
        ("SQUEUE_PARTITION", "main"),
        ("SCANCEL_PARTITION", "main"),
    ] {
        project.env(name, value);
    }
    let mut run = project.start_run(&ON_SLURM);
    run.wait_for("submit  job");
    run.stop(Signal::SIGINT).assert_exit_code(130);
    cluster.wait_until_empty();
    assert_eq!(cluster.list_jobs("%i %P %m %T"), ["1 other 100M CANCELLED"]);
}

/// Without an accounting database, Slurm has one cluster, so the wrappers present it as a remote one.
#[test]
#[ignore = "needs Slurm and munge"]
fn a_job_on_another_cluster_is_followed_and_a_revoked_copy_is_ignored() {
    let (mut project, cluster) = create_cluster_project(&create_gated_spec());
    let strip_flag = r#"for argument; do [ "$argument" = --clusters=far ] && far=1 || rest+=("$argument"); done"#;
    for (program, script) in [
        ("sbatch", r#"echo "$("$real" "${rest[@]}");far""#),
        (
            "squeue",
            r#"[ "$far" ] || exit 0; echo "CLUSTER: far"; "$real" "${rest[@]}" | sed 'p; s/ [A-Z]* / REVOKED /'"#,
        ),
        ("scancel", r#"[ "$far" ] && "$real" "${rest[@]}""#),
    ] {
        wrap_program(&mut project, program, &format!("{strip_flag}\n{script}"));
    }
    project.write("slurm.yaml", "flags: [--clusters=far]");
    let mut run = project.start_run(&ON_SLURM);
    run.wait_until("the job starts", || project.path("job.started").exists());
    cluster.run_client("scancel", &["1"]);
    run.wait()
        .assert_exit_code(1)
        .assert_stderr_contains(&["its job was cancelled (Slurm job 1 on far)"]);

    let mut run = project.start_run(&ON_SLURM);
    run.wait_for("job 2 on far");
    run.stop(Signal::SIGINT).assert_exit_code(130);
    cluster.wait_until_empty();
    assert_eq!(cluster.list_jobs("%T"), ["CANCELLED", "CANCELLED"]);
}

#[test]
#[ignore = "needs Slurm and munge"]
fn a_light_stage_is_a_job_if_its_input_is_large_or_it_has_resources() {
    let (project, cluster) = create_cluster_project(
        "
stages:
  small: {kind: read, text: sample/dev.src}
  large: {kind: read, text: sample/train.src}
  small_unique: {kind: dedup, input: small}
  large_unique: {kind: dedup, input: large}
  kept_here: {kind: select, input: large, resources: {local: true, memory: 100M}}
  requested: {kind: select, input: small, resources: {memory: 100M}}
",
    );
    project.add_sample().write("slurm.yaml", "max_local_bytes: 20000");
    assert_eq!(project.run(&ON_SLURM).list_executed_ids().len(), 6);
    assert_eq!(
        Vec::from_iter(itertools::sorted(cluster.list_jobs("%j"))),
        ["large", "large_unique", "requested"]
    );
}

/// `strace` makes `flock` fail as it does on Lustre that is mounted with `noflock`.
#[test]
#[ignore = "needs strace"]
fn a_cache_that_refuses_locks_is_rejected_before_any_work() {
    let project = Project::with_spec(&create_gated_spec());
    let mut command = std::process::Command::new("strace");
    command.args(["-o", "/dev/null", "-e", "trace=flock", "-e", "inject=flock:error=ENOSYS"]);
    command.args([env!("CARGO_BIN_EXE_torna"), "run", SPEC]).current_dir(project.path(""));
    RunningProcess::new(command)
        .wait()
        .assert_exit_code(1)
        .assert_stderr_contains(&["refuses `flock`", "--cache-dir"]);
    assert!(!project.path("job.started").exists());
}
