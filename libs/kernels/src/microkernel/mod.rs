//! The inner loops of every matrix product: a tile of the result, held in registers.
//!
//! They are written here because no Rust library has bf16 or integer products with 32-bit sums, and none takes
//! an fp32 weight packed once for many small products. Each sum runs over its terms in order.
//!
//! # Safety
//! A [`GemmBlock`] is only made by [`GemmBlock::new`], which checks that the last element of each of its
//! three matrices lies inside its slice. The loops below read and write only elements with
//! `row < rows`, `column < columns` and `step < depth`.

use fearless_simd::prelude::*;

use crate::ComputeType;
use crate::simd::LANES;

/// Rows of a full tile. Six rows of four vectors leave room for the operands in 32 registers.
pub const TILE_ROWS: usize = 6;

/// The left operand, read one 32-bit word at a time, so it may be stored either way round.
#[derive(Clone, Copy)]
pub struct LeftOperand<'a> {
    pub words: &'a [f32],
    pub row_stride: usize,
    pub step_stride: usize,
}

/// `out += left * right`, where `right` and `out` have whole vectors in each row.
pub struct GemmBlock<'a> {
    left: LeftOperand<'a>,
    right: &'a [f32],
    right_stride: usize,
    out: &'a mut [f32],
    out_stride: usize,
    rows: usize,
    columns: usize,
    depth: usize,
}

/// Runs `$tile::<ROWS, ..>` down a block, with a shorter tile at the end.
macro_rules! for_each_tile {
    ($block:ident, $tile:ident::<_ $(, $generic:tt)*>($($argument:expr),*)) => {
        for row in (0..$block.rows).step_by(TILE_ROWS) {
            match $block.rows - row {
                1 => $block.$tile::<1 $(, $generic)*>(row $(, $argument)*),
                2 => $block.$tile::<2 $(, $generic)*>(row $(, $argument)*),
                3 => $block.$tile::<3 $(, $generic)*>(row $(, $argument)*),
                4 => $block.$tile::<4 $(, $generic)*>(row $(, $argument)*),
                5 => $block.$tile::<5 $(, $generic)*>(row $(, $argument)*),
                _ => $block.$tile::<TILE_ROWS $(, $generic)*>(row $(, $argument)*),
            }
        }
    };
}

