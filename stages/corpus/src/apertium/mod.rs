//! The `apertium` stage: rule-based translation that keeps every line apart.
//! Apertium's tagger carries state from line to line, so each fixed shard gets a fresh pipeline.

mod mode;
mod pipeline;
mod stream;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, SeekFrom},
    time::Duration,
};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, ReportSection, ResourceClass, Shard,
    SpecPath, Stage, artifact::Text, parameters,
};
use torna_text::split_tag;

use crate::tags::prepend_tag;
use mode::{Installation, Mode};
use pipeline::Pipeline;

/// Seconds of work, against the tenth of a second that a pipeline takes to start. The tagger's state
/// depends on it, so another value needs another `VERSION`.
const SHARD_LINES: usize = 5000;

/// Translate a text with Apertium, each line on its own.
///
/// Plain `apertium` moves words between lines; this stage never does. A stopped run resumes from
/// its last 5,000 lines. A tag that `concat` wrote is copied, not translated.
#[derive(Deserialize, JsonSchema)]
pub struct Apertium {
    /// The text to translate.
    input: Input<Text>,
    /// A mode as `apertium -l` lists it, or a chain of them through pivot languages: `[oc_aran-ca, cat-spa]`.
    #[schemars(length(min = 1))]
    modes: Vec<String>,
    /// Mark the words that the last mode could not translate with `*`, `@` or `#`.
    #[serde(default)]
    marks: bool,
    /// A directory with a `modes` directory in it, as for `apertium -d`, to use a pair that is not installed.
    data_dir: Option<SpecPath>,
    /// How many seconds Apertium may go without any output before the stage fails.
    #[serde(default = "parameters::default_usize::<300>")]
    #[schemars(range(min = 1), extend("x-unkeyed" = true))]
    timeout: usize,
}

impl Stage for Apertium {
    const KIND: &str = "apertium";
    const VERSION: u32 = 1;
    const REPORT_SECTION: Option<ReportSection> =
        Some(ReportSection::Translation { source_field: "input" });
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Heavy;
    const SHARDED: bool = true;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_rows_of(&self.input)
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        self.load_modes(dependencies).map(drop)
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let modes = self.load_modes(&mut ExternalDependencies::default())?;
        let (line_count, offsets) = self.index_shards(cx)?;
        let translate = |shard: &Shard| {
            let lines = self.read_byte_range(offsets[shard.index], offsets[shard.index + 1])?;
            let (tags, mut texts): (Vec<_>, Vec<_>) = lines
                .split_terminator('\n')
                .map(|line| split_tag(line, &self.input.get_schema().tags))
                .map(|(tag, text)| (tag, text.to_owned()))
                .unzip();
            for (step, mode) in (1..).zip(&modes) {
                let marks = self.marks && step == modes.len();
                let pipeline = Pipeline {
                    cx,
                    mode,
                    marks,
                    idle_timeout: Duration::from_secs(self.timeout as u64),
                };
                texts =
                    pipeline.translate_lines(&texts, self.input.get_name(), shard.items.start)?;
            }
            let mut output = String::new();
            for (tag, text) in tags.iter().zip(&texts) {
                output.extend([&prepend_tag(tag, text.trim_end_matches('\r')), "\n"]);
            }
            Ok(output.into_bytes())
        };
        let shards = cx.plan_shards("lines", line_count, SHARD_LINES, "lines");
        shards
            .run_parallel(cx.get_thread_count(), translate)?
            .concatenate(&cx.get_output_path())?;
        cx.record_metric("lines", line_count);
        Ok(())
    }
}

impl Apertium {
    fn load_modes(&self, dependencies: &mut ExternalDependencies) -> Result<Vec<Mode>> {
        let installation =
            Installation::find(self.data_dir.as_ref().map(SpecPath::resolve), dependencies)?;
        let load = |(index, name): (usize, &String)| {
            installation.load_mode(&format!("modes.{index}"), name, dependencies)
        };
        self.modes.iter().enumerate().map(load).collect()
    }

    /// The number of lines, and the byte at which each shard starts and the last one ends.
    fn index_shards(&self, cx: &Context) -> Result<(usize, Vec<u64>)> {
        let length = self.input.get_path().metadata()?.len();
        let (mut line_count, mut offsets) = (0, vec![0]);
        let mut file = BufReader::new(File::open(self.input.get_path())?);
        let mut offset = 0;
        while offset < length {
            offset += file.skip_until(b'\n')? as u64;
            line_count += 1;
            if line_count % SHARD_LINES == 0 || offset == length {
                cx.check_stop()?;
                offsets.push(offset);
            }
        }
        Ok((line_count, offsets))
    }

    fn read_byte_range(&self, start: u64, end: u64) -> Result<String> {
        let mut file = File::open(self.input.get_path())?;
        file.seek(SeekFrom::Start(start))?;
        Ok(std::io::read_to_string(file.take(end - start))?)
    }
}
