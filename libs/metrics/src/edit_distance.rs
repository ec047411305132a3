//! Word edit distance as TER defines it, within a band around the diagonal, with its alignment.
//! The bit-parallel distance has no band, so it is a faster lower bound, and nearly always equal.

use std::ops::Range;

const BEAM_WIDTH: usize = 25;
const INFINITE_COST: u32 = u32::MAX / 2;
const BLOCK_BITS: usize = u128::BITS as usize;
const MAX_BLOCK_COUNT: usize = 8;

/// The cost matrix: row `i`, column `j` turns `i` hypothesis words into `j` reference words.
#[derive(Default)]
pub struct BandedMatrix {
    costs: Vec<u32>,
    /// Each row's offset in `costs`, and the columns that it holds.
    rows: Vec<(usize, Range<usize>)>,
    /// The last two rows at full width, so that the inner loop needs no test for the band.
    above: Vec<u32>,
    current: Vec<u32>,
}

/// The words that a minimal edit script changes, and the alignment of each reference word.
#[derive(Default)]
pub struct Alignment {
    pub hypothesis_errors: Vec<bool>,
    pub reference_errors: Vec<bool>,
    /// Entry `j` is the number of hypothesis words aligned with the first `j` reference words.
    pub hypothesis_offsets: Vec<usize>,
}

impl BandedMatrix {
    pub fn compute_distance(&mut self, hypothesis: &[u32], reference: &[u32]) -> u32 {
        let column_count = reference.len() + 1;
        let slope = reference.len() as f64 / hypothesis.len() as f64;
        // On a steep diagonal, rows of the usual width would not overlap.
        let beam_width = if slope / 2.0 > BEAM_WIDTH as f64 {
            (slope / 2.0 + BEAM_WIDTH as f64).ceil() as usize
        } else {
            BEAM_WIDTH
        };
        self.above.clear();
        self.above.extend(0..column_count as u32);
        self.current.clear();
        self.current.resize(column_count, INFINITE_COST);
        self.costs.clone_from(&self.above);
        self.rows.clear();
        self.rows.push((0, 0..column_count));

        for (&word, i) in hypothesis.iter().zip(1usize..) {
            let diagonal = (i as f64 * slope) as usize;
            let end = if i == hypothesis.len() {
                column_count
            } else {
                column_count.min(diagonal + beam_width)
            };
            let band = diagonal.saturating_sub(beam_width)..end;
            if i >= 2 {
                self.current[self.rows[i - 2].1.clone()].fill(INFINITE_COST);
            }
            let mut left = INFINITE_COST;
            if band.start == 0 {
                left = self.above[0] + 1;
                self.current[0] = left;
            }
            let first = band.start.max(1);
            let cells = self.current[first..end].iter_mut().zip(self.above[first - 1..].windows(2));
            for ((cell, above), &reference_word) in cells.zip(&reference[first - 1..]) {
                left =
                    (above[0] + u32::from(word != reference_word)).min(above[1] + 1).min(left + 1);
                *cell = left;
            }
            self.rows.push((self.costs.len(), band.clone()));
            self.costs.extend_from_slice(&self.current[band]);
            std::mem::swap(&mut self.above, &mut self.current);
        }
        self.above[reference.len()]
    }

    fn get_cost(&self, i: usize, j: usize) -> u32 {
        let (offset, band) = &self.rows[i];
        if band.contains(&j) { self.costs[offset + j - band.start] } else { INFINITE_COST }
    }

    /// Backtraces the last `compute_distance`, preferring a match or substitution, then a deletion.
    pub fn align(&self, hypothesis: &[u32], reference: &[u32], alignment: &mut Alignment) {
        let (mut i, mut j) = (hypothesis.len(), reference.len());
        let Alignment { hypothesis_errors, reference_errors, hypothesis_offsets } = alignment;
        hypothesis_errors.clear();
        hypothesis_errors.resize(i, true);
        reference_errors.clear();
        reference_errors.resize(j, true);
        hypothesis_offsets.clear();
        hypothesis_offsets.resize(j + 1, 0);
        while i > 0 && j > 0 {
            let differs = hypothesis[i - 1] != reference[j - 1];
            hypothesis_offsets[j] = i;
            if self.get_cost(i, j) == self.get_cost(i - 1, j - 1) + u32::from(differs) {
                (i, j) = (i - 1, j - 1);
                hypothesis_errors[i] = differs;
                reference_errors[j] = differs;
            } else if self.get_cost(i, j) == self.get_cost(i - 1, j) + 1 {
                i -= 1;
            } else {
                j -= 1;
            }
        }
    }
}

