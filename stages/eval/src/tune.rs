//! The `tune` stage: a Bayesian search (TPE) for the weights that rerank a dev n-best list best.
//! Every hypothesis's statistics are computed once, so a trial is a ranking and a sum.

use anyhow::{Result, ensure};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_metrics::{MetricName, References, Scorer, Segments, Statistics, sum_rows};
use torna_nbest::{self as nbest, Entry, Hypothesis, Tuned, Weights};
use torna_stage::artifact::{Rescored, Text};
use torna_stage::{
    Context, ExternalDependencies, Input, InputRole, OutputSchema, ReportSection, Stage, Type,
    ValidationError,
};
use torna_text::split_tag;
use tpe::TpeOptimizer;

use crate::journal::Journal;
use crate::scoring::{Scoring, declare_tags, read_segments};

/// How many evenly spaced length penalties are tried with zero weights, before the search.
const LENPEN_STEP_COUNT: u32 = 30;
/// The search starts with random trials, which give the estimator its first observations.
const STARTUP_TRIAL_COUNT: u32 = 20;

/// Search for the length penalty and reranking weights that score best on dev data.
///
/// The search is Bayesian (a tree-structured Parzen estimator). Zero weights are always tried too, so on the
/// dev data the result is never worse than not reranking. Give the result as `weights` to `rerank`,
/// `noisy_channel` or `translate`, which takes the best length penalty found with zero weights.
/// The part `trials` is a CSV file of everything tried.
#[derive(Deserialize, JsonSchema)]
pub struct Tune {
    /// The result of `rescore` on dev data. Never tune on the test set.
    input: Input<Rescored>,
    /// The reference of that data, or a list of several.
    #[schemars(length(min = 1))]
    reference: Vec<Input<Text>>,
    /// The metric to improve.
    #[serde(default)]
    metric: MetricName,
    /// How many sets of weights the search tries.
    #[serde(default = "get_default_trial_count")]
    #[schemars(range(min = 1, max = 2000))]
    trials: u32,
    /// The seed of the search.
    #[serde(default = "get_default_seed")]
    seed: u64,
    /// The lowest and highest length penalty, or one number to fix it.
    #[serde(default = "get_default_lenpen_range")]
    #[schemars(length(min = 1, max = 2), inner(range(min = -10, max = 10)))]
    lenpen: Vec<f64>,
    /// The lowest and highest weight of the channel model, or one number to fix it.
    #[serde(default = "get_default_weight_range")]
    #[schemars(length(min = 1, max = 2), inner(range(min = 0, max = 100)))]
    channel_weight: Vec<f64>,
    /// The lowest and highest weight of the language model, or one number to fix it.
    #[serde(default = "get_default_weight_range")]
    #[schemars(length(min = 1, max = 2), inner(range(min = 0, max = 100)))]
    lm_weight: Vec<f64>,
    #[serde(flatten)]
    scoring: Scoring,
}

fn get_default_trial_count() -> u32 {
    200
}

fn get_default_seed() -> u64 {
    1
}

fn get_default_lenpen_range() -> Vec<f64> {
    vec![0.0, 3.0]
}

fn get_default_weight_range() -> Vec<f64> {
    vec![0.0, 2.0]
}

/// A row of the part `trials`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Trial {
    pub lenpen: f64,
    pub channel_weight: f64,
    pub lm_weight: f64,
    pub score: f64,
}

impl Trial {
    pub fn weights(&self) -> Weights {
        Weights {
            lenpen: self.lenpen,
            channel_weight: self.channel_weight,
            lm_weight: self.lm_weight,
        }
    }
}

/// An n-best list with the metric's statistics for each hypothesis.
struct Objective {
    scorer: Scorer,
    entries: Vec<Entry>,
    statistics: Statistics,
    /// For each entry, the row of `statistics` that holds its first hypothesis.
    first_rows: Vec<usize>,
}

