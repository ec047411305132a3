//! A trace as a tree of steps, and how it is printed.

use std::fmt::Write;

use serde::Serialize;

/// A row of one result, or the end of a trace at one stage.
#[derive(Serialize)]
pub struct Step {
    /// The instance and part, as a reference.
    pub result: String,
    pub kind: &'static str,
    /// Counted from 1. `None` if the stage has no row that corresponds to the one before it.
    pub line: Option<u64>,
    /// The row's sides. Only a backward trace and the start of a forward one read them.
    pub text: Vec<String>,
    /// The `FILE:LINE` of each file that the row was read from.
    pub locations: Vec<String>,
    /// The rule that dropped the row at this stage.
    pub rule: Option<String>,
    /// Why the trace ends here.
    pub note: Option<String>,
    /// The rows that it came from, or in a forward trace those that it went to.
    pub steps: Vec<Step>,
}

impl Step {
    pub fn new(result: String, kind: &'static str, line: Option<u64>) -> Self {
        let (text, locations, steps) = Default::default();
        Self { result, kind, line, text, locations, rule: None, note: None, steps }
    }

    /// The locations of this step and of all those under it.
    pub fn collect_locations(&self) -> Vec<String> {
        let nested = self.steps.iter().flat_map(Self::collect_locations);
        self.locations.iter().cloned().chain(nested).collect()
    }

    pub fn format_tree(&self) -> String {
        let mut output = String::new();
        self.write_tree(&mut output, 0, &[]).expect("writing to a string does not fail");
        output
    }

    /// Repeats no text that is among `parent_text`.
    fn write_tree(
        &self,
        output: &mut String,
        depth: usize,
        parent_text: &[String],
    ) -> std::fmt::Result {
        let indent = "  ".repeat(depth);
        write!(output, "{indent}{} ({})", self.result, self.kind)?;
        if let Some(line) = self.line {
            write!(output, " line {line}")?;
        }
        if !self.locations.is_empty() {
            write!(output, ", from {}", self.locations.join(" and "))?;
        }
        if let Some(rule) = &self.rule {
            write!(output, ": dropped by the rule `{rule}`")?;
        }
        if let Some(note) = &self.note {
            write!(output, ": {note}")?;
        }
        writeln!(output)?;
        if !self.text.iter().all(|side| parent_text.contains(side)) {
            self.text.iter().try_for_each(|side| writeln!(output, "{indent}  | {side}"))?;
        }
        self.steps.iter().try_for_each(|step| step.write_tree(output, depth + 1, &self.text))
    }
}
