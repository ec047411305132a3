//! The harness: a temporary project directory in which tests run the real `torna`.
//! The short forms work on the spec `experiment.yaml`; `torna` and `start` take any arguments.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const SPEC: &str = "experiment.yaml";

/// Long enough for a busy machine; only a failing test waits this long.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Project {
    directory: TempDir,
    env: Vec<(String, String)>,
}

impl Project {
    /// An empty project. Its path has a space and an accent, as users' paths do.
    pub fn new() -> Self {
        Self { directory: TempDir::with_prefix("torna é ").unwrap(), env: Vec::new() }
    }

    /// A project whose `experiment.yaml` is `yaml`.
    pub fn with_spec(yaml: &str) -> Self {
        let project = Self::new();
        project.write(SPEC, yaml);
        project
    }

    /// Sets an environment variable for every later command.
    pub fn env(&mut self, name: &str, value: impl Into<String>) {
        self.env.push((name.into(), value.into()));
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Writes a file, making its directories.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Replaces `old`, which must be there, with `new` in the spec.
    pub fn edit(&self, old: &str, new: &str) -> &Self {
        let spec = self.read(SPEC);
        assert!(spec.contains(old), "no `{old}` in:\n{spec}");
        self.write(SPEC, spec.replace(old, new))
    }

    /// Runs the spec, expecting it to be refused before any work with a message that has each of `texts`.
    #[track_caller]
    pub fn assert_spec_rejected(&self, args: &[&str], texts: &[&str]) {
        self.try_run(args).assert_exit_code(2).assert_stderr_contains(texts);
        assert!(!self.path(".torna").exists(), "work was begun");
    }

    /// Copies the quickstart's sample to `sample/`.
    pub fn add_sample(&self) -> &Self {
        torna_cache::copy_tree(
            &get_repository_root().join("pipelines/sample"),
            &self.path("sample"),
        )
        .unwrap();
        self
    }

    /// The binary, set to run in the project with no cache but the project's own.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_torna"));
        command.args(args).current_dir(self.directory.path()).stdin(Stdio::null());
        // Scripts reach the project through `pass_env: [PROJECT]`, which is not in their keys.
        command
            .env("PROJECT", self.directory.path())
            .env_remove("TORNA_CACHE_DIR")
            .env_remove("TORNA_LOG")
            .env_remove("COLUMNS")
            .envs(self.env.iter().cloned());
        command
    }

    /// Runs `torna ARGS` to its end.
    pub fn torna(&self, args: &[&str]) -> CompletedProcess {
        self.start(args).wait()
    }

    /// Starts `torna ARGS` in the background.
    pub fn start(&self, args: &[&str]) -> RunningProcess {
        RunningProcess::new(self.command(args))
    }

    /// `torna run experiment.yaml --json ARGS`, however it ends.
    pub fn try_run(&self, args: &[&str]) -> CompletedProcess {
        self.start_run(args).wait()
    }

    /// `torna run experiment.yaml --json ARGS`, which must succeed.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> CompletedProcess {
        self.try_run(args).assert_exit_code(0)
    }

    pub fn start_run(&self, args: &[&str]) -> RunningProcess {
        self.start(&[&["run", SPEC, "--json"], args].concat())
    }

    /// `torna plan experiment.yaml --json ARGS`, which must succeed.
    #[track_caller]
    pub fn plan(&self, args: &[&str]) -> CompletedProcess {
        self.torna(&[&["plan", SPEC, "--json"], args].concat()).assert_exit_code(0)
    }

    /// Where the finished result `reference` is.
    #[track_caller]
    pub fn get_result_path(&self, reference: &str) -> PathBuf {
        self.torna(&["path", SPEC, reference]).assert_exit_code(0).stdout.trim_end().into()
    }

    /// The text of the finished result `reference`.
    #[track_caller]
    pub fn read_result(&self, reference: &str) -> String {
        self.read(self.get_result_path(reference))
    }

    /// Every file that the spec's links under `results/` lead to.
    pub fn read_linked_results(&self) -> BTreeMap<String, Vec<u8>> {
        let directory = self.path("results/experiment");
        let files =
            walkdir::WalkDir::new(&directory).follow_links(true).into_iter().map(Result::unwrap);
        let name = |file: &walkdir::DirEntry| {
            file.path().strip_prefix(&directory).unwrap().display().to_string()
        };
        files
            .filter(|file| file.file_type().is_file())
            .map(|file| (name(&file), fs::read(file.path()).unwrap()))
            .collect()
    }

    pub fn has_saved_shard(&self) -> bool {
        let mut files =
            self.list_saved_states().into_iter().flat_map(fs::read_dir).flatten().flatten();
        files.any(|file| file.path().extension().is_none())
    }

    /// The directories in which unfinished stages keep their checkpoints and shards.
    pub fn list_saved_states(&self) -> Vec<PathBuf> {
        let work = fs::read_dir(self.path(".torna/v1/work")).into_iter().flatten().flatten();
        work.map(|directory| directory.path().join("state"))
            .filter(|state| state.exists())
            .collect()
    }
}

