//! The report's graph: one row a stage, with lines drawn beside the rows as in a commit history.
//! Unlike a free layout, this stays readable with dozens of stages, and leaves room for state and time.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use serde::Serialize;

use super::InstanceView;
use super::chart::PALETTE;
use super::text::truncate;
use crate::terminal::format;

/// The height of a row in `page.css`.
const ROW_HEIGHT: usize = 30;
const LANE_WIDTH: usize = 14;
const BEND_RADIUS: usize = 7;

#[derive(Serialize)]
pub struct Overview {
    done: usize,
    time: String,
    width: usize,
    height: usize,
    stages: Vec<StageRow>,
    edges: Vec<Edge>,
    instances: Vec<InstanceRow>,
}

#[derive(Serialize)]
struct StageRow {
    name: String,
    kind: &'static str,
    reads: String,
    /// The state of the instance that most needs attention.
    state: State,
    progress: String,
    time: String,
    /// Its time, as a percentage of the slowest stage's.
    percent: f64,
    x: usize,
    y: usize,
}

#[derive(Serialize)]
struct Edge {
    path: String,
    colour: String,
}

#[derive(Serialize)]
struct InstanceRow {
    id: String,
    state: State,
    progress: String,
    time: String,
}

/// The CSS classes of `page.css`, least urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Done,
    Waiting,
    Running,
    Failed,
}

/// The report's label and CSS class for a state of `torna status`.
fn classify_state(state: &str) -> (&str, State) {
    match state {
        "cached" => ("done", State::Done),
        "running" | "submitted" => (state, State::Running),
        "failed" | "damaged" => (state, State::Failed),
        _ => (state, State::Waiting),
    }
}

/// The time that some instances took, counting once those that shared a run.
fn sum_seconds(views: &[InstanceView]) -> f64 {
    let runs = views.iter().filter_map(InstanceView::get_run_time).unique_by(|&(key, _)| key);
    runs.fold(0.0, |sum, (_, seconds)| sum + seconds)
}

fn format_time(views: &[InstanceView]) -> String {
    if views.iter().any(InstanceView::is_finished) {
        format::duration(sum_seconds(views))
    } else {
        String::new()
    }
}

pub fn build_overview(views: &[InstanceView]) -> Overview {
    let mut stages: IndexMap<&str, Vec<InstanceView>> = IndexMap::new();
    for view in views {
        stages.entry(view.get_stage_name()).or_default().push(*view);
    }
    let list_input_rows = |views: &Vec<InstanceView>| {
        views
            .iter()
            .flat_map(InstanceView::list_inputs)
            .filter_map(|input| stages.get_index_of(input.producer.get_stage_name()))
            .collect()
    };
    let inputs: Vec<IndexSet<usize>> = stages.values().map(list_input_rows).collect();
    let lanes = assign_lanes(&inputs);
    let get_position =
        |row: usize| (LANE_WIDTH * lanes[row] + LANE_WIDTH / 2, ROW_HEIGHT * row + ROW_HEIGHT / 2);
    let max_seconds =
        stages.values().map(|views| sum_seconds(views)).fold(f64::MIN_POSITIVE, f64::max);

    let rows = stages.iter().enumerate().map(|(row, (name, views))| {
        let states = views
            .iter()
            .map(|view| classify_state(view.get_state().0))
            .sorted_by_key(|&(label, state)| (state, label))
            .collect_vec();
        let format_count = |(count, (label, _)): (usize, &(&str, State))| {
            if views.len() > 1 { format!("{count} {label}") } else { label.to_string() }
        };
        StageRow {
            name: name.to_string(),
            kind: views[0].get_kind_name(),
            reads: truncate(
                &inputs[row].iter().map(|&input| stages[input][0].get_stage_name()).join(", "),
                48,
            ),
            state: states[states.len() - 1].1,
            progress: states.iter().dedup_with_count().map(format_count).join(", "),
            time: format_time(views),
            percent: (100.0 * sum_seconds(views) / max_seconds).round(),
            x: get_position(row).0,
            y: get_position(row).1,
        }
    });
    let edges = inputs
        .iter()
        .enumerate()
        .flat_map(|(row, inputs)| inputs.iter().map(move |&input| (input, row)))
        // A reference to an earlier round points upwards, and is only named in `reads`.
        .filter(|(input, row)| input < row)
        .map(|(input, row)| {
            let plotters::style::RGBColor(red, green, blue) = PALETTE[lanes[input] % PALETTE.len()];
            Edge {
                path: build_edge_path(get_position(input), get_position(row)),
                colour: format!("rgb({red} {green} {blue})"),
            }
        });
    let instances = views.iter().map(|view| {
        let (state, detail) = view.get_state();
        let (label, state) = classify_state(state);
        let progress =
            if state == State::Done { label.into() } else { format!("{label} {detail}") };
        InstanceRow { id: view.get_id().into(), state, progress, time: format_time(&[*view]) }
    });
    Overview {
        done: views.iter().filter(|view| view.is_finished()).count(),
        time: format::duration(sum_seconds(views)),
        width: LANE_WIDTH * (lanes.iter().max().unwrap_or(&0) + 1),
        height: ROW_HEIGHT * stages.len(),
        stages: rows.collect(),
        edges: edges.collect(),
        instances: instances.collect(),
    }
}

/// Gives each row a lane that it keeps until its last reader: that of an input which ends here, or the first free one.
fn assign_lanes(inputs: &[IndexSet<usize>]) -> Vec<usize> {
    let mut last_reader: Vec<usize> = (0..inputs.len()).collect();
    for (row, row_inputs) in inputs.iter().enumerate() {
        row_inputs.iter().for_each(|&input| last_reader[input] = row.max(input));
    }
    let (mut lanes, mut occupied_until): (Vec<usize>, Vec<usize>) = Default::default();
    for (row, needed_until) in last_reader.into_iter().enumerate() {
        let ending_lane = occupied_until.iter().position(|&end| end == row);
        let lane = ending_lane
            .or_else(|| occupied_until.iter().position(|&end| end < row))
            .unwrap_or(occupied_until.len());
        occupied_until.resize(occupied_until.len().max(lane + 1), 0);
        occupied_until[lane] = needed_until;
        lanes.push(lane);
    }
    lanes
}

/// Down the input's lane, round a bend, and across to the reader.
fn build_edge_path((x, y): (usize, usize), (to_x, to_y): (usize, usize)) -> String {
    let bend_x = to_x.clamp(x.saturating_sub(BEND_RADIUS), x + BEND_RADIUS);
    format!("M{x} {y}V{}Q{x} {to_y} {bend_x} {to_y}H{to_x}", to_y - BEND_RADIUS)
}
