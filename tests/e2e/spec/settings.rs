//! Plain settings files, read through `slurm.yaml`.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::project::{CompletedProcess, Project, RunningProcess};

/// Runs `stage` under `--executor slurm`, with stand-ins for Slurm's programs: the queue is empty,
/// and `sbatch` writes its arguments to `sbatch.args` and fails.
pub fn run_with_slurm_settings(
    project: &Project,
    settings: impl AsRef<[u8]>,
    stage: &str,
) -> CompletedProcess {
    project.write("slurm.yaml", settings).write("one.yaml", format!("stages: {{one: {stage}}}"));
    let sbatch = r#"printf '%s\n' "$@" > "$PROJECT/sbatch.args"; echo 'sbatch: error: Batch job submission failed: Invalid partition name specified' >&2; exit 1"#;
    for (program, script) in [("sbatch", sbatch), ("squeue", ""), ("scancel", "")] {
        let path = format!("bin/{program}");
        project.write(&path, format!("#!/bin/sh\n{script}\n"));
        std::fs::set_permissions(project.path(path), PermissionsExt::from_mode(0o755)).unwrap();
    }
    if !project.path("bin/bash").exists() {
        symlink(which::which("bash").unwrap(), project.path("bin/bash")).unwrap();
    }
    let mut command = project.command(&["run", "one.yaml", "--executor", "slurm"]);
    command.env("PATH", project.path("bin"));
    RunningProcess::new(command).wait()
}

/// A stage that is never submitted.
pub const LOCAL_STAGE: &str = "{kind: file, path: slurm.yaml}";

#[test]
fn scalars_are_read_as_in_a_spec() {
    let project = Project::new();
    let settings = "\u{feff}# site\r\npartition: no\r\naccount: 1.10\r\nflags: --nice=7\r\nmax_jobs: 1_000\r\nthreads:\r\n";
    let stage = "{kind: command, run: 'true', resources: {memory: 1.5G, time: 90M}}";
    run_with_slurm_settings(&project, settings, stage).assert_exit_code(1);
    let arguments = project.read("sbatch.args");
    for expected in ["--partition=no", "--account=1.10", "--nice=7", "--mem=1536M", "--time=90"] {
        assert!(arguments.contains(expected), "no {expected} in:\n{arguments}");
    }
    for empty in ["", "# nothing yet\n", "---\n"] {
        run_with_slurm_settings(&project, empty, LOCAL_STAGE).assert_exit_code(0);
    }
}

#[test]
fn an_invalid_setting_is_reported_at_its_line() {
    let project = Project::new();
    for (line, message) in [
        ("acount: lab", "did you mean `account`?"),
        ("max_jobs: 0", "a whole number (at least 1)"),
        ("account: [a, b]", "expected a string"),
        ("partition: other", "defined twice"),
        ("account: @lab", "cannot start any token"),
    ] {
        run_with_slurm_settings(&project, format!("partition: main\n{line}\n"), LOCAL_STAGE)
            .assert_exit_code(2)
            .assert_stderr_contains(&["slurm.yaml:2", line, message]);
    }
}
