//! Intervals and tests that treat both the seed and the test line as random factors.
//! The variance from seeds comes from the runs' scores, and that from lines from a jackknife.

use foldhash::HashMap;
use rayon::prelude::*;
use torna_metrics::{Scorer, Segments, Statistics};

use super::variance::{Component, VarianceComponents};
use super::{SCORE_TOLERANCE, compute_mean, compute_variance};

/// The fraction of the significance level given to the design, paired or unpaired, that is expected
/// to have more power. The other design gets the rest (a weighted Bonferroni correction).
const PRIMARY_DESIGN_WEIGHT: f64 = 0.8;
/// Two systems' seed variances are pooled only if their interaction variances are within this ratio.
const MAX_POOLED_VARIANCE_RATIO: f64 = 4.0;

/// Gives the lines of several splits an id each, which lines with the same reference share.
/// Sampling a line then affects every seed whose split contains it.
pub struct LineIndex {
    ids_by_split: Vec<Vec<usize>>,
    id_count: usize,
}

impl LineIndex {
    pub fn new(splits: &[&Segments]) -> Self {
        let mut ids = HashMap::default();
        let ids_by_split = splits.iter().map(|split| {
            let mut occurrence_counts = HashMap::<&str, usize>::default();
            let line_ids = split.iter_lines().map(|line| {
                let occurrence = occurrence_counts.entry(line).or_default();
                *occurrence += 1;
                let next_id = ids.len();
                *ids.entry((line, *occurrence)).or_insert(next_id)
            });
            line_ids.collect()
        });
        Self { ids_by_split: ids_by_split.collect(), id_count: ids.len() }
    }
}

/// One metric of one run, or a linear combination of runs.
struct Observation {
    score: f64,
    /// The jackknife's influence of each line id on `score`. Their squares sum to its sampling variance.
    influences: Vec<f64>,
}

impl Observation {
    fn subtract(&self, other: &Self) -> Self {
        let influences = self.influences.iter().zip(&other.influences).map(|(a, b)| a - b);
        Self { score: self.score - other.score, influences: influences.collect() }
    }

    fn get_line_component(&self) -> Component {
        Component {
            variance: self.influences.iter().map(|influence| influence * influence).sum(),
            degrees_of_freedom: (self.influences.len() - 1) as f64,
        }
    }
}

/// One observation of each metric, for a run whose lines have the ids `line_ids`.
fn run_jackknife(
    scorer: &Scorer,
    statistics: &Statistics,
    line_ids: &[usize],
    id_count: usize,
) -> Vec<Observation> {
    let totals = statistics.compute_totals();
    let mut leave_one_out_scores =
        vec![Vec::with_capacity(line_ids.len()); scorer.list_metrics().len()];
    let mut remainder = totals.clone();
    for row in statistics.iter_rows() {
        for ((remainder, total), count) in remainder.iter_mut().zip(&totals).zip(row) {
            *remainder = total - count;
        }
        for (scores, score) in
            leave_one_out_scores.iter_mut().zip(scorer.compute_values(&remainder))
        {
            scores.push(score);
        }
    }
    let scale = (1.0 - 1.0 / line_ids.len() as f64).sqrt();
    let observations =
        scorer.compute_values(&totals).zip(leave_one_out_scores).map(|(score, scores)| {
            let (mean, mut influences) = (compute_mean(&scores), vec![0.0; id_count]);
            for (&id, score) in line_ids.iter().zip(scores) {
                influences[id] = scale * (mean - score);
            }
            Observation { score, influences }
        });
    observations.collect()
}

/// One metric over the runs of a system. A single run counts as deterministic.
pub struct SeedSample {
    runs: Vec<Observation>,
    mean: Observation,
    /// The sample variance of the runs' scores.
    run_variance: f64,
    /// The part of `run_variance` that is expected from the seed-by-line interaction.
    interaction_variance: f64,
}

impl SeedSample {
    /// One sample for each metric of `scorer`. Each run comes with the index of its split in `line_index`.
    pub fn collect(
        scorer: &Scorer,
        runs: &[(&Statistics, usize)],
        line_index: &LineIndex,
    ) -> Vec<Self> {
        let observations = runs.par_iter().map(|&(statistics, split_index)| {
            run_jackknife(
                scorer,
                statistics,
                &line_index.ids_by_split[split_index],
                line_index.id_count,
            )
            .into_iter()
        });
        let mut observations: Vec<_> = observations.collect();
        let samples = scorer
            .list_metrics()
            .map(|_| Self::new(observations.iter_mut().filter_map(Iterator::next).collect()));
        samples.collect()
    }

