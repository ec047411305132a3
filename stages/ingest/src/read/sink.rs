//! Writes what the formats' parsers give: kept rows, dropped rows, and the file and line of each.

use std::borrow::Cow;

use anyhow::Result;
use foldhash::HashMap;
use torna_stage::dropped::DroppedWriter;
use torna_stage::filter_stats::FilterStats;
use torna_stage::lineage::{Channel, ChannelId, LineageWriter, RowSource};
use torna_stage::rows::{self, RowStream};
use torna_stage::{Context, Progress};
use torna_text::segment::get_sentence_separator;
use torna_text::{Reader, Writer};

use super::format::Format;

/// One row of a table, or one unit of a translation file.
pub struct Record<'a> {
    /// The line on which it starts, counted from 1.
    pub line: usize,
    /// A text has only the first.
    pub sides: [&'a str; 2],
    pub drop_rule: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub struct Location {
    /// The file's index among all that the stage reads.
    pub file_index: usize,
    pub line: usize,
}

pub struct RecordSink<'a> {
    cx: &'a Context,
    format: Format,
    progress: Progress,
    writers: Vec<Writer>,
    stats: FilterStats,
    dropped: DroppedWriter,
    lineage: LineageWriter,
    /// One for each file.
    sources: Vec<RowSource>,
    /// By file index, side and rule.
    channels: HashMap<(usize, Option<usize>, Option<&'static str>), ChannelId>,
    multiline_count: u64,
}

impl<'a> RecordSink<'a> {
    pub fn create(cx: &'a Context, format: Format, sources: Vec<RowSource>) -> Result<Self> {
        Ok(Self {
            cx,
            format,
            progress: cx.start_progress(0, "bytes"),
            writers: rows::create_writers(cx, "")?,
            stats: FilterStats::new(format.list_rules()),
            dropped: DroppedWriter::create(cx)?,
            lineage: LineageWriter::create(cx)?,
            sources,
            channels: HashMap::default(),
            multiline_count: 0,
        })
    }

    /// Copies every line of one file for each side. Their indices start at `first_file_index`.
    pub fn copy_lines(&mut self, first_file_index: usize, readers: Vec<Reader>) -> Result<()> {
        let (start, side_count) = (self.writers[0].get_line_count(), readers.len());
        RowStream::new(self.cx, readers, self.progress.clone()).copy_to(&mut self.writers)?;
        let length = self.writers[0].get_line_count() - start;
        (0..side_count).try_for_each(|side| {
            let channel = self.intern_channel(
                first_file_index + side,
                (side_count > 1).then_some(side),
                None,
            );
            self.lineage.record_rows(channel, start, 0, length)
        })
    }

    pub fn write_record(&mut self, file_index: usize, record: Record) -> Result<()> {
        self.write_row(
            &[Location { file_index, line: record.line }],
            record.sides,
            record.drop_rule,
        )
    }

    /// `locations` has one item for the whole row, or one for each side.
    pub fn write_row(
        &mut self,
        locations: &[Location],
        sides: [&str; 2],
        drop_rule: Option<&'static str>,
    ) -> Result<()> {
        self.cx.check_stop()?;
        // These two formats were released with other bytes for a line break.
        let sides = match self.format {
            Format::Tsv | Format::Tmx => sides.map(Cow::Borrowed),
            _ => sides.map(join_lines),
        };
        let sides = &sides[..self.writers.len()];
        self.progress.advance(sides.iter().map(|side| side.len() as u64).sum());
        let lines = sides.iter().map(|side| &**side);
        let output_index = if let Some(rule) = drop_rule {
            self.stats.record_dropped(rule, locations[0].line, lines.clone());
            self.dropped.write_row(rule, lines)?
        } else {
            self.stats.record_kept();
            self.multiline_count +=
                u64::from(sides.iter().any(|side| matches!(side, Cow::Owned(_))));
            self.writers
                .iter_mut()
                .zip(lines)
                .try_for_each(|(side, line)| side.write_line(line))?;
            self.writers[0].get_line_count() - 1
        };
        locations.iter().enumerate().try_for_each(|(side, location)| {
            let side = (locations.len() > 1).then_some(side);
            let channel = self.intern_channel(location.file_index, side, drop_rule);
            self.lineage.record_row(channel, output_index, location.line as u64 - 1)
        })
    }

    pub fn finish(self) -> Result<()> {
        let (cx, is_text) = (self.cx, self.writers.len() == 1);
        let line_count = rows::finish_writers(self.writers)?;
        if line_count == 0 {
            cx.log_notice("the files hold no lines");
        }
        cx.record_metric("files", self.sources.len());
        cx.record_metric("kept", line_count);
        self.dropped.finish()?;
        self.lineage.finish(cx)?;
        if self.format == Format::Lines {
            return Ok(());
        }
        let incomplete_count = self.stats.count_dropped_by(super::format::INCOMPLETE);
        self.stats.report_nonempty(cx)?;
        if is_text && incomplete_count > 0 {
            cx.record_warning(format_args!(
                "rows without a value in `columns` were dropped ({incomplete_count}), so this text \
                 is not aligned with the file's other columns. Read two columns in one stage"
            ));
        }
        if self.multiline_count > 0 {
            cx.record_metric("multiline_rows", self.multiline_count);
        }
        Ok(())
    }

    fn intern_channel(
        &mut self,
        file_index: usize,
        side: Option<usize>,
        rule: Option<&'static str>,
    ) -> ChannelId {
        *self.channels.entry((file_index, side, rule)).or_insert_with(|| {
            self.lineage.add_channel(Channel {
                source: self.sources[file_index].clone(),
                part: if rule.is_some() { self.dropped.get_part() } else { Some(String::new()) },
                side,
                rule: rule.map(String::from),
            })
        })
    }
}

/// `text` on one line. Its line breaks become spaces, except within Chinese or Japanese.
fn join_lines(text: &str) -> Cow<'_, str> {
    if memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_none() {
        return text.into();
    }
    let mut joined = String::with_capacity(text.len());
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
        if !joined.is_empty() {
            joined.push_str(get_sentence_separator(&joined, line));
        }
        joined.push_str(line);
    }
    joined.into()
}
