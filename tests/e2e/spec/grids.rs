//! What a spec means: vars, includes, `--set`, axes, pins, gathers and `--only`.
//! Each script writes the values that it was given, so the results show what the engine chose.

use crate::project::{Project, SPEC};

/// A stage that writes `value`.
fn build_echo_stage(value: &str) -> String {
    format!(
        r#"{{kind: command, env: {{v: "{value}"}}, outputs: [out], run: 'echo "$v" > "$out"'}}"#
    )
}

/// A stage that joins what `reference` gives.
fn build_join_stage(reference: &str) -> String {
    format!(
        r#"{{kind: command, inputs: {{all: "{reference}"}}, outputs: [out], run: 'while read -r f; do cat "$f"; done <<< "$all" | xargs > "$out"'}}"#
    )
}

fn read_result(project: &Project, id: &str) -> String {
    project.read(format!("results/experiment/{id}/out")).trim_end().into()
}

#[test]
fn a_stage_has_the_axes_that_it_or_its_ancestors_use() {
    let stages = [
        ("fixed", build_echo_stage("x")),
        ("both", build_echo_stage("${bt.n}-${seed}")),
        ("below", build_join_stage("both.out")),
        ("pinned", build_join_stage("both.out@bt=long")),
        ("all", build_join_stage("both.out@seed=*@bt=*")),
    ];
    let stages: String =
        stages.iter().map(|(name, stage)| format!("  {name}: {stage}\n")).collect();
    let project = Project::with_spec(&format!(
        "grid:\n  seed: [1, 2]\n  bt: {{none: {{n: 0}}, long: {{n: 9}}}}\nstages:\n{stages}"
    ));
    let ids: Vec<_> = project
        .run(&[])
        .stages()
        .iter()
        .map(|stage| stage["id"].as_str().unwrap().to_owned())
        .collect();
    let count_instances = |name: &str| ids.iter().filter(|id| id.starts_with(name)).count();
    assert_eq!(
        [
            count_instances("fixed"),
            count_instances("both"),
            count_instances("below"),
            count_instances("pinned"),
            count_instances("all")
        ],
        [1, 4, 4, 2, 1]
    );
    assert_eq!(read_result(&project, "below@seed=2@bt=none"), "0-2");
    assert_eq!(read_result(&project, "pinned@seed=1"), "9-1");
    assert_eq!(read_result(&project, "all"), "0-1 9-1 0-2 9-2");
    assert_eq!(project.read_result("both.out@bt=long@seed=2"), "9-2\n");
    assert_eq!(project.torna(&["path", SPEC, "pinned@seed=*"]).stdout.lines().count(), 2);
    project
        .torna(&["path", SPEC, "pinned"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["@seed=1"]);
}

#[test]
fn lookups_nest_keep_their_type_and_choose_between_stages() {
    let project = Project::with_spec(&format!(
        r#"
vars:
  scale: cpu
  scales: {{cpu: {{env: {{v: "small-${{filter}}"}}}}, paper: {{env: {{v: big}}}}}}
  sources: {{on: filtered.out, off: raw.out}}
grid: {{filter: [on, off]}}
stages:
  raw: {}
  filtered: {}
  chosen: {}
  sized: {{kind: command, env: "${{scales.${{scale}}.env}}", outputs: [out], run: 'echo "$v" > "$out"'}}
"#,
        build_echo_stage("raw"),
        build_echo_stage("filtered"),
        build_join_stage("${sources.${filter}}")
    ));
    project.run(&[]);
    assert_eq!(
        [
            read_result(&project, "chosen@filter=on"),
            read_result(&project, "chosen@filter=off"),
            read_result(&project, "sized@filter=off")
        ],
        ["filtered", "raw", "small-off"]
    );
    assert_eq!(project.run(&["sized", "--set", "scale=paper"]).list_executed_ids(), ["sized"]);
    assert_eq!(
        project.run(&["chosen@filter=off"]).list_ids("cached"),
        ["chosen@filter=off", "raw"]
    );
}

#[test]
fn an_including_file_overrides_and_set_overrides_both() {
    let project = Project::with_spec(
        "include: [lib/left.yaml, lib/right.yaml]\nvars: {a: top}\ngrid: {b: [1, 2]}",
    );
    project
        .write("lib/left.yaml", "include: base.yaml")
        .write("lib/right.yaml", "include: [../lib/base.yaml]");
    project.write(
        "lib/base.yaml",
        format!(
            "vars: {{a: base, b: 0, c: {{d: 5}}}}\nstages:\n  s: {}",
            build_echo_stage("${a} ${b} ${c.d}")
        ),
    );
    assert_eq!(project.run(&[]).list_executed_ids(), ["s@b=1", "s@b=2"]);
    assert_eq!(read_result(&project, "s@b=2"), "top 2 5");
    assert_eq!(
        project.run(&["--set", "a=007", "--set", "b=[3, 4]", "--set", "c.d=6"]).list_executed_ids(),
        ["s@b=3", "s@b=4"]
    );
    assert_eq!(read_result(&project, "s@b=3"), "007 3 6");
    project
        .try_run(&["--set", "c.d=many"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["must be a number", "lib/base.yaml:1"]);
}

#[test]
fn set_picks_among_named_settings() {
    let project = Project::with_spec(&format!(
        "grid:\n  bt: {{none: {{n: 0}}, long: {{n: 9}}}}\nstages:\n  s: {}",
        build_echo_stage("${bt}:${bt.n}")
    ));
    assert_eq!(
        project.run(&["--set", "bt=long", "--set", "bt.long.n=8"]).list_executed_ids(),
        ["s@bt=long"]
    );
    assert_eq!(read_result(&project, "s@bt=long"), "long:8");
}

#[test]
fn a_path_is_relative_to_where_its_first_segment_was_written() {
    let project = Project::new();
    project.write("specs/top.yaml", "include: [lib/base.yaml]\nvars: {data: here}");
    project.write("specs/lib/base.yaml", "vars: {data: none}\nstages:\n  own: {kind: file, path: x}\n  var: {kind: file, path: '${data}/x'}");
    project.write("specs/lib/x", "lib").write("specs/here/x", "top").write("here/x", "current");
    project.torna(&["run", "specs/top.yaml"]).assert_exit_code(0);
    assert_eq!([project.read("results/top/own"), project.read("results/top/var")], ["lib", "top"]);
    project.torna(&["run", "specs/top.yaml", "--set", "data=here"]).assert_exit_code(0);
    assert_eq!(project.read("results/top/var"), "current");
}

#[test]
fn data_comes_from_a_stage_unless_it_is_set() {
    let project = Project::with_spec(
        r#"
vars: {data: .}
stages:
  fetched: {kind: command, outputs: [mono], run: 'echo fetched > "$mono"'}
  text: {kind: read, from: fetched, text: "${data}/mono"}
"#,
    );
    assert_eq!(
        project.write("mine/mono", "mine\n").run(&["--set", "data=mine"]).list_executed_ids(),
        ["text"]
    );
    assert_eq!(project.read("results/experiment/text"), "mine\n");
    assert_eq!(project.run(&[]).list_executed_ids(), ["fetched", "text"]);
    assert_eq!(project.read("results/experiment/text"), "fetched\n");

    project.write("mine/other/mono", "other\n");
    for (vars, settings, expected) in [
        ("{data: .}", &[][..], "fetched\n"),
        ("{data: other}", &[], "other\n"),
        ("{name: other, data: '${name}'}", &[], "other\n"),
        ("{data: other}", &["--set", "data=mine"], "mine\n"),
    ] {
        project.write("mine/top.yaml", format!("include: [../experiment.yaml]\nvars: {vars}"));
        project.torna(&[&["run", "mine/top.yaml"], settings].concat()).assert_exit_code(0);
        assert_eq!(project.read("results/top/text"), expected, "{vars}");
    }
}

#[test]
fn a_var_with_no_value_must_be_set() {
    let project =
        Project::with_spec("vars:\n  data:\nstages:\n  f: {kind: file, path: '${data}/x'}");
    project.assert_spec_rejected(&[], &["experiment.yaml:2", "--set"]);
    assert_eq!(project.write("d/x", "").run(&["--set", "data=d"]).list_executed_ids(), ["f"]);
}

#[test]
fn only_narrows_targets_and_tables_but_no_other_gather() {
    let project = Project::with_spec(&format!(
        "grid: {{lang: [arg, ast, arn]}}\nstages:\n  text: {}\n  shared: {}\n  table: {{kind: compare, systems: text.out@lang=*, reference: shared.out}}",
        build_echo_stage("${lang}"),
        build_join_stage("text.out@lang=*")
    ));
    assert_eq!(
        project.plan(&["text", "--only", "lang=ast"]).list_ids("will_run"),
        ["text@lang=ast"]
    );
    let table = project
        .torna(&["run", SPEC, "--only", "lang=arg", "--only", "lang=arn"])
        .assert_exit_code(0)
        .stdout;
    assert!(table.contains("arn") && !table.contains("ast"), "{table}");
    assert_eq!(read_result(&project, "shared"), "arg ast arn");
    project
        .try_run(&["--only", "lang=arr"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["no value `arr`", "did you mean"]);
}

#[test]
fn one_at_a_time_runs_the_baseline_and_each_single_change_for_every_seed() {
    let project = Project::with_spec(&format!(
        "grid_mode: one_at_a_time\ngrid: {{a: [0, 1, 2], b: [0, 1], seed: [7, 8]}}\nstages:\n  s: {}\n  all: {}\n  both: {}",
        build_echo_stage("${a}${b}${seed}"),
        build_join_stage("s.out@a=*@b=*@seed=7"),
        build_join_stage("s.out@a=2@b=1@seed=8")
    ));
    assert_eq!(project.run(&["s"]).list_executed_ids().len(), 8);
    assert_eq!(project.run(&[]).list_executed_ids(), ["all", "both", "s@a=2@b=1@seed=8"]);
    assert_eq!(
        [read_result(&project, "all"), read_result(&project, "both")],
        ["007 017 107 207", "218"]
    );
}

#[test]
fn names_in_any_script_are_accepted_and_listed_in_aligned_columns() {
    let stage = build_echo_stage("${ภาษาท้องถิ่น}");
    let project = Project::with_spec(&format!(
        "vars: {{ภาษาท้องถิ่น: x}}\nstages:\n  हिन्दी: {stage}\n  数据: {stage}\n  data: {stage}"
    ));
    project.run(&[]);
    assert_eq!(read_result(&project, "हिन्दी"), "x");
    let table = project.torna(&["status", SPEC, "数据", "data"]).assert_exit_code(0).stdout;
    // Both names are four columns wide.
    let duration_offsets =
        table.lines().map(|line| line.replace("数据", "data").find(char::is_numeric));
    assert_eq!(duration_offsets.collect::<Vec<_>>(), [Some("cached  data  ".len()); 2], "{table}");
    project.edit("  data:", "  a/b:").try_run(&[]).assert_exit_code(2);
}

#[test]
fn norwegian_is_not_false() {
    let project = Project::with_spec(&format!(
        "vars: {{home: no}}\ngrid: {{lang: [no, nn]}}\nstages:\n  s: {}",
        build_echo_stage("${home} ${lang}")
    ));
    assert_eq!(project.run(&[]).list_executed_ids(), ["s@lang=nn", "s@lang=no"]);
    assert_eq!(read_result(&project, "s@lang=no"), "no no");
}

#[test]
fn anchors_and_merge_keys_share_settings() {
    let project = Project::with_spec(&format!(
        "stages:\n  a: &base {}\n  b: {{<<: *base, env: {{v: other}}}}",
        build_echo_stage("first")
    ));
    project.run(&[]);
    assert_eq!([read_result(&project, "a"), read_result(&project, "b")], ["first", "other"]);
}

#[test]
fn a_spec_saved_on_windows_has_the_same_keys() {
    let spec = "# é\nstages:\n  s:\n    kind: command\n    outputs: [out]\n    run: |\n      echo é \\\n        > \"$out\"\n      true\n";
    let project = Project::with_spec(spec);
    project.run(&[]);
    let windows = format!("\u{feff}{}", spec.replace('\n', "\r\n"));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for saved in [windows.as_bytes().to_vec(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(project.write(SPEC, saved).run(&[]).list_ids("cached"), ["s"]);
    }
    project
        .write(SPEC, b"stages:\n  # caf\xe9\n")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["not UTF-8", "experiment.yaml:2"]);
}
