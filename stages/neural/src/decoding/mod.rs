//! From lines of text to their translations, for `translate`, `noisy_channel` and `torna translate`.

mod decoder;
mod joining;
mod options;
mod source_encoder;
mod splitting;
mod stage;
mod statistics;

pub(crate) use decoder::create_generation_config;
pub use decoder::{Decoder, DecoderConfig, DecodingMethod};
pub use options::{ChannelOptions, SamplingOptions, SearchOptions};
pub(crate) use options::{DEFAULT_MAX_LENGTH_RATIO, DEFAULT_WEIGHTS};
pub use source_encoder::SourceLine;
pub(crate) use stage::DecodingFields;
pub use statistics::DecodingStatistics;
