//! Scores several systems and tests each against the baseline of its test set.
//! The result is plain data, stored as `table.json`; `comparison_tables` formats it.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use torna_metrics::{MetricName, Scorer, Segments, Statistics, sum_rows};

use crate::significance::{LineIndex, Resampler, SeedSample, compute_mean, compute_variance};

/// Version 2 added `coverage` and `has_too_few_lines`.
const FORMAT_VERSION: u32 = 2;
/// Version 3 added `column_axis_index`, `selected_by`, `is_lower_better` and the metric `segment_scores`.
/// A table that uses none of them is still written as version 2.
const EXTENDED_FORMAT_VERSION: u32 = 3;

/// sacreBLEU's default.
pub const DEFAULT_SEED: u64 = 12345;
pub const DEFAULT_BOOTSTRAP_SAMPLES: u32 = 1000;
pub const DEFAULT_RANDOMISATION_TRIALS: u32 = 10_000;
/// A test set with fewer non-blank lines gets no interval and no p-value: resampling them says
/// too little about other lines, and on one line it finds no variance at all.
pub const MIN_LINE_COUNT: usize = 20;

/// The resampling parameters. A count of zero turns its test off.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub bootstrap_samples: u32,
    pub randomisation_trials: u32,
    pub seed: u64,
}

impl Sampling {
    /// Its part of a signature.
    pub fn format_signature(&self) -> String {
        let tests = [("bs", self.bootstrap_samples), ("ar", self.randomisation_trials)];
        let counts: String = tests
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(test, count)| format!("{test}:{count}|"))
            .collect();
        if counts.is_empty() { counts } else { format!("{counts}seed:{}|", self.seed) }
    }
}

/// One translation of a test set.
pub struct Run {
    /// Its value on the seed axis.
    pub seed: Option<String>,
    /// An index into [`TestSet::splits`].
    pub split_index: usize,
    pub statistics: Statistics,
    /// The length group of each line; empty if there are no groups.
    pub length_group_indices: Vec<usize>,
}

pub struct SystemRuns {
    pub labels: Vec<String>,
    pub runs: Vec<Run>,
}

/// Systems whose references differ at most by seed.
pub struct TestSet<'a> {
    pub systems: Vec<SystemRuns>,
    pub baseline_index: usize,
    pub reference_count: usize,
    /// The first reference of each split. There is one split unless the references depend on the seed.
    pub splits: Vec<&'a Segments>,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub version: u32,
    /// The names of the label columns.
    pub columns: Vec<String>,
    /// The names of the length groups, such as `11-20`.
    pub length_groups: Vec<String>,
    /// The index in `columns` of the axis whose values are laid out as columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub column_axis_index: Option<usize>,
    pub rows: Vec<Row>,
}

/// The sources of variance that a row's intervals and p-values account for.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Coverage {
    #[serde(rename = "test set alone")]
    TestSet,
    /// The system or its baseline has several runs.
    #[serde(rename = "seeds and test set")]
    SeedsAndTestSet,
}

#[derive(Serialize, Deserialize)]
pub struct Row {
    pub labels: Vec<String>,
    /// Rows with the same index have the same references and the same baseline.
    pub test_set: usize,
    pub is_baseline: bool,
    /// `None` if the row has no interval and no p-value.
    pub coverage: Option<Coverage>,
    /// Whether intervals or tests were left out because of [`MIN_LINE_COUNT`].
    #[serde(default)]
    pub has_too_few_lines: bool,
    /// The line count of each length group, summed over the splits.
    pub lines_by_length: Vec<usize>,
    /// The parameters, such as `train.valid`, by which a stage upstream selected on this row's test set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub selected_by: Vec<String>,
    pub scores: Vec<Estimate>,
}

/// One metric of one system.
#[derive(Serialize, Deserialize)]
pub struct Estimate {
    pub metric: MetricName,
    pub name: String,
    pub signature: String,
    /// Set only for segment scores; [`MetricName::merit`] knows the direction of the other metrics.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lower_better: bool,
    /// The mean of `runs`.
    pub score: f64,
    pub runs: Vec<f64>,
    /// The sample standard deviation of `runs`.
    pub deviation: Option<f64>,
    /// Half the width of the 95% interval.
    pub interval: Option<f64>,
    /// Under [`Coverage::SeedsAndTestSet`], both p-values are that of the t-test over seeds and lines.
    pub p_bootstrap: Option<f64>,
    pub p_randomisation: Option<f64>,
    /// The score of each length group that has lines.
    pub by_length: Vec<Option<f64>>,
}

