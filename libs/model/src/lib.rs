//! Transformers on Burn: layers, training and search, written once for every device.
//! This crate works on token ids and directories. It knows nothing of specs, text or the cache.

mod batch;
pub mod bert;
mod config;
pub mod ctranslate2;
pub mod device;
#[cfg(feature = "gpu")]
mod gpu;
mod layers;
mod lora;
mod ops;
mod parameters;
mod positions;
pub mod pretrained;
mod replicas;
pub mod scoring;
pub mod search;
pub mod self_check;
mod storage;
mod store;
mod tensor_file;
#[cfg(test)]
mod testing;
pub mod train;
mod transformer;

pub use config::{Config, MAX_TOKENS, NormPosition, Positions, Size, SpecialTokens, Variant};
pub use device::{Compute, Device, Precision};
pub use lora::Lora;
pub use storage::Model;

// The ids of the vocabularies that torna learns. A published model has its own `SpecialTokens`.

/// Reserved for padding. Its embedding starts at zero, and the loss ignores it as a label.
pub const PAD: u32 = 1;
/// Ends every sentence, and starts the decoder.
pub const EOS: u32 = 2;
/// Ids below this are special, and search produces none of them but [`EOS`].
pub const FIRST_WORD: u32 = 4;
