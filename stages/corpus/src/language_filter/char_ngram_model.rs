//! A character 5-gram model of a language's words, with Witten-Bell interpolation.
//! It is trained on word counts, and gives any word a probability, seen or not.

use foldhash::HashMap;

const ORDER: usize = 5;
/// The probability of a character about which nothing is known.
const UNSEEN_PROBABILITY: f64 = 1e-3;
/// Twice Witten-Bell's weight on the shorter context, as the text to score is of another domain.
const SMOOTHING: f64 = 2.0;

/// Up to `ORDER` characters, packed with the last in the lowest bits.
type Ngram = u128;
const CHAR_BITS: usize = 21;

#[derive(Default)]
struct NgramCounts {
    /// How often the n-gram occurs.
    count: u64,
    /// How often a character follows it, and how many different ones do.
    context_count: u64,
    successor_count: u64,
}

pub struct CharNgramModel(HashMap<Ngram, NgramCounts>);

impl CharNgramModel {
    pub fn train(word_counts: &HashMap<String, u64>) -> Self {
        let mut ngrams = HashMap::<Ngram, NgramCounts>::default();
        for (word, &count) in word_counts {
            for (context, gram) in iterate_ngrams(word).flatten() {
                let counts = ngrams.entry(gram).or_default();
                let is_new = counts.count == 0;
                counts.count += count;
                let context = ngrams.entry(context).or_default();
                context.context_count += count;
                context.successor_count += u64::from(is_new);
            }
        }
        Self(ngrams)
    }

    /// The natural logarithm of the word's probability.
    pub fn compute_log_probability(&self, word: &str) -> f64 {
        let score_character = |ngrams| {
            let mut probability = UNSEEN_PROBABILITY;
            for (context, gram) in ngrams {
                let Some(context) =
                    self.0.get(&context).filter(|context| context.context_count > 0)
                else {
                    break;
                };
                let count = self.0.get(&gram).map_or(0, |gram| gram.count);
                let backoff_weight = SMOOTHING * context.successor_count as f64;
                probability = (count as f64 + backoff_weight * probability)
                    / (context.context_count as f64 + backoff_weight);
            }
            probability.ln()
        };
        iterate_ngrams(word).map(score_character).sum()
    }
}

/// For each character of a word and for its end: each context, shortest first, alone and with the character.
fn iterate_ngrams(word: &str) -> impl Iterator<Item = impl Iterator<Item = (Ngram, Ngram)>> {
    let mut history = Ngram::from(' ');
    word.chars().chain([' ']).enumerate().map(move |(index, character)| {
        let before = history;
        history = history << CHAR_BITS | Ngram::from(character);
        (0..ORDER.min(index + 2)).map(move |length| {
            let context = before & ((1 << (CHAR_BITS * length)) - 1);
            (context, context << CHAR_BITS | Ngram::from(character))
        })
    })
}
