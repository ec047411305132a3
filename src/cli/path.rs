//! `torna path`: prints where a finished result is, for use as `$(torna path SPEC REF)`.
//! It prints only a result that is current for the spec as it is now, or that `--run` had.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::cli::{self, PastRunArgs, SpecArgs};
use crate::spec::SpecError;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    #[command(flatten)]
    past_run: PastRunArgs,
    /// The result: STAGE[.PART]...[@AXIS=VALUE]... With `@AXIS=*`, one path a line
    #[arg(value_name = "REF")]
    reference: String,
}

pub fn run(args: Args) -> Result<()> {
    let (experiment, _) =
        args.past_run.lookup_experiment(&args.spec, std::slice::from_ref(&args.reference))?;
    let (graph, reference) =
        (&experiment.graph, experiment.graph.parse_reference(&args.reference)?);
    let is_varying =
        |axis: &usize| !graph.targets.iter().map(|&node| graph[node].cell[*axis]).all_equal();
    if let Some(axis) = (0..graph.spec.grid.axes.len())
        .filter(is_varying)
        .find(|axis| !reference.gathers.contains(axis))
    {
        let (name, first) = (graph.spec.grid.name(axis), graph.spec.grid.label(axis, 0));
        let ambiguous = SpecError::usage(format!(
            "`{}` has an instance for each value of `{name}`",
            args.reference
        ));
        return Err(ambiguous
            .help(format!("add `@{name}={first}` for one, or `@{name}=*` for all"))
            .into());
    }
    let parts: Vec<_> = reference.parts.iter().map(String::as_str).collect();
    let mut lines = Vec::new();
    for &node in &graph.targets {
        let format_error = || match &args.past_run.run {
            Some(run) => format!(
                "the run `{run}` made no result of `{}`, or that is no longer in the cache",
                graph[node].id
            ),
            None => format!(
                "`{0}` has no current result; make it with `torna run {1} {0}`",
                graph[node].id,
                args.spec.spec.display()
            ),
        };
        let path = experiment.get_result_path(node, &parts).with_context(format_error)?;
        anyhow::ensure!(
            path.exists(),
            "an earlier release stored `{0}` without that part; add it with `torna run {1} --force {0}`",
            graph[node].id,
            args.spec.spec.display()
        );
        lines.extend_from_slice(path.as_os_str().as_bytes());
        lines.push(b'\n');
    }
    cli::print(lines)
}
