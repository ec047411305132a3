//! Finds the results that quote a corpus: four consecutive words of a line, or the whole of a shorter one.
//! Case and punctuation are ignored. What is too large to check, or is not text, counts as quoting.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, ErrorKind};
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::fingerprint::experiment::{Experiment, get_entry_path};
use crate::graph::NodeIndex;

const NGRAM_LENGTH: usize = 4;
const MAX_RESULT_BYTES: u64 = 16 << 20;

/// Those of `candidates` that quote one of `corpora`. All are stored.
pub fn find_quoting_results(
    experiment: &Experiment,
    candidates: &[NodeIndex],
    corpora: &[NodeIndex],
) -> Result<HashSet<NodeIndex>> {
    let hasher = RandomState::new();
    let mut quoting = HashSet::new();
    // The candidates that have each n-gram.
    let mut owners: HashMap<u64, Vec<NodeIndex>> = HashMap::new();
    for &node in candidates {
        let Some(text) = read_result(experiment, node) else {
            quoting.insert(node);
            continue;
        };
        let mut hashes = HashSet::new();
        // A tab or a quote delimits a field, which may be a corpus's line of one word.
        for line in text.lines() {
            let words = split_words(line);
            let ngrams = (2..=NGRAM_LENGTH).flat_map(|length| words.windows(length));
            hashes.extend(ngrams.map(|ngram| hasher.hash_one(ngram)));
            hashes.extend(
                line.split(['\t', '"']).map(|field| hasher.hash_one(&split_words(field)[..])),
            );
        }
        hashes.into_iter().for_each(|hash| owners.entry(hash).or_default().push(node));
    }
    for path in corpora.iter().flat_map(|&node| list_files(experiment, node)) {
        let format_error = || format!("cannot read {}", path.display());
        for line in BufReader::new(File::open(&path).with_context(format_error)?).lines() {
            if quoting.len() == candidates.len() {
                return Ok(quoting);
            }
            let words = match line {
                // An archive or a model.
                Err(error) if error.kind() == ErrorKind::InvalidData => break,
                line => split_words(&line.with_context(format_error)?),
            };
            if words.iter().any(|word| word.contains(char::is_alphabetic)) {
                for ngram in words.windows(NGRAM_LENGTH.min(words.len())) {
                    quoting.extend(owners.remove(&hasher.hash_one(ngram)).into_iter().flatten());
                }
            }
        }
    }
    Ok(quoting)
}

fn split_words(line: &str) -> Vec<String> {
    let words = line.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(str::to_lowercase).collect()
}

fn list_files(experiment: &Experiment, node: NodeIndex) -> Vec<PathBuf> {
    let entry = experiment.get_cache_status(node).entry().expect("a bundle's results are stored");
    let files = entry.manifest.files.iterate_hashes().filter(|(_, hash)| hash.is_some());
    files.map(|(path, _)| get_entry_path(entry, path)).collect()
}

/// All the files of a result, if they are small and in UTF-8.
fn read_result(experiment: &Experiment, node: NodeIndex) -> Option<String> {
    let byte_count = experiment.get_cache_status(node).entry()?.manifest.files.count_bytes();
    let paths = (byte_count <= MAX_RESULT_BYTES).then(|| list_files(experiment, node))?;
    paths.iter().map(|path| Some(fs::read_to_string(path).ok()? + "\n")).collect()
}
