//! The `analyze` stage: how much a system copies its source, which characters it never writes,
//! and how long its training, reference and output lines are.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_metrics::{Segments, intern_tokens};
use torna_stage::artifact::{self, Corpus, Text};
use torna_stage::{
    Context, ExternalDependencies, Gathered, Input, Member, OutputSchema, ReportSection, Stage,
    ValidationError,
};
use torna_text::segment::{count_words, split_words};
use torna_text::{Reader, split_tag};
use torna_tokenizer::Vocab;
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::analysis::{
    Analysis, CopyingMetrics, Distribution, FORMAT_VERSION, Lengths, MAX_LENGTH, MissingCharacter,
    SystemAnalysis,
};
use crate::scoring::{declare_tags, read_segments};
use crate::systems::{SeedAxes, System, Systems, name_of};
use crate::table;

/// Edit distance is quadratic, so only this many tokens of a line are compared.
const MAX_COMPARED_TOKENS: usize = 2000;

/// Measure copying of the source, missing characters and line lengths.
///
/// Copying is measured by the Jaccard similarity and normalised edit distance between source and output, beside
/// the same between source and reference. Seeds are pooled. `source`, `reference`, `vocab` and `train` may gather
/// axes: each run takes the one with its own values. The result has the parts `markdown`, `csv`, `latex`
/// and `json`, and `torna report` draws its distributions.
#[derive(Deserialize, JsonSchema)]
pub struct Analyze {
    /// The translations: a reference, which may gather axes, or a mapping of labels to references.
    systems: Gathered<Text>,
    /// The text that was translated.
    source: Gathered<Text>,
    /// Its reference.
    reference: Gathered<Text>,
    /// The vocabulary whose subwords are compared. Whole words are compared if it is unset.
    vocab: Option<Gathered<artifact::Vocab>>,
    /// The training data, for its lengths and its character counts. Of a parallel corpus, the target side is read.
    train: Option<Gathered<Corpus>>,
    #[serde(flatten)]
    seed_axes: SeedAxes,
}

/// The inputs of one run, as indices into the fields of [`Analyze`].
struct RunInputs {
    source: usize,
    reference: usize,
    vocab: Option<usize>,
    train: Option<usize>,
}

impl Analyze {
    fn match_run(
        &self,
        systems: &Systems,
        run: &Member<Text>,
    ) -> Result<RunInputs, ValidationError> {
        let find_aligned = |field, members: &[Member<Text>]| {
            let index = systems.find_unique_match(run, field, members)?;
            ValidationError::check_aligned(field, &run.input, &members[index].input).map(|()| index)
        };
        let vocab = self.vocab.as_ref().map(|vocab| systems.find_unique_match(run, "vocab", vocab));
        let train = self.train.as_ref().map(|train| systems.find_unique_match(run, "train", train));
        Ok(RunInputs {
            source: find_aligned("source", &self.source)?,
            reference: find_aligned("reference", &self.reference)?,
            vocab: vocab.transpose()?,
            train: train.transpose()?,
        })
    }