    fn new(runs: Vec<Observation>) -> Self {
        let scores: Vec<f64> = runs.iter().map(|run| run.score).collect();
        let mut influences = vec![0.0; runs[0].influences.len()];
        for run in &runs {
            for (mean, influence) in influences.iter_mut().zip(&run.influences) {
                *mean += influence / runs.len() as f64;
            }
        }
        let mean = Observation { score: compute_mean(&scores), influences };
        let residual_sum: f64 =
            runs.iter().map(|run| run.subtract(&mean).get_line_component().variance).sum();
        Self {
            run_variance: compute_variance(&scores).unwrap_or(0.0),
            interaction_variance: residual_sum / (runs.len() - 1).max(1) as f64,
            runs,
            mean,
        }
    }

    fn get_run_count(&self) -> f64 {
        self.runs.len() as f64
    }

    /// Whether there is one run, or the runs agree on every line.
    fn is_deterministic(&self) -> bool {
        (self.run_variance + self.interaction_variance).sqrt() < SCORE_TOLERANCE
    }

    /// The variance of the mean.
    fn get_components(&self) -> VarianceComponents {
        let run_count = self.get_run_count();
        VarianceComponents {
            seeds: Component {
                variance: self.run_variance / run_count,
                degrees_of_freedom: (run_count - 1.0).max(1.0),
            },
            lines: self.mean.get_line_component(),
            interaction: self.interaction_variance / run_count,
        }
    }

    /// Half the width of the 95% interval of the mean.
    pub fn compute_half_width(&self) -> f64 {
        self.get_components().compute_half_width()
    }

    /// The p-value of the difference from `baseline`. `has_same_seeds` says that run N of each has the same seed.
    pub fn compute_p_value(&self, baseline: &Self, has_same_seeds: bool) -> f64 {
        let unpaired_p_value = self.test_unpaired(baseline);
        if !has_same_seeds || self.runs.len() < 2 {
            return unpaired_p_value;
        }
        let pairs = self.runs.iter().zip(&baseline.runs);
        let differences =
            Self::new(pairs.map(|(run, baseline_run)| run.subtract(baseline_run)).collect());
        let paired_p_value = differences.get_components().compute_p_value(differences.mean.score);

        // Equal seeds may mean one model or one split, or nothing. The lines show which, and choosing
        // by them rather than by the runs' scores keeps the significance level.
        let degrees_of_freedom = self.get_run_count() - 1.0;
        let paired = Component { variance: differences.interaction_variance, degrees_of_freedom };
        let unpaired = Component {
            variance: self.interaction_variance + baseline.interaction_variance,
            degrees_of_freedom: 2.0 * degrees_of_freedom,
        };
        let (primary, secondary) =
            if paired.compute_squared_half_width() < unpaired.compute_squared_half_width() {
                (paired_p_value, unpaired_p_value)
            } else {
                (unpaired_p_value, paired_p_value)
            };
        (primary / PRIMARY_DESIGN_WEIGHT).min(secondary / (1.0 - PRIMARY_DESIGN_WEIGHT)).min(1.0)
    }

    fn test_unpaired(&self, baseline: &Self) -> f64 {
        let difference = self.mean.subtract(&baseline.mean);
        let [first, second] = [self, baseline].map(Self::get_components);
        let run_test = |seeds| {
            let (lines, interaction) =
                (difference.get_line_component(), first.interaction + second.interaction);
            VarianceComponents { seeds, lines, interaction }.compute_p_value(difference.score)
        };
        if self.is_deterministic() {
            return run_test(second.seeds);
        }
        if baseline.is_deterministic() {
            return run_test(first.seeds);
        }

        let [first_count, second_count] = [self, baseline].map(Self::get_run_count);
        let degrees_of_freedom = first_count + second_count - 2.0;
        let sum_of_squares =
            (first_count - 1.0) * self.run_variance + (second_count - 1.0) * baseline.run_variance;
        let variance =
            sum_of_squares / degrees_of_freedom * (1.0 / first_count + 1.0 / second_count);
        let pooled_p_value = run_test(Component { variance, degrees_of_freedom });
        let has_similar_variances = self.interaction_variance.max(baseline.interaction_variance)
            <= MAX_POOLED_VARIANCE_RATIO
                * self.interaction_variance.min(baseline.interaction_variance);
        if variance == 0.0 || (first_count == second_count && has_similar_variances) {
            return pooled_p_value;
        }
        // With unequal run counts, the pooled test is liberal if the variances differ, and Welch's if they don't.
        let variance = first.seeds.variance + second.seeds.variance;
        let weights = [first.seeds, second.seeds]
            .map(|part| (part.variance / variance).powi(2) / part.degrees_of_freedom);
        pooled_p_value.max(run_test(Component {
            variance,
            degrees_of_freedom: 1.0 / (weights[0] + weights[1]),
        }))
    }
}
