//! The `select` stage: a length bucket, and the first, longest, most varied or a random part of it.
//! One pass counts each row's words and another copies the chosen rows, so no text is held.

mod coverage;

use std::cmp::Reverse;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_stage::rows::{Row, RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Corpus,
};
use torna_stage::{parameters, random};
use torna_text::segment::count_words;

use crate::filter::{FilterDecision, partition_rows};
use crate::tags::{TagParser, TagSyntax};
use coverage::VocabularyCoverage;

const LENGTH_RULES: [&str; 2] = ["min_words", "max_words"];

/// Choose lines or pairs by length, and then a number of them.
///
/// The chosen lines keep their order. Words are what spaces separate, or what a dictionary finds in a
/// script without spaces; a tag is not one. Give at most one of `size`, `at_most`, `tokens` and `at_most_tokens`.
#[derive(Deserialize, JsonSchema)]
pub struct Select {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// The fewest words in a line.
    #[serde(default)]
    min_words: usize,
    /// The most words in a line.
    max_words: Option<usize>,
    /// The side of a parallel corpus whose words are counted.
    #[serde(default = "Side::source")]
    side: Side,
    /// How many lines to take. It is an error if there are fewer. With 0 the result is empty.
    size: Option<usize>,
    /// As `size`, but takes all the lines if there are fewer.
    at_most: Option<usize>,
    /// A budget of words: take lines until the next would pass it. It is an error if there are fewer words.
    tokens: Option<usize>,
    /// As `tokens`, but takes all the lines if there are fewer words.
    at_most_tokens: Option<usize>,
    /// Which lines to take.
    #[serde(default)]
    pick: Pick,
    /// The seed for `pick: random`. Under one seed, a larger selection contains a smaller one.
    #[serde(default = "random::default_seed")]
    seed: u64,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Pick {
    #[default]
    First,
    Longest,
    Random,
    /// Those that add most to the words taken so far, for their length. Rare words then take a larger fraction.
    Varied,
}

/// How much to take, from whichever parameter says so.
struct Quota {
    field: &'static str,
    amount: usize,
    in_words: bool,
    /// The parameter to use instead, if falling short is an error under this one.
    lenient_field: Option<&'static str>,
}

impl Stage for Select {
    const KIND: &str = "select";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        if let [first, second, ..] = self.list_quotas().as_slice() {
            let message =
                format!("`{}` and `{}` both say how much to take", first.field, second.field);
            return Err(ValidationError::new(second.field, message).with_help("keep one of them"));
        }
        parameters::check_order(
            ("min_words", self.min_words),
            ("max_words", self.max_words.unwrap_or(usize::MAX)),
        )
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parser = TagParser::new(&self.input, TagSyntax::Codes);
        let word_counts = RowStream::open(cx, &self.input)?
            .map_rows(|row| count_words(parser.get_text(row, self.side)))?;
        let quota = self.list_quotas().pop();
        let mut is_selected = vec![false; word_counts.len()];
        let mut selected_word_count = 0;
        for index in self.select_rows(cx, &parser, &word_counts, quota.as_ref())? {
            is_selected[index] = true;
            selected_word_count += word_counts[index];
        }
        cx.record_metric("words", selected_word_count);

        let quota_rule = quota.as_ref().map(|quota| quota.field);
        let decide = |row: Row| match (self.check_length(word_counts[row.get_index()]), quota_rule)
        {
            (FilterDecision::KEEP, Some(rule)) if !is_selected[row.get_index()] => {
                FilterDecision::Drop(rule)
            }
            (decision, _) => decision,
        };
        let rules: Vec<_> = LENGTH_RULES.into_iter().chain(quota_rule).collect();
        let stats = partition_rows(cx, &self.input, &[""], &rules, decide, |decision| decision)?;
        match quota {
            Some(Quota { amount: 0, .. }) => stats.report(cx),
            _ => stats.report_nonempty(cx),
        }
    }
}

impl Select {
    fn list_quotas(&self) -> Vec<Quota> {
        let fields = [
            ("size", self.size, false, Some("at_most")),
            ("at_most", self.at_most, false, None),
            ("tokens", self.tokens, true, Some("at_most_tokens")),
            ("at_most_tokens", self.at_most_tokens, true, None),
        ];
        let create_quota = |(field, amount, in_words, lenient_field): (_, Option<_>, _, _)| {
            Some(Quota { field, amount: amount?, in_words, lenient_field })
        };
        fields.into_iter().filter_map(create_quota).collect()
    }

    fn check_length(&self, word_count: usize) -> FilterDecision {
        let is_too_long = self.max_words.is_some_and(|max_words| word_count > max_words);
        FilterDecision::from_violations(LENGTH_RULES, [word_count < self.min_words, is_too_long])
    }

    /// The indices of the rows to keep.
    fn select_rows(
        &self,
        cx: &Context,
        parser: &TagParser,
        word_counts: &[usize],
        quota: Option<&Quota>,
    ) -> Result<Vec<usize>> {
        let is_in_bucket =
            |&index: &usize| self.check_length(word_counts[index]) == FilterDecision::KEEP;
        let mut indices: Vec<_> = (0..word_counts.len()).filter(is_in_bucket).collect();
        let Some(&Quota { field, amount, in_words, lenient_field }) = quota else {
            return Ok(indices);
        };
        let get_cost = |index: usize| if in_words { word_counts[index] } else { 1 };
        if let Some(lenient_field) = lenient_field {
            let available: usize = indices.iter().map(|&index| get_cost(index)).sum();
            ensure!(
                available >= amount,
                "`{field}` asks for {amount} {}, but `{}` has only {available}{}. \
                 Ask for fewer, or write `{lenient_field}` instead of `{field}`",
                if in_words { "words" } else { "lines" },
                self.input.get_name(),
                if indices.len() < word_counts.len() {
                    " within `min_words` and `max_words`"
                } else {
                    ""
                }
            );
        }
        let mut total_cost = 0;
        let is_within_quota = |&index: &usize| {
            total_cost += get_cost(index);
            amount > 0 && total_cost <= amount
        };
        match self.pick {
            Pick::First => {}
            Pick::Longest => indices.sort_by_key(|&index| Reverse(word_counts[index])),
            Pick::Random => random::shuffle(&mut indices, self.seed),
            Pick::Varied => {
                let stream = RowStream::open(cx, &self.input)?;
                let coverage = VocabularyCoverage::index_corpus(stream, parser, self.side)?;
                return Ok(coverage
                    .rank_rows(indices, word_counts)
                    .take_while(is_within_quota)
                    .collect());
            }
        }
        indices.truncate(indices.iter().copied().take_while(is_within_quota).count());
        Ok(indices)
    }
}