impl Objective {
    fn new(
        scorer: Scorer,
        entries: Vec<Entry>,
        references: &References,
        input: &Input<Rescored>,
    ) -> Result<Self> {
        let tags = input.get_side_tags()[0];
        let mut hypotheses = Segments::new(format!("`{}`", input.get_name()));
        let (mut first_rows, mut line_indices) = (Vec::new(), Vec::new());
        for (line_index, entry) in entries.iter().enumerate() {
            first_rows.push(line_indices.len());
            // A line with no hypothesis is scored as the blank line that `rerank` writes for it.
            let blank = entry.hypotheses.is_empty().then_some("");
            for text in
                entry.hypotheses.iter().map(|hypothesis| hypothesis.text.as_str()).chain(blank)
            {
                hypotheses.push(split_tag(text, tags).1);
                line_indices.push(line_index);
            }
        }
        let has_reference = |index: usize| {
            references
                .get_texts()
                .iter()
                .any(|text| !text.get_line(line_indices[index]).trim().is_empty())
        };
        ensure!(
            hypotheses
                .iter_lines()
                .enumerate()
                .any(|(index, text)| !text.trim().is_empty() && has_reference(index)),
            "every line is blank in {} or in {}, so there is nothing to tune on; give it the n-best list and the reference of a dev set",
            hypotheses.get_name(),
            references.get_texts()[0].get_name()
        );
        let statistics = scorer
            .compute_nbest_statistics(&hypotheses, references, |index| line_indices[index])?;
        Ok(Self { scorer, entries, statistics, first_rows })
    }

    fn evaluate_weights(&self, weights: Weights) -> Trial {
        let rows = self.entries.iter().zip(&self.first_rows).map(|(entry, first_row)| {
            self.statistics.get_row(first_row + entry.best(&weights).unwrap_or(0))
        });
        let totals = sum_rows(self.scorer.get_column_count(), rows);
        let score = self.scorer.compute_values(&totals).next().expect("the scorer has one metric");
        Trial {
            lenpen: weights.lenpen,
            channel_weight: weights.channel_weight,
            lm_weight: weights.lm_weight,
            score,
        }
    }

    /// The range of a model's weight, which is zero if the list has no scores from it.
    fn get_weight_bounds(
        &self,
        configured_range: &[f64],
        score: fn(&Hypothesis) -> Option<f32>,
    ) -> (f64, f64) {
        let has_scores = self
            .entries
            .iter()
            .flat_map(|entry| &entry.hypotheses)
            .any(|hypothesis| score(hypothesis).is_some());
        if has_scores { get_bounds(configured_range) } else { (0.0, 0.0) }
    }
}

fn get_bounds(range: &[f64]) -> (f64, f64) {
    (range[0], range[range.len() - 1])
}

/// The point at `fraction` of a range, rounded so that it can be copied into a spec.
fn interpolate((low, high): (f64, f64), fraction: f64) -> f64 {
    (((low + fraction * (high - low)) * 1000.0).round() / 1000.0).clamp(low, high)
}

impl Tune {
    /// Zero weights with length penalties across their range, nearest to 1 first so that it wins ties.
    fn run_direct_trials(&self, objective: &Objective) -> Vec<Trial> {
        let range = get_bounds(&self.lenpen);
        let steps = (0..=LENPEN_STEP_COUNT)
            .map(|step| interpolate(range, f64::from(step) / f64::from(LENPEN_STEP_COUNT)));
        let mut lenpens: Vec<f64> = steps.chain([1f64.clamp(range.0, range.1)]).collect();
        lenpens.sort_by(|a, b| (a - 1.0).abs().total_cmp(&(b - 1.0).abs()).then(a.total_cmp(b)));
        lenpens.dedup();
        lenpens
            .into_iter()
            .map(|lenpen| objective.evaluate_weights(Weights::direct(lenpen)))
            .collect()
    }

    fn run_search(&self, objective: &Objective, cx: &Context) -> Result<Vec<Trial>> {
        let ranges = [
            get_bounds(&self.lenpen),
            objective.get_weight_bounds(&self.channel_weight, |hypothesis| hypothesis.channel),
            objective.get_weight_bounds(&self.lm_weight, |hypothesis| hypothesis.lm),
        ];
        let unit_range = tpe::range(0.0, 1.0)?;
        let mut optimizers = ranges.map(|_| TpeOptimizer::new(tpe::parzen_estimator(), unit_range));
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(self.seed);
        let progress = cx.start_progress(self.trials.into(), "trials");
        let (mut trials, mut journal) = (Vec::new(), Journal::open(cx.get_work_directory()?)?);
        if journal.count_pending() > 0 {
            cx.log_notice(format_args!(
                "resumed at {} of {} trials",
                journal.count_pending(),
                self.trials
            ));
        }
        for trial_index in 0..self.trials {
            cx.check_stop()?;
            let mut fractions = [0.0; 3];
            for (fraction, optimizer) in fractions.iter_mut().zip(&mut optimizers) {
                *fraction = if trial_index < STARTUP_TRIAL_COUNT {
                    rng.random()
                } else {
                    optimizer.ask(&mut rng)?
                };
            }
            let [lenpen, channel_weight, lm_weight] =
                [0, 1, 2].map(|axis| interpolate(ranges[axis], fractions[axis]));
            let score = journal.replay_or_compute(|| {
                objective.evaluate_weights(Weights { lenpen, channel_weight, lm_weight }).score
            })?;
            let trial = Trial { lenpen, channel_weight, lm_weight, score };
            for (fraction, optimizer) in fractions.into_iter().zip(&mut optimizers) {
                optimizer.tell(fraction, -self.metric.merit(trial.score))?;
            }
            trials.push(trial);
            progress.advance(1);
        }
        Ok(trials)
    }

