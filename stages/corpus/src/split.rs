//! The `split` stage: holds rows out for validation and testing, by a hash of their normalised source.
//!
//! `test` takes the lowest hashes and `valid` the highest, each up to a cutoff. Adding rows can only
//! move a cutoff towards its own end of the range, so no row of `train` ever becomes held out.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use torna_stage::random;
use torna_stage::rows::{Row, RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, OutputSchema, Stage, ValidationError, artifact::Corpus,
};
use torna_text::normalize::normalize_line;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::filter::{FilterDecision, partition_rows};
use crate::tags::{TagParser, TagSyntax};

const PARTS: [&str; 3] = ["train", "valid", "test"];
const TRAIN: usize = 0;
const VALID: usize = 1;
const TEST: usize = 2;

/// Split a corpus into parts for training, validation and testing.
///
/// The parts are `train` and `valid`, and `test` if that is set. Each keeps the input's order. A
/// seeded hash of the source assigns each line, so lines whose sources are equal apart from case,
/// punctuation, spacing and tags share a part. Blank sources go to `train`. Targets are not compared:
/// to keep a held-out target out of training too, `dedup` `train` against the other parts.
///
/// When the input is reordered, every line stays in its part. When it grows, no line moves into
/// `valid` or `test`. A fraction then keeps its lines, while a number of lines passes some to `train`
/// to make room for new ones.
#[derive(Deserialize, JsonSchema)]
pub struct Split {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// The size of `valid`. Below 1, it is each source's probability of being taken; if none is, the
    /// part gets one source, as if its size were 1. Otherwise it is a number of lines, which is exceeded
    /// only by near-duplicates of the last line taken.
    #[serde(default = "default_valid")]
    #[schemars(range(min = 0))]
    valid: f64,
    /// The size of `test`, written as for `valid`. Neither size changes the other part.
    #[schemars(range(min = 0))]
    test: Option<f64>,
    /// The seed of the hash.
    #[serde(default = "random::default_seed")]
    seed: u64,
}

fn default_valid() -> f64 {
    0.05
}

impl Stage for Split {
    const KIND: &str = "split";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        let add_part = |group: OutputSchema, part: &&str| {
            group.with_part(part, OutputSchema::corpus_like(&self.input).with_recorded_rows())
        };
        self.get_parts().iter().fold(OutputSchema::group(), add_part)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        let sizes = [("valid", self.valid), ("test", self.test.unwrap_or(0.0))];
        if let Some((part, size)) =
            sizes.iter().find(|(_, size)| *size > 1.0 && size.fract() != 0.0)
        {
            return Err(ValidationError::new(
                *part,
                format!("{size} is neither a fraction nor a number of lines"),
            )
            .with_help("write a fraction below 1, such as 0.05, or a whole number"));
        }
        if sizes.iter().map(|&(_, size)| size).filter(|&size| size < 1.0).sum::<f64>() >= 1.0 {
            return Err(ValidationError::new(
                "test",
                "`valid` and `test` leave no lines for `train`",
            ));
        }
        Ok(())
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let parser = TagParser::new(&self.input, TagSyntax::CodesAndWords);
        let hashes = RowStream::open(cx, &self.input)?.map_rows(|row| {
            let normalized = normalize_line(parser.get_text(row, Side::Source));
            (!normalized.is_empty()).then(|| xxh3_64_with_seed(normalized.as_bytes(), self.seed))
        })?;
        let test_cutoff = find_cutoff(self.test.unwrap_or(0.0), hashes.iter().flatten().copied());
        let valid_cutoff = find_cutoff(self.valid, hashes.iter().flatten().map(|hash| !hash));
        let get_part_index = |hash: Option<u64>| match hash {
            Some(hash) if Some(hash) <= test_cutoff => TEST,
            Some(hash) if Some(!hash) <= valid_cutoff => VALID,
            _ => TRAIN,
        };

        let mut line_counts = [0; PARTS.len()];
        hashes.iter().for_each(|&hash| line_counts[get_part_index(hash)] += 1);
        ensure!(
            hashes.is_empty()
                || hashes.iter().any(|&hash| hash.is_some() && get_part_index(hash) == TRAIN),
            "`valid` takes {} and `test` {} of the {} lines of `{}`, and nothing is left for `train`. \
             Lower their sizes, or give the stage more lines with distinct sources",
            line_counts[VALID],
            line_counts[TEST],
            hashes.len(),
            self.input.get_name()
        );
        for index in (VALID..self.get_parts().len()).chain([TRAIN]) {
            cx.record_metric(PARTS[index], line_counts[index]);
        }

        let decide = |row: Row| FilterDecision::Keep(get_part_index(hashes[row.get_index()]));
        partition_rows(cx, &self.input, self.get_parts(), &[], decide, |decision| decision)?
            .report(cx)
    }
}

impl Split {
    fn get_parts(&self) -> &'static [&'static str] {
        if self.test.is_some() { &PARTS } else { &PARTS[..TEST] }
    }
}

/// The highest of the values that a part of `size` takes, or `None` if it takes none.
/// More `hashes` never raise it above a hash that it excluded.
fn find_cutoff(size: f64, hashes: impl Iterator<Item = u64>) -> Option<u64> {
    if size == 0.0 {
        None
    } else if size < 1.0 {
        Some(hashes.min()?.max((size * u64::MAX as f64) as u64))
    } else {
        let mut hashes: Vec<_> = hashes.collect();
        let index = (size as usize).min(hashes.len()).checked_sub(1)?;
        Some(*hashes.select_nth_unstable(index).1)
    }
}