impl<'a> GemmBlock<'a> {
    #[inline(always)]
    pub fn new(
        left: LeftOperand<'a>,
        (right, right_stride): (&'a [f32], usize),
        (out, out_stride): (&'a mut [f32], usize),
        [rows, columns, depth]: [usize; 3],
    ) -> Self {
        assert!(rows > 0 && depth > 0 && columns.is_multiple_of(LANES));
        assert!((rows - 1) * left.row_stride + (depth - 1) * left.step_stride < left.words.len());
        assert!((depth - 1) * right_stride + columns <= right.len());
        assert!((rows - 1) * out_stride + columns <= out.len());
        Self { left, right, right_stride, out, out_stride, rows, columns, depth }
    }

    #[inline(always)]
    pub fn multiply_fp32<S: Simd>(mut self, simd: S) {
        let width = S::f32s::LEN;
        // AVX2 and SSE have 16 registers; AVX-512 and NEON have 32.
        let has_32_registers = width == 16 || cfg!(target_arch = "aarch64");
        let mut column = 0;
        while column < self.columns {
            let vectors = (self.columns - column) / width;
            if vectors >= 4 && has_32_registers {
                for_each_tile!(self, tile_fp32::<_, 4, S>(column, simd));
                column += 4 * width;
            } else if vectors == 3 && width == 16 {
                for_each_tile!(self, tile_fp32::<_, 3, S>(column, simd));
                column += 3 * width;
            } else if vectors >= 2 {
                for_each_tile!(self, tile_fp32::<_, 2, S>(column, simd));
                column += 2 * width;
            } else {
                for_each_tile!(self, tile_fp32::<_, 1, S>(column, simd));
                column += width;
            }
        }
    }

    #[inline(always)]
    fn tile_fp32<const ROWS: usize, const VECTORS: usize, S: Simd>(
        &mut self,
        row: usize,
        column: usize,
        simd: S,
    ) {
        let width = S::f32s::LEN;
        let mut sums = [[S::f32s::splat(simd, 0.0); VECTORS]; ROWS];
        let mut right = [S::f32s::splat(simd, 0.0); VECTORS];
        for step in 0..self.depth {
            for (vector, right) in right.iter_mut().enumerate() {
                let index = step * self.right_stride + column + vector * width;
                // SAFETY: see the module's note; the caller keeps the tile within `columns`.
                *right = S::f32s::from_slice(simd, unsafe {
                    self.right.get_unchecked(index..index + width)
                });
            }
            for (offset, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `for_each_tile` keeps `row + offset` below `rows`.
                let left = S::f32s::splat(simd, unsafe { self.get_left_word(row + offset, step) });
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = left.mul_add(right, *sum);
                }
            }
        }
        for (offset, sums) in sums.into_iter().enumerate() {
            let out = &mut self.out[(row + offset) * self.out_stride + column..][..VECTORS * width];
            for (sum, out) in sums.into_iter().zip(out.chunks_exact_mut(width)) {
                (S::f32s::from_slice(simd, out) + sum).store_slice(out);
            }
        }
    }

    /// # Safety
    /// `row` must be below `rows` and `step` below `depth`.
    #[inline(always)]
    unsafe fn get_left_word(&self, row: usize, step: usize) -> f32 {
        let index = row * self.left.row_stride + step * self.left.step_stride;
        // SAFETY: `new` checked the largest such index.
        unsafe { *self.left.words.get_unchecked(index) }
    }
}

#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "portable.rs")]
mod arch;

pub use arch::{has_avx512, has_bf16, has_int8, has_int16};

/// The columns of a tile, and so of a packed panel.
pub fn get_panel_width(compute_type: ComputeType) -> usize {
    if has_avx512() && compute_type != ComputeType::Int16 { 4 * LANES } else { LANES }
}

/// Prefetches `values`, for access patterns that the hardware prefetcher misses.
#[inline(always)]
pub fn prefetch(values: &[f32]) {
    for line in values.chunks(LANES) {
        prefetch_line(line.as_ptr());
    }
}

/// `address` need not be valid.
#[inline(always)]
pub fn prefetch_line(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 CPU has this instruction, which changes nothing and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whole numbers, so that every instruction set must give the exact sum.
    fn check<S: Simd>(simd: S) {
        for [rows, columns, depth] in [[1, 16, 1], [7, 48, 5], [11, 96, 33], [16, 80, 2]] {
            let left: Vec<f32> = (0..rows * depth).map(|i| (i % 7) as f32 - 3.0).collect();
            let right: Vec<f32> = (0..depth * columns).map(|i| (i % 11) as f32).collect();
            let mut out = vec![1.0; rows * columns];
            let view = LeftOperand { words: &left, row_stride: depth, step_stride: 1 };
            GemmBlock::new(view, (&right, columns), (&mut out, columns), [rows, columns, depth])
                .multiply_fp32(simd);
            for (index, value) in out.into_iter().enumerate() {
                let terms = (0..depth).map(|k| {
                    left[index / columns * depth + k] * right[k * columns + index % columns]
                });
                assert_eq!(value, 1.0 + terms.sum::<f32>());
            }
        }
    }

    #[test]
    fn every_instruction_set_of_this_cpu_multiplies_exactly() {
        crate::simd::vectorized!(simd => check(simd));
        #[cfg(target_arch = "x86_64")]
        {
            let level = fearless_simd::Level::new();
            level.as_avx2().into_iter().for_each(check);
            level.as_sse2().into_iter().for_each(check);
        }
    }
}
