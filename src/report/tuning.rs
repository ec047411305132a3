//! The report's tuning: the chosen weights, and a scatter plot of the trials' scores against each weight.
//! A flat plot shows that a weight hardly matters; a best trial at an edge, that its range is too narrow.

use anyhow::{Context, Result};
use torna_eval::Trial;
use torna_eval::table::Table;
use torna_nbest::{Tuned, Weights};
use torna_stage::ReportSection;

use super::chart::{Chart, SeriesStyle};
use super::{Block, Figures, InstanceView};

const WEIGHT_NAMES: [&str; 3] = ["lenpen", "channel_weight", "lm_weight"];

pub fn build_blocks(views: &[InstanceView], figures: &mut Figures) -> Result<Vec<Block>> {
    InstanceView::list_finished(views, ReportSection::TuningTrials)
        .into_iter()
        .map(|view| build_block(view, figures))
        .collect()
}

fn build_block(view: InstanceView, figures: &mut Figures) -> Result<Block> {
    let trials: Vec<Trial> = view.read_csv("trials.csv")?;
    let tuned = Tuned::load(&view.get_path(&[]).context("a finished stage has a result")?)?;
    let find_trial = |weights| {
        trials
            .iter()
            .find(|trial| trial.weights() == weights)
            .context("the chosen weights are not among the trials")
    };
    let (best, direct) =
        (find_trial(tuned.weights)?, find_trial(Weights::direct(tuned.direct_lenpen))?);
    let get_weights = |trial: &Trial| [trial.lenpen, trial.channel_weight, trial.lm_weight];
    let metric = format!("dev {}", view.get_fields()["metric"].as_str().unwrap_or("bleu"));

    let mut table = Table::new(
        &[format!("best of {} trials", trials.len())],
        WEIGHT_NAMES.map(String::from).into_iter().chain([metric.clone()]),
    );
    for (name, trial) in [("with zero weights", direct), ("overall", best)] {
        table.push(
            &[name.into()],
            get_weights(trial)
                .map(|value| format!("{value:.3}"))
                .into_iter()
                .chain([format!("{:.2}", trial.score)]),
        );
    }
    let mut block = Block { title: view.get_id().into(), tables: vec![table], figures: Vec::new() };
    for (index, weight) in WEIGHT_NAMES.into_iter().enumerate() {
        let get_point = |trial: &Trial| (get_weights(trial)[index], trial.score);
        let mut chart = Chart::new(weight, &metric);
        chart.add_series("trial", SeriesStyle::Dots, trials.iter().map(get_point));
        chart.add_series("chosen", SeriesStyle::Dots, [get_point(best)]);
        block.figures.push(figures.add(
            &format!("{} {weight}", view.get_id()),
            format!("Each trial by its {weight}."),
            chart.render_svg()?,
        ));
    }
    Ok(block)
}
