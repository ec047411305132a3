//! The cache, keys, run records, scheduling and executors.

mod bundles;
mod cache;
mod gc;
mod incremental;
mod inspection;
mod interruption;
mod keys;
mod large_runs;
mod past_runs;
mod per_input;
mod records;
mod results;
mod running;
mod select_best;
mod shared_cache;
mod slurm;
mod slurm_faults;
mod soak;
mod upgrade;