    /// Pools the runs of `system`. An input that several runs share is counted once.
    /// `training_cache` holds the counts of each member of `train` that has been read.
    fn analyze_system(
        &self,
        systems: &Systems,
        system: &System,
        training_cache: &mut HashMap<usize, TextCounts>,
        cx: &Context,
    ) -> Result<SystemAnalysis> {
        let (mut output_counts, mut reference_counts) = (TextCounts::new(), TextCounts::new());
        let (mut output_similarities, mut reference_similarities) = (Vec::new(), Vec::new());
        let mut training_counts = self.train.as_ref().map(|_| TextCounts::new());
        let (mut seen_pairs, mut seen_references, mut seen_corpora) =
            <(HashSet<_>, HashSet<_>, HashSet<_>)>::default();
        for run in &system.runs {
            cx.check_stop()?;
            let inputs = self.match_run(systems, run)?;
            let source = read_nfc(&self.source[inputs.source].input)?;
            let reference = read_nfc(&self.reference[inputs.reference].input)?;
            let output = read_nfc(&run.input)?;
            source.check_line_count(&reference)?;
            source.check_line_count(&output)?;
            ensure!(
                source.get_line_count() > 0,
                "{} has no lines, so there is nothing to analyse",
                source.get_name()
            );
            let vocab = self.vocab.as_ref().zip(inputs.vocab);
            let vocab = vocab
                .map(|(members, index)| Vocab::load(members[index].input.get_path()))
                .transpose()?;

            output.iter_lines().for_each(|line| output_counts.add_line(line));
            output_similarities.extend(compare_lines(&source, &output, vocab.as_ref()));
            if seen_references.insert(inputs.reference) {
                reference.iter_lines().for_each(|line| reference_counts.add_line(line));
            }
            if seen_pairs.insert((inputs.source, inputs.reference, inputs.vocab)) {
                reference_similarities.extend(compare_lines(&source, &reference, vocab.as_ref()));
            }
            if let (Some(counts), Some(members), Some(index)) =
                (&mut training_counts, &self.train, inputs.train)
                && seen_corpora.insert(index)
            {
                counts.merge(match training_cache.entry(index) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert(TextCounts::read_target_side(&members[index].input, cx)?)
                    }
                });
            }
        }
        Ok(SystemAnalysis {
            labels: system.labels.clone(),
            output: summarize_similarities(&output_similarities),
            reference: summarize_similarities(&reference_similarities),
            missing: find_missing_characters(
                &output_counts,
                &reference_counts,
                training_counts.as_ref(),
            ),
            lengths: Lengths {
                training: training_counts.map(|counts| counts.lengths),
                reference: reference_counts.lengths,
                output: output_counts.lengths,
            },
        })
    }
}

impl Stage for Analyze {
    const KIND: &str = "analyze";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::Analysis);

    fn get_output_schema(&self) -> OutputSchema {
        table::build_output_schema()
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let systems = Systems::new(&self.systems, &self.seed_axes)?;
        self.systems.iter().try_for_each(|run| self.match_run(&systems, run).map(drop))
    }

    fn list_implied_defaults(&self) -> Vec<(&'static str, serde_json::Value)> {
        SeedAxes::list_implied_defaults(&self.systems)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        for (field, members) in
            [("systems", &self.systems), ("source", &self.source), ("reference", &self.reference)]
        {
            declare_tags(field, members.iter().map(|member| &member.input), dependencies);
        }
        let corpora = self.train.as_deref().unwrap_or_default();
        declare_tags("train", corpora.iter().map(|member| &member.input), dependencies);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let systems = Systems::new(&self.systems, &self.seed_axes)?;
        let mut training_cache = HashMap::default();
        let rows = systems
            .rows
            .iter()
            .map(|system| self.analyze_system(&systems, system, &mut training_cache, cx));
        let rows = rows.collect::<Result<_>>()?;

        let units = if self.vocab.is_some() { "subwords" } else { "words" }.into();
        let analysis = Analysis { version: FORMAT_VERSION, columns: systems.columns, units, rows };
        let collect_by_system = |get_value: fn(&SystemAnalysis) -> f64| -> IndexMap<_, _> {
            analysis.rows.iter().map(|row| (name_of(&row.labels), get_value(row))).collect()
        };
        cx.record_metric("jaccard", collect_by_system(|row| row.output.jaccard.mean));
        cx.record_metric("edit_distance", collect_by_system(|row| row.output.edit_distance.mean));
        let tables = analysis.tables();
        cx.set_summary(tables[0].format_text().trim_end());
        table::write_outputs(cx, &tables, &analysis.build_records(), &analysis)
    }
}

fn read_nfc(text: &Input<Text>) -> Result<Segments> {
    let segments = read_segments(text)?;
    Ok(Segments::from_lines(
        segments.get_name(),
        segments.iter_lines().map(|line| line.nfc().collect::<String>()),
    ))
}