/// A command in the background, which is killed if the test ends first.
pub struct RunningProcess {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl RunningProcess {
    pub fn new(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::options().append(true).open(file.path()).unwrap();
        let child = command.stdout(open(&stdout)).stderr(open(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// What it has written to stderr so far.
    pub fn stderr(&self) -> String {
        read_text(&self.stderr)
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until `condition` holds, and fails if the command ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            let has_ended = self.has_exited();
            let holds = condition();
            assert!(holds || !has_ended, "torna ended before {what}:\n{}", self.stderr());
            holds
        });
    }

    /// Waits until it has written `text` to stderr.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        let stderr = self.stderr.path().to_owned();
        self.wait_until(text, || {
            fs::read_to_string(&stderr).is_ok_and(|written| written.contains(text))
        });
    }

    /// Sends `signal` and waits for the end.
    pub fn stop(self, signal: Signal) -> CompletedProcess {
        self.signal(signal);
        self.wait()
    }

    pub fn wait(mut self) -> CompletedProcess {
        let status = self.child.wait().unwrap();
        CompletedProcess { status, stdout: read_text(&self.stdout), stderr: self.stderr() }
    }
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read_text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into()
}

#[derive(Debug)]
pub struct CompletedProcess {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl CompletedProcess {
    #[track_caller]
    pub fn assert_exit_code(self, code: i32) -> Self {
        assert_eq!(
            self.status.code(),
            Some(code),
            "stdout:\n{}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Checks that stderr has each of `texts`.
    #[track_caller]
    pub fn assert_stderr_contains(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stderr.contains(text), "no `{text}` in stderr:\n{}", self.stderr);
        }
        self
    }

    /// The `stages` of its JSON.
    #[track_caller]
    pub fn stages(&self) -> Vec<Value> {
        let json: Value = serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in {self:?}"));
        json["stages"].as_array().unwrap().clone()
    }

    /// The JSON of one instance, with its `status`, `metrics` and so on.
    #[track_caller]
    pub fn stage(&self, id: &str) -> Value {
        let found = self.stages().into_iter().find(|stage| stage["id"] == id);
        found.unwrap_or_else(|| panic!("no `{id}` in {}", self.stdout))
    }

    /// The ids of the instances with `status`, sorted.
    #[track_caller]
    pub fn list_ids(&self, status: &str) -> Vec<String> {
        let stages = self.stages().into_iter().filter(|stage| stage["status"] == status);
        itertools::sorted(stages.map(|stage| stage["id"].as_str().unwrap().to_owned())).collect()
    }

    /// The ids of the instances that ran, sorted.
    #[track_caller]
    pub fn list_executed_ids(&self) -> Vec<String> {
        self.list_ids("ran")
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < WAIT_TIMEOUT, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn get_repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The path in a variable that an ignored test needs, such as `TORNA_TEST_PYTHON` or `TORNA_TEST_DATA`.
pub fn get_required_path(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("this test needs {variable} to be set"))
        .into()
}

/// Whether a process is running. One that has died and not been reaped is not.
pub fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|&state| state != b'Z')
}

/// A `command` stage's fields for a script that touches `NAME.started` in the project,
/// waits until the test writes `NAME.go`, and then runs `rest`, which writes `$out`.
pub fn create_gated_command(name: &str, rest: &str) -> String {
    let wait = format!(
        r#"echo $$ >> "$PROJECT/{name}.started"; until [ -e "$PROJECT/{name}.go" ]; do sleep 0.02; done"#
    );
    format!("kind: command, pass_env: [PROJECT], outputs: [out], run: '{wait}; {rest}'")
}
