//! BLEU, chrF and TER, equal to sacreBLEU's. A metric maps each line to a row of sufficient statistics
//! and any sum of rows to a score, so resampling and tuning never reread the text.

mod bleu;
mod chrf;
mod edit_distance;
mod mecab;
mod metric;
mod ngrams;
mod pairwise;
mod placeholders;
mod scorer;
mod script;
mod segment_mean;
mod segments;
mod settings;
mod signature;
mod statistics;
mod ter;
mod tokenize;

pub use mecab::{Mecab, MecabLanguage};
pub use ngrams::intern_tokens;
pub use scorer::{References, Score, Scorer};
pub use segments::Segments;
pub use settings::{MetricName, Settings, Smoothing, TerTokenization, Tokenization};
pub use signature::shorten_signature;
pub use statistics::{Statistics, sum_rows};
