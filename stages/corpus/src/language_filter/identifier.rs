//! Distinguishes one language from the others in a corpus, given a sample of that language alone.
//! Long lines that lack its most frequent words train a model of the others; character n-gram
//! models then score every line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use icu_properties::{CodePointMapData, props::Script};
use rayon::prelude::*;
use torna_text::lengths::split_letter_runs;
use torna_text::normalize::to_nfc;
use torna_text::segment::split_words;

use super::char_ngram_model::CharNgramModel;

/// Lines with fewer words are not trained on.
const MIN_TRAINING_LINE_WORDS: usize = 6;
/// The frequent words make up half of the sample. A line is labelled foreign or native if their
/// fraction of it is beyond these limits.
const MAX_FOREIGN_FRACTION: f64 = 0.125;
const MIN_NATIVE_FRACTION: f64 = 0.35;
/// In a language with long words, such as Finnish, many native lines lack the frequent words. So a
/// foreign line must also fit the sample's spelling worse than this quantile of the native lines.
const NATIVE_FIT_QUANTILE: f64 = 0.02;
/// The limit on one word's log-likelihood ratio, in nats, so that a name can't outweigh a sentence.
const MAX_WORD_SCORE: f64 = 6.0;

/// A line as its words.
pub type Words = Vec<String>;

pub struct LanguageIdentifier {
    sample_model: CharNgramModel,
    /// The sample's language in the corpus's own domain.
    native_model: CharNgramModel,
    foreign_models: Vec<CharNgramModel>,
    /// The results of `score_word` for the corpus's words.
    word_score_cache: HashMap<String, Vec<f64>>,
}

impl LanguageIdentifier {
    pub fn train<'a>(like: &[Words], unlike: &[Vec<Words>], corpus: &'a [Words]) -> Self {
        let sample_counts = count_word_frequencies(like);
        let frequent_words = find_frequent_words(&sample_counts);
        let compute_frequent_fraction = |line: &Words| {
            line.iter().filter(|word| frequent_words.contains(word.as_str())).count() as f64
                / line.len() as f64
        };
        let mut identifier = Self {
            sample_model: CharNgramModel::train(&sample_counts),
            native_model: CharNgramModel::train(&sample_counts),
            foreign_models: unlike.iter().map(train_model).collect(),
            word_score_cache: HashMap::default(),
        };

        let long_lines: HashSet<&Words> =
            corpus.iter().filter(|line| line.len() >= MIN_TRAINING_LINE_WORDS).collect();

        // A close relative shares the frequent words, and only a sample of it can keep it out.
        let is_native = |line: &&Words| {
            compute_frequent_fraction(line) >= MIN_NATIVE_FRACTION
                && identifier.score_line(line) <= 0.0
        };
        let add_fit = |line: &'a Words| (identifier.compute_sample_fit(line), line);
        let long_lines = Vec::from_iter(long_lines);
        let mut native_lines: Vec<_> =
            long_lines.par_iter().copied().filter(is_native).map(add_fit).collect();
        native_lines.sort_by(|left, right| left.0.total_cmp(&right.0));
        let min_native_fit = native_lines
            .get((native_lines.len() as f64 * NATIVE_FIT_QUANTILE) as usize)
            .map_or(f64::INFINITY, |&(fit, _)| fit);
        native_lines.retain(|&(fit, _)| fit >= min_native_fit);
        // Fits are comparable only within a script: a Latin letter is likelier than a Han character.
        let sample_script = find_main_script(like.iter().flatten());
        let is_foreign = |line: &&Words| {
            compute_frequent_fraction(line) < MAX_FOREIGN_FRACTION
                && (find_main_script(*line) != sample_script
                    || identifier.compute_sample_fit(line) < min_native_fit)
        };
        let foreign_lines: Vec<_> = long_lines.into_par_iter().filter(is_foreign).collect();
        let foreign_model = train_model(foreign_lines);
        identifier.native_model = train_model(native_lines.into_iter().map(|(_, line)| line));
        // With no foreign lines, this model is uniform, which still beats the others on an unknown script.
        identifier.foreign_models.push(foreign_model);

        let words: Vec<_> = count_word_frequencies(corpus).into_keys().collect();
        let scores: Vec<_> = words.par_iter().map(|word| identifier.score_word(word)).collect();
        identifier.word_score_cache = words.into_iter().zip(scores).collect();
        identifier
    }

    /// The log-likelihood ratio, in nats, of the likeliest foreign language to the sample's.
    pub fn score_line(&self, line: &[String]) -> f64 {
        let mut totals = vec![0.0; self.foreign_models.len()];
        let mut add_scores = |scores: &[f64]| {
            totals.iter_mut().zip(scores).for_each(|(total, score)| *total += score)
        };
        for word in line {
            match self.word_score_cache.get(word) {
                Some(scores) => add_scores(scores),
                None => add_scores(&self.score_word(word)),
            }
        }
        totals.into_iter().fold(f64::NEG_INFINITY, f64::max)
    }

    /// The mean log-probability of the line's characters in the sample's model.
    fn compute_sample_fit(&self, line: &[String]) -> f64 {
        let character_count: usize = line.iter().map(|word| word.chars().count() + 1).sum();
        let log_probabilities =
            line.iter().map(|word| self.sample_model.compute_log_probability(word));
        log_probabilities.sum::<f64>() / character_count as f64
    }

    /// The log-likelihood ratio of `word` for each foreign language.
    fn score_word(&self, word: &str) -> Vec<f64> {
        let sample = self.sample_model.compute_log_probability(word);
        let native = self.native_model.compute_log_probability(word);
        let mixture = sample.max(native) + ((1.0 + (-(sample - native).abs()).exp()) / 2.0).ln();
        let compute_ratio = |model: &CharNgramModel| {
            (model.compute_log_probability(word) - mixture).clamp(-MAX_WORD_SCORE, MAX_WORD_SCORE)
        };
        self.foreign_models.iter().map(compute_ratio).collect()
    }
}

