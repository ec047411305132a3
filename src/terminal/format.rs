//! Durations, counts, paths and tables as the commands print them.
//! Kept together so that every command formats them alike.

use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use torna_stage::ProgressState;

/// Such as `0.4s`, `1m 5s` or `2h 3m`: less precise the longer it is.
pub fn duration(seconds: f64) -> String {
    let rounded_seconds = match seconds as u64 {
        0..60 => return format!("{seconds:.1}s"),
        whole_seconds @ 60..3600 => whole_seconds,
        whole_seconds => whole_seconds / 60 * 60,
    };
    humantime::format_duration(Duration::from_secs(rounded_seconds)).to_string()
}

/// Such as `1 result` or `2 results`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `path`, relative to the current directory if it is inside it.
pub fn format_short_path(path: &Path) -> String {
    let current_directory = std::env::current_dir().ok();
    let relative_path = current_directory.and_then(|directory| path.strip_prefix(directory).ok());
    relative_path.unwrap_or(path).display().to_string()
}

/// Such as `120/400 steps, loss 3.1`.
pub fn position(ProgressState { done, total, unit, message }: &ProgressState) -> String {
    let amount = match total {
        0 if *done == 0 => String::new(),
        0 => format!("{done} {unit}"),
        total => format!("{done}/{total} {unit}"),
    };
    [&amount, message].into_iter().filter(|part| !part.is_empty()).join(", ")
}

/// Aligns `rows` in columns by their display width, with no borders, and within the terminal's width.
pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    align_rows(rows, super::layout::get_terminal_width())
}

/// As [`table`]. If the rows exceed `max_width`, long cells wrap inside their column.
pub fn align_rows(rows: &[impl AsRef<[String]>], max_width: Option<usize>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).add_rows(rows.iter().map(AsRef::as_ref));
    let column_count = table.column_count();
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, if index + 1 < column_count { 2 } else { 0 }));
    }
    if let Some(width) = max_width {
        table.set_content_arrangement(comfy_table::ContentArrangement::Dynamic);
        table.set_width(width.try_into().unwrap_or(u16::MAX));
    }
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}
