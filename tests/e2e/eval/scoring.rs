//! The `score` stage and `torna score`. The expected numbers are sacreBLEU's for these files;
//! `libs/metrics/tests` checks every option against the real program.

use std::fs::File;
use std::process::Stdio;

use expect_test::expect;
use serde_json::Value;

use crate::project::{CompletedProcess, Project, RunningProcess};

const OUTPUT: &str = "The cat sat on a mat.\nOn Monday, 3,5 km/h is slow\n\nḤuan diz «hola» güei\n";
const REFERENCE: &str =
    "The cat sat on the mat.\n3,5 km/h is slow on Monday.\nNothing\nḤuan dixo «hola» güei\n";
const SECOND_REFERENCE: &str = "A cat sat on a mat.\nOn Monday it is slow.\n\nḤuan diz hola\n";

const SPEC: &str = "
stages:
  output: {kind: read, text: output.txt}
  reference: {kind: read, text: reference.txt}
  second: {kind: read, text: second.txt}
  one: {kind: score, input: output, reference: reference}
  two: {kind: score, input: output, reference: [reference, second], metrics: [bleu, chrf++], tokenize: intl}
";

fn create_project() -> Project {
    let project = Project::with_spec(SPEC);
    project
        .write("output.txt", OUTPUT)
        .write("reference.txt", REFERENCE)
        .write("second.txt", SECOND_REFERENCE);
    project
}

/// `torna score ARGUMENTS < output.txt`.
pub fn run_score(project: &Project, arguments: &str) -> CompletedProcess {
    let mut command = project.command(&["score"]);
    command.args(arguments.split(' ')).stdin(File::open(project.path("output.txt")).unwrap());
    RunningProcess::new(command).wait()
}

#[test]
fn the_stage_reports_each_metric_with_its_signature() {
    let project = create_project();
    let run = project.run(&[]);
    let format_metric =
        |stage, metric| format!("{:.4}", run.stage(stage)["metrics"][metric].as_f64().unwrap());
    assert_eq!(
        ["bleu", "chrf", "ter"].map(|metric| format_metric("one", metric)),
        ["49.5015", "66.3029", "35.2941"]
    );
    assert_eq!(
        ["bleu", "chrf++"].map(|metric| format_metric("two", metric)),
        ["76.3652", "70.4841"]
    );
    assert!(
        project
            .read_result("two")
            .contains("nrefs:2|case:mixed|eff:no|tok:intl|smooth:exp|version:torna-")
    );
}

#[test]
fn unequal_line_counts_name_both_stages() {
    let project = create_project();
    project.write("output.txt", "one line\n");
    project.try_run(&["one"]).assert_exit_code(1).assert_stderr_contains(&[
        "`output`",
        "`reference`",
        "4",
    ]);
}

#[test]
fn rows_chosen_by_different_stages_are_rejected_before_any_work() {
    let project = create_project();
    project.edit(
        "  one: {kind: score, input: output, reference: reference}",
        "  a: {kind: select, input: output, size: 2}
  b: {kind: select, input: reference, size: 2}
  one: {kind: score, input: a, reference: b}",
    );
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["not aligned"]);
}

#[test]
fn the_command_takes_sacrebleus_flags() {
    let project = create_project();
    let get_stdout = |arguments| run_score(&project, arguments).assert_exit_code(0).stdout;
    assert_eq!(get_stdout("reference.txt -b -w 4"), "49.5015\n");
    assert_eq!(
        get_stdout("reference.txt -m bleu chrf ter -b -w 4 -f text"),
        "49.5015\n66.3029\n35.2941\n"
    );
    assert_eq!(
        get_stdout("reference.txt second.txt -i output.txt -m bleu chrf -tok intl -cw 2 -b -w 4"),
        "[\n76.3652,\n70.4841\n]\n"
    );
    assert_eq!(get_stdout("reference.txt -sl -lc -b"), "48.9\n66.1\n0.0\n35.4\n");
    let json: Value = serde_json::from_str(&get_stdout("reference.txt")).unwrap();
    assert_eq!(
        json["verbose_score"],
        "80.0/58.8/42.9/36.4 (BP = 0.951 ratio = 0.952 hyp_len = 20 ref_len = 21)"
    );
    assert_eq!(json["tok"], "13a");
    assert!(!project.path(".torna").exists());
}

#[test]
fn a_file_saved_on_windows_scores_the_same() {
    let project = create_project();
    project.write("output.txt", format!("\u{feff}{}", OUTPUT.trim_end().replace('\n', "\r\n")));
    assert_eq!(
        run_score(&project, "reference.txt -b -w 4").assert_exit_code(0).stdout,
        "49.5015\n"
    );
}

