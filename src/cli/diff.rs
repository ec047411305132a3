//! `torna diff`: what differs between two recorded runs, and what that did to the scores.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::cli::{self, CacheArgs};
use crate::fingerprint::dirty_reason::truncate_values;
use crate::terminal::format;
use crate::tracking::diff::{InputChange, ParameterChange, RunDiff, ScoreChange, SettingChange};
use crate::tracking::records::RunRecords;

const MAX_LISTED_ID_COUNT: usize = 12;

#[derive(clap::Args)]
pub struct Args {
    /// The id or name of the run to compare from
    #[arg(value_name = "RUN")]
    old: String,
    /// The id or name of the run to compare to
    #[arg(value_name = "RUN")]
    new: String,
    /// Print the differences as one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache: CacheArgs,
}

pub fn run(args: Args) -> Result<()> {
    let cache = args.cache.open_cache()?;
    let records = RunRecords::read(&cache)?;
    let (old, new) = (records.find_run(&cache, &args.old)?, records.find_run(&cache, &args.new)?);
    let diff = RunDiff::compute(&old, &new)?;
    if args.json {
        let mut output = json!(diff);
        output["runs"] = json!([old.id, new.id]);
        return cli::print(format!("{output}\n"));
    }
    let stages = [
        ("added", &diff.stages.added),
        ("removed", &diff.stages.removed),
        ("changed", &diff.stages.changed),
    ];
    let stages = stages.into_iter().filter(|(_, ids)| !ids.is_empty());
    let sections = [
        ("settings", diff.settings.iter().map(format_setting).collect_vec()),
        ("parameters", diff.parameters.iter().map(format_parameter).collect()),
        ("inputs", diff.inputs.iter().map(format_input).collect()),
        ("stages", stages.map(|(change, ids)| [change.into(), format_ids(ids)]).collect()),
        ("scores", diff.scores.iter().map(format_score).collect()),
    ];
    let format_section = |(title, rows): (&str, Vec<[String; 2]>)| {
        let rows =
            rows.into_iter().map(|[name, change]| [format!("  {name}"), change]).collect_vec();
        (!rows.is_empty()).then(|| format!("{title}\n{}", format::table(&rows)))
    };
    let text: String = sections.into_iter().filter_map(format_section).collect();
    if text.is_empty() {
        tracing::info!("the runs {} and {} don't differ", old.format_label(), new.format_label());
    }
    cli::print(text)
}

fn format_change(old: Option<&str>, new: Option<&str>) -> String {
    let (old, new) = truncate_values(old.unwrap_or("none"), new.unwrap_or("none"));
    format!("{old} -> {new}")
}

fn format_ids(ids: &[String]) -> String {
    let hidden_count = ids.len().saturating_sub(MAX_LISTED_ID_COUNT);
    let more = (hidden_count > 0).then(|| format!("{hidden_count} more"));
    ids.iter().take(MAX_LISTED_ID_COUNT).chain(&more).join(", ")
}

fn format_setting(SettingChange { name, old, new }: &SettingChange) -> [String; 2] {
    [name.clone(), format_change(old.as_deref(), new.as_deref())]
}

fn format_parameter(ParameterChange { stages, name, old, new }: &ParameterChange) -> [String; 2] {
    let format_value = |value: &Json| match value {
        Json::Null => None,
        Json::String(text) => Some(text.clone()),
        value => Some(value.to_string()),
    };
    let label = match &stages[..] {
        [id] => id.clone(),
        ids => {
            format!("{} ({} instances)", ids[0].split('@').next().unwrap_or_default(), ids.len())
        }
    };
    let change = format_change(format_value(old).as_deref(), format_value(new).as_deref());
    [label, format!("{name}: {change}")]
}

fn format_input(InputChange { stage, field, path, old, new }: &InputChange) -> [String; 2] {
    let change = match (path, old, new) {
        (None, ..) => format_change(old.as_deref(), new.as_deref()),
        (Some(path), None, _) => format!("{path} was added"),
        (Some(path), _, None) => format!("{path} was removed"),
        (Some(path), ..) => format!("{path} changed"),
    };
    [stage.clone(), format!("{field}: {change}")]
}

fn format_score(score: &ScoreChange) -> [String; 2] {
    let [old, new] = [score.old, score.new].map(|value| value.map(|value| format!("{value:.2}")));
    let mut change = format!("{}: {}", score.metric, format_change(old.as_deref(), new.as_deref()));
    change.extend(score.difference.map(|difference| format!(" ({difference:+.2})")));
    [[&score.stage].into_iter().chain(&score.system).join(": "), change]
}
