//! `torna report`, on a small experiment that has something for every section,
//! and whose corpus and labels are full of markup.

use std::fs;
use std::process::Command;

use crate::project::{Project, SPEC};

const EXPERIMENT: &str = r#"
stages:
  corpus: {kind: read, source: corpus.txt, target: corpus.txt}
  unique: {kind: dedup, input: corpus}
  numbers: {kind: command, inputs: {text: unique.source}, outputs: [scores], run: 'awk "{print NR / 10}" "$text" > "$scores"'}
  band: {kind: threshold, input: unique, scores: numbers.scores, min: 0.15}
  vocab: {kind: vocab, inputs: band, size: 280}
  model:
    kind: train
    input: band
    valid: band
    vocab: vocab
    arch: {dim: 16, heads: 2, ffn: 16, encoder_layers: 1, decoder_layers: 1}
    steps: 4
  output: {kind: translate, model: model, input: corpus.source, beam: 1}
  scores: {kind: score, input: output, reference: corpus.target}
  table: {kind: compare, systems: {"<img src=x>": corpus.source, model: output}, reference: corpus.target}
  faults: {kind: analyze, systems: output, source: corpus.source, reference: corpus.target, train: band}
  list: {kind: file, path: list.jsonl}
  reference: {kind: read, text: reference.txt}
  tuned: {kind: tune, input: list, reference: reference, trials: 5}
"#;

const MARKUP: &str = "</td><script>alert(1)</script> {{ x }} &amp;";
const PAGE: &str = "results/experiment/report.html";

fn create_project() -> Project {
    let project = Project::with_spec(EXPERIMENT);
    project.write("corpus.txt", format!("{MARKUP}\n{MARKUP}\na b c d\ne f g h i\n"));
    crate::eval::reranking::add_list(&project);
    project
}

fn write_report(project: &Project) -> String {
    assert_eq!(project.torna(&["report", SPEC]).assert_exit_code(0).stdout.trim_end(), PAGE);
    project.read(PAGE)
}

/// Apart from `warnings`, which depends on what a barely trained model writes, and `provenance`, which is always there.
fn list_sections(page: &str) -> Vec<&str> {
    let ids = page.split("<section id=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    ids.filter(|id| !["warnings", "provenance"].contains(id)).collect()
}

fn list_chart_files(project: &Project) -> Vec<String> {
    let files = fs::read_dir(project.path("results/experiment/report-charts")).unwrap();
    itertools::sorted(files.map(|file| file.unwrap().file_name().into_string().unwrap())).collect()
}

#[test]
fn sections_appear_as_their_stages_finish() {
    let project = create_project();
    let page = write_report(&project);
    assert!(page.contains("0 of 13 stages done"));
    assert_eq!(list_sections(&page), ["graph"]);
    project
        .torna(&["report", SPEC])
        .assert_exit_code(0)
        .assert_stderr_contains(&["13 of 13 stages have no result yet"]);

    project.run(&["numbers"]);
    let page = write_report(&project);
    assert!(page.contains("unfinished") && page.contains("kept from 0.15"));
    // The table's first system is the source itself, which is there by now.
    assert_eq!(list_sections(&page), ["graph", "data", "outputs"]);

    project.run(&[]);
    let page = write_report(&project);
    assert!(!page.contains("unfinished"));
    assert_eq!(
        list_sections(&page),
        ["results", "graph", "data", "training", "tuning", "analysis", "outputs"]
    );
    assert!(!page.contains("<script") && !page.contains("<img") && page.contains("&lt;script&gt;"));
    assert_eq!(list_chart_files(&project).len(), page.matches("<figure>").count());
}

#[test]
fn outdated_charts_are_removed_and_other_files_kept() {
    let project = create_project();
    project.run(&["band"]);
    write_report(&project);
    project.write("results/experiment/report-charts/mine.svg", "<svg/>");
    assert_eq!(list_chart_files(&project), ["band-band.svg", "mine.svg"]);
    project.write("corpus.txt", "changed\n");
    write_report(&project);
    assert_eq!(list_chart_files(&project), ["mine.svg"]);
}

#[test]
fn a_failed_stage_is_shown_with_its_reason() {
    let project = create_project();
    project.edit("min: 0.15", "min: 5").try_run(&["band"]).assert_exit_code(1);
    assert!(write_report(&project).contains(r#"<td class="failed">failed "#));
}

#[test]
#[ignore = "needs chromium on PATH"]
fn chromium_finds_the_tables_and_charts_with_no_console_message() {
    let project = create_project();
    project.run(&[]);
    write_report(&project);
    let open_page = |page: &str| {
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
        ]);
        chromium.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--enable-logging=stderr",
        ]);
        // Chromium's sandbox refuses to start as root.
        chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        chromium.arg(format!("--user-data-dir={}", project.path("profile").display()));
        let output = chromium
            .arg("--dump-dom")
            .arg(project.path(page))
            .output()
            .expect("chromium is on PATH");
        assert!(output.status.success(), "{output:?}");
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };

    let [dom, log] = open_page(PAGE);
    assert!(!log.contains(":CONSOLE"), "{log}");
    assert_eq!(dom.matches("<table class=\"paper\">").count(), 5);
    assert_eq!(dom.matches("<figure><svg").count(), 12);
    assert!(dom.contains("<td>&lt;img src=x&gt;</td>"));
    assert!(
        dom.contains("&lt;/td&gt;&lt;script&gt;alert(1)&lt;/script&gt; {{ x }} &amp;amp;</td>")
    );
    assert!(!dom.contains("<script") && !dom.contains("<img"));

    // The same check must notice a page that does have an error.
    project.write(
        "broken.html",
        project.read(PAGE).replace("<main>", "<main><script></script><svg width=\"wide\"></svg>"),
    );
    assert!(open_page("broken.html")[1].contains(":CONSOLE"));
}
