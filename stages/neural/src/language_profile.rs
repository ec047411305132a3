//! A small summary of a text's subword distribution, by which the two sides of a corpus are told apart.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use torna_text::Reader;
use torna_tokenizer::Vocab;
use xxhash_rust::xxh3::xxh3_64;

/// A count sketch with this many buckets estimates a distance to within about 5%.
const BUCKET_COUNT: usize = 256;
const FIXED_POINT_SCALE: f64 = 1000.0;
/// A file's profile is estimated from its first lines.
const SAMPLE_LINES: usize = 1000;
/// Sampling noise, or a domain unlike both sides, moves a ratio of distances towards 1.
const MAX_DISTANCE_RATIO: f64 = 0.75;
/// The cosine is near 1 for equal directions, near -1 for opposite ones, and near 0 for unrelated ones.
const MIN_SAME_DIRECTION_COSINE: f64 = 0.5;

/// A count sketch of the square roots of the pieces' relative frequencies, so that the Euclidean
/// distance of two profiles estimates the Hellinger distance of their texts, up to a constant factor.
#[derive(Clone, Serialize, Deserialize)]
pub struct LanguageProfile(Vec<i32>);

impl LanguageProfile {
    /// `token_counts` is indexed by id. Pieces are hashed by their text, so vocabularies may differ.
    pub fn from_token_counts(vocab: &Vocab, token_counts: &[u64]) -> Self {
        let total = token_counts.iter().sum::<u64>().max(1) as f64;
        let mut buckets = [0.0; BUCKET_COUNT];
        for (piece, &count) in vocab.get_pieces().iter().zip(token_counts) {
            let hash = xxh3_64(piece.as_bytes());
            let sign = if hash >> 63 == 0 { 1.0 } else { -1.0 };
            buckets[hash as usize % BUCKET_COUNT] += sign * (count as f64 / total).sqrt();
        }
        Self(buckets.map(|value| (value * FIXED_POINT_SCALE).round() as i32).into())
    }

    pub fn from_file(vocab: &Vocab, path: &Path) -> Result<Self> {
        let mut token_counts = vec![0; vocab.len()];
        for line in Reader::open(path)?.lines().take(SAMPLE_LINES) {
            vocab.encode(&line?).into_iter().for_each(|id| token_counts[id as usize] += 1);
        }
        Ok(Self::from_token_counts(vocab, &token_counts))
    }

    /// Whether this text is clearly more like `near` than like `far`.
    pub fn is_closer_to(&self, near: &Self, far: &Self) -> bool {
        compute_norm(&self.subtract(near)) < MAX_DISTANCE_RATIO * compute_norm(&self.subtract(far))
    }

    /// Whether two `[source, target]` pairs clearly differ between their sides in the same way.
    pub fn is_same_direction(first: [&Self; 2], second: [&Self; 2]) -> bool {
        let [first, second] = [first, second].map(|[source, target]| target.subtract(source));
        let dot_product: f64 = first.iter().zip(&second).map(|(a, b)| a * b).sum();
        dot_product > MIN_SAME_DIRECTION_COSINE * compute_norm(&first) * compute_norm(&second)
    }

    fn subtract(&self, other: &Self) -> Vec<f64> {
        self.0.iter().zip(&other.0).map(|(&a, &b)| f64::from(a) - f64::from(b)).collect()
    }
}

fn compute_norm(vector: &[f64]) -> f64 {
    vector.iter().map(|value| value * value).sum::<f64>().sqrt()
}
