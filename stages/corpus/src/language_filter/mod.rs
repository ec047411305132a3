//! The `language_filter` stage: drops lines that are not in the language of a sample.
//! It learns from the user's own text, since stock identifiers lack most small languages.

mod char_ngram_model;
mod identifier;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::rows::{RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, InputSet, OutputSchema, Stage,
    artifact::{Corpus, Text},
};
use torna_stage::{parameters, random};

use crate::filter::{FilterDecision, filter_rows};
use crate::tags::{TagParser, TagSyntax, collect_tags, declare_tags};
use identifier::{LanguageIdentifier, Words, extract_words};

const RULES: [&str; 1] = ["language"];
/// The approximate size of the training sample of each text.
const SAMPLE_BYTES: u64 = 4 << 20;
const MIN_SAMPLE_WORDS: usize = 1000;

/// Drop lines that are not in the language of a sample.
///
/// Distant languages are learned from the input itself; a close relative needs a sample in
/// `unlike`. To check both sides, use the stage twice.
#[derive(Deserialize, JsonSchema)]
pub struct LanguageFilter {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// Monolingual text in the language to keep: at least 1,000 words, and better 100,000.
    like: Input<Text>,
    /// A text in each language to drop, where you have one.
    unlike: Option<InputSet<Text>>,
    /// The side of a parallel corpus to check.
    #[serde(default = "Side::target")]
    side: Side,
    /// How much likelier another language must be before a line is dropped, as a natural logarithm.
    /// A higher margin keeps more of the doubtful short lines.
    #[serde(default = "parameters::default_f64::<2>")]
    #[schemars(range(min = 0))]
    margin: f64,
}

impl Stage for LanguageFilter {
    const KIND: &str = "language_filter";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows().with_dropped_part()
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        dependencies.add_tags("like", &self.like);
        declare_tags(dependencies, "unlike", self.get_negative_samples());
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let unlike_tags = collect_tags(self.get_negative_samples());
        let unlike_parser = TagParser::with_tags(&unlike_tags, TagSyntax::Codes);
        let unlike = self.get_negative_samples().iter();
        let unlike = unlike.map(|text| self.sample_language(cx, text, &unlike_parser));
        let parser = TagParser::new(&self.input, TagSyntax::Codes);
        let identifier = LanguageIdentifier::train(
            &self.sample_language(cx, &self.like, &TagParser::new(&self.like, TagSyntax::Codes))?,
            &unlike.collect::<Result<Vec<_>>>()?,
            &self.sample_lines(cx, &self.input, &parser)?,
        );
        filter_rows(cx, &self.input, &RULES, |row| {
            let words = extract_words(parser.get_text(row, self.side));
            FilterDecision::from_violations(RULES, [identifier.score_line(&words) > self.margin])
        })
    }
}

impl LanguageFilter {
    fn get_negative_samples(&self) -> &[Input<Text>] {
        self.unlike.as_deref().unwrap_or_default()
    }

    fn sample_language(
        &self,
        cx: &Context,
        text: &Input<Text>,
        parser: &TagParser,
    ) -> Result<Vec<Words>> {
        let sample = self.sample_lines(cx, text, parser)?;
        let word_count: usize = sample.iter().map(Vec::len).sum();
        ensure!(
            word_count >= MIN_SAMPLE_WORDS,
            "`{}` has {word_count} words, too few to learn a language from. Give it at least {MIN_SAMPLE_WORDS}",
            text.get_name()
        );
        Ok(sample)
    }

    /// A uniform sample of the lines of `corpus`.
    fn sample_lines<T>(
        &self,
        cx: &Context,
        corpus: &Input<T>,
        parser: &TagParser,
    ) -> Result<Vec<Words>> {
        let sampling_interval = corpus.get_side_paths()[0].metadata()?.len().div_ceil(SAMPLE_BYTES);
        let mut lines = Vec::new();
        RowStream::open(cx, corpus)?.for_each_row(|row| {
            if random::hash_index(0, row.get_index()).is_multiple_of(sampling_interval) {
                lines.push(extract_words(parser.get_text(row, self.side)));
            }
            Ok(())
        })?;
        Ok(lines)
    }
}
