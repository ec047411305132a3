//! A seeded simulation of the false-positive rate, power and interval coverage of comparisons over seeds.
//! It generates TER's statistics directly and passes them to [`Comparison::add_test_set`].

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rayon::prelude::*;
use torna_metrics::{MetricName, Scorer, Segments, Settings, Statistics};

use super::ALPHA;
use crate::comparison::{Comparison, Run, Sampling, SystemRuns, TestSet};

const TRIAL_COUNT: u64 = 1000;
const LINE_COUNT: usize = 50;
/// Long lines keep the rounding of edit counts negligible.
const LINE_LENGTH: f64 = 1000.0;
const MEAN_SCORE: f64 = 50.0;
/// The standard deviation, in points of the corpus score, that the difficulty of the lines contributes.
const LINE_SD: f64 = 0.8;
/// The same for the noise of one run on each line.
const INTERACTION_SD: f64 = 0.4;
const GAIN: f64 = 4.0;

#[derive(Clone, Copy)]
struct Scenario {
    run_counts: [usize; 2],
    /// The standard deviation of the seed's effect on each system's score.
    seed_sds: [f64; 2],
    /// Whether run N of both systems is one model, which has one seed effect and most of its noise in common.
    is_paired: bool,
    /// Whether each seed has a test set of its own.
    has_own_splits: bool,
}

/// Whether the second system is starred, and whether its interval contains its true score.
fn run_trial(
    scorer: &Scorer,
    splits: &[Segments],
    scenario: Scenario,
    gain: f64,
    seed: u64,
) -> [bool; 2] {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut draw_matrix = |row_count: usize, column_count: usize| -> Vec<Vec<f64>> {
        let mut draw_row = |_| (0..column_count).map(|_| rng.sample(StandardNormal)).collect();
        (0..row_count).map(&mut draw_row).collect()
    };
    let max_run_count = scenario.run_counts[0].max(scenario.run_counts[1]);
    let split_count = if scenario.has_own_splits { max_run_count } else { 1 };
    let difficulties = draw_matrix(split_count, LINE_COUNT);
    let mut seed_effects = draw_matrix(2, max_run_count);
    let mut noise = [(); 2].map(|()| draw_matrix(max_run_count, LINE_COUNT));
    if scenario.is_paired {
        seed_effects[1] = seed_effects[0].clone();
        let [first, second] = &mut noise;
        for (shared, own) in first.iter().flatten().zip(second.iter_mut().flatten()) {
            *own = 0.96 * shared + 0.28 * *own;
        }
    }

    let true_scores = [MEAN_SCORE, MEAN_SCORE - gain];
    let build_run = |system: usize, run: usize| {
        let split_index = run % split_count;
        let run_score = true_scores[system] + scenario.seed_sds[system] * seed_effects[system][run];
        let rows = difficulties[split_index].iter().zip(&noise[system][run]).flat_map(
            |(difficulty, noise)| {
                let offset =
                    (LINE_COUNT as f64).sqrt() * (LINE_SD * difficulty + INTERACTION_SD * noise);
                [((run_score + offset) / 100.0 * LINE_LENGTH).round() as u32, LINE_LENGTH as u32]
            },
        );
        let statistics = Statistics::new(2, rows.collect());
        Run {
            seed: Some(run.to_string()),
            split_index,
            statistics,
            length_group_indices: Vec::new(),
        }
    };
    let systems = [0, 1].map(|system| SystemRuns {
        labels: Vec::new(),
        runs: (0..scenario.run_counts[system]).map(|run| build_run(system, run)).collect(),
    });
    let splits = splits[..split_count].iter().collect();
    let test_set =
        TestSet { systems: systems.into(), baseline_index: 0, reference_count: 1, splits };
    let mut comparison = Comparison::new(Vec::new(), Vec::new());
    comparison.add_test_set(
        scorer,
        &test_set,
        Sampling { bootstrap_samples: 1, randomisation_trials: 0, seed },
    );
    let estimate = &comparison.rows[1].scores[0];
    [
        estimate.p_bootstrap.unwrap() < ALPHA,
        (estimate.score - true_scores[1]).abs() <= estimate.interval.unwrap(),
    ]
}

#[test]
fn seeded_comparisons_hold_their_level_and_find_a_real_gain() {
    let splits: Vec<Segments> = (0..5)
        .map(|split| {
            Segments::from_lines("reference", (0..LINE_COUNT).map(|line| format!("{split} {line}")))
        })
        .collect();
    let scorer = Scorer::new(&[MetricName::Ter], &Settings::default(), None, &splits).unwrap();
    let base = Scenario {
        run_counts: [3, 3],
        seed_sds: [1.0; 2],
        is_paired: false,
        has_own_splits: false,
    };
    let scenarios = [
        ("2 against 2", Scenario { run_counts: [2, 2], ..base }),
        ("3 against 3", base),
        ("5 against 5", Scenario { run_counts: [5, 5], ..base }),
        ("2 against 5", Scenario { run_counts: [2, 5], ..base }),
        ("3 against 3, no seed effect", Scenario { seed_sds: [0.0; 2], ..base }),
        ("3 against 3, seed effects of 0.5 and 1.5", Scenario { seed_sds: [0.5, 1.5], ..base }),
        ("2 against 2, paired", Scenario { run_counts: [2, 2], is_paired: true, ..base }),
        ("3 against 3, paired", Scenario { is_paired: true, ..base }),
        ("3 against 3, a split for each seed", Scenario { has_own_splits: true, ..base }),
        ("deterministic against 2", Scenario { run_counts: [1, 2], seed_sds: [0.0, 1.0], ..base }),
        ("deterministic against 3", Scenario { run_counts: [1, 3], seed_sds: [0.0, 1.0], ..base }),
    ];
    let mut table = String::new();
    for (name, scenario) in scenarios {
        let [[false_positives, coverage], [power, _]] = [0.0, GAIN].map(|gain| {
            let run_seeded_trial = |seed| run_trial(&scorer, &splits, scenario, gain, seed);
            let outcomes: Vec<_> = (0..TRIAL_COUNT).into_par_iter().map(run_seeded_trial).collect();
            [0, 1].map(|index| {
                100.0 * outcomes.iter().filter(|outcome| outcome[index]).count() as f64
                    / TRIAL_COUNT as f64
            })
        });
        assert!(
            false_positives <= 7.5 && coverage >= 93.0,
            "{name}: {false_positives}%, {coverage}%"
        );
        table += &format!("| {name} | {false_positives:.1}% | {power:.0}% | {coverage:.1}% |\n");
    }
    // docs/metrics.md has these rows.
    expect_test::expect![[r#"
        | 2 against 2 | 3.7% | 47% | 97.3% |
        | 3 against 3 | 4.5% | 88% | 97.3% |
        | 5 against 5 | 3.3% | 100% | 96.3% |
        | 2 against 5 | 2.2% | 62% | 96.3% |
        | 3 against 3, no seed effect | 1.5% | 100% | 96.0% |
        | 3 against 3, seed effects of 0.5 and 1.5 | 5.1% | 82% | 97.0% |
        | 2 against 2, paired | 0.4% | 100% | 98.0% |
        | 3 against 3, paired | 0.7% | 100% | 97.1% |
        | 3 against 3, a split for each seed | 2.9% | 63% | 97.6% |
        | deterministic against 2 | 2.6% | 34% | 97.3% |
        | deterministic against 3 | 3.3% | 86% | 97.3% |
    "#]]
    .assert_eq(&table);
}
