//! A model's parameters, gradients and optimiser state in flat buffers, updated in place.
//!
//! A parameter's gradient has several slices, which backward kernels add to in parallel with no
//! atomics. One kernel then sums the slices of all parameters, and one updates them all.

use cubecl::client::Client;
use cubecl::ir::ElemType;
use cubecl::prelude::*;
use torna_kernels::muon::MOMENTUM;
use torna_kernels::optimizer::Update;

use crate::launch::{CUBE_SIZE, count_cubes};
use crate::reduce::{reduce_cube, sum_elements};
use crate::{DataType, Matrix, gemm, muon};

/// Each parameter starts at a multiple of this many elements, so that it can be bound on its own.
const ALIGNMENT: usize = 256;
/// The elements of one parameter that a cube updates.
const CHUNK_LENGTH: usize = 2048;
pub const VECTOR_SLICE_COUNT: usize = 64;

// The fields of a row in the table of chunks.
const OFFSET: usize = 0;
const LENGTH: usize = 1;
const GRADIENT_OFFSET: usize = 2;
const SLICE_COUNT: usize = 3;
const SLICE_LENGTH: usize = 4;
const GROUP: usize = 5;
const FIELD_COUNT: usize = 6;

/// How a parameter is updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterGroup {
    /// By Adam, with no weight decay.
    Vector,
    AdamMatrix,
    MuonMatrix,
}

const VECTOR_GROUP: u32 = ParameterGroup::Vector as u32;
const MUON_GROUP: u32 = ParameterGroup::MuonMatrix as u32;

struct Entry {
    shape: [usize; 2],
    group: ParameterGroup,
    offset: usize,
    gradient_offset: usize,
    slice_count: usize,
}

/// One parameter's part of each buffer.
pub struct ParameterViews {
    pub weight: Matrix,
    /// The weight in the type of matrix products.
    pub operand: Matrix,
    /// Its slices, one below the other. They are zero after each update.
    pub gradient: Matrix,
    pub exp_avg: Matrix,
    pub exp_avg_sq: Matrix,
}

pub struct FlatParameters {
    entries: Vec<Entry>,
    chunks: Matrix,
    weights: Matrix,
    /// The weights in 16 bits, if products are.
    operands: Option<Matrix>,
    gradients: Matrix,
    exp_avg: Matrix,
    exp_avg_sq: Matrix,
}

impl FlatParameters {
    /// Allocates zeroed buffers. The caller writes each parameter's weight and operand.
    pub fn new(
        client: &Client,
        parameters: impl IntoIterator<Item = ([usize; 2], ParameterGroup)>,
        operand_type: DataType,
    ) -> Self {
        let (mut entries, mut chunks) = (Vec::new(), Vec::new());
        let (mut offset, mut gradient_offset) = (0, 0);
        for (shape, group) in parameters {
            let length = shape[0] * shape[1];
            let slice_count = match group {
                ParameterGroup::Vector => VECTOR_SLICE_COUNT,
                _ => gemm::choose_slice_count(shape),
            };
            for start in (0..length).step_by(CHUNK_LENGTH) {
                let chunk_length = CHUNK_LENGTH.min(length - start);
                let fields = [
                    offset + start,
                    chunk_length,
                    gradient_offset + start,
                    slice_count,
                    length,
                    group as usize,
                ];
                chunks.extend(
                    fields.map(|field| {
                        u32::try_from(field).expect("a model has under 2^32 parameters")
                    }),
                );
            }
            entries.push(Entry { shape, group, offset, gradient_offset, slice_count });
            offset += length.next_multiple_of(ALIGNMENT);
            gradient_offset += (slice_count * length).next_multiple_of(ALIGNMENT);
        }
        let [weights, exp_avg, exp_avg_sq, gradients] = [offset, offset, offset, gradient_offset]
            .map(|length| Matrix::allocate_zeros(client, [1, length]));
        let operands = (operand_type != DataType::F32).then(|| weights.allocate_like(operand_type));
        let chunks = Matrix::upload_indices(client, &chunks);
        Self { entries, chunks, weights, operands, gradients, exp_avg, exp_avg_sq }
    }

