//! The `rescore` stage: adds the channel model's and the language model's scores to an n-best list.

use anyhow::{Result, ensure};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_model::scoring::{Scorer, load_scorer};
use torna_model::{Compute, MAX_TOKENS, Precision};
use torna_nbest::{self as nbest, Entry};
use torna_stage::artifact::{LanguageModel, Model, Nbest, Text};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, ReportSection, ResourceClass, Stage, Type,
    ValidationError,
};
use torna_text::{Reader, count_lines, split_tag};
use torna_tokenizer::{Side, Vocab};

use crate::device::{USE_THE_CPU, run_on_stage_device};
use crate::direction::{CHANNEL_HELP, Direction, check_channel_tags, check_lm_side};
use crate::input_normalizer::InputNormalizer;
use crate::language_profile::LanguageProfile;
use crate::lines::{LineCounter, RangeReader};
use crate::model_directory::{ModelDirectory, Task};
use crate::tags::list_known_tags;

const SHARD_LINES: usize = 256;

/// Score every hypothesis of an n-best list with a channel model and a language model.
///
/// The list keeps the direct model's scores. `rerank` and `tune` then try any weights with no inference.
/// Each model reads the text in its own vocabulary, and at most 1,023 tokens of it. `cut_lines` counts the lines
/// that were scored only in part; their text stays whole.
#[derive(Deserialize, JsonSchema)]
pub struct Rescore {
    /// A `translate` stage, whose `beam` is the length of the list.
    input: Input<Nbest>,
    /// The text that was translated.
    source: Input<Text>,
    /// A model of the opposite direction, trained with `reverse: true`.
    channel: Option<Input<Model>>,
    /// A language model of the target language.
    lm: Option<Input<LanguageModel>>,
    /// The format of matrix products.
    #[serde(default)]
    precision: Precision,
}

impl Stage for Rescore {
    const KIND: &str = "rescore";
    const VERSION: u32 = 2;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Translation { source_field: "source" });
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::file(Type::Rescored).with_file_name("nbest.jsonl").with_rows_of(&self.input)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        if self.channel.is_none() && self.lm.is_none() {
            return Err(ValidationError::new("channel", "there is no model to score with")
                .with_help("set `channel`, `lm` or both"));
        }
        let direction = Direction::from_input(&self.input);
        direction.validate_rerankers(self.channel.as_ref(), self.lm.as_ref())?;
        ValidationError::check_aligned("source", &self.input, &self.source)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("source", &self.source);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let (entry_count, source_count) =
            (count_lines(self.input.get_path())?, count_lines(self.source.get_path())?);
        ensure!(
            entry_count == source_count,
            "`{}` has {entry_count} lines, but `{}` has {source_count}",
            self.input.get_name(),
            self.source.get_name()
        );
        run_on_stage_device(cx, self.precision, USE_THE_CPU, |compute| {
            self.rescore_shards(cx, entry_count as usize, &self.load_scorers(compute)?)
        })
    }
}

impl Rescore {
    fn load_scorers(&self, compute: Compute) -> Result<Vec<HypothesisScorer>> {
        let channel = self
            .channel
            .as_ref()
            .map(|model| ModelDirectory::load("channel", model.get_path(), Task::Translation))
            .transpose()?;
        let lm = self
            .lm
            .as_ref()
            .map(|model| ModelDirectory::load("lm", model.get_path(), Task::LanguageModeling))
            .transpose()?;
        if let Some(ModelDirectory { vocab, metadata: Some(channel), .. }) = &channel {
            let (reads, writes) = (&channel.source.profile, &channel.target.profile);
            ensure!(
                !LanguageProfile::from_file(vocab, self.source.get_path())?
                    .is_closer_to(reads, writes),
                "`channel` was trained to read the language of `source`, so it has the same direction as the direct model; {CHANNEL_HELP}"
            );
            check_channel_tags(channel)?;
            if let Some(ModelDirectory { metadata: Some(lm), .. }) = &lm {
                check_lm_side(lm, writes, reads)?;
            }
        }
        channel.iter().try_for_each(|channel| channel.vocab.check_languages())?;
        let source_tags = &self.source.get_schema().tags;
        let directories = channel.into_iter().chain(lm);
        Ok(directories
            .map(|directory| HypothesisScorer::new(directory, source_tags, compute))
            .collect())
    }

