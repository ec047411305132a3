//! A COMET model with its tokeniser: scores for lines of text.

use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use rayon::prelude::*;
use tokenizers::{EncodeOptions, Override, Tokenizer};
use torna_model::Compute;
use torna_model::bert::comet::{Comet, CometInput};

use super::CometFiles;

pub struct CometScorer {
    model: Comet,
    tokenizer: Tokenizer,
    reads_reference: bool,
}

impl CometScorer {
    pub fn load(files: &CometFiles, compute: Compute) -> Result<Self> {
        let (tokenizer, model) = rayon::join(
            || tokenizers::from_file(&files.tokenizer),
            || Comet::load(&files.settings, &files.encoder_config, &files.weights, compute),
        );
        let tokenizer = tokenizer
            .map_err(|error| anyhow!("cannot read {}: {error}", files.tokenizer.display()))?;
        Ok(Self { model: model?, tokenizer, reads_reference: files.reads_reference() })
    }

    pub fn get_max_tokens(&self) -> usize {
        self.model.get_max_tokens()
    }

    /// The score of each translation, source and reference, and whether it was truncated.
    pub fn score_lines(&self, lines: &[[&str; 3]]) -> Result<Vec<(f32, bool)>> {
        let texts = lines.as_flattened().iter().copied().unique().collect_vec();
        let tokenized = texts.into_par_iter().map(|text| Ok((text, self.tokenize(text)?)));
        let tokens: std::collections::HashMap<_, _> = tokenized.collect::<Result<_>>()?;
        let inputs = lines.iter().map(|line| {
            let [translation, source, reference] = line.map(|text| &tokens[text][..]);
            CometInput { translation, source, reference }
        });
        self.model.score_inputs(&inputs.collect_vec())
    }

    /// Each hypothesis's mean score, with each of `hypotheses` as the reference in turn, and whether
    /// any text was truncated. Repeats are scored once.
    pub fn compute_expected_scores(
        &self,
        source: &str,
        hypotheses: &[&str],
    ) -> Result<(Vec<f64>, bool)> {
        let counts = hypotheses.iter().copied().counts();
        let distinct = hypotheses.iter().copied().unique().collect_vec();
        let references = match self.reads_reference {
            true => distinct.iter().map(|&text| (text, counts[text])).collect(),
            false => vec![(source, hypotheses.len())],
        };
        let pairs = distinct.iter().cartesian_product(&references);
        let lines = pairs.map(|(&translation, &(reference, _))| [translation, source, reference]);
        let scored = self.score_lines(&lines.collect_vec())?;
        let compute_mean = |hypothesis: &&str| {
            let row =
                distinct.iter().position(|text| text == hypothesis).expect("it is among them");
            let terms = scored[row * references.len()..].iter().zip(&references);
            let total: f64 =
                terms.map(|((score, _), (_, count))| f64::from(*score) * *count as f64).sum();
            total / hypotheses.len() as f64
        };
        Ok((hypotheses.iter().map(compute_mean).collect(), scored.iter().any(|scored| scored.1)))
    }

    fn tokenize(&self, line: &str) -> Result<Vec<u32>> {
        let (mut options, mut tokens) = (EncodeOptions::default(), Vec::new());
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        self.tokenizer.encode_into(line, &options, &mut tokens).map_err(|error| anyhow!(error))?;
        ensure!(tokens.len() >= 2, "the tokenizer.json of its encoder adds no start and end marks");
        Ok(tokens.into_iter().map(u32::from).collect())
    }
}