impl Estimate {
    /// Its name in a spec.
    pub fn get_key(&self) -> String {
        match self.metric {
            MetricName::SegmentScores => self.name.clone(),
            metric => metric.get_key(),
        }
    }

    /// `score`, negated if lower is better.
    pub fn orient_score(&self, score: f64) -> f64 {
        if self.is_lower_better { -score } else { self.metric.merit(score) }
    }
}

impl Comparison {
    pub fn new(columns: Vec<String>, length_groups: Vec<String>) -> Self {
        Self {
            version: FORMAT_VERSION,
            columns,
            length_groups,
            column_axis_index: None,
            rows: Vec::new(),
        }
    }

    /// Raises `version` if the table uses a field of [`EXTENDED_FORMAT_VERSION`].
    pub(crate) fn update_version(&mut self) {
        let is_extended = |row: &Row| {
            !row.selected_by.is_empty()
                || row.scores.iter().any(|estimate| estimate.metric == MetricName::SegmentScores)
        };
        if self.column_axis_index.is_some() || self.rows.iter().any(is_extended) {
            self.version = EXTENDED_FORMAT_VERSION;
        }
    }

    /// Adds a row for each system of `test_set`.
    pub fn add_test_set(&mut self, scorer: &Scorer, test_set: &TestSet, sampling: Sampling) {
        let test_set_index = self.rows.last().map_or(0, |row| row.test_set + 1);
        let mut rows: Vec<Row> = (0..test_set.systems.len())
            .map(|system_index| Row {
                test_set: test_set_index,
                ..test_set.build_row(scorer, system_index, self.length_groups.len())
            })
            .collect();
        if sampling.bootstrap_samples > 0 || sampling.randomisation_trials > 0 {
            if test_set.has_enough_lines() {
                test_set.add_resampled_estimates(scorer, sampling, &mut rows);
                test_set.add_seed_estimates(scorer, sampling, &mut rows);
            } else {
                rows.iter_mut().for_each(|row| row.has_too_few_lines = true);
            }
        }
        self.rows.append(&mut rows);
    }
}

