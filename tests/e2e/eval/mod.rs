//! Scoring, comparing and reranking.

mod columns;
mod comparing;
mod mbr;
mod reporting;
pub mod reranking;
mod scoring;
mod scripts;
mod seeds;
