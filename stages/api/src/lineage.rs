//! Records where each row of a result came from, for `torna lineage`.
//! Consecutive rows are stored as one run, compressed, beside the result and outside its hash.

use std::fs::File;
use std::io::{BufWriter, Write};

use anyhow::{Context as _, Result};
use prost::Message;
use serde::{Deserialize, Serialize};
use torna_cache::Entry;

use crate::Context;

/// The detail that lists the channels. Both names hold the format's version.
const CHANNELS_DETAIL: &str = "lineage-v1";
const RUNS_FILE_NAME: &str = "lineage-v1.zst";
const COMPRESSION_LEVEL: i32 = 1;

/// Where rows come from. It holds no instance name or absolute path, since instances with equal
/// keys share a result.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RowSource {
    /// The input at `index` of the parameter `field`.
    Input { field: String, index: usize },
    /// The lines of the file at this index among the stage's external dependencies.
    Dependency(usize),
    /// The lines of the file at `path` inside the input `field`.
    InputFile { field: String, path: String },
}

/// A flow of rows from one source to one part of the result.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub source: RowSource,
    /// The part, which is empty for the result itself. `None` if the rows are not stored.
    pub part: Option<String>,
    /// The index of the one side that it fills, or `None` for all sides.
    pub side: Option<usize>,
    /// The rule that dropped the rows, if one did.
    pub rule: Option<String>,
}

impl Channel {
    /// Rows of the input at `index` of the parameter `field` that go to the result itself.
    pub fn from_input(field: &str, index: usize) -> Self {
        let source = RowSource::Input { field: field.into(), index };
        Self { source, part: Some(String::new()), side: None, rule: None }
    }
}

/// `length` consecutive rows. Indices are zero-based.
#[derive(Clone, Copy, Default)]
struct Run {
    output_start: u64,
    input_start: u64,
    length: u64,
}

/// A run as it is stored. Its starts are relative to the ends of its channel's previous run.
#[derive(Message)]
struct EncodedRun {
    #[prost(uint64, tag = "1")]
    channel: u64,
    #[prost(sint64, tag = "2")]
    output_delta: i64,
    #[prost(sint64, tag = "3")]
    input_delta: i64,
    #[prost(uint64, tag = "4")]
    length: u64,
}

#[derive(Clone, Copy)]
pub struct ChannelId(usize);

#[derive(Default)]
struct ChannelState {
    pending: Run,
    /// The output and input index that follow the last run written.
    ends: (u64, u64),
}

/// For a kind whose schema has [`with_recorded_rows`](crate::OutputSchema::with_recorded_rows).
pub struct LineageWriter {
    channels: Vec<Channel>,
    states: Vec<ChannelState>,
    buffer: Vec<u8>,
    file: BufWriter<zstd::Encoder<'static, File>>,
}

impl LineageWriter {
    pub fn create(cx: &Context) -> Result<Self> {
        let file = File::create(cx.get_details_directory()?.join(RUNS_FILE_NAME))?;
        let file = BufWriter::new(zstd::Encoder::new(file, COMPRESSION_LEVEL)?);
        Ok(Self { channels: Vec::new(), states: Vec::new(), buffer: Vec::new(), file })
    }

    pub fn add_channel(&mut self, channel: Channel) -> ChannelId {
        self.channels.push(channel);
        self.states.push(ChannelState::default());
        ChannelId(self.channels.len() - 1)
    }

    /// Records that the row `output_index` was made from the row `input_index`. Both are
    /// zero-based, and either may be recorded several times.
    #[inline]
    pub fn record_row(&mut self, id: ChannelId, output_index: u64, input_index: u64) -> Result<()> {
        self.record_rows(id, output_index, input_index, 1)
    }

    /// As [`record_row`](Self::record_row), for `length` consecutive rows.
    #[inline]
    pub fn record_rows(
        &mut self,
        ChannelId(index): ChannelId,
        output_start: u64,
        input_start: u64,
        length: u64,
    ) -> Result<()> {
        let pending = &mut self.states[index].pending;
        if pending.output_start + pending.length == output_start
            && pending.input_start + pending.length == input_start
        {
            pending.length += length;
            return Ok(());
        }
        self.write_pending_run(index)?;
        self.states[index].pending = Run { output_start, input_start, length };
        Ok(())
    }

