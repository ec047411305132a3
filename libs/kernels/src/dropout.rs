//! Dropout by a counter-based generator: whether a value is kept is a hash of its row, its column and a seed.
//! So no mask is stored for the backward pass, and no generator state for a resumed run.

/// One use of dropout. The constants are public so that tensor code can draw the same mask.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dropout {
    pub rate: f32,
    pub seed: u32,
}

impl Dropout {
    pub const ROW_STEP: u32 = 0x9e37_79b1;
    pub const COLUMN_STEP: u32 = 0x85eb_ca77;
    /// Each round is `x = (x ^ x >> shift) * factor`.
    pub const ROUNDS: [(u32, u32); 2] = [(16, 0x21f0_aaad), (15, 0x735a_2d97)];

    #[inline(always)]
    pub fn is_enabled(self) -> bool {
        self.rate > 0.0
    }

    /// The part of this mask that starts at row `row_count`.
    pub fn skip_rows(self, row_count: usize) -> Self {
        Self {
            seed: (row_count as u32).wrapping_mul(Self::ROW_STEP).wrapping_add(self.seed),
            ..self
        }
    }

    /// A value is dropped when its hash, read as a signed number, is below this.
    #[inline(always)]
    pub fn threshold(self) -> i32 {
        ((f64::from(self.rate) - 0.5) * 2f64.powi(32)) as i32
    }

    /// What the kept values are multiplied by.
    #[inline(always)]
    pub fn scale(self) -> f32 {
        1.0 / (1.0 - self.rate)
    }

    #[inline(always)]
    pub(crate) fn apply_to_row(self, row: usize, values: &mut [f32]) {
        if !self.is_enabled() {
            return;
        }
        let (threshold, scale) = (self.threshold(), self.scale());
        let mut counter = (row as u32).wrapping_mul(Self::ROW_STEP).wrapping_add(self.seed);
        for value in values {
            let mut hash = counter;
            for (shift, factor) in Self::ROUNDS {
                hash = (hash ^ hash >> shift).wrapping_mul(factor);
            }
            *value *= if (hash as i32) < threshold { 0.0 } else { scale };
            counter = counter.wrapping_add(Self::COLUMN_STEP);
        }
    }

    /// Applies the mask to a matrix, or to its gradient.
    pub fn apply(self, values: &mut [f32], columns: usize) {
        crate::simd::vectorized!(_ => {
            for (row, values) in values.chunks_exact_mut(columns).enumerate() {
                self.apply_to_row(row, values);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_at_its_rate_and_seeds_are_independent() {
        let dropped = |seed| {
            let mut values = vec![1.0; 400 * 250];
            Dropout { rate: 0.3, seed }.apply(&mut values, 250);
            values.iter().map(|&value| value == 0.0).collect::<Vec<_>>()
        };
        let (first, second) = (dropped(1), dropped(2));
        let compute_joint_fraction = |of: &[bool], and: &[bool]| {
            of.iter().zip(and).filter(|(a, b)| **a && **b).count() as f64 / and.len() as f64
        };
        assert!((compute_joint_fraction(&first, &first) - 0.3).abs() < 0.005);
        for other in [&second[..], &first[1..], &first[250..]] {
            assert!((compute_joint_fraction(&first, other) - 0.09).abs() < 0.005);
        }
    }
}
