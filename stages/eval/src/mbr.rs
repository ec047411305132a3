//! The `mbr` stage: minimum Bayes risk decoding over a stored n-best list.
//! It runs no translation model, so one set of samples serves a grid of metrics.

use std::fs;
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_metrics::{MetricName, Scorer, Segments, Settings, Tokenization};
use torna_nbest::{self as nbest, Entry};
use torna_neural::comet::{CometFiles, CometScorer, DEFAULT_MODEL};
use torna_neural::device::{Precision, USE_THE_CPU, run_on_stage_device};
use torna_neural::lines::{LineCounter, RangeReader};
use torna_neural::model_source::{Network, get_default_revision};
use torna_stage::{
    Artifact, CompletedShards, Context, ExternalDependencies, Input, OutputSchema, ReportSection,
    ResourceClass, SpecPath, Stage, Type, ValidationError, artifact,
};
use torna_text::{Reader, Writer, count_lines, split_tag};

use crate::scoring::Scoring;

const SHARD_SIZE: usize = 256;
const COMET_SHARD_SIZE: usize = 16;
/// The name of the shards, with the version of their format: one [`Selection`] a line, as JSON.
const SHARD_NAME: &str = "selections-v1";
/// `tokenize: auto` reads the first hypothesis of this many lines.
const SCRIPT_SAMPLE_SIZE: usize = 1000;
/// Expected scores this close differ by rounding alone, and the earlier hypothesis wins.
const TIE_TOLERANCE: f64 = 1e-9;

/// Pick each line's hypothesis that agrees most with the others (minimum Bayes risk decoding).
///
/// Each hypothesis gets its mean sentence score against all of the line's hypotheses, itself and repeats
/// included. The highest mean wins, and the earliest of equals. The part `scores` holds the winning means.
/// It reports `changed`: the lines where the winner is not the first hypothesis.
#[derive(Deserialize, JsonSchema)]
pub struct Mbr {
    /// An n-best list, as from `translate` with `sampling` and a `beam` of 32 or more.
    input: Input<Hypotheses>,
    /// The sentence score: chrF or BLEU as sacreBLEU computes them, or COMET.
    #[serde(default)]
    metric: UtilityMetric,
    /// How BLEU splits text into words, as in `score`. `auto` reads the hypotheses' script.
    #[serde(default)]
    tokenize: Tokenization,
    /// A SentencePiece `.model` file, which turns BLEU into spBLEU.
    spm_model: Option<Input<artifact::Any>>,
    /// The longest word n-grams of chrF; 2 gives chrF++.
    #[serde(default)]
    #[schemars(range(max = 20))]
    chrf_word_order: u8,
    /// For COMET, the text that was translated.
    source: Option<Input<artifact::Text>>,
    /// For COMET, a model as in `comet`, by default `Unbabel/wmt22-comet-da`. One that reads no reference picks
    /// the hypothesis that it scores highest.
    model: Option<SpecPath>,
    /// The branch, tag or commit of a model on Hugging Face.
    #[serde(default = "get_default_revision")]
    #[schemars(extend("x-unkeyed" = true))]
    revision: String,
    /// For COMET, the format of matrix products.
    #[serde(default)]
    precision: Precision,
}

/// An n-best list, rescored or not.
enum Hypotheses {}

