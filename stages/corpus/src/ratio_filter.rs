//! The `ratio_filter` stage: the length and ratio rules.
//! Each rule is named after the parameter that sets its limit.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::parameters;
use torna_stage::rows::{self, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Corpus,
};
use torna_text::{Reader, lengths::Lengths};

use crate::filter::{FilterDecision, filter_rows};
use crate::tags::{TagParser, TagSyntax};

const RULES: [&str; 6] = [
    "min_tokens",
    "max_tokens",
    "max_token_chars",
    "max_chars_per_token",
    "max_token_ratio",
    "max_char_ratio",
];

/// The fewest tokens whose mean length says more about a line than about one long word.
const MIN_TOKENS_FOR_MEAN: usize = 4;
/// The characters per token that the limits on token length assume, at the most.
const ASSUMED_TOKEN_LENGTH: f64 = 6.0;
const MAX_TOKEN_LENGTH_SCALE: f64 = 2.0;
/// How many lines of a side the estimate of its token length needs, uses, and looks through.
const MIN_SAMPLE_LINES: usize = 50;
const MAX_SAMPLE_LINES: usize = 1000;
const MAX_SCANNED_LINES: usize = 20_000;

/// Drop pairs by their lengths and the ratios between them.
///
/// A token is a word or a punctuation mark, in any script. Spaces and tags are not counted, and a
/// value at a limit is kept. One failing side drops the pair, which is counted under the first rule
/// that it breaks. Lines are never rewritten.
///
/// The two limits on token length leave out combining marks, and assume a language with up to 6
/// characters per token. If three quarters of a side's first 1,000 sentences have more, that side's
/// two limits, and its tokens' weight in `max_token_ratio`, grow in proportion, up to twice.
#[derive(Deserialize, JsonSchema)]
pub struct RatioFilter {
    /// A parallel corpus, or a text, to which the last two rules don't apply.
    input: Input<Corpus>,
    /// The fewest tokens in a line. The default drops blank lines.
    #[serde(default = "parameters::default_usize::<1>")]
    min_tokens: usize,
    /// The most tokens in a line.
    #[serde(default = "parameters::default_usize::<140>")]
    #[schemars(range(min = 1))]
    max_tokens: usize,
    /// The most characters in one token.
    #[serde(default = "parameters::default_usize::<40>")]
    #[schemars(range(min = 1))]
    max_token_chars: usize,
    /// The most characters per token, on average over a line. A line of one token is exempt, and one
    /// of two or three counts as four.
    #[serde(default = "parameters::default_f64::<12>")]
    #[schemars(range(min = 1))]
    max_chars_per_token: f64,
    /// How many times the other side's tokens either side may have. The shorter side counts at least
    /// one token for every `max_chars_per_token` characters, since a compound translates several words.
    #[serde(default = "parameters::default_f64::<4>")]
    #[schemars(range(min = 1))]
    max_token_ratio: f64,
    /// How many times the other side's characters either side may have.
    #[serde(default = "parameters::default_f64::<6>")]
    #[schemars(range(min = 1))]
    max_char_ratio: f64,
}

impl Stage for RatioFilter {
    const KIND: &str = "ratio_filter";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows().with_dropped_part()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        parameters::check_order(("min_tokens", self.min_tokens), ("max_tokens", self.max_tokens))
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parser = TagParser::new(&self.input, TagSyntax::Codes);
        let sides = rows::open_readers(&self.input)?.into_iter().zip([Side::Source, Side::Target]);
        let scales = sides.map(|(reader, side)| estimate_token_length_scale(reader, &parser, side));
        let scales = scales.collect::<Result<Vec<_>>>()?;
        if scales.iter().any(|&scale| scale > 1.0) {
            cx.log(format_args!("each side's limits on token length are scaled by {scales:.2?}"));
        }
        filter_rows(cx, &self.input, &RULES, |row| {
            let lengths = parser.parse_row(row).map(|line| Lengths::measure_line(line.text));
            let mut sides = lengths.zip(scales.iter().copied());
            let source = sides.next().expect("a row has a side");
            let target = sides.next().unwrap_or(source);
            let violations =
                [self.find_violations(source, target.0), self.find_violations(target, source.0)];
            FilterDecision::from_violations(
                RULES,
                std::array::from_fn(|index| violations[0][index] | violations[1][index]),
            )
        })
    }
}

impl RatioFilter {
    /// For each of `RULES`, whether `side` violates it. A ratio is violated by its shorter side.
    fn find_violations(
        &self,
        (side, scale): (Lengths, f64),
        other: Lengths,
    ) -> [bool; RULES.len()] {
        let token_weight = (side.token_count as f64 * scale)
            .max(side.base_char_count as f64 / self.max_chars_per_token);
        let mean_divisor = side.token_count.max(MIN_TOKENS_FOR_MEAN) as f64 * scale;
        [
            side.token_count < self.min_tokens,
            side.token_count > self.max_tokens,
            exceeds_ratio(side.max_token_length, scale, self.max_token_chars as f64),
            side.token_count > 1
                && exceeds_ratio(side.base_char_count, mean_divisor, self.max_chars_per_token),
            exceeds_ratio(other.token_count, token_weight, self.max_token_ratio),
            exceeds_ratio(other.char_count, side.char_count as f64, self.max_char_ratio),
        ]
    }
}

/// Whether `count / divisor` exceeds `limit`. A positive count over zero does, and zero over zero does not.
fn exceeds_ratio(count: usize, divisor: f64, limit: f64) -> bool {
    count as f64 / divisor > limit
}

/// How many times `ASSUMED_TOKEN_LENGTH` the tokens of one side's language are, and at least 1.
fn estimate_token_length_scale(mut reader: Reader, parser: &TagParser, side: Side) -> Result<f64> {
    let (mut mean_lengths, mut line_count) = (Vec::new(), 0);
    while line_count < MAX_SCANNED_LINES
        && mean_lengths.len() < MAX_SAMPLE_LINES
        && let Some(block) = reader.next_block()?
    {
        let lines = block.lines().take(MAX_SCANNED_LINES - line_count);
        // Lines that have lost their spaces must not pass for a language with long words.
        let sentences = lines
            .map(|line| parser.parse_line(line, side).text)
            .filter(|text| text.split_whitespace().count() >= MIN_TOKENS_FOR_MEAN);
        let sample =
            sentences.take(MAX_SAMPLE_LINES - mean_lengths.len()).map(Lengths::measure_line);
        mean_lengths.extend(
            sample
                .map(|lengths| lengths.base_char_count as f64 / lengths.token_count.max(1) as f64),
        );
        line_count += block.len();
    }
    if mean_lengths.len() < MIN_SAMPLE_LINES {
        return Ok(1.0);
    }
    mean_lengths.sort_by(f64::total_cmp);
    let lower_quartile = mean_lengths[mean_lengths.len() / 4];
    Ok((lower_quartile / ASSUMED_TOKEN_LENGTH).clamp(1.0, MAX_TOKEN_LENGTH_SCALE))
}
