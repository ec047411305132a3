//! `results/SPEC/ID`: one link for each current result.
//! Only links into a cache and an outdated report are ever removed; every other file there is the user's.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use torna_cache::{Cache, Digest};

use super::history::{History, update_history};
use super::report_files::{REPORT_FILE_NAME, remove_report};
use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;

pub const RESULTS: &str = "results";
const MAX_NAME_BYTES: usize = 240;

pub struct ResultLinks {
    directory: PathBuf,
    /// The target of each link, by file name.
    targets: HashMap<String, PathBuf>,
    /// The project's directory. Links into it are relative, so that they stay valid if it is moved.
    project: Option<PathBuf>,
    unsaved_history: History,
}

impl ResultLinks {
    /// Reads the links in `results/NAME`.
    pub fn read(name: &str) -> Self {
        let directory = Path::new(RESULTS).join(name);
        let read_link = |item: fs::DirEntry| {
            Some((item.file_name().into_string().ok()?, item.path().read_link().ok()?))
        };
        let links = fs::read_dir(&directory).into_iter().flatten().flatten().filter_map(read_link);
        let targets =
            links.filter(|(_, target)| Cache::parse_entry_key(target).is_some()).collect();
        Self { directory, targets, project: None, unsaved_history: History::new() }
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    pub fn iterate_keys(&self) -> impl Iterator<Item = Digest> {
        self.targets.values().filter_map(|target| Cache::parse_entry_key(target))
    }

    /// The key that the link of the result `name` points to.
    pub fn get_key(&self, name: &str) -> Option<Digest> {
        Cache::parse_entry_key(self.targets.get(&encode_file_name(name))?)
    }

    /// Registers the directory as a root, so that `gc` keeps what it links to.
    pub fn register_root(&mut self, cache: &Cache) -> Result<()> {
        let directory = (self.directory.canonicalize())
            .with_context(|| format!("cannot resolve {}", self.directory.display()))?;
        self.project = directory.ancestors().nth(2).map(Into::into);
        cache.add_root(&directory)
    }

    /// Links the stored results among `results`, and removes every other link.
    pub fn replace_links(&mut self, results: &[(&Experiment, NodeIndex)]) -> Result<()> {
        let current: HashSet<_> = (results.iter())
            .filter(|(experiment, node)| experiment.is_stored(*node))
            .map(|(experiment, node)| encode_file_name(&experiment.graph.get_result_name(*node)))
            .collect();
        let outdated: Vec<_> = self.targets.extract_if(|name, _| !current.contains(name)).collect();
        if !outdated.is_empty() {
            self.invalidate_report()?;
        }
        for (name, target) in outdated {
            // Another run of the same spec may have just replaced it.
            let link = self.directory.join(name);
            if link.read_link().is_ok_and(|current| current == target) {
                let _ = fs::remove_file(link);
            }
        }
        results.iter().try_for_each(|(experiment, node)| self.link_result(experiment, *node))
    }

    /// Links an instance's result, if it is stored.
    pub fn link_result(&mut self, experiment: &Experiment, node: NodeIndex) -> Result<()> {
        let (Some(entry), Some(path)) =
            (experiment.get_cache_status(node).entry(), experiment.get_result_path(node, &[]))
        else {
            return Ok(());
        };
        let relative = self.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        let target = relative.map_or_else(|| path.clone(), |path| Path::new("../..").join(path));
        let name = experiment.graph.get_result_name(node);
        let file_name = encode_file_name(&name);
        if self.targets.get(&file_name) == Some(&target) {
            return Ok(());
        }
        self.invalidate_report()?;
        let link = self.directory.join(&file_name);
        replace_link(&target, &link).with_context(|| format!("cannot link {}", link.display()))?;
        self.targets.insert(file_name, target);
        self.unsaved_history.insert(name, (&**entry).into());
        Ok(())
    }

    /// Removes the report beside the links, since the results that it shows are changing.
    pub fn invalidate_report(&self) -> Result<()> {
        if remove_report(&self.directory)? {
            let page = self.directory.join(REPORT_FILE_NAME);
            tracing::info!(
                "removed the outdated {}; `torna report` writes a new one",
                page.display()
            );
        }
        Ok(())
    }

    /// Adds the new links to the history, and flushes the index.
    pub fn save_history(&mut self, experiment: &mut Experiment) {
        update_history(experiment, &mut self.unsaved_history);
        experiment.index.flush();
    }
}

fn replace_link(target: &Path, link: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::symlink;
    if symlink(target, link).is_ok() {
        return Ok(());
    }
    // An editor that saves by renaming replaces the link with a file, which is the user's work.
    if link.symlink_metadata().is_ok_and(|metadata| !metadata.is_symlink()) {
        let backup = (1..)
            .map(|number| link.with_added_extension(format!("edited-{number}")))
            .find(|path| !path.exists())
            .expect("the range is unbounded");
        fs::rename(link, &backup)?;
        tracing::warn!("{} was not torna's link; it is now {}", link.display(), backup.display());
    }
    let directory = link.parent().expect("a link has a parent directory");
    // The user may have removed the directory during the run.
    fs::create_dir_all(directory)?;
    let temporary = directory.join(format!(".new-{}", std::process::id()));
    let _ = fs::remove_file(&temporary);
    symlink(target, &temporary)?;
    fs::rename(temporary, link)
}

/// A result's name as a file name: `/` is escaped, and the end of a long name is replaced by a hash.
pub(super) fn encode_file_name(name: &str) -> String {
    let escaped = name.replace('%', "%25").replace('/', "%2F");
    if escaped.len() <= MAX_NAME_BYTES {
        return escaped;
    }
    let prefix = &escaped[..escaped.floor_char_boundary(MAX_NAME_BYTES - 17)];
    format!("{prefix}~{:.16}", Digest::hash_parts("torna link 1", [name]))
}
