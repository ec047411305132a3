//! The `similarity` stage: how close in meaning the two sides of each pair are.

mod embedder;
mod encoder_files;

use anyhow::Result;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_model::{Compute, Precision};
use torna_stage::artifact::Parallel;
use torna_stage::{
    Context, Device, ExternalDependencies, Input, OutputSchema, ReportSection, ResourceClass,
    SpecPath, Stage, Type,
};
use torna_text::{Reader, count_lines, split_tag};

use self::embedder::Embedder;
use crate::device::{USE_THE_CPU, run_on_stage_device};
use crate::lines::{RangeReader, write_line_scores};
use crate::model_source::{ModelSource, apply_to_source, get_default_revision};

const SHARD_PAIRS: usize = 2048;
const DEFAULT_MODEL: &str = "sentence-transformers/LaBSE";

/// Score each pair by the cosine of its two sides' sentence embeddings.
///
/// The part `scores` has one number a line. Keep a band of them with `threshold`. Lines are embedded
/// without their tags, after the encoder's default prompt. The metric `cut_lines` counts the pairs
/// that are longer than the encoder reads.
#[derive(Deserialize, JsonSchema)]
pub struct Similarity {
    /// The pairs to score.
    input: Input<Parallel>,
    /// A sentence-transformers model of the BERT or XLM-R family: its name on Hugging Face, or a directory if it starts with `.` or `/`.
    /// By default `sentence-transformers/LaBSE`, a download of 1.9 GB.
    model: Option<SpecPath>,
    /// The branch, tag or commit of a model on Hugging Face. The key holds the contents of its files.
    #[serde(default = "get_default_revision")]
    #[schemars(extend("x-unkeyed" = true))]
    revision: String,
    /// The format of matrix products.
    #[serde(default)]
    precision: Precision,
}

impl Stage for Similarity {
    const KIND: &str = "similarity";
    const VERSION: u32 = 1;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::ScoreHistogram);
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::group()
            .with_rows_of(&self.input)
            .with_part("scores", OutputSchema::file(Type::Scores))
    }

    fn fetch_dependencies(&self) -> Result<()> {
        self.apply_to_encoder(ModelSource::fetch_encoder_files)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        let files = self.apply_to_encoder(ModelSource::locate_encoder_files)?;
        for path in &files.paths {
            dependencies.add_file("model", path)?;
        }
        if !files.prompt.is_empty() {
            dependencies.add_value("model.prompt", files.prompt);
        }
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        run_on_stage_device(cx, self.precision, USE_THE_CPU, |compute| {
            self.score_pairs(cx, compute)
        })
    }
}

impl Similarity {
    fn apply_to_encoder<T>(&self, operation: fn(&ModelSource) -> Result<T>) -> Result<T> {
        let default_model = SpecPath { written: DEFAULT_MODEL.into(), base: "/".into() };
        apply_to_source(
            "encoder",
            self.model.as_ref().unwrap_or(&default_model),
            &self.revision,
            operation,
        )
    }

    /// The lines of one side, without their tags.
    fn read_sentences(&self, side_index: usize) -> Result<impl Iterator<Item = Result<String>>> {
        let tags = self.input.get_side_tags()[side_index];
        let lines = Reader::open(&self.input.get_side_paths()[side_index])?.lines();
        Ok(lines.map_ok(move |line| split_tag(&line, tags).1.to_owned()))
    }

    fn score_pairs(&self, cx: &Context, compute: Compute) -> Result<()> {
        let files = self.apply_to_encoder(ModelSource::locate_encoder_files)?;
        let mut embedder = Embedder::load(&files, compute)?;
        // A GPU's rounding depends on a sentence's batch, so a resumed run must form the same batches.
        if cx.get_device() == Device::Cpu {
            embedder.count_repeats(self.read_sentences(0)?.chain(self.read_sentences(1)?))?;
        }

        let mut sources = RangeReader::new(self.read_sentences(0)?);
        let mut targets = RangeReader::new(self.read_sentences(1)?);
        let pair_count = count_lines(self.input.get_source_path())? as usize;
        let shards = cx.plan_shards("cosines", pair_count, SHARD_PAIRS, "pairs").run(|shard| {
            let embeddings = embedder.embed_sentences(
                &[sources.take(&shard.items)?, targets.take(&shard.items)?].concat(),
            )?;
            let (sources, targets) = embeddings.split_at(shard.items.len());
            let scored = sources.iter().zip(targets).map(|(source, target)| {
                let cosine: f64 =
                    source.vector.iter().zip(&target.vector).map(|(a, b)| f64::from(a * b)).sum();
                (cosine.clamp(-1.0, 1.0), source.is_truncated || target.is_truncated)
            });
            Ok(serde_json::to_vec(&scored.collect::<Vec<_>>())?)
        })?;

        cx.record_metric("mean", write_line_scores(cx, &shards, files.encoder_config.max_tokens)?);
        Ok(())
    }
}
