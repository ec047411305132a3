//! `torna stages`: lists the stage kinds, or describes one from its struct's doc comments.
//! With `--markdown` it prints the reference page, docs/stages.md.

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::cli;
use crate::spec::registry::{self, RegisteredKind};
use crate::spec::{Field, FieldSchema, SpecError};
use crate::terminal::format;

const PREFACE: &str = "# Stage kinds

`torna stages --markdown` generates this page from the code, and `torna stages KIND` prints one section of it.
Every kind also takes `resources`. [The spec](spec.md) explains references, paths and resources.

The examples are the stages of one spec, which `torna stages --examples` prints. Its data is the sample of `torna init`.
";

/// A valid spec, in which each stage starts on a line that is indented by two spaces.
const EXAMPLES: &str = include_str!("stage_examples.yaml");

#[derive(clap::Args)]
pub struct Args {
    /// The kind to describe
    kind: Option<String>,
    /// Print the full reference as Markdown
    #[arg(long)]
    markdown: bool,
    /// Print a spec with an example of every kind
    #[arg(long, conflicts_with_all = ["kind", "markdown"])]
    examples: bool,
}

/// One parameter, or one field of a parameter that is a mapping.
struct ParameterRow {
    name: String,
    accepted_values: String,
    default: String,
    description: String,
}

pub fn run(args: Args) -> Result<()> {
    if args.examples {
        return cli::print(EXAMPLES);
    }
    let Some(name) = args.kind else {
        return cli::print(if args.markdown {
            render_page()
        } else {
            format::table(
                &registry::all()
                    .iter()
                    .map(|registered| [registered.kind.name.into(), get_summary(registered)])
                    .collect::<Vec<_>>(),
            )
        });
    };
    let registered = registry::find(&name).ok_or_else(|| {
        SpecError::usage(format!("there is no stage kind `{name}`"))
            .suggest(&name, registry::names())
    })?;
    if args.markdown {
        return cli::print(render_section(registered));
    }
    let format_entry = |ParameterRow { name, accepted_values, default, description }| {
        format!(
            "\n  {name}: {accepted_values}; {default}\n{}",
            if description.is_empty() { description } else { format!("      {description}\n") }
        )
    };
    cli::print(format!(
        "{name}: {}\n{}{}",
        get_description(registered),
        find_examples(&name).map_or_default(|examples| format!("\nFor example:\n{examples}")),
        list_parameter_rows(registered.fields(), "").into_iter().map(format_entry).join("")
    ))
}

fn get_description(registered: &RegisteredKind) -> String {
    (registered.kind.schema)()["description"].as_str().unwrap_or_default().into()
}

/// The stages of [`EXAMPLES`] with this kind, as written. A kind from another crate has none.
fn find_examples(kind_name: &str) -> Option<String> {
    let lines = EXAMPLES.split_inclusive('\n').filter(|line| line.starts_with("  ")).collect_vec();
    let stages = lines.chunk_by(|_, next| next.starts_with("   ")).map(<[_]>::concat);
    let has_kind = |stage: &String| {
        let kind = stage.split_once("kind: ").and_then(|(_, rest)| rest.split([',', '\n']).next());
        kind == Some(kind_name)
    };
    Some(stages.filter(has_kind).join("")).filter(|examples| !examples.is_empty())
}

fn get_summary(registered: &RegisteredKind) -> String {
    collapse_whitespace(get_description(registered).split("\n\n").next().unwrap_or_default())
}

fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().join(" ")
}

fn render_page() -> String {
    let index = registry::all()
        .iter()
        .map(|registered| {
            format!("| [`{0}`](#{0}) | {1} |\n", registered.kind.name, get_summary(registered))
        })
        .join("");
    format!(
        "{PREFACE}\n| kind | job |\n| --- | --- |\n{index}\n{}",
        registry::all().iter().map(render_section).join("\n")
    )
}

fn render_section(registered: &RegisteredKind) -> String {
    let format_row = |row: ParameterRow| {
        format!(
            "| {} |\n",
            [format!("`{}`", row.name), row.accepted_values, row.default, row.description]
                .map(|cell| cell.replace('|', "\\|"))
                .join(" | ")
        )
    };
    let table = list_parameter_rows(registered.fields(), "").into_iter().map(format_row).join("");
    let examples = find_examples(registered.kind.name)
        .map_or_default(|examples| format!("```yaml\nstages:\n{examples}```\n\n"));
    format!(
        "## {}\n\n{}\n\n{examples}| parameter | takes | default | meaning |\n| --- | --- | --- | --- |\n{table}",
        registered.kind.name,
        get_description(registered)
    )
}

fn list_parameter_rows(fields: &IndexMap<String, Field>, prefix: &str) -> Vec<ParameterRow> {
    let mut rows = Vec::new();
    for (name, field) in fields {
        let default = match &field.default {
            _ if field.required => "required".into(),
            Some((_, default)) => match default.to_json(&mut |_| Default::default()) {
                serde_json::Value::String(choice) if !choice.is_empty() => {
                    format!("`{choice}` by default")
                }
                value if value.as_object().is_some_and(|entries| entries.is_empty()) => {
                    "optional".into()
                }
                value => format!("`{value}` by default"),
            },
            None => "optional".into(),
        };
        let choices = field.schema.alternatives().iter().filter_map(|schema| match schema {
            FieldSchema::Choice(choices) => Some(
                choices
                    .iter()
                    .filter(|(_, description)| !description.is_empty())
                    .map(|(choice, description)| format!(" `{choice}`: {description}"))
                    .join(""),
            ),
            _ => None,
        });
        let unkeyed_note = if field.keyed { "" } else { " Not in the key." };
        let description = collapse_whitespace(&format!(
            "{}{}{unkeyed_note}",
            field.description,
            choices.format("")
        ));
        rows.push(ParameterRow {
            name: format!("{prefix}{name}"),
            accepted_values: field.schema.describe(),
            default,
            description,
        });
        rows.extend(
            field
                .schema
                .fields()
                .map(|inner| list_parameter_rows(inner, &format!("{prefix}{name}.")))
                .unwrap_or_default(),
        );
    }
    rows
}
