//! Stages that train and run models: they connect `torna-model` to texts and the cache.

mod arch;
mod checkpoint_metric;
pub mod comet;
mod curve_writer;
pub mod decoding;
pub mod device;
mod direction;
mod export;
mod hyperparameters;
mod input_normalizer;
mod language_profile;
pub mod lines;
mod model_directory;
mod model_metadata;
pub mod model_source;
mod noisy_channel;
pub mod pretrained;
mod rescore;
mod similarity;
mod tags;
mod tensorboard;
mod train;
mod train_lm;
mod training;
mod training_data;
mod training_log;
mod translate;
mod unknown_characters;
mod vocab;

use torna_stage::Kind;

pub fn list_kinds() -> Vec<Kind> {
    vec![
        Kind::of::<similarity::Similarity>(),
        Kind::of::<vocab::Vocab>(),
        Kind::of::<pretrained::Pretrained>(),
        Kind::of::<train::Train>(),
        Kind::of::<train_lm::TrainLm>(),
        Kind::of::<translate::Translate>(),
        Kind::of::<noisy_channel::NoisyChannel>(),
        Kind::of::<rescore::Rescore>(),
        Kind::of::<comet::Comet>(),
        Kind::of::<export::Export>(),
    ]
}
