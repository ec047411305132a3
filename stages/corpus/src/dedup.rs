//! The `dedup` stage: drops repeats, and near-duplicates of a test set's lines.
//! It stores a 128-bit hash of each row, so its memory does not depend on the lines' length.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use torna_stage::rows::{self, Row, RowStream, Side};
use torna_stage::{
    Context, ExternalDependencies, Input, InputSet, OutputSchema, Stage, artifact::Corpus,
};
use torna_text::normalize::{normalize_line, to_nfc};
use xxhash_rust::xxh3::xxh3_128;

use crate::filter::{FilterDecision, partition_rows};
use crate::tags::{TagParser, TagSyntax, collect_tags, declare_tags};

const OVERLAP: &str = "overlap";
const REPEAT: &str = "repeat";

/// Drop exact repeats, and overlap with test sets.
///
/// One of each line or pair is kept, and so is the order. Composed and decomposed accents
/// count as equal. Lines with different tags, such as two target languages', are not repeats.
#[derive(Deserialize, JsonSchema)]
pub struct Dedup {
    /// A text or a parallel corpus.
    input: Input<Corpus>,
    /// Test sets, as texts or parallel corpora. A pair is dropped if either of its sides equals any
    /// of their lines, apart from case, punctuation, spacing, invisible characters and tags.
    against: Option<InputSet<Corpus>>,
    /// Call a pair a repeat when this side alone has been seen. Without it, both sides must match.
    /// The metric `conflicts` counts the repeats whose other side differs from the kept pair's.
    by: Option<Side>,
    /// Which occurrence to keep. With `by: source`, `last` lets a later correction replace a translation.
    #[serde(default)]
    keep: Occurrence,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Occurrence {
    #[default]
    First,
    Last,
}

/// What identifies a row and its repeats.
#[derive(Clone, Copy)]
struct HashedRow {
    /// Equal for repeats. As bytes, it needs no padding in a table.
    key: [u8; 16],
    index: usize,
    /// The hash of the side that `by` ignores.
    other_side_hash: u64,
}

impl Stage for Dedup {
    const KIND: &str = "dedup";
    const VERSION: u32 = 2;

    fn get_output_schema(&self) -> OutputSchema {
        OutputSchema::corpus_like(&self.input).with_recorded_rows().with_dropped_part()
    }

    fn declare_dependencies(&self, dependencies: &mut ExternalDependencies) -> Result<()> {
        dependencies.add_tags("input", &self.input);
        declare_tags(dependencies, "against", self.get_test_sets());
        Ok(())
    }

    fn run(&self, cx: &Context) -> Result<()> {
        let test_hashes = self.hash_test_sets(cx)?;
        let parser = TagParser::new(&self.input, TagSyntax::CodesAndWords);
        let measure = |row: Row| {
            let overlaps = !test_hashes.is_empty()
                && parser
                    .parse_row(row)
                    .filter_map(|line| hash_normalized(line.text))
                    .any(|hash| test_hashes.contains(&hash));
            (!overlaps).then(|| self.hash_row(row))
        };
        // The index and `other_side_hash` of the row that is kept for each key.
        let mut kept_rows = HashMap::default();
        if self.keep == Occurrence::Last {
            RowStream::open(cx, &self.input)?.for_each_batch(|batch| {
                for row in rows::measure_rows(batch, measure).into_iter().flatten().flatten() {
                    kept_rows.insert(row.key, (row.index, row.other_side_hash));
                }
                Ok(())
            })?;
        }
        // The default needs only the keys, which take half the memory.
        let needs_only_keys = self.keep == Occurrence::First && self.by.is_none();
        let (mut seen_keys, mut conflict_count) = (HashSet::default(), 0u64);
        let decide = |row: Option<HashedRow>| {
            let Some(HashedRow { key, index, other_side_hash }) = row else {
                return FilterDecision::Drop(OVERLAP);
            };
            let is_kept = if needs_only_keys {
                seen_keys.insert(u128::from_le_bytes(key))
            } else {
                let kept = *kept_rows.entry(key).or_insert((index, other_side_hash));
                conflict_count += u64::from(kept.1 != other_side_hash);
                kept.0 == index
            };
            if is_kept { FilterDecision::KEEP } else { FilterDecision::Drop(REPEAT) }
        };
        partition_rows(cx, &self.input, &[""], &[REPEAT, OVERLAP], measure, decide)?
            .report_nonempty(cx)?;
        if self.by.is_some() {
            cx.record_metric("conflicts", conflict_count);
        }
        Ok(())
    }
}

impl Dedup {
    fn get_test_sets(&self) -> &[Input<Corpus>] {
        self.against.as_deref().unwrap_or_default()
    }

    fn hash_test_sets(&self, cx: &Context) -> Result<HashSet<u128>> {
        let tags = collect_tags(self.get_test_sets());
        let parser = TagParser::with_tags(&tags, TagSyntax::CodesAndWords);
        let mut hashes = HashSet::default();
        for test_set in self.get_test_sets() {
            RowStream::open(cx, test_set)?.for_each_row(|row| {
                hashes.extend(parser.parse_row(row).filter_map(|line| hash_normalized(line.text)));
                Ok(())
            })?;
        }
        Ok(hashes)
    }

    fn hash_row(&self, row: Row) -> HashedRow {
        let hash_line = |line| xxh3_128(to_nfc(line).as_bytes());
        let (key, other_side_hash) = match self.by {
            Some(Side::Source) => (hash_line(row.source()), hash_line(row.target())),
            Some(Side::Target) => (hash_line(row.target()), hash_line(row.source())),
            // The odd factor keeps (a, b) apart from (b, a), and (a, a) from (b, b).
            None => {
                let combine = |sum: u128, hash| sum.wrapping_mul(0x1_0000_0005).wrapping_add(hash);
                (row.lines().map(hash_line).fold(0, combine), 0)
            }
        };
        let (key, index) = (key.to_le_bytes(), row.get_index());
        HashedRow { key, index, other_side_hash: other_side_hash as u64 }
    }
}

/// The hash of the normalised form of `text`, unless it is blank.
fn hash_normalized(text: &str) -> Option<u128> {
    let normalized = normalize_line(text);
    (!normalized.is_empty()).then(|| xxh3_128(normalized.as_bytes()))
}