#[test]
fn the_command_explains_bad_input() {
    let project = create_project();
    run_score(&project, "missing.txt").assert_exit_code(1).assert_stderr_contains(&["missing.txt"]);
    run_score(&project, "reference.txt -tok flores101")
        .assert_exit_code(2)
        .assert_stderr_contains(&["--spm-model"]);
    run_score(&project, "reference.txt --spm-model second.txt")
        .assert_exit_code(1)
        .assert_stderr_contains(&["second.txt", "SentencePiece"]);
    run_score(&project, "reference.txt --paired-bs")
        .assert_exit_code(2)
        .assert_stderr_contains(&["two translations"]);
    project.write("output.txt", "");
    run_score(&project, "output.txt").assert_exit_code(1).assert_stderr_contains(&["no lines"]);
}

#[test]
fn the_command_ends_quietly_on_a_closed_pipe() {
    let project = create_project();
    project.write("long.txt", OUTPUT.repeat(2000));
    let mut command = project.command(&["score", "long.txt", "-i", "long.txt", "-sl"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}

#[test]
fn the_command_reads_tab_separated_references_and_systems() {
    let project = create_project();
    let paste = |left: &str, right: &str| -> String {
        left.lines().zip(right.lines()).map(|(left, right)| format!("{left}\t{right}\n")).collect()
    };
    project.write("both.tsv", paste(REFERENCE, SECOND_REFERENCE));
    let get_stdout = |arguments| run_score(&project, arguments).assert_exit_code(0).stdout;
    assert_eq!(get_stdout("both.tsv -nr 2 -tok=intl -b -w 4"), "76.3652\n");
    run_score(&project, "both.tsv -nr 3")
        .assert_exit_code(1)
        .assert_stderr_contains(&["both.tsv, line 1", "3 tab-separated fields"]);
    run_score(&project, "both.tsv second.txt -nr 2")
        .assert_exit_code(2)
        .assert_stderr_contains(&["exactly one file"]);

    project.write("output.txt", paste(OUTPUT, REFERENCE));
    let table = get_stdout("reference.txt -w 4 -sh -nc -j 2 --force")
        .replace(env!("CARGO_PKG_VERSION"), "VERSION");
    expect![[r#"
        system        BLEU
        System 1   49.5015
        System 2  100.0000
        BLEU|#:1|c:mixed|e:no|tok:13a|s:exp|v:torna-VERSION
    "#]]
    .assert_eq(&table);
    for (piped, line) in
        [("a\tb\nc\nd\te\nf\tg\n", "line 2"), ("a\t\nb\tc\nd\te\nf\tg\n", "line 1")]
    {
        project.write("output.txt", piped);
        run_score(&project, "reference.txt")
            .assert_exit_code(1)
            .assert_stderr_contains(&[line, "-i FILE"]);
        assert_eq!(get_stdout("output.txt -i - -m chrf -b"), "100.0\n");
    }
}

#[test]
fn the_command_reads_other_encodings() {
    let project = Project::new();
    project.write("output.txt", b"a\xf1o tras a\xf1o llueve\n");
    assert_eq!(
        run_score(&project, "output.txt -e latin-1 -b").assert_exit_code(0).stdout,
        "100.0\n"
    );
}

#[test]
fn metrics_see_text_without_its_tag() {
    let project = create_project();
    project.edit(
        "  one: {kind: score, input: output, reference: reference}",
        r#"  tagged: {kind: concat, inputs: [reference], tags: ["<bt>"]}
  as_reference: {kind: score, input: output, reference: tagged}
  as_input: {kind: score, input: tagged, reference: reference}
  table: {kind: compare, systems: output, reference: tagged, length_groups: [6]}
  copying: {kind: analyze, systems: tagged, source: reference, reference: tagged, train: tagged}"#,
    );
    let run = project.run(&[]);
    assert!(project.read_result("tagged").starts_with("<bt> The cat"));
    let get_metric = |stage, pointer| {
        format!("{:.4}", run.stage(stage)["metrics"].pointer(pointer).unwrap().as_f64().unwrap())
    };
    assert_eq!(get_metric("as_reference", "/bleu"), "49.5015");
    assert_eq!(get_metric("as_input", "/chrf"), "100.0000");
    assert_eq!(get_metric("table", "/ter/output"), "35.2941");
    assert_eq!(get_metric("copying", "/jaccard/output"), "1.0000");
    assert!(project.read_result("table.markdown").contains("Lines in each group: 4 / 0."));
}
