//! The seed as a random factor in `compare`, and references that differ by seed.
//! The larger simulation of the test itself is in `stages/eval/src/significance`.

use itertools::Itertools;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::comparing::{assert_near, compute_bleu, read_rows, select_column};
use crate::project::{Project, SPEC};

/// `line_count` lines of ten words, each wrong with probability `error_rate`.
fn generate_text(
    first_line: usize,
    line_count: usize,
    error_rate: f64,
    rng: &mut ChaCha8Rng,
) -> String {
    let mut format_word =
        |index| if rng.random_bool(error_rate) { "wrong".into() } else { format!("w{index}") };
    let lines = first_line..first_line + line_count;
    lines.map(|line| (line * 10..line * 10 + 10).map(&mut format_word).join(" ") + "\n").collect()
}

fn is_significant(row: &Value) -> bool {
    row["scores"][0]["p_bootstrap"].as_f64().unwrap() < 0.05
}

#[test]
fn seed_noise_is_rarely_starred_and_a_real_gain_is_found() {
    const TRIAL_COUNT: usize = 20;
    let project = Project::with_spec(&format!(
        r#"
grid:
  trial: {:?}
  group: [first, second, better]
  seed: [1, 2, 3]
stages:
  reference: {{kind: read, text: "${{trial}}.txt"}}
  output: {{kind: read, text: "${{trial}}-${{group}}-${{seed}}.txt"}}
  table: {{kind: compare, systems: output@trial=*@group=*@seed=*, reference: reference@trial=*, metrics: bleu}}
"#,
        (0..TRIAL_COUNT).collect_vec()
    ));
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for trial in 0..TRIAL_COUNT {
        project.write(&format!("{trial}.txt"), generate_text(0, 200, 0.0, &mut rng));
        for (group, mean_error_rate) in [("first", 0.35), ("second", 0.35), ("better", 0.15)] {
            for seed in 1..=3 {
                let error_rate = mean_error_rate + rng.random_range(-0.05..0.05);
                project.write(
                    &format!("{trial}-{group}-{seed}.txt"),
                    generate_text(0, 200, error_rate, &mut rng),
                );
            }
        }
    }
    project.run(&[]);
    let rows = read_rows(&project, "table");
    let count_stars =
        |group| rows.iter().filter(|row| row["labels"][1] == group && is_significant(row)).count();
    assert!(count_stars("second") <= 2, "{} false positives", count_stars("second"));
    assert_eq!(count_stars("better"), TRIAL_COUNT);
    for estimate in rows.iter().map(|row| &row["scores"][0]) {
        // Student's t with two degrees of freedom, on the seeds alone.
        let seed_half_width = 4.3026 * estimate["deviation"].as_f64().unwrap() / 3f64.sqrt();
        assert!(estimate["interval"].as_f64().unwrap() >= seed_half_width);
    }
}

#[test]
fn other_axes_can_be_seeds_and_their_counts_can_differ() {
    let project = Project::with_spec(
        r#"
grid:
  init_seed: [1, 2]
  repeat: [3, 4, 5]
stages:
  reference: {kind: read, text: reference.txt}
  fixed: {kind: read, text: 0.txt}
  two: {kind: read, text: "${init_seed}.txt"}
  three: {kind: read, text: "${repeat}.txt"}
  table:
    kind: compare
    systems: {two: two@init_seed=*, three: three@repeat=*, fixed: fixed}
    reference: reference
"#,
    );
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    project.write("reference.txt", generate_text(0, 200, 0.0, &mut rng));
    for (index, error_rate) in [0.2, 0.25, 0.35, 0.2, 0.3, 0.25].into_iter().enumerate() {
        project.write(&format!("{index}.txt"), generate_text(0, 200, error_rate, &mut rng));
    }
    let spec = project.read(SPEC);
    let list_run_counts = |seed_axes: &str| {
        project.write(SPEC, format!("{spec}{seed_axes}")).run(&[]);
        read_rows(&project, "table")
            .iter()
            .map(|row| row["scores"][0]["runs"].as_array().unwrap().len())
            .collect_vec()
    };
    assert_eq!(list_run_counts(""), [2, 1, 1, 1, 1]);
    assert_eq!(list_run_counts("    seed_axes: []\n"), [1; 6]);
    assert!(is_significant(&read_rows(&project, "table")[5]));
    assert_eq!(list_run_counts("    seed_axes: [init_seed, repeat]\n"), [2, 3, 1]);
    // `fixed` beats the baseline's first run, but by less than that baseline's seeds differ.
    assert!(!read_rows(&project, "table")[1..].iter().any(is_significant));

    project.write(SPEC, format!("{spec}    seed_axes: [repaet]\n"));
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["does not gather `repaet`"]);
}

#[test]
fn each_seed_is_scored_on_its_own_split() {
    let project = Project::with_spec(
        r#"
grid:
  quality: [poor, good]
  seed: [1, 2, 3]
stages:
  test: {kind: read, source: "source${seed}.txt", target: "reference${seed}.txt"}
  second: {kind: read, text: "good${seed}.txt"}
  output: {kind: read, text: "${quality}${seed}.txt"}
  table:
    kind: compare
    systems: output@quality=*@seed=*
    reference: test.target@seed=*
    source: test.source@seed=*
    length_groups: [5]
  two_references: {kind: compare, systems: output@quality=*@seed=*, reference: [test.target@seed=*, second@seed=*]}
  copying:
    kind: analyze
    systems: test.source@seed=*
    source: test.source@seed=*
    reference: test.target@seed=*
    train: test@seed=*
"#,
    );
    let mut rng = ChaCha8Rng::seed_from_u64(3);
    // The splits overlap, and differ in size.
    for (seed, line_count) in [(1, 30), (2, 40), (3, 50)] {
        project
            .write(&format!("source{seed}.txt"), ("s ".repeat(2 * seed) + "\n").repeat(line_count));
        for (name, error_rate) in [("reference", 0.0), ("poor", 0.4), ("good", 0.1)] {
            project.write(
                &format!("{name}{seed}.txt"),
                generate_text(20 * seed, line_count, error_rate, &mut rng),
            );
        }
    }
    project.run(&[]);

    let rows = read_rows(&project, "table");
    assert_eq!(select_column(&rows, "/labels"), json!([["poor"], ["good"]]));
    for seed in 1..=3 {
        let expected =
            compute_bleu(&project, &format!("good{seed}.txt"), &format!("reference{seed}.txt"));
        assert_near(&rows[1]["scores"][0]["runs"][seed - 1], expected, 1e-9);
    }
    assert!(is_significant(&rows[1]));
    assert_eq!(rows[1]["lines_by_length"], json!([70, 50]));
    assert_eq!(rows[1]["scores"][0]["by_length"][1], rows[1]["scores"][0]["runs"][2]);

    let estimate = &read_rows(&project, "two_references")[1]["scores"][0];
    assert_near(&estimate["score"], 100.0, 1e-9);
    assert!(estimate["signature"].as_str().unwrap().starts_with("nrefs:2|"));

    let findings = &read_rows(&project, "copying")[0];
    assert_eq!(
        (&findings["output"]["identical"], &findings["reference"]["identical"]),
        (&json!(1.0), &json!(0.0))
    );
    for text in ["reference", "training"] {
        assert_eq!(findings["lengths"][text][10], 120);
    }
}
