//! Writes tables as plain text, Markdown, LaTeX and CSV.
//! Cells hold raw text, and each format escapes them, so a user's label never turns into markup or a formula.

use std::fs;
use std::iter::repeat_n;

use anyhow::Result;
use comfy_table::{CellAlignment, ContentLineStyle, TableStyle};
use serde::Serialize;
use torna_stage::{Context, OutputSchema, Type};

#[derive(Clone, Default, Serialize)]
pub struct Cell {
    pub text: String,
    pub bold: bool,
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self { text: text.into(), bold: false }
    }
}

/// A heading over consecutive columns.
#[derive(Serialize)]
pub struct ColumnGroup {
    pub name: String,
    pub column_count: usize,
}

#[derive(Serialize)]
pub struct Table {
    pub header: Vec<Cell>,
    /// Either empty, or the groups of all the columns after `text_columns`.
    pub column_groups: Vec<ColumnGroup>,
    /// The number of leading columns that hold text and are left-aligned.
    pub text_columns: usize,
    pub rows: Vec<Vec<Cell>>,
    pub notes: Vec<String>,
}

impl Table {
    pub fn new(labels: &[String], numbers: impl IntoIterator<Item = String>) -> Self {
        let header = labels.iter().cloned().chain(numbers).map(Cell::from).collect();
        let (column_groups, rows, notes) = Default::default();
        Self { header, column_groups, text_columns: labels.len(), rows, notes }
    }

    pub fn push(&mut self, labels: &[String], numbers: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows.push(
            labels.iter().map(Cell::from).chain(numbers.into_iter().map(Into::into)).collect(),
        );
    }

    /// The header with each column's group in its name, for the formats that have one header row.
    fn flatten_header(&self) -> Vec<Cell> {
        let mut header = self.header.clone();
        let groups =
            self.column_groups.iter().flat_map(|group| repeat_n(&group.name, group.column_count));
        for (cell, group) in header[self.text_columns..].iter_mut().zip(groups) {
            cell.text = format!("{group} {}", cell.text);
        }
        header
    }

    /// `header` and the rows, with each cell formatted by `format_cell`.
    fn format_cells(
        &self,
        header: &Vec<Cell>,
        format_cell: impl Fn(&Cell) -> String,
    ) -> Vec<Vec<String>> {
        let rows = std::iter::once(header).chain(&self.rows);
        rows.map(|row| row.iter().map(&format_cell).collect()).collect()
    }

