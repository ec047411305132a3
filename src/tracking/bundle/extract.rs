//! Unpacks a bundle. Every name, hash and destination is checked before anything is written.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;
use torna_cache::{Cache, LockMode};
use zip::ZipArchive;

use super::{
    BundledResult, FORMAT_VERSION, MANIFEST, Manifest, Member, PROJECT, RESULTS, copy_and_hash,
    get_summary_directory,
};
use crate::tracking::links::{self, ResultLinks};
use crate::tracking::records::{RunRecord, RunRecords, is_run_id};
use crate::tracking::results_directory::{claim_results_directory, resolve_results_name};

const MAX_MANIFEST_BYTES: u64 = 1 << 30;

pub struct ExtractedBundle {
    pub record: RunRecord,
    pub result_count: usize,
    /// Holds the report and the manifest.
    pub summary_directory: PathBuf,
}

struct Bundle {
    zip: ZipArchive<BufReader<File>>,
    manifest: Manifest,
    manifest_json: Vec<u8>,
}

/// Unpacks the bundle at `path` into the current directory and `cache`.
pub fn extract_bundle(path: &Path, cache: &mut Cache) -> Result<ExtractedBundle> {
    let mut bundle = Bundle::open(path).with_context(|| {
        format!("cannot use {} as a bundle, and nothing was unpacked", path.display())
    })?;
    let mut record = bundle.manifest.run.clone();
    let name = record.results_directory.file_name().unwrap_or_default().to_string_lossy();
    let summary_directory = get_summary_directory(&name);
    let manifest_hash = blake3::hash(&bundle.manifest_json).into();
    let mut files = bundle.list_members(PROJECT);
    files.push((
        MANIFEST.into(),
        summary_directory.join(MANIFEST),
        Member { blake3: Some(manifest_hash), is_executable: false },
    ));
    let mut new_files = Vec::new();
    for file @ (_, destination, member) in &files {
        if !check_destination(destination, member, cache).context("nothing was unpacked")? {
            new_files.push(file);
        }
    }
    for (name, destination, member) in new_files {
        bundle.extract_member(name, destination, member)?;
    }

    // Links that exist are the project's own, and stay.
    let results = Path::new(links::RESULTS);
    let can_link = !results.is_symlink()
        && results.join(resolve_results_name(&record.spec)).symlink_metadata().is_err();
    let name = if can_link {
        claim_results_directory(&record.spec, cache)?
    } else {
        resolve_results_name(&record.spec)
    };
    cache.create()?;
    let mut pins = cache.create_pins()?;
    let bundled = std::mem::take(&mut bundle.manifest.results);
    pins.add_keys(bundled.iter().map(|result| result.key))?;
    for result in &bundled {
        bundle.import_result(result, cache)?;
    }

    record.results_directory = results.join(&name);
    record.set_project(&std::env::current_dir()?, cache);
    let records = RunRecords::read(cache)?.records;
    if records.iter().all(|other| other.id != record.id) {
        record.name.take_if(|name| {
            records
                .iter()
                .any(|other| other.project == record.project && other.name.as_ref() == Some(name))
        });
        record.save(cache)?;
    }
    if can_link {
        let (experiment, needed) = record.load_experiment(cache, &[])?;
        let mut links = ResultLinks::read(&name);
        links.register_root(cache)?;
        needed.iter().try_for_each(|&node| links.link_result(&experiment, node))?;
    }
    Ok(ExtractedBundle { record, result_count: bundled.len(), summary_directory })
}

