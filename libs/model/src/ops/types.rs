//! The operations' arguments that are more than a tensor.

use std::ops::Deref;
#[cfg(feature = "gpu")]
use std::sync::OnceLock;
use std::sync::{Arc, Mutex};

use torna_kernels::{PackedMatrix, QuantizedRows};

use super::{Activation, ComputeType, Dropout, Loss, Matrix, Segment};

/// A copy in GPU memory, made on first use and shared by clones.
#[cfg(feature = "gpu")]
pub type GpuCopy = Arc<OnceLock<torna_gpu_kernels::Matrix>>;

/// A weight as the CPU's products read it.
#[derive(Clone)]
pub struct PackedWeight {
    pub forward: Arc<PackedMatrix>,
    /// For the gradient of a layer's input.
    pub backward: Option<Arc<PackedMatrix>>,
}

/// A parameter in fp32, with the copy of it that matrix products read.
pub struct Parameter {
    /// `None` for a frozen matrix that only products read, which saves its memory.
    pub value: Option<Matrix>,
    /// The type of the model's products.
    pub compute_type: ComputeType,
    pub packed: Option<PackedWeight>,
    #[cfg(feature = "gpu")]
    pub gpu_operand: Option<torna_gpu_kernels::Matrix>,
    /// Set while it is trained. Backward kernels add to it, and an empty one is zero.
    pub gradient: Option<Mutex<Option<Matrix>>>,
}

impl Parameter {
    pub fn new(value: Matrix, compute_type: ComputeType) -> Self {
        Self {
            value: Some(value),
            compute_type,
            packed: None,
            #[cfg(feature = "gpu")]
            gpu_operand: None,
            gradient: None,
        }
    }

    pub fn get_value(&self) -> Matrix {
        self.value.clone().expect("only a frozen linear layer drops its value")
    }

    pub fn requires_grad(&self) -> bool {
        self.gradient.is_some()
    }

    pub fn lock_gradient(&self) -> std::sync::MutexGuard<'_, Option<Matrix>> {
        let gradient = self.gradient.as_ref().expect("the caller checked `requires_grad`");
        gradient.lock().expect("no kernel panicked")
    }
}

/// The parameters of a linear layer or a layer norm, which without a bias is RMSNorm.
#[derive(Clone)]
pub struct Affine {
    pub weight: Arc<Parameter>,
    pub bias: Option<Arc<Parameter>>,
}

/// The type of an activation on a GPU. On the CPU all are fp32.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum OutputType {
    /// That of matrix products.
    #[default]
    Operand,
    /// For the residual stream, and for results that leave the model.
    Fp32,
}

/// What a linear layer does between its bias and its residual sum.
#[derive(Clone, Copy, Default)]
pub struct Epilogue {
    pub activation: Option<Activation>,
    pub dropout: Dropout,
    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    pub output_type: OutputType,
}

/// What a linear layer keeps for its backward pass.
pub struct LinearState {
    pub input: Matrix,
    pub relu_output: Option<Matrix>,
    pub dropout: Dropout,
}

impl LinearState {
    /// For a layer with no epilogue.
    pub fn from_input(input: Matrix) -> Self {
        Self { input, relu_output: None, dropout: Dropout::default() }
    }
}

