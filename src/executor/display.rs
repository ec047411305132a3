//! Shows running stages: a bar each on a terminal, and a periodic log line elsewhere.
//! It follows a stage through its work directory, so workers and Slurm jobs are shown alike.

use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use torna_cache::{Entry, WorkDirectory};
use torna_stage::{NOTE_PREFIX, Progress, ProgressState, WARNINGS_KEY};

use super::status_files;
use crate::terminal::format;
use crate::terminal::logging::BARS;

const LOG_LINE_INTERVAL: Duration = Duration::from_secs(15);

/// The line under the bars that counts finished stages.
pub fn create_overall_bar(total: usize) -> ProgressBar {
    BARS.add(
        ProgressBar::new(total as u64).with_style(create_style("{pos}/{len} stages, {elapsed}")),
    )
}

fn create_style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ")
}

/// Displays one running stage.
pub struct StageMonitor {
    id: String,
    pub work: WorkDirectory,
    /// Set when the stage runs in this process, which must then publish its progress for `torna status`.
    progress: Option<Progress>,
    /// The log's length when this attempt began.
    log_start: u64,
    /// The offset up to which the log has been searched for notes, if it can hold any.
    notes_offset: Option<u64>,
    bar: Option<ProgressBar>,
    shown_state: ProgressState,
    /// When the current counter was first seen, and its value then, which is not zero after a resume.
    first_seen: (Instant, u64),
    last_line: Instant,
}

impl StageMonitor {
    pub fn new(id: &str, work: WorkDirectory, progress: Option<Progress>, has_notes: bool) -> Self {
        let (now, log_start) = (Instant::now(), status_files::get_log_length(&work.get_log_path()));
        let notes_offset = has_notes.then_some(log_start);
        Self {
            id: id.into(),
            work,
            progress,
            log_start,
            notes_offset,
            bar: None,
            shown_state: ProgressState::default(),
            first_seen: (now, 0),
            last_line: now,
        }
    }

    pub fn refresh(&mut self) {
        self.show_notes(&self.work.get_log_path());
        let state = self
            .progress
            .as_ref()
            .map(Progress::get_state)
            .or_else(|| status_files::read_progress(&self.work));
        if let Some(state) = state.filter(|state| *state != self.shown_state) {
            if self.progress.is_some() {
                status_files::write_progress(&self.work, &state);
            }
            if (&state.unit, state.total) != (&self.shown_state.unit, self.shown_state.total)
                || state.done < self.shown_state.done
            {
                self.first_seen = (Instant::now(), state.done);
            }
            self.shown_state = state;
        }
        if !BARS.is_hidden() {
            self.draw_bar();
        } else if self.last_line.elapsed() >= LOG_LINE_INTERVAL
            && self.shown_state != ProgressState::default()
        {
            self.last_line = Instant::now();
            tracing::info!("        {}: {}", self.id, self.format_progress());
        }
    }

    /// Shows the notes that the stage has added to `log`.
    pub fn show_notes(&mut self, log: &Path) {
        let Some(offset) = &mut self.notes_offset else {
            return;
        };
        for line in status_files::read_log(log, *offset)
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| line.ends_with(b"\n"))
        {
            *offset += line.len() as u64;
            if let Some(note) = String::from_utf8_lossy(line).strip_prefix(NOTE_PREFIX) {
                tracing::info!("note    {}: {}", self.id, note.trim_end());
            }
        }
    }

    /// The end of what this attempt logged, indented to follow an error.
    pub fn format_log_tail(&self) -> String {
        status_files::read_log_tail(&self.work.get_log_path(), self.log_start)
            .iter()
            .map(|line| format!("\n  | {line}"))
            .collect()
    }

    /// The progress, with the rate and the time left once they are known.
    fn format_progress(&self) -> String {
        let (ProgressState { done, total, .. }, (since, first)) =
            (&self.shown_state, self.first_seen);
        let mut text = format::position(&self.shown_state);
        if *done > first {
            let rate = (done - first) as f64 / since.elapsed().as_secs_f64().max(0.001);
            text += &format!(", {rate:.*}/s", if rate < 100.0 { 1 } else { 0 });
            if total > done {
                text += &format!(", {} left", format::duration((total - done) as f64 / rate));
            }
        }
        text
    }

    fn draw_bar(&mut self) {
        let message = self.format_progress();
        let bar = self.bar.get_or_insert_with(|| {
            BARS.insert_from_back(1, ProgressBar::new(0).with_prefix(self.id.clone()))
        });
        bar.set_style(create_style(if self.shown_state.total > 0 {
            "{prefix:.bold} [{bar:20}] {wide_msg}"
        } else {
            "{prefix:.bold} {spinner} {elapsed} {wide_msg}"
        }));
        bar.update(|state| {
            state.set_len(self.shown_state.total);
            state.set_pos(self.shown_state.done);
        });
        bar.set_message(message);
    }
}

impl Drop for StageMonitor {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
            BARS.remove(bar);
        }
    }
}

/// Logs that an instance has its result, with its time and its first few metrics.
pub fn log_result(id: &str, entry: &Entry, has_run: bool) {
    let provenance = &entry.manifest.provenance;
    let numbers = provenance
        .metrics
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_f64().filter(|&value| value != 0.0)?)));
    let metrics: String = numbers
        .take(6)
        .map(|(name, value)| format!(", {name} {}", (value * 1000.0).round() / 1000.0))
        .collect();
    tracing::info!(
        "{} {id} ({}{metrics})",
        if has_run { "ran    " } else { "reused " },
        format::duration(provenance.seconds)
    );
}

/// The messages that the stage stored with `Context::record_warning`.
pub fn iterate_warnings(entry: &Entry) -> impl Iterator<Item = &str> {
    let warnings =
        entry.manifest.provenance.facts.get(WARNINGS_KEY).and_then(|list| list.as_array());
    warnings.into_iter().flatten().filter_map(|warning| warning.as_str())
}
