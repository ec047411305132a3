//! How one head of one row is spread over adjacent lanes of a plane, and the arithmetic on it.

use cubecl::prelude::*;

use super::Attention;

const CUBE_SIZE: usize = 128;
/// The elements that a lane holds of each operand, so that the backward pass fits in registers.
const ELEMENTS_PER_LANE: usize = 16;
/// Every device's planes are at least this wide.
const MAX_LANE_COUNT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeadLayout {
    pub head_count: usize,
    pub lane_count: usize,
    /// The vectors that each lane holds.
    pub vector_count: usize,
    pub vector_size: usize,
    /// The columns of the relative bias, or 0 if there is none.
    pub bias_length: usize,
    scale_bits: u32,
}

impl HeadLayout {
    pub fn new(attention: Attention) -> Self {
        let Attention { queries, key_values, head_count, .. } = attention;
        assert_eq!(2 * queries.column_count, key_values.column_count);
        assert_eq!(queries.data_type, key_values.data_type);
        let head_size = queries.column_count / head_count;
        let widest = 16 / queries.data_type.get_size();
        let vector_size = if head_size.is_multiple_of(widest) { widest } else { 1 };
        let divisor = 1 << (head_size / vector_size).trailing_zeros();
        let lane_count = head_size.div_ceil(ELEMENTS_PER_LANE).next_power_of_two();
        let lane_count = lane_count.min(divisor).min(MAX_LANE_COUNT);
        Self {
            head_count,
            lane_count,
            vector_count: head_size / vector_size / lane_count,
            vector_size,
            bias_length: attention.relative_bias.map_or(0, |bias| bias.column_count),
            scale_bits: attention.scale.to_bits(),
        }
    }

    /// The vectors in one head.
    pub fn get_head_length(self) -> usize {
        self.lane_count * self.vector_count
    }

    /// The vectors in one row of queries.
    pub fn get_row_length(self) -> usize {
        self.head_count * self.get_head_length()
    }

    pub fn get_score_scale(self) -> f32 {
        f32::from_bits(self.scale_bits)
    }

    /// A cube takes consecutive rows of one head, which mostly read the same keys.
    pub fn plan_launch(self, row_count: usize) -> (CubeCount, CubeDim) {
        let cube_count = (row_count * self.lane_count).div_ceil(CUBE_SIZE);
        let grid = CubeCount::Static(cube_count as u32, self.head_count as u32, 1);
        (grid, CubeDim::new_1d(CUBE_SIZE as u32))
    }
}

/// This unit's row. Units past the end repeat the last row, because a shuffle needs every lane.
#[cube]
pub fn get_row(row_count: usize, #[comptime] layout: HeadLayout) -> usize {
    min(ABSOLUTE_POS_X as usize / layout.lane_count, row_count - 1)
}

/// The index of this lane's first vector within a row.
#[cube]
pub fn get_lane_offset(#[comptime] layout: HeadLayout) -> usize {
    CUBE_POS_Y as usize * comptime![layout.get_head_length()]
        + UNIT_POS as usize % layout.lane_count
}

#[cube]
pub fn load_head<E: Float, N: Size>(
    source: &[Vector<E, N>],
    start: usize,
    #[comptime] layout: HeadLayout,
) -> Array<Vector<f32, N>> {
    let mut head = Array::<Vector<f32, N>>::new(layout.vector_count);
    #[unroll]
    for index in 0..layout.vector_count {
        head[index] = Vector::cast_from(source[start + index * layout.lane_count]);
    }
    head
}

#[cube]
pub fn create_zero_head<N: Size>(#[comptime] layout: HeadLayout) -> Array<Vector<f32, N>> {
    let mut head = Array::<Vector<f32, N>>::new(layout.vector_count);
    #[unroll]
    for index in 0..layout.vector_count {
        head[index] = Vector::new(0.0f32);
    }
    head
}

/// Stores `scale * head`.
#[cube]
pub fn store_head<E: Float, N: Size>(
    head: &Array<Vector<f32, N>>,
    scale: f32,
    output: &mut [Vector<E, N>],
    start: usize,
    #[comptime] layout: HeadLayout,
) {
    #[unroll]
    for index in 0..layout.vector_count {
        output[start + index * layout.lane_count] =
            Vector::cast_from(head[index] * Vector::new(scale));
    }
}

/// `sum = decay * sum + scale * head`
#[cube]
pub fn accumulate_head<N: Size>(
    sum: &mut Array<Vector<f32, N>>,
    decay: f32,
    head: &Array<Vector<f32, N>>,
    scale: f32,
    #[comptime] layout: HeadLayout,
) {
    #[unroll]
    for index in 0..layout.vector_count {
        sum[index] = sum[index] * Vector::new(decay) + head[index] * Vector::new(scale);
    }
}

/// The score of a key, given its index and its query's in one sequence. Every lane must call it.
#[cube]
pub fn compute_score<N: Size>(
    query: &Array<Vector<f32, N>>,
    key: &Array<Vector<f32, N>>,
    bias: &[f32],
    query_index: usize,
    key_index: usize,
    #[comptime] layout: HeadLayout,
) -> f32 {
    let mut score = compute_dot_product::<N>(query, key, layout);
    if comptime![layout.bias_length > 0] {
        let middle = CUBE_POS_Y as usize * layout.bias_length + comptime![layout.bias_length / 2];
        score += bias[middle + key_index - query_index];
    }
    score * comptime![layout.get_score_scale()]
}

/// The dot product of two whole heads. Every lane of the plane must call it.
#[cube]
pub fn compute_dot_product<N: Size>(
    left: &Array<Vector<f32, N>>,
    right: &Array<Vector<f32, N>>,
    #[comptime] layout: HeadLayout,
) -> f32 {
    let mut sum = 0.0f32;
    #[unroll]
    for index in 0..layout.vector_count {
        #[unroll]
        for lane in 0..layout.vector_size {
            sum += left[index].extract(lane) * right[index].extract(lane);
        }
    }
    #[unroll]
    for round in 0..comptime![layout.lane_count.ilog2()] {
        sum += plane_shuffle_xor(sum, comptime![1u32 << round]);
    }
    sum
}
