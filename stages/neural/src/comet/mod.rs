//! The `comet` stage: a learnt metric's score for each line of a translation.

mod files;
mod scorer;

use anyhow::{Result, ensure};
use itertools::{Itertools, izip};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_model::{Compute, Precision};
use torna_stage::artifact::Text;
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, ResourceClass, SpecPath, Stage, Type,
    ValidationError,
};
use torna_text::{Reader, count_lines, split_tag};

pub use self::files::CometFiles;
pub use self::scorer::CometScorer;
use crate::device::{USE_THE_CPU, run_on_stage_device};
use crate::lines::{RangeReader, write_line_scores};
use crate::model_source::{Network, get_default_revision};

pub const DEFAULT_MODEL: &str = "Unbabel/wmt22-comet-da";
const DEFAULT_REFERENCELESS_MODEL: &str = "Unbabel/wmt22-cometkiwi-da";
const SHARD_LINES: usize = 1024;

/// Score each line of a translation with COMET, or without a reference with CometKiwi.
///
/// The part `scores` has one number a line, for `compare`'s `segment_scores` or for `threshold`. The metric `comet` is
/// their mean, and `cut_lines` counts the lines that are longer than the model reads.
#[derive(Deserialize, JsonSchema)]
pub struct Comet {
    /// The translation.
    input: Input<Text>,
    /// The text that was translated.
    source: Input<Text>,
    /// Its reference translation.
    reference: Option<Input<Text>>,
    /// A COMET model's name on Hugging Face, or a directory if it starts with `.` or `/`. By default
    /// `Unbabel/wmt22-comet-da`, or with no `reference` the gated `Unbabel/wmt22-cometkiwi-da`. Each is 2.3 GB.
    model: Option<SpecPath>,
    /// The branch, tag or commit of a model on Hugging Face.
    #[serde(default = "get_default_revision")]
    #[schemars(extend("x-unkeyed" = true))]
    revision: String,
    /// The format of matrix products.
    #[serde(default)]
    precision: Precision,
}

impl Stage for Comet {
    const KIND: &str = "comet";
    const VERSION: u32 = 1;
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Neural;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::group()
            .with_rows_of(&self.input)
            .with_part("scores", OutputSchema::file(Type::Scores))
    }

    fn validate(&self) -> Result<(), ValidationError> {
        self.list_texts()
            .try_for_each(|(field, text)| ValidationError::check_aligned(field, &self.input, text))
    }

    fn fetch_dependencies(&self) -> Result<()> {
        self.locate_files(Network::Allowed).map(drop)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        self.locate_files(Network::Forbidden)?.declare_dependencies(dependencies)?;
        self.list_texts().for_each(|(field, text)| dependencies.add_tags(field, text));
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        run_on_stage_device(cx, self.precision, USE_THE_CPU, |compute| {
            self.score_lines(cx, compute)
        })
    }
}

impl Comet {
    fn list_texts(&self) -> impl Iterator<Item = (&'static str, &Input<Text>)> {
        let reference = self.reference.as_ref().map(|reference| ("reference", reference));
        [("input", &self.input), ("source", &self.source)].into_iter().chain(reference)
    }

    fn locate_files(&self, network: Network) -> Result<CometFiles> {
        let has_reference = self.reference.is_some();
        let default_name = if has_reference { DEFAULT_MODEL } else { DEFAULT_REFERENCELESS_MODEL };
        CometFiles::locate(self.model.as_ref(), default_name, &self.revision, network, |files| {
            let advice = if has_reference {
                "it reads no reference, so leave `reference` out"
            } else {
                "it needs `reference`"
            };
            ensure!(files.reads_reference() == has_reference, "{advice}");
            Ok(())
        })
    }

    fn score_lines(&self, cx: &Context, compute: Compute) -> Result<()> {
        let line_count = count_lines(self.input.get_path())?;
        let mut readers = Vec::new();
        for (field, text) in self.list_texts() {
            let count = count_lines(text.get_path())?;
            ensure!(
                count == line_count,
                "`input` has {line_count} lines, but `{field}` has {count}"
            );
            let tags = &text.get_schema().tags;
            readers.push(RangeReader::new(
                Reader::open(text.get_path())?
                    .lines()
                    .map_ok(|line| split_tag(&line, tags).1.to_owned()),
            ));
        }
        let scorer = CometScorer::load(&self.locate_files(Network::Forbidden)?, compute)?;
        let shards =
            cx.plan_shards("scores", line_count as usize, SHARD_LINES, "lines").run(|shard| {
                let texts: Vec<_> =
                    readers.iter_mut().map(|reader| reader.take(&shard.items)).try_collect()?;
                let lines = izip!(&texts[0], &texts[1], &texts[texts.len() - 1]);
                let lines = lines.map(|(translation, source, reference)| {
                    [translation, source, reference].map(String::as_str)
                });
                Ok(serde_json::to_vec(&scorer.score_lines(&lines.collect_vec())?)?)
            })?;

        let mean = write_line_scores(cx, &shards, scorer.get_max_tokens())?;
        cx.record_metric("comet", mean);
        cx.set_summary(format!("COMET {mean:.4}"));
        Ok(())
    }
}