impl TestSet<'_> {
    fn has_enough_lines(&self) -> bool {
        let count_nonblank_lines =
            |split: &Segments| split.iter_lines().filter(|line| !line.trim().is_empty()).count();
        self.splits.iter().all(|split| count_nonblank_lines(split) >= MIN_LINE_COUNT)
    }

    /// Whether sacreBLEU's resampling applies to a system.
    fn is_resampled(&self, system_index: usize) -> bool {
        self.splits.len() == 1 && self.systems[system_index].runs.len() == 1
    }

    /// A row with scores, but no intervals or p-values.
    fn build_row(&self, scorer: &Scorer, system_index: usize, group_count: usize) -> Row {
        let SystemRuns { labels, runs } = &self.systems[system_index];
        let totals: Vec<Vec<u32>> =
            runs.iter().map(|run| run.statistics.compute_totals()).collect();
        let compute_values = |totals: &[u32]| scorer.compute_values(totals).collect_vec();
        let run_scores = totals.iter().map(|totals| compute_values(totals)).collect_vec();
        // For each length group, the scores of the runs that have lines in it.
        let group_scores = (0..group_count).map(|group_index| {
            let nonempty_runs =
                runs.iter().filter(|run| run.length_group_indices.contains(&group_index));
            let scores = nonempty_runs.map(|run| {
                let line_indices =
                    run.length_group_indices.iter().positions(|&index| index == group_index);
                let rows = line_indices.map(|line_index| run.statistics.get_row(line_index));
                compute_values(&sum_rows(scorer.get_column_count(), rows))
            });
            scores.collect_vec()
        });
        let group_scores = group_scores.collect_vec();

        let scores = scorer.compute_scores(&totals[0], self.reference_count, "");
        let estimates = scores.into_iter().enumerate().map(|(metric_index, score)| {
            let select_metric =
                |runs: &[Vec<f64>]| runs.iter().map(|run| run[metric_index]).collect_vec();
            let runs = select_metric(&run_scores);
            let by_length = group_scores
                .iter()
                .map(|runs| (!runs.is_empty()).then(|| compute_mean(&select_metric(runs))));
            Estimate {
                metric: score.metric,
                name: score.name,
                signature: score.signature,
                is_lower_better: false,
                score: compute_mean(&runs),
                deviation: compute_variance(&runs).map(f64::sqrt),
                runs,
                interval: None,
                p_bootstrap: None,
                p_randomisation: None,
                by_length: by_length.collect(),
            }
        });
        let mut lines_by_length = vec![0; group_count];
        for run in runs.iter().unique_by(|run| run.split_index) {
            run.length_group_indices.iter().for_each(|&index| lines_by_length[index] += 1);
        }
        Row {
            labels: labels.clone(),
            test_set: 0,
            is_baseline: system_index == self.baseline_index,
            coverage: None,
            has_too_few_lines: false,
            lines_by_length,
            selected_by: Vec::new(),
            scores: estimates.collect(),
        }
    }

    /// Gives systems with one run sacreBLEU's intervals, and its p-values if the baseline has one run too.
    fn add_resampled_estimates(&self, scorer: &Scorer, sampling: Sampling, rows: &mut [Row]) {
        let system_indices =
            (0..rows.len()).filter(|&index| self.is_resampled(index)).collect_vec();
        if system_indices.is_empty() {
            return;
        }
        let statistics = system_indices
            .iter()
            .map(|&index| &self.systems[index].runs[0].statistics)
            .collect_vec();
        let resampler = Resampler::new(scorer, &statistics, sampling.seed);
        let baseline_index = system_indices
            .iter()
            .position(|&index| index == self.baseline_index)
            .filter(|_| statistics.len() > 1);
        let samples = (sampling.bootstrap_samples > 0)
            .then(|| resampler.draw_bootstrap_samples(sampling.bootstrap_samples));
        let half_widths = samples.as_ref().map(|samples| resampler.compute_half_widths(samples));
        let bootstrap_p_values = samples
            .zip(baseline_index)
            .map(|(samples, baseline_index)| resampler.test_bootstrap(&samples, baseline_index));
        let randomization_p_values =
            baseline_index.filter(|_| sampling.randomisation_trials > 0).map(|baseline_index| {
                resampler.test_randomization(sampling.randomisation_trials, baseline_index)
            });

        for (matrix_index, &system_index) in system_indices.iter().enumerate() {
            let row = &mut rows[system_index];
            row.coverage = Some(Coverage::TestSet);
            let totals = statistics[matrix_index].compute_totals();
            let scores =
                scorer.compute_scores(&totals, self.reference_count, &sampling.format_signature());
            for (metric_index, (estimate, score)) in row.scores.iter_mut().zip(scores).enumerate() {
                let get_value = |matrix: &Option<Vec<Vec<f64>>>| {
                    matrix.as_ref().map(|matrix| matrix[matrix_index][metric_index])
                };
                estimate.signature = score.signature;
                estimate.interval = get_value(&half_widths);
                if !row.is_baseline {
                    estimate.p_bootstrap = get_value(&bootstrap_p_values);
                    estimate.p_randomisation = get_value(&randomization_p_values);
                }
            }
        }
    }

    /// Gives every other interval and p-value, with the seed as a random factor.
    fn add_seed_estimates(&self, scorer: &Scorer, sampling: Sampling, rows: &mut [Row]) {
        let system_indices = (0..rows.len())
            .filter(|&index| !self.is_resampled(index) || !self.is_resampled(self.baseline_index))
            .collect_vec();
        if system_indices.is_empty() {
            return;
        }
        let line_index = LineIndex::new(&self.splits);
        let collect_samples = |system: &SystemRuns| {
            let runs =
                system.runs.iter().map(|run| (&run.statistics, run.split_index)).collect_vec();
            SeedSample::collect(scorer, &runs, &line_index)
        };
        let baseline = &self.systems[self.baseline_index];
        let baseline_samples = collect_samples(baseline);
        for system_index in system_indices {
            let (system, row) = (&self.systems[system_index], &mut rows[system_index]);
            row.coverage = Some(Coverage::SeedsAndTestSet);
            let own_samples = (!row.is_baseline).then(|| collect_samples(system));
            let samples = own_samples.as_ref().unwrap_or(&baseline_samples);
            let has_same_seeds = system
                .runs
                .iter()
                .map(|run| &run.seed)
                .eq(baseline.runs.iter().map(|run| &run.seed));
            for (estimate, sample, baseline_sample) in
                itertools::izip!(&mut row.scores, samples, &baseline_samples)
            {
                if sampling.bootstrap_samples > 0 && !self.is_resampled(system_index) {
                    estimate.interval = Some(sample.compute_half_width());
                }
                // No column may hold a p-value that ignores the seeds, so the one test fills both.
                let p_value = (!row.is_baseline)
                    .then(|| sample.compute_p_value(baseline_sample, has_same_seeds));
                estimate.p_bootstrap = p_value.filter(|_| sampling.bootstrap_samples > 0);
                estimate.p_randomisation = p_value.filter(|_| sampling.randomisation_trials > 0);
            }
        }
    }
}
