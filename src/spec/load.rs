//! Loads a spec file and those it includes into one [`Spec`].
//! An including file overrides vars and axes; a stage defined twice is an error.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use unicode_segmentation::UnicodeSegmentation;

use super::{
    Axis, Node, SourceLocation, Spec, SpecError, SpecFile, SpecResult, normalize_path, yaml,
};

const SECTIONS: [&str; 6] = ["include", "vars", "grid", "grid_mode", "stages", "targets"];
const MAX_INCLUDE_DEPTH: usize = 32;
const MAX_AXIS_COUNT: usize = 64;
const MAX_NAME_LENGTH: usize = 100;

impl Spec {
    /// Loads the spec at `path`, then applies each `NAME=VALUE` of `overrides`.
    pub fn load(path: &Path, overrides: &[String]) -> SpecResult<Self> {
        Self::load_with(Loader::default(), path, overrides)
    }

    /// As [`load`](Self::load), but reads `files` in place of the file system.
    pub fn load_snapshot(
        files: &[SpecFile],
        path: &Path,
        overrides: &[String],
    ) -> SpecResult<Self> {
        Self::load_with(Loader { snapshot: Some(files), ..Loader::default() }, path, overrides)
    }

    fn load_with(mut loader: Loader, path: &Path, overrides: &[String]) -> SpecResult<Self> {
        let root = loader.load_file(path, &SpecError::usage)?;
        let mut spec = loader.spec;
        if let Some(mode) = root.child("grid_mode") {
            spec.grid.one_at_a_time = match mode.text().unwrap_or_default() {
                "full" => false,
                "one_at_a_time" => true,
                other => {
                    return Err(mode
                        .error(format!("unknown grid_mode `{other}`"))
                        .suggest(other, ["full", "one_at_a_time"]));
                }
            };
        }
        if spec.stages.is_empty() {
            return Err(root
                .error("this spec has no stages")
                .help("list them under `stages:`; `torna init` writes an example"));
        }
        spec.targets = root.child("targets").filter(|targets| !targets.items().is_empty()).cloned();
        overrides.iter().try_for_each(|argument| spec.apply_override(argument))?;
        Ok(spec)
    }
}

#[derive(Default)]
struct Loader<'a> {
    spec: Spec,
    snapshot: Option<&'a [SpecFile]>,
    /// The files being read, outermost first.
    include_stack: Vec<PathBuf>,
    /// A file that is included along two paths is loaded once.
    loaded_paths: HashSet<PathBuf>,
}