    /// The earliest of the best trials.
    fn find_best_trial(&self, trials: &[Trial]) -> Trial {
        let compute_loss = |trial: &&Trial| -self.metric.merit(trial.score);
        *trials
            .iter()
            .min_by(|a, b| compute_loss(a).total_cmp(&compute_loss(b)))
            .expect("zero weights are always tried")
    }
}

impl Stage for Tune {
    const KIND: &str = "tune";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::TuningTrials);
    const INPUT_ROLES: &[(&str, InputRole)] = &[("reference", InputRole::Selection)];

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::file(Type::Weights)
            .with_file_name("weights.json")
            .with_part("trials", OutputSchema::file(Type::Untyped).with_file_name("trials.csv"))
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.scoring.validate()?;
        for (field, range) in [
            ("lenpen", &self.lenpen),
            ("channel_weight", &self.channel_weight),
            ("lm_weight", &self.lm_weight),
        ] {
            if !range.is_sorted() {
                return Err(ValidationError::new(field, "a range is written `[lowest, highest]`"));
            }
        }
        self.reference.iter().try_for_each(|reference| {
            ValidationError::check_aligned("reference", &self.input, reference)
        })
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        declare_tags("reference", &self.reference, dependencies);
        self.scoring.declare_dependencies(&[self.metric], dependencies)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let entries: Vec<Entry> = nbest::read(self.input.get_path())?.collect::<Result<_>>()?;
        let references: Vec<_> = self.reference.iter().map(read_segments).collect::<Result<_>>()?;
        let (name, line_count, expected_count) =
            (self.input.get_name(), entries.len(), references[0].get_line_count());
        ensure!(
            line_count == expected_count,
            "`{name}` has {line_count} lines, but {} has {expected_count}",
            references[0].get_name()
        );
        ensure!(line_count > 0, "`{name}` has no lines, so there is nothing to tune on");
        let scorer = self.scoring.build_scorer(&[self.metric], &references, cx)?;
        let references = scorer.prepare_references(references)?;
        let objective = Objective::new(scorer, entries, &references, &self.input)?;

        let mut trials = self.run_direct_trials(&objective);
        let direct = self.find_best_trial(&trials);
        trials.extend(self.run_search(&objective, cx)?);
        let best = self.find_best_trial(&trials);
        if trials.iter().all(|trial| trial.score == best.score) {
            cx.record_warning(format_args!(
                "every trial scored {:.2}, so the dev data did not determine the weights; use more lines or a larger beam",
                best.score
            ));
        }

        Tuned { weights: best.weights(), direct_lenpen: direct.lenpen }
            .save(&cx.get_output_path())?;
        let mut csv = csv::Writer::from_path(cx.get_part_path("trials"))?;
        trials.iter().try_for_each(|trial| csv.serialize(trial))?;
        csv.flush()?;

        let metric = self.metric.get_key();
        let Trial { lenpen, channel_weight, lm_weight, score } = best;
        for (name, value) in
            [("lenpen", lenpen), ("channel_weight", channel_weight), ("lm_weight", lm_weight)]
        {
            cx.record_metric(name, value);
        }
        cx.record_metric(&metric, score);
        cx.record_metric(&format!("direct_{metric}"), direct.score);
        cx.set_summary(format!(
            "lenpen {lenpen}, channel_weight {channel_weight}, lm_weight {lm_weight}: dev {metric} {score:.2}, against {:.2} with zero weights",
            direct.score
        ));
        Ok(())
    }
}