    pub fn finish(mut self, cx: &Context) -> Result<()> {
        (0..self.states.len()).try_for_each(|index| self.write_pending_run(index))?;
        self.file.into_inner().map_err(|error| error.into_error())?.finish()?;
        cx.record_detail(CHANNELS_DETAIL, &self.channels)
    }

    fn write_pending_run(&mut self, index: usize) -> Result<()> {
        let ChannelState { pending: run, ends } = &mut self.states[index];
        if run.length == 0 {
            return Ok(());
        }
        let encoded = EncodedRun {
            channel: index as u64,
            output_delta: run.output_start.wrapping_sub(ends.0) as i64,
            input_delta: run.input_start.wrapping_sub(ends.1) as i64,
            length: run.length,
        };
        *ends = (run.output_start + run.length, run.input_start + run.length);
        self.buffer.clear();
        encoded.encode_length_delimited(&mut self.buffer)?;
        Ok(self.file.write_all(&self.buffer)?)
    }
}

/// What a [`LineageWriter`] stored with a result.
pub struct RowMap {
    channels: Vec<Channel>,
    encoded_runs: Vec<u8>,
}

impl RowMap {
    /// Returns `None` if the result was stored without one.
    pub fn read(entry: &Entry) -> Result<Option<Self>> {
        let Some(channels) = entry.detail(CHANNELS_DETAIL) else {
            return Ok(None);
        };
        let path = entry.get_details_directory().join(RUNS_FILE_NAME);
        let encoded_runs = File::open(&path)
            .and_then(zstd::decode_all)
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Some(Self { channels, encoded_runs }))
    }

    /// Whether any channel takes rows from `source`.
    pub fn has_source(&self, source: &RowSource) -> bool {
        self.channels.iter().any(|channel| channel.source == *source)
    }

    /// The input rows of the row `output_index`, in each channel that `is_selected`.
    pub fn find_input_rows(
        &self,
        output_index: u64,
        is_selected: impl Fn(&Channel) -> bool,
    ) -> Result<Vec<(&Channel, u64)>> {
        self.find_rows(is_selected, output_index, |run| (run.output_start, run.input_start))
    }

    /// The output rows of the row `input_index`, in each channel that `is_selected`.
    pub fn find_output_rows(
        &self,
        input_index: u64,
        is_selected: impl Fn(&Channel) -> bool,
    ) -> Result<Vec<(&Channel, u64)>> {
        self.find_rows(is_selected, input_index, |run| (run.input_start, run.output_start))
    }

    /// `get_starts` gives a run's start in the rows that `row_index` counts, and then in the others.
    fn find_rows(
        &self,
        is_selected: impl Fn(&Channel) -> bool,
        row_index: u64,
        get_starts: fn(Run) -> (u64, u64),
    ) -> Result<Vec<(&Channel, u64)>> {
        let selection: Vec<_> = self.channels.iter().map(is_selected).collect();
        let mut channel_ends = vec![(0u64, 0u64); self.channels.len()];
        let (mut remainder, mut rows) = (self.encoded_runs.as_slice(), Vec::new());
        while !remainder.is_empty() {
            let encoded = EncodedRun::decode_length_delimited(&mut remainder)?;
            let index = encoded.channel as usize;
            let ends = channel_ends.get_mut(index).context("a lineage record is damaged")?;
            let run = Run {
                output_start: ends.0.wrapping_add_signed(encoded.output_delta),
                input_start: ends.1.wrapping_add_signed(encoded.input_delta),
                length: encoded.length,
            };
            *ends = (run.output_start + run.length, run.input_start + run.length);
            let (start, other_start) = get_starts(run);
            if selection[index] && (start..start + run.length).contains(&row_index) {
                rows.push((&self.channels[index], other_start + row_index - start));
            }
        }
        Ok(rows)
    }
}
