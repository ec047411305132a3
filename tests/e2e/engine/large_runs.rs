//! Large runs: memory limits, long gathers, many files, equal files, large logs and wide tables.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Stdio;

use itertools::Itertools;

use super::gc::run_gc;
use crate::project::{Project, SPEC, create_gated_command};

#[test]
fn stages_take_turns_when_their_memory_exceeds_the_total() {
    // `mkdir` fails if another instance is running.
    let project = Project::with_spec(
        r#"
vars: {memory: 1000T}
grid: {n: [1, 2, 3]}
stages:
  job: {kind: command, env: {n: "${n}"}, pass_env: [PROJECT], resources: {memory: "${memory}"}, run: 'mkdir "$PROJECT/busy"; sleep 0.2; rmdir "$PROJECT/busy"'}
"#,
    );
    assert_eq!(project.run(&["--threads", "3"]).list_executed_ids().len(), 3);
    project.run(&["--threads", "3", "--force", "job", "--set", "memory=2M", "--memory", "3M"]);

    let [a, b] = ["a", "b"].map(|name| create_gated_command(name, r#"touch "$out""#));
    project.write(SPEC, format!("stages:\n  a: {{resources: {{memory: 1M}}, {a}}}\n  b: {{resources: {{memory: 2M}}, {b}}}"));
    let mut run = project.start_run(&["--threads", "2"]);
    run.wait_until("both start", || {
        project.path("a.started").exists() && project.path("b.started").exists()
    });
    project.write("a.go", "").write("b.go", "");
    run.wait().assert_exit_code(0);
}

#[test]
fn a_command_takes_a_gather_and_a_value_beyond_the_environments_limit() {
    // The 1,300 instances have three distinct keys, so few of them run.
    let project = Project::with_spec(&format!(
        r#"
grid: {{n: [1, 2, 3], copy: {{{copies}}}}}
stages:
  one: {{kind: command, env: {{n: "${{n}}", zero: "${{copy}}"}}, outputs: [out], run: 'echo $n > "$out"'}}
  all:
    kind: command
    inputs: {{files: one.out@n=*@copy=*}}
    env: {{text: "{text}\n"}}
    outputs: [out]
    run: |
      printenv files | while read -r file; do read -r n < "$file"; echo "$n ${{file##*/}}"; done | uniq -c | xargs > "$out"
      echo "${{#text}} $LINENO" >> "$out"
"#,
        copies = (0..434).map(|index| format!("c{index}: 0")).join(", "),
        text = "x".repeat(200_000)
    ));
    project.run(&[]);
    assert_eq!(
        project.read("results/experiment/all/out"),
        "434 1 out 434 2 out 434 3 out\n200001 2\n"
    );
}

#[test]
fn a_result_of_many_files_is_stored_whole() {
    let project = Project::with_spec(
        r#"stages: {many: {kind: command, outputs: [out], run: 'mkdir "$out"; cd "$out"; for n in {1..2000}; do echo $n > $n; done'}}"#,
    );
    project.run(&[]);
    let directory = project.get_result_path("many.out");
    assert_eq!(
        (directory.read_dir().unwrap().count(), project.read(directory.join("1234"))),
        (2000, "1234\n".into())
    );
    assert!(directory.join("2000").metadata().unwrap().permissions().readonly());
    project.torna(&["cache", "verify"]).assert_exit_code(0);
}

#[test]
fn equal_files_are_stored_once_and_never_linked_to_a_damaged_one() {
    let project = Project::with_spec(
        "
vars: {limit: 50}
stages:
  raw: {kind: read, text: corpus.txt}
  unique: {kind: dedup, input: raw}
  short: {kind: select, input: unique, max_words: '${limit}'}
",
    );
    let corpus: String = (0..10_000).map(|index| format!("this is line {index}\n")).collect();
    project.write("corpus.txt", &corpus).run(&[]);
    let get_inode = |reference| project.get_result_path(reference).metadata().unwrap().ino();
    assert_eq!(["unique", "short"].map(get_inode), [get_inode("raw"); 2]);
    assert_eq!(project.run(&[]).list_ids("cached").len(), 3);
    let sizes = project.torna(&["cache", "size"]).assert_exit_code(0).stdout;
    let total_kib: f64 =
        sizes.lines().last().unwrap().split_whitespace().nth(3).unwrap().parse().unwrap();
    assert!((174.0..200.0).contains(&total_kib), "{sizes}");

    // Removing one of the entries leaves the others whole.
    project.run(&["--set", "limit=60"]);
    assert!(run_gc(&project, &["--max-size", "1K"]).starts_with("removed 1 result"));
    project.torna(&["cache", "verify"]).assert_exit_code(0);

    let path = project.get_result_path("raw");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    fs::write(&path, corpus.replace("line", "LINE")).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o444)).unwrap();
    project.run(&[]);
    assert!(
        ["raw", "unique", "short"].iter().all(|reference| project.read_result(reference) == corpus)
    );
}

#[test]
#[cfg(target_os = "linux")]
fn logs_streams_a_log_that_is_larger_than_its_memory() {
    let project = Project::with_spec("stages: {job: {kind: command, run: 'echo first'}}");
    let key = project.run(&[]).stage("job")["key"].as_str().unwrap().to_owned();
    // A sparse file takes no disk space.
    let log =
        fs::File::options().write(true).open(project.path(format!(".torna/v1/store/{key}/log")));
    log.unwrap().set_len(1 << 30).unwrap();
    let mut child = project.command(&["logs", SPEC]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let peak_kib: u64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    drop(stdout);
    assert!(child.wait().unwrap().success());
    assert!(line == "first\n" && peak_kib < 256 << 10, "{line:?}, {peak_kib} KiB");
}

#[test]
fn a_wide_table_is_split_to_fit_the_terminal() {
    let mut project = Project::with_spec(
        "
stages:
  dev: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  table:
    kind: compare
    systems: {the untranslated source: dev.source, 参照訳: dev.target}
    reference: dev.target
    randomisation_trials: 100
",
    );
    let wide = project.add_sample().torna(&["run", SPEC]).assert_exit_code(0).stdout;
    project.env("COLUMNS", "80");
    let narrow = project.torna(&["run", SPEC]).assert_exit_code(0).stdout;
    let get_width = |text: &str| text.lines().map(console::measure_text_width).max().unwrap();
    assert!(get_width(&wide) > 80 && get_width(&narrow) <= 80, "{narrow}");
    for label in ["the untranslated source", "参照訳"] {
        let list_cells = |text: &str| {
            let rows = text.lines().filter_map(|line| line.strip_prefix(label));
            rows.flat_map(str::split_whitespace).map(String::from).collect_vec()
        };
        assert_eq!(list_cells(&narrow), list_cells(&wide), "{narrow}");
    }
}