    fn rescore_shards(
        &self,
        cx: &Context,
        line_count: usize,
        scorers: &[HypothesisScorer],
    ) -> Result<()> {
        let open_entries = || nbest::read(self.input.get_path());
        let open_sources = || Reader::open(self.source.get_path()).map(Reader::lines);
        let (mut entries, mut sources) =
            (RangeReader::new(open_entries()?), RangeReader::new(open_sources()?));
        let shards = cx.plan_shards("nbest", line_count, SHARD_LINES, "lines").run(|shard| {
            let (mut entries, sources) = (entries.take(&shard.items)?, sources.take(&shard.items)?);
            for scorer in scorers {
                scorer.score_entries(&mut entries, &sources);
            }
            let mut bytes = Vec::new();
            entries.iter().try_for_each(|entry| entry.write(&mut bytes))?;
            Ok(bytes)
        })?;

        // A separate pass, so that the shards of an earlier attempt are counted too.
        let mut truncated_lines = LineCounter::default();
        for (line_index, (entry, source)) in open_entries()?.zip(open_sources()?).enumerate() {
            let (entry, source) = (entry?, source?);
            if scorers.iter().any(|scorer| scorer.is_truncated(&entry, &source)) {
                truncated_lines.add(line_index);
            }
        }
        truncated_lines.report(
            cx,
            scorers.iter().map(|scorer| scorer.max_tokens).fold(MAX_TOKENS, usize::min),
        );
        shards.concatenate(&cx.get_output_path())
    }
}

/// A channel model or a language model.
struct HypothesisScorer {
    is_language_model: bool,
    max_tokens: usize,
    vocab: Vocab,
    /// The source line is the channel model's target.
    source_normalizer: InputNormalizer,
    source_tags: Vec<String>,
    scorer: Box<dyn Scorer>,
}

impl HypothesisScorer {
    fn new(directory: ModelDirectory, source_tags: &[String], compute: Compute) -> Self {
        let ModelDirectory { model, vocab, metadata } = directory;
        let target = metadata.as_ref().map(|metadata| &metadata.target);
        Self {
            is_language_model: model.config.is_language_model(),
            source_normalizer: InputNormalizer::new(&vocab, target),
            source_tags: list_known_tags(source_tags, &vocab),
            max_tokens: model.config.variant.max_tokens,
            vocab,
            scorer: load_scorer(model, compute),
        }
    }

    /// The tokens of a source line without its tags. A language model reads none.
    fn encode_source(&self, line: &str) -> Vec<u32> {
        if self.is_language_model {
            return Vec::new();
        }
        let line = self.source_normalizer.normalize(line);
        self.vocab.encode_line(split_tag(&line, &self.source_tags).1, Side::Target)
    }

    fn is_truncated(&self, entry: &Entry, source: &str) -> bool {
        // A token is at least a byte, and normalisation at most triples the bytes. A prefix adds a few.
        let may_be_long = |text: &str| 6 * text.len() >= self.max_tokens;
        let mut texts = entry.hypotheses.iter().map(|hypothesis| &hypothesis.text);
        may_be_long(source) && self.encode_source(source).len() > self.max_tokens
            || texts.any(|text| {
                may_be_long(text)
                    && self.vocab.encode_line(text, Side::Source).len() > self.max_tokens
            })
    }

    fn score_entries(&self, entries: &mut [Entry], sources: &[String]) {
        let mut encoded = Vec::new();
        for (entry, source) in entries.iter().zip(sources) {
            let source = self.encode_source(source);
            encoded.extend(entry.hypotheses.iter().map(|hypothesis| {
                let hypothesis = self.vocab.encode_line(&hypothesis.text, Side::Source);
                if self.is_language_model {
                    [Vec::new(), hypothesis]
                } else {
                    [hypothesis, source.clone()]
                }
            }));
        }
        let pairs = encoded
            .iter()
            .map(|pair| pair.each_ref().map(|tokens| &tokens[..tokens.len().min(self.max_tokens)]));
        let scores = self.scorer.score(&pairs.collect_vec(), self.is_language_model);
        let hypotheses = entries.iter_mut().flat_map(|entry| &mut entry.hypotheses);
        for (hypothesis, score) in hypotheses.zip(scores) {
            let field =
                if self.is_language_model { &mut hypothesis.lm } else { &mut hypothesis.channel };
            *field = Some(score);
        }
    }
}