impl Bundle {
    /// Opens the archive, and verifies its manifest and every member.
    fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let mut zip = ZipArchive::new(BufReader::new(File::open(path)?))?;
        let mut manifest_json = Vec::new();
        let file = zip.by_name(MANIFEST).with_context(|| format!("it has no {MANIFEST}"))?;
        file.take(MAX_MANIFEST_BYTES).read_to_end(&mut manifest_json)?;
        let Header { version } = serde_json::from_slice(&manifest_json)?;
        ensure!(
            version == FORMAT_VERSION,
            "its format version is {version}, and this release of torna reads version {FORMAT_VERSION}"
        );
        let manifest: Manifest = serde_json::from_slice(&manifest_json)?;
        for name in zip.file_names() {
            let name = name?;
            // An archiver may add a member for each directory.
            let is_known =
                name == MANIFEST || name.ends_with('/') || manifest.members.contains_key(&*name);
            ensure!(is_known, "its manifest does not list `{name}`");
        }
        for name in
            manifest.members.keys().chain(manifest.results.iter().map(|result| &result.directory))
        {
            let is_normal = |component| !["", ".", "..", ".git"].contains(&component);
            let is_in =
                |directory| name.split_once('/').is_some_and(|(first, _)| first == directory);
            let is_project_file = is_in(PROJECT) && name.split('/').all(is_normal);
            let is_result = is_in(RESULTS)
                && name.split('/').all(|component| is_normal(component) || component == ".git");
            ensure!(
                is_project_file || is_result,
                "`{name}` is not a path that a bundle may write to"
            );
        }
        let spec_name = format!("{PROJECT}/{}", manifest.run.spec.display());
        ensure!(
            is_run_id(&manifest.run.id) && manifest.members.contains_key(&spec_name),
            "its run record is invalid"
        );
        let mut bundle = Self { zip, manifest, manifest_json };
        for (name, member) in bundle.manifest.members.clone() {
            bundle.copy_member(&name, &member, io::sink())?;
        }
        Ok(bundle)
    }

    /// The name of each member under `directory`, with its path relative to that.
    fn list_members(&self, directory: &str) -> Vec<(String, PathBuf, Member)> {
        let prefix = format!("{directory}/");
        let members = self.manifest.members.range(prefix.clone()..);
        members
            .map_while(|(name, member)| {
                Some((name.clone(), name.strip_prefix(&prefix)?.into(), *member))
            })
            .collect_vec()
    }

    fn copy_member(&mut self, name: &str, member: &Member, destination: impl Write) -> Result<()> {
        let Some(expected) = member.blake3 else {
            return Ok(());
        };
        let copy = || anyhow::Ok(copy_and_hash(self.zip.by_name(name)?, destination)?);
        let actual = copy().with_context(|| format!("cannot extract `{name}`"))?;
        ensure!(
            actual == expected,
            "checksum mismatch in `{name}`: expected {expected:.12}, computed {actual:.12}"
        );
        Ok(())
    }

    /// Creates `destination`, which must not exist unless it is a directory.
    fn extract_member(&mut self, name: &str, destination: &Path, member: &Member) -> Result<()> {
        let mut extract = || {
            if member.blake3.is_none() {
                return Ok(fs::create_dir_all(destination)?);
            }
            let path = std::path::absolute(destination)?;
            let directory = path.parent().unwrap_or(&path);
            fs::create_dir_all(directory)?;
            // The umask applies to this mode.
            let mode = Permissions::from_mode(if member.is_executable { 0o777 } else { 0o666 });
            let file = tempfile::Builder::new().permissions(mode).tempfile_in(directory)?;
            self.copy_member(name, member, file.as_file())?;
            file.persist_noclobber(&path)?;
            anyhow::Ok(())
        };
        extract().with_context(|| format!("cannot write {}", destination.display()))
    }

    /// Stores a result, unless the cache has one under its key.
    fn import_result(&mut self, result: &BundledResult, cache: &Cache) -> Result<()> {
        if cache.has_entry(result.key) {
            return Ok(());
        }
        let lock = cache.get_work_directory(result.key).acquire_lock(LockMode::Exclusive)?;
        if !cache.has_entry(result.key) {
            for (name, path, member) in self.list_members(&result.directory) {
                self.extract_member(&name, &lock.get_attempt_directory().join(path), &member)?;
            }
            lock.commit_with_time(result.provenance.clone(), result.created)
                .with_context(|| format!("cannot store `{}`", result.directory))?;
        }
        lock.remove_work_directory();
        Ok(())
    }
}

/// Whether `path` has the member's content already. It is an error if it has another, or can't be created safely.
fn check_destination(path: &Path, member: &Member, cache: &Cache) -> Result<bool> {
    if path.symlink_metadata().is_ok() {
        let hash = File::open(path).and_then(|file| copy_and_hash(file, io::sink())).ok();
        ensure!(
            if member.blake3.is_some() { hash == member.blake3 } else { path.is_dir() },
            "{} exists and differs from the bundle's; move it, or unbundle in an empty directory",
            path.display()
        );
        return Ok(true);
    }
    ensure!(
        !std::env::current_dir()?.join(path).starts_with(cache.get_root()),
        "the bundle's file {} would be inside the cache",
        path.display()
    );
    let is_obstacle =
        |ancestor: &&Path| ancestor.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir());
    if let Some(obstacle) = path.ancestors().find(is_obstacle) {
        bail!(
            "{} is a link or a file, where the bundle has a directory; unbundle in an empty directory",
            obstacle.display()
        );
    }
    Ok(false)
}
