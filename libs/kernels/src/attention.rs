//! Multi-head attention over sentences packed end to end, with no padding, and its gradient.
//! The backward pass recomputes the weights, which costs less than storing them.

use std::ops::Range;

use crate::gemm::multiply_fp32;
use crate::microkernel::{GemmBlock, LeftOperand, prefetch};
use crate::parallel::{count_items_per_task, run_tasks};
use crate::simd::{self, LANES, vectorized};
use crate::transpose::transpose;
use crate::{Dropout, Matrix, softmax::softmax};

/// Query rows, and the rows of keys and values that they attend to.
#[derive(Clone, Debug)]
pub struct Segment {
    pub queries: Range<usize>,
    pub keys: Range<usize>,
}

/// A score is `scale * (query . key + bias)`.
#[derive(Clone, Copy)]
pub struct Scoring<'a> {
    pub scale: f32,
    /// `[heads, distances]`, by a key's position minus its query's. The middle column is for zero.
    pub relative_bias: Option<Matrix<'a>>,
}

impl Scoring<'_> {
    /// Adds the bias of one head to the `scores` of the query at `position`.
    #[inline(always)]
    pub(crate) fn add_bias(&self, head: usize, position: usize, scores: &mut [f32]) {
        if let Some(bias) = self.relative_bias {
            simd::add(scores, &bias.row(head)[bias.column_count() / 2 - position..]);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `[query rows, dim]`
    pub queries: Matrix<'a>,
    /// `[key rows, 2 * dim]`: each row's key, then its value.
    pub key_values: Matrix<'a>,
    pub segments: &'a [Segment],
    pub head_count: usize,
    pub scoring: Scoring<'a>,
    /// Whether a segment's n-th query sees only its first n keys.
    pub is_causal: bool,
    /// On the weights, whose row is `query row * head_count + head` and whose column is the key's position.
    pub dropout: Dropout,
}

impl Attention<'_> {
    pub fn forward(self) -> Vec<f32> {
        let dim = self.queries.column_count();
        let mut out = vec![0.0; self.queries.values().len()];
        let parts = self.split_output(&mut out, dim, |segment| segment.queries.end);
        run_tasks(self.split_segments().zip(parts), |(task, (start, out))| {
            let [mut transposed_buffer, mut weights, mut context, mut copy] =
                <[Scratch; 4]>::default();
            for head in task.iterate_heads() {
                self.compute_weights(&head, &mut transposed_buffer, &mut weights);
                self.apply_dropout(&head, &mut weights);
                context.multiply(weights.view(), copy.pad_to_vectors(head.values));
                context.write(&mut out[head.query_offset - start..], dim);
            }
        });
        out
    }

    /// The gradients of `queries` and `key_values`. The segments' keys must be disjoint and in order.
    pub fn backward(self, gradient: Matrix) -> [Vec<f32>; 2] {
        let dim = self.queries.column_count();
        let mut query_gradient = vec![0.0; self.queries.values().len()];
        let mut key_value_gradient = vec![0.0; self.key_values.values().len()];
        let queries = self.split_output(&mut query_gradient, dim, |segment| segment.queries.end);
        let keys = self.split_output(&mut key_value_gradient, 2 * dim, |segment| segment.keys.end);
        run_tasks(self.split_segments().zip(queries.zip(keys)), |(task, parts)| {
            let ((query_start, query_gradient), (key_start, key_value_gradient)) = parts;
            let [mut transposed_buffer, mut weights, mut score_gradient, mut result, mut copy] =
                <[Scratch; 5]>::default();
            for head in task.iterate_heads() {
                let output_gradient =
                    View { values: &gradient.values()[head.query_offset..], ..head.queries };
                self.compute_weights(&head, &mut transposed_buffer, &mut weights);
                score_gradient.multiply(output_gradient, transposed_buffer.transpose(head.values));
                self.apply_dropout(&head, &mut score_gradient);
                softmax_backward(&weights, &mut score_gradient, self.scoring.scale);
                self.apply_dropout(&head, &mut weights);

                let key_gradient = &mut key_value_gradient[head.key_offset - key_start..];
                result.multiply(score_gradient.view(), copy.pad_to_vectors(head.keys));
                result.write(&mut query_gradient[head.query_offset - query_start..], dim);
                result.multiply(
                    score_gradient.view().transposed(),
                    copy.pad_to_vectors(head.queries),
                );
                result.write(key_gradient, 2 * dim);
                result.multiply(weights.view().transposed(), copy.pad_to_vectors(output_gradient));
                result.write(&mut key_gradient[dim..], 2 * dim);
            }
        });
        [query_gradient, key_value_gradient]
    }

    /// The segments of each task.
    fn split_segments(self) -> impl Iterator<Item = Self> {
        let chunks = self.segments.chunks(count_items_per_task(self.segments.len()));
        chunks.map(move |segments| Self { segments, ..self })
    }

    /// Each task's rows of `values`, with the index of their first element.
    fn split_output(
        self,
        mut values: &mut [f32],
        width: usize,
        get_end_row: fn(&Segment) -> usize,
    ) -> impl Iterator<Item = (usize, &mut [f32])> {
        self.split_segments().scan(0, move |start, task| {
            let end = get_end_row(task.segments.last()?) * width;
            let part = values.split_off_mut(..end - *start).expect("segments lie within the rows");
            Some((std::mem::replace(start, end), part))
        })
    }

    fn iterate_heads(&self) -> impl Iterator<Item = Head<'_>> {
        let dim = self.queries.column_count();
        let size = dim / self.head_count;
        self.segments.iter().enumerate().flat_map(move |(index, segment)| {
            (0..self.head_count).map(move |head| {
                // Heads read across rows, so each fetches its part of the next segment in order.
                if let Some(next) = self.segments.get(index + 1) {
                    for (rows, matrix) in
                        [(&next.keys, self.key_values), (&next.queries, self.queries)]
                    {
                        let part = rows.len() * matrix.column_count() / self.head_count;
                        prefetch(
                            &matrix.values()[rows.start * matrix.column_count() + head * part..]
                                [..part],
                        );
                    }
                }
                let query_offset = segment.queries.start * dim + head * size;
                let key_offset = segment.keys.start * 2 * dim + head * size;
                let key_values = |start| {
                    View::new(
                        &self.key_values.values()[start..],
                        [segment.keys.len(), size],
                        2 * dim,
                    )
                };
                Head {
                    queries: View::new(
                        &self.queries.values()[query_offset..],
                        [segment.queries.len(), size],
                        dim,
                    ),
                    keys: key_values(key_offset),
                    values: key_values(key_offset + dim),
                    query_offset,
                    key_offset,
                    dropout_row: segment.queries.start * self.head_count + head,
                }
            })
        })
    }

    /// The softmax of the scores, as `[queries, keys]`.
    fn compute_weights(&self, head: &Head, transposed_buffer: &mut Scratch, weights: &mut Scratch) {
        weights.multiply(head.queries, transposed_buffer.transpose(head.keys));
        let (keys, scale) = (head.keys.shape[0], self.scoring.scale);
        vectorized!(simd => {
            for (query, row) in weights.rows_mut().enumerate() {
                self.scoring.add_bias(head.dropout_row % self.head_count, query, row);
                let seen = if self.is_causal { query + 1 } else { keys };
                for (key, score) in row.iter_mut().enumerate() {
                    *score = if key < seen { *score } else { f32::NEG_INFINITY };
                }
                softmax(simd, row, scale);
            }
        });
    }

    fn apply_dropout(&self, head: &Head, weights: &mut Scratch) {
        if self.dropout.is_enabled() {
            vectorized!(_ => {
                for (query, row) in weights.rows_mut().enumerate() {
                    self.dropout.apply_to_row(head.dropout_row + query * self.head_count, row);
                }
            });
        }
    }
}

