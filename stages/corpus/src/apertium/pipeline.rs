//! Runs one fresh pipeline of a mode over some lines, and checks that each came back.
//! It writes and reads at once, so that no pipe fills, and abandons a pipeline that exceeds its idle timeout.

use std::{
    io::{self, PipeWriter, Read, Write},
    process::Command,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, bail};
use torna_stage::Context;

use super::{mode::Mode, stream};
use torna_text::normalize::to_nfc;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const STDERR_LINES_SHOWN: usize = 10;

pub struct Pipeline<'a> {
    pub cx: &'a Context,
    pub mode: &'a Mode,
    pub marks: bool,
    /// How long it may go without output.
    pub idle_timeout: Duration,
}

/// The output of a pipeline, and why it failed if it did.
#[derive(Default)]
struct PipelineOutcome {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    failure: Option<String>,
}

impl Pipeline<'_> {
    /// Translates `lines`, which follow `offset` others in the text that errors call `name`.
    pub fn translate_lines(
        &self,
        lines: &[String],
        name: &str,
        offset: usize,
    ) -> Result<Vec<String>> {
        let mut input = String::new();
        for line in lines {
            // Apertium's dictionaries know only composed accents.
            stream::encode_line(&to_nfc(line), &mut input);
        }
        let PipelineOutcome { stdout, stderr, failure } = self.run_script(input)?;
        let translations = stream::decode_lines(&String::from_utf8_lossy(&stdout));
        let stderr = String::from_utf8_lossy(&stderr);
        if !stderr.is_empty() {
            self.cx.log(stderr.trim_end());
        }
        if failure.is_none() && translations.len() == lines.len() {
            return Ok(translations);
        }
        let stderr: Vec<_> = stderr.lines().collect();
        bail!(
            "the Apertium mode `{}` {}, having returned {} lines for lines {} to {} of `{name}`\n{}",
            self.mode.name,
            failure.as_deref().unwrap_or("changed the line count"),
            translations.len(),
            offset + 1,
            offset + lines.len(),
            stderr[stderr.len().saturating_sub(STDERR_LINES_SHOWN)..].join("\n")
        )
    }

    /// An abandoned pipeline ends with the worker, whose process group it is in.
    fn run_script(&self, input: String) -> Result<PipelineOutcome> {
        let generator_flag = if self.marks { "-g" } else { "-n" };
        let (stdin, mut stdin_writer) = io::pipe()?;
        let (sender, receiver) = mpsc::channel();
        let mut child = Command::new("bash")
            .args(["-o", "pipefail", "-c", &self.mode.script, &self.mode.name, generator_flag])
            .env_remove("BASH_ENV")
            .env("LC_ALL", "C.UTF-8")
            .stdin(stdin)
            .stdout(create_forwarding_pipe(Stream::Stdout, sender.clone())?)
            .stderr(create_forwarding_pipe(Stream::Stderr, sender)?)
            .spawn()
            .context("cannot start bash")?;
        // A failed write means that the pipeline has ended, and its status says why.
        thread::spawn(move || stdin_writer.write_all(input.as_bytes()).ok());

        let (mut outcome, mut last_output) = (PipelineOutcome::default(), Instant::now());
        while outcome.failure.is_none() {
            self.cx.check_stop()?;
            match receiver.recv_timeout(POLL_INTERVAL) {
                Ok((Stream::Stdout, bytes)) => {
                    outcome.stdout.extend(bytes);
                    last_output = Instant::now();
                }
                Ok((Stream::Stderr, bytes)) => outcome.stderr.extend(bytes),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let status = child.wait()?;
                    outcome.failure = (!status.success()).then(|| format!("failed ({status})"));
                    break;
                }
            }
            if last_output.elapsed() > self.idle_timeout {
                outcome.failure = Some(format!(
                    "wrote no output for {} s (`timeout`)",
                    self.idle_timeout.as_secs()
                ));
            }
        }
        self.cx.check_stop()?;
        Ok(outcome)
    }
}

#[derive(Clone, Copy)]
enum Stream {
    Stdout,
    Stderr,
}

/// A pipe whose bytes a thread sends on as they arrive, until the last writer has closed it.
fn create_forwarding_pipe(
    stream: Stream,
    sender: Sender<(Stream, Vec<u8>)>,
) -> io::Result<PipeWriter> {
    let (mut reader, writer) = io::pipe()?;
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(bytes @ 1..) = reader.read(&mut buffer)
            && sender.send((stream, buffer[..bytes].into())).is_ok()
        {
            // A mode flushes after every line, and waking for each would slow it down.
            thread::sleep(Duration::from_millis(1));
        }
    });
    Ok(writer)
}
