//! Confidence intervals and paired tests: sacreBLEU's for one run a system, and a t-test over seeds.

mod resampling;
mod seeds;
#[cfg(test)]
mod simulation;
mod variance;

pub use resampling::Resampler;
pub use seeds::{LineIndex, SeedSample};

/// The significance level of the tests, and one minus the coverage of the intervals.
pub const ALPHA: f64 = 0.05;

pub fn compute_mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The unbiased sample variance, if there are at least two values.
pub fn compute_variance(values: &[f64]) -> Option<f64> {
    let mean = compute_mean(values);
    let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (values.len() > 1).then(|| sum_of_squares / (values.len() - 1) as f64)
}

/// Score differences below this are rounding error, so equal systems get p = 1.
const SCORE_TOLERANCE: f64 = 1e-9;
