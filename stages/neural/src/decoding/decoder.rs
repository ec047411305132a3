//! Loads the models of a search, checks that they fit together, and translates batches of lines.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use torna_model::search::{
    self, DecodingStrategy, GenerationConfig, Models, Scores, Search, SourceSentence, Translator,
    get_max_output_length,
};
use torna_model::{Compute, Config, Device, Model};
use torna_nbest::{Entry, Hypothesis, Tuned, Weights};
use torna_tokenizer::Vocab;

use super::joining::join_entries;
use super::options::{ChannelOptions, SamplingOptions, SearchOptions};
use super::source_encoder::{SourceEncoder, SourceLine};
use super::splitting::Segment;
use super::statistics::{DecodingStatistics, LineEvent, has_repetition_loop};
use crate::direction::{CHANNEL_HELP, check_channel_direction, check_channel_tags, check_lm_side};
use crate::language_profile::LanguageProfile;
use crate::model_directory::{ModelDirectory, Task, has_same_weights};
use crate::model_metadata::ModelMetadata;
use crate::pretrained::{LanguageOptions, import_model};

/// A segment's random stream is its line's index, with its own index in the bits from this one up.
const SEGMENT_INDEX_SHIFT: u32 = 36;

#[derive(Clone, Copy)]
pub enum DecodingMethod<'a> {
    BeamSearch,
    Sampling(SamplingOptions),
    NoisyChannel { channel: &'a Path, lm: &'a Path, options: ChannelOptions },
}

impl DecodingMethod<'_> {
    fn is_exact(self) -> bool {
        !matches!(self, Self::NoisyChannel { options: ChannelOptions { exact: false, .. }, .. })
    }
}

pub struct DecoderConfig<'a> {
    /// One model directory, or those of an ensemble.
    pub models: Vec<&'a Path>,
    pub languages: &'a LanguageOptions,
    /// As in `pretrained`, for models in the layout of `transformers`.
    pub added_language_codes: IndexMap<String, String>,
    pub method: DecodingMethod<'a>,
    pub options: SearchOptions,
    /// The result of a `tune` stage, which replaces the length penalty and the weights.
    pub tuned_weights: Option<&'a Path>,
    /// The tags that the graph declares for the input.
    pub input_tags: &'a [String],
}

