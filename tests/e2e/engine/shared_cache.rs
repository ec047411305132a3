//! One cache for several Unix users, and a cache that can only be read.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::cache::RANDOM;
use crate::project::{CompletedProcess, Project, RunningProcess, SPEC, create_gated_command};

/// Ids that need no entry in `/etc/passwd`.
const USER_IDS: [u32; 2] = [61001, 61002];

/// A cache, and a name for the executable that every user can reach.
struct SharedMachine(TempDir);

impl SharedMachine {
    fn new(cache_mode: u32) -> Self {
        let machine = Self(TempDir::new().unwrap());
        let (executable, copy) = (env!("CARGO_BIN_EXE_torna"), machine.0.path().join("torna"));
        fs::hard_link(executable, &copy)
            .or_else(|_| fs::copy(executable, &copy).map(drop))
            .unwrap();
        fs::create_dir(machine.0.path().join("cache")).unwrap();
        set_mode(machine.0.path(), 0o755);
        set_mode(&machine.0.path().join("cache"), cache_mode);
        machine
    }

    /// Starts `torna ARGS` under a umask that shares nothing, as `user_id` if that is given.
    fn start(&self, project: &Project, user_id: Option<u32>, args: &[&str]) -> RunningProcess {
        set_mode(&project.path(""), 0o777);
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"umask 077; exec "$@""#, "sh"])
            .arg(self.0.path().join("torna"))
            .args(args);
        command.current_dir(project.path("")).env("PROJECT", project.path(""));
        command.env("TORNA_CACHE_DIR", self.0.path().join("cache"));
        if let Some(user_id) = user_id {
            command.uid(user_id).gid(user_id);
        }
        RunningProcess::new(command)
    }

    fn run(&self, project: &Project, user_id: Option<u32>, args: &[&str]) -> CompletedProcess {
        self.start(project, user_id, &[&["run", SPEC, "--json"], args].concat()).wait()
    }

    fn change_modes(&self, modes: &str) {
        let status =
            Command::new("chmod").args(["-R", modes]).arg(self.0.path().join("cache")).status();
        assert!(status.unwrap().success());
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
#[ignore = "needs root, to run as two other users"]
fn two_users_reuse_resume_replace_and_collect_each_others_work_as_root() {
    let machine = SharedMachine::new(0o1777);
    let slow = create_gated_command("slow", r#"mkdir -m 700 "$out"; echo done > "$out/file""#);
    let [first, second] =
        USER_IDS.map(|id| (Project::with_spec(&format!("{RANDOM}  slow: {{{slow}}}")), Some(id)));
    let run = |(project, id): &(Project, _), args: &[&str]| {
        machine.run(project, *id, args).assert_exit_code(0)
    };
    let run_torna = |(project, id): &(Project, _), args: &[&str]| {
        machine.start(project, *id, args).wait().assert_exit_code(0).stdout
    };

    run(&first, &["copy", "--set", "n=2"]);
    run(&first, &["copy"]);
    let mut killed = machine.start(&first.0, first.1, &["run", SPEC]);
    killed.wait_until("the script starts", || first.0.path("slow.started").exists());
    assert!(run_torna(&second, &["status", SPEC]).contains("running"));
    killed.stop(Signal::SIGKILL);

    second.0.write("slow.go", "");
    assert_eq!(run(&second, &[]).list_executed_ids(), ["slow"]);
    assert_eq!(run(&first, &[]).list_ids("cached"), ["copy", "dice", "slow"]);
    assert_eq!(run(&second, &["--force", "dice"]).list_executed_ids(), ["copy", "dice"]);
    assert_eq!(first.0.path("results").metadata().unwrap().permissions().mode() & 0o777, 0o700);

    // The results of a project are kept while its links can't be read.
    let gc = ["cache", "gc", "--max-size", "1K"];
    assert!(run_torna(&second, &gc).starts_with("removed 0 results"));
    for path in ["results", "results/experiment"] {
        set_mode(&first.0.path(path), 0o755);
    }
    assert!(run_torna(&second, &gc).starts_with("removed 2 results"));
    assert_eq!(machine.0.path().join("cache/v1/trash").read_dir().unwrap().count(), 0);
    run_torna(&first, &["cache", "verify"]);
}

#[test]
fn a_group_writable_cache_gives_the_group_all_that_it_stores() {
    let machine = SharedMachine::new(0o770);
    machine.run(&Project::with_spec(RANDOM), None, &[]).assert_exit_code(0);
    for item in walkdir::WalkDir::new(machine.0.path().join("cache")) {
        let path = item.unwrap().into_path();
        let mode = path.symlink_metadata().unwrap().permissions().mode();
        let expected = if path.is_dir() { 0o070 } else { 0o040 };
        assert_eq!(mode & expected, expected, "{} has the mode {mode:o}", path.display());
    }
}

#[test]
fn a_read_only_cache_serves_a_run_that_it_has_everything_for() {
    let machine = SharedMachine::new(0o755);
    let (owner, reader) = (Project::with_spec(RANDOM), Project::with_spec(RANDOM));
    machine.run(&owner, None, &[]).assert_exit_code(0);
    machine.change_modes("a+rX,a-w");
    // Permissions don't bind root.
    let user_id = nix::unistd::geteuid().is_root().then_some(USER_IDS[0]);

    let run = machine.run(&reader, user_id, &[]).assert_exit_code(0);
    assert_eq!(run.list_ids("cached"), ["copy", "dice"]);
    assert_eq!(reader.read_linked_results(), owner.read_linked_results());
    for args in [
        &["plan", SPEC][..],
        &["report", SPEC],
        &["runs"],
        &["cache", "verify"],
        &["bundle", SPEC, "-o", "out.zip"],
    ] {
        machine.start(&reader, user_id, args).wait().assert_exit_code(0);
    }
    machine
        .run(&reader, user_id, &["--set", "n=2"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["`dice` has to run", "is read-only"]);
    machine.change_modes("u+w");
}
