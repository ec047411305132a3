//! Gives each spec its own directory under `results/`, even if several specs have one file name.
//! `results/NAME` is reserved for `./NAME.yaml`. Another spec may claim a free name, with an owner file.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use torna_cache::{Cache, Digest, write_atomically};

use super::links::RESULTS;

/// Holds the path of the spec that owns the directory, unless that is `./NAME.yaml`.
const OWNER_FILE_NAME: &str = ".spec";
const MAX_NAME_BYTES: usize = 200;

/// The path of a spec with its directory resolved: relative if it is under the current directory.
pub fn normalize_spec_path(spec: &Path) -> PathBuf {
    let resolve = || {
        let directory = std::path::absolute(spec).ok()?.parent()?.canonicalize().ok()?;
        let path = directory.join(spec.file_name()?);
        Some(path.strip_prefix(std::env::current_dir().ok()?).unwrap_or(&path).to_owned())
    };
    resolve().unwrap_or_else(|| spec.into())
}

/// The name of the directory that `spec` owns, or would claim. Nothing is written.
pub fn resolve_results_name(spec: &Path) -> String {
    let spec = normalize_spec_path(spec);
    let candidates = list_candidate_names(&spec);
    if spec == get_default_owner(&candidates[0]) {
        return candidates[0].clone();
    }
    let is_unreserved = |name: &&String| {
        let paths = ["yaml", "yml"].map(|extension| PathBuf::from(format!("{name}.{extension}")));
        paths.iter().find(|path| path.exists()).is_none_or(|path| *path == spec)
    };
    let names = || candidates.iter().filter(is_unreserved);
    let owned = names().find(|name| read_owner(name).as_ref() == Some(&spec));
    let is_free = |name: &&String| {
        // A spec in the current directory takes its own name from one elsewhere.
        spec == Path::new(&format!("{name}.yml"))
            || read_owner(name).is_none_or(|owner| !owner.exists())
    };
    owned.or_else(|| names().find(is_free)).unwrap_or(&candidates[2]).clone()
}

/// Creates the directory of `spec` and records its owner. Returns its name.
pub fn claim_results_directory(spec: &Path, cache: &Cache) -> Result<String> {
    let claim = || {
        fs::create_dir_all(RESULTS)?;
        // Two runs must not both find one name free. Not every file system can lock a directory.
        let lock = File::open(RESULTS)?;
        let _ = lock.lock();
        let (name, spec) = (resolve_results_name(spec), normalize_spec_path(spec));
        let directory = Path::new(RESULTS).join(&name);
        let owner = read_owner(&name);
        if let Some(previous) = owner.as_ref().filter(|owner| **owner != spec) {
            let destination = Path::new(RESULTS).join(resolve_results_name(previous));
            if previous.exists() && !destination.exists() {
                fs::rename(&directory, &destination)?;
                if cache.exists() {
                    cache.add_root(&destination.canonicalize()?)?;
                }
                tracing::info!(
                    "the results of {} are now in {}",
                    previous.display(),
                    destination.display()
                );
            } else {
                fs::remove_file(directory.join(OWNER_FILE_NAME))?;
            }
        }
        fs::create_dir_all(&directory)?;
        if spec != get_default_owner(&name) && owner.as_ref() != Some(&spec) {
            write_atomically(&directory.join(OWNER_FILE_NAME), spec.as_os_str().as_bytes())?;
        }
        anyhow::Ok(name)
    };
    claim()
        .with_context(|| format!("cannot create a directory in {RESULTS}/ for {}", spec.display()))
}

/// In order of preference: `experiment`, `fr-experiment`, and that with a hash of the path.
fn list_candidate_names(spec: &Path) -> [String; 3] {
    let stem = spec.file_stem().unwrap_or_default();
    let directories = spec.parent().into_iter().flatten().filter(|name| *name != "/").collect_vec();
    let skipped_count = if spec.is_absolute() { directories.len().saturating_sub(1) } else { 0 };
    let last = if directories.is_empty() { spec.file_name().unwrap_or_default() } else { stem };
    let names = directories.into_iter().skip(skipped_count).chain([last]);
    let mut qualified = names.map(OsStr::to_string_lossy).join("-");
    qualified.truncate(qualified.floor_char_boundary(MAX_NAME_BYTES));
    let hash = Digest::hash_parts("torna results 1", [spec.as_os_str().as_bytes()]);
    let hashed = format!("{qualified}-{hash:.8}");
    [stem.to_string_lossy().into(), qualified, hashed]
}

fn get_default_owner(name: &str) -> PathBuf {
    format!("{name}.yaml").into()
}

fn read_owner(name: &str) -> Option<PathBuf> {
    let bytes = fs::read(Path::new(RESULTS).join(name).join(OWNER_FILE_NAME)).ok()?;
    Some(OsStr::from_bytes(&bytes).into())
}
