//! Evaluation: metrics, significance tests, reranking and analyses, and the stages built on them.
//! The public modules are what `torna score` and `torna report` share with the stages.

pub mod analysis;
mod analyze;
mod compare;
pub mod comparison;
mod comparison_tables;
mod journal;
mod mbr;
mod pivot_table;
mod rerank;
mod score;
mod scoring;
mod segment_scores;
mod select_best;
mod significance;
mod systems;
pub mod table;
mod tune;

pub use compare::{Pairing, pairings};
pub use systems::name_of;
use torna_stage::Kind;
pub use tune::Trial;

/// The stage kinds of this crate.
pub fn list_kinds() -> Vec<Kind> {
    vec![
        Kind::of::<rerank::Rerank>(),
        Kind::of::<tune::Tune>(),
        Kind::of::<mbr::Mbr>(),
        Kind::of::<score::Score>(),
        Kind::of::<select_best::SelectBest>(),
        Kind::of::<compare::Compare>(),
        Kind::of::<analyze::Analyze>(),
    ]
}
