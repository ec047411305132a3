//! Counts the n-grams that a hypothesis shares with its references, for BLEU and chrF alike.
//! An n-gram is identified by its prefix's id and its last token, so no n-gram is materialised.

use foldhash::{HashMap, HashMapExt};

/// Marks an index whose n-gram is absent from the other side, which then lacks every longer one too.
const UNMATCHED: u32 = u32::MAX;

/// Maps the tokens of `lines` to ids, which are equal for equal tokens.
pub fn intern_tokens<'a, Line: Iterator<Item = &'a str>>(
    lines: impl Iterator<Item = Line>,
) -> Vec<Vec<u32>> {
    let mut ids: HashMap<&str, u32> = HashMap::with_capacity(100);
    let mut intern_line = |line: Line| {
        let mut token_ids = Vec::with_capacity(64);
        for token in line {
            let next_id = ids.len() as u32;
            token_ids.push(*ids.entry(token).or_insert(next_id));
        }
        token_ids
    };
    lines.map(&mut intern_line).collect()
}

/// The number of n-grams of length `order` in `token_ids`.
pub fn count_ngrams(token_ids: &[u32], order: usize) -> u32 {
    (token_ids.len() + 1).saturating_sub(order) as u32
}

#[derive(Clone, Copy, Default)]
struct NgramCounts {
    hypothesis: u32,
    current_reference: u32,
    max_reference: u32,
}

#[derive(Default)]
pub struct Matcher {
    ids: HashMap<u64, u32>,
    ngram_counts: Vec<NgramCounts>,
    /// For each index of the hypothesis, the id of the n-gram that starts there.
    hypothesis: Vec<u32>,
    /// The same for the references, concatenated.
    references: Vec<u32>,
}

impl Matcher {
    /// Sets `matches[n - 1]` to the number of matching n-grams, each clipped to its maximum count in one reference.
    pub fn count_matches(
        &mut self,
        hypothesis: &[u32],
        references: &[Vec<u32>],
        matches: &mut [u32],
    ) {
        let pack_key = |prefix: u32, last: u32| u64::from(prefix) << 32 | u64::from(last);
        self.hypothesis.clear();
        self.hypothesis.resize(hypothesis.len(), 0);
        self.references.clear();
        self.references.resize(references.iter().map(Vec::len).sum(), 0);

        for (prefix_length, match_count) in matches.iter_mut().enumerate() {
            self.ids.clear();
            self.ngram_counts.clear();
            for (id, &last) in self.hypothesis.iter_mut().zip(hypothesis.iter().skip(prefix_length))
            {
                if *id != UNMATCHED {
                    *id = *self.ids.entry(pack_key(*id, last)).or_insert_with(|| {
                        self.ngram_counts.push(NgramCounts::default());
                        self.ngram_counts.len() as u32 - 1
                    });
                    self.ngram_counts[*id as usize].hypothesis += 1;
                }
            }

            let mut start = 0;
            for reference in references {
                for (id, &last) in
                    self.references[start..].iter_mut().zip(reference.iter().skip(prefix_length))
                {
                    if *id != UNMATCHED {
                        *id = self.ids.get(&pack_key(*id, last)).copied().unwrap_or(UNMATCHED);
                        if let Some(counts) = self.ngram_counts.get_mut(*id as usize) {
                            counts.current_reference += 1;
                        }
                    }
                }
                for counts in &mut self.ngram_counts {
                    counts.max_reference =
                        counts.max_reference.max(std::mem::take(&mut counts.current_reference));
                }
                start += reference.len();
            }

            *match_count = self
                .ngram_counts
                .iter()
                .map(|counts| counts.hypothesis.min(counts.max_reference))
                .sum();
            for id in &mut self.hypothesis {
                let is_matched = self
                    .ngram_counts
                    .get(*id as usize)
                    .is_some_and(|counts| counts.max_reference > 0);
                *id = if is_matched { *id } else { UNMATCHED };
            }
        }
        // Clearing takes time in proportion to capacity, so one very long line must not slow the rest.
        self.ids.clear();
        self.ids.shrink_to(1024);
    }
}
