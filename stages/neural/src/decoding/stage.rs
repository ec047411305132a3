//! What `translate` and `noisy_channel` share: their fields, and translating a text in resumable shards.

use std::fs::{self, File};
use std::io::Write;
use std::time::Instant;

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::{CompletedShards, Context, Input, InputSet, OutputSchema, Type, artifact};
use torna_text::{Reader, Writer};

use super::{Decoder, DecoderConfig, DecodingMethod, DecodingStatistics, SearchOptions};
use crate::device::run_on_stage_device;
use crate::direction::Direction;
use crate::lines::RangeReader;
use crate::pretrained::LanguageOptions;

/// Starts the line of statistics that precedes a shard's n-best entries.
const STATISTICS_PREFIX: &str = "#1 ";

#[derive(Deserialize, JsonSchema)]
pub struct DecodingFields {
    /// A translation model, or several with one vocabulary, whose probabilities are averaged: `model@seed=*`.
    pub model: InputSet<artifact::Model>,
    /// The text to translate. A blank line gives an empty one, and a long one is translated in parts.
    pub input: Input<artifact::Text>,
    /// A `tune` stage, to take the length penalty and any weights from.
    pub weights: Option<Input<artifact::Weights>>,
    #[serde(flatten)]
    pub options: SearchOptions,
}

impl DecodingFields {
    pub fn get_output_schema(&self, nbest_type: Type) -> OutputSchema {
        let nbest = OutputSchema::file(nbest_type).with_file_name("nbest.jsonl");
        let nbest = match self.model.first() {
            Some(model) => Direction::from_input(model).add_to_schema(nbest),
            None => nbest,
        };
        OutputSchema::text().with_rows_of(&self.input).with_part("nbest", nbest)
    }

    pub fn run(
        &self,
        cx: &Context,
        languages: &LanguageOptions,
        method: DecodingMethod,
    ) -> Result<()> {
        let config = DecoderConfig {
            models: self.model.iter().map(Input::get_path).collect(),
            languages,
            added_language_codes: Default::default(),
            method,
            options: self.options,
            tuned_weights: self.weights.as_ref().map(Input::get_path),
            input_tags: &self.input.get_schema().tags,
        };
        run_on_stage_device(cx, self.options.precision, "lower `beam`", |compute| {
            let decoder = Decoder::load(&config, compute)?;
            cx.record_metadata(
                "precision",
                compute.adapt_to_model(&decoder.model_config).get_precision_name(),
            );
            write_results(cx, &decoder, &self.translate_shards(cx, &decoder)?)
        })
    }

    fn translate_shards(&self, cx: &Context, decoder: &Decoder) -> Result<CompletedShards> {
        let (path, name) = (self.input.get_path(), format!("`{}`", self.input.get_name()));
        // Every line is checked first, so that a wrong tag fails the stage before the slow work.
        let mut line_count = 0;
        for line in Reader::open(path)?.lines() {
            decoder.parse_line(&name, line_count, &line?)?;
            line_count += 1;
        }
        cx.record_metric("lines", line_count);
        if decoder.is_target_language(path)? {
            cx.record_warning(
                "`input` resembles the text that the model was trained to write, not to read; check `reverse`",
            );
        }

        let mut reader = RangeReader::new(Reader::open(path)?.lines());
        let (start_time, mut token_count) = (Instant::now(), 0);
        let shards = cx.plan_shards("nbest", line_count, decoder.get_shard_size(), "lines");
        let shards = shards.run(|shard| {
            let lines = reader.take(&shard.items)?;
            let parsed = shard.items.clone().zip(&lines);
            let parsed = parsed.map(|(index, line)| decoder.parse_line(&name, index, line));
            let parsed: Vec<_> = parsed.collect::<Result<_>>()?;
            let mut statistics = DecodingStatistics::default();
            let entries = decoder.translate_lines(shard.items.start, &parsed, &mut statistics);
            let mut bytes = Vec::new();
            writeln!(bytes, "{STATISTICS_PREFIX}{}", serde_json::to_string(&statistics)?)?;
            for entry in entries {
                token_count += entry.hypotheses.first().map_or(0, |best| u64::from(best.length));
                entry.write(&mut bytes)?;
            }
            Ok(bytes)
        })?;
        if token_count > 0 {
            let rate = token_count as f64 / start_time.elapsed().as_secs_f64();
            cx.record_metric("tokens_per_second", rate.round());
        }
        Ok(shards)
    }
}

/// Writes the n-best list and the text, and records the statistics of all shards, resumed ones included.
fn write_results(cx: &Context, decoder: &Decoder, shards: &CompletedShards) -> Result<()> {
    let nbest_path = cx.get_part_path("nbest");
    let (mut nbest_file, mut statistics) =
        (File::create(&nbest_path)?, DecodingStatistics::default());
    for path in &shards.paths {
        let shard = fs::read_to_string(path)?;
        let header = shard.strip_prefix(STATISTICS_PREFIX).and_then(|rest| rest.split_once('\n'));
        let (json, entries) = header.unwrap_or(("{}", &shard));
        statistics.merge(serde_json::from_str(json)?);
        nbest_file.write_all(entries.as_bytes())?;
    }
    statistics.list_metrics().for_each(|(name, count)| cx.record_metric(name, count));
    statistics.list_warnings().for_each(|message| cx.record_warning(message));

    let mut writer = Writer::create(cx.get_output_path())?;
    for entry in torna_nbest::read(&nbest_path)? {
        writer.write_line(decoder.get_best_text(&entry?))?;
    }
    writer.finish().map(drop)
}