    pub fn create_views(&self, index: usize) -> ParameterViews {
        let Entry { shape, offset, gradient_offset, slice_count, .. } = self.entries[index];
        ParameterViews {
            weight: self.weights.create_view(offset, shape),
            operand: self.operands.as_ref().unwrap_or(&self.weights).create_view(offset, shape),
            gradient: self
                .gradients
                .create_view(gradient_offset, [slice_count * shape[0], shape[1]]),
            exp_avg: self.exp_avg.create_view(offset, shape),
            exp_avg_sq: self.exp_avg_sq.create_view(offset, shape),
        }
    }

    fn count_chunks(&self) -> usize {
        self.chunks.count_elements() / FIELD_COUNT
    }

    /// Sums each gradient's slices into its first, and returns the squared norm of all as `[1, 1]`.
    pub fn sum_gradient_slices(&self) -> Matrix {
        let client = &self.weights.client;
        let squares = Matrix::allocate(client, [1, self.count_chunks()], DataType::F32);
        // SAFETY: the kernel checks its chunk against the table, whose rows lie within the buffers.
        unsafe {
            sum_slices_kernel::launch_unchecked(
                client,
                count_cubes(self.count_chunks(), 1),
                CubeDim::new_1d(CUBE_SIZE as u32),
                self.chunks.to_argument(),
                self.gradients.to_argument(),
                squares.to_argument(),
            );
        }
        sum_elements(&squares, 1, false)
    }

    pub fn zero_gradients(&self) {
        self.gradients.fill_with_zeros();
    }

    /// The gradients with no slices, laid out as the weights are, for a collective to sum.
    pub fn take_gradients(&self) -> Matrix {
        let compact = Matrix::allocate_zeros(&self.weights.client, self.weights.get_shape());
        self.sum_gradient_slices();
        self.copy_gradients(&compact, false);
        compact
    }

    /// Replaces the gradients, after [`Self::take_gradients`], by `compact`.
    pub fn restore_gradients(&self, compact: &Matrix) {
        self.copy_gradients(compact, true);
    }

    fn copy_gradients(&self, compact: &Matrix, is_restoring: bool) {
        assert_eq!(compact.get_shape(), self.weights.get_shape());
        // SAFETY: as in `sum_gradient_slices`.
        unsafe {
            copy_gradients_kernel::launch_unchecked(
                &compact.client,
                count_cubes(self.count_chunks(), 1),
                CubeDim::new_1d(CUBE_SIZE as u32),
                self.chunks.to_argument(),
                self.gradients.to_argument(),
                compact.to_argument(),
                is_restoring,
            );
        }
    }

    /// Updates every parameter, and zeroes the gradients. They are divided by `loss_scale`, and then scaled to a
    /// norm of at most `clip_norm` unless that is zero. `squared_norm` is from [`Self::sum_gradient_slices`].
    pub fn apply_update(
        &self,
        squared_norm: &Matrix,
        update: Update,
        clip_norm: f32,
        loss_scale: f32,
    ) {
        let client = &self.weights.client;
        // In fp32 the kernel writes no operands, and any writable buffer stands in.
        let operands =
            self.operands.clone().unwrap_or_else(|| squared_norm.allocate_like(DataType::F32));
        // SAFETY: as in `sum_gradient_slices`.
        unsafe {
            update_kernel::launch_unchecked(
                client,
                count_cubes(self.count_chunks(), 1),
                CubeDim::new_1d(CUBE_SIZE as u32),
                self.chunks.to_argument(),
                squared_norm.to_argument(),
                self.gradients.to_argument(),
                self.weights.to_argument(),
                operands.to_argument(),
                self.exp_avg.to_argument(),
                self.exp_avg_sq.to_argument(),
                clip_norm,
                loss_scale,
                update.rate * update.correction,
                update.betas[0],
                update.betas[1],
                update.epsilon,
                update.decay_factor,
                self.operands.is_some(),
                operands.data_type.to_element(),
            );
        }
        for (index, entry) in self.entries.iter().enumerate() {
            if entry.group == ParameterGroup::MuonMatrix {
                muon::apply_update(&self.create_views(index), update);
            }
        }
    }
}

