//! The `compare` and `analyze` stages: rows, seeds, baselines, gathered references and the stored tables.
//! The systems are files, made from a reference by replacing every Nth word.

use std::process::Command;

use expect_test::expect;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::project::{Project, SPEC, get_required_path};

const GRID: &str = r#"
grid:
  lang: [aa, bb]
  quality: [poor, good]
  seed: [1, 2]
stages:
  reference: {kind: read, text: "${lang}.txt"}
  output: {kind: read, text: "${lang}-${quality}-${seed}.txt"}
  table:
    kind: compare
    systems: output@lang=*@quality=*@seed=*
    reference: reference@lang=*
"#;

/// Sixty lines of 5 to 24 words, with one word in `error_period` wrong.
fn generate_text(lang: &str, error_period: usize) -> String {
    let format_word = |line: usize, word_index: usize| {
        if (line + word_index + 1).is_multiple_of(error_period) {
            "wrong".into()
        } else {
            format!("{lang}{}", line * 7 + word_index)
        }
    };
    (0..60)
        .map(|line| {
            (0..5 + line % 20).map(|word_index| format_word(line, word_index)).join(" ") + "\n"
        })
        .collect()
}

pub fn create_project() -> Project {
    let project = Project::with_spec(GRID);
    for lang in ["aa", "bb"] {
        project.write(&format!("{lang}.txt"), generate_text(lang, usize::MAX));
        for (system, error_period) in [("poor-1", 5), ("poor-2", 6), ("good-1", 11), ("good-2", 13)]
        {
            project.write(&format!("{lang}-{system}.txt"), generate_text(lang, error_period));
        }
    }
    project
}

pub fn read_rows(project: &Project, stage: &str) -> Vec<Value> {
    let table: Value =
        serde_json::from_str(&project.read_result(&format!("{stage}.json"))).unwrap();
    table["rows"].as_array().unwrap().clone()
}

pub fn select_column(rows: &[Value], pointer: &str) -> Value {
    rows.iter().map(|row| row.pointer(pointer).unwrap().clone()).collect()
}

