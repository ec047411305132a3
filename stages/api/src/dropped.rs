//! The part `dropped`: every row that a stage dropped, and the rule that dropped each.
//! It is outside the result's content hash, so it is in the keys only of stages that read it.

use anyhow::Result;
use torna_cache::AUXILIARY_DIRECTORY_NAME;
use torna_text::Writer;

use crate::{Context, OutputSchema, Type, rows};

pub const DROPPED_PART: &str = "dropped";
const RULE_PART: &str = "rule";

impl OutputSchema {
    /// Adds the part `dropped` to a text or a parallel corpus. It has the same type, and a part
    /// `rule` with one rule's name a line. A [`DroppedWriter`] writes it.
    pub fn with_dropped_part(self) -> Self {
        let dropped = (self.clone().with_recorded_rows())
            .with_file_name(&format!("{AUXILIARY_DIRECTORY_NAME}/{DROPPED_PART}"))
            .with_part(RULE_PART, Self::file(Type::Untyped));
        self.with_part(DROPPED_PART, dropped)
    }
}

pub struct DroppedWriter {
    /// Empty if the stage has no such part, in which case rows are only counted.
    sides: Vec<Writer>,
    rules: Option<Writer>,
    row_count: u64,
}

impl DroppedWriter {
    pub fn create(cx: &Context) -> Result<Self> {
        if !cx.has_part(DROPPED_PART) {
            return Ok(Self { sides: Vec::new(), rules: None, row_count: 0 });
        }
        let rules_path = cx.get_part_path(&format!("{DROPPED_PART}.{RULE_PART}"));
        std::fs::create_dir_all(rules_path.parent().expect("a part is inside a result"))?;
        let sides = rows::create_writers(cx, DROPPED_PART)?;
        Ok(Self { sides, rules: Some(Writer::create(rules_path)?), row_count: 0 })
    }

    /// The part that the rows are stored in, for a [`Channel`](crate::lineage::Channel).
    pub fn get_part(&self) -> Option<String> {
        self.rules.is_some().then(|| DROPPED_PART.into())
    }

    /// Appends a row, and returns its index.
    pub fn write_row<'a>(
        &mut self,
        rule: &str,
        lines: impl Iterator<Item = &'a str>,
    ) -> Result<u64> {
        if let Some(rules) = &mut self.rules {
            rules.write_line(rule)?;
            self.sides.iter_mut().zip(lines).try_for_each(|(side, line)| side.write_line(line))?;
        }
        self.row_count += 1;
        Ok(self.row_count - 1)
    }

    pub fn finish(mut self) -> Result<()> {
        self.sides.extend(self.rules);
        rows::finish_writers(self.sides).map(drop)
    }
}
