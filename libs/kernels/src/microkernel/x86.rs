//! The tiles of the narrow formats, which need instructions that only some x86-64 CPUs have.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{GemmBlock, TILE_ROWS};
use crate::simd::LANES;

const PANEL: usize = 4 * LANES;

pub fn has_avx512() -> bool {
    is_x86_feature_detected!("avx512f")
}

pub fn has_int16() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")
}

pub fn has_bf16() -> bool {
    has_avx512() && is_x86_feature_detected!("avx512bf16")
}

pub fn has_int8() -> bool {
    has_avx512() && is_x86_feature_detected!("avx512vnni")
}

impl GemmBlock<'_> {
    /// Prefetches the tile of `out` at `row`, and returns where the tile's steps prefetch from: the first
    /// four tiles each fetch a quarter of the next panel, which may be in main memory.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn start_prefetching<const ROWS: usize>(&self, row: usize) -> *const f32 {
        for offset in 0..ROWS {
            let out = self.out.as_ptr().wrapping_add((row + offset) * self.out_stride);
            for column in (0..PANEL).step_by(LANES) {
                _mm_prefetch::<_MM_HINT_T0>(out.wrapping_add(column).cast());
            }
        }
        let quarter = (row / TILE_ROWS).min(3) * self.depth * LANES;
        self.right.as_ptr().wrapping_add(self.depth * PANEL + quarter)
    }

    /// Multiplies by one packed panel, each word being four bytes of adjacent steps: signed on the left, and
    /// raised by 128 on the right. The word after a left row's last is the sum that this raise adds to it.
    pub fn multiply_int8(self, row_scales: &[f32], column_scales: &[f32]) {
        assert!(has_int8() && self.columns == PANEL && self.right_stride == PANEL);
        let column_scales = column_scales.first_chunk().expect("each column has a scale");
        // SAFETY: the CPU's features were checked above.
        unsafe { self.tiles_int8(row_scales, column_scales) }
    }

    #[target_feature(enable = "avx512f,avx512vnni")]
    fn tiles_int8(mut self, row_scales: &[f32], column_scales: &[f32; PANEL]) {
        for_each_tile!(self, tile_int8::<_>(row_scales, column_scales));
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    fn tile_int8<const ROWS: usize>(
        &mut self,
        row: usize,
        row_scales: &[f32],
        column_scales: &[f32; PANEL],
    ) {
        let mut sums = [[_mm512_setzero_si512(); 4]; ROWS];
        for (offset, sums) in sums.iter_mut().enumerate() {
            let excess = self.left.words[(row + offset) * self.left.row_stride + self.depth];
            *sums = [_mm512_set1_epi32(excess.to_bits().cast_signed().wrapping_neg()); 4];
        }
        let prefetch_address = self.start_prefetching::<ROWS>(row);
        for step in 0..self.depth {
            _mm_prefetch::<_MM_HINT_T1>(prefetch_address.wrapping_add(step * LANES).cast());
            // SAFETY: see the parent module's note; a panel's row is four vectors, and any bits are valid.
            let right = unsafe {
                self.right.as_ptr().add(step * PANEL).cast::<[__m512i; 4]>().read_unaligned()
            };
            for (offset, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `for_each_tile` keeps `row + offset` below `rows`.
                let left = unsafe { self.get_left_word(row + offset, step) };
                let left = _mm512_set1_epi32(left.to_bits().cast_signed());
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = _mm512_dpbusd_epi32(*sum, right, left);
                }
            }
        }
        let row_scales = &row_scales[row..][..ROWS];
        for offset in 0..ROWS {
            let row_scale = _mm512_set1_ps(row_scales[offset]);
            let out = self.out[(row + offset) * self.out_stride..][..PANEL].as_mut_ptr();
            for (start, sum) in [0, 1, 2, 3].map(|vector| (LANES * vector, sums[offset][vector])) {
                // SAFETY: `out` and `column_scales` are four vectors long.
                unsafe {
                    let column_scale = _mm512_loadu_ps(column_scales.as_ptr().add(start));
                    let sum = _mm512_mul_ps(_mm512_cvtepi32_ps(sum), column_scale);
                    let out = out.add(start);
                    _mm512_storeu_ps(out, _mm512_fmadd_ps(sum, row_scale, _mm512_loadu_ps(out)));
                }
            }
        }
    }

    /// Multiplies by one packed panel, each word being two bf16 numbers of adjacent steps.
    pub fn multiply_bf16(self) {
        assert!(has_bf16() && self.columns == PANEL && self.right_stride == PANEL);
        // SAFETY: the CPU's features were checked on the line above.
        unsafe { self.tiles_bf16() }
    }

    #[target_feature(enable = "avx512f,avx512bf16")]
    fn tiles_bf16(mut self) {
        for_each_tile!(self, tile_bf16::<_>());
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    fn tile_bf16<const ROWS: usize>(&mut self, row: usize) {
        let mut sums = [[_mm512_setzero_ps(); 4]; ROWS];
        let prefetch_address = self.start_prefetching::<ROWS>(row);
        for step in 0..self.depth {
            _mm_prefetch::<_MM_HINT_T1>(prefetch_address.wrapping_add(step * 16).cast());
            // SAFETY: see the parent module's note; a panel's row is four vectors, and any bits are valid.
            let right: [__m512bh; 4] = unsafe {
                self.right.as_ptr().add(step * PANEL).cast::<[__m512bh; 4]>().read_unaligned()
            };
            for (offset, sums) in sums.iter_mut().enumerate() {
                // SAFETY: `for_each_tile` keeps `row + offset` below `rows`; both types are 512 plain bits.
                let left = unsafe {
                    transmute::<__m512, __m512bh>(_mm512_set1_ps(
                        self.get_left_word(row + offset, step),
                    ))
                };
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = _mm512_dpbf16_ps(*sum, left, right);
                }
            }
        }
        for (offset, sums) in sums.into_iter().enumerate() {
            let out = &mut self.out[(row + offset) * self.out_stride..][..PANEL];
            for (sum, out) in sums.into_iter().zip(out.as_chunks_mut::<16>().0) {
                // SAFETY: `out` is sixteen floats.
                unsafe {
                    _mm512_storeu_ps(
                        out.as_mut_ptr(),
                        _mm512_add_ps(_mm512_loadu_ps(out.as_ptr()), sum),
                    );
                }
            }
        }
    }
}

