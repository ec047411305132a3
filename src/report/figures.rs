//! Collects the report's charts, and saves each as an SVG file for use in a paper.
//! Charts left by an earlier report are removed, and any other file in their directory is kept.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use unicode_segmentation::UnicodeSegmentation;

use crate::tracking::staged_files::StagedFiles;

/// Ends each saved chart, which is how a later report knows that it may remove the file.
const SIGNATURE: &str = "<!-- drawn by torna report -->\n";
const MAX_STEM_BYTES: usize = 100;

#[derive(Serialize)]
pub struct Figure {
    svg: String,
    caption: String,
}

/// Each chart's SVG, by file name.
#[derive(Default)]
pub struct Figures(IndexMap<String, String>);

impl Figures {
    /// `name` is made into a file name that is safe everywhere, and unique even where case is ignored.
    pub fn add(&mut self, name: &str, caption: impl Into<String>, svg: String) -> Figure {
        let stem = build_file_stem(name);
        let numbered_names = (2..).map(|number| format!("{stem}-{number}.svg"));
        let file_name = std::iter::once(format!("{stem}.svg"))
            .chain(numbered_names)
            .find(|file_name| !self.0.contains_key(file_name))
            .expect("the range of numbers is unbounded");
        self.0.insert(file_name, svg.clone());
        Figure { svg, caption: caption.into() }
    }

    pub fn list_files(&self, directory: &Path) -> Vec<(PathBuf, String)> {
        self.0.iter().map(|(name, svg)| (directory.join(name), [svg, SIGNATURE].concat())).collect()
    }

    pub fn stage(&self, directory: &Path, files: &mut StagedFiles) -> Result<()> {
        self.list_files(directory)
            .iter()
            .try_for_each(|(path, svg)| files.add(path, svg.as_bytes()))
    }

    /// Removes the charts of earlier reports that this one does not have.
    pub fn remove_outdated(&self, directory: &Path) -> Result<()> {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let path = entry.path();
            if path.extension().is_some_and(|extension| extension == "svg")
                && !self.0.contains_key(&*entry.file_name().to_string_lossy())
                && fs::read_to_string(&path).is_ok_and(|svg| svg.ends_with(SIGNATURE))
            {
                fs::remove_file(&path)
                    .with_context(|| format!("cannot remove the old chart {}", path.display()))?;
            }
        }
        Ok(())
    }
}

/// `report-charts`, for the page `report.html`.
pub fn get_chart_directory(page_path: &Path) -> PathBuf {
    let mut name = page_path.file_stem().unwrap_or_default().to_owned();
    name.push("-charts");
    page_path.with_file_name(name)
}

/// The runs of letters and digits in `name`, with their combining marks, joined by hyphens.
fn build_file_stem(name: &str) -> String {
    let is_separator = |c: char| c.is_ascii() && !c.is_ascii_alphanumeric();
    let letters = name
        .graphemes(true)
        .map(|grapheme| if grapheme.starts_with(char::is_alphanumeric) { grapheme } else { "-" });
    let letters: String = letters.collect();
    let mut stem =
        letters.split(is_separator).filter(|run| !run.is_empty()).join("-").to_lowercase();
    stem.truncate(stem.floor_char_boundary(MAX_STEM_BYTES));
    stem
}
