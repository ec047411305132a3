//! Stages that import data: local files, downloads, corpus formats and the output of scripts.

mod command;
mod download;
mod file;
mod opus;
mod read;
mod script;
mod script_variables;

use torna_stage::Kind;

pub fn list_kinds() -> Vec<Kind> {
    vec![
        Kind::of::<file::File>(),
        Kind::of::<command::Command>(),
        Kind::of::<download::Download>(),
        Kind::of::<opus::Opus>(),
        Kind::of::<read::Read>(),
    ]
}
