//! Imports point one way, as docs/architecture.md states.

use std::fs;

use crate::project::get_repository_root;

/// The engine's modules. Each may import only those after it.
const ENGINE_MODULES: [&str; 8] =
    ["cli", "report", "executor", "tracking", "fingerprint", "graph", "spec", "terminal"];

#[test]
fn engine_modules_have_no_import_cycle() {
    let source_directory = get_repository_root().join("src");
    let directories = fs::read_dir(&source_directory).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(directories.filter(|path| path.is_dir()).count(), ENGINE_MODULES.len());

    for (index, module) in ENGINE_MODULES.iter().enumerate() {
        let entries = walkdir::WalkDir::new(source_directory.join(module)).into_iter();
        for entry in entries.map(Result::unwrap) {
            if entry.path().extension().is_none_or(|extension| extension != "rs") {
                continue;
            }
            let (path, code) = (entry.path().display(), fs::read_to_string(entry.path()).unwrap());
            assert!(!code.contains("crate::{"), "{path} must import one module a line");
            for higher in &ENGINE_MODULES[..index] {
                assert!(!code.contains(&format!("crate::{higher}")), "{path} imports `{higher}`");
            }
        }
    }
}

#[test]
fn libraries_depend_on_no_stage_and_not_on_the_cache() {
    let list_names = |directory| {
        let entries = fs::read_dir(get_repository_root().join(directory)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect::<Vec<_>>()
    };
    let libraries = list_names("libs");
    for library in &libraries {
        let path = get_repository_root().join(format!("libs/{library}/Cargo.toml"));
        for line in fs::read_to_string(path).unwrap().lines() {
            if let Some(rest) = line.strip_prefix("torna-") {
                let dependency = rest.split(['.', ' ']).next().unwrap().to_owned();
                assert!(libraries.contains(&dependency), "{library} depends on {dependency}");
            }
        }
    }
}