/// A line's words in lower case, without markup, placeholders and addresses, which belong to no language.
pub fn extract_words(line: &str) -> Words {
    let line = to_nfc(line).to_lowercase();
    let is_code = |word: &&str| {
        word.contains(['<', '>', '{', '}', '[', ']', '%', '$', '@', '=', '_'])
            || word.contains("://")
    };
    let words = split_words(&line).filter(|word| !is_code(word));
    words.flat_map(split_letter_runs).map(String::from).collect()
}

/// The script in which most of `words` start.
fn find_main_script<'a>(words: impl IntoIterator<Item = &'a String>) -> Option<Script> {
    let mut counts = BTreeMap::<Script, usize>::new();
    for character in words.into_iter().filter_map(|word| word.chars().next()) {
        *counts.entry(CodePointMapData::<Script>::new().get(character)).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(script, _)| script)
}

fn train_model<'a>(lines: impl IntoIterator<Item = &'a Words>) -> CharNgramModel {
    CharNgramModel::train(&count_word_frequencies(lines))
}

fn count_word_frequencies<'a>(lines: impl IntoIterator<Item = &'a Words>) -> HashMap<String, u64> {
    let mut counts = HashMap::<&str, u64>::default();
    for word in lines.into_iter().flatten() {
        *counts.entry(word).or_default() += 1;
    }
    counts.into_iter().map(|(word, count)| (word.into(), count)).collect()
}

/// The most frequent words, as many as make up half of all occurrences.
fn find_frequent_words(counts: &HashMap<String, u64>) -> HashSet<&str> {
    let mut ranked: Vec<_> = counts.iter().collect();
    ranked.sort_by_key(|&(word, count)| (Reverse(count), word));
    let mut remaining_count = counts.values().sum::<u64>().div_ceil(2);
    let is_needed = |&(_, &count): &(_, &u64)| {
        let is_needed = remaining_count > 0;
        remaining_count = remaining_count.saturating_sub(count);
        is_needed
    };
    ranked.into_iter().take_while(is_needed).map(|(word, _)| word.as_str()).collect()
}
