//! torna's engine: cached, resumable machine-translation experiments from one YAML file.
//! A spec (`spec`) expands to a graph (`graph`) whose instances get cache keys (`fingerprint`), and
//! the `executor` runs those that the cache lacks.
//!
//! A crate adds stage kinds of its own by calling [`main`] with them. It needs no dependency but
//! this one: see `examples/custom_kind.rs`.

mod cli;
mod executor;
mod fingerprint;
mod graph;
mod report;
mod spec;
mod terminal;
mod tracking;

use std::process::ExitCode;

use clap::Parser;
use torna_stage::Kind;

/// The allocator of the `torna` executable, for another executable's `#[global_allocator]`.
pub use mimalloc::MiMalloc;
pub use {anyhow, rayon, schemars, serde, serde_json, torna_stage as stage, torna_text as text};

/// The stage kinds that come with torna.
pub fn list_builtin_kinds() -> Vec<Kind> {
    [
        torna_ingest::list_kinds(),
        torna_corpus::list_kinds(),
        torna_neural::list_kinds(),
        torna_eval::list_kinds(),
    ]
    .concat()
}

/// Runs the command line with the given stage kinds. Workers are this same executable, so they
/// have the same kinds.
pub fn main(kinds: Vec<Kind>) -> ExitCode {
    let command = cli::Cli::parse_from(cli::score::expand_long_flags(std::env::args_os())).command;
    terminal::logging::start();
    cli::to_exit_code(spec::registry::register(kinds).and_then(|()| command.run()))
}
