//! `torna graph`: prints the instances that the targets need, as DOT or Mermaid.
//! It reads only the spec, so it works without the data and programs.

use anyhow::Result;

use crate::cli::{self, SpecArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    spec: SpecArgs,
    /// What to draw, in place of the spec's targets: STAGE[@AXIS=VALUE]...
    #[arg(value_name = "REF")]
    references: Vec<String>,
    #[arg(long, value_enum, default_value = "dot")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For Graphviz: torna graph SPEC | dot -Tsvg > graph.svg
    Dot,
    /// For Markdown pages
    Mermaid,
}

pub fn run(args: Args) -> Result<()> {
    let experiment = args.spec.load_experiment(&args.references)?;
    let graph = &experiment.graph;
    let (mut nodes, mut edges) = (String::new(), String::new());
    for node in graph.needed() {
        let (index, id, kind) = (node.index(), &graph[node].id, graph[node].kind().name);
        nodes += &match args.format {
            Format::Dot => format!(
                "  n{index} [label=\"{}\\n{kind}\"];\n",
                id.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
            ),
            Format::Mermaid => format!(
                "  n{index}[\"{}<br>{kind}\"]\n",
                id.chars().map(escape_for_mermaid).collect::<String>()
            ),
        };
        for input in itertools::sorted(graph.iterate_inputs(node)).map(|input| input.index()) {
            edges += &match args.format {
                Format::Dot => format!("  n{input} -> n{index};\n"),
                Format::Mermaid => format!("  n{input} --> n{index}\n"),
            };
        }
    }
    cli::print(match args.format {
        Format::Dot => {
            format!("digraph torna {{\n  rankdir=LR;\n  node [shape=box];\n{nodes}{edges}}}\n")
        }
        Format::Mermaid => format!("flowchart LR\n{nodes}{edges}"),
    })
}

/// Mermaid reads markup inside quotes, so all but plain characters become entity codes.
fn escape_for_mermaid(character: char) -> String {
    if character.is_alphanumeric() || "@=._- /".contains(character) {
        character.into()
    } else {
        format!("#{};", u32::from(character))
    }
}
