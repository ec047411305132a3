//! Counts the test lines that each system was trained on or selected on.
//! The corpora come from the roles that kinds declare, and lines are compared in their normalised form.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use indexmap::IndexSet;
use rayon::prelude::*;
use torna_eval::table::{Cell, Table};
use torna_stage::{InputRole, Type};
use torna_text::normalize::normalize_line;
use torna_text::{Reader, split_tag};

use super::InstanceView;
use super::scored_outputs::{ScoredOutput, list_scored_outputs, read_segments};
use super::text::format_thousands;
use super::view::InputView;

const ROLES: [InputRole; 2] = [InputRole::Training, InputRole::Selection];

/// A scoring stage's id, and the index of a row in its table.
type RowKey<'a> = (&'a str, usize);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Overlap {
    /// No stage upstream has an input with this role.
    #[default]
    NoCorpus,
    Counted {
        shared_count: usize,
        line_count: usize,
    },
    /// A corpus or the test set can't be read.
    Unknown,
}

/// For each row, its overlap under each of [`ROLES`]: the highest of its runs.
pub struct Overlaps<'a>(HashMap<RowKey<'a>, [Overlap; 2]>);

impl<'a> Overlaps<'a> {
    /// Reads each corpus once, for all the tables of `views`.
    pub fn count<'v>(views: impl Iterator<Item = &'v InstanceView<'a>>) -> Self
    where
        'a: 'v,
    {
        let (mut index, mut runs) = (TestLineIndex::default(), Vec::new());
        for view in views {
            for scored in list_scored_outputs(view) {
                let corpora = ROLES.map(|role| list_corpora(scored.output.producer, role));
                if corpora.iter().any(|corpora| !corpora.is_empty()) {
                    list_test_texts(&scored).for_each(|text| index.add_text(text));
                    runs.push((view.get_id(), scored, corpora));
                }
            }
        }
        let mut overlaps: HashMap<RowKey, [Overlap; 2]> = HashMap::new();
        for (id, scored, corpora) in &runs {
            let row = overlaps.entry((id, scored.row_index)).or_default();
            for (highest, corpora) in row.iter_mut().zip(corpora) {
                let overlap = index.count_overlap(scored, corpora).unwrap_or(Overlap::Unknown);
                *highest = overlap.max(*highest);
            }
        }
        Self(overlaps)
    }

    /// Adds the counts to `table`, after its labels. `get_key` identifies each of its rows.
    pub fn add_columns<'k>(&self, table: &mut Table, get_key: impl Fn(usize) -> RowKey<'k>) {
        let overlaps: &HashMap<RowKey, _> = &self.0;
        let rows: Vec<[Overlap; 2]> = (0..table.rows.len())
            .map(|row_index| overlaps.get(&get_key(row_index)).copied().unwrap_or_default())
            .collect();
        // Training's zero is worth stating. Selection's is shown only beside a row that has more.
        if rows.iter().any(|[_, selection]| selection.is_nonzero()) {
            let cells = rows.iter().map(|row| row[1].build_cell());
            let note = "Tuned on: the test lines that a stage upstream chose a checkpoint, a weight or a candidate on.";
            insert_column(table, "tuned on", note, cells);
        }
        if rows.iter().any(|[training, _]| *training != Overlap::NoCorpus) {
            let cells = rows.iter().map(|row| row[0].build_cell());
            let note = "Trained on: the test lines whose source or reference the system's models saw in this experiment's training, ignoring case, spaces and punctuation.";
            insert_column(table, "trained on", note, cells);
        }
    }
}

fn insert_column(table: &mut Table, name: &str, note: &str, cells: impl Iterator<Item = Cell>) {
    table.header.insert(table.text_columns, name.into());
    table.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.insert(table.text_columns, cell));
    table.notes.insert(0, note.into());
}

impl Overlap {
    fn is_nonzero(self) -> bool {
        matches!(self, Self::Counted { shared_count: 1.., .. })
    }

    fn build_cell(self) -> Cell {
        match self {
            Self::NoCorpus => "-".into(),
            Self::Unknown => "unknown".into(),
            Self::Counted { shared_count, line_count } => {
                let [shared, total] =
                    [shared_count, line_count].map(|count| format_thousands(count as u64));
                format!("{shared} of {total}").into()
            }
        }
    }
}

