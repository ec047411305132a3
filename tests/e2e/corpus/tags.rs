//! Corpus stages apply their rules to a line without its tag, and pass the tag on.

use super::fixture::CorpusProject;

const PAIRS: [(&str, &str); 3] =
    [("one two three", "uno dos tres"), ("a test line", "una prueba"), ("four", "cuatro")];

#[test]
fn every_stage_ignores_a_tag_that_concat_wrote() {
    let stages = [
        "tagged: {kind: concat, inputs: raw, tags: '[[from the web]]'}",
        "paired: {kind: pair, source: tagged.source, target: raw.target}",
        "respelt: {kind: replace, input: paired, side: source, rules: [{find: '^o|web', with: O}]}",
        "test: {kind: read, text: test}",
        "unique: {kind: dedup, input: respelt, against: test}",
        "plausible: {kind: ratio_filter, input: unique, max_tokens: 3}",
        "quiet: {kind: noise_filter, input: plausible}",
        "short: {kind: select, input: quiet, max_words: 3}",
        "joined: {kind: join, input: short, max_words: 4}",
        "phrases: {kind: cut, input: joined.source, min_words: 3, max_words: 3}",
        "single: {kind: select, input: phrases, max_words: 1}",
    ];
    let project = CorpusProject::new(&PAIRS, &stages);
    project.write("test", "A test line.\n").run(&[]);
    project
        .assert_pairs("joined", &[("[[from the web]] One two three four", "uno dos tres cuatro")]);
    assert_eq!(
        project.read_lines("phrases"),
        ["[[from the web]] One two three", "[[from the web]] four"]
    );
    assert_eq!(project.read_lines("single"), ["[[from the web]] four"]);
}

#[test]
fn a_tagged_test_set_is_compared_without_its_tag() {
    let stages = [
        "test: {kind: read, text: test}",
        "tagged: {kind: concat, inputs: test, tags: formal}",
        "out: {kind: dedup, input: raw, against: tagged}",
    ];
    let project = CorpusProject::new(&PAIRS, &stages);
    project.write("test", "a test line\n");
    project.assert_output(&[PAIRS[0], PAIRS[2]]);
}

#[test]
fn an_undeclared_tag_is_told_from_markup() {
    let tagged = [
        ("<bt> It rains", "Llueve"),
        ("<2es> <bt> 35 cats", "35 gatos"),
        (">>spa<< Hi", "Hola"),
        ("__es__ Go", "Ve"),
        ("<medical> It hurts", "Duele"),
    ];
    let markup = [
        ("<b> It rains", "Llueve"),
        ("<br> It rains", "Llueve"),
        ("<note> It rains </note>", "Llueve"),
        ("<bt> It <i>rains</i>", "Llueve"),
        ("<name> is missing", "<nombre> falta"),
    ];
    let stages = [
        "quiet: {kind: noise_filter, input: raw}",
        "test: {kind: read, text: test}",
        "out: {kind: dedup, input: quiet, against: test}",
    ];
    let project = CorpusProject::new(&[tagged, markup].concat(), &stages);
    project.write("test", "it rains\n35 cats\nhi\nit hurts\n");
    project.assert_output(&[tagged[3]]);
    project.assert_pairs("quiet", &tagged);
}

#[test]
fn lines_with_different_tags_are_neither_joined_nor_repeats() {
    let pairs = [("<2es> a", "1"), ("<2fr> a", "2"), ("<2es> b", "3"), ("<2fr> b", "4")];
    let stages = [
        "unique: {kind: dedup, input: raw, by: source}",
        "out: {kind: join, input: unique}",
        "shuffled: {kind: join, input: unique, order: random}",
    ];
    let project = CorpusProject::new(&pairs, &stages);
    project.assert_output(&pairs);
    let shuffled = project.read_lines("shuffled.source");
    assert!(shuffled.len() == 2 && shuffled.iter().all(|line| line.len() == "<2es> a b".len()));
}
