//! The right operand of a product, laid out in the order in which the inner loop reads it.
//! A weight is packed once and then serves every product until it changes.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use fearless_simd::prelude::*;

use crate::compute_type::{compute_scale, interleave_halves, round_to_bf16, round_to_int16};
use crate::microkernel::{get_panel_width, prefetch_line};
use crate::simd::{self, LANES, vectorized};
use crate::transpose::transpose;
use crate::{ComputeType, Matrix};

/// Sixteen words, aligned so that no load crosses a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([f32; LANES]);

/// A `[depth, columns]` matrix as panels of `width` columns, each holding its steps one after another.
pub struct PackedMatrix {
    /// Each holds whole panels.
    blocks: Vec<Vec<CacheLine>>,
    /// For integers, each column's scale, to the end of the last panel.
    quantization_scales: Vec<f32>,
    pub(crate) compute_type: ComputeType,
    /// Steps in a panel: the matrix's rows, or their groups in a narrow format.
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) width: usize,
}

pub(crate) struct Panel<'a> {
    pub first_column: usize,
    pub words: &'a [f32],
    pub quantization_scales: &'a [f32],
}

impl PackedMatrix {
    pub fn column_count(&self) -> usize {
        self.columns
    }

    pub fn new(matrix: Matrix, compute_type: ComputeType) -> Self {
        Self::from_columns(matrix, 0..matrix.column_count(), compute_type)
    }

    pub(crate) fn from_columns(
        matrix: Matrix,
        columns: Range<usize>,
        compute_type: ComputeType,
    ) -> Self {
        let (rows, depth, width) = (
            matrix.row_count(),
            compute_type.count_words(matrix.row_count()),
            get_panel_width(compute_type),
        );
        let padded = columns.len().next_multiple_of(width);
        let quantization_scales = if compute_type == ComputeType::Int16 {
            compute_column_scales(matrix, columns.clone(), padded)
        } else {
            Vec::new()
        };
        let inverse_scales: Vec<_> =
            quantization_scales.iter().map(|scale| scale.recip()).collect();
        let mut lines = vec![CacheLine::zeroed(); padded / LANES * depth];
        let lines_per_step = width / LANES;
        let line_offsets: Vec<_> = (0..columns.len().div_ceil(LANES))
            .map(|line| line / lines_per_step * lines_per_step * depth + line % lines_per_step)
            .collect();
        let rows_per_step = if compute_type == ComputeType::Fp32 { 1 } else { 2 };
        vectorized!(simd => {
            let part = |row| if row < rows { &matrix.row(row)[columns.clone()] } else { &[] };
            let line = |values: &[f32], start: usize| simd::load(simd, values.get(start..).unwrap_or_default(), 0.0).to_array();
            for first in (0..depth).step_by(STEP_BLOCK_SIZE) {
                for (start, line_offset) in (0..).step_by(LANES).zip(&line_offsets) {
                    for step in first..depth.min(first + STEP_BLOCK_SIZE) {
                        // Rows of a wide matrix are pages apart, where the hardware prefetcher stops.
                        for row in 0..rows_per_step {
                            let index = ((step + 2 * STEP_BLOCK_SIZE) * rows_per_step + row) * matrix.column_count() + columns.start + start;
                            prefetch_line(matrix.values().as_ptr().wrapping_add(index));
                        }
                        lines[line_offset + step * lines_per_step] = CacheLine(match compute_type {
                            ComputeType::Fp32 => line(part(step), start),
                            ComputeType::Bf16 => interleave_halves(line(part(2 * step), start), line(part(2 * step + 1), start), |value, _| round_to_bf16(value)),
                            ComputeType::Fp16 | ComputeType::Int8 => unreachable!("only training packs columns, and no CPU trains in {compute_type:?}"),
                            ComputeType::Int16 => {
                                let inverse_scales = line(&inverse_scales, start);
                                interleave_halves(line(part(2 * step), start), line(part(2 * step + 1), start), |value, lane| round_to_int16(value * inverse_scales[lane]))
                            }
                        });
                    }
                }
            }
        });
        Self {
            blocks: vec![lines],
            quantization_scales,
            compute_type,
            depth,
            columns: columns.len(),
            width,
        }
    }

    /// Packs the transpose of `matrix`.
    pub fn transposed(matrix: Matrix, compute_type: ComputeType) -> Self {
        let (columns, depth, width) = (
            matrix.row_count(),
            compute_type.count_words(matrix.column_count()),
            get_panel_width(compute_type),
        );
        let (mut words, mut quantization_scales) = (vec![0.0; width * depth], Vec::new());
        let panel_length = width * matrix.column_count();
        let pack_block = |values: &[f32]| {
            let mut lines =
                Vec::with_capacity(values.len().div_ceil(panel_length) * width / LANES * depth);
            for rows in values.chunks(panel_length) {
                let rows = Matrix::new(rows, matrix.column_count());
                compute_type.encode_rows(rows, &mut words, depth, &mut quantization_scales);
                if compute_type == ComputeType::Int8 {
                    // The instruction takes one operand unsigned, so each weight is raised by 128.
                    words
                        .iter_mut()
                        .for_each(|word| *word = f32::from_bits(word.to_bits() ^ 0x8080_8080));
                }
                let written_count = lines.len();
                lines.resize(written_count + width / LANES * depth, CacheLine::zeroed());
                let panel = bytemuck::cast_slice_mut(&mut lines[written_count..]);
                transpose((&words, depth), [rows.row_count(), depth], (panel, width));
            }
            lines
        };
        let panels_per_block = BLOCK_BYTES.div_ceil(size_of::<f32>() * width * depth);
        let blocks =
            matrix.values().chunks(panels_per_block * panel_length).map(pack_block).collect();
        quantization_scales.resize(quantization_scales.len().next_multiple_of(width), 0.0);
        Self { blocks, quantization_scales, compute_type, depth, columns, width }
    }

    pub(crate) fn panels(&self) -> impl Iterator<Item = Panel<'_>> {
        let panels = self
            .blocks
            .iter()
            .flat_map(|block| block.chunks_exact(self.width / LANES * self.depth));
        (0..).step_by(self.width).zip(panels).map(|(first_column, lines)| Panel {
            first_column,
            words: bytemuck::cast_slice(lines),
            quantization_scales: self.quantization_scales.get(first_column..).unwrap_or_default(),
        })
    }
}

/// A large weight is packed in blocks of about this size, which reuse the memory that loading the others
/// has freed. One allocation for all would need new memory.
const BLOCK_BYTES: usize = 4 << 20;
/// Few enough rows for the hardware prefetcher, and enough for the writes to come in runs.
const STEP_BLOCK_SIZE: usize = 4;

fn compute_column_scales(matrix: Matrix, columns: Range<usize>, padded: usize) -> Vec<f32> {
    let mut sums = vec![0.0; padded];
    vectorized!(_ => {
        for row in matrix.rows() {
            for (sum, value) in sums.iter_mut().zip(&row[columns.clone()]) {
                *sum += value * value;
            }
        }
        sums.iter_mut().for_each(|sum| *sum = compute_scale(*sum));
    });
    sums
}