/// Leaves each gradient's sum in its first slice and zeros in the others.
#[cube(launch_unchecked)]
fn sum_slices_kernel(chunks: &[u32], gradients: &mut [f32], squares: &mut [f32]) {
    let mut scratch = Shared::<[f32]>::new_slice(CUBE_SIZE);
    let chunk = CUBE_POS * FIELD_COUNT;
    if chunk < chunks.len() {
        let start = chunks[chunk + GRADIENT_OFFSET] as usize;
        let slice_count = chunks[chunk + SLICE_COUNT] as usize;
        let slice_length = chunks[chunk + SLICE_LENGTH] as usize;
        let mut sum_of_squares = 0.0f32;
        for index in range_stepped(
            start + UNIT_POS as usize,
            start + chunks[chunk + LENGTH] as usize,
            CUBE_SIZE,
        ) {
            let mut sum = 0.0f32;
            for slice in 0..slice_count {
                sum += gradients[index + slice * slice_length];
            }
            if slice_count > 1 {
                gradients[index] = sum;
            }
            for slice in 1..slice_count {
                gradients[index + slice * slice_length] = 0.0;
            }
            sum_of_squares += sum * sum;
        }
        let total = reduce_cube(sum_of_squares, &mut scratch, false);
        if UNIT_POS == 0 {
            squares[CUBE_POS] = total;
        }
    }
}

#[cube(launch_unchecked)]
fn copy_gradients_kernel(
    chunks: &[u32],
    gradients: &mut [f32],
    compact: &mut [f32],
    #[comptime] is_restoring: bool,
) {
    let chunk = CUBE_POS * FIELD_COUNT;
    if chunk < chunks.len() {
        for offset in range_stepped(UNIT_POS as usize, chunks[chunk + LENGTH] as usize, CUBE_SIZE) {
            let index = chunks[chunk + OFFSET] as usize + offset;
            let gradient_index = chunks[chunk + GRADIENT_OFFSET] as usize + offset;
            if is_restoring {
                gradients[gradient_index] = compact[index];
            } else {
                compact[index] = gradients[gradient_index];
            }
        }
    }
}

/// Makes Adam's update. For a Muon matrix it leaves the Nesterov direction in place of the gradient.
#[cube(launch_unchecked)]
fn update_kernel<O: Float>(
    chunks: &[u32],
    squared_norm: &[f32],
    gradients: &mut [f32],
    weights: &mut [f32],
    operands: &mut [O],
    exp_avg: &mut [f32],
    exp_avg_sq: &mut [f32],
    clip_norm: f32,
    loss_scale: f32,
    step_size: f32,
    beta1: f32,
    beta2: f32,
    epsilon: f32,
    matrix_decay: f32,
    #[comptime] has_operands: bool,
    #[define(O)] _type: ElemType,
) {
    let chunk = CUBE_POS * FIELD_COUNT;
    if chunk < chunks.len() {
        let norm = f32::sqrt(squared_norm[0]) / loss_scale;
        let clip = select(clip_norm > 0.0 && norm > clip_norm, clip_norm / norm, 1.0) / loss_scale;
        let group = chunks[chunk + GROUP];
        let decay = select(group == VECTOR_GROUP, 1.0, matrix_decay);
        for offset in range_stepped(UNIT_POS as usize, chunks[chunk + LENGTH] as usize, CUBE_SIZE) {
            let index = chunks[chunk + OFFSET] as usize + offset;
            let gradient_index = chunks[chunk + GRADIENT_OFFSET] as usize + offset;
            let gradient = gradients[gradient_index] * clip;
            if group == MUON_GROUP {
                let momentum = MOMENTUM * exp_avg[index] + gradient;
                exp_avg[index] = momentum;
                gradients[gradient_index] = gradient + MOMENTUM * momentum;
            } else {
                let mean = beta1 * exp_avg[index] + (1.0 - beta1) * gradient;
                let square = beta2 * exp_avg_sq[index] + (1.0 - beta2) * gradient * gradient;
                let weight =
                    weights[index] * decay - step_size * mean / (f32::sqrt(square) + epsilon);
                exp_avg[index] = mean;
                exp_avg_sq[index] = square;
                weights[index] = weight;
                gradients[gradient_index] = 0.0;
                if has_operands {
                    operands[index] = O::cast_from(weight);
                }
            }
        }
    }
}
