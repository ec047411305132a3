//! Cleaning, selecting and mixing corpora.

mod apertium;
mod cleaning;
mod dropping;
mod fixture;
mod leaks;
mod lineage;
mod mixing;
mod noise;
mod replacing;
mod scripts;
mod tags;
