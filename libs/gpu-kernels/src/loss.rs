//! The training loss on rows of logits, with its gradient. A cube takes the rows of one label.

use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::Loss;

use crate::Matrix;
use crate::launch::{CUBE_SIZE, count_cubes};
use crate::reduce::{reduce_cube, sum_elements};
use crate::softmax::compute_log_sum_exp;

#[derive(CubeType, CubeLaunch)]
struct LossOptions {
    ignore_index: u32,
    uniform_mass: f32,
    label_mass: f32,
    /// The weight of the sum of the two divergences.
    alpha: f32,
    weight: f32,
    loss_scale: f32,
}

/// Overwrites `logits` with `loss_scale` times the gradient of their loss. They belong to the `labels`
/// from `first_label` on, whose elements of `losses` are written.
pub fn compute_losses(
    logits: &Matrix,
    labels: &Matrix,
    first_label: usize,
    loss: Loss,
    loss_scale: f32,
    losses: &Matrix,
) {
    let label_count = logits.row_count / loss.count_copies();
    assert!(first_label + label_count <= labels.count_elements().min(losses.count_elements()));
    let [uniform_mass, label_mass] = loss.split_mass(logits.column_count);
    let alpha = loss.rdrop_alpha / 2.0;
    // SAFETY: the kernel checks its label against `label_count`, and loops within a row.
    unsafe {
        loss_kernel::launch_unchecked(
            &logits.client,
            count_cubes(label_count, 1),
            CubeDim::new_1d(CUBE_SIZE as u32),
            logits.to_strided_argument(),
            labels.to_argument(),
            losses.to_argument(),
            first_label,
            label_count,
            logits.column_count,
            logits.row_stride,
            LossOptionsLaunch::new(
                loss.ignore_index,
                uniform_mass,
                label_mass,
                alpha,
                loss.weight,
                loss_scale,
            ),
            loss.count_copies() == 2,
            logits.data_type.to_element(),
        );
    }
}

/// `[1, 1]`
pub fn sum_losses(losses: &Matrix) -> Matrix {
    sum_elements(losses, 1, false)
}

#[cube(launch_unchecked)]
fn loss_kernel<E: Float>(
    logits: &mut [E],
    labels: &[u32],
    losses: &mut [f32],
    first_label: usize,
    label_count: usize,
    column_count: usize,
    row_stride: usize,
    options: LossOptions,
    #[comptime] is_paired: bool,
    #[define(E)] _type: ElemType,
) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    if CUBE_POS < label_count {
        let first = CUBE_POS * row_stride * comptime![1 + usize::from(is_paired)];
        let second = first + row_stride;
        let label = labels[first_label + CUBE_POS];
        let weight = select(label == options.ignore_index, 0.0, options.weight);
        let gradient_weight = weight * options.loss_scale;
        let first_log_sum = compute_log_sum_exp::<E>(&*logits, first, column_count, &mut scratch);
        let mut second_log_sum = 0.0f32;
        // The divergence of each distribution from the other.
        let mut first_divergence = 0.0f32;
        let mut second_divergence = 0.0f32;
        if is_paired {
            second_log_sum = compute_log_sum_exp::<E>(&*logits, second, column_count, &mut scratch);
            for column in range_stepped(UNIT_POS as usize, column_count, CUBE_SIZE) {
                let log_p = f32::cast_from(logits[first + column]) - first_log_sum;
                let log_q = f32::cast_from(logits[second + column]) - second_log_sum;
                first_divergence += f32::exp(log_p) * (log_p - log_q);
                second_divergence += f32::exp(log_q) * (log_q - log_p);
            }
            first_divergence = reduce_cube(first_divergence, &mut scratch, false);
            second_divergence = reduce_cube(second_divergence, &mut scratch, false);
        }
        let mut cross_entropy = 0.0f32;
        for column in range_stepped(UNIT_POS as usize, column_count, CUBE_SIZE) {
            let mass =
                options.uniform_mass + select(column == label as usize, options.label_mass, 0.0);
            let log_p = f32::cast_from(logits[first + column]) - first_log_sum;
            let p = f32::exp(log_p);
            let mut gradient = p - mass;
            cross_entropy -= mass * log_p;
            if is_paired {
                let log_q = f32::cast_from(logits[second + column]) - second_log_sum;
                let q = f32::exp(log_q);
                gradient += options.alpha * (p * (log_p - log_q - first_divergence) + p - q);
                let other =
                    q - mass + options.alpha * (q * (log_q - log_p - second_divergence) + q - p);
                logits[second + column] = E::cast_from(other * gradient_weight);
                cross_entropy -= mass * log_q;
            }
            logits[first + column] = E::cast_from(gradient * gradient_weight);
        }
        let total = reduce_cube(cross_entropy, &mut scratch, false);
        if UNIT_POS == 0 {
            losses[first_label + CUBE_POS] =
                (total + options.alpha * (first_divergence + second_divergence)) * weight;
        }
    }
}
