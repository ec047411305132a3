//! Computes several metrics in one pass, with the tokenisations that suit one test set.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bleu::Bleu;
use crate::chrf::Chrf;
use crate::metric::{Metric, Scratch};
use crate::placeholders::Placeholders;
use crate::script::{WritingSystem, detect_writing_system};
use crate::segment_mean::{self, SegmentMean};
use crate::ter::Ter;
use crate::{Mecab, MetricName, Segments, Settings, Statistics};

/// Totals are 32-bit. This bound leaves room for a bootstrap sample that repeats long lines.
const MAX_TOTAL: u64 = 1 << 30;

struct MetricEntry {
    name: MetricName,
    metric: Box<dyn Metric>,
    /// Its columns in a row of statistics.
    columns: Range<usize>,
}

pub struct Scorer {
    entries: Vec<MetricEntry>,
    column_count: usize,
    /// Tokenises whole texts for BLEU, before lines are counted.
    mecab: Option<Mecab>,
    bleu_lowercase: bool,
    warnings: Vec<String>,
    /// The metrics of [`Self::add_segment_scores`], each with its columns.
    segment_means: Vec<(SegmentMean, Range<usize>)>,
}

/// One metric's result.
#[derive(Serialize, Deserialize)]
pub struct Score {
    pub metric: MetricName,
    pub name: String,
    pub score: f64,
    pub signature: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breakdown: Option<String>,
}

/// The references of one test set, from [`Scorer::prepare_references`].
pub struct References {
    texts: Vec<Segments>,
    /// `texts` as MeCab tokenised them; empty without MeCab.
    mecab_texts: Vec<Segments>,
}

impl References {
    pub fn get_texts(&self) -> &[Segments] {
        &self.texts
    }
}