/// An array of integers that a GPU's kernels read.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "gpu"), expect(dead_code))]
pub enum IndexArray<'a> {
    Values(&'a Indices),
    /// For each token id, the rows that hold it.
    TokenGroups(&'a Indices),
    /// For each query row, the key rows that it sees.
    KeyRanges(&'a AttentionLayout),
    /// For each key row, the query rows that see it.
    QueryRanges(&'a AttentionLayout),
    /// For each row of a decoding step, the rows of the cache that it sees.
    CacheRows(&'a Ancestry),
}

/// Token ids or positions. However many kernels read them, a GPU gets one upload.
#[derive(Clone, Default)]
pub struct Indices {
    values: Arc<[u32]>,
    #[cfg(feature = "gpu")]
    pub(super) on_gpu: GpuCopy,
    #[cfg(feature = "gpu")]
    pub(super) groups_on_gpu: GpuCopy,
}

impl FromIterator<u32> for Indices {
    fn from_iter<I: IntoIterator<Item = u32>>(values: I) -> Self {
        Self {
            values: values.into_iter().collect(),
            #[cfg(feature = "gpu")]
            groups_on_gpu: GpuCopy::default(),
            #[cfg(feature = "gpu")]
            on_gpu: GpuCopy::default(),
        }
    }
}

impl Deref for Indices {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values
    }
}

pub struct EmbeddingInput {
    pub token_ids: Indices,
    pub scale: f32,
    pub positions: Indices,
    /// A fixed table, which gets no gradient.
    pub position_table: Option<Matrix>,
    pub dropout: Dropout,
}

/// Which rows attend to which. One serves all the layers of a stack.
#[derive(Clone)]
pub struct AttentionLayout {
    pub(super) segments: Arc<[Segment]>,
    pub(super) is_causal: bool,
    #[cfg(feature = "gpu")]
    pub(super) ranges_on_gpu: [GpuCopy; 2],
}

impl AttentionLayout {
    /// The segments' queries cover all rows in order. In training, so do their keys.
    pub fn new(segments: impl IntoIterator<Item = Segment>, is_causal: bool) -> Self {
        Self {
            segments: segments.into_iter().collect(),
            is_causal,
            #[cfg(feature = "gpu")]
            ranges_on_gpu: Default::default(),
        }
    }
}

pub struct AttentionInput {
    pub queries: Matrix,
    pub key_values: Matrix,
    pub layout: AttentionLayout,
    pub heads: AttentionHeads,
    pub dropout: Dropout,
}

/// A head's score is `scale * (query . key + bias)`.
#[derive(Clone)]
pub struct AttentionHeads {
    pub count: usize,
    pub scale: f32,
    /// For self-attention: `[heads, distances]`, by a key's position minus its query's. It gets no gradient.
    pub relative_bias: Option<Matrix>,
}

pub struct LossOptions<'a> {
    pub labels: &'a Indices,
    pub loss: Loss,
    /// A factor on the gradient alone, which keeps it within the range of fp16. The CPU has no fp16.
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    pub loss_scale: f32,
}

/// One layer's keys and values of the decoding steps so far. Rows never move: an [`Ancestry`] finds them.
#[derive(Clone, Default)]
pub struct KvCache {
    /// On the CPU one matrix a step, and on a GPU one buffer for all.
    pub(super) blocks: Vec<Matrix>,
    /// Set with int8 products, in place of `blocks`.
    pub(super) quantized: Option<QuantizedCache>,
}

#[derive(Clone, Default)]
pub(super) struct QuantizedCache {
    pub steps: Vec<QuantizedRows>,
    /// The source's keys and values, from the first step on.
    pub source: Option<QuantizedRows>,
}

impl KvCache {
    pub fn new(compute_type: ComputeType) -> Self {
        let quantized = (compute_type == ComputeType::Int8).then(QuantizedCache::default);
        Self { blocks: Vec::new(), quantized }
    }
}

/// The rows of earlier decoding steps that each row of this one continues.
pub struct Ancestry {
    /// The number of rows at each step.
    pub(super) row_counts: Vec<usize>,
    /// `[rows, steps]`: each row's ancestor at every step, itself last.
    pub(super) histories: Vec<u32>,
    #[cfg(feature = "gpu")]
    pub(super) on_gpu: GpuCopy,
}

impl Ancestry {
    pub fn new(row_count: usize) -> Self {
        Self::from_parts(vec![row_count], (0..row_count as u32).collect())
    }

    fn from_parts(row_counts: Vec<usize>, histories: Vec<u32>) -> Self {
        Self {
            row_counts,
            histories,
            #[cfg(feature = "gpu")]
            on_gpu: GpuCopy::default(),
        }
    }

    /// The steps so far, this one included.
    pub fn count_steps(&self) -> usize {
        self.row_counts.len()
    }

    /// The next step, whose row N continues row `parents[N]` of this one.
    pub fn advance(&self, parents: &[usize]) -> Self {
        let step_count = self.count_steps();
        let mut histories = Vec::with_capacity(parents.len() * (step_count + 1));
        for (row, &parent) in parents.iter().enumerate() {
            histories.extend(&self.histories[parent * step_count..][..step_count]);
            histories.push(row as u32);
        }
        Self::from_parts([&self.row_counts[..], &[parents.len()]].concat(), histories)
    }
}