fn softmax_backward(weights: &Scratch, gradient: &mut Scratch, scale: f32) {
    vectorized!(simd => {
        for (weights, gradient) in weights.values.chunks_exact(weights.stride()).zip(gradient.rows_mut()) {
            let mean = simd::dot(simd, weights, gradient);
            for (gradient, weight) in gradient.iter_mut().zip(weights) {
                *gradient = (*gradient - mean) * weight * scale;
            }
        }
    });
}

/// One head of one segment, with its offsets in `queries` and `key_values`.
struct Head<'a> {
    queries: View<'a>,
    keys: View<'a>,
    values: View<'a>,
    query_offset: usize,
    key_offset: usize,
    dropout_row: usize,
}

#[derive(Clone, Copy)]
struct View<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> View<'a> {
    fn new(values: &'a [f32], shape: [usize; 2], stride: usize) -> Self {
        Self { values, shape, strides: [stride, 1] }
    }

    fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    fn row(&self, index: usize) -> &'a [f32] {
        &self.values[index * self.strides[0]..][..self.shape[1]]
    }
}

/// A small reusable matrix whose rows are padded with zeros to whole vectors.
#[derive(Default)]
struct Scratch {
    values: Vec<f32>,
    shape: [usize; 2],
}

impl Scratch {
    fn stride(&self) -> usize {
        self.shape[1].next_multiple_of(LANES)
    }

    fn view(&self) -> View<'_> {
        View::new(&self.values, self.shape, self.stride())
    }

    fn rows_mut(&mut self) -> std::slice::ChunksExactMut<'_, f32> {
        let stride = self.stride();
        self.values.chunks_exact_mut(stride)
    }

    fn clear(&mut self, shape: [usize; 2]) {
        self.shape = shape;
        self.values.clear();
        self.values.resize(shape[0] * self.stride(), 0.0);
    }

    /// `view` itself if its rows are whole vectors, or else a padded copy.
    fn pad_to_vectors<'a>(&'a mut self, view: View<'a>) -> View<'a> {
        if view.shape[1].is_multiple_of(LANES) {
            return view;
        }
        self.clear(view.shape);
        for (index, row) in self.rows_mut().enumerate() {
            row[..view.shape[1]].copy_from_slice(view.row(index));
        }
        self.view()
    }

    fn transpose(&mut self, view: View) -> View<'_> {
        self.clear(view.transposed().shape);
        let stride = self.stride();
        transpose((view.values, view.strides[0]), view.shape, (&mut self.values, stride));
        self.view()
    }

    fn multiply(&mut self, left: View, right: View) {
        self.clear([left.shape[0], right.shape[1]]);
        let stride = self.stride();
        multiply_fp32(GemmBlock::new(
            LeftOperand {
                words: left.values,
                row_stride: left.strides[0],
                step_stride: left.strides[1],
            },
            (right.values, right.strides[0]),
            (&mut self.values, stride),
            [left.shape[0], stride, left.shape[1]],
        ));
    }

    fn write(&self, out: &mut [f32], stride: usize) {
        for (row, out) in self.values.chunks_exact(self.stride()).zip(out.chunks_mut(stride)) {
            out[..self.shape[1]].copy_from_slice(&row[..self.shape[1]]);
        }
    }
}
