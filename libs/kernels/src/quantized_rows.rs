//! Keys and values in 8 bits, with a scale for each head. Decoding reads all of them at every step,
//! so their size in memory sets the speed of its attention.

use fearless_simd::prelude::*;

use crate::Matrix;
use crate::cached_attention::CachedRow;
use crate::compute_type::quantize_to_int8;
use crate::microkernel::prefetch_line;
use crate::simd::{self, F32x16, LANES, vectorized};

const CACHE_LINE_BYTES: usize = 64;

#[derive(Clone)]
pub struct QuantizedRows {
    /// Followed by [`LANES`] zeros, so that a load may run past any row's end.
    bytes: Vec<i8>,
    scales: Vec<f32>,
    width: usize,
    scales_per_row: usize,
}

#[derive(Clone, Copy)]
pub struct QuantizedRow<'a> {
    /// The row, and the [`LANES`] bytes after it.
    bytes: &'a [i8],
    scales: &'a [f32],
}

impl QuantizedRows {
    pub fn new(key_values: Matrix, head_count: usize) -> Self {
        let (width, scales_per_row) = (key_values.column_count(), 2 * head_count);
        let mut bytes = vec![0; key_values.values().len() + LANES];
        let mut scales = vec![0.0; key_values.row_count() * scales_per_row];
        let heads = key_values.values().chunks_exact(width / scales_per_row);
        vectorized!(_ => {
            for ((head, bytes), scale) in heads.zip(bytes.chunks_exact_mut(width / scales_per_row)).zip(&mut scales) {
                *scale = quantize_to_int8(head, bytes);
            }
        });
        Self { bytes, scales, width, scales_per_row }
    }

    #[inline(always)]
    pub fn get_row(&self, index: usize) -> QuantizedRow<'_> {
        QuantizedRow {
            bytes: &self.bytes[index * self.width..][..self.width + LANES],
            scales: &self.scales[index * self.scales_per_row..][..self.scales_per_row],
        }
    }
}

impl CachedRow for QuantizedRow<'_> {
    #[inline(always)]
    fn prefetch(self) {
        prefetch_line(self.scales.as_ptr());
        self.bytes.chunks(CACHE_LINE_BYTES).for_each(|line| prefetch_line(line.as_ptr().cast()));
    }

    #[inline(always)]
    fn dot<S: Simd>(self, simd: S, start: usize, query: &[f32]) -> f32 {
        let (whole, rest) = query.as_chunks();
        let mut total = F32x16::splat(simd, 0.0);
        for (query, bytes) in whole.iter().zip(self.bytes[start..].as_chunks().0) {
            total = convert_bytes(simd, bytes).mul_add(F32x16::load_array_ref(simd, query), total);
        }
        if !rest.is_empty() {
            total += self.load(simd, start + whole.len() * LANES) * simd::load(simd, rest, 0.0);
        }
        total.reduce_sum()
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, start: usize) -> F32x16<S> {
        convert_bytes(
            simd,
            self.bytes[start..].first_chunk().expect("a row is followed by a vector's length"),
        )
    }

    #[inline(always)]
    fn get_scale(self, head: usize) -> f32 {
        self.scales[head]
    }
}

#[inline(always)]
fn convert_bytes<S: Simd>(simd: S, bytes: &[i8; LANES]) -> F32x16<S> {
    let mut lanes = [0.0; LANES];
    for (lane, &byte) in lanes.iter_mut().zip(bytes) {
        *lane = f32::from(byte);
    }
    F32x16::load_array(simd, lanes)
}