    /// One line for each of `rows`, with aligned columns between the borders of `style`.
    fn align_rows(
        &self,
        rows: Vec<Vec<String>>,
        style: ContentLineStyle,
        padding: (u16, u16),
    ) -> Vec<String> {
        let mut table = comfy_table::Table::new();
        table.load_style(TableStyle::new().content_lines(style)).add_rows(rows);
        for (index, column) in table.column_iter_mut().enumerate() {
            let is_first_without_border = index == 0 && style.left.is_none();
            column.set_padding(if is_first_without_border { (0, padding.1) } else { padding });
            if index >= self.text_columns {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().collect()
    }

    fn list_alignments(&self, left: &str, right: &str) -> Vec<String> {
        (0..self.header.len())
            .map(|index| if index < self.text_columns { left } else { right }.into())
            .collect()
    }

    pub fn format_text(&self) -> String {
        let rows = self
            .format_cells(&self.flatten_header(), |cell| replace_control_characters(&cell.text));
        let notes = self.notes.iter().map(|note| replace_control_characters(note));
        let lines =
            self.align_rows(rows, ContentLineStyle::none(), (0, 2)).into_iter().chain(notes);
        lines.map(|line| format!("{}\n", line.trim_end())).collect()
    }

    pub fn format_markdown(&self) -> String {
        let mut rows = self.format_cells(&self.flatten_header(), |cell| {
            format_markup(cell, escape_markdown, "**", "**")
        });
        rows.insert(1, self.list_alignments(":--", "--:"));
        let lines = self.align_rows(rows, ContentLineStyle::new('|', '|', '|'), (1, 1));
        let notes = self.notes.iter().map(|note| format!("\n{}\n", escape_markdown(note)));
        lines.into_iter().map(|line| line + "\n").chain(notes).collect()
    }

    /// A `tabular` that needs the `booktabs` package, with the notes as comments.
    pub fn format_latex(&self) -> String {
        let rows = self
            .format_cells(&self.header, |cell| format_markup(cell, escape_latex, "\\textbf{", "}"));
        let lines = self.align_rows(rows, ContentLineStyle::none().junction('&'), (1, 1));
        let lines: Vec<String> = lines.into_iter().map(|line| line + "\\\\\n").collect();
        let notes: String = self
            .notes
            .iter()
            .map(|note| format!("% {}\n", replace_control_characters(note)))
            .collect();
        let (columns, header, body) =
            (self.list_alignments("l", "r").concat(), &lines[0], lines[1..].concat());
        let groups = self.format_latex_groups();
        format!(
            "{notes}\\begin{{tabular}}{{{columns}}}\n\\toprule\n{groups}{header}\\midrule\n{body}\\bottomrule\n\\end{{tabular}}\n"
        )
    }

    /// The row of `column_groups` and the rules below it; empty if there are no groups.
    fn format_latex_groups(&self) -> String {
        if self.column_groups.is_empty() {
            return String::new();
        }
        let (mut cells, mut rules) = (vec![String::new(); self.text_columns], Vec::new());
        let mut last_column = self.text_columns;
        for ColumnGroup { name, column_count } in &self.column_groups {
            cells.push(format!("\\multicolumn{{{column_count}}}{{c}}{{{}}}", escape_latex(name)));
            let first_column = last_column + 1;
            last_column += column_count;
            rules.push(format!("\\cmidrule(lr){{{first_column}-{last_column}}}"));
        }
        format!("{} \\\\\n{}\n", cells.join(" & ").trim_start(), rules.join(" "))
    }

    pub fn format_csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in std::iter::once(&self.header).chain(&self.rows) {
            writer.write_record(row.iter().map(|cell| escape_formula(&cell.text)))?;
        }
        Ok(writer.into_inner()?)
    }
}

/// Several tables in one format, with a blank line between them.
pub fn format_tables(tables: &[Table], format: fn(&Table) -> String) -> String {
    tables.iter().map(format).collect::<Vec<_>>().join("\n")
}

/// The result of a stage that ends in tables: a directory with one file for each format.
pub fn build_output_schema() -> OutputSchema {
    let formats = [
        ("markdown", "table.md"),
        ("csv", "table.csv"),
        ("latex", "table.tex"),
        ("json", "table.json"),
    ];
    formats.iter().fold(OutputSchema::directory(Type::Table), |schema, (part, name)| {
        schema.with_part(part, OutputSchema::file(Type::Untyped).with_file_name(name))
    })
}

/// Fills that directory: `tables` for readers, `records` for spreadsheets and `data` for programs.
pub fn write_outputs(
    cx: &Context,
    tables: &[Table],
    records: &Table,
    data: &impl Serialize,
) -> Result<()> {
    fs::write(cx.get_part_path("markdown"), format_tables(tables, Table::format_markdown))?;
    fs::write(cx.get_part_path("latex"), format_tables(tables, Table::format_latex))?;
    fs::write(cx.get_part_path("csv"), records.format_csv()?)?;
    Ok(fs::write(cx.get_part_path("json"), serde_json::to_string_pretty(data)? + "\n")?)
}

fn format_markup(cell: &Cell, escape: fn(&str) -> String, open: &str, close: &str) -> String {
    let text = escape(&cell.text);
    if cell.bold { format!("{open}{text}{close}") } else { text }
}

fn replace_control_characters(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn escape_markdown(text: &str) -> String {
    let escape = |c| "\\`*_[]<>|&~$".contains(c).then_some('\\').into_iter().chain([c]);
    replace_control_characters(text).chars().flat_map(escape).collect()
}

fn escape_latex(text: &str) -> String {
    let escape = |c| match c {
        '#' | '$' | '%' | '&' | '_' | '{' | '}' => format!("\\{c}"),
        // After `\\` or a rule, a bare one of these would be read as an argument.
        '[' | '*' => format!("{{{c}}}"),
        '\\' => "\\textbackslash{}".into(),
        '~' => "\\textasciitilde{}".into(),
        '^' => "\\textasciicircum{}".into(),
        '<' => "\\textless{}".into(),
        '>' => "\\textgreater{}".into(),
        '|' => "\\textbar{}".into(),
        '±' => "$\\pm$".into(),
        '†' => "$^\\dagger$".into(),
        _ => c.to_string(),
    };
    replace_control_characters(text).chars().map(escape).collect()
}

/// A leading apostrophe keeps a spreadsheet from running text as a formula.
fn escape_formula(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_stay_text_in_every_format() {
        let mut table = Table::new(&["system".into()], ["BLEU".into()]);
        table.push(&["=a|b_c\n<i>\\x%".into()], [Cell { text: "-1.0".into(), bold: true }]);
        assert!(table.format_markdown().ends_with("| =a\\|b\\_c \\<i\\>\\\\x% | **-1.0** |\n"));
        let latex =
            r"=a\textbar{}b\_c \textless{}i\textgreater{}\textbackslash{}x\% & \textbf{-1.0} \\";
        assert!(table.format_latex().contains(latex));
        assert_eq!(table.format_csv().unwrap(), b"system,BLEU\n\"'=a|b_c\n<i>\\x%\",-1.0\n");
    }
}
