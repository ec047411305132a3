//! The `compare` stage: one table over a grid, with seeds averaged and paired tests against a baseline.
//! This file groups the inputs into test sets; `comparison` computes the statistics.

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_metrics::{MetricName, Segments};
use torna_stage::artifact::{Scores, Text};
use torna_stage::{
    Context, ExternalDependencies, Gathered, Input, Member, OutputSchema, ReportSection,
    SelectionData, Stage, ValidationError,
};
use torna_text::segment::count_words;

use crate::comparison::{self, Comparison, Run, Sampling, SystemRuns, TestSet};
use crate::scoring::{Scoring, declare_tags, read_segments};
use crate::segment_scores::{SegmentScores, check_score_count, read_scores};
use crate::systems::{SeedAxes, System, Systems, name_of};
use crate::table::{self, Table};

/// Compare systems in one table, with significance tests.
///
/// Scores are averaged over `seed`, with 95% intervals and tests against a baseline. Where there are seeds, both
/// treat the seed as a random factor. With one run a system they are sacreBLEU's, and cover the test set alone.
/// A test set of fewer than 20 non-blank lines gets neither.
/// A dagger marks a system that was chosen or tuned on its test set.
/// The table is printed at the end of a run. The result has the parts `markdown`, `csv`, `latex` and `json`.
#[derive(Deserialize, JsonSchema)]
pub struct Compare {
    /// The translations: a reference that gathers axes, as in `output@bt=*@seed=*`, or a mapping of labels
    /// to references. Each gathered axis is a column, except `seed`, which is averaged over.
    systems: Gathered<Text>,
    /// The reference, or a list of several. If it gathers an axis, each run takes the one with its own
    /// value, so each seed can have its own split. Systems are tested only against others with the same references.
    reference: Gathered<Text>,
    /// The system to test against: a label, an axis value, or `AXIS=VALUE`, several being joined by `@`.
    /// The first system if unset.
    baseline: Option<String>,
    /// Which metrics to compute.
    #[serde(default = "MetricName::list_defaults")]
    #[schemars(length(min = 1))]
    metrics: Vec<MetricName>,
    #[serde(flatten)]
    segment_scores: SegmentScores,
    /// A gathered axis to lay out as columns, such as test sets or languages; `system` stands for the labels.
    /// Each column has its own baseline and best score, unless its systems differ in nothing else.
    column_axis: Option<String>,
    /// Also score by sentence length, in groups that end at these numbers of words:
    /// `[10, 20]` gives 1-10, 11-20 and 21+.
    #[serde(default)]
    #[schemars(inner(range(min = 1)))]
    length_groups: Vec<u32>,
    /// The source, matched like `reference`. Lengths are counted on it, or on the first reference if it is unset.
    source: Option<Gathered<Text>>,
    /// How many bootstrap samples give the intervals and the first p-value; 0 for none.
    #[serde(default = "get_default_sample_count")]
    #[schemars(range(max = 100_000))]
    bootstrap_samples: u32,
    /// How many trials of approximate randomisation give the second p-value; 0 for none.
    #[serde(default = "get_default_trial_count")]
    #[schemars(range(max = 100_000))]
    randomisation_trials: u32,
    /// The seed of the resampling.
    #[serde(default = "get_default_seed")]
    seed: u64,
    #[serde(flatten)]
    seed_axes: SeedAxes,
    #[serde(flatten)]
    scoring: Scoring,
}

fn get_default_sample_count() -> u32 {
    comparison::DEFAULT_BOOTSTRAP_SAMPLES
}

fn get_default_trial_count() -> u32 {
    comparison::DEFAULT_RANDOMISATION_TRIALS
}

fn get_default_seed() -> u64 {
    comparison::DEFAULT_SEED
}

/// The inputs of one run.
struct RunInputs<'a> {
    output: &'a Member<Text>,
    /// An index into [`TestSetInputs::splits`].
    split_index: usize,
    source: Option<&'a Input<Text>>,
    /// One input for each column of `segment_scores`.
    segment_scores: Vec<&'a Input<Scores>>,
}