/// A reference prepared for Myers's bit-parallel distance, which holds a matrix column in bit vectors.
pub struct BitParallelPattern {
    /// For each token id, `block_count` blocks whose bits mark its indices in the reference.
    match_masks: Vec<u128>,
    block_count: usize,
    length: usize,
}

impl BitParallelPattern {
    /// `None` if `reference` is empty or exceeds `MAX_BLOCK_COUNT` blocks.
    pub fn new(reference: &[u32]) -> Option<Self> {
        let block_count = reference.len().div_ceil(BLOCK_BITS).next_power_of_two();
        if block_count > MAX_BLOCK_COUNT {
            return None;
        }
        let mut match_masks = vec![0; (*reference.iter().max()? as usize + 1) * block_count];
        for (index, &token) in reference.iter().enumerate() {
            match_masks[token as usize * block_count + index / BLOCK_BITS] |=
                1 << (index % BLOCK_BITS);
        }
        Some(Self { match_masks, block_count, length: reference.len() })
    }

    pub fn compute_distance(&self, hypothesis: &[u32]) -> u32 {
        match self.block_count {
            1 => self.compute_block_distance::<1>(hypothesis),
            2 => self.compute_block_distance::<2>(hypothesis),
            4 => self.compute_block_distance::<4>(hypothesis),
            _ => self.compute_block_distance::<MAX_BLOCK_COUNT>(hypothesis),
        }
    }

    fn compute_block_distance<const N: usize>(&self, hypothesis: &[u32]) -> u32 {
        let match_masks = self.match_masks.as_chunks::<N>().0;
        // The bits mark where the cost changes by +1 or -1 from one cell of a column to the next.
        let (mut vertical_positive, mut vertical_negative) = ([u128::MAX; N], [0u128; N]);
        for &token in hypothesis {
            let masks = match_masks.get(token as usize).copied().unwrap_or([0; N]);
            let (mut positive_carry, mut negative_carry) = (1, 0);
            for block in 0..N {
                let (positive, negative) = (vertical_positive[block], vertical_negative[block]);
                let matches = masks[block] | negative_carry;
                let diagonal_zero =
                    ((matches & positive).wrapping_add(positive) ^ positive) | matches | negative;
                let horizontal_positive = negative | !(diagonal_zero | positive);
                let horizontal_negative = positive & diagonal_zero;
                let shifted_positive = horizontal_positive << 1 | positive_carry;
                let shifted_negative = horizontal_negative << 1 | negative_carry;
                positive_carry = horizontal_positive >> (BLOCK_BITS - 1);
                negative_carry = horizontal_negative >> (BLOCK_BITS - 1);
                vertical_positive[block] = shifted_negative | !(diagonal_zero | shifted_positive);
                vertical_negative[block] = shifted_positive & diagonal_zero;
            }
        }
        let count_bits = |blocks: [u128; N]| -> u32 {
            let masked = blocks.into_iter().enumerate().map(|(index, block)| {
                let used_bits = self.length.saturating_sub(index * BLOCK_BITS);
                (block & !u128::MAX.unbounded_shl(used_bits as u32)).count_ones()
            });
            masked.sum()
        };
        hypothesis.len() as u32 + count_bits(vertical_positive) - count_bits(vertical_negative)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn both_distances_match_levenshtein_within_their_limits() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut banded = BandedMatrix::default();
        for max_length in [10, 24, 24, 128, 300, 1024].repeat(20) {
            let mut generate_line = || -> Vec<u32> {
                (0..rng.random_range(1..=max_length)).map(|_| rng.random_range(0..4)).collect()
            };
            let (hypothesis, reference) = (generate_line(), generate_line());
            let expected = strsim::generic_levenshtein(&hypothesis, &reference) as u32;
            assert_eq!(
                BitParallelPattern::new(&reference).unwrap().compute_distance(&hypothesis),
                expected
            );
            let banded_distance = banded.compute_distance(&hypothesis, &reference);
            assert!(
                banded_distance == expected
                    || (max_length > BEAM_WIDTH && banded_distance > expected)
            );
        }
    }
}