fn find_missing_characters(
    output: &TextCounts,
    reference: &TextCounts,
    training: Option<&TextCounts>,
) -> Vec<MissingCharacter> {
    let absent = reference
        .characters
        .iter()
        .filter(|(c, _)| !c.is_whitespace() && !output.characters.contains_key(c));
    let training_size = training.map(|counts| counts.characters.values().sum::<u64>().max(1));
    let mut missing: Vec<_> = absent
        .map(|(&character, &in_reference)| {
            let in_training =
                training.map(|counts| counts.characters.get(&character).copied().unwrap_or(0));
            let training_share =
                in_training.zip(training_size).map(|(count, size)| count as f64 / size as f64);
            MissingCharacter { character, in_reference, in_training, training_share }
        })
        .collect();
    missing.sort_by_key(|entry| (Reverse(entry.in_reference), entry.character));
    missing
}

/// The similarity of one line to its source.
struct LineSimilarity {
    jaccard: f64,
    edit_distance: f64,
    is_identical: bool,
}

fn compare_lines(source: &Segments, text: &Segments, vocab: Option<&Vocab>) -> Vec<LineSimilarity> {
    let compare_line = |line_index| {
        let pair = [source, text].map(|text| text.get_line(line_index));
        let mut tokens = match vocab {
            Some(vocab) => pair.iter().map(|line| vocab.encode(line)).collect(),
            None => intern_tokens(pair.into_iter().map(split_words)),
        };
        tokens.iter_mut().for_each(|line| line.truncate(MAX_COMPARED_TOKENS));
        let (max_length, is_identical) = (tokens[0].len().max(tokens[1].len()), pair[0] == pair[1]);
        if max_length == 0 {
            return LineSimilarity { jaccard: 1.0, edit_distance: 0.0, is_identical };
        }
        let [source_set, text_set] = [0, 1].map(|side| tokens[side].iter().collect::<HashSet<_>>());
        LineSimilarity {
            jaccard: source_set.intersection(&text_set).count() as f64
                / source_set.union(&text_set).count() as f64,
            edit_distance: strsim::generic_levenshtein(&tokens[0], &tokens[1]) as f64
                / max_length as f64,
            is_identical,
        }
    };
    (0..source.get_line_count()).into_par_iter().map(compare_line).collect()
}

fn summarize_similarities(lines: &[LineSimilarity]) -> CopyingMetrics {
    let (jaccard, edit_distance): (Vec<f64>, Vec<f64>) =
        lines.iter().map(|line| (line.jaccard, line.edit_distance)).unzip();
    CopyingMetrics {
        jaccard: Distribution::from_values(&jaccard),
        edit_distance: Distribution::from_values(&edit_distance),
        identical: lines.iter().filter(|line| line.is_identical).count() as f64
            / lines.len() as f64,
    }
}

/// The frequency of each character of a text, in NFC, and of each line length in words.
struct TextCounts {
    characters: HashMap<char, u64>,
    lengths: Vec<u64>,
}

impl TextCounts {
    fn new() -> Self {
        Self { characters: HashMap::default(), lengths: vec![0; MAX_LENGTH + 1] }
    }

    /// Streams the last side of `corpus`, without its tags.
    fn read_target_side(corpus: &Input<Corpus>, cx: &Context) -> Result<Self> {
        let mut sides = corpus.get_side_paths().into_iter().zip(corpus.get_side_tags());
        let (path, tags) = sides.next_back().expect("a corpus has a side");
        let (mut counts, mut reader) = (Self::new(), Reader::open(path)?);
        while let Some(block) = reader.next_block()? {
            cx.check_stop()?;
            block.lines().for_each(|line| counts.add_line(split_tag(line, tags).1));
        }
        Ok(counts)
    }

    fn add_line(&mut self, line: &str) {
        self.lengths[count_words(line).min(MAX_LENGTH)] += 1;
        let add_character = |c| *self.characters.entry(c).or_default() += 1;
        if is_nfc(line) {
            line.chars().for_each(add_character)
        } else {
            line.nfc().for_each(add_character)
        }
    }

    fn merge(&mut self, other: &Self) {
        for (&character, count) in &other.characters {
            *self.characters.entry(character).or_default() += count;
        }
        self.lengths.iter_mut().zip(&other.lengths).for_each(|(total, count)| *total += count);
    }
}
