//! The columns of `compare`: `segment_scores`, `column_axis` and the metric `placeholders`.

use expect_test::expect;
use itertools::Itertools;
use serde_json::json;

use super::comparing::{assert_near, create_project, read_rows, select_column};
use crate::project::{Project, SPEC};

const SEGMENT_SPEC: &str = r#"
grid: {size: [small, large], seed: [1]}
stages:
  reference: {kind: read, text: reference.txt}
  output: {kind: read, text: "${size}-${seed}.txt"}
  judged: {kind: file, path: "${size}-${seed}.scores"}
  table:
    kind: compare
    systems: output@size=*@seed=*
    reference: reference
    metrics: placeholders
    segment_scores: {judge: judged@size=*@seed=*, errors: judged@size=*@seed=*}
    lower_is_better: errors
    randomisation_trials: 1000
"#;

/// A line's score is 0.25 if it keeps its placeholder and -0.75 if not, so the mean of the scores
/// is a linear function of `placeholders`, whose intervals and tests they must share.
fn create_segment_project() -> Project {
    let project = Project::with_spec(SEGMENT_SPEC);
    project.write("reference.txt", (0..40).map(|index| format!("file {index}: %s\n")).join(""));
    for (name, period) in [("small-1", 2), ("small-2", 3), ("large-1", 10), ("large-2", 7)] {
        let lines = (0..40).map(|index| match index % period {
            0 => (format!("file {index}: % s\n"), "-0.75\n"),
            _ => (format!("file {index}: %s\n"), " 2.5e-1\n"),
        });
        let (text, scores): (String, String) = lines.unzip();
        project.write(&format!("{name}.txt"), text).write(&format!("{name}.scores"), scores);
    }
    project
}

#[test]
fn segment_scores_get_the_intervals_and_tests_of_a_metric() {
    let project = create_segment_project();
    for (seeds, means) in [("seed=1", [-0.25, 0.15]), ("seed=1,2", [-0.175, 0.125])] {
        project.run(&["--set", seeds]);
        project.edit("seed: [1]", &format!("seed: [{}]", &seeds[5..]));
        let rows = read_rows(&project, "table");
        for (row, mean) in rows.iter().zip_eq(means) {
            let [placeholders, judge] = [0, 1].map(|index| &row["scores"][index]);
            assert_near(&judge["score"], mean, 1e-12);
            assert_near(&placeholders["score"], 100.0 * (mean + 0.75), 1e-9);
            let half_width = placeholders["interval"].as_f64().unwrap();
            assert!(half_width > 5.0);
            assert_near(&judge["interval"], half_width / 100.0, 1e-9);
        }
        for test in ["p_bootstrap", "p_randomisation"] {
            let expected = rows[1]["scores"][0][test].as_f64().unwrap();
            assert_near(&rows[1]["scores"][1][test], expected, 1e-6);
        }
    }
}