impl DecoderConfig<'_> {
    fn resolve_weights(&self) -> Result<Weights> {
        let (tuned, lenpen) =
            (self.tuned_weights.map(Tuned::load).transpose()?, self.options.lenpen);
        Ok(match self.method {
            DecodingMethod::NoisyChannel { options, .. } => {
                tuned.map_or(options.get_weights(lenpen), |tuned| tuned.weights)
            }
            _ => Weights::direct(tuned.map_or(lenpen, |tuned| tuned.direct_lenpen)),
        })
    }

    fn create_search(&self, weights: Weights, vocab: &Vocab) -> Search {
        let default_candidates = self.options.get_default_candidates();
        let strategy = match self.method {
            DecodingMethod::BeamSearch => DecodingStrategy::TopK(default_candidates),
            DecodingMethod::NoisyChannel { options, .. } => {
                DecodingStrategy::TopK(options.candidates.unwrap_or(default_candidates))
            }
            DecodingMethod::Sampling(SamplingOptions {
                temperature,
                top_k,
                top_p,
                epsilon_cutoff,
                seed,
            }) => DecodingStrategy::Sample(search::Sampling {
                temperature: temperature as f32,
                top_k: top_k.map(|count| count as usize),
                top_p: top_p as f32,
                epsilon_cutoff: epsilon_cutoff as f32,
                seed,
            }),
        };
        let is_sampling = matches!(self.method, DecodingMethod::Sampling(_));
        Search {
            beam: self.options.beam.unwrap_or(SearchOptions::get_default_beam(is_sampling)),
            strategy,
            max_length_ratio: self.options.max_length_ratio,
            rank: Box::new(move |Scores { direct, channel, lm }, length, source_length| {
                weights.final_score(direct, channel, lm, length as u32, source_length as u32)
            }),
            tag_ids: vocab.get_tag_ids(),
            generation: create_generation_config(vocab),
            is_exact: self.method.is_exact(),
        }
    }

    /// The models of the ensemble, their shared vocabulary, and the metadata of those that have any.
    fn load_direct_models(&self) -> Result<(Vec<Model>, Vocab, Vec<ModelMetadata>)> {
        let (mut models, mut shared_vocab, mut all_metadata) = (Vec::new(), None, Vec::new());
        for path in &self.models {
            let ModelDirectory { model, mut vocab, metadata } = if self
                .added_language_codes
                .is_empty()
            {
                ModelDirectory::load("model", path, Task::Translation)?
            } else {
                ensure!(
                    Model::is_foreign(path),
                    "--added-language-codes is for a transformers model; a model from torna has its codes already"
                );
                import_model(path, &self.added_language_codes)?
            };
            self.languages.apply_to(&mut vocab)?;
            vocab.check_languages()?;
            ensure!(
                shared_vocab.as_ref().is_none_or(|shared| *shared == vocab),
                "the models in `model` must share one vocabulary; train them all with the same `vocab` and the same tags"
            );
            shared_vocab = Some(vocab);
            models.push(model);
            all_metadata.extend(metadata);
        }
        Ok((models, shared_vocab.context("`model` names no model")?, all_metadata))
    }

    fn load_channel_and_lm(
        &self,
        vocab: &Vocab,
        direct_metadata: &[ModelMetadata],
    ) -> Result<Option<[Model; 2]>> {
        let DecodingMethod::NoisyChannel { channel: channel_path, lm: lm_path, .. } = self.method
        else {
            return Ok(None);
        };
        ensure!(
            vocab.as_published().is_none(),
            "no language model shares a published model's vocabulary; use `translate` and `rescore`, whose models may each have their own"
        );
        let load_model = |field, path, task| {
            let directory = ModelDirectory::load(field, path, task)?;
            ensure!(
                directory.vocab.has_same_pieces(vocab),
                "models that search together must share one vocabulary, and `{field}` has another; train them all with the same `vocab`"
            );
            Ok(directory)
        };
        let channel = load_model("channel", channel_path, Task::Translation)?;
        let lm = load_model("lm", lm_path, Task::LanguageModeling)?;
        for path in &self.models {
            ensure!(
                !has_same_weights(path, channel_path)?,
                "`channel` is the direct model itself, so it has the same direction; {CHANNEL_HELP}"
            );
        }
        for direct in direct_metadata {
            let (source, target) = (&direct.source.profile, &direct.target.profile);
            channel
                .metadata
                .iter()
                .try_for_each(|channel| check_channel_direction(direct, channel))?;
            lm.metadata.iter().try_for_each(|lm| check_lm_side(lm, source, target))?;
        }
        channel.metadata.iter().try_for_each(check_channel_tags)?;
        Ok(Some([channel.model, lm.model]))
    }
}

/// A published model follows its own generation settings.
pub fn create_generation_config(vocab: &Vocab) -> GenerationConfig {
    vocab.as_published().map_or_else(GenerationConfig::default, |published| GenerationConfig {
        forced_prefix: published.get_forced_prefix(published.get_languages()),
        suppressed_ids: published.list_suppressed_ids(),
        allows_empty: true,
    })
}

pub struct Decoder {
    pub(super) model_config: Config,
    source_encoder: SourceEncoder,
    translator: Box<dyn Translator>,
    direct_metadata: Vec<ModelMetadata>,
    weights: Weights,
    max_length_ratio: f64,
    has_channel: bool,
    shard_size: usize,
}

impl Decoder {
    pub fn load(config: &DecoderConfig, compute: Compute) -> Result<Self> {
        let (direct, vocab, direct_metadata) = config.load_direct_models()?;
        let channel_and_lm = config.load_channel_and_lm(&vocab, &direct_metadata)?;
        let (has_channel, weights) = (channel_and_lm.is_some(), config.resolve_weights()?);
        let search = config.create_search(weights, &vocab);
        let SearchOptions { split_sentences, max_length_ratio, .. } = config.options;
        let cpu_shard_size = match (has_channel, search.is_exact) {
            (true, true) => 64,
            (true, false) => 512,
            (false, _) => 2048,
        };
        let model_config = direct[0].config;
        Ok(Self {
            model_config,
            source_encoder: SourceEncoder::new(
                vocab,
                &direct_metadata,
                model_config.variant.max_tokens,
                config.input_tags,
                split_sentences,
            ),
            translator: search::load_translator(Models { direct, channel_and_lm }, search, compute),
            direct_metadata,
            weights,
            max_length_ratio,
            has_channel,
            shard_size: cpu_shard_size * if compute.device == Device::Gpu { 4 } else { 1 },
        })
    }

