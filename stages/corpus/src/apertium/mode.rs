//! Finds an installed Apertium mode: its shell pipeline, and the programs and files that it uses.
//! Those go into the key by content, so a new pair reruns the stage and a moved one does not.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use torna_stage::{ExternalDependencies, ValidationError};

const INSTALL_HELP: &str = "install Apertium (Debian and Ubuntu: apt install apertium)";

pub struct Mode {
    pub name: String,
    /// A pipeline for bash that flushes at NUL. `$1` is the generator's flag and `$2` the tagger's.
    pub script: String,
}

/// An installation of Apertium.
pub struct Installation {
    mode_printer: PathBuf,
    modes_directory: PathBuf,
}

impl Installation {
    /// Finds the programs, and the modes in `data_dir` or where `apertium` itself looks for them.
    pub fn find(
        data_dir: Option<PathBuf>,
        dependencies: &mut ExternalDependencies,
    ) -> Result<Self> {
        let report_missing = |_| {
            ValidationError::new("modes", "the program `apertium` is not on PATH")
                .with_help(INSTALL_HELP)
        };
        let driver = which::which("apertium").map_err(report_missing)?;
        dependencies
            .add_value("Apertium's version", capture_stdout(Command::new(&driver).arg("-V"))?);
        let mode_printer =
            dependencies.add_program("modes", "apertium-wblank-mode", INSTALL_HELP)?;
        let data_dir =
            match data_dir.or_else(|| std::env::var_os("APERTIUM_DATADIR").map(PathBuf::from)) {
                Some(directory) => directory,
                None => driver
                    .canonicalize()?
                    .ancestors()
                    .nth(2)
                    .unwrap_or(Path::new("/"))
                    .join("share/apertium"),
            };
        Ok(Self { mode_printer, modes_directory: data_dir.join("modes") })
    }

    /// Loads the mode that `field` names, and declares everything that it runs and reads.
    pub fn load_mode(
        &self,
        field: &str,
        name: &str,
        dependencies: &mut ExternalDependencies,
    ) -> Result<Mode> {
        let file = self.modes_directory.join(format!("{name}.mode"));
        if !file.is_file() {
            let message = format!(
                "the Apertium mode `{name}` is not installed in {}",
                self.modes_directory.display()
            );
            return Err(ValidationError::new(field, message)
                .with_help(self.format_install_help(name))
                .into());
        }
        let script = capture_stdout(Command::new(&self.mode_printer).arg("-z").arg(&file))?;
        let words = shlex::split(&script)
            .with_context(|| format!("{} is not valid shell", file.display()))?;
        for command in words.split(|word| word == "|") {
            let Some((program, arguments)) = command.split_first() else {
                continue;
            };
            dependencies.add_program(
                field,
                program,
                &format!("install it: the mode `{name}` runs it"),
            )?;
            for argument in arguments {
                if Path::new(argument).is_absolute() || Path::new(argument).is_file() {
                    dependencies.add_file(field, Path::new(argument))?;
                } else {
                    dependencies.add_value(field, argument);
                }
            }
        }
        Ok(Mode { name: name.into(), script })
    }

    fn format_install_help(&self, name: &str) -> String {
        let files = self.modes_directory.read_dir().into_iter().flatten().flatten();
        let mut installed: Vec<_> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".mode")?.to_owned()))
            .collect();
        installed.sort();
        let installed = if installed.is_empty() { "none".into() } else { installed.join(", ") };
        // A package is named after its two languages, without variants, in either order.
        let mut languages: Vec<_> =
            name.split('-').take(2).filter_map(|code| code.split('_').next()).collect();
        let forward = languages.join("-");
        languages.reverse();
        format!(
            "install its language pair (Debian and Ubuntu: apt install apertium-{forward}, or apertium-{}). \
             Installed modes: {installed}",
            languages.join("-")
        )
    }
}

fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
