//! `torna cache size | verify | gc`: maintains the cache.
//! All three are safe while runs are in progress.

use std::cmp::Reverse;
use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use itertools::Itertools;
use rayon::prelude::*;
use torna_cache::{Cache, CacheItem, Lookup};

use crate::cli::{self, CacheArgs, SpecArgs, SpecOptions};
use crate::spec::{parse_bytes, parse_duration};
use crate::terminal::format;
use crate::tracking::retention::{
    GcScope, GcSummary, collect_garbage, get_item_kind, get_project_directory,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the size of each kind of result
    Size,
    /// Read every stored byte, and remove what is damaged so that the next run rebuilds it
    Verify,
    /// Remove scratch files and list what else could be removed, or remove the results in a given scope
    ///
    /// It never removes a result that is linked under results/, that a live run or a named run uses,
    /// or that belongs to a project that can't be found.
    Gc(GcArgs),
}

#[derive(clap::Args)]
struct GcArgs {
    /// Keep what these specs need now. With no other scope, remove the other results of their runs
    #[arg(value_name = "SPEC")]
    specs: Vec<PathBuf>,
    /// Replace a var or an axis of those specs
    #[arg(long, value_name = "NAME=VALUE", requires = "specs")]
    set: Vec<String>,
    /// Keep only what those specs need for this value of an axis
    #[arg(long, value_name = "AXIS=VALUE", requires = "specs")]
    only: Vec<String>,
    /// Remove what no recorded run used (see `torna runs`). With a limit, remove only from that
    #[arg(long)]
    unused: bool,
    /// Remove what has not been used for this long, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Remove the unused, then the least recently used, until the cache is this small, such as 50G
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    max_size: Option<u64>,
    /// List what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

pub fn run(args: Args) -> Result<()> {
    let cache = args.cache.open_cache()?;
    match args.action {
        Action::Size => print_sizes(&cache),
        Action::Verify => verify_entries(&cache),
        Action::Gc(gc_args) => run_gc(&cache, &args.cache, gc_args),
    }
}

fn print_sizes(cache: &Cache) -> Result<()> {
    let items = cache.list_items()?;
    let mut rows = format_rows_by_kind(&items);
    rows.push(format_row("total", &items.iter().collect_vec()));
    cli::print(format::table(&rows))
}

fn verify_entries(cache: &Cache) -> Result<()> {
    let keys = cache.list_stored_keys()?;
    let verify_entry = |&key| match cache.verify_entry(key) {
        // An entry that is being replaced or removed appears damaged for a moment.
        Lookup::Damaged(_) | Lookup::Unreadable(_) => Some((key, cache.verify_entry(key))),
        Lookup::Found(_) | Lookup::Missing => None,
    };
    let (mut damaged_count, mut unreadable_count) = (0, 0);
    for (key, lookup) in keys.par_iter().filter_map(verify_entry).collect::<Vec<_>>() {
        match lookup {
            Lookup::Damaged(error) => {
                damaged_count += 1;
                cache
                    .evict_entry(key)
                    .with_context(|| format!("cannot remove the damaged result {key}"))?;
                cli::print(format!("damaged {key:.12}: {error:#}\n"))?;
            }
            Lookup::Unreadable(error) => {
                unreadable_count += 1;
                tracing::error!("cannot verify {key:.12}: {error:#}");
            }
            Lookup::Found(_) | Lookup::Missing => {}
        }
    }
    let total = format::count(keys.len(), "result");
    let problems = [
        (damaged_count, "damaged and removed; the next run rebuilds what it needs"),
        (
            unreadable_count,
            "could not be read, and left unchanged; verify again once reads succeed",
        ),
    ];
    let problems = problems.iter().filter(|(count, _)| *count > 0);
    let message =
        problems.map(|(count, problem)| format!("{count} of {total} {problem}")).join("\n");
    ensure!(message.is_empty(), message);
    cli::print(format!("{total} checked, all sound\n"))
}

fn run_gc(cache: &Cache, cache_args: &CacheArgs, args: GcArgs) -> Result<()> {
    let mut scope = GcScope {
        unused: args.unused,
        older_than: args.older_than,
        max_bytes: args.max_size,
        is_dry_run: args.dry_run,
        ..GcScope::default()
    };
    let options = SpecOptions { set: args.set, only: args.only, cache: cache_args.clone() };
    for spec in args.specs {
        let spec_args = SpecArgs { spec, options: options.clone() };
        let (experiment, needed) = spec_args.lookup_experiment(&[])?;
        scope.specs.add_spec(&spec_args.spec, &experiment, &needed);
    }
    let summary = collect_garbage(cache, &scope)?;
    if !scope.is_dry_run && cache.exists() {
        let mut index = cache.open_index();
        index.prune_missing_files();
        index.flush();
    }
    cli::print(format_summary(&summary, scope.is_dry_run)?)?;
    if scope.max_bytes.is_some_and(|limit| summary.remaining_bytes > limit) {
        tracing::warn!(
            "{} remain, above --max-size: gc keeps what is linked under results/, in use, needed by a SPEC, or belongs to a named run or a missing project",
            ByteSize(summary.remaining_bytes)
        );
    }
    Ok(())
}

fn format_summary(summary: &GcSummary, is_dry_run: bool) -> Result<String> {
    let indent = |rows: &[[String; 4]]| {
        format::table(rows).lines().map(|line| format!("  {line}\n")).join("")
    };
    let format_total = |items: &[CacheItem]| {
        let [_, count, size, time] = format_row("", &items.iter().collect_vec());
        [count, size, time].into_iter().filter(|cell| !cell.is_empty()).join(", ")
    };
    let verb = if is_dry_run { "would remove" } else { "removed" };
    let scratch_size = ByteSize(summary.scratch_bytes);
    let mut text =
        format!("{verb} {}, and {scratch_size} of scratch files\n", format_total(&summary.removed));
    if is_dry_run {
        let format_item = |item: &CacheItem| {
            let [kind, _, size, time] = format_row(&format_kind(item), &[item]);
            [format!("{:.12}", item.key), kind, size, time]
        };
        text += &indent(&summary.removed.iter().map(format_item).collect_vec());
    } else {
        text += &indent(&format_rows_by_kind(&summary.removed));
    }
    for (items, flags, description) in [
        (&summary.unused, "--unused", "no recorded run used"),
        (&summary.evictable, "--older-than or --max-size", "past runs used"),
    ] {
        if !items.is_empty() {
            writeln!(text, "{flags} can remove what {description}: {}", format_total(items))?;
            text += &indent(&format_rows_by_kind(items));
        }
    }
    for (project, run_ids) in &summary.missing_projects {
        writeln!(
            text,
            "cannot find the project {}; its results are kept until its run records are deleted:",
            project.display()
        )?;
        writeln!(text, "  torna runs delete {}", run_ids.join(" "))?;
    }
    for root in &summary.missing_roots {
        let project = get_project_directory(root).display();
        writeln!(
            text,
            "cannot find the project {project}, which has no run records; results from before run records are kept until this link is deleted:"
        )?;
        writeln!(text, "  {}", root.registration.display())?;
    }
    Ok(text)
}

fn format_kind(item: &CacheItem) -> String {
    get_item_kind(item)
        .unwrap_or_else(|| if item.is_finished { "unreadable" } else { "unfinished" }.into())
}

fn count_bytes(items: &[&CacheItem]) -> u64 {
    items.iter().map(|item| item.byte_count).sum()
}

/// A row for each kind, largest first.
fn format_rows_by_kind(items: &[CacheItem]) -> Vec<[String; 4]> {
    let groups = items.iter().into_group_map_by(|item| format_kind(item));
    let sorted = groups.iter().sorted_by_key(|(kind, items)| (Reverse(count_bytes(items)), *kind));
    sorted.map(|(kind, items)| format_row(kind, items)).collect()
}

/// `label`, and the count, size and computation time of `items`.
fn format_row(label: &str, items: &[&CacheItem]) -> [String; 4] {
    let seconds: Option<f64> =
        items.iter().filter_map(|item| Some(item.provenance.as_ref()?.seconds)).sum1();
    [
        label.into(),
        format::count(items.len(), "result"),
        ByteSize(count_bytes(items)).to_string(),
        seconds
            .map(|seconds| format!("took {} to make", format::duration(seconds)))
            .unwrap_or_default(),
    ]
}
