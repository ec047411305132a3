//! The `join` stage: makes longer lines out of several short ones, on both sides alike.
//! Consecutive rows are streamed; a random order holds the corpus in memory.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_stage::lineage::{Channel, ChannelId, LineageWriter};
use torna_stage::rows::{self, Row, RowStream, SideBlocks};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Corpus,
};
use torna_stage::{parameters, random};
use torna_text::Writer;
use torna_text::segment::{count_words, get_sentence_separator};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::tags::{TagParser, TagSyntax, prepend_tag};

/// Join short lines into longer ones, on both sides alike.
///
/// This teaches a model trained on short lines to translate long ones. Every input line is used
/// once; `concat` the result with the input to train on both. Only lines with the same tag are
/// joined, and the tag is written once.
#[derive(Deserialize, JsonSchema)]
pub struct Join {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// The fewest lines to join. Each group's size is drawn from `min_lines` to `max_lines`.
    #[serde(default = "parameters::default_usize::<2>")]
    #[schemars(range(min = 1))]
    min_lines: usize,
    /// The most lines to join. Without it, every group has `min_lines`.
    max_lines: Option<usize>,
    /// End a group early rather than let either side pass this many words.
    max_words: Option<usize>,
    /// Whether neighbours are joined, or lines from anywhere. `random` holds the corpus in memory.
    #[serde(default)]
    order: Order,
    /// What goes between two joined lines. A space is left out between Chinese or Japanese lines.
    #[serde(default = "default_separator")]
    separator: String,
    /// The seed for the groups' sizes and for `order: random`.
    #[serde(default = "random::default_seed")]
    seed: u64,
}

fn default_separator() -> String {
    " ".into()
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Order {
    #[default]
    Consecutive,
    Random,
}

impl Stage for Join {
    const KIND: &str = "join";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        parameters::check_order(("min_lines", self.min_lines), ("max_lines", self.get_max_lines()))
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        vec![("max_lines", self.min_lines.into())]
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parser = TagParser::new(&self.input, TagSyntax::Codes);
        let mut joiner = RowJoiner::new(self, &parser, cx)?;
        let stream = RowStream::open(cx, &self.input)?;
        match self.order {
            Order::Consecutive => stream.for_each_row(|row| joiner.add_row(row))?,
            Order::Random => {
                let mut blocks: Vec<SideBlocks> = Vec::new();
                stream.for_each_batch(|batch| {
                    blocks.extend_from_slice(batch);
                    Ok(())
                })?;
                let mut rows: Vec<_> =
                    blocks.iter().flat_map(|sides| Row::iterate(sides)).collect();
                // Rows with the same tags become neighbours, so that their groups can fill.
                rows.sort_by_cached_key(|&row| {
                    let tags = parser.parse_row(row).map(|line| line.tag);
                    (hash_tags(tags), random::hash_index(self.seed, row.get_index()))
                });
                rows.into_iter().try_for_each(|row| joiner.add_row(row))?;
            }
        }
        joiner.flush_group()?;
        cx.record_metric("read", joiner.row_count);
        cx.record_metric("kept", rows::finish_writers(joiner.writers)?);
        joiner.lineage.finish(cx)
    }
}

impl Join {
    fn get_max_lines(&self) -> usize {
        self.max_lines.unwrap_or(self.min_lines)
    }
}

fn hash_tags<'a>(tags: impl Iterator<Item = &'a str>) -> u64 {
    tags.fold(0, |hash, tag| xxh3_64_with_seed(tag.as_bytes(), hash))
}

/// Accumulates rows into groups, and writes each group as one row.
struct RowJoiner<'a> {
    join: &'a Join,
    parser: &'a TagParser<'a>,
    writers: Vec<Writer>,
    lineage: LineageWriter,
    channel: ChannelId,
    sides: Vec<JoinedLine>,
    /// How many more rows the current group takes, or `None` before its first.
    remaining_rows: Option<usize>,
    row_count: usize,
}

/// One side of the current group.
#[derive(Clone, Default)]
struct JoinedLine {
    tag: String,
    text: String,
    word_count: usize,
}

impl<'a> RowJoiner<'a> {
    fn new(join: &'a Join, parser: &'a TagParser, cx: &Context) -> Result<Self> {
        let writers = rows::create_writers(cx, "")?;
        let sides = vec![JoinedLine::default(); writers.len()];
        let mut lineage = LineageWriter::create(cx)?;
        let channel = lineage.add_channel(Channel::from_input("input", 0));
        Ok(Self {
            join,
            parser,
            writers,
            lineage,
            channel,
            sides,
            remaining_rows: None,
            row_count: 0,
        })
    }

    fn add_row(&mut self, row: Row) -> Result<()> {
        let mut word_counts = [0; 2];
        let mut ends_group = self.remaining_rows == Some(0);
        for (index, line) in self.parser.parse_row(row).enumerate() {
            ends_group |= line.tag != self.sides[index].tag;
            if let Some(max_words) = self.join.max_words {
                word_counts[index] = count_words(line.text);
                ends_group |= self.sides[index].word_count + word_counts[index] > max_words;
            }
        }
        if ends_group {
            self.flush_group()?;
        }
        self.remaining_rows =
            Some(self.remaining_rows.unwrap_or_else(|| self.sample_group_size()) - 1);
        self.row_count += 1;
        let output_index = self.writers[0].get_line_count();
        self.lineage.record_row(self.channel, output_index, row.get_index() as u64)?;
        for (index, line) in self.parser.parse_row(row).enumerate() {
            let side = &mut self.sides[index];
            if !side.text.is_empty() && !line.text.is_empty() {
                side.text.push_str(match self.join.separator.as_str() {
                    " " => get_sentence_separator(&side.text, line.text),
                    separator => separator,
                });
            }
            line.tag.clone_into(&mut side.tag);
            side.text.push_str(line.text);
            side.word_count += word_counts[index];
        }
        Ok(())
    }

    fn sample_group_size(&self) -> usize {
        // The inverted seed keeps the sizes independent of the order.
        let sizes = self.join.min_lines..=self.join.get_max_lines();
        random::sample_range(sizes, !self.join.seed, self.row_count)
    }

    fn flush_group(&mut self) -> Result<()> {
        if self.remaining_rows.take().is_some() {
            for (writer, side) in self.writers.iter_mut().zip(&mut self.sides) {
                writer.write_line(&prepend_tag(&side.tag, &side.text))?;
                side.text.clear();
                side.word_count = 0;
            }
        }
        Ok(())
    }
}