#[test]
fn a_segment_column_has_its_own_name_decimals_and_direction() {
    let project = create_segment_project();
    let metrics = project.run(&[]).stage("table")["metrics"].clone();
    assert_eq!(metrics["judge"], json!({"small": -0.25, "large": 0.15}));
    expect![[r#"
        | size  | placeholders | 95% CI |             p |      judge |  95% CI |             p |      errors |  95% CI |             p |
        | :--   |          --: |    --: |           --: |        --: |     --: |           --: |         --: |     --: |           --: |
        | small |        50.00 | ±15.00 |      baseline |    -0.2500 | ±0.1500 |      baseline | **-0.2500** | ±0.1500 |      baseline |
        | large |    **90.00** |  ±8.75 | 0.001/0.001\* | **0.1500** | ±0.0875 | 0.001/0.001\* |      0.1500 | ±0.0875 | 0.001/0.001\* |"#]].assert_eq(&project.read_result("table.markdown").lines().take(4).join("\n"));
    assert!(project.read_result("table.csv").contains(",judge,judge_sd,judge_ci,"));
}

#[test]
fn segment_scores_must_belong_to_one_system_and_hold_a_number_a_line() {
    for (old, new, message) in [
        ("{judge: judged@size=*", "{judge: judged@size=small", "would score both"),
        ("{judge:", "{Placeholders:", "is also one of `metrics`"),
        ("better: errors", "better: error", "`error` is not a name in `segment_scores`"),
    ] {
        create_segment_project().edit(old, new).assert_spec_rejected(&[], &[message]);
    }
    let project = create_segment_project();
    for (scores, message) in
        [("1\n2\n", "has 2 and its translation has 40"), ("1\nnan\n", "line 2: `nan` is not")]
    {
        let run = project.write("large-1.scores", scores).try_run(&[]);
        run.assert_exit_code(1).assert_stderr_contains(&[message]);
    }
}

#[test]
fn placeholders_show_what_bleu_cannot() {
    let project = Project::new();
    project.write(
        "reference.txt",
        "Copied %s to <b>%d</b> hosts\n共{count}个，见 https://a.example/x\n",
    );
    project.write(
        "broken.txt",
        "Copied % s to <b>%d</b> hosts\n共{count}个，见 https://a.example/x\n",
    );
    project.write("reordered.txt", "<b>%d</b> hosts have %s\n见https://a.example/x。有{count}项\n");
    let score_file = |name| {
        let args =
            ["score", "reference.txt", "-i", name, "-m", "bleu,placeholders", "-b", "-f", "text"];
        project.torna(&args).assert_exit_code(0).stdout
    };
    assert_eq!(score_file("broken.txt"), "100.0\n50.0\n");
    assert!(score_file("reordered.txt").ends_with("\n100.0\n"));
}

#[test]
fn a_column_axis_gives_each_value_its_columns_with_the_best_in_bold() {
    let project = create_project();
    project.edit(
        "reference: reference@lang=*",
        "reference: reference@lang=*\n    metrics: [bleu, ter]\n    column_axis: lang",
    );
    // The poor system is the better one on `bb`.
    for seed in [1, 2] {
        project.write(&format!("bb-poor-{seed}.txt"), project.read("bb.txt"));
    }
    project.run(&[]);
    let markdown = project.read_result("table.markdown");
    expect![[r#"
        | quality |            aa BLEU |          aa TER |           bb BLEU |          bb TER |
        | :--     |                --: |             --: |               --: |             --: |
        | poor    |       49.85 ± 7.90 |    18.05 ± 2.76 | **100.00 ± 0.00** | **0.00 ± 0.00** |
        | good    | **78.71 ± 2.72\*** | **8.22 ± 1.06** |      78.71 ± 2.72 |     8.22 ± 1.06 |

        Baseline: poor."#]]
    .assert_eq(&markdown.lines().take(6).join("\n"));
    let latex = project.read_result("table.latex");
    expect![[r#"
        \begin{tabular}{lrrrr}
        \toprule
        & \multicolumn{2}{c}{aa} & \multicolumn{2}{c}{bb} \\
        \cmidrule(lr){2-3} \cmidrule(lr){4-5}
        quality &                         BLEU &                      TER &                       BLEU &                      TER \\
        \midrule
        poor    &             49.85 $\pm$ 7.90 &         18.05 $\pm$ 2.76 & \textbf{100.00 $\pm$ 0.00} & \textbf{0.00 $\pm$ 0.00} \\
        good    & \textbf{78.71 $\pm$ 2.72{*}} & \textbf{8.22 $\pm$ 1.06} &           78.71 $\pm$ 2.72 &          8.22 $\pm$ 1.06 \\
        \bottomrule
        \end{tabular}"#]].assert_eq(&latex.lines().filter(|line| !line.starts_with('%')).join("\n"));
    assert_eq!(project.read_result("table.csv").lines().count(), 5);

    project.torna(&["report", SPEC]).assert_exit_code(0);
    let page = project.read("results/experiment/report.html");
    assert!(page.contains(r#"<th colspan="2"><div>bb</div></th>"#) && page.contains("95% CI"));
}

#[test]
fn columns_that_share_a_reference_have_their_own_baselines() {
    let project = create_project();
    project
        .edit("reference: reference@lang=*", "reference: reference@lang=aa\n    column_axis: lang");
    project.run(&[]);
    let list_baselines = || select_column(&read_rows(&project, "table"), "/is_baseline");
    assert_eq!(list_baselines(), json!([true, false, true, false]));

    // Here the columns are the systems, so each row is one comparison.
    project.edit("@lang=aa\n    column_axis: lang", "@lang=*\n    column_axis: quality").run(&[]);
    assert_eq!(list_baselines(), json!([true, false, true, false]));
    assert!(project.read_result("table.markdown").contains("Baseline: poor."));
}

#[test]
fn a_column_axis_must_be_a_label_of_every_system() {
    for (fields, message) in [
        ("column_axis: language", "or name one of: lang, quality"),
        ("column_axis: seed", "set `seed_axes: []`"),
    ] {
        let project = create_project();
        project.edit("kind: compare", &format!("kind: compare\n    {fields}"));
        project.assert_spec_rejected(&[], &[message]);
    }
    let project = create_project();
    project.edit(
        "systems: output@lang=*@quality=*@seed=*",
        "systems: {model: output@lang=*@quality=*@seed=*, copy: reference@lang=*}\n    column_axis: quality",
    );
    project.assert_spec_rejected(&[], &["the system `copy, aa` has no value of `quality`"]);
}
