//! Bundles: one zip archive with an experiment's spec, results and report, and a manifest of their hashes.
//! `project/` unpacks into the current directory, and each directory under `results/` becomes a cache entry.

mod extract;
mod quotations;
mod resolved_spec;
mod selection;
mod write;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use torna_cache::{Digest, Provenance};

use super::records::RunRecord;
pub use extract::extract_bundle;
pub use selection::{is_free_of_text, select_results};
pub use write::{BundleContents, write_bundle};

const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "bundle.json";
const PROJECT: &str = "project";
const RESULTS: &str = "results";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The spec, flags, versions, keys, scores and inputs' hashes.
    run: RunRecord,
    /// Each instance's parameters, after substitution.
    parameters: IndexMap<String, IndexMap<String, serde_json::Value>>,
    results: Vec<BundledResult>,
    /// Every member of the archive but the manifest.
    members: BTreeMap<String, Member>,
}

#[derive(Serialize, Deserialize)]
struct BundledResult {
    /// Its directory in the archive.
    directory: String,
    key: Digest,
    created: u64,
    provenance: Provenance,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Member {
    /// `None` for a directory.
    blake3: Option<Digest>,
    is_executable: bool,
}

/// Where a bundle of the experiment `name` unpacks its report and its manifest.
pub fn get_summary_directory(name: &str) -> PathBuf {
    format!("{name}-bundle").into()
}

/// Copies `source` to `destination`, and returns its hash.
fn copy_and_hash(mut source: impl Read, mut destination: impl Write) -> io::Result<Digest> {
    let (mut hasher, mut buffer) = (blake3::Hasher::new(), vec![0; 64 << 10]);
    while let byte_count @ 1.. = source.read(&mut buffer)? {
        hasher.update(&buffer[..byte_count]);
        destination.write_all(&buffer[..byte_count])?;
    }
    Ok(hasher.finalize().into())
}
