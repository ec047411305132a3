//! Runs a bash script so that nothing it starts outlives it, or outlives torna.
//! Each script has a process group, which a small watchdog process kills if torna dies, even by SIGKILL.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use torna_stage::Context;

/// Reads `+ GROUP`, `- GROUP` and `stop` until every writer is gone, and then kills the groups still listed.
const WATCHDOG_SCRIPT: &str = r#"trap '' HUP INT TERM
signal_all() { for group in "${!live[@]}"; do kill -"$1" -- "-$group"; done; }
while read -r word group; do
  case $word in +) live[group]=1 ;; -) unset "live[group]" ;; stop) signal_all TERM ;; esac
done
signal_all KILL"#;

/// Registers the script with the watchdog before it does anything, on its first line so that line
/// numbers hold. Descriptor 199 keeps the output pipe open in descendants that redirect their output.
const PROLOGUE: &str = "echo + $$ >&0; exec </dev/null 199>&1; ";

/// How long a process that the script started may outlive it, as in `tool > >(gzip > "$out")`.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(5);
const POLL_MILLISECONDS: u8 = 100;
const MAX_BUFFERED_BYTES: usize = 1 << 20;

struct Watchdog {
    bash: PathBuf,
    pipe: PipeWriter,
}

static WATCHDOG: OnceLock<Result<Watchdog, String>> = OnceLock::new();

fn get_watchdog() -> Result<&'static Watchdog> {
    let start = || -> Result<Watchdog> {
        let bash = which::which("bash").context("`command` stages need bash on PATH")?;
        let (reader, pipe) = io::pipe()?;
        let mut command = Command::new(&bash);
        command
            .args(["--norc", "-c", WATCHDOG_SCRIPT])
            .env_clear()
            .current_dir("/")
            .process_group(0);
        command.stdin(reader).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        torna_stage::register_stop_handler(terminate_all);
        Ok(Watchdog { bash, pipe })
    };
    WATCHDOG
        .get_or_init(|| start().map_err(|error| format!("{error:#}")))
        .as_ref()
        .map_err(|error| anyhow!("{error}"))
}

fn send_to_watchdog(line: &str) {
    if let Some(Ok(watchdog)) = WATCHDOG.get() {
        let _ = (&watchdog.pipe).write_all(line.as_bytes());
    }
}

/// Sends SIGTERM to every running script.
fn terminate_all() {
    send_to_watchdog("stop\n");
}

/// The command that runs `script`, for the caller to give a directory and an environment.
pub fn build_command(script: &str) -> Result<Command> {
    let watchdog = get_watchdog()?;
    let mut command = Command::new(&watchdog.bash);
    command.args(["--norc", "-e", "-o", "pipefail", "-c", &format!("{PROLOGUE}{script}"), "run"]);
    command.stdin(watchdog.pipe.try_clone()?).process_group(0);
    Ok(command)
}

/// Runs the script to its end, copying what it prints to the stage's log with `secrets` masked.
pub fn run_to_completion(mut bash: Command, secrets: &[Vec<u8>], cx: &Context) -> Result<()> {
    cx.check_stop()?;
    let (output, writer) = io::pipe()?;
    let mut child =
        bash.stdout(writer.try_clone()?).stderr(writer).spawn().context("cannot start bash")?;
    drop(bash);
    let mut log = MaskedLog { cx, secrets, file: None, buffer: Vec::new() };
    let process_group = Pid::from_raw(child.id() as i32);
    let result = wait_for_processes(&mut child, process_group, output, &mut log);
    let _ = killpg(process_group, Signal::SIGKILL);
    let _ = child.wait();
    send_to_watchdog(&format!("- {}\n", child.id()));
    log.flush_prefix(log.buffer.len());
    // A script that was told to stop may exit with success and half its output.
    cx.check_stop()?;
    let status = result?;
    ensure!(status.success(), "the script ended with {status}");
    Ok(())
}

/// Waits until the script and its descendants have exited. The output pipe reveals those that left
/// the process group, and the group those that closed their descriptors.
fn wait_for_processes(
    child: &mut Child,
    process_group: Pid,
    mut output: PipeReader,
    log: &mut MaskedLog,
) -> Result<ExitStatus> {
    let poll_interval = Duration::from_millis(POLL_MILLISECONDS.into());
    let mut buffer = [0; 8192];
    let mut exit_time = None;
    loop {
        if poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLIN)], POLL_MILLISECONDS)
            .is_ok_and(|ready_count| ready_count > 0)
        {
            match output.read(&mut buffer)? {
                0 => {
                    let status = child.wait()?;
                    if !has_running_process(process_group) {
                        return Ok(status);
                    }
                    std::thread::sleep(poll_interval / 10);
                }
                byte_count => log.write(&buffer[..byte_count]),
            }
        }
        let Some(status) = child.try_wait()? else {
            continue;
        };
        let elapsed = exit_time.get_or_insert_with(Instant::now).elapsed();
        if !status.success() && elapsed > poll_interval {
            return Ok(status);
        }
        ensure!(
            elapsed < BACKGROUND_TIMEOUT,
            "the script left a process running, so its outputs may be unfinished; `wait` for that process or kill it"
        );
    }
}

/// Whether the group has a process other than a zombie. A container's init may never reap those.
fn has_running_process(process_group: Pid) -> bool {
    if killpg(process_group, None).is_err() {
        return false;
    }
    let Ok(processes) = fs::read_dir("/proc") else {
        return true;
    };
    let group_id = process_group.to_string();
    processes.flatten().filter_map(|entry| fs::read(entry.path().join("stat")).ok()).any(|stat| {
        // The format is `pid (comm) state ppid pgrp ...`, and `comm` may contain anything.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.next() != Some("Z") && fields.nth(1) == Some(&group_id)
    })
}

struct MaskedLog<'a> {
    cx: &'a Context,
    secrets: &'a [Vec<u8>],
    file: Option<File>,
    /// An unfinished line, which may end in the first half of a secret.
    buffer: Vec<u8>,
}

impl MaskedLog<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
        if self.secrets.is_empty() || self.buffer.len() > MAX_BUFFERED_BYTES {
            self.flush_prefix(self.buffer.len());
        } else if let Some(end) = memchr::memrchr2(b'\n', b'\r', &self.buffer) {
            self.flush_prefix(end + 1);
        }
    }

    fn flush_prefix(&mut self, count: usize) {
        if count == 0 {
            return;
        }
        let mut text: Vec<u8> = self.buffer.drain(..count).collect();
        // Masking a value as short as `1` would only garble the log.
        for secret in self
            .secrets
            .iter()
            .flat_map(|secret| secret.split(|&byte| byte == b'\n'))
            .filter(|line| line.len() >= 4)
        {
            for start in memchr::memmem::find_iter(&text, secret).collect::<Vec<_>>() {
                text[start..start + secret.len()].fill(b'*');
            }
        }
        self.file = self.file.take().or_else(|| self.cx.open_log_file().ok());
        let _ = self.file.as_mut().map(|file| file.write_all(&text));
    }
}
