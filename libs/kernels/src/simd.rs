//! Sixteen floats at a time, on any CPU: loads that allow a ragged end, reductions and `exp`.
//! All of it is inlined into a `vectorized!` block, which picks the instruction set at run time.

use fearless_simd::{f32x16, prelude::*};

pub const LANES: usize = 16;
pub type F32x16<S> = f32x16<S>;
/// Adding this rounds to a whole number and leaves it in the low bits.
pub const ROUND: f32 = 12_582_912.0;

/// Compiles a block once for each instruction set and runs the best that this CPU has.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $body)
    };
}
pub(crate) use vectorized;

/// Up to sixteen values, with `fill` in the lanes past their end.
#[inline(always)]
pub fn load<S: Simd>(simd: S, values: &[f32], fill: f32) -> F32x16<S> {
    match values.first_chunk() {
        Some(whole) => F32x16::load_array_ref(simd, whole),
        None => F32x16::load_array(simd, padded(values, fill)),
    }
}

#[cold]
fn padded(values: &[f32], fill: f32) -> [f32; LANES] {
    let mut lanes = [fill; LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

/// Stores as many lanes as `out` has room for.
#[inline(always)]
pub fn store<S: Simd>(lanes: F32x16<S>, out: &mut [f32]) {
    match out.first_chunk_mut() {
        Some(whole) => lanes.store_array(whole),
        None => out.copy_from_slice(&lanes.to_array()[..out.len()]),
    }
}

/// Runs a block on each vector of a slice, the last filled up with `$fill`.
macro_rules! for_each_vector {
    ($simd:ident, $values:expr, $fill:expr, |$vector:ident| $body:expr) => {{
        let (whole, rest) = $values.as_chunks();
        for chunk in whole {
            let $vector = F32x16::load_array_ref($simd, chunk);
            $body;
        }
        if !rest.is_empty() {
            let $vector = $crate::simd::load($simd, rest, $fill);
            $body;
        }
    }};
}
pub(crate) use for_each_vector;

/// Replaces each vector of a slice by what a block makes of it.
macro_rules! map_vectors {
    ($simd:ident, $values:expr, $fill:expr, |$vector:ident| $body:expr) => {{
        let (whole, rest) = $values.as_chunks_mut();
        for chunk in whole {
            let $vector = F32x16::load_array_ref($simd, chunk);
            $body.store_array(chunk);
        }
        if !rest.is_empty() {
            let $vector = $crate::simd::load($simd, rest, $fill);
            $crate::simd::store($body, rest);
        }
    }};
}
pub(crate) use map_vectors;

#[inline(always)]
pub fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut total = F32x16::splat(simd, 0.0);
    for_each_vector!(simd, values, 0.0, |vector| total += vector);
    total.reduce_sum()
}

#[inline(always)]
pub fn max<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut largest = F32x16::splat(simd, f32::MIN);
    for_each_vector!(simd, values, f32::MIN, |vector| largest = largest.max(vector));
    largest.reduce_max()
}

#[inline(always)]
pub fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks(), right.as_chunks());
    let mut total = F32x16::splat(simd, 0.0);
    for (left, right) in left.iter().zip(right) {
        total =
            F32x16::load_array_ref(simd, left).mul_add(F32x16::load_array_ref(simd, right), total);
    }
    total.reduce_sum()
        + left_rest.iter().zip(right_rest).map(|(left, right)| left * right).sum::<f32>()
}

#[inline(always)]
pub fn add(total: &mut [f32], values: &[f32]) {
    for (total, value) in total.iter_mut().zip(values) {
        *total += value;
    }
}

#[inline(always)]
pub fn scale(values: &mut [f32], factor: f32) {
    for value in values {
        *value *= factor;
    }
}

/// e^x for x <= 0, within a few units in the last place.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: F32x16<S>) -> F32x16<S> {
    // Below this the result is zero, so that no later product is a slow subnormal number.
    const FLOOR: f32 = -60.0;
    let shifted = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let rest = (shifted - ROUND).mul_add(-std::f32::consts::LN_2, x);
    let mut series = F32x16::splat(simd, 1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(rest, coefficient);
    }
    let power_of_two = F32x16::from_bits((shifted.to_bits() + 127) << 23);
    x.simd_lt(FLOOR).select(F32x16::splat(simd, 0.0), series * power_of_two)
}