/// The inputs of systems whose references differ at most by seed.
#[derive(Default)]
struct TestSetInputs<'a> {
    systems: Vec<(&'a System<'a>, Vec<RunInputs<'a>>)>,
    baseline_index: usize,
    /// Each distinct list of references, as indices into `reference`.
    splits: IndexSet<Vec<usize>>,
}

/// One run of a table: a translation and the texts that belong with it, each by its name in the graph.
pub struct Pairing {
    /// An index into [`Comparison::rows`].
    pub row_index: usize,
    pub output: String,
    pub references: Vec<String>,
    pub source: Option<String>,
    /// The baseline's first translation of the same references.
    pub baseline: Option<String>,
}

/// The pairings of a `compare` stage with these `fields`; empty if the fields are invalid.
pub fn pairings(fields: &serde_json::Value) -> Vec<Pairing> {
    let list_pairings = || {
        let stage = Compare::deserialize(fields).ok()?;
        let systems = Systems::new(&stage.systems, &stage.seed_axes).ok()?;
        let (mut pairings, mut row_index) = (Vec::new(), 0);
        let get_name = |input: &Input<Text>| input.get_name().to_owned();
        for test_set in stage.group_test_sets(&systems).ok()? {
            let baseline_runs = &test_set.systems[test_set.baseline_index].1;
            for (_, runs) in &test_set.systems {
                pairings.extend(runs.iter().map(|run| {
                    Pairing {
                        row_index,
                        output: get_name(&run.output.input),
                        references: stage.iter_references(&test_set, run).map(get_name).collect(),
                        source: run.source.map(get_name),
                        baseline: (baseline_runs.iter())
                            .find(|baseline| baseline.split_index == run.split_index)
                            .map(|baseline| get_name(&baseline.output.input)),
                    }
                }));
                row_index += 1;
            }
        }
        Some(pairings)
    };
    list_pairings().unwrap_or_default()
}