impl Scorer {
    /// Resolves each `auto` in `settings` from `references`. A repeated entry of `names` is computed once.
    pub fn new<'a>(
        names: &[MetricName],
        settings: &Settings,
        spm_model: Option<&Path>,
        references: impl IntoIterator<Item = &'a Segments>,
    ) -> Result<Self> {
        let lines: Vec<&str> = references.into_iter().flat_map(Segments::iter_lines).collect();
        let writing_system = detect_writing_system(&lines);
        settings.check_spm(spm_model.is_some()).map_err(anyhow::Error::msg)?;
        let settings = &settings.resolve(writing_system, spm_model.is_some());
        let mecab = settings.get_mecab_language(names).map(Mecab::locate).transpose()?;

        let (mut entries, mut column_count) = (Vec::new(), 0);
        for (index, &name) in names.iter().enumerate() {
            if names[..index].contains(&name) {
                continue;
            }
            let metric: Box<dyn Metric> = match name {
                MetricName::Bleu => Box::new(Bleu::new(settings, spm_model, mecab.as_ref())?),
                MetricName::Chrf => Box::new(Chrf::new(settings, settings.chrf_word_order)),
                MetricName::ChrfPlusPlus => Box::new(Chrf::new(settings, 2)),
                MetricName::Ter => Box::new(Ter::new(settings)),
                MetricName::Placeholders => Box::new(Placeholders),
                MetricName::SegmentScores => bail!("`segment_scores` are not computed from text"),
            };
            let columns = column_count..column_count + metric.get_column_count();
            column_count = columns.end;
            entries.push(MetricEntry { name, metric, columns });
        }
        let warnings = entries
            .iter()
            .filter(|_| writing_system != WritingSystem::Spaced)
            .filter_map(|entry| settings.warn_on_unspaced_text(entry.name, writing_system))
            .collect();
        let (bleu_lowercase, segment_means) = (settings.lowercase, Vec::new());
        Ok(Self { entries, column_count, mecab, bleu_lowercase, warnings, segment_means })
    }

    /// Adds the metric `name`: the mean of per-line scores whose absolute values are at most `max_magnitude`.
    pub fn add_segment_scores(&mut self, name: &str, max_magnitude: f64) {
        let metric = SegmentMean::new(name, max_magnitude);
        let columns = self.column_count..self.column_count + metric.get_column_count();
        self.column_count = columns.end;
        self.segment_means.push((metric.clone(), columns.clone()));
        let name = MetricName::SegmentScores;
        self.entries.push(MetricEntry { name, metric: Box::new(metric), columns });
    }

    /// Stores one of `scores` in each row, for the metric that call number `index` of [`Self::add_segment_scores`] added.
    pub fn set_segment_scores(
        &self,
        statistics: &mut Statistics,
        index: usize,
        scores: &[f64],
    ) -> Result<()> {
        let (line_count, max_count) = (scores.len(), segment_mean::MAX_LINE_COUNT);
        ensure!(line_count <= max_count, "{line_count} scores exceed the limit of {max_count}");
        let (metric, columns) = &self.segment_means[index];
        for (row, &score) in statistics.iter_rows_mut().zip(scores) {
            metric.encode_score(score, &mut row[columns.clone()]);
        }
        Ok(())
    }

    /// A message for each metric whose settings do not suit the script of the references.
    pub fn get_warnings(&self) -> &[String] {
        &self.warnings
    }

    pub fn list_metrics(&self) -> impl ExactSizeIterator<Item = MetricName> {
        self.entries.iter().map(|entry| entry.name)
    }

    /// The number of statistics in a row, over all metrics.
    pub fn get_column_count(&self) -> usize {
        self.column_count
    }

    /// Checks that `texts` are aligned, and tokenises them once for all translations if MeCab is used.
    pub fn prepare_references(&self, texts: Vec<Segments>) -> Result<References> {
        texts.iter().try_for_each(|text| texts[0].check_line_count(text))?;
        let mecab_texts =
            texts.iter().filter_map(|text| self.run_mecab(text)).collect::<Result<_>>()?;
        Ok(References { texts, mecab_texts })
    }

    fn run_mecab(&self, text: &Segments) -> Option<Result<Segments>> {
        self.mecab.as_ref().map(|mecab| mecab.tokenize(text, self.bleu_lowercase))
    }

    /// The statistics of a translation, which must have as many lines as `references`.
    pub fn compute_statistics(
        &self,
        hypotheses: &Segments,
        references: &References,
    ) -> Result<Statistics> {
        hypotheses.check_line_count(&references.texts[0])?;
        let name = hypotheses.get_name();
        ensure!(
            hypotheses.get_line_count() > 0,
            "{name} has no lines, so there is nothing to score"
        );
        let statistics = self.compute_nbest_statistics(hypotheses, references, |index| index)?;
        let total: u64 =
            statistics.iter_rows().map(|row| u64::from(*row.iter().max().unwrap_or(&0))).sum();
        ensure!(
            total < MAX_TOTAL,
            "{name} has {total} characters; torna scores at most {MAX_TOTAL}"
        );
        Ok(statistics)
    }

    /// The statistics of each of `hypotheses`, against the line of `references` that `get_line_index` gives for it.
    pub fn compute_nbest_statistics(
        &self,
        hypotheses: &Segments,
        references: &References,
        get_line_index: impl Fn(usize) -> usize + Sync,
    ) -> Result<Statistics> {
        let mecab_hypotheses = self.run_mecab(hypotheses).transpose()?;
        let mut values = vec![0; hypotheses.get_line_count() * self.column_count];
        let rows = values.par_chunks_mut(self.column_count).enumerate().with_min_len(32);
        let create_buffers = || (Scratch::default(), Vec::new());
        rows.for_each_init(create_buffers, |(scratch, reference_lines), (index, row)| {
            for MetricEntry { name, metric, columns } in &self.entries {
                let (hypotheses, reference_texts) = match &mecab_hypotheses {
                    Some(tokenized) if *name == MetricName::Bleu => {
                        (tokenized, &references.mecab_texts)
                    }
                    _ => (hypotheses, &references.texts),
                };
                reference_lines.clear();
                reference_lines.extend(
                    reference_texts.iter().map(|text| text.get_line(get_line_index(index))),
                );
                metric.compute_row(
                    hypotheses.get_line(index),
                    reference_lines,
                    scratch,
                    &mut row[columns.clone()],
                );
            }
        });
        Ok(Statistics::new(self.column_count, values))
    }

    /// Splits `hypotheses` into consecutive groups of `group_sizes` lines, and gives each line's mean score
    /// by the first metric against every line of its group, itself included.
    pub fn compute_expected_scores(
        &self,
        hypotheses: &Segments,
        group_sizes: &[usize],
    ) -> Result<Vec<Vec<f64>>> {
        let mecab_hypotheses = self.run_mecab(hypotheses).transpose()?;
        let mut lines = mecab_hypotheses.as_ref().unwrap_or(hypotheses).iter_lines();
        let groups: Vec<Vec<&str>> =
            group_sizes.iter().map(|&size| lines.by_ref().take(size).collect()).collect();
        let score_group = |group: &Vec<&str>| {
            // Samples repeat, and each distinct line is scored once.
            let (mut distinct_lines, mut index_by_line) = (Vec::new(), HashMap::default());
            let intern_line = |&line| {
                *index_by_line.entry(line).or_insert_with(|| {
                    distinct_lines.push(line);
                    distinct_lines.len() - 1
                })
            };
            let indices: Vec<usize> = group.iter().map(intern_line).collect();
            let scores = self.entries[0].metric.compute_pairwise_scores(&distinct_lines);
            let compute_mean = |&hypothesis: &usize| {
                let row = &scores[hypothesis * distinct_lines.len()..];
                indices.iter().map(|&reference| row[reference]).sum::<f64>() / group.len() as f64
            };
            indices.iter().map(compute_mean).collect()
        };
        Ok(groups.par_iter().map(score_group).collect())
    }

    /// Each metric's score, from a sum of rows.
    pub fn compute_values(&self, totals: &[u32]) -> impl Iterator<Item = f64> {
        self.entries.iter().map(|entry| entry.metric.compute_score(&totals[entry.columns.clone()]))
    }

    /// Each metric's score with its signature. `sampling_signature` names any resampling, as `bs:1000|seed:1|`.
    pub fn compute_scores(
        &self,
        totals: &[u32],
        reference_count: usize,
        sampling_signature: &str,
    ) -> Vec<Score> {
        let version = env!("CARGO_PKG_VERSION");
        let reference_signature = format!("nrefs:{reference_count}|");
        let scores = self.entries.iter().map(|MetricEntry { name, metric, columns }| Score {
            metric: *name,
            name: metric.format_name(),
            score: metric.compute_score(&totals[columns.clone()]),
            signature: format!(
                "{}{sampling_signature}{}|version:torna-{version}",
                if *name == MetricName::SegmentScores { "" } else { &reference_signature },
                metric.format_signature()
            ),
            breakdown: metric.format_breakdown(&totals[columns.clone()]),
        });
        scores.collect()
    }
}
