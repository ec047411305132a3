//! What tables and the report add to scores: line plots, differing lines, and test lines that a system has seen.

use itertools::Itertools;
use serde_json::json;

use super::comparing::read_rows;
use crate::project::{Project, SPEC};

fn write_report(project: &Project) -> String {
    project.torna(&["report", SPEC]).assert_exit_code(0);
    project.read("results/experiment/report.html")
}

/// The text between each `start` and the next `end`.
fn list_fragments<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split(end).next().unwrap()).collect()
}

#[test]
fn a_numeric_axis_is_plotted_with_the_range_of_its_seeds() {
    let project = Project::with_spec(
        r#"
grid: {size: [1000, 10, 100], seed: [1, 2]}
stages:
  reference: {kind: read, text: reference.txt}
  output: {kind: read, text: "${size}-${seed}.txt"}
  table: {kind: compare, systems: output@size=*@seed=*, reference: reference, metrics: placeholders}
"#,
    );
    project.write("reference.txt", "%s\n".repeat(10));
    for (size, counts) in [(10, [1, 3]), (100, [5, 7]), (1000, [8, 8])] {
        for (seed, count) in (1..).zip(counts) {
            let text = "%s\n".repeat(count) + &"s\n".repeat(10 - count);
            project.write(&format!("{size}-{seed}.txt"), text);
        }
    }
    project.run(&[]);
    assert!(write_report(&project).contains("placeholders by size: the mean of the seeds"));
    let svg = project.read("results/experiment/report-charts/table-placeholders-by-size.svg");
    assert!(svg.contains("size (log scale)"));

    let outline = list_fragments(list_fragments(&svg, "<polygon", ">")[0], "points=\"", "\"")[0];
    let points = outline.split_whitespace().map(|point| {
        let (x, y) = point.split_once(',').unwrap();
        [x, y].map(|pixel| pixel.parse::<f64>().unwrap())
    });
    // The lowest seed from left to right, then the highest from right to left, in units of the data.
    let points = points.collect_vec();
    let scale = |axis: usize, pixel: f64, span: f64| {
        ((pixel - points[0][axis]) / (points[2][axis] - points[0][axis]) * span).round() + 1.0
    };
    assert_eq!(
        points.iter().map(|&[x, y]| [scale(0, x, 2.0), scale(1, y, 7.0)]).collect_vec(),
        [[1.0, 1.0], [2.0, 5.0], [3.0, 8.0], [3.0, 8.0], [2.0, 7.0], [1.0, 3.0]]
    );
}

#[test]
fn the_lines_that_differ_most_come_first_with_their_differences_marked() {
    let project = Project::with_spec(
        "
stages:
  reference: {kind: read, text: reference.txt}
  new: {kind: read, text: new.txt}
  old: {kind: read, text: old.txt}
  table: {kind: compare, systems: [new, old], baseline: old, reference: reference}
",
    );
    project
        .write("reference.txt", "the same\nthe cat sat on the mat.\n我们今天去学校\n")
        .write("old.txt", "the same\nthe cat sat on the rug.\n我们明天去学校\n")
        .write("new.txt", "the same\nthe cat sat on the <i>mat.\n我们今天去学校\n")
        .run(&[]);
    let page = write_report(&project);
    let [section] = list_fragments(&page, "<details class=\"differences\"", "</details>")[..]
    else {
        panic!("expected one pair of systems in {page}");
    };
    assert_eq!(list_fragments(section, "<span class=\"id\">", "<"), ["new", "old"]);
    assert!(section.contains("2 of 3 lines differ"));
    assert_eq!(
        list_fragments(section, "dir=\"auto\">", "</td>"),
        [
            "我们今天去学校",
            "我们<mark>明天</mark>去学校",
            "我们<mark>今天</mark>去学校",
            "the cat sat on the mat.",
            "the cat sat on the <mark>rug</mark>.",
            "the cat sat on the <mark>&lt;i&gt;mat</mark>.",
        ]
    );
    assert_eq!(list_fragments(section, "<th class=\"score\">", "<")[2], "100.0");
}

