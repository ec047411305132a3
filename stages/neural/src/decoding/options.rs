//! The decoding options, each defined once for both a spec and the command line. A field's doc comment
//! is its reference and its `--help` text, and the bounds in its schema also apply to its flag.

use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_model::Precision;
use torna_nbest::Weights;
use torna_stage::generate_schema;
use torna_stage::parameters::default_f64;
use torna_stage::random::default_seed;

const DEFAULT_BEAM: usize = 5;
pub(crate) const DEFAULT_MAX_LENGTH_RATIO: f64 = 3.0;
pub(crate) const DEFAULT_WEIGHTS: Weights =
    Weights { lenpen: 1.0, channel_weight: 0.5, lm_weight: 0.5 };

#[derive(Clone, Copy, Deserialize, JsonSchema, clap::Args)]
pub struct SearchOptions {
    /// Hypotheses to keep, 5 by default. When sampling, samples to draw and take the best of, 1 by default.
    #[schemars(range(min = 1, max = 1000))]
    #[arg(long, value_name = "N", value_parser = make_parser::<Self, usize>("beam"))]
    pub beam: Option<usize>,
    /// A hypothesis's score is divided by its length to this power; more favours longer ones.
    #[serde(default = "default_lenpen")]
    #[arg(long, value_name = "X", default_value_t = default_lenpen(), allow_negative_numbers = true)]
    #[arg(value_parser = make_parser::<Self, f64>("lenpen"))]
    pub lenpen: f64,
    /// An output has at most this many times its source's tokens, plus ten.
    #[serde(default = "default_max_length_ratio")]
    #[schemars(range(min = 0))]
    #[arg(long, value_name = "X", default_value_t = default_max_length_ratio())]
    #[arg(value_parser = make_parser::<Self, f64>("max_length_ratio"))]
    pub max_length_ratio: f64,
    /// Whether to translate a line sentence by sentence. Unset, that applies to a line longer than any that the
    /// model was trained on; `false`, only to one past what it can read, at most 1,023 tokens.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub split_sentences: Option<bool>,
    /// The format of matrix products.
    #[serde(default)]
    #[arg(long, default_value = "auto", value_parser = make_precision_parser())]
    pub precision: Precision,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, clap::Args)]
pub struct SamplingOptions {
    /// Divides the logits; less than 1 favours likely tokens.
    #[serde(default = "default_f64::<1>")]
    #[schemars(range(min = 0.001, max = 1000))]
    #[arg(long, value_name = "X", default_value_t = default_f64::<1>())]
    #[arg(value_parser = make_parser::<Self, f64>("temperature"))]
    pub temperature: f64,
    /// Then keep only this many likeliest tokens.
    #[schemars(range(min = 1))]
    #[arg(long, value_name = "N", value_parser = make_parser::<Self, u32>("top_k"))]
    pub top_k: Option<u32>,
    /// Then keep only the fewest likeliest that hold this fraction of the remaining probability.
    #[serde(default = "default_f64::<1>")]
    #[schemars(range(max = 1), extend("exclusiveMinimum" = 0))]
    #[arg(long, value_name = "X", default_value_t = default_f64::<1>())]
    #[arg(value_parser = make_parser::<Self, f64>("top_p"))]
    pub top_p: f64,
    /// Then drop the tokens whose probability is below this, apart from the likeliest. 0.02 suits `mbr`.
    #[serde(default)]
    #[schemars(range(min = 0, max = 1))]
    #[arg(long, value_name = "X", default_value_t = 0.0)]
    #[arg(value_parser = make_parser::<Self, f64>("epsilon_cutoff"))]
    pub epsilon_cutoff: f64,
    /// The seed of the random draws.
    #[serde(default = "default_seed")]
    #[arg(long, value_name = "N", default_value_t = default_seed())]
    pub seed: u64,
}

#[derive(Clone, Copy, Deserialize, JsonSchema, clap::Args)]
pub struct ChannelOptions {
    /// Score every candidate of every step with the channel model, which takes over ten times as long. Otherwise
    /// it scores the beam at every sixth step, and each finished hypothesis.
    #[serde(default)]
    #[arg(long)]
    pub exact: bool,
    /// The direct model's likeliest next tokens to rerank for each hypothesis.
    /// By default `beam` + 1, with which zero weights give exactly plain beam search.
    #[schemars(range(min = 1, max = 1001))]
    #[arg(long, value_name = "N", value_parser = make_parser::<Self, usize>("candidates"))]
    pub candidates: Option<usize>,
    /// The weight of the channel model.
    #[serde(default = "default_channel_weight")]
    #[schemars(range(min = 0))]
    #[arg(long, value_name = "X", default_value_t = default_channel_weight())]
    #[arg(value_parser = make_parser::<Self, f64>("channel_weight"))]
    pub channel_weight: f64,
    /// The weight of the language model.
    #[serde(default = "default_lm_weight")]
    #[schemars(range(min = 0))]
    #[arg(long, value_name = "X", default_value_t = default_lm_weight())]
    #[arg(value_parser = make_parser::<Self, f64>("lm_weight"))]
    pub lm_weight: f64,
}

impl SearchOptions {
    pub(crate) fn get_default_beam(is_sampling: bool) -> usize {
        if is_sampling { 1 } else { DEFAULT_BEAM }
    }

    /// One candidate more than the beam makes the search exact beam search.
    pub(crate) fn get_default_candidates(&self) -> usize {
        self.beam.unwrap_or(DEFAULT_BEAM) + 1
    }
}

impl ChannelOptions {
    pub(crate) fn get_weights(&self, lenpen: f64) -> Weights {
        Weights { lenpen, channel_weight: self.channel_weight, lm_weight: self.lm_weight }
    }
}

fn default_lenpen() -> f64 {
    DEFAULT_WEIGHTS.lenpen
}

fn default_channel_weight() -> f64 {
    DEFAULT_WEIGHTS.channel_weight
}

fn default_lm_weight() -> f64 {
    DEFAULT_WEIGHTS.lm_weight
}

fn default_max_length_ratio() -> f64 {
    DEFAULT_MAX_LENGTH_RATIO
}

/// A parser for a flag's finite value, within the bounds that the schema of `Options` gives `field`.
fn make_parser<Options: JsonSchema, T: FromStr>(
    field: &'static str,
) -> impl Fn(&str) -> Result<T, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number: &f64| number.is_finite());
        let number = number.ok_or("it must be a number")?;
        let schema = generate_schema::<Options>();
        for (keyword, relation, holds) in [
            ("minimum", "at least", f64::ge as fn(&f64, &f64) -> bool),
            ("exclusiveMinimum", "above", f64::gt),
            ("maximum", "at most", f64::le),
        ] {
            let bound = schema["properties"][field][keyword].as_f64();
            if let Some(bound) = bound.filter(|bound| !holds(&number, bound)) {
                return Err(format!("it must be {relation} {bound}"));
            }
        }
        text.parse().map_err(|_| "it must be a whole number".into())
    }
}

fn make_precision_parser() -> impl TypedValueParser<Value = Precision> {
    PossibleValuesParser::new(["auto", "fp32", "bf16", "fp16", "int8"])
        .try_map(|name| serde_json::from_value::<Precision>(name.into()))
}