impl Artifact for Hypotheses {
    const ACCEPTS: &[Type] = &[Type::Nbest, Type::Rescored];
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum UtilityMetric {
    #[default]
    Chrf,
    Bleu,
    Comet,
}

/// The winner of one line. A line with no hypothesis has the default.
#[derive(Default, Serialize, Deserialize)]
struct Selection {
    text: String,
    expected_score: f64,
    index: usize,
    hypothesis_count: usize,
    /// Whether COMET read only the start of one of its texts.
    #[serde(default)]
    is_truncated: bool,
}

impl Selection {
    fn new(entry: Entry, expected_scores: &[f64]) -> Self {
        let max_score = expected_scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let index = expected_scores.iter().position(|&score| score >= max_score - TIE_TOLERANCE);
        index.map_or_default(|index| Self {
            text: entry.hypotheses[index].text.clone(),
            expected_score: expected_scores[index],
            index,
            hypothesis_count: entry.hypotheses.len(),
            is_truncated: false,
        })
    }
}

impl Mbr {
    /// `None` for COMET.
    fn get_metric_name(&self) -> Option<MetricName> {
        match self.metric {
            UtilityMetric::Chrf => Some(MetricName::Chrf),
            UtilityMetric::Bleu => Some(MetricName::Bleu),
            UtilityMetric::Comet => None,
        }
    }

    fn get_scoring(&self) -> Scoring {
        let Self { tokenize, chrf_word_order, .. } = *self;
        let settings =
            Settings { tokenize, chrf_word_order, effective_order: true, ..Settings::default() };
        Scoring { settings, spm_model: self.spm_model.clone() }
    }

    fn build_scorer(&self, cx: &Context) -> Result<Scorer> {
        let mut sample = Segments::new(self.input.get_name());
        if matches!(self.metric, UtilityMetric::Bleu) || self.chrf_word_order > 0 {
            for entry in nbest::read(self.input.get_path())?.take(SCRIPT_SAMPLE_SIZE) {
                entry?.hypotheses.first().inspect(|hypothesis| sample.push(&hypothesis.text));
            }
        }
        self.get_scoring().build_scorer(self.get_metric_name().as_slice(), [&sample], cx)
    }

    fn select_by_overlap(&self, scorer: &Scorer, entries: Vec<Entry>) -> Result<Vec<Selection>> {
        let hypotheses = entries.iter().flat_map(|entry| &entry.hypotheses);
        let texts = Segments::from_lines(
            &format!("`{}`", self.input.get_name()),
            hypotheses.map(|hypothesis| &hypothesis.text),
        );
        let counts = entries.iter().map(|entry| entry.hypotheses.len()).collect_vec();
        let expected_scores = scorer.compute_expected_scores(&texts, &counts)?;
        Ok(entries
            .into_iter()
            .zip(expected_scores)
            .map(|(entry, scores)| Selection::new(entry, &scores))
            .collect())
    }

    fn locate_comet_files(&self, network: Network) -> Result<CometFiles> {
        CometFiles::locate(self.model.as_ref(), DEFAULT_MODEL, &self.revision, network, |_| Ok(()))
    }

    fn select_by_comet(&self, cx: &Context, source: &Input<artifact::Text>) -> Result<()> {
        let (line_count, source_count) =
            (count_lines(self.input.get_path())?, count_lines(source.get_path())?);
        ensure!(
            line_count == source_count,
            "`input` has {line_count} lines, but `source` has {source_count}"
        );
        let mut sources = RangeReader::new(Reader::open(source.get_path())?.lines());
        run_on_stage_device(cx, self.precision, USE_THE_CPU, |compute| {
            let scorer = CometScorer::load(&self.locate_comet_files(Network::Forbidden)?, compute)?;
            self.select_in_shards(cx, COMET_SHARD_SIZE, |items, entries| {
                let select = |(entry, line): (Entry, String)| {
                    let hypotheses = entry
                        .hypotheses
                        .iter()
                        .map(|hypothesis| &hypothesis.text[..])
                        .collect_vec();
                    let text = split_tag(&line, &source.get_schema().tags).1;
                    let (scores, is_truncated) =
                        scorer.compute_expected_scores(text, &hypotheses)?;
                    Ok(Selection { is_truncated, ..Selection::new(entry, &scores) })
                };
                entries.into_iter().zip(sources.take(items)?).map(select).collect()
            })
        })
    }

