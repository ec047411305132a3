//! Fused Transformer kernels for GPUs, written once in CubeCL for CUDA, Vulkan and Metal.
//!
//! Sizes that vary between batches are run-time arguments, so each kernel compiles once. No kernel is
//! autotuned or uses atomics, so the same inputs give the same bytes on the same kind of device.

#![cfg(feature = "gpu")]
// CubeCL loops only over ranges, and a compile-time condition must not join a run-time one.
#![expect(clippy::needless_range_loop, clippy::collapsible_if)]

pub mod activation;
pub mod attention;
pub mod collective;
mod dropout;
pub mod embedding;
pub mod gemm;
mod launch;
pub mod layer_norm;
pub mod linear;
pub mod loss;
mod matrix;
pub mod muon;
pub mod optimizer;
mod reduce;
pub mod softmax;

pub use matrix::{DataType, Matrix};
pub use reduce::pool_rows;
