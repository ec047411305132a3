//! Errors in a spec: each is rejected before any work, with its location and a suggestion.
//! So is a spec that exceeds a stated limit.

use itertools::Itertools;

use crate::project::Project;

/// A valid spec of six lines, to which a test adds line 7.
const VALID_SPEC: &str = "vars: {dropout: 0.1, bundle: {dropuot: 0.3}}
stages:
  first: {kind: command, pass_env: [PROJECT], run: 'touch \"$PROJECT/ran\"'}
  pairs: {kind: read, source: a.txt, target: a.txt}
  vocab: {kind: vocab, inputs: pairs}
  # A stage with an error:
";

fn create_project(extra_lines: &str) -> Project {
    let project = Project::with_spec(&format!("{VALID_SPEC}{extra_lines}\n"));
    project.write("a.txt", "a\n");
    project
}

fn create_training_project(fields: &str) -> Project {
    create_project(&format!("  model: {{kind: train, input: pairs, vocab: vocab, {fields}}}"))
}

#[test]
fn an_error_shows_the_line_and_points_at_the_text() {
    let expected = "error: `train` has no parameter `dropuot`
 --> experiment.yaml:7:52
  |
7 |   model: {kind: train, input: pairs, vocab: vocab, dropuot: 0.3}
  |                                                    ^
help: did you mean `dropout`?
";
    assert_eq!(
        create_training_project("dropuot: 0.3").try_run(&[]).assert_exit_code(2).stderr,
        expected
    );
}

#[test]
fn the_caret_is_aligned_after_wide_characters() {
    let stderr = create_project("  数据: {kind: dedupe}").try_run(&[]).assert_exit_code(2).stderr;
    assert!(stderr.contains("7 |   数据: {kind: dedupe}\n  |                ^\n"), "{stderr}");
}