impl Compare {
    fn group_test_sets<'a>(
        &'a self,
        systems: &'a Systems,
    ) -> Result<Vec<TestSetInputs<'a>>, ValidationError> {
        let mut systems_by_reference: IndexMap<_, Vec<&System>> = IndexMap::new();
        for system in &systems.rows {
            let indices = systems.find_matches(system.runs[0], "reference", &self.reference)?;
            let key =
                indices.iter().map(|&index| system.identify_reference(&self.reference[index]));
            systems_by_reference.entry(key.collect_vec()).or_default().push(system);
        }
        let column_index = self.find_column_axis(systems)?;
        let groups = systems_by_reference.into_values();
        let groups = groups.flat_map(|group| split_by_column(group, column_index));
        let build_test_set = |group: Vec<&'a System>| {
            let mut test_set = TestSetInputs::default();
            for system in group {
                let runs = system.runs.iter();
                let runs = runs.map(|run| self.match_run(systems, run, &mut test_set.splits));
                test_set.systems.push((system, runs.try_collect()?));
            }
            test_set.baseline_index = self.find_baseline(&test_set)?;
            Ok(test_set)
        };
        groups.map(build_test_set).collect()
    }

    fn find_column_axis(&self, systems: &Systems) -> Result<Option<usize>, ValidationError> {
        self.column_axis.as_ref().map(|axis| systems.find_column("column_axis", axis)).transpose()
    }

    fn iter_references(
        &self,
        test_set: &TestSetInputs,
        run: &RunInputs,
    ) -> impl Iterator<Item = &Input<Text>> {
        test_set.splits[run.split_index].iter().map(|&index| &self.reference[index].input)
    }

    /// For each row of the table, the parameters by which a stage upstream selected on its references.
    fn list_selecting_parameters(&self, test_sets: &[TestSetInputs]) -> Vec<Vec<String>> {
        let mut rows = Vec::new();
        for test_set in test_sets {
            for (_, runs) in &test_set.systems {
                let selections = runs.iter().flat_map(|run| {
                    SelectionData::list_upstream(&run.output.input).into_iter().filter(|data| {
                        self.iter_references(test_set, run).any(|text| data.overlaps(text))
                    })
                });
                rows.push(selections.map(|data| data.parameter).sorted().dedup().collect());
            }
        }
        rows
    }

    /// Finds the references and the source of `output`, and adds the references to `splits`.
    fn match_run<'a>(
        &'a self,
        systems: &Systems,
        output: &'a Member<Text>,
        splits: &mut IndexSet<Vec<usize>>,
    ) -> Result<RunInputs<'a>, ValidationError> {
        let reference_indices = systems.find_matches(output, "reference", &self.reference)?;
        for &index in &reference_indices {
            ValidationError::check_aligned(
                "reference",
                &output.input,
                &self.reference[index].input,
            )?;
        }
        let source = self.source.as_ref().map(|sources| {
            let source = &sources[systems.find_unique_match(output, "source", sources)?].input;
            ValidationError::check_aligned("source", &output.input, source).map(|()| source)
        });
        Ok(RunInputs {
            output,
            split_index: splits.insert_full(reference_indices).0,
            source: source.transpose()?,
            segment_scores: self.segment_scores.find_inputs(systems, output)?,
        })
    }

    fn find_baseline(&self, test_set: &TestSetInputs) -> Result<usize, ValidationError> {
        let Some(name) = &self.baseline else {
            return Ok(0);
        };
        let systems = || test_set.systems.iter().map(|(system, _)| system);
        systems().position(|system| system.matches_baseline(name)).ok_or_else(|| {
            let names = systems().map(|system| format!("`{}`", name_of(&system.labels))).join("; ");
            ValidationError::new("baseline", format!("`{name}` is none of the systems {names}"))
                .with_help("give a label, an axis value or `AXIS=VALUE`, and keep that system under `--only`")
        })
    }

    fn list_length_group_names(&self) -> Vec<String> {
        let starts =
            std::iter::once(1).chain(self.length_groups.iter().map(|&end| u64::from(end) + 1));
        let bounded = starts.zip(&self.length_groups).map(|(start, end)| format!("{start}-{end}"));
        bounded
            .chain(self.length_groups.last().map(|&end| format!("{}+", u64::from(end) + 1)))
            .collect()
    }

    /// The length group of each line of `source`, or of `reference` if there is no source.
    fn assign_length_groups(
        &self,
        source: Option<&Input<Text>>,
        reference: &Segments,
    ) -> Result<Vec<usize>> {
        if self.length_groups.is_empty() {
            return Ok(Vec::new());
        }
        let source = source.map(read_segments).transpose()?;
        let text = source.as_ref().unwrap_or(reference);
        text.check_line_count(reference)?;
        let find_group =
            |word_count| self.length_groups.partition_point(|&end| (end as usize) < word_count);
        Ok(text.iter_lines().map(count_words).map(find_group).collect())
    }

    /// Scores one test set, with the tokenisation that its references call for.
    fn add_test_set(
        &self,
        inputs: &TestSetInputs,
        comparison: &mut Comparison,
        cx: &Context,
    ) -> Result<()> {
        let read_split = |indices: &Vec<usize>| -> Result<Vec<Segments>> {
            indices.iter().map(|&index| read_segments(&self.reference[index].input)).collect()
        };
        let splits: Vec<_> = inputs.splits.iter().map(read_split).try_collect()?;
        let mut scorer = self.scoring.build_scorer(&self.metrics, splits.iter().flatten(), cx)?;
        for (index, name) in self.segment_scores.iter_names().enumerate() {
            let mut max_magnitude = 0.0;
            for run in inputs.systems.iter().flat_map(|(_, runs)| runs) {
                let scores = read_scores(run.segment_scores[index])?;
                max_magnitude = scores.into_iter().map(f64::abs).fold(max_magnitude, f64::max);
            }
            scorer.add_segment_scores(name, max_magnitude);
        }
        let splits: Vec<_> =
            splits.into_iter().map(|texts| scorer.prepare_references(texts)).try_collect()?;

        let score_run = |system: &System, run: &RunInputs| -> Result<Run> {
            cx.check_stop()?;
            let references = &splits[run.split_index];
            let mut statistics =
                scorer.compute_statistics(&read_segments(&run.output.input)?, references)?;
            for (index, input) in run.segment_scores.iter().enumerate() {
                let scores = read_scores(input)?;
                check_score_count(input, &scores, statistics.get_line_count())?;
                scorer.set_segment_scores(&mut statistics, index, &scores)?;
            }
            Ok(Run {
                seed: system.get_seed(run.output),
                split_index: run.split_index,
                statistics,
                length_group_indices: self
                    .assign_length_groups(run.source, &references.get_texts()[0])?,
            })
        };
        let systems = inputs.systems.iter().map(|(system, runs)| {
            let runs = runs.iter().map(|run| score_run(system, run)).collect::<Result<_>>()?;
            Ok(SystemRuns { labels: system.labels.clone(), runs })
        });
        let test_set = TestSet {
            systems: systems.collect::<Result<_>>()?,
            baseline_index: inputs.baseline_index,
            reference_count: inputs.splits[0].len(),
            splits: splits.iter().map(|references| &references.get_texts()[0]).collect(),
        };
        let Self { bootstrap_samples, randomisation_trials, seed, .. } = *self;
        comparison.add_test_set(
            &scorer,
            &test_set,
            Sampling { bootstrap_samples, randomisation_trials, seed },
        );
        Ok(())
    }
}

