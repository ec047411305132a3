//! Chooses a training's best snapshot by the chrF or BLEU of its translations of the validation set.

use anyhow::Result;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_metrics::{MetricName, References, Scorer, Segments, Settings};
use torna_model::search::{DecodingStrategy, Search, SourceSentence, Translator};
use torna_model::train::Evaluator;
use torna_tokenizer::Vocab;

use crate::decoding::{DEFAULT_MAX_LENGTH_RATIO, create_generation_config};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointMetric {
    /// The lowest validation loss.
    #[default]
    Loss,
    /// The highest chrF of greedy translations.
    Chrf,
    /// The highest BLEU of greedy translations.
    Bleu,
}

impl CheckpointMetric {
    pub fn to_metric_name(self) -> Option<MetricName> {
        match self {
            Self::Loss => None,
            Self::Chrf => Some(MetricName::Chrf),
            Self::Bleu => Some(MetricName::Bleu),
        }
    }
}

pub struct TranslationEvaluator<'a> {
    vocab: &'a Vocab,
    sources: Vec<Vec<u32>>,
    scorer: Scorer,
    references: References,
}

impl<'a> TranslationEvaluator<'a> {
    /// `pairs` has each source's tokens and its reference.
    pub fn new(
        metric: MetricName,
        vocab: &'a Vocab,
        pairs: Vec<(Vec<u32>, String)>,
    ) -> Result<Self> {
        let (sources, references): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        let references = Segments::from_lines("`valid`", references);
        let scorer = Scorer::new(&[metric], &Settings::default(), None, [&references])?;
        Ok(Self {
            vocab,
            sources,
            references: scorer.prepare_references(vec![references])?,
            scorer,
        })
    }
}

impl Evaluator for TranslationEvaluator<'_> {
    fn create_search(&self) -> Search {
        Search {
            beam: 1,
            strategy: DecodingStrategy::TopK(2),
            max_length_ratio: DEFAULT_MAX_LENGTH_RATIO,
            rank: Box::new(|scores, _, _| scores.direct.into()),
            tag_ids: self.vocab.get_tag_ids(),
            generation: create_generation_config(self.vocab),
            is_exact: true,
        }
    }

    fn evaluate(&self, translator: &dyn Translator) -> Result<f64> {
        let sentences = self.sources.iter().map(|tokens| SourceSentence { number: 0, tokens });
        let results = translator.translate(&sentences.collect_vec());
        let texts = results.iter().map(|found| {
            found.first().map_or(String::new(), |best| self.vocab.decode(&best.tokens))
        });
        let statistics = self.scorer.compute_statistics(
            &Segments::from_lines("the translations", texts),
            &self.references,
        )?;
        Ok(self.scorer.compute_values(&statistics.compute_totals()).sum())
    }
}