    fn select_in_shards(
        &self,
        cx: &Context,
        shard_size: usize,
        mut select: impl FnMut(&Range<usize>, Vec<Entry>) -> Result<Vec<Selection>>,
    ) -> Result<()> {
        let line_count = count_lines(self.input.get_path())? as usize;
        let mut entries = RangeReader::new(nbest::read(self.input.get_path())?);
        let shards = cx.plan_shards(SHARD_NAME, line_count, shard_size, "lines").run(|shard| {
            let mut bytes = Vec::new();
            for selection in select(&shard.items, entries.take(&shard.items)?)? {
                writeln!(bytes, "{}", serde_json::to_string(&selection)?)?;
            }
            Ok(bytes)
        })?;
        write_results(cx, &shards)
    }
}

fn write_results(cx: &Context, shards: &CompletedShards) -> Result<()> {
    let mut texts = Writer::create(cx.get_output_path())?;
    let mut scores = Writer::create(cx.get_part_path("scores"))?;
    let (mut changed_count, mut max_hypothesis_count) = (0u64, 0);
    let (mut truncated_lines, mut line_index) = (LineCounter::default(), 0);
    for path in &shards.paths {
        for line in fs::read_to_string(path)?.lines() {
            let selection: Selection = serde_json::from_str(line)?;
            texts.write_line(&selection.text)?;
            scores.write_line(&format!("{:.4}", selection.expected_score))?;
            if selection.is_truncated {
                truncated_lines.add(line_index);
            }
            line_index += 1;
            changed_count += u64::from(selection.index > 0);
            max_hypothesis_count = max_hypothesis_count.max(selection.hypothesis_count);
        }
    }
    if max_hypothesis_count == 1 {
        cx.record_warning(
            "no line of `input` has more than one hypothesis, so there was nothing to choose from; raise `beam` in the stage that made it",
        );
    }
    truncated_lines
        .format_message("longer than COMET reads, and scored in part")
        .inspect(|message| cx.record_warning(message));
    scores.finish()?;
    cx.record_metric("lines", texts.finish()?);
    cx.record_metric("changed", changed_count);
    Ok(())
}

impl Stage for Mbr {
    const KIND: &str = "mbr";
    const VERSION: u32 = 1;
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Heavy;
    const SHARDED: bool = true;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Reranking { nbest_field: "input" });

    fn get_output_schema(&self) -> OutputSchema {
        let scores = OutputSchema::file(Type::Scores);
        OutputSchema::text().with_rows_of(&self.input).with_part("scores", scores)
    }

    fn get_resource_class(&self) -> ResourceClass {
        if self.metric == UtilityMetric::Comet {
            ResourceClass::Neural
        } else {
            Self::RESOURCE_CLASS
        }
    }

    fn validate(&self) -> Result<(), ValidationError> {
        match (self.metric == UtilityMetric::Comet, &self.source) {
            (true, Some(source)) => ValidationError::check_aligned("source", &self.input, source),
            (true, None) => Err(ValidationError::new("metric", "COMET reads the source text")
                .with_help("set `source` to the text that was translated")),
            (false, None) if self.model.is_none() => self.get_scoring().validate(),
            (false, _) => {
                Err(ValidationError::new("metric", "only COMET reads `source` and `model`")
                    .with_help("set `metric: comet`, or leave them out"))
            }
        }
    }

    fn fetch_dependencies(&self) -> Result<()> {
        self.source.iter().try_for_each(|_| self.locate_comet_files(Network::Allowed).map(drop))
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        let Some(source) = &self.source else {
            return self
                .get_scoring()
                .declare_dependencies(self.get_metric_name().as_slice(), dependencies);
        };
        dependencies.add_tags("source", source);
        self.locate_comet_files(Network::Forbidden)?.declare_dependencies(dependencies)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        if let Some(source) = &self.source {
            return self.select_by_comet(cx, source);
        }
        let scorer = self.build_scorer(cx)?;
        self.select_in_shards(cx, SHARD_SIZE, |_, entries| self.select_by_overlap(&scorer, entries))
    }
}
