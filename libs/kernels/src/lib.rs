//! CPU kernels behind the Transformer's fast paths, on plain row-major slices.
//!
//! Each uses the widest vector instructions that the CPU has, and gives a row the same result whatever
//! other rows come with it. It runs on the calling thread, unless inside [`with_task_count`].

pub mod activation;
pub mod attention;
pub mod cached_attention;
mod compute_type;
mod dropout;
mod gemm;
pub mod layer_norm;
pub mod linear;
mod loss;
mod microkernel;
pub mod muon;
pub mod optimizer;
mod packed;
mod parallel;
mod quantized_rows;
pub mod rotary;
mod simd;
pub mod softmax;
mod transpose;

pub use compute_type::ComputeType;
pub use dropout::Dropout;
pub use loss::Loss;
pub use packed::PackedMatrix;
pub use parallel::with_task_count;
pub use quantized_rows::QuantizedRows;

/// A borrowed row-major matrix.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a> {
    values: &'a [f32],
    columns: usize,
}

impl<'a> Matrix<'a> {
    pub fn new(values: &'a [f32], columns: usize) -> Self {
        assert!(columns > 0 && values.len().is_multiple_of(columns));
        Self { values, columns }
    }

    pub fn values(self) -> &'a [f32] {
        self.values
    }

    pub fn column_count(self) -> usize {
        self.columns
    }

    pub fn row_count(self) -> usize {
        self.values.len() / self.columns
    }

    #[inline(always)]
    pub fn row(self, index: usize) -> &'a [f32] {
        &self.values[index * self.columns..][..self.columns]
    }

    pub fn slice_rows(self, rows: std::ops::Range<usize>) -> Self {
        Self { values: &self.values[rows.start * self.columns..rows.end * self.columns], ..self }
    }

    #[inline(always)]
    pub fn rows(self) -> std::slice::ChunksExact<'a, f32> {
        self.values.chunks_exact(self.columns)
    }
}
