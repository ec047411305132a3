//! The `noise_filter` stage: rules for the noise of crawled and localisation corpora.
//! Untranslated copies, numbers that differ, markup, and lines with few letters.

mod markup;
mod number_matching;
mod numbers;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::parameters;
use torna_stage::rows::Row;
use torna_stage::{Context, ExternalDependencies, Input, OutputSchema, Stage, artifact::Corpus};
use torna_text::lengths::is_letter;
use torna_text::normalize::{normalize_line, to_nfc};
use torna_text::segment::{contains_unspaced_script, count_words, is_ideograph, is_word_separator};

use crate::filter::{FilterDecision, filter_rows};
use crate::tags::{TagParser, TagSyntax};
use markup::contains_markup;
use number_matching::have_conflicting_numbers;

const RULES: [&str; 4] = ["markup", "min_letters", "copies", "numbers"];
/// About how many letters of an alphabet one ideograph stands for.
const LETTERS_PER_IDEOGRAPH: usize = 3;

/// Drop markup, untranslated copies, conflicting numbers and lines with few letters.
///
/// A pair is counted under the first rule that it breaks, and each rule can be switched off. A
/// leading tag such as `<bt>` is ignored. Lines are never rewritten.
#[derive(Deserialize, JsonSchema)]
pub struct NoiseFilter {
    /// A parallel corpus, or a text, to which `copies` and `numbers` don't apply.
    input: Input<Corpus>,
    /// Drop lines with HTML or XML tags, entities, wiki links, or placeholders such as `%s` and `{name}`.
    #[serde(default = "parameters::default_true")]
    markup: bool,
    /// The smallest fraction of a line's characters, spaces aside, that must be letters. A Chinese
    /// character counts as three. 0 switches it off.
    #[serde(default = "default_min_letters")]
    #[schemars(range(min = 0, max = 1))]
    min_letters: f64,
    /// Drop pairs whose sides are the same apart from case, spacing and punctuation.
    #[serde(default = "parameters::default_true")]
    copies: bool,
    /// The fewest words that make a copy. Shorter lines, such as names, are often rightly the same.
    #[serde(default = "parameters::default_usize::<3>")]
    min_copy_words: usize,
    /// Drop pairs in which each side has a number that the other lacks, or one side lacks a number
    /// too long to be spelt out. `1.000,5` matches `1,000.5`, `1.5 million` matches `150万`, and so do
    /// other digits, clocks, calendars and units.
    #[serde(default = "parameters::default_true")]
    numbers: bool,
}

fn default_min_letters() -> f64 {
    0.5
}

impl Stage for NoiseFilter {
    const KIND: &str = "noise_filter";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows().with_dropped_part()
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let code_parser = TagParser::new(&self.input, TagSyntax::Codes);
        let word_parser = TagParser::new(&self.input, TagSyntax::CodesAndWords);
        filter_rows(cx, &self.input, &RULES, |row: Row| {
            // A translation repeats a placeholder such as `<name>`, but not a tag.
            let has_target_markup = self.input.is_parallel() && row.target().contains('<');
            let parser = if has_target_markup { &code_parser } else { &word_parser };
            let mut texts = parser.parse_row(row).map(|line| to_nfc(line.text));
            let source = texts.next().expect("a row has a side");
            self.decide_row(&source, texts.next().as_deref())
        })
    }
}

impl NoiseFilter {
    fn decide_row(&self, source: &str, target: Option<&str>) -> FilterDecision {
        let has_markup = |text, translation| self.markup && contains_markup(text, translation);
        let has_few_letters = |text| compute_letter_fraction(text) < self.min_letters;
        let violations = [
            has_markup(source, target)
                || target.is_some_and(|target| has_markup(target, Some(source))),
            has_few_letters(source) || target.is_some_and(has_few_letters),
            self.copies && target.is_some_and(|target| self.is_copy(source, target)),
            self.numbers && target.is_some_and(|target| have_conflicting_numbers(source, target)),
        ];
        FilterDecision::from_violations(RULES, violations)
    }

    fn is_copy(&self, source: &str, target: &str) -> bool {
        normalize_line(source) == normalize_line(target)
            && count_words(source) >= self.min_copy_words
    }
}

fn compute_letter_fraction(text: &str) -> f64 {
    let is_unspaced = contains_unspaced_script(text);
    let (mut letter_count, mut total_count) = (0, 0);
    for character in text.chars() {
        if !(character.is_whitespace() || is_unspaced && is_word_separator(character)) {
            let weight =
                if is_unspaced && is_ideograph(character) { LETTERS_PER_IDEOGRAPH } else { 1 };
            letter_count += weight * usize::from(is_letter(character));
            total_count += weight;
        }
    }
    letter_count as f64 / total_count.max(1) as f64
}
