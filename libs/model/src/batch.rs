//! Sentences packed end to end as the rows of one matrix, and the cutting of work into batches.

use std::ops::Range;

use crate::SpecialTokens;
use crate::ops::{AttentionLayout, IndexArray, Indices, Segment};

pub struct PackedSequences {
    pub input_ids: Indices,
    /// Each row's position in its sentence.
    pub positions: Indices,
    /// Each sentence's rows.
    pub spans: Vec<Range<usize>>,
    /// That of its self-attention.
    pub layout: AttentionLayout,
    /// The row of the dropout masks that its first row has.
    pub first_row: usize,
}

impl PackedSequences {
    /// Each sentence between `prefix` and `suffix`.
    pub fn new(prefix: &[u32], sentences: &[impl AsRef<[u32]>], suffix: &[u32]) -> Self {
        let (mut input_ids, mut spans) = (Vec::new(), Vec::new());
        for sentence in sentences {
            let start = input_ids.len();
            input_ids.extend([prefix, sentence.as_ref(), suffix].into_iter().flatten());
            spans.push(start..input_ids.len());
        }
        Self {
            input_ids: input_ids.into_iter().collect(),
            positions: spans.iter().flat_map(|span| 0..span.len() as u32).collect(),
            layout: create_layout(&spans, &spans, false),
            spans,
            first_row: 0,
        }
    }

    /// What an encoder reads and a decoder predicts.
    pub fn append_eos(sentences: &[impl AsRef<[u32]>], special: SpecialTokens) -> Self {
        Self::new(&[], sentences, &[special.eos])
    }

    /// What a decoder reads: each row holds the token before the one to predict, and sees no later row.
    pub fn shift_tokens_right(sentences: &[impl AsRef<[u32]>], special: SpecialTokens) -> Self {
        let sequences = Self::new(&[special.decoder_start], sentences, &[]);
        Self { layout: create_layout(&sequences.spans, &sequences.spans, true), ..sequences }
    }
}

/// Span N of `queries` attends to span N of `keys`.
fn create_layout(
    queries: &[Range<usize>],
    keys: &[Range<usize>],
    is_causal: bool,
) -> AttentionLayout {
    let pairs = queries.iter().cloned().zip(keys.iter().cloned());
    AttentionLayout::new(pairs.map(|(queries, keys)| Segment { queries, keys }), is_causal)
}

/// Aligned sentences, as teacher forcing reads them.
pub struct Batch {
    pub source: PackedSequences,
    pub decoder_input: PackedSequences,
    pub cross_layout: AttentionLayout,
    /// One for all the copies of a row.
    pub labels: Indices,
}

impl Batch {
    /// Each example is a source and a target, and appears `copy_count` times in a row.
    pub fn new(examples: &[[Vec<u32>; 2]], copy_count: usize, special: SpecialTokens) -> Self {
        let list_side = |side: usize, copy_count| -> Vec<_> {
            examples
                .iter()
                .flat_map(|example| std::iter::repeat_n(&example[side], copy_count))
                .collect()
        };
        let source = PackedSequences::append_eos(&list_side(0, copy_count), special);
        let decoder_input = PackedSequences::shift_tokens_right(&list_side(1, copy_count), special);
        Self {
            cross_layout: create_layout(&decoder_input.spans, &source.spans, false),
            labels: PackedSequences::append_eos(&list_side(1, 1), special).input_ids,
            source,
            decoder_input,
        }
    }

    /// The decoder's rows of a batch with two copies, ordered so that those of one label are adjacent.
    pub fn interleave_copies(&self) -> Vec<u32> {
        let pairs = self.decoder_input.spans.as_chunks().0.iter().cloned();
        let rows = pairs.flat_map(|[first, second]| first.zip(second));
        rows.flat_map(|(first, second)| [first as u32, second as u32]).collect()
    }

    /// All that the kernels of a pass read, with those of its backward pass if `is_training`.
    pub fn list_index_arrays(&self, is_training: bool) -> Vec<IndexArray<'_>> {
        let sides = [&self.source, &self.decoder_input];
        let layouts = [&sides[0].layout, &sides[1].layout, &self.cross_layout];
        let mut arrays = vec![IndexArray::Values(&self.labels)];
        arrays.extend(
            sides
                .iter()
                .flat_map(|side| [&side.input_ids, &side.positions].map(IndexArray::Values)),
        );
        arrays.extend(layouts.map(IndexArray::KeyRanges));
        if is_training {
            arrays.extend(sides.map(|side| IndexArray::TokenGroups(&side.input_ids)));
            arrays.extend(layouts.map(IndexArray::QueryRanges));
        }
        arrays
    }
}

/// Cuts `items`, in order, into batches whose costs sum to at most `budget`. An item whose cost
/// exceeds `budget` forms its own batch.
pub fn batch_by_size<T>(items: &[T], budget: usize, get_cost: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let (mut batches, mut start, mut total) = (Vec::new(), 0, 0);
    for (index, item) in items.iter().enumerate() {
        if index > start && total + get_cost(item) > budget {
            batches.push(&items[start..index]);
            (start, total) = (index, 0);
        }
        total += get_cost(item);
    }
    if start < items.len() {
        batches.push(&items[start..]);
    }
    batches
}

/// The distinct items in order of first appearance, and each item's index among them.
pub fn deduplicate<T: Copy + Eq + std::hash::Hash>(
    items: impl Iterator<Item = T>,
) -> (Vec<T>, Vec<usize>) {
    let (mut distinct, mut seen) = (Vec::new(), std::collections::HashMap::new());
    let get_index = |item| {
        *seen.entry(item).or_insert_with(|| {
            distinct.push(item);
            distinct.len() - 1
        })
    };
    let indices = items.map(get_index).collect();
    (distinct, indices)
}
