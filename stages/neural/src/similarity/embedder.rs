//! Embeds sentences, each distinct sentence once.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use rayon::prelude::*;
use tokenizers::{EncodeOptions, Override, Tokenizer};
use torna_model::Compute;
use torna_model::bert::SentenceEncoder;
use unicode_normalization::UnicodeNormalization;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::encoder_files::EncoderFiles;

/// Limits the embeddings cached for later shards to 300 MB with LaBSE.
const MAX_CACHED_EMBEDDINGS: usize = 100_000;

pub struct Embedding {
    /// Normalised to unit length.
    pub vector: Vec<f32>,
    pub is_truncated: bool,
}

pub struct Embedder {
    tokenizer: Tokenizer,
    prompt: String,
    lower_case: bool,
    max_tokens: usize,
    encoder: SentenceEncoder,
    /// For each repeated sentence, the number of occurrences not yet embedded.
    remaining_uses: HashMap<u64, usize>,
    cache: HashMap<u128, Arc<Embedding>>,
}

impl Embedder {
    pub fn load(files: &EncoderFiles, compute: Compute) -> Result<Self> {
        let encoder_config = &files.encoder_config;
        let (tokenizer, encoder) = rayon::join(
            || tokenizers::from_file(&encoder_config.tokenizer),
            || SentenceEncoder::load(encoder_config, compute),
        );
        Ok(Self {
            tokenizer: tokenizer.map_err(|error| {
                anyhow!("cannot read {}: {error}", encoder_config.tokenizer.display())
            })?,
            prompt: files.prompt.clone(),
            lower_case: encoder_config.lower_case,
            max_tokens: encoder_config.max_tokens,
            encoder: encoder?,
            remaining_uses: HashMap::new(),
            cache: HashMap::new(),
        })
    }

    /// Counts repeated sentences in advance, so that their embeddings stay cached between calls.
    pub fn count_repeats(&mut self, sentences: impl Iterator<Item = Result<String>>) -> Result<()> {
        let mut hashes: Vec<_> =
            sentences.map_ok(|sentence| xxh3_64(sentence.as_bytes())).try_collect()?;
        hashes.par_sort_unstable();
        let repeated = hashes.into_iter().dedup_with_count().filter(|(count, _)| *count > 1);
        self.remaining_uses = repeated.map(|(count, hash)| (hash, count)).collect();
        Ok(())
    }

    pub fn embed_sentences(&mut self, sentences: &[String]) -> Result<Vec<Arc<Embedding>>> {
        let hash_sentence = |sentence: &String| xxh3_128(sentence.as_bytes());
        let uncached: Vec<_> = sentences
            .iter()
            .unique()
            .filter(|sentence| !self.cache.contains_key(&hash_sentence(sentence)))
            .collect();
        let tokenized: Vec<_> =
            uncached.par_iter().map(|sentence| self.tokenize(sentence)).collect::<Result<_>>()?;
        let (tokens, truncation_flags): (Vec<_>, Vec<_>) = tokenized.into_iter().unzip();
        for ((sentence, vector), is_truncated) in
            uncached.into_iter().zip(self.encoder.embed(&tokens)?).zip(truncation_flags)
        {
            self.cache
                .insert(hash_sentence(sentence), Arc::new(Embedding { vector, is_truncated }));
        }
        let embeddings =
            sentences.iter().map(|sentence| self.cache[&hash_sentence(sentence)].clone()).collect();

        for sentence in sentences {
            let remaining_uses =
                self.remaining_uses.get_mut(&xxh3_64(sentence.as_bytes())).map_or(0, |count| {
                    *count = count.saturating_sub(1);
                    *count
                });
            if remaining_uses == 0 || self.cache.len() > MAX_CACHED_EMBEDDINGS {
                self.cache.remove(&hash_sentence(sentence));
            }
        }
        Ok(embeddings)
    }

    /// The tokens that the encoder reads, and whether the sentence was truncated.
    fn tokenize(&self, sentence: &str) -> Result<(Vec<u32>, bool)> {
        let mut text: String = format!("{}{sentence}", self.prompt).trim().nfc().collect();
        if self.lower_case {
            text = text.to_lowercase();
        }
        let (mut options, mut tokens) = (EncodeOptions::default(), Vec::new());
        (options.padding, options.truncation) = (Override::Off, Override::Off);
        self.tokenizer.encode_into(&text, &options, &mut tokens).map_err(|error| anyhow!(error))?;
        let is_truncated = tokens.len() > self.max_tokens;
        if is_truncated {
            // The closing special token is kept.
            tokens.drain(self.max_tokens.saturating_sub(1)..tokens.len() - 1);
        }
        Ok((tokens.into_iter().map(u32::from).collect(), is_truncated))
    }
}
