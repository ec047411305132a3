//! Parameters with a value for each input, which are `concat`'s `tags` and `weights`.

use crate::project::{Project, SPEC};

const LISTS: &str = "tags: ['', <arg>, <oci>], weights: [1, 2, 1]";
const MAPPINGS: &str = "tags: {oci: <oci>, arg: <arg>, ast: <ast>, real: ''}, weights: {arg: 2, oci: 1, ast: 0, real: 1}";

fn create_project(fields: &str) -> Project {
    let project = Project::with_spec(&format!(
        "
grid: {{lang: [arg, oci]}}
stages:
  real: {{kind: read, text: real.txt}}
  clean: {{kind: read, text: '${{lang}}.txt'}}
  mixed: {{kind: concat, inputs: [real, clean@lang=*], {fields}}}
"
    ));
    for name in ["real", "arg", "oci", "ast"] {
        project.write(&format!("{name}.txt"), name);
    }
    project
}

#[test]
fn each_input_keeps_its_tag_and_weight_whatever_the_order_of_the_axis() {
    let project = create_project(LISTS);
    project.write("top.yaml", "include: [experiment.yaml]\ngrid: {lang: [oci, arg]}");
    let reordered = "real\n<oci> oci\n<arg> arg\n<arg> arg\n";
    for is_mapping in [false, true] {
        for (values, expected) in [
            ("lang=arg,oci", "real\n<arg> arg\n<arg> arg\n<oci> oci\n"),
            ("lang=oci,arg", reordered),
            ("lang=oci", "real\n<oci> oci\n"),
        ] {
            let run = project.run(&["--set", values]);
            assert_eq!(project.read("results/experiment/mixed"), expected);
            assert_eq!(
                run.stage("mixed")["status"] == "cached",
                is_mapping,
                "both forms have one key"
            );
        }
        project.torna(&["run", "top.yaml"]).assert_exit_code(0);
        assert_eq!(project.read("results/top/mixed"), reordered);
        project.write(SPEC, project.read(SPEC).replace(LISTS, MAPPINGS));
    }
    project.run(&["--set", "lang=ast,oci"]);
    assert_eq!(project.read("results/experiment/mixed"), "real\n<oci> oci\n");
}

#[test]
fn an_input_without_a_value_and_an_unusable_tag_are_rejected() {
    for (fields, values, messages) in [
        (LISTS, "lang=arg,ast", &["`clean@lang=ast`", "{arg: ..., ast: ...}"][..]),
        ("tags: [a, b]", "lang=oci", &["has 3 inputs, but `tags` lists 2"]),
        (
            "tags: {real: '', arg: a, ocl: b}",
            "lang=arg,oci",
            &["`clean@lang=oci`", "add the key `oci`"],
        ),
        ("weights: {real: 1, arg: -1}", "lang=arg", &["at least 0"]),
        (r#"tags: [a, "b\nc", d]"#, "lang=arg,oci", &["line break"]),
    ] {
        create_project(fields)
            .assert_spec_rejected(&["--set", values], &[messages, &["experiment.yaml:6"]].concat());
    }
}

#[test]
fn a_mapping_tells_inputs_of_several_axes_apart_by_id() {
    let project = Project::with_spec(
        "
grid: {lang: [arg, oci], domain: [news, law]}
stages:
  clean: {kind: command, env: {text: '${lang}-${domain}'}, outputs: [out], run: 'echo $text > \"$out\"'}
  mixed:
    kind: concat
    inputs: clean.out@lang=*@domain=*
    tags: [1, 2, 3, 4]
    weights: {arg: 1, oci: 1, law: 0}
",
    );
    project.assert_spec_rejected(&[], &["both `arg` and `law`"]);
    project.edit("law: 0", "clean@lang=arg@domain=law: 0").run(&["--set", "domain=law,news"]);
    assert_eq!(project.read("results/experiment/mixed"), "1 arg-news\n4 oci-law\n3 oci-news\n");
}
