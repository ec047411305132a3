//! Removes the report in a results directory once it no longer describes the results there.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};

/// The default file name of `torna report`.
pub const REPORT_FILE_NAME: &str = "report.html";
/// Ends each chart that a report saves, which distinguishes it from the user's files.
pub const CHART_SIGNATURE: &str = "<!-- drawn by torna report -->\n";
const CHARTS_DIRECTORY_NAME: &str = "report-charts";

/// Removes the page and its charts from `directory`, and returns whether there was a page.
pub fn remove_report(directory: &Path) -> Result<bool> {
    let charts = directory.join(CHARTS_DIRECTORY_NAME);
    for path in torna_cache::list_directory(&charts)? {
        if path.extension().is_some_and(|extension| extension == "svg")
            && fs::read_to_string(&path).is_ok_and(|svg| svg.ends_with(CHART_SIGNATURE))
        {
            remove_if_present(&path)?;
            // This fails while the directory has other files.
            let _ = fs::remove_dir(&charts);
        }
    }
    remove_if_present(&directory.join(REPORT_FILE_NAME))
}

fn remove_if_present(path: &Path) -> Result<bool> {
    let removed: io::Result<_> = match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true),
    };
    removed.with_context(|| format!("cannot remove the outdated {}", path.display()))
}
