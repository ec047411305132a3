//! `torna lineage`: traces a line back to its file, or a text forwards through the stages.
//! It follows the row mappings that kinds declare, and reads only the cache.

mod backward;
mod forward;
mod step;
mod tracer;

use std::num::{NonZeroU64, NonZeroUsize};

use anyhow::{Result, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use itertools::Itertools;
use serde_json::json;
use torna_stage::Type;

use crate::cli::{self, SpecArgs};
use crate::spec::SpecError;
use crate::terminal::format;
use step::Step;
use tracer::{Position, Tracer};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("query").args(["line", "contains"]).required(true))]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// The result: STAGE[.PART]...[@AXIS=VALUE]... With --contains, only it and its inputs are searched
    #[arg(value_name = "REF")]
    reference: Option<String>,
    /// Trace line N of REF, counted from 1, back to its file and line
    #[arg(long, value_name = "N", requires = "reference")]
    line: Option<NonZeroU64>,
    /// Trace the lines that hold TEXT forwards, to where they went or the rule that dropped them
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    contains: Option<String>,
    /// With --contains: the most lines to trace
    #[arg(long, value_name = "N", default_value = "20", conflicts_with = "line")]
    limit: NonZeroUsize,
    /// Print the traces as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (mut experiment, nodes) = args.spec.lookup_experiment(args.reference.as_slice())?;
    let tracer = Tracer::new(&mut experiment, &nodes)?;
    let (traces, is_truncated) = match (&args.contains, &args.reference, args.line) {
        (Some(text), ..) => forward::trace_text(&tracer, text, args.limit.get())?,
        (None, Some(reference), Some(line)) => {
            (vec![trace_line(&tracer, &args.spec, reference, line.get())?], false)
        }
        _ => unreachable!("clap requires --contains, or REF and --line"),
    };
    if args.json {
        cli::print(format!("{:#}\n", json!({"traces": traces, "is_truncated": is_truncated})))?;
    } else {
        cli::print(traces.iter().map(Step::format_tree).join("\n"))?;
    }
    if is_truncated {
        tracing::info!("more than {} lines hold that text; raise --limit to see them", args.limit);
    }
    let (spec, unrecorded_ids) = (args.spec.spec.display(), tracer.list_unrecorded_ids());
    ensure!(
        unrecorded_ids.is_empty(),
        "the trace is incomplete, since an earlier release stored results without their lineage. \
         Record it with `torna run {spec} --force {}`; stages that read the same bytes stay cached",
        unrecorded_ids.join(" --force ")
    );
    if traces.is_empty() {
        let missing_count =
            nodes.iter().filter(|&&node| !tracer.experiment.is_stored(node)).count();
        ensure!(
            missing_count == 0,
            "no stored line holds that text, but {} had no result to search; see `torna plan {spec}`",
            format::count(missing_count, "stage")
        );
        bail!("no stored line holds that text; case and spacing must match");
    }
    Ok(())
}

fn trace_line(tracer: &Tracer, spec: &SpecArgs, reference: &str, line: u64) -> Result<Step> {
    let graph = &tracer.experiment.graph;
    let &[node] = graph.targets.as_slice() else {
        let error =
            SpecError::usage(format!("`{reference}` has {} instances", graph.targets.len()));
        let id = &graph[graph.targets[0]].id;
        return Err(error.help(format!("give a value for each axis, as in `{id}`")).into());
    };
    let parts = graph.parse_reference(reference)?.parts;
    let route = parts.iter().map(String::as_str).collect_vec();
    let position = Position::from_route(graph, node, &route, line - 1);
    ensure!(
        tracer.experiment.is_stored(node),
        "`{0}` has no current result; make it with `torna run {1} {0}`",
        graph[node].id,
        spec.spec.display()
    );
    let paths = tracer.list_side_paths(&position);
    let Some(path) = paths.first() else {
        let (schema, _) = graph[node].shape.locate_part(&route).expect("the graph checked it");
        let error = SpecError::usage(format!("`{reference}` is {}, not lines of text", schema.ty));
        return Err(match schema.ty {
            Type::Group => error.help(format!("name a part: {}", schema.parts.keys().join(", "))),
            _ => error,
        }
        .into());
    };
    let step = backward::trace_row(tracer, &position)?;
    if step.text.is_empty() {
        let line_count = format::count(torna_text::count_lines(path)? as usize, "line");
        bail!("`{reference}` has {line_count}, so it has no line {line}");
    }
    Ok(step)
}