#[test]
fn a_misspelt_name_is_found_in_a_var_an_axis_an_include_or_set() {
    create_training_project("dropout: '${bundle.dropout}'")
        .assert_spec_rejected(&[], &["experiment.yaml:7", "experiment.yaml:1", "`dropuot`"]);
    create_training_project("dropout: '${dropuot}'")
        .assert_spec_rejected(&[], &["experiment.yaml:7", "did you mean `dropout`?"]);
    create_training_project("dropout: '${dropout}'").assert_spec_rejected(
        &["--set", "dropuot=0.3"],
        &["--set dropuot=0.3", "did you mean `dropout`?"],
    );
    create_training_project("dropout: '${dropout}'}\ngrid: {dropuot: [0.1, 0.3]")
        .assert_spec_rejected(&[], &["experiment.yaml:8", "did you mean `dropout`?"]);
    create_training_project("arch: '${size}'}\ngrid: {size: {a: tiny, b: {dimm: 8}}")
        .assert_spec_rejected(
            &[],
            &["no parameter `dimm`", "experiment.yaml:8", "used here", "`dim`?"],
        );
    let including = create_training_project("dropout: '${dropout}'");
    including.write("top.yaml", "include: [experiment.yaml]\nvars: {dropuot: 0.3}");
    including
        .torna(&["run", "top.yaml"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["top.yaml:2", "did you mean `dropout`?"]);
}

#[test]
fn values_of_the_wrong_type_or_out_of_range_are_rejected() {
    create_training_project("dropout: 2").assert_spec_rejected(
        &[],
        &["`dropout` must be a number (at least 0 and below 1), but is `2`", "experiment.yaml:7"],
    );
    create_training_project("dropout: '${dropout}'")
        .assert_spec_rejected(&["--set", "dropout=2"], &["--set dropout=2", "experiment.yaml:7"]);
    create_training_project("steps: 1.5").assert_spec_rejected(&[], &["a whole number"]);
    create_training_project("steps: -1").assert_spec_rejected(&[], &["a whole number"]);
    create_training_project("lr: .nan").assert_spec_rejected(&[], &["`lr` must be a number"]);
    create_training_project("reverse: yes").assert_spec_rejected(&[], &["true or false"]);
    create_training_project("arch: smal").assert_spec_rejected(&[], &["did you mean `small`?"]);
    create_training_project(
        "arch: {dim: 30, heads: 4, ffn: 8, encoder_layers: 1, decoder_layers: 1}",
    )
    .assert_spec_rejected(&[], &["heads", "experiment.yaml:7"]);
    create_training_project("resources: {memory: lots}")
        .assert_spec_rejected(&[], &["`lots` is not a size", "experiment.yaml:7"]);
    create_training_project("resources: {thread: 2}")
        .assert_spec_rejected(&[], &["did you mean `threads`?"]);
}

#[test]
fn an_invalid_reference_is_rejected_at_its_location() {
    let assert_rejected = |stage: &str, texts: &[&str]| {
        create_project(stage).assert_spec_rejected(&[], &[texts, &["experiment.yaml:7"]].concat())
    };
    assert_rejected(
        "  d: {kind: dedup, input: piars}",
        &["no stage `piars`", "did you mean `pairs`?"],
    );
    assert_rejected(
        "  d: {kind: dedup, input: pairs.sorce}",
        &["no part `sorce`", "did you mean `source`?"],
    );
    assert_rejected("  d: {kind: dedup, input: data/a.txt}", &["not a path"]);
    assert_rejected("  d: {kind: dedup}", &["needs `input`"]);
    assert_rejected("  d: {kind: dedupe, input: pairs}", &["did you mean `dedup`?"]);
    assert_rejected("  d: {knd: dedup, input: pairs}", &["did you mean `kind`?"]);
    assert_rejected(
        "  t: {kind: translate, model: pairs.source, input: pairs.source}",
        &["takes a translation model, but `pairs.source` is a text"],
    );
    assert_rejected(
        "  p: {kind: pair, source: pairs, target: pairs.target}",
        &["did you mean `pairs.source` or `pairs.target`?"],
    );
    assert_rejected("  d: {kind: dedup, input: pairs@seed=1}", &["no axis `seed`"]);
    assert_rejected(
        "  d: {kind: dedup, input: pairs@seed=*}\ngrid: {seed: [1]}",
        &["takes one result"],
    );
    assert_rejected(
        "  c: {kind: concat, inputs: pairs@seed=*}\ngrid: {seed: [1]}",
        &["does not vary with `seed`"],
    );
    assert_rejected("  d: {kind: dedup, input: d}", &["cycle: d -> d"]);
    assert_rejected(
        "  pairs: {kind: dedup, input: vocab}",
        &["`pairs` is defined twice", "experiment.yaml:4"],
    );
    create_project("  a: {kind: dedup, input: b}\n  b: {kind: dedup, input: a}")
        .assert_spec_rejected(&[], &["cycle: b -> a -> b", "experiment.yaml:8"]);
}

#[test]
fn rows_chosen_by_different_stages_are_not_aligned() {
    let selects = "  a: {kind: select, input: pairs, size: 1}\n  b: {kind: select, input: pairs, size: 1, pick: random}\n";
    create_project(&format!("{selects}  p: {{kind: pair, source: a.source, target: b.target}}"))
        .assert_spec_rejected(&[], &["not aligned", "`a`", "`b`", "experiment.yaml:9"]);
    create_project(&format!("{selects}  p: {{kind: pair, source: a.target, target: a.source}}"))
        .run(&["p"]);
}

#[test]
fn missing_dependencies_are_reported_before_any_stage_starts() {
    let project = create_project(
        "  last: {kind: read, text: missing.txt}\n  also: {kind: apertium, input: last, modes: [no-such-mode]}",
    );
    project.assert_spec_rejected(&[], &["missing.txt", "experiment.yaml:7", "experiment.yaml:8"]);
    assert!(!project.path("ran").exists());
}

#[test]
fn yaml_errors_say_what_to_do() {
    create_training_project("dropout: ${dropout}")
        .assert_spec_rejected(&[], &["experiment.yaml:7", "in quotes"]);
    create_project("  c: {kind: concat, inputs: [${dropout}]}")
        .assert_spec_rejected(&[], &["experiment.yaml:7", "in quotes"]);
    create_project("  d:\n\tkind: dedup").assert_spec_rejected(&[], &["experiment.yaml:8", "tabs"]);
    create_project("target: [pairs]").assert_spec_rejected(&[], &["did you mean `targets`?"]);
    Project::new().assert_spec_rejected(&[], &["cannot read experiment.yaml"]);
    Project::with_spec("").assert_spec_rejected(&[], &["no stages"]);
}

#[test]
fn includes_are_checked() {
    create_project("include: [gone.yaml]")
        .assert_spec_rejected(&[], &["cannot read gone.yaml", "experiment.yaml:7"]);
    create_project("include: [b.yaml]")
        .write("b.yaml", "include: [experiment.yaml]")
        .assert_spec_rejected(&[], &["cycle", "b.yaml:1"]);
    create_project("include: [b.yaml]")
        .write("b.yaml", "stages: {pairs: {kind: file, path: x}}")
        .assert_spec_rejected(&[], &["defined twice", "b.yaml:1", "experiment.yaml:4"]);
}

#[test]
fn specs_past_a_limit_are_rejected() {
    let axes = (0..12).map(|axis| format!("a{axis}: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]")).join(", ");
    let uses = (0..12).map(|axis| format!("${{a{axis}}}")).join("");
    create_project(&format!("  f: {{kind: file, path: '{uses}'}}\ngrid: {{{axes}}}"))
        .assert_spec_rejected(&[], &["limit of 100000 stage instances"]);

    let deep = create_project("include: [0.yaml]");
    (0..40).for_each(|depth| {
        _ = deep.write(&format!("{depth}.yaml"), format!("include: [{}.yaml]", depth + 1))
    });
    deep.assert_spec_rejected(&[], &["more than 32 deep"]);

    let create_project_with_vars = |format_level: &dyn Fn(usize) -> String| {
        Project::with_spec(&format!(
            "vars:\n  v0: &v0 ''\n{}stages: {{f: {{kind: file, path: '${{v30}}'}}}}",
            (1..=30).map(format_level).join("")
        ))
    };
    create_project_with_vars(&|n| format!("  v{n}: &v{n} [*v{0}, *v{0}, *v{0}]\n", n - 1))
        .assert_spec_rejected(&[], &["aliases", "limit"]);
    create_project_with_vars(&|n| format!("  v{n}: ${{v{0}}}${{v{0}}}\n", n - 1))
        .assert_spec_rejected(&[], &["limit"]);
    Project::with_spec(&format!("vars: {}", "[".repeat(100_000)))
        .assert_spec_rejected(&[], &["limit"]);
}

#[test]
fn a_chain_of_5000_stages_runs() {
    let chain =
        (1..5000).rev().map(|n| format!("  s{n}: {{kind: dedup, input: s{}}}\n", n - 1)).join("");
    let project = create_project(&format!("{chain}  s0: {{kind: dedup, input: pairs}}"));
    assert_eq!(project.run(&["s4999"]).list_executed_ids(), ["pairs", "s0"]);
}
