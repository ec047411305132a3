//! The `results/` directory: one directory for each spec, and nothing outdated or narrowed in it.

use crate::project::{Project, SPEC};

#[test]
fn specs_with_the_same_file_name_have_separate_results() {
    let project = Project::new();
    let run_spec = |path: &str| {
        project.write(
            path,
            format!(
                "stages:\n  s: {{kind: command, outputs: [out], run: 'printf {path} > \"$out\"'}}"
            ),
        );
        project.torna(&["run", path]).assert_exit_code(0)
    };
    let read_result = |name: &str| project.read(format!("results/{name}/s/out"));
    run_spec("de/experiment.yaml");
    run_spec("fr/experiment.yaml")
        .assert_stderr_contains(&["results are in results/fr-experiment"]);
    run_spec("de/experiment.yaml");
    assert_eq!(
        ["experiment", "fr-experiment"].map(read_result),
        ["de/experiment.yaml", "fr/experiment.yaml"]
    );
    let page = project.torna(&["report", "./de/../fr/experiment.yaml"]).assert_exit_code(0).stdout;
    assert_eq!(page, "results/fr-experiment/report.html\n");

    run_spec(SPEC).assert_stderr_contains(&["are now in results/de-experiment"]);
    run_spec("experiment.yml");
    assert_eq!(
        ["experiment", "de-experiment", "fr-experiment", "experiment.yml"].map(read_result),
        [SPEC, "de/experiment.yaml", "fr/experiment.yaml", "experiment.yml"]
    );
}

const SCORING: &str = "
grid: {system: [a, b]}
stages:
  reference: {kind: read, text: reference.txt}
  output: {kind: read, text: '${system}.txt'}
  table: {kind: compare, systems: output@system=*, reference: reference, randomisation_trials: 0}
  copy: {kind: command, inputs: {table: table}, outputs: [out], run: 'cp -r \"$table\" \"$out\"'}
";

fn run_scoring() -> Project {
    let project = Project::with_spec(SCORING);
    project.write("reference.txt", "one two three four\n").write("a.txt", "one two three five\n");
    project.write("b.txt", "one two six seven\n").run(&[]);
    project
}

#[test]
fn a_run_removes_a_report_that_it_outdates_and_keeps_a_current_one() {
    let project = run_scoring();
    let write_report =
        |args: &[&str]| project.torna(&[&["report", SPEC], args].concat()).assert_exit_code(0);
    let page = project.path("results/experiment/report.html");
    let count_charts =
        || project.path("results/experiment/report-charts").read_dir().map_or(0, Iterator::count);
    write_report(&[]);
    project.write("results/experiment/report-charts/mine.svg", "<svg/>").run(&[]);
    assert!(page.exists() && count_charts() > 1);

    project
        .write("b.txt", "one two three eight\n")
        .run(&[])
        .assert_stderr_contains(&["removed the outdated"]);
    assert!(!page.exists() && count_charts() == 1);

    // Every result of this run is cached, but they are not the ones that the page shows.
    write_report(&[]);
    assert!(project.write("b.txt", "one two six seven\n").run(&[]).list_executed_ids().is_empty());
    assert!(!page.exists());
}

#[test]
fn a_result_narrowed_by_only_never_takes_the_full_one_s_name() {
    let project = run_scoring();
    let read_link = |name: &str| project.path("results/experiment").join(name).read_link().ok();
    let full = ["table", "copy"].map(read_link);
    let only = ["--only", "system=a"];
    assert_eq!(project.run(&only).list_executed_ids(), ["copy", "table"]);
    assert_eq!(["table", "copy"].map(read_link), full);
    for (name, full) in ["table~only@system=a", "copy~only@system=a"].iter().zip(&full) {
        assert!(read_link(name).is_some() && read_link(name) != *full);
    }
    project.run(&[&only[..], &["--force", "output"]].concat());
    assert_eq!(["table", "copy"].map(read_link), full);

    project.write("a.txt", "one two three nine\n").run(&only);
    assert_eq!(["table", "copy"].map(read_link), [None, None]);
    project.run(&[]);
    assert!(read_link("table").is_some() && read_link("table~only@system=a").is_none());
}
