//! `torna unbundle`: unpacks a bundle, and says which inputs a reproduction still needs.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;

use crate::cli::{self, CacheArgs};
use crate::terminal::format;
use crate::tracking::bundle::extract_bundle;
use crate::tracking::report_files::REPORT_FILE_NAME;

#[derive(clap::Args)]
pub struct Args {
    /// What `torna bundle` wrote
    file: PathBuf,
    #[command(flatten)]
    cache: CacheArgs,
}

pub fn run(args: Args) -> Result<()> {
    let bundle = extract_bundle(&args.file, &mut args.cache.open_cache()?)?;
    let record = &bundle.record;
    let report = bundle.summary_directory.join(REPORT_FILE_NAME);
    tracing::info!(
        "verified and unpacked {}; the report is {}",
        format::count(bundle.result_count, "result"),
        report.display()
    );
    let paths = record.inputs.iter().filter_map(|input| Some((input.path.as_ref()?, &input.value)));
    let missing = paths.unique().filter(|(path, _)| !Path::new(path).exists());
    let rows =
        missing.map(|(path, hash)| [format!("  {path}"), format!("{hash:.16}")]).collect_vec();
    let mut text = String::new();
    if !rows.is_empty() {
        text += &format!("missing inputs, with their blake3 hashes:\n{}", format::table(&rows));
    }
    let command =
        format!("torna run {} {}", record.spec.display(), record.flags.format_arguments());
    cli::print(format!("{text}to reproduce: {}\n", command.trim_end()))
}
