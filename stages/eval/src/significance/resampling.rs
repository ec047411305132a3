//! sacreBLEU's bootstrap and approximate randomisation, which resample the lines of one test set.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;
use torna_metrics::{Scorer, Statistics, sum_rows};

use super::{SCORE_TOLERANCE, compute_mean};

/// The number of lines that share a table of subset sums.
const GROUP_SIZE: usize = 4;
const SUBSET_COUNT: usize = 1 << GROUP_SIZE;

/// Values indexed by system, then by metric.
pub type SystemMetricMatrix = Vec<Vec<f64>>;

/// The statistics of all systems, concatenated line by line, so that one pass over a sample serves all.
pub struct Resampler<'a> {
    scorer: &'a Scorer,
    seed: u64,
    system_count: usize,
    column_count: usize,
    rows: Vec<u32>,
    totals: Vec<u32>,
}

impl<'a> Resampler<'a> {
    pub fn new(scorer: &'a Scorer, systems: &[&Statistics], seed: u64) -> Self {
        let (system_count, column_count) =
            (systems.len(), systems.len() * scorer.get_column_count());
        let mut rows = Vec::new();
        for line_index in 0..systems[0].get_line_count() {
            systems.iter().for_each(|system| rows.extend_from_slice(system.get_row(line_index)));
        }
        let totals = sum_rows(column_count, rows.chunks_exact(column_count));
        Self { scorer, seed, system_count, column_count, rows, totals }
    }

    /// The scores of each of `sample_count` bootstrap samples.
    pub fn draw_bootstrap_samples(&self, sample_count: u32) -> Vec<SystemMetricMatrix> {
        let line_count = (self.rows.len() / self.column_count) as u32;
        self.run_trials(sample_count, |mut rng| {
            let rows =
                (0..line_count).map(|_| self.get_row(rng.random_range(0..line_count) as usize));
            self.compute_scores(&sum_rows(self.column_count, rows))
        })
    }

    /// Half the width of each 95% percentile interval.
    pub fn compute_half_widths(&self, samples: &[SystemMetricMatrix]) -> SystemMetricMatrix {
        let tail_length = samples.len() / 40;
        self.build_matrix(|system, metric| {
            let mut sorted: Vec<f64> =
                samples.iter().map(|sample| sample[system][metric]).collect();
            sorted.sort_by(f64::total_cmp);
            (sorted[samples.len() - 1 - tail_length] - sorted[tail_length]) / 2.0
        })
    }

    /// The p-values of the paired bootstrap.
    pub fn test_bootstrap(
        &self,
        samples: &[SystemMetricMatrix],
        baseline_index: usize,
    ) -> SystemMetricMatrix {
        self.compute_p_values(baseline_index, |system, metric| {
            let differences: Vec<f64> = samples
                .iter()
                .map(|sample| (sample[system][metric] - sample[baseline_index][metric]).abs())
                .collect();
            let mean = compute_mean(&differences);
            differences.into_iter().map(|difference| difference - mean).collect()
        })
    }

    /// The p-values of approximate randomisation, in which each line of a system and of the baseline
    /// are swapped with probability one half.
    pub fn test_randomization(
        &self,
        trial_count: u32,
        baseline_index: usize,
    ) -> SystemMetricMatrix {
        let (subset_sums, column_count) = (self.compute_subset_sums(), self.column_count);
        let differences = self.run_trials(trial_count, |mut rng| {
            let subsets = subset_sums.chunks_exact(column_count * SUBSET_COUNT).map(|group| {
                &group[rng.next_u64() as usize % SUBSET_COUNT * column_count..][..column_count]
            });
            let swapped_totals = sum_rows(column_count, subsets);
            (0..self.system_count)
                .map(|system| {
                    self.compute_swapped_differences(system, baseline_index, &swapped_totals)
                })
                .collect()
        });
        self.compute_p_values(baseline_index, |system, metric| {
            differences.iter().map(|trial| trial[system][metric]).collect()
        })
    }

    /// The sum of every subset of each group of lines, so that one addition replaces `GROUP_SIZE`.
    fn compute_subset_sums(&self) -> Vec<u32> {
        let groups = self.rows.chunks(self.column_count * GROUP_SIZE);
        let sums = groups.flat_map(|group| {
            (0..SUBSET_COUNT).flat_map(move |subset| {
                let rows = group.chunks_exact(self.column_count).enumerate();
                let members = rows.filter(|(index, _)| subset >> index & 1 == 1);
                sum_rows(self.column_count, members.map(|(_, row)| row))
            })
        });
        sums.collect()
    }

    /// The absolute difference in each metric after two systems swap the lines that sum to `swapped_totals`.
    fn compute_swapped_differences(
        &self,
        first: usize,
        second: usize,
        swapped_totals: &[u32],
    ) -> Vec<f64> {
        let width = self.scorer.get_column_count();
        let [first_totals, second_totals] =
            [(first, second), (second, first)].map(|(own, other)| {
                let columns = (own * width..).zip(other * width..).take(width);
                let totals = columns.map(|(own, other)| {
                    self.totals[own] - swapped_totals[own] + swapped_totals[other]
                });
                totals.collect::<Vec<u32>>()
            });
        let scores = self
            .scorer
            .compute_values(&first_totals)
            .zip(self.scorer.compute_values(&second_totals));
        scores.map(|(first, second)| (first - second).abs()).collect()
    }

    /// Each trial has its own generator, so the result does not depend on the thread count.
    fn run_trials(
        &self,
        trial_count: u32,
        run_trial: impl Fn(Xoshiro256PlusPlus) -> SystemMetricMatrix + Sync,
    ) -> Vec<SystemMetricMatrix> {
        let mut seed_rng = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let seeds: Vec<u64> = (0..trial_count).map(|_| seed_rng.next_u64()).collect();
        seeds
            .into_par_iter()
            .map(|seed| run_trial(Xoshiro256PlusPlus::seed_from_u64(seed)))
            .collect()
    }

    fn get_row(&self, line_index: usize) -> &[u32] {
        &self.rows[line_index * self.column_count..][..self.column_count]
    }

    fn compute_scores(&self, totals: &[u32]) -> SystemMetricMatrix {
        let systems = totals.chunks_exact(self.scorer.get_column_count());
        systems.map(|totals| self.scorer.compute_values(totals).collect()).collect()
    }

    /// The fraction of the differences under the null hypothesis that reach the observed one.
    fn compute_p_values(
        &self,
        baseline_index: usize,
        list_null_differences: impl Fn(usize, usize) -> Vec<f64>,
    ) -> SystemMetricMatrix {
        let scores = self.compute_scores(&self.totals);
        self.build_matrix(|system, metric| {
            let threshold =
                (scores[system][metric] - scores[baseline_index][metric]).abs() - SCORE_TOLERANCE;
            let differences = list_null_differences(system, metric);
            let extreme_count =
                differences.iter().filter(|&&difference| difference >= threshold).count();
            (1 + extreme_count) as f64 / (1 + differences.len()) as f64
        })
    }

    fn build_matrix(&self, compute_value: impl Fn(usize, usize) -> f64) -> SystemMetricMatrix {
        let metric_count = self.scorer.list_metrics().len();
        let build_row =
            |system| (0..metric_count).map(|metric| compute_value(system, metric)).collect();
        (0..self.system_count).map(build_row).collect()
    }
}