    /// The number of lines to translate together. Batches of this size give exactly a stage's result.
    pub fn get_shard_size(&self) -> usize {
        self.shard_size
    }

    /// Checks the tags of the line at `line_index` in the text that errors call `input_name`.
    pub fn parse_line<'a>(
        &self,
        input_name: &str,
        line_index: usize,
        line: &'a str,
    ) -> Result<SourceLine<'a>> {
        let parsed = self.source_encoder.parse_line(line);
        parsed.with_context(|| format!("{input_name}, line {}", line_index + 1))
    }

    /// One entry for each of `lines`, of which the first has `first_index` in the whole text.
    pub fn translate_lines(
        &self,
        first_index: usize,
        lines: &[SourceLine],
        statistics: &mut DecodingStatistics,
    ) -> Vec<Entry> {
        let encoded = lines.iter().map(|line| self.source_encoder.encode_line(line)).collect_vec();
        let sentences = (first_index as u64..).zip(&encoded).flat_map(|(line_index, segments)| {
            (0..).zip(segments).map(move |(segment_index, segment): (u64, _)| SourceSentence {
                number: segment_index << SEGMENT_INDEX_SHIFT | line_index,
                tokens: &segment.tokens,
            })
        });
        let mut results = self.translator.translate(&sentences.collect_vec()).into_iter();

        let mut entries = Vec::new();
        for (line_index, (line, segments)) in (first_index..).zip(lines.iter().zip(&encoded)) {
            let results = results.by_ref().take(segments.len()).collect_vec();
            for event in self.list_events(line, segments, &results) {
                statistics.add_event(event, line_index);
            }
            let parts = segments.iter().zip(results).map(|(segment, hypotheses)| Entry {
                source_length: segment.tokens.len() as u32 + 1,
                hypotheses: hypotheses.iter().map(|found| self.detokenize(found)).collect(),
            });
            entries.push(match parts.at_most_one() {
                Ok(entry) => entry.unwrap_or(Entry { source_length: 1, hypotheses: Vec::new() }),
                Err(parts) => {
                    join_entries(&line.text, segments, &parts.collect_vec(), &self.weights)
                }
            });
        }
        entries
    }

    pub fn get_best_text<'e>(&self, entry: &'e Entry) -> &'e str {
        entry.best_text(&self.weights)
    }

    /// Whether the file `input` is clearly like the models' target text and unlike their source text.
    pub(super) fn is_target_language(&self, input: &Path) -> Result<bool> {
        let Some(ModelMetadata { source, target, .. }) = self.direct_metadata.first() else {
            return Ok(false);
        };
        let profile = LanguageProfile::from_file(&self.source_encoder.vocab, input)?;
        Ok(profile.is_closer_to(&target.profile, &source.profile))
    }

    /// `results` has the hypotheses of each of `segments`, best first.
    fn list_events(
        &self,
        line: &SourceLine,
        segments: &[Segment],
        results: &[Vec<search::Hypothesis>],
    ) -> impl Iterator<Item = LineEvent> + use<> {
        let pairs = segments.iter().zip(results);
        let mut pairs =
            pairs.filter_map(|(source, found)| Some((&source.tokens, &found.first()?.tokens)));
        let is_length_limited = pairs.clone().any(|(source, output)| {
            output.len()
                >= get_max_output_length(&self.model_config, source.len(), self.max_length_ratio)
        });
        let is_looping = pairs
            .any(|(source, output)| has_repetition_loop(output) && !has_repetition_loop(source));
        let events = [
            (LineEvent::Split, segments.len() > 1),
            (LineEvent::Cut, segments.iter().any(|segment| !segment.ends_sentence)),
            (LineEvent::LengthLimited, is_length_limited),
            (LineEvent::Looping, is_looping),
            (LineEvent::IgnoredTag, line.has_ignored_tag),
            (
                LineEvent::UnknownCharacter,
                segments
                    .iter()
                    .any(|segment| self.source_encoder.vocab.contains_unknown(&segment.tokens)),
            ),
        ];
        events.into_iter().filter_map(|(event, applies)| applies.then_some(event))
    }

    fn detokenize(&self, search::Hypothesis { tokens, scores }: &search::Hypothesis) -> Hypothesis {
        Hypothesis {
            text: self.source_encoder.vocab.decode(tokens),
            length: tokens.len() as u32 + 1,
            direct: scores.direct,
            channel: self.has_channel.then_some(scores.channel),
            lm: self.has_channel.then_some(scores.lm),
        }
    }
}
