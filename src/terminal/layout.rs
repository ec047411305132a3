//! Fits a stage's summary to the terminal: a wide table becomes several, each with the rows' labels.

use console::measure_text_width;
use itertools::Itertools;
use unicode_segmentation::UnicodeSegmentation;

use super::format::align_rows;

const COLUMN_GAP: &str = "  ";

/// `COLUMNS`, or else the width of stdout if it is a terminal.
pub fn get_terminal_width() -> Option<usize> {
    let from_environment = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    from_environment
        .or_else(|| console::Term::stdout().size_checked().map(|(_, width)| width.into()))
        .filter(|&width| width > 0)
}

pub fn is_within(text: &str, max_width: Option<usize>) -> bool {
    max_width.is_none_or(|width| text.lines().all(|line| measure_text_width(line) <= width))
}

/// Splits the aligned tables of `text`, and wraps its other lines, where they exceed the terminal.
pub fn fit_to_terminal(text: &str) -> String {
    let Some(width) = get_terminal_width() else {
        return text.into();
    };
    let lines = text.lines().collect_vec();
    let fit_block = |block: &[&str]| {
        let text = block.iter().map(|line| format!("{line}\n")).join("");
        match block {
            _ if is_within(&text, Some(width)) => text,
            [line] => align_rows(&[[line.to_string()]], Some(width)),
            rows => split_table(&parse_cells(rows), width),
        }
    };
    lines.chunk_by(|a, b| a.contains(COLUMN_GAP) && b.contains(COLUMN_GAP)).map(fit_block).collect()
}

/// Cuts `lines` wherever all of them have a gap. Cells keep their leading spaces, and so their alignment.
fn parse_cells(lines: &[&str]) -> Vec<Vec<String>> {
    // One item for each terminal column, so a wide character is followed by an empty item.
    fn expand_line(line: &str) -> Vec<&str> {
        let expand = |grapheme| {
            [grapheme]
                .into_iter()
                .chain(std::iter::repeat_n("", measure_text_width(grapheme).max(1) - 1))
        };
        line.graphemes(true).flat_map(expand).collect()
    }
    let rows = lines.iter().map(|line| expand_line(line)).collect_vec();
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let is_blank =
        |offset: usize| rows.iter().all(|row| row.get(offset).is_none_or(|item| *item == " "));
    let is_start =
        |&offset: &usize| !is_blank(offset) && is_blank(offset - 1) && is_blank(offset - 2);
    let starts = [0]
        .into_iter()
        .chain((COLUMN_GAP.len()..width).filter(is_start))
        .chain([width])
        .collect_vec();
    let cut_row = |row: &Vec<&str>| {
        let get_cell =
            |bounds: &[usize]| row[bounds[0].min(row.len())..bounds[1].min(row.len())].concat();
        starts.windows(2).map(|bounds| get_cell(bounds).trim_end().into()).collect()
    };
    rows.iter().map(cut_row).collect()
}

fn split_table(rows: &[Vec<String>], max_width: usize) -> String {
    let column_count = rows[0].len();
    // The fewest leading columns that tell the rows apart.
    let label_count = (1..column_count)
        .find(|&count| rows.iter().map(|row| &row[..count]).all_unique())
        .unwrap_or(1);
    let format_panel = |start: usize, end: usize, max_width| {
        let panel = rows.iter().map(|row| [&row[..label_count], &row[start..end]].concat());
        align_rows(&panel.collect_vec(), max_width)
    };
    let (mut panels, mut start) = (Vec::new(), label_count);
    while start < column_count || panels.is_empty() {
        let fits = |&end: &usize| is_within(&format_panel(start, end, None), Some(max_width));
        let end = (start + 1..=column_count).take_while(fits).last();
        let end = end.unwrap_or(column_count.min(start + 1));
        panels.push(format_panel(start, end, Some(max_width)));
        start = end;
    }
    panels.join("\n")
}