/// Splits systems that share their references by their value in the label column `column_index`.
/// If that leaves nothing to compare within any column, they stay together.
fn split_by_column<'a>(
    systems: Vec<&'a System<'a>>,
    column_index: Option<usize>,
) -> Vec<Vec<&'a System<'a>>> {
    let mut groups: IndexMap<_, Vec<&System>> = IndexMap::new();
    for &system in &systems {
        groups.entry(column_index.map(|index| &system.labels[index])).or_default().push(system);
    }
    if groups.len() == systems.len() { vec![systems] } else { groups.into_values().collect() }
}

impl Stage for Compare {
    const KIND: &str = "compare";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::Comparison);

    fn get_output_schema(&self) -> OutputSchema {
        table::build_output_schema()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.scoring.validate()?;
        if !self.length_groups.is_sorted_by(|a, b| a < b) {
            return Err(ValidationError::new(
                "length_groups",
                "the ends of the groups must increase, as in `[10, 20]`",
            ));
        }
        let systems = Systems::new(&self.systems, &self.seed_axes)?;
        self.segment_scores.validate(&systems, &self.metrics)?;
        self.group_test_sets(&systems).map(drop)
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        SeedAxes::list_implied_defaults(&self.systems)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        let sources = self.source.as_deref().unwrap_or_default();
        for (field, members) in
            [("systems", &*self.systems), ("reference", &*self.reference), ("source", sources)]
        {
            declare_tags(field, members.iter().map(|member| &member.input), dependencies);
        }
        // The table shows these, and they come from the graph rather than from any input's content.
        let systems = Systems::new(&self.systems, &self.seed_axes)?;
        let parameters = self.list_selecting_parameters(&self.group_test_sets(&systems)?);
        if parameters.iter().any(|row| !row.is_empty()) {
            dependencies.add_value("selected_by", serde_json::to_string(&parameters)?);
        }
        self.scoring.declare_dependencies(&self.metrics, dependencies)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let systems = Systems::new(&self.systems, &self.seed_axes)?;
        let mut comparison =
            Comparison::new(systems.columns.clone(), self.list_length_group_names());
        comparison.column_axis_index = self.find_column_axis(&systems)?;
        let test_sets = self.group_test_sets(&systems)?;
        for test_set in &test_sets {
            self.add_test_set(test_set, &mut comparison, cx)?;
        }
        let parameters = self.list_selecting_parameters(&test_sets);
        for (row, parameters) in comparison.rows.iter_mut().zip(parameters) {
            row.selected_by = parameters;
            for estimate in &mut row.scores {
                estimate.is_lower_better = estimate.metric == MetricName::SegmentScores
                    && self.segment_scores.is_lower_better(&estimate.name);
            }
        }
        comparison.update_version();

        for (index, estimate) in comparison.rows[0].scores.iter().enumerate() {
            let scores =
                comparison.rows.iter().map(|row| (name_of(&row.labels), row.scores[index].score));
            cx.record_metric(&estimate.get_key(), scores.collect::<IndexMap<_, _>>());
        }
        let tables = comparison.tables(2);
        cx.set_summary(table::format_tables(&tables, Table::format_text).trim_end());
        table::write_outputs(cx, &tables, &comparison.build_records(), &comparison)
    }
}
