//! Counts the n-grams that every two of several lines share, for minimum Bayes risk decoding.
//! The k-th occurrence of an n-gram in a line is one feature. A line is then a bit set of features,
//! and the clipped match count of two lines is the population count of their intersection.

use foldhash::HashMap;

use crate::ngrams::count_ngrams;

/// The match counts of each pair of lines, for each n-gram order.
pub struct PairwiseMatches {
    line_count: usize,
    order_count: usize,
    counts: Vec<u32>,
}

impl PairwiseMatches {
    /// Counts the matches of orders 1 to `order_count` among `lines` of token ids.
    pub fn count(lines: &[Vec<u32>], order_count: usize) -> Self {
        let line_count = lines.len();
        let mut counts = vec![0; line_count * line_count * order_count];
        let mut ids = HashMap::<u64, u32>::default();
        // For each line and start index, the id of the n-gram of the current order.
        let mut ngram_ids: Vec<Vec<u32>> = lines.iter().map(|line| vec![0; line.len()]).collect();
        for prefix_length in 0..order_count {
            ids.clear();
            for (line_ids, line) in ngram_ids.iter_mut().zip(lines) {
                line_ids.truncate(count_ngrams(line, prefix_length + 1) as usize);
                for (id, &last) in line_ids.iter_mut().zip(line.iter().skip(prefix_length)) {
                    let next_id = ids.len() as u32;
                    *id = *ids.entry(u64::from(*id) << 32 | u64::from(last)).or_insert(next_id);
                }
            }
            let features = FeatureSets::new(&ngram_ids, ids.len());
            for (first, line_ids) in ngram_ids.iter().enumerate() {
                let row = &mut counts[first * line_count * order_count + prefix_length..];
                for second in 0..first {
                    row[second * order_count] = features.count_shared(first, second);
                }
                row[first * order_count] = line_ids.len() as u32;
            }
        }
        Self { line_count, order_count, counts }
    }

    /// The match count of each order. It is symmetric, so only one triangle is filled.
    pub fn get_counts(&self, first: usize, second: usize) -> &[u32] {
        let pair_index = first.max(second) * self.line_count + first.min(second);
        &self.counts[pair_index * self.order_count..][..self.order_count]
    }
}

/// One bit set for each line, over the features that at least two lines have.
struct FeatureSets {
    word_count: usize,
    words: Vec<u64>,
}

impl FeatureSets {
    fn new(ngram_ids: &[Vec<u32>], ngram_count: usize) -> Self {
        // An n-gram needs as many bits as its second-highest count: no two lines share more.
        let mut top_counts = vec![[0u32; 2]; ngram_count];
        let mut line_counts = vec![0u32; ngram_count];
        for line_ids in ngram_ids {
            line_ids.iter().for_each(|&id| line_counts[id as usize] += 1);
            for &id in line_ids {
                let count = std::mem::take(&mut line_counts[id as usize]);
                let [highest, second] = &mut top_counts[id as usize];
                (*highest, *second) = (count.max(*highest), count.min(*highest).max(*second));
            }
        }
        let mut bit_count = 0;
        let bit_ranges = top_counts.iter().map(|&[_, second]| {
            bit_count += second as usize;
            bit_count - second as usize..bit_count
        });
        let bit_ranges: Vec<_> = bit_ranges.collect();

        let word_count = bit_count.div_ceil(64);
        let mut words = vec![0; word_count * ngram_ids.len()];
        for (line_index, line_ids) in ngram_ids.iter().enumerate() {
            for &id in line_ids {
                let (range, occurrence) = (&bit_ranges[id as usize], &mut line_counts[id as usize]);
                let bit = range.start + *occurrence as usize;
                *occurrence += 1;
                if bit < range.end {
                    words[line_index * word_count + bit / 64] |= 1 << (bit % 64);
                }
            }
            line_ids.iter().for_each(|&id| line_counts[id as usize] = 0);
        }
        Self { word_count, words }
    }

    fn count_shared(&self, first: usize, second: usize) -> u32 {
        let get_set = |index: usize| &self.words[index * self.word_count..][..self.word_count];
        get_set(first).iter().zip(get_set(second)).map(|(a, b)| (a & b).count_ones()).sum()
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use crate::{MetricName, Scorer, Segments, Settings};

    #[test]
    fn expected_scores_are_the_means_of_sentence_scores() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let words = ["a", "A", "aa", "b,", "cab", "文", "ก่", "1.5", " ", "(x)"];
        for trial in 0..90 {
            let mut generate_line = |_| {
                let word_count = rng.random_range(0..if trial % 2 == 0 { 3 } else { 40 });
                let line = (0..word_count).map(|_| *words.choose(&mut rng).unwrap());
                line.collect::<Vec<_>>().join(" ")
            };
            let lines: Vec<String> = (0..1 + trial % 13).map(&mut generate_line).collect();
            let metric = [MetricName::Bleu, MetricName::Chrf, MetricName::ChrfPlusPlus][trial % 3];
            let settings = Settings {
                effective_order: true,
                chrf_lowercase: trial % 5 == 0,
                chrf_eps_smoothing: trial % 7 == 0,
                ..Settings::default()
            };
            let hypotheses = Segments::from_lines("hypotheses", &lines);
            let scorer = Scorer::new(&[metric], &settings, None, [&hypotheses]).unwrap();
            let references = Segments::from_lines("references", &lines);
            let references = scorer.prepare_references(vec![references]).unwrap();

            let actual = scorer.compute_expected_scores(&hypotheses, &[lines.len()]).unwrap();
            for (line, actual) in lines.iter().zip(&actual[0]) {
                let copies = Segments::from_lines("copies", vec![line; lines.len()]);
                let statistics = scorer.compute_statistics(&copies, &references).unwrap();
                let scores = statistics.iter_rows().flat_map(|row| scorer.compute_values(row));
                let expected = scores.sum::<f64>() / lines.len() as f64;
                assert!((actual - expected).abs() < 1e-9, "{metric:?} of {line:?} in {lines:?}");
            }
        }
    }
}
