//! How the operands of a product are rounded: not at all, to bf16, or to scaled integers.
//! The narrow formats keep the numbers of adjacent steps in one 32-bit word.

use crate::Matrix;
use crate::simd::{self, LANES, vectorized};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ComputeType {
    Fp32,
    /// Sums are fp32.
    Bf16,
    /// Only GPUs have it.
    Fp16,
    /// Each row of the left operand and each column of the right is scaled to one length, and sums are exact.
    /// For AVX2, which has no bf16 and multiplies twice as many of these as floats. It rounds less than bf16.
    Int16,
    /// For inference only. Each row of the left operand and each column of the right is scaled to a
    /// largest magnitude of 127, and sums are exact.
    Int8,
}

impl ComputeType {
    pub const ALL: [Self; 5] = [Self::Fp32, Self::Bf16, Self::Fp16, Self::Int16, Self::Int8];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Fp32 => "fp32",
            Self::Bf16 => "bf16",
            Self::Fp16 => "fp16",
            Self::Int16 => "int16",
            Self::Int8 => "int8",
        }
    }

    /// Whether this CPU has it.
    pub fn is_supported(self) -> bool {
        match self {
            Self::Fp32 => true,
            Self::Fp16 => false,
            Self::Bf16 => crate::microkernel::has_bf16(),
            Self::Int16 => crate::microkernel::has_int16(),
            Self::Int8 => crate::microkernel::has_int8(),
        }
    }

    /// The type in which this CPU trains fastest.
    pub fn find_fastest() -> Self {
        if Self::Bf16.is_supported() {
            Self::Bf16
        } else if Self::Int16.is_supported() && !crate::microkernel::has_avx512() {
            Self::Int16
        } else {
            Self::Fp32
        }
    }

    /// The 32-bit words that hold `count` numbers.
    pub(crate) fn count_words(self, count: usize) -> usize {
        match self {
            Self::Fp32 => count,
            Self::Bf16 | Self::Fp16 | Self::Int16 => count.div_ceil(2),
            Self::Int8 => count.div_ceil(4),
        }
    }

    /// Writes each row as words into a zeroed buffer. For integers, appends each row's scale to `quantization_scales`.
    pub(crate) fn encode_rows(
        self,
        matrix: Matrix,
        words: &mut [f32],
        stride: usize,
        quantization_scales: &mut Vec<f32>,
    ) {
        vectorized!(simd => {
            for (row, words) in matrix.rows().zip(words.chunks_exact_mut(stride)) {
                let halves = bytemuck::cast_slice_mut::<_, u16>(words).iter_mut().zip(row);
                match self {
                    Self::Fp32 => words[..row.len()].copy_from_slice(row),
                    Self::Bf16 => halves.for_each(|(half, value)| *half = round_to_bf16(*value) as u16),
                    Self::Int16 => {
                        let scale = compute_scale(simd::dot(simd, row, row));
                        let inverse_scale = scale.recip();
                        halves.for_each(|(half, value)| *half = round_to_int16(value * inverse_scale) as u16);
                        quantization_scales.push(scale);
                    }
                    Self::Fp16 => unreachable!("no CPU has fp16"),
                    Self::Int8 => quantization_scales.push(quantize_to_int8(row, bytemuck::cast_slice_mut(words))),
                }
            }
        });
    }
}

/// The quantisation scale of a vector with this `squared_norm`. Scaled, the vector is about 32,000 long,
/// so each of its numbers fits 16 bits and, by Cauchy-Schwarz, its product with another fits 32.
/// A vector that is not finite gets a scale that is not, which its products inherit.
#[inline(always)]
pub fn compute_scale(squared_norm: f32) -> f32 {
    // Below this length, squares may have underflowed.
    const MIN_NORM: f32 = 1e-14;
    (squared_norm.sqrt() + MIN_NORM) / 32_000.0
}

/// Writes `row` as signed bytes, and returns its scale, which is not finite if a number is not.
#[inline(always)]
pub fn quantize_to_int8(row: &[f32], bytes: &mut [i8]) -> f32 {
    // Magnitudes order as their bits do, with NaN above all.
    let largest = row.iter().fold(0, |largest, value| value.abs().to_bits().max(largest));
    let scale = f32::from_bits(largest.max(1e-30f32.to_bits())) / 127.0;
    let inverse_scale = scale.recip();
    for (byte, value) in bytes.iter_mut().zip(row) {
        *byte = round_to_int16(value * inverse_scale) as i8;
    }
    scale
}

/// The nearest bf16 number, in the low half of the result.
#[inline(always)]
pub fn round_to_bf16(value: f32) -> u32 {
    value.to_bits().wrapping_add(0x8000) >> 16
}

/// The nearest integer, in the low half of the result.
#[inline(always)]
pub fn round_to_int16(value: f32) -> u32 {
    (value + simd::ROUND).to_bits() & 0xffff
}

/// The words of two adjacent steps; `round` is also given a number's lane.
#[inline(always)]
pub fn interleave_halves(
    mut even: [f32; LANES],
    odd: [f32; LANES],
    round: impl Fn(f32, usize) -> u32,
) -> [f32; LANES] {
    for lane in 0..LANES {
        even[lane] = f32::from_bits(round(even[lane], lane) | round(odd[lane], lane) << 16);
    }
    even
}
