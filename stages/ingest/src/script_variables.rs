//! Passes a script its variables, within the limits that the system sets on an environment.
//! A long list of paths goes through short links. What is still too large becomes an unexported variable.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// Linux allows 128 KiB for one `NAME=VALUE`, and guarantees no more for all of them together.
const MAX_VARIABLE_BYTES: usize = 120 << 10;
/// Half of macOS's limit, which arguments share.
const MAX_ENVIRONMENT_BYTES: usize = 512 << 10;
/// Holds the directory of the values that the script reads from files.
const DIRECTORY_VARIABLE: &str = "TORNA_VARIABLES";

/// It must outlive the script, since dropping it removes the links and files.
#[derive(Default)]
pub struct ScriptVariables {
    environment: Vec<(String, OsString)>,
    environment_bytes: usize,
    large_values: Vec<(String, OsString)>,
    directory: Option<TempDir>,
    link_count: usize,
}

impl ScriptVariables {
    /// `name` must be a valid name of a shell variable.
    pub fn add_value(&mut self, name: &str, value: OsString) {
        if self.can_export(&value) {
            self.environment_bytes += value.len();
            self.environment.push((name.into(), value));
        } else {
            self.large_values.push((name.into(), value));
        }
    }

    /// Adds a variable of one path a line.
    pub fn add_paths(&mut self, name: &str, paths: Vec<&Path>) -> Result<()> {
        let mut value = join_lines(&paths);
        if !self.can_export(&value) {
            let links: Vec<_> =
                paths.iter().map(|path| self.shorten_path(path)).collect::<Result<_>>()?;
            value = join_lines(&links);
        }
        self.add_value(name, value);
        Ok(())
    }

    /// Writes the values that can't be exported, and returns the commands that read them, on one line.
    pub fn write_large_values(&mut self) -> Result<String> {
        let mut commands = String::new();
        for (name, value) in std::mem::take(&mut self.large_values) {
            // `read` succeeds only if it finds its delimiter.
            let path = self.create_directory()?.join(&name);
            fs::write(&path, [value.as_bytes(), b"\0"].concat())
                .with_context(|| format!("cannot write {}", path.display()))?;
            commands += &format!("IFS= read -r -d '' {name} < \"${DIRECTORY_VARIABLE}/{name}\"; ");
        }
        if !commands.is_empty() {
            let directory = self.create_directory()?;
            self.environment.push((DIRECTORY_VARIABLE.into(), directory.into()));
        }
        Ok(commands)
    }

    pub fn get_environment(&self) -> &[(String, OsString)] {
        &self.environment
    }

    fn can_export(&self, value: &OsStr) -> bool {
        value.len() <= MAX_VARIABLE_BYTES
            && self.environment_bytes + value.len() <= MAX_ENVIRONMENT_BYTES
    }

    /// Links the parent directory, so that the path's last component keeps its name and is no link.
    fn shorten_path(&mut self, path: &Path) -> Result<PathBuf> {
        let (parent, name) = path.parent().zip(path.file_name()).context("an input has a name")?;
        let link = self.create_directory()?.join(self.link_count.to_string());
        self.link_count += 1;
        std::os::unix::fs::symlink(parent, &link)
            .with_context(|| format!("cannot create the link {}", link.display()))?;
        Ok(link.join(name))
    }

    fn create_directory(&mut self) -> Result<PathBuf> {
        let directory = match self.directory.take() {
            Some(directory) => directory,
            None => TempDir::new().context("cannot create a temporary directory; set TMPDIR")?,
        };
        Ok(self.directory.insert(directory).path().into())
    }
}

fn join_lines(paths: &[impl AsRef<Path>]) -> OsString {
    paths.iter().map(|path| path.as_ref().as_os_str()).collect::<Vec<_>>().join(OsStr::new("\n"))
}