/// The corpora with `role` that are upstream of `start`. Training is followed from model to model,
/// and not through data: a back-translation model's corpus is not its student's.
fn list_corpora(start: InstanceView, role: InputRole) -> Vec<InputView> {
    let (mut corpora, mut pending) = (Vec::new(), vec![start]);
    let mut visited_ids = HashSet::from([start.get_id()]);
    while let Some(view) = pending.pop() {
        let is_trained = view.list_inputs().any(|input| input.role == Some(InputRole::Training));
        for input in view.list_inputs() {
            if input.role == Some(role) {
                corpora.extend(input.list_corpora());
            }
            let is_model = matches!(input.get_schema().ty, Type::Model | Type::LanguageModel);
            let is_followed =
                role == InputRole::Selection || is_model || !is_trained && input.role.is_none();
            if is_followed && visited_ids.insert(input.producer.get_id()) {
                pending.push(input.producer);
            }
        }
    }
    corpora
}

fn list_test_texts<'s, 'a>(
    scored: &'s ScoredOutput<'a>,
) -> impl Iterator<Item = &'s InputView<'a>> {
    scored.references.iter().chain(&scored.source)
}

/// The normalised lines of all test sets, and which of them each corpus holds.
#[derive(Default)]
struct TestLineIndex<'a> {
    /// A form's index is its id.
    forms: IndexSet<String>,
    /// For each readable test text, the id of each line; `None` for a blank one.
    ids_by_text: HashMap<&'a str, Vec<Option<usize>>>,
    /// For each file of a corpus that has been read, the ids that it holds.
    ids_by_path: HashMap<PathBuf, HashSet<usize>>,
}

impl<'a> TestLineIndex<'a> {
    fn add_text(&mut self, text: &InputView<'a>) {
        if !self.ids_by_text.contains_key(text.get_name())
            && let Some(segments) = read_segments(text)
        {
            let forms = segments.iter_lines().map(normalize_line);
            let ids = forms.map(|form| (!form.is_empty()).then(|| self.forms.insert_full(form).0));
            self.ids_by_text.insert(text.get_name(), ids.collect());
        }
    }

    /// Returns `None` if a text can't be read. Every test text must have been added by now.
    fn count_overlap(&mut self, scored: &ScoredOutput, corpora: &[InputView]) -> Option<Overlap> {
        if corpora.is_empty() {
            return Some(Overlap::NoCorpus);
        }
        let mut seen_ids = HashSet::<usize>::new();
        for corpus in corpora {
            let (schema, path) = (corpus.get_schema(), corpus.get_path()?);
            let sides = match schema.ty {
                Type::Parallel => {
                    ["source", "target"].map(|side| (path.join(side), &schema.parts[side])).into()
                }
                _ => vec![(path, schema)],
            };
            for (path, schema) in sides {
                if !self.ids_by_path.contains_key(&path) {
                    let ids = self.find_ids(Reader::open(&path).ok()?, &schema.tags).ok()?;
                    self.ids_by_path.insert(path.clone(), ids);
                }
                seen_ids.extend(&self.ids_by_path[&path]);
            }
        }
        let texts = list_test_texts(scored).map(|text| self.ids_by_text.get(text.get_name()));
        let texts: Vec<_> = texts.collect::<Option<_>>()?;
        let is_seen = |&index: &usize| {
            texts.iter().filter_map(|ids| *ids.get(index)?).any(|id| seen_ids.contains(&id))
        };
        let line_count = texts[0].len();
        Some(Overlap::Counted { shared_count: (0..line_count).filter(is_seen).count(), line_count })
    }

    /// Streams a corpus, and returns the ids of the test lines in it.
    fn find_ids(&self, mut reader: Reader, tags: &[String]) -> Result<HashSet<usize>> {
        let mut ids = HashSet::new();
        while let Some(block) = reader.next_block()? {
            ids.par_extend((0..block.len()).into_par_iter().with_min_len(256).filter_map(
                |index| {
                    self.forms.get_index_of(&normalize_line(split_tag(block.line(index), tags).1))
                },
            ));
        }
        Ok(ids)
    }
}