pub fn compute_bleu(project: &Project, output: &str, reference: &str) -> f64 {
    project
        .torna(&["score", reference, "-i", output, "-b", "-w", "12"])
        .assert_exit_code(0)
        .stdout
        .trim()
        .parse()
        .unwrap()
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!(
        (value.as_f64().unwrap() - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}

#[test]
fn seeds_are_averaged_and_each_reference_has_its_own_baseline() {
    let project = create_project();
    let run = project.torna(&["run", SPEC]).assert_exit_code(0);
    let rows = read_rows(&project, "table");
    assert_eq!(
        select_column(&rows, "/labels"),
        json!([["aa", "poor"], ["aa", "good"], ["bb", "poor"], ["bb", "good"]])
    );
    assert_eq!(select_column(&rows, "/is_baseline"), json!([true, false, true, false]));

    let [first, second] =
        ["bb-good-1.txt", "bb-good-2.txt"].map(|output| compute_bleu(&project, output, "bb.txt"));
    let estimate = &rows[3]["scores"][0];
    assert_near(&estimate["score"], (first + second) / 2.0, 1e-9);
    assert_near(&estimate["deviation"], (first - second).abs() / 2f64.sqrt(), 1e-9);
    assert_eq!(estimate["p_bootstrap"], estimate["p_randomisation"]);
    assert!((run.stdout + &run.stderr).contains(&format!("{:.2} ±", (first + second) / 2.0)));
}

/// Pins every format, and with the systems of one run, the random numbers that a seed gives.
#[test]
fn a_table_states_what_its_tests_cover_in_every_format() {
    let project = create_project();
    project
        .edit("@lang=*@quality=*@seed=*", "@lang=aa@quality=*@seed=*")
        .edit("reference@lang=*", "reference@lang=aa\n    metrics: bleu");
    let format_outputs = || {
        project.run(&[]);
        let read_part = |part| project.read_result(part);
        ["table.markdown", "table.latex", "table.csv"]
            .map(read_part)
            .join("\n")
            .replace(concat!("torna-", env!("CARGO_PKG_VERSION")), "torna")
    };
    expect![[r#"
        | quality | seeds |             BLEU | 95% CI |        p |
        | :--     |   --: |              --: |    --: |      --: |
        | poor    |     2 |     49.85 ± 7.90 | ±70.99 | baseline |
        | good    |     2 | **78.71 ± 2.72** | ±24.48 |  0.049\* |

        Scores are means over seeds ± their standard deviation.

        With seeds, intervals and p-values cover both seeds and test set.

        p against the baseline: t-test over seeds and lines. A star marks p \< 0.05.

        BLEU\|nrefs:1\|case:mixed\|eff:no\|tok:13a\|smooth:exp\|version:torna

        % Scores are means over seeds ± their standard deviation.
        % With seeds, intervals and p-values cover both seeds and test set.
        % p against the baseline: t-test over seeds and lines. A star marks p < 0.05.
        % BLEU|nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:torna
        \begin{tabular}{lrrrr}
        \toprule
        quality & seeds &                      BLEU &    95\% CI &        p \\
        \midrule
        poor    &     2 &          49.85 $\pm$ 7.90 & $\pm$70.99 & baseline \\
        good    &     2 & \textbf{78.71 $\pm$ 2.72} & $\pm$24.48 & 0.049{*} \\
        \bottomrule
        \end{tabular}

        quality,baseline,seeds,bleu,bleu_sd,bleu_ci,bleu_p_bootstrap,bleu_p_randomisation,bleu_signature,coverage
        poor,true,2,49.8540,7.9008,70.9856,,,nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:torna,seeds and test set
        good,false,2,78.7103,2.7249,24.4820,0.0493,0.0493,nrefs:1|case:mixed|eff:no|tok:13a|smooth:exp|version:torna,seeds and test set
    "#]].assert_eq(&format_outputs());
    assert_eq!(read_rows(&project, "table")[1]["coverage"], "seeds and test set");

    let near_baseline = generate_text("aa", 5)
        .replacen("wrong", "aa4", 1)
        .replacen("aa200", "wrong", 1)
        .replacen("aa300", "wrong", 1);
    project.write("aa-good-1.txt", near_baseline).edit("seed: [1, 2]", "seed: [1]");
    expect![[r#"
        | quality |      BLEU | 95% CI |           p |
        | :--     |       --: |    --: |         --: |
        | poor    | **44.27** |  ±0.89 |    baseline |
        | good    |     44.11 |  ±1.06 | 0.210/1.000 |

        With one run a system, intervals and p-values cover the test set alone, not seed variance.

        p against the baseline: paired bootstrap / approximate randomisation. A star marks p \< 0.05 in each test.

        BLEU\|nrefs:1\|bs:1000\|ar:10000\|seed:12345\|case:mixed\|eff:no\|tok:13a\|smooth:exp\|version:torna

        % With one run a system, intervals and p-values cover the test set alone, not seed variance.
        % p against the baseline: paired bootstrap / approximate randomisation. A star marks p < 0.05 in each test.
        % BLEU|nrefs:1|bs:1000|ar:10000|seed:12345|case:mixed|eff:no|tok:13a|smooth:exp|version:torna
        \begin{tabular}{lrrr}
        \toprule
        quality &           BLEU &   95\% CI &           p \\
        \midrule
        poor    & \textbf{44.27} & $\pm$0.89 &    baseline \\
        good    &          44.11 & $\pm$1.06 & 0.210/1.000 \\
        \bottomrule
        \end{tabular}

        quality,baseline,seeds,bleu,bleu_sd,bleu_ci,bleu_p_bootstrap,bleu_p_randomisation,bleu_signature,coverage
        poor,true,1,44.2673,,0.8945,,,nrefs:1|bs:1000|ar:10000|seed:12345|case:mixed|eff:no|tok:13a|smooth:exp|version:torna,test set alone
        good,false,1,44.1114,,1.0629,0.2098,1.0000,nrefs:1|bs:1000|ar:10000|seed:12345|case:mixed|eff:no|tok:13a|smooth:exp|version:torna,test set alone
    "#]].assert_eq(&format_outputs());
    assert_eq!(read_rows(&project, "table")[1]["coverage"], "test set alone");
}

#[test]
fn a_test_set_below_twenty_lines_gets_no_p_value() {
    let project = create_project();
    project.edit("seed: [1, 2]", "seed: [1]");
    for (line_count, is_tested) in [(1, false), (19, false), (20, true)] {
        // Blank lines are no evidence, and don't count.
        for (name, error_period) in
            [("aa.txt", usize::MAX), ("aa-poor-1.txt", 5), ("aa-good-1.txt", 11)]
        {
            project.write(
                name,
                generate_text("aa", error_period).lines().take(line_count).join("\n")
                    + &"\n".repeat(30),
            );
        }
        project.run(&[]);
        let rows = read_rows(&project, "table");
        for field in ["interval", "p_bootstrap", "p_randomisation"] {
            assert_eq!(rows[1]["scores"][0][field].is_number(), is_tested);
            assert!(rows[3]["scores"][0][field].is_number());
        }
        let note = "fewer than 20 non-blank lines";
        assert_eq!(project.read_result("table.markdown").contains(note), !is_tested);
        let arguments = ["score", "aa.txt", "-i", "aa-poor-1.txt", "aa-good-1.txt", "--paired-bs"];
        let table = project.torna(&arguments).assert_exit_code(0).stdout;
        assert_eq!((table.contains('*'), table.contains(note)), (is_tested, !is_tested));
    }
}

#[test]
fn a_baseline_can_be_named_and_only_the_table_reruns() {
    let project = create_project();
    project.run(&[]);
    for name in ["good", "quality=good", "output@quality=good"] {
        project.write(SPEC, format!("{GRID}    baseline: {name}\n"));
        assert_eq!(project.run(&[]).list_executed_ids(), ["table"]);
        assert_eq!(
            select_column(&read_rows(&project, "table"), "/is_baseline"),
            json!([false, true, false, true])
        );
    }
    project.write(SPEC, format!("{GRID}    baseline: fair\n"));
    project
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["`fair` is none of the systems", "aa, poor"]);
}

#[test]
fn only_narrows_the_table() {
    let metrics = &create_project().run(&["--only", "lang=bb"]).stage("table")["metrics"];
    assert_eq!(metrics["bleu"].as_object().unwrap().keys().collect_vec(), ["bb, poor", "bb, good"]);
}

#[test]
fn a_system_against_itself_is_not_significant() {
    let project = create_project();
    project.edit(
        "output@lang=*@quality=*@seed=*",
        r#"{a: "output@lang=*@quality=good@seed=*", "=b|_": "output@lang=*@quality=good@seed=*"}"#,
    );
    project.run(&[]);
    let scores = &read_rows(&project, "table")[1]["scores"];
    for test in ["/p_bootstrap", "/p_randomisation"] {
        assert_eq!(select_column(scores.as_array().unwrap(), test), json!([1.0, 1.0, 1.0]));
    }
    assert!(project.read_result("table.markdown").contains(r"| =b\|\_ "));
    assert!(project.read_result("table.csv").contains("\n'=b|_,aa,"));
}

#[test]
fn references_of_other_languages_are_never_taken_as_alternatives() {
    let project = create_project();
    project.edit("output@lang=*", "output@lang=aa");
    project
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["gathered over `lang`, but the system"]);
}

#[test]
fn a_length_group_scores_as_its_lines_alone() {
    let project = create_project();
    project.write(SPEC, format!("{GRID}    length_groups: [10, 20, 50]\n"));
    project.edit("seed: [1, 2]", "seed: [1]").run(&[]);
    for (name, file_name) in [("mid", "aa-poor-1.txt"), ("mid-reference", "aa.txt")] {
        project.write(
            name,
            project
                .read(file_name)
                .lines()
                .filter(|line| (11..=20).contains(&line.split(' ').count()))
                .join("\n"),
        );
    }
    let row = &read_rows(&project, "table")[0];
    assert_eq!(row["lines_by_length"], json!([18, 30, 12, 0]));
    assert_near(
        &row["scores"][0]["by_length"][1],
        compute_bleu(&project, "mid", "mid-reference"),
        1e-9,
    );
    assert_eq!(row["scores"][0]["by_length"][3], Value::Null);
}

#[test]
fn threads_do_not_change_a_table() {
    let tables = ["1", "3"].map(|threads| {
        let mut project = create_project();
        project.env("RAYON_NUM_THREADS", threads);
        project.run(&["--threads", threads]);
        project.read_result("table.json")
    });
    assert_eq!(tables[0], tables[1]);
}

#[test]
fn analyze_measures_copying_and_finds_missing_characters() {
    let project = Project::with_spec(
        "
stages:
  test: {kind: read, source: source.txt, target: reference.txt}
  train: {kind: read, text: train.txt}
  output: {kind: read, text: output.txt}
  vocab: {kind: vocab, inputs: [test, train], size: 261}
  words: {kind: analyze, systems: output, source: test.source, reference: test.target, train: train}
  bytes: {kind: analyze, systems: output, source: test.source, reference: test.target, vocab: vocab}
",
    );
    project.write("source.txt", "a b c d\né f\n").write("reference.txt", "a ñ ñ Õ\né f\n");
    project.write("output.txt", "a b d c\ne\u{301} f\n").write("train.txt", "n\u{303} a\na\n");
    project.run(&[]);

    let row = &read_rows(&project, "words")[0];
    assert_near(&row["output"]["jaccard"]["mean"], 1.0, 1e-12);
    assert_near(&row["output"]["edit_distance"]["mean"], (2.0 / 4.0) / 2.0, 1e-12);
    assert_near(&row["output"]["identical"], 0.5, 1e-12);
    assert_near(&row["reference"]["jaccard"]["mean"], (1.0 / 6.0 + 1.0) / 2.0, 1e-12);
    let missing = json!([
        {"character": "ñ", "in_reference": 2, "in_training": 1, "training_share": 0.25},
        {"character": "Õ", "in_reference": 1, "in_training": 0, "training_share": 0.0},
    ]);
    assert_eq!(row["missing"], missing);
    assert_eq!(row["lengths"]["training"].as_array().unwrap()[..3], [0, 1, 1]);
    assert_near(
        &read_rows(&project, "bytes")[0]["output"]["edit_distance"]["mean"],
        (2.0 / 8.0) / 2.0,
        1e-12,
    );
}

#[test]
#[ignore = "needs sacreBLEU in TORNA_TEST_PYTHON, and TORNA_TEST_DATA"]
fn intervals_and_p_values_agree_with_sacrebleu_on_real_data() {
    // Its command line fails to write the float32 numbers of a bootstrap as JSON.
    const SACREBLEU: &str =
        "import json; json.JSONEncoder.default = lambda _, number: float(number)
from sacrebleu.sacrebleu import main; main()";
    let directory = get_required_path("TORNA_TEST_DATA").join("metrics/wmt21-ted.zho-eng");
    let files =
        ["ref.eng", "-i", "hyp.SMU.eng", "hyp.Borderline.eng", "hyp.MiSS.eng", "hyp.NiuTrans.eng"];
    for (flag, field) in [("--paired-bs", "p_bootstrap"), ("--paired-ar", "p_randomisation")] {
        let run_json = |command: &mut Command| -> Value {
            let options =
                ["-m", "bleu", "chrf", "ter", flag, "--paired-bs-n", "4000", "-f", "json", "-q"];
            serde_json::from_slice(
                &command.args(files).args(options).current_dir(&directory).output().unwrap().stdout,
            )
            .unwrap()
        };
        let expected =
            run_json(Command::new(get_required_path("TORNA_TEST_PYTHON")).args(["-c", SACREBLEU]));
        let actual = run_json(&mut Project::new().command(&["score"]));
        for (system, metric) in (1..4).cartesian_product(0..3) {
            let actual = &actual["rows"][system]["scores"][metric];
            let expected = &expected[system][actual["name"].as_str().unwrap()];
            let p = expected["p_value"].as_f64().unwrap();
            // Four standard errors of the difference, and the ties that only torna counts.
            assert_near(&actual[field], p, 4.0 * (2.0 * p * (1.0 - p) / 4000.0).sqrt() + 0.002);
            if let Some(half_width) = expected["ci"].as_f64() {
                assert_near(&actual["interval"], half_width, 0.08 * half_width);
            }
        }
    }
}