impl GemmBlock<'_> {
    /// Multiplies by one packed panel, each word being two integers of adjacent steps, quantised by `row_scales` and `column_scales`.
    pub fn multiply_int16(self, row_scales: &[f32], column_scales: &[f32]) {
        assert!(has_int16() && self.columns == LANES && self.right_stride == LANES);
        // SAFETY: the CPU's features were checked on the line above.
        unsafe {
            self.tiles_int16(
                row_scales,
                column_scales.first_chunk().expect("each column has a scale"),
            )
        }
    }

    #[target_feature(enable = "avx2,fma")]
    fn tiles_int16(mut self, row_scales: &[f32], column_scales: &[f32; LANES]) {
        let column_scales = bytemuck::cast(*column_scales);
        if self.left.row_stride == 1 {
            for_each_tile!(self, tile_int16::<_, true>(row_scales, &column_scales));
        } else {
            assert_eq!(self.left.step_stride, 1);
            for_each_tile!(self, tile_int16::<_, false>(row_scales, &column_scales));
        }
    }

    /// The loop is bound by how many instructions the CPU takes in, so one stride of `left` is a constant.
    #[inline]
    #[target_feature(enable = "avx2,fma")]
    fn tile_int16<const ROWS: usize, const TRANSPOSED: bool>(
        &mut self,
        row: usize,
        row_scales: &[f32],
        column_scales: &[__m256; 2],
    ) {
        let (row_stride, step_stride) =
            if TRANSPOSED { (1, self.left.step_stride) } else { (self.left.row_stride, 1) };
        let mut rows = [self.left.words; ROWS];
        for (offset, words) in rows.iter_mut().enumerate() {
            *words = &words[(row + offset) * row_stride..];
        }
        let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
        for step in 0..self.depth {
            // SAFETY: see the parent module's note; a panel's row is two vectors, and any bits are valid.
            let right = unsafe {
                self.right.as_ptr().add(step * LANES).cast::<[__m256i; 2]>().read_unaligned()
            };
            for (words, sums) in rows.iter().zip(&mut sums) {
                // SAFETY: `for_each_tile` keeps the tile's rows below `rows`, and the strides are those of `left`.
                let left = _mm256_set1_epi32(
                    unsafe { words.get_unchecked(step * step_stride) }.to_bits() as i32,
                );
                for (sum, right) in sums.iter_mut().zip(right) {
                    *sum = _mm256_add_epi32(*sum, _mm256_madd_epi16(left, right));
                }
            }
        }
        // Plain loops, since nested iterators would move the sums out of their registers.
        let row_scales = &row_scales[row..][..ROWS];
        for offset in 0..ROWS {
            let row_scale = _mm256_set1_ps(row_scales[offset]);
            let out = self.out[(row + offset) * self.out_stride..][..LANES].as_mut_ptr();
            for half in 0..2 {
                let sum =
                    _mm256_mul_ps(_mm256_cvtepi32_ps(sums[offset][half]), column_scales[half]);
                // SAFETY: `out` is sixteen floats.
                unsafe {
                    let out = out.add(8 * half);
                    _mm256_storeu_ps(out, _mm256_fmadd_ps(sum, row_scale, _mm256_loadu_ps(out)));
                }
            }
        }
    }
}
