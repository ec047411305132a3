//! Writes a bundle. The archive appears at its path only once it is complete.

use std::collections::{BTreeMap, HashSet};
use std::fs::{File, Permissions};
use std::io::{BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use torna_cache::{Digest, Entry};
use torna_stage::Dependency;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::resolved_spec::resolve_spec;
use super::{
    BundledResult, FORMAT_VERSION, MANIFEST, Manifest, Member, PROJECT, RESULTS, copy_and_hash,
};
use crate::fingerprint::experiment::Experiment;
use crate::fingerprint::key::FINGERPRINT_DETAIL;
use crate::fingerprint::settings::list_parameters;
use crate::graph::NodeIndex;
use crate::spec::normalize_path;
use crate::tracking::links::encode_file_name;
use crate::tracking::records::RunRecord;

/// Below this size, even an incompressible file's member stays within zip's 32-bit limit.
const MAX_SMALL_FILE_BYTES: u64 = 1 << 31;

pub struct BundleContents<'a> {
    pub record: RunRecord,
    /// All are stored.
    pub needed: &'a [NodeIndex],
    /// The instances whose result is held, without what lies beside it.
    pub results: &'a HashSet<NodeIndex>,
    /// The instances that are held whole: with their log, details and input files.
    pub requested: &'a HashSet<NodeIndex>,
    /// Paths relative to the project, with their content.
    pub report_files: Vec<(PathBuf, String)>,
}

struct ArchiveWriter {
    zip: ZipWriter<BufWriter<File>>,
    members: BTreeMap<String, Member>,
}

pub fn write_bundle(
    experiment: &mut Experiment,
    contents: BundleContents,
    path: &Path,
) -> Result<()> {
    let BundleContents { mut record, needed, results, requested, report_files } = contents;
    let root = resolve_spec(&mut record)?;
    record.set_project(Path::new(""), &experiment.cache);
    let temporary = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
    let zip = ZipWriter::new(BufWriter::new(temporary.as_file().try_clone()?));
    let mut archive = ArchiveWriter { zip, members: BTreeMap::new() };

    let spec_files = record.files.iter().map(|file| (&file.path, &file.text));
    for (path, text) in spec_files.chain(report_files.iter().map(|(path, text)| (path, text))) {
        archive.add_content(
            &Path::new(PROJECT).join(path),
            text.as_bytes(),
            text.len() as u64,
            false,
        )?;
    }
    let (mut bundled, mut keys) = (Vec::new(), HashSet::new());
    // Of instances with one key, a requested one comes first.
    for &node in needed.iter().sorted_by_key(|node| !requested.contains(node)) {
        let is_requested = requested.contains(&node);
        if is_requested {
            archive.add_input_files(experiment, node, &root)?;
        }
        let entry =
            experiment.get_cache_status(node).entry().expect("a bundle's results are stored");
        if (is_requested || results.contains(&node)) && keys.insert(entry.manifest.key) {
            let directory = format!("{RESULTS}/{}", encode_file_name(&experiment.graph[node].id));
            archive.add_entry(entry, Path::new(&directory), is_requested)?;
            let manifest = entry.manifest.clone();
            let (key, created, provenance) = (manifest.key, manifest.created, manifest.provenance);
            bundled.push(BundledResult { directory, key, created, provenance });
        }
    }

    let instances = needed.iter().map(|&node| &experiment.graph[node]);
    let ArchiveWriter { mut zip, members } = archive;
    let manifest = Manifest {
        version: FORMAT_VERSION,
        run: record,
        parameters: instances
            .map(|instance| (instance.id.clone(), list_parameters(instance)))
            .collect(),
        results: bundled,
        members,
    };
    zip.start_file(MANIFEST, SimpleFileOptions::default())?;
    zip.write_all(&serde_json::to_vec_pretty(&manifest)?)?;
    zip.finish()?.flush()?;
    temporary.as_file().sync_all()?;
    temporary.persist(path)?;
    Ok(())
}

