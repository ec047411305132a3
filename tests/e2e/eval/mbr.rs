//! The `mbr` stage, on written n-best lists. The expected scores are sacreBLEU's sentence scores.

use std::process::Command;

use itertools::Itertools;
use serde_json::json;
use torna_text::Reader;

use crate::project::{Project, get_repository_root, get_required_path};

const SPEC: &str = "
grid:
  utility:
    chrf: {metric: chrf, word_order: 0}
    bleu: {metric: bleu, word_order: 0}
    chrfpp: {metric: chrf, word_order: 2}
stages:
  list: {kind: file, path: list.jsonl}
  output:
    kind: mbr
    input: list
    metric: ${utility.metric}
    chrf_word_order: ${utility.word_order}
";

fn create_project(lines: &[Vec<impl AsRef<str>>]) -> Project {
    let entries = lines.iter().map(|texts| {
        let hypotheses =
            texts.iter().map(|text| json!({"text": text.as_ref(), "length": 5, "direct": -1.0}));
        json!({"version": 1, "source_length": 5, "hypotheses": hypotheses.collect_vec()})
    });
    let project = Project::with_spec(SPEC);
    project.write("list.jsonl", entries.map(|entry| format!("{entry}\n")).join(""));
    project
}

#[test]
fn the_highest_mean_sentence_score_wins_in_every_shard() {
    let lines = [
        vec![
            "a dog barks",
            "the cat sat on the mat",
            "the cat sat on a mat",
            "a cat sat on a mat today",
        ],
        vec![],
        vec!["one two", "three four five", "three four five", "three four six"],
        vec!["abc", "xyz"],
    ];
    let project = create_project(&lines.iter().cycle().take(280).cloned().collect_vec());
    let run = project.run(&[]);
    for (utility, scores) in [
        ("chrf", "59.1878\n0.0000\n68.5139\n50.0000\n"),
        ("bleu", "56.5410\n0.0000\n63.7580\n50.0000\n"),
        ("chrfpp", "60.4566\n0.0000\n67.5361\n50.0000\n"),
    ] {
        let id = format!("output@utility={utility}");
        assert_eq!(
            project.read_result(&id),
            "the cat sat on a mat\n\nthree four five\nabc\n".repeat(70)
        );
        assert_eq!(project.read_result(&id.replace('@', ".scores@")), scores.repeat(70));
        assert_eq!(run.stage(&id)["metrics"], json!({"lines": 280, "changed": 140}));
    }
}

#[test]
fn bleu_is_tokenised_for_the_script_of_the_hypotheses() {
    let project =
        create_project(&[vec!["今天下雨了", "今天天气很好", "今天天气不错", "天气很好啊"]]);
    project.run(&["output@utility=bleu"]);
    assert_eq!(project.read_result("output@utility=bleu"), "今天天气很好\n");
    assert_eq!(project.read_result("output.scores@utility=bleu"), "54.4650\n");
}

#[test]
fn a_list_of_single_hypotheses_gets_a_warning() {
    let project = create_project(&[vec!["one"], vec![], vec![""]]);
    project.run(&["output@utility=chrf"]).assert_stderr_contains(&["nothing to choose from"]);
    assert_eq!(project.read_result("output@utility=chrf"), "one\n\n\n");
}

#[test]
#[ignore = "needs sacrebleu in TORNA_TEST_PYTHON, and TORNA_TEST_DATA"]
fn choices_agree_with_sacrebleu_on_real_data() {
    let directory = get_required_path("TORNA_TEST_DATA").join("scripts");
    for (language, tokenization) in
        [("eng", "13a"), ("hin", "13a"), ("zho-CN", "zh"), ("tha", "char")]
    {
        let lines = Reader::open(directory.join(format!("ntrex.{language}.gz"))).unwrap().lines();
        // Each sample lacks another span of its line's characters.
        let generate_samples = |line: String| {
            let generate_sample = |index: usize| {
                let length = line.chars().count();
                let start = length * (index * 7 % 10) / 10;
                let kept = line.chars().enumerate();
                let kept = kept.filter(|(position, _)| !(start..start + index).contains(position));
                kept.map(|(_, character)| character).collect::<String>()
            };
            [3, 9, 1, 6, 6, 14, 2, 5].map(generate_sample).to_vec()
        };
        let samples = lines.take(15).map(Result::unwrap).map(generate_samples).collect_vec();
        let project = create_project(&samples);
        project.run(&[]);
        let output = Command::new(get_required_path("TORNA_TEST_PYTHON"))
            .arg(get_repository_root().join("tests/peers/minimum_bayes_risk.py"))
            .arg(project.path("list.jsonl"))
            .arg(tokenization)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        let expected: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        for utility in ["chrf", "bleu", "chrfpp"] {
            let [texts, scores] = ["", ".scores"]
                .map(|part| project.read_result(&format!("output{part}@utility={utility}")));
            let actual = texts.lines().zip_eq(scores.lines()).collect_vec();
            assert_eq!(json!(actual), expected[utility], "{utility} in {language}");
        }
    }
}
