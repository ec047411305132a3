//! The options of the metrics, under sacreBLEU's names.
//! One struct gives both the stages' parameters and the flags of `torna score`.

use clap::{Args, ValueEnum, value_parser};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::MecabLanguage;
use crate::script::WritingSystem;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum MetricName {
    #[default]
    Bleu,
    Chrf,
    #[serde(rename = "chrf++")]
    #[value(name = "chrf++")]
    ChrfPlusPlus,
    Ter,
    Placeholders,
    // The mean of scores that a stage is given, which no list of metrics can name.
    #[serde(rename = "segment_scores")]
    #[schemars(skip)]
    #[value(skip)]
    SegmentScores,
}

impl MetricName {
    /// The default of `metrics` in `score` and `compare`.
    pub fn list_defaults() -> Vec<Self> {
        vec![Self::Bleu, Self::Chrf, Self::Ter]
    }

    /// Its name in a spec.
    pub fn get_key(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    /// `score`, negated if lower is better.
    pub fn merit(self, score: f64) -> f64 {
        if self == Self::Ter { -score } else { score }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Tokenization {
    #[default]
    Auto,
    #[serde(rename = "13a")]
    #[value(name = "13a")]
    Mteval13a,
    Intl,
    Char,
    Zh,
    #[serde(rename = "ja-mecab")]
    JaMecab,
    #[serde(rename = "ko-mecab")]
    KoMecab,
    None,
    #[value(aliases = ["flores101", "flores200"])]
    Spm,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum TerTokenization {
    #[default]
    Auto,
    Tercom,
    Char,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Smoothing {
    #[default]
    Exp,
    Floor,
    AddK,
    None,
}

pub(super) fn format_value(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().into()
}

const DEFAULT_CHAR_ORDER: u8 = 6;
const DEFAULT_BETA: u8 = 2;

#[derive(Clone, Debug, Deserialize, JsonSchema, Args)]
#[serde(default)]
#[command(next_help_heading = "Metric options")]
pub struct Settings {
    /// How BLEU splits text into words. `auto` reads the references' script: `zh` for Chinese, `char` for other
    /// scripts without spaces, else `13a`. `ja-mecab` and `ko-mecab` need MeCab. `spm` gives spBLEU, and needs a
    /// SentencePiece model.
    #[arg(long, value_enum, default_value_t)]
    pub tokenize: Tokenization,
    /// Make BLEU ignore case.
    #[arg(long)]
    pub lowercase: bool,
    /// How BLEU treats an n-gram order with no match.
    #[arg(long, short, value_enum, default_value_t)]
    pub smooth_method: Smoothing,
    /// The constant of `floor` (0.1 if unset) or `add-k` (1 if unset).
    #[arg(long)]
    #[schemars(range(min = 0))]
    pub smooth_value: Option<f64>,
    /// Whether BLEU leaves out the orders that have no n-grams, as sentence scores need.
    #[arg(skip)]
    #[serde(skip)]
    pub effective_order: bool,
    /// The longest character n-grams of chrF.
    #[arg(long, default_value_t = DEFAULT_CHAR_ORDER, value_parser = value_parser!(u8).range(1..=20))]
    #[schemars(range(min = 1, max = 20))]
    pub chrf_char_order: u8,
    /// The longest word n-grams of chrF; 2 gives chrF++.
    #[arg(long, default_value_t, value_parser = value_parser!(u8).range(0..=20))]
    #[schemars(range(max = 20))]
    pub chrf_word_order: u8,
    /// How many times more chrF values recall than precision.
    #[arg(long, default_value_t = DEFAULT_BETA)]
    pub chrf_beta: u8,
    /// Make chrF count whitespace as characters.
    #[arg(long)]
    pub chrf_whitespace: bool,
    /// Make chrF ignore case.
    #[arg(long)]
    pub chrf_lowercase: bool,
    /// Make chrF average the F-scores of all orders with epsilon smoothing, as chrF++.py does.
    #[arg(long)]
    pub chrf_eps_smoothing: bool,
    /// How TER splits text into words. `tercom` is sacreBLEU's. `auto` is `tercom`, except that it sets
    /// `ter_normalized` and `ter_asian_support` for Chinese and Japanese references, and is `char` for other
    /// scripts without spaces.
    #[arg(long, value_enum, default_value_t)]
    pub ter_tokenize: TerTokenization,
    /// Make TER case-sensitive.
    #[arg(long)]
    pub ter_case_sensitive: bool,
    /// Make TER split punctuation off words.
    #[arg(long)]
    pub ter_normalized: bool,
    /// Make TER ignore punctuation.
    #[arg(long)]
    pub ter_no_punct: bool,
    /// Make `ter_normalized` split Han characters, and `ter_no_punct` remove CJK punctuation.
    #[arg(long)]
    pub ter_asian_support: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tokenize: Tokenization::default(),
            lowercase: false,
            smooth_method: Smoothing::default(),
            smooth_value: None,
            effective_order: false,
            chrf_char_order: DEFAULT_CHAR_ORDER,
            chrf_word_order: 0,
            chrf_beta: DEFAULT_BETA,
            chrf_whitespace: false,
            chrf_lowercase: false,
            chrf_eps_smoothing: false,
            ter_tokenize: TerTokenization::default(),
            ter_case_sensitive: false,
            ter_normalized: false,
            ter_no_punct: false,
            ter_asian_support: false,
        }
    }
}

impl Settings {
    /// Fails if `tokenize` and the presence of a SentencePiece model disagree.
    pub fn check_spm(&self, has_model: bool) -> Result<(), &'static str> {
        match (self.tokenize, has_model) {
            (Tokenization::Spm, false) => Err("spBLEU needs a SentencePiece model file"),
            (Tokenization::Spm | Tokenization::Auto | Tokenization::Mteval13a, _) | (_, false) => {
                Ok(())
            }
            (_, true) => Err("a SentencePiece model can't be combined with another tokenisation"),
        }
    }

    /// The language whose MeCab is needed to compute `metrics`, if any.
    pub fn get_mecab_language(&self, metrics: &[MetricName]) -> Option<MecabLanguage> {
        match self.tokenize {
            _ if !metrics.contains(&MetricName::Bleu) => None,
            Tokenization::JaMecab => Some(MecabLanguage::Japanese),
            Tokenization::KoMecab => Some(MecabLanguage::Korean),
            _ => None,
        }
    }

    /// These settings with each `auto` replaced by its choice for `writing_system`.
    pub(crate) fn resolve(&self, writing_system: WritingSystem, has_spm_model: bool) -> Self {
        let mut resolved = self.clone();
        resolved.tokenize = match (self.tokenize, writing_system) {
            _ if has_spm_model => Tokenization::Spm,
            (Tokenization::Auto, WritingSystem::Spaced) => Tokenization::Mteval13a,
            (Tokenization::Auto, WritingSystem::Chinese) => Tokenization::Zh,
            (Tokenization::Auto, _) => Tokenization::Char,
            (explicit, _) => explicit,
        };
        if self.ter_tokenize == TerTokenization::Auto {
            resolved.ter_tokenize = TerTokenization::Tercom;
            // `none` declares pre-tokenised text, and `ter_asian_support` asks for sacreBLEU's own handling.
            let is_explicit = self.tokenize == Tokenization::None || self.ter_asian_support;
            match writing_system {
                _ if is_explicit => {}
                WritingSystem::Spaced => {}
                WritingSystem::Chinese | WritingSystem::Japanese => {
                    (resolved.ter_normalized, resolved.ter_asian_support) = (true, true);
                }
                WritingSystem::OtherUnspaced => resolved.ter_tokenize = TerTokenization::Char,
            }
        }
        resolved
    }

    /// A warning if these resolved settings make `metric` treat the clauses of unspaced text as words.
    pub(crate) fn warn_on_unspaced_text(
        &self,
        metric: MetricName,
        writing_system: WritingSystem,
    ) -> Option<String> {
        let is_cjk = writing_system != WritingSystem::OtherUnspaced;
        let splits_bleu_words = match self.tokenize {
            Tokenization::None => return None,
            Tokenization::Mteval13a | Tokenization::Intl => false,
            Tokenization::Zh => is_cjk,
            _ => true,
        };
        let splits_ter_words = self.ter_tokenize == TerTokenization::Char
            || (is_cjk && self.ter_normalized && self.ter_asian_support);
        let (name, advice) = match metric {
            MetricName::Bleu if !splits_bleu_words => ("BLEU", "set `tokenize` to `auto`"),
            MetricName::Ter if !splits_ter_words && is_cjk => {
                ("TER", "set both `ter_normalized` and `ter_asian_support`")
            }
            MetricName::Ter if !splits_ter_words => ("TER", "set `ter_tokenize` to `char`"),
            MetricName::Chrf if self.chrf_word_order == 0 => return None,
            MetricName::Chrf | MetricName::ChrfPlusPlus => {
                ("chrF++", "use chrF, which has no word n-grams")
            }
            _ => return None,
        };
        Some(format!(
            "the references have no spaces between words, so {name} counts whole clauses as words, as sacreBLEU does with these settings; {advice}"
        ))
    }
}
