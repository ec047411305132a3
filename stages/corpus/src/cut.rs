//! The `cut` stage: makes short phrases out of the lines of a text.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::lineage::{Channel, LineageWriter};
use torna_stage::rows::{RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Text,
};
use torna_stage::{parameters, random};
use torna_text::{Writer, segment::split_words};

use crate::tags::{TagParser, TagSyntax};

/// Cut the lines of a text into phrases of a few words.
///
/// With `select`'s `pick: varied`, it keeps a text's rare words without the sentences around them.
/// Each word goes into one phrase, and each phrase gets its line's tag. A line's last phrase may be
/// short. Words that no space separated, as in Chinese or Thai, get none.
#[derive(Deserialize, JsonSchema)]
pub struct Cut {
    /// The text to cut. A parallel corpus can't be, since its sides would not stay aligned.
    input: Input<Text>,
    /// The fewest words in a phrase. Each phrase's size is drawn from `min_words` to `max_words`.
    #[serde(default = "parameters::default_usize::<1>")]
    #[schemars(range(min = 1))]
    min_words: usize,
    /// The most words in a phrase.
    #[schemars(range(min = 1))]
    max_words: usize,
    /// The seed for the phrases' sizes.
    #[serde(default = "random::default_seed")]
    seed: u64,
}

impl Stage for Cut {
    const KIND: &str = "cut";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        parameters::check_order(("min_words", self.min_words), ("max_words", self.max_words))
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parser = TagParser::new(&self.input, TagSyntax::Codes);
        let mut writer = Writer::create(cx.get_output_path())?;
        let mut lineage = LineageWriter::create(cx)?;
        let channel = lineage.add_channel(Channel::from_input("input", 0));
        let (mut phrase, mut phrase_count) = (String::new(), 0);
        RowStream::open(cx, &self.input)?.for_each_row(|row| {
            let line = parser.parse_line(row.source(), Side::Source);
            let mut words = split_words(line.text).peekable();
            while words.peek().is_some() {
                let word_count =
                    random::sample_range(self.min_words..=self.max_words, self.seed, phrase_count);
                line.tag.clone_into(&mut phrase);
                append_words(&mut phrase, words.by_ref().take(word_count));
                writer.write_line(&phrase)?;
                lineage.record_row(channel, phrase_count as u64, row.get_index() as u64)?;
                phrase_count += 1;
            }
            Ok(())
        })?;
        cx.record_metric("kept", writer.finish()?);
        lineage.finish(cx)
    }
}

/// Appends `words`, which are slices of one line, with one space wherever the line had white space.
fn append_words<'a>(phrase: &mut String, words: impl Iterator<Item = &'a str>) {
    let mut previous_end = None;
    for word in words {
        let range = word.as_bytes().as_ptr_range();
        if previous_end.replace(range.end).is_some_and(|end| end != range.start) {
            phrase.push(' ');
        }
        phrase.push_str(word);
    }
}