impl Loader<'_> {
    fn read_file(
        &mut self,
        path: &Path,
        build_error: &dyn Fn(String) -> SpecError,
    ) -> SpecResult<Node> {
        let start = match self.snapshot {
            None => yaml::read_source(path, build_error)?,
            Some(_) => (self.find_in_snapshot(path).map(|file| file.get_start(path)))
                .ok_or_else(|| build_error(format!("{} was not recorded", path.display())))?,
        };
        self.spec.files.push(SpecFile::from_source(&start.source));
        yaml::parse(&start.source.text, &start)
    }

    fn find_in_snapshot(&self, path: &Path) -> Option<&SpecFile> {
        self.snapshot?.iter().find(|file| normalize_path(&file.path) == normalize_path(path))
    }

    /// The same path for all spellings of one file.
    fn identify_file(&self, path: &Path) -> PathBuf {
        match self.snapshot {
            None => path.canonicalize().unwrap_or_else(|_| path.into()),
            Some(_) => normalize_path(path),
        }
    }

    fn load_file(
        &mut self,
        path: &Path,
        build_error: &dyn Fn(String) -> SpecError,
    ) -> SpecResult<Node> {
        let root = self.read_file(path, build_error)?;
        let sections = root.entries("a spec")?;
        if let Some((name, (location, _))) =
            sections.iter().find(|(name, _)| !SECTIONS.contains(&name.as_str()))
        {
            return Err(location
                .error(format!("a spec has no section `{name}`"))
                .suggest(name, SECTIONS));
        }
        self.include_stack.push(self.identify_file(path));
        for include in root.child("include").map_or(&[][..], Node::items) {
            self.load_include(path, include)?;
        }
        self.include_stack.pop();
        self.merge_sections(&root)?;
        Ok(root)
    }

    fn load_include(&mut self, including_path: &Path, include: &Node) -> SpecResult<()> {
        let relative_path =
            include.text().ok_or_else(|| include.unexpected("an include", "a path"))?;
        let path = including_path.parent().unwrap_or(Path::new("")).join(relative_path);
        if self.include_stack.contains(&self.identify_file(&path)) {
            return Err(include
                .error(format!("{relative_path} includes itself, in a cycle through this line")));
        }
        if self.include_stack.len() > MAX_INCLUDE_DEPTH {
            return Err(include.error(format!(
                "includes are nested more than {MAX_INCLUDE_DEPTH} deep, which is the limit"
            )));
        }
        // A snapshot lacks the second name of a file that was included through a link.
        let is_alias = self.snapshot.is_some() && self.find_in_snapshot(&path).is_none();
        if !is_alias && self.loaded_paths.insert(self.identify_file(&path)) {
            self.load_file(&path, &|message| include.error(message))?;
        }
        Ok(())
    }

    fn merge_sections(&mut self, root: &Node) -> SpecResult<()> {
        let get_section = |name: &str| {
            root.child(name)
                .map_or(Ok(Default::default()), |node| node.entries(&format!("`{name}`")))
        };
        let (vars, spec) = (get_section("vars")?, &mut self.spec);
        for (name, (location, node)) in vars.iter() {
            check_name(name, "a var", location)?;
            spec.grid.axes.shift_remove(name);
            // Two files may each declare a root, and that replaces nothing.
            let old = spec.vars.get(name).filter(|_| node.text() != Some("."));
            let node = old.map_or(node.clone(), |(_, old)| node.clone().mark_root_override(old));
            spec.vars.insert(name.clone(), (location.clone(), node));
        }
        for (name, (location, node)) in get_section("grid")?.iter() {
            check_name(name, "an axis", location)?;
            if let Some((var, _)) = vars.get(name) {
                return Err(location
                    .error(format!("`{name}` is both a var and an axis"))
                    .with_related("the var", var));
            }
            spec.vars.shift_remove(name);
            spec.grid.axes.insert(name.clone(), Axis::new(name, location, node)?);
            if spec.grid.axes.len() > MAX_AXIS_COUNT {
                return Err(location.error(format!(
                    "the grid has more than {MAX_AXIS_COUNT} axes, which is the limit"
                )));
            }
        }
        for (name, (location, node)) in get_section("stages")?.iter() {
            check_name(name, "a stage", location)?;
            if let Some((first, _)) =
                spec.stages.insert(name.clone(), (location.clone(), node.clone()))
            {
                return Err(location
                    .error(format!("the stage `{name}` is defined twice"))
                    .with_related("first defined here", &first));
            }
        }
        Ok(())
    }
}

fn check_name(name: &str, subject: &str, location: &SourceLocation) -> SpecResult<()> {
    let is_allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    // A combining mark, such as a virama or a Thai tone mark, counts as part of its letter.
    let is_letter_cluster = |grapheme: &str| {
        grapheme.starts_with(is_allowed) && grapheme.chars().all(|c| !c.is_ascii() || is_allowed(c))
    };
    if name.is_empty()
        || name.chars().count() > MAX_NAME_LENGTH
        || name.starts_with('-')
        || !name.graphemes(true).all(is_letter_cluster)
    {
        return Err(location
            .error(format!("`{name}` can't be the name of {subject}"))
            .help(format!("use up to {MAX_NAME_LENGTH} letters, digits, `_` and `-`")));
    }
    Ok(())
}
