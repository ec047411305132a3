//! `comet` against unbabel-comet, on small models that it wrote, and `mbr` against `comet`.

use std::collections::BTreeMap;
use std::process::Command;

use itertools::Itertools;
use serde_json::json;

use crate::project::{Project, RunningProcess, get_repository_root, get_required_path};
use crate::{tiny_comet, tiny_encoder};

const SPEC: &str = "
stages:
  source: {kind: read, text: source.txt}
  output: {kind: read, text: output.txt}
  reference: {kind: read, text: reference.txt}
  comet: {kind: comet, model: ./comet, input: output, source: source, reference: reference, precision: fp32}
  referenceless: {kind: comet, model: ./referenceless, input: output, source: source, precision: fp32}
  kiwi: {kind: comet, model: ./kiwi, input: output, source: source, precision: fp32}
";

#[test]
fn mbr_picks_the_highest_mean_of_the_scores_that_comet_gives() {
    let (source, hypotheses) = ("la fena", ["da kesa", "la pela lembo", "da kesa", "fena"]);
    let project = Project::with_spec(
        "
stages:
  list: {kind: file, path: list.jsonl}
  source: {kind: read, text: source.txt}
  output: {kind: mbr, input: list, metric: comet, model: ./comet, source: source, precision: fp32}
  pairs: {kind: read, tsv: pairs.tsv}
  sources: {kind: read, text: sources.txt}
  quality: {kind: comet, model: ./comet, input: pairs.source, source: sources, reference: pairs.target, precision: fp32}
",
    );
    tiny_encoder::add(&project, "encoder", 1);
    tiny_comet::add_model(&project, "comet", 1);
    let entries = hypotheses.map(|text| json!({"text": text, "length": 3, "direct": -1.0}));
    let lists = [&entries[..], &[]]
        .map(|list| json!({"version": 1, "source_length": 3, "hypotheses": list}));
    let mut pairs =
        hypotheses.iter().cartesian_product(hypotheses).map(|(a, b)| format!("{a}\t{b}\n"));
    project
        .write("list.jsonl", lists.map(|list| format!("{list}\n")).concat())
        .write("source.txt", format!("{source}\n\n"))
        .write("pairs.tsv", pairs.join(""))
        .write("sources.txt", format!("{source}\n").repeat(16))
        .run(&[]);

    let read_scores = |reference| -> Vec<f64> {
        project.read_result(reference).lines().map(|line| line.parse().unwrap()).collect()
    };
    let means = read_scores("quality.scores")
        .chunks(4)
        .map(|row| row.iter().sum::<f64>() / 4.0)
        .collect_vec();
    let best = means.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap();
    assert!(means.iter().any(|mean| means[best] - mean > 1e-3), "{means:?}");
    assert_eq!(project.read_result("output"), format!("{}\n\n", hypotheses[best]));
    assert!((read_scores("output.scores")[0] - means[best]).abs() < 1e-4);
    project
        .edit("source: source, ", "")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["COMET reads the source text"]);
}

#[test]
#[ignore = "downloads a tokeniser, and needs unbabel-comet in TORNA_TEST_COMET_PYTHON"]
fn scores_equal_unbabel_comets() {
    let long_line = "El río baja crecido después de la lluvia. ".repeat(12);
    let rows = [
        ["The cat sleeps.", "El gato duerme.", "El gato está durmiendo."],
        ["The library opens at 9:00 🙂", "图书馆九点开门。", "图书馆九点开门。"],
        ["Two  spaces", "", "ห้องสมุดเปิด"],
        [long_line.trim(), "Lo río.", long_line.trim()],
    ];
    let (project, file_names) =
        (Project::with_spec(SPEC), ["source.txt", "output.txt", "reference.txt"]);
    for (column, name) in file_names.iter().enumerate() {
        project.write(name, rows.iter().map(|row| row[column]).join("\n"));
    }
    let mut peer = Command::new(get_required_path("TORNA_TEST_COMET_PYTHON"));
    peer.arg(get_repository_root().join("tests/peers/comet_models.py"))
        .args(file_names)
        .current_dir(project.path(""));
    let stdout = RunningProcess::new(peer).wait().assert_exit_code(0).stdout;
    let expected: BTreeMap<String, Vec<f64>> =
        serde_json::from_str(stdout.lines().last().unwrap()).unwrap();

    let run = project.run(&[]);
    assert_eq!(expected.len(), 3);
    for (stage, expected) in expected {
        let actual = project.read_result(&format!("{stage}.scores"));
        let mut pairs = actual.lines().zip_eq(&expected);
        assert!(
            pairs
                .all(|(actual, expected)| (actual.parse::<f64>().unwrap() - expected).abs() < 1e-3),
            "{stage}: {actual}, not {expected:?}"
        );
        assert_eq!(run.stage(&stage)["metrics"]["cut_lines"], 1);
    }
    project
        .edit("model: ./kiwi", "model: ./comet")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["it needs `reference`"]);
}
