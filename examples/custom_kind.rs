//! A `torna` executable with one more stage kind, written as an outside crate would write it: with
//! `torna` as its only dependency. docs/extending.md explains it.

use std::collections::{BTreeMap, HashSet};
use std::process::ExitCode;

use torna::anyhow::Result;
use torna::schemars::JsonSchema;
use torna::serde::Deserialize;
use torna::stage::artifact::Text;
use torna::stage::{Context, Input, Kind, OutputSchema, ReportSection, ResourceClass, Stage, Type};
use torna::text::segment::split_words;
use torna::text::{Reader, Writer};

/// Score each line by the fraction of its words that a training text lacks.
#[derive(Deserialize, JsonSchema)]
#[serde(crate = "torna::serde")]
#[schemars(crate = "torna::schemars")]
struct UnknownWordRate {
    /// The text to score.
    input: Input<Text>,
    /// The text whose words count as known.
    train: Input<Text>,
    /// Compare words in lower case.
    #[serde(default)]
    lowercase: bool,
}

impl UnknownWordRate {
    fn read_lines(&self, input: &Input<Text>) -> Result<impl Iterator<Item = Result<String>>> {
        let lines = Reader::open(input.get_path())?.lines();
        Ok(lines.map(|line| if self.lowercase { Ok(line?.to_lowercase()) } else { line }))
    }
}

impl Stage for UnknownWordRate {
    const KIND: &str = "unknown_word_rate";
    const VERSION: u32 = 1;
    // It holds a whole vocabulary in memory, so it gets a worker process of its own.
    const RESOURCE_CLASS: ResourceClass = ResourceClass::Heavy;
    const REPORT_SECTION: Option<ReportSection> = Some(ReportSection::ScoreHistogram);

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::group()
            .with_rows_of(&self.input)
            .with_part("scores", OutputSchema::file(Type::Scores))
    }

    fn run(&self, context: &Context) -> Result<()> {
        let mut known_words = HashSet::new();
        for line in self.read_lines(&self.train)? {
            context.check_stop()?;
            known_words.extend(split_words(&line?).map(String::from));
        }
        context.log(format!("process {} holds {} words", std::process::id(), known_words.len()));

        let mut unknown_word_counts: BTreeMap<String, usize> = BTreeMap::new();
        let mut scores = Writer::create(context.get_part_path("scores"))?;
        for line in self.read_lines(&self.input)? {
            context.check_stop()?;
            let line = line?;
            let (known, unknown): (Vec<_>, Vec<_>) =
                split_words(&line).partition(|&word| known_words.contains(word));
            let rate = unknown.len() as f64 / (known.len() + unknown.len()).max(1) as f64;
            scores.write_line(&rate.to_string())?;
            for word in unknown {
                *unknown_word_counts.entry(word.into()).or_default() += 1;
            }
        }
        scores.finish()?;

        context.record_metric("unknown_words", unknown_word_counts.len());
        if let Some((word, count)) = unknown_word_counts.iter().max_by_key(|&(_, count)| count) {
            context.record_warning(format!("`train` lacks `{word}`, which occurs {count} times"));
        }
        Ok(())
    }
}

#[global_allocator]
static ALLOCATOR: torna::MiMalloc = torna::MiMalloc;

fn main() -> ExitCode {
    let mut kinds = torna::list_builtin_kinds();
    kinds.push(Kind::of::<UnknownWordRate>());
    torna::main(kinds)
}
