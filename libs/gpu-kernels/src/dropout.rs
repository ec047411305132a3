//! The counter-based dropout mask, which equals the CPU's.

use cubecl::prelude::*;
use torna_kernels::Dropout;

const ROW_STEP: u32 = Dropout::ROW_STEP;
const COLUMN_STEP: u32 = Dropout::COLUMN_STEP;
const FIRST_SHIFT: u32 = Dropout::ROUNDS[0].0;
const FIRST_FACTOR: u32 = Dropout::ROUNDS[0].1;
const SECOND_SHIFT: u32 = Dropout::ROUNDS[1].0;
const SECOND_FACTOR: u32 = Dropout::ROUNDS[1].1;
/// Maps the order of signed integers onto unsigned ones.
const SIGN_BIT: u32 = 1 << 31;

/// With a rate of zero, `threshold` is zero and nothing is dropped.
#[derive(CubeType, CubeLaunch)]
pub struct DropoutMask {
    seed: u32,
    pub threshold: u32,
    scale: f32,
}

pub fn to_mask(dropout: Dropout) -> DropoutMaskLaunch {
    let threshold = dropout.threshold().cast_unsigned() ^ SIGN_BIT;
    DropoutMaskLaunch::new(dropout.seed, threshold, dropout.scale())
}

/// What the element at `row` and `column` is multiplied by.
#[cube]
pub fn compute_dropout_factor(mask: &DropoutMask, row: usize, column: usize) -> f32 {
    let counter = row as u32 * ROW_STEP + mask.seed + column as u32 * COLUMN_STEP;
    let first = (counter ^ (counter >> FIRST_SHIFT)) * FIRST_FACTOR;
    let second = (first ^ (first >> SECOND_SHIFT)) * SECOND_FACTOR;
    select((second ^ SIGN_BIT) < mask.threshold, 0.0, mask.scale)
}
