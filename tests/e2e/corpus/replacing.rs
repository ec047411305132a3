//! The `replace` stage.

use super::fixture::CorpusProject;

fn create_replace_project(pairs: &[(&str, &str)], rules: &str) -> CorpusProject {
    CorpusProject::new(pairs, &[&format!("out: {{kind: replace, input: raw, rules: [{rules}]}}")])
}

#[test]
fn rules_apply_in_order_to_one_side() {
    let rules = r"{find: '\bqu([aá])', with: 'cu\1'}, {find: cuan, with: ''}";
    let corpus = create_replace_project(
        &[("quan", "quan qual aqua"), ("", "qua\u{301}l"), ("b", "e\u{301}")],
        rules,
    );
    let metrics = corpus.assert_output(&[("quan", " cual aqua"), ("", "cuál"), ("b", "e\u{301}")]);
    assert_eq!(metrics["changed"], 2);
    corpus.edit("input: raw,", "input: raw, side: source,");
    corpus.assert_output(&[("", "quan qual aqua"), ("", "qua\u{301}l"), ("b", "e\u{301}")]);
}

#[test]
fn a_replacement_is_text_apart_from_its_groups() {
    create_replace_project(&[("s", "5 USD")], r"{find: '(\d) USD', with: '$1 \1st \\1 \n'}")
        .assert_output(&[("s", r"$1 5st \1 \n")]);
}

#[test]
fn an_invalid_rule_is_rejected_before_any_work() {
    for (rule, message) in [
        ("{find: '(a', with: b}", "unclosed group"),
        (r"{find: '(a)', with: '\2'}", "has no group 2"),
        (r#"{find: a, with: "b\nc"}"#, "would break the line"),
    ] {
        create_replace_project(&[("a", "a")], rule).assert_spec_rejected(&[], &[message]);
    }
}