const LEAKY_SPEC: &str = r#"
stages:
  corpus: {kind: read, tsv: corpus.tsv}
  extra: {kind: read, tsv: extra.tsv}
  test: {kind: read, tsv: test.tsv}
  dev: {kind: read, tsv: dev.tsv}
  unseen: {kind: dedup, input: corpus, against: test}
  mixed: {kind: concat, inputs: [unseen, extra], tags: ["", <extra>]}
  vocab: {kind: vocab, inputs: mixed, size: 270}
  leaky:
    kind: train
    input: corpus
    valid: dev
    <<: &training
      vocab: vocab
      arch: {dim: 8, heads: 1, ffn: 8, encoder_layers: 1, decoder_layers: 1}
      steps: 1
  clean: {kind: train, input: unseen, <<: *training}
  tuned: {kind: train, input: mixed, valid: test, init: leaky, <<: *training}
  leaky_output: {kind: translate, model: leaky, input: test.source, beam: 1}
  clean_output: {kind: translate, model: clean, input: test.source, beam: 1}
  tuned_output: {kind: translate, model: tuned, input: test.source, beam: 1}
  table:
    kind: compare
    systems: {copy: test.source, clean: clean_output, leaky: leaky_output, tuned: tuned_output}
    reference: test.target
    metrics: chrf
"#;

#[test]
fn test_lines_seen_in_training_or_validation_are_counted_for_each_system() {
    let project = Project::with_spec(LEAKY_SPEC);
    project
        .write("test.tsv", "One cat\tun gato\ntwo\t两只狗\n?\t\nthree\ttres\nfour\tcuatro\n")
        .write("corpus.tsv", "ONE CAT!\tother\nx\t两只狗。\nblank\t\ny\tz\n")
        .write("extra.tsv", "three\tw\n")
        .write("dev.tsv", "Four.\tv\n")
        .run(&[]);
    let page = write_report(&project);
    let table = list_fragments(&page, "<table class=\"paper\">", "</table>")[0];
    let rows = list_fragments(table, "<tr>", "</tr>").into_iter().map(|row| {
        let cells = list_fragments(row, "<t", "</t").into_iter();
        cells.take(3).map(|cell| cell.split_once('>').unwrap().1).join(" | ")
    });
    assert_eq!(
        rows.collect_vec(),
        [
            "system | trained on | tuned on",
            "copy | - | -",
            "clean | 0 of 5 | -",
            "leaky | 2 of 5 | 1 of 5",
            "tuned | 3 of 5 | 5 of 5"
        ]
    );

    // The stored table flags what the graph alone shows, in every format.
    let selected_by =
        read_rows(&project, "table").into_iter().map(|row| row["selected_by"].clone());
    assert_eq!(json!(selected_by.collect_vec()), json!([null, null, null, ["train.valid"]]));
    let markdown = project.read_result("table.markdown");
    assert_eq!(markdown.lines().positions(|line| line.contains('†')).collect_vec(), [5, 7]);
    assert!(project.read_result("table.latex").contains(r"$^\dagger$"));
    assert!(project.read_result("table.csv").ends_with(",train.valid\n"));
}

#[test]
fn tuning_on_the_test_set_is_flagged_although_the_output_is_the_same() {
    let project = Project::with_spec(
        "
stages:
  list: {kind: file, path: list.jsonl}
  dev: {kind: read, text: reference.txt}
  test: {kind: read, text: reference.txt}
  tuned: {kind: tune, input: list, reference: dev, trials: 5}
  output: {kind: rerank, input: list, weights: tuned}
  table: {kind: compare, systems: output, reference: test}
",
    );
    super::reranking::add_list(&project);
    project.run(&[]);
    assert!(!project.read_result("table.markdown").contains('†'));
    // Two stages that read one file are two texts to the graph, but the report compares their lines.
    assert!(write_report(&project).contains(">10 of 11<"));

    assert_eq!(
        project.edit("reference: dev", "reference: test").run(&[]).list_executed_ids(),
        ["table"]
    );
    let note = "† Chosen or tuned on lines of this test set (tune.reference)";
    assert!(project.read_result("table.markdown").contains(note));
    let run = project.torna(&["run", SPEC]).assert_exit_code(0);
    assert!((run.stdout + &run.stderr).contains(note));
}