impl ArchiveWriter {
    /// Adds the result's files and its fingerprint, or with `is_whole` all that is stored with it.
    fn add_entry(&mut self, entry: &Entry, directory: &Path, is_whole: bool) -> Result<()> {
        let output = entry.output();
        let get_name =
            |path: &Path| anyhow::Ok(directory.join(path.strip_prefix(&entry.directory)?));
        for (path, hash) in
            [(Path::new(""), None)].into_iter().chain(entry.manifest.files.iterate_hashes())
        {
            let path = output.join(path);
            self.add_path(&get_name(&path)?, &path, hash)?;
        }
        for item in walkdir::WalkDir::new(&entry.directory).min_depth(2).sort_by_file_name() {
            let item = item?;
            let is_fingerprint =
                item.path().file_stem().is_some_and(|stem| stem == FINGERPRINT_DETAIL);
            if item.file_type().is_file()
                && !item.path().starts_with(&output)
                && (is_whole || is_fingerprint)
            {
                self.add_path(&get_name(item.path())?, item.path(), None)?;
            }
        }
        let log = entry.get_log_path();
        if is_whole && log.exists() {
            self.add_path(&get_name(&log)?, &log, None)?;
        }
        Ok(())
    }

    /// Adds the files under `root` that an instance reads.
    fn add_input_files(
        &mut self,
        experiment: &mut Experiment,
        node: NodeIndex,
        root: &Path,
    ) -> Result<()> {
        for resolved in experiment.get_dependencies(node)?.iter() {
            let Dependency::Content(path) = &resolved.dependency else {
                continue;
            };
            let normalized = normalize_path(path);
            let Ok(relative_path) = normalized.strip_prefix(root) else {
                tracing::info!(
                    "{} is outside {}, so the bundle has only its hash",
                    path.display(),
                    root.display()
                );
                continue;
            };
            for (subpath, hash) in resolved.listing.iterate_hashes() {
                let join = |base: &Path| base.join(subpath).components().collect::<PathBuf>();
                self.add_path(&join(&Path::new(PROJECT).join(relative_path)), &join(path), hash)?;
            }
        }
        Ok(())
    }

    /// Adds the file or directory at `path` as `name`, unless that is present.
    fn add_path(&mut self, name: &Path, path: &Path, expected_hash: Option<Digest>) -> Result<()> {
        let format_error = || format!("cannot read {}", path.display());
        let (member_name, metadata) =
            (format_member_name(name)?, path.metadata().with_context(format_error)?);
        if self.members.contains_key(&member_name) {
            return Ok(());
        }
        if metadata.is_dir() {
            self.members.insert(member_name, Member { blake3: None, is_executable: false });
            return Ok(());
        }
        let file = File::open(path).with_context(format_error)?;
        let hash = self.add_content(name, file, metadata.len(), metadata.mode() & 0o100 != 0)?;
        ensure!(
            expected_hash.is_none_or(|expected| expected == hash),
            "{} changed since it was hashed; run the spec again",
            path.display()
        );
        Ok(())
    }

    fn add_content(
        &mut self,
        name: &Path,
        content: impl Read,
        byte_count: u64,
        is_executable: bool,
    ) -> Result<Digest> {
        // Weights hardly compress.
        let is_weights = name.extension().is_some_and(|extension| extension == "safetensors");
        let options = SimpleFileOptions::default()
            .compression_method(if is_weights {
                CompressionMethod::Stored
            } else {
                CompressionMethod::Deflated
            })
            .large_file(byte_count > MAX_SMALL_FILE_BYTES)
            .unix_permissions(if is_executable { 0o755 } else { 0o644 });
        let name = format_member_name(name)?;
        self.zip.start_file(&name, options)?;
        let hash = copy_and_hash(content, &mut self.zip)?;
        self.members.insert(name, Member { blake3: Some(hash), is_executable });
        Ok(hash)
    }
}

fn format_member_name(path: &Path) -> Result<String> {
    let name =
        path.to_str().with_context(|| format!("the name {} is not UTF-8", path.display()))?;
    Ok(name.trim_end_matches('/').into())
}
