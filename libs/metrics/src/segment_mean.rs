//! The mean of per-line scores that were computed elsewhere, as a metric with integer statistics.
//! A row is 1, then the bytes of the score in fixed point, so sums of rows are exact in any order.

use crate::metric::{Metric, Scratch};

const BYTE_COUNT: usize = 6;
/// Added to each fixed-point value, which makes it non-negative.
const BIAS: i64 = 1 << (8 * BYTE_COUNT - 1);
/// The sum of this many bytes fits a 32-bit total.
pub const MAX_LINE_COUNT: usize = 1 << 24;

#[derive(Clone)]
pub struct SegmentMean {
    name: String,
    /// The value of the lowest bit: a power of two, so that scaling does not round.
    resolution: f64,
}

impl SegmentMean {
    /// `max_magnitude` is the highest absolute value of any score.
    pub fn new(name: &str, max_magnitude: f64) -> Self {
        let exponent = max_magnitude.max(1e-30).log2().ceil() as i32;
        Self { name: name.into(), resolution: 2f64.powi(exponent + 2 - 8 * BYTE_COUNT as i32) }
    }

    pub fn encode_score(&self, score: f64, row: &mut [u32]) {
        let bytes = ((score / self.resolution).round() as i64 + BIAS).to_le_bytes();
        row[0] = 1;
        row[1..].iter_mut().zip(bytes).for_each(|(value, byte)| *value = byte.into());
    }
}

impl Metric for SegmentMean {
    fn format_name(&self) -> String {
        self.name.clone()
    }

    fn format_signature(&self) -> String {
        "aggregate:mean".into()
    }

    fn get_column_count(&self) -> usize {
        1 + BYTE_COUNT
    }

    /// The row does not depend on the text; [`Self::encode_score`] fills it.
    fn compute_row(&self, _: &str, _: &[&str], _: &mut Scratch, _: &mut [u32]) {}

    fn compute_score(&self, totals: &[u32]) -> f64 {
        let biased_sum = totals[1..].iter().rfold(0, |sum, &total| (sum << 8) + i128::from(total));
        let sum = biased_sum - i128::from(totals[0]) * i128::from(BIAS);
        sum as f64 / f64::from(totals[0].max(1)) * self.resolution
    }
}
