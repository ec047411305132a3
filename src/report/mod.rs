//! Renders the HTML report: the [`ReportSection`](torna_stage::ReportSection) that each kind declares.
//! It shows whatever the cache holds for the current spec, so it works on a half-finished run.

mod analysis;
mod chart;
mod differences;
mod figures;
mod funnel;
mod graph;
mod histograms;
mod outputs;
mod overlap;
mod provenance;
mod results;
mod scored_outputs;
mod sweep;
mod text;
mod training;
mod tuning;
mod view;
mod warnings;

use std::path::{Path, PathBuf};

use anyhow::Result;
use minijinja::{Environment, UndefinedBehavior, context, value::Serde};
use serde::Serialize;
use torna_eval::table::Table;

use crate::fingerprint::experiment::Experiment;
use crate::graph::NodeIndex;
use crate::tracking::staged_files::StagedFiles;
use figures::{Figure, Figures};
pub use provenance::ReportOrigin;
use view::InstanceView;
pub use view::Samples;

pub struct Report {
    html: String,
    figures: Figures,
}

/// A heading with its tables and charts.
#[derive(Default, Serialize)]
struct Block {
    title: String,
    tables: Vec<Table>,
    figures: Vec<Figure>,
}

impl Report {
    /// `nodes` must have been looked up in the cache, and come inputs first.
    pub fn render(
        experiment: &Experiment,
        nodes: &[NodeIndex],
        origin: &ReportOrigin,
        samples: Samples,
    ) -> Result<Self> {
        let views = &InstanceView::list(experiment, nodes, samples);
        let mut figures = Figures::default();
        let content = context! {
            title => &experiment.name,
            version => env!("CARGO_PKG_VERSION"),
            provenance => Serde(provenance::build_provenance(experiment, nodes, origin)),
            style => include_str!("page.css"),
            warnings => Serde(warnings::collect_warnings(views)),
            results => Serde(results::build_blocks(views, &mut figures)?),
            graph => Serde(graph::build_overview(views)),
            funnel => Serde(funnel::build_steps(views)),
            histograms => Serde(histograms::build_blocks(views, &mut figures)?),
            curves => Serde(training::build_blocks(views, &mut figures)?),
            tuning => Serde(tuning::build_blocks(views, &mut figures)?),
            analyses => Serde(analysis::build_blocks(views, &mut figures)?),
            outputs => Serde(outputs::build_test_sets(views)),
        };
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.add_filter("format_thousands", text::format_thousands);
        // The name's extension turns HTML escaping on.
        let html = templates.render_named_str("page.html", include_str!("page.html"), content)?;
        Ok(Self { html, figures })
    }

    /// The path and content of each file that [`write`](Self::write) would write.
    pub fn list_files(&self, path: &Path) -> Vec<(PathBuf, String)> {
        let charts = self.figures.list_files(&figures::get_chart_directory(path));
        [(path.into(), self.html.clone())].into_iter().chain(charts).collect()
    }

    /// Writes the page to `path` and its charts beside it. If a write fails, no file has changed.
    pub fn write(&self, path: &Path) -> Result<()> {
        let chart_directory = figures::get_chart_directory(path);
        let mut files = StagedFiles::default();
        files.add(path, self.html.as_bytes())?;
        self.figures.stage(&chart_directory, &mut files)?;
        files.commit()?;
        self.figures.remove_outdated(&chart_directory)
    }
}
