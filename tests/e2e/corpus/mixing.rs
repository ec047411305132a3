//! The stages that choose and combine rows: `select`, `concat`, `pair`, `join` and `cut`.
//! A property test chains every corpus stage at random, and checks that the sides stay aligned.

use itertools::Itertools;
use proptest::{prelude::*, test_runner::RngSeed};

use super::fixture::{CorpusProject, make_numbered_pairs};

const PAIRS: [(&str, &str); 4] = [("a", "1 1 1"), ("b b b", "2"), ("c c", "3"), ("d d d", "4 4")];

#[test]
fn select_takes_a_bucket_and_then_a_quota_in_the_original_order() {
    for (fields, rows) in [
        ("min_words: 2, max_words: 2", &[2][..]),
        ("min_words: 2, side: target", &[0, 3]),
        ("min_words: 2, size: 2", &[1, 2]),
        ("size: 3, pick: longest", &[1, 2, 3]),
        ("size: 1, pick: longest", &[1]),
        ("min_words: 3, at_most: 9", &[1, 3]),
        ("tokens: 5", &[0, 1]),
        ("at_most_tokens: 99", &[0, 1, 2, 3]),
    ] {
        let corpus =
            CorpusProject::new(&PAIRS, &[&format!("out: {{kind: select, input: raw, {fields}}}")]);
        corpus.assert_output(&rows.iter().map(|&row| PAIRS[row]).collect_vec());
    }
}

#[test]
fn select_rejects_a_quota_that_it_cannot_meet() {
    for (fields, code, message) in [
        ("min_words: 3, size: 3", 1, "asks for 3 lines, but `raw` has only 2"),
        ("tokens: 10", 1, "at_most_tokens"),
        ("min_words: 4, at_most: 3", 1, "`min_words` dropped 4"),
        ("size: 1, tokens: 1", 2, "both say how much"),
        ("min_words: 3, max_words: 2", 2, "above `max_words`"),
    ] {
        let corpus =
            CorpusProject::new(&PAIRS, &[&format!("out: {{kind: select, input: raw, {fields}}}")]);
        corpus.try_run(&[]).assert_exit_code(code).assert_stderr_contains(&[message]);
    }
}

#[test]
fn a_random_selection_follows_its_seed_and_grows_by_adding() {
    let stages = [
        "few: {kind: select, input: raw, pick: random, size: 10}",
        "more: {kind: select, input: raw, pick: random, size: 50}",
        "other: {kind: select, input: raw, pick: random, size: 10, seed: 2}",
    ];
    let corpus = CorpusProject::new(&make_numbered_pairs(500), &stages);
    corpus.run(&[]);
    let [few, more, other] = ["few", "more", "other"].map(|stage| corpus.read_pairs(stage));
    assert!(few.len() == 10 && few.iter().all(|pair| more.contains(pair)));
    assert!(few != other && few != make_numbered_pairs(10));
}

#[test]
fn a_varied_selection_prefers_new_words_to_repeats() {
    let sources = ["the cat", "the cat!", "the the", "", "a café", "a cafe\u{301}", "猫猫猫", "猫"];
    let pairs = sources.map(|source| (source, "t"));
    let corpus =
        CorpusProject::new(&pairs, &["out: {kind: select, input: raw, pick: varied, size: 3}"]);
    corpus.assert_output(&[pairs[0], pairs[4], pairs[7]]);
    corpus.edit("size: 3", "at_most: 99");
    corpus.assert_output(&pairs);
}

#[test]
fn cut_gives_every_word_to_one_phrase_of_its_line() {
    let pairs = [("a b  c d e", "1"), (" ", "2"), ("f g", "3")];
    let corpus = CorpusProject::new(
        &pairs,
        &["out: {kind: cut, input: raw.source, min_words: 2, max_words: 2}"],
    );
    corpus.run(&[]);
    assert_eq!(corpus.read_lines("out"), ["a b", "c d", "e", "f g"]);

    let words = (0..300).join(" ");
    corpus
        .write("raw.src", format!("{words}\n\n\n"))
        .edit("min_words: 2, max_words: 2", "max_words: 3")
        .run(&[]);
    let phrases = corpus.read_lines("out");
    assert_eq!(phrases.join(" "), words);
    itertools::assert_equal(
        phrases.iter().map(|phrase| phrase.split(' ').count()).unique().sorted(),
        1..=3,
    );
    corpus
        .edit("raw.source", "raw")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["a parallel corpus"]);
}

#[test]
fn an_empty_corpus_passes_through_every_stage() {
    let stages = [
        "none: {kind: select, input: raw.target, min_words: 50, size: 0}",
        "unique: {kind: dedup, input: none}",
        "paired: {kind: pair, source: unique, target: unique}",
        "clean: {kind: ratio_filter, input: paired}",
        "longer: {kind: join, input: clean, order: random}",
        "parts: {kind: split, input: longer}",
        "out: {kind: concat, inputs: [raw, parts.train]}",
    ];
    CorpusProject::new(&PAIRS, &stages).assert_output(&PAIRS);
}

#[test]
fn concat_repeats_subsamples_and_tags() {
    let corpus = CorpusProject::new(
        &make_numbered_pairs(2),
        &[
            "out: {kind: concat, inputs: [raw, raw, raw], weights: [1.5, 0, 1], tags: ['', x, <bt>]}",
        ],
    );
    corpus.assert_output(&[
        ("s0", "t0"),
        ("s1", "t1"),
        ("s0", "t0"),
        ("<bt> s0", "t0"),
        ("<bt> s1", "t1"),
    ]);
    corpus
        .edit("1.5, 0, ", "")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["3 inputs, but `weights` lists 1"]);
    corpus.edit("weights: [1], ", "").edit("[raw, ", "[raw.source, ");
    corpus.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["is a text"]);
}

#[test]
fn pair_rejects_texts_that_are_not_aligned() {
    let stages = [
        "first: {kind: select, input: raw.source, size: 2}",
        "longest: {kind: select, input: raw.target, size: 2, pick: longest}",
        "out: {kind: pair, source: first, target: longest}",
    ];
    let corpus = CorpusProject::new(&PAIRS, &stages);
    corpus.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["not aligned"]);
    corpus
        .edit("target: longest", "target: raw.target")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["has 2 lines", "has 4 lines"]);
    corpus.edit("source: first, target: raw.target", "source: raw.target, target: raw.source");
    corpus.assert_output(&PAIRS.map(|(source, target)| (target, source)));
}

#[test]
fn join_groups_both_sides_alike() {
    let corpus = CorpusProject::new(&PAIRS, &["out: {kind: join, input: raw, min_lines: 3}"]);
    corpus.assert_output(&[("a b b b c c", "1 1 1 2 3"), ("d d d", "4 4")]);
    corpus.edit("min_lines: 3", "min_lines: 3, max_words: 5");
    corpus.assert_output(&[("a b b b", "1 1 1 2"), ("c c d d d", "3 4 4")]);
}

/// Stages that leave some rows of any corpus of `make_marked_pairs`. `IN` is the stage before.
const STEPS: [&str; 14] = [
    "{kind: select, input: IN, at_most: 12000, pick: varied}",
    "{kind: replace, input: IN, rules: [{find: '[a-z]+', with: x}]}",
    "{kind: dedup, input: IN}",
    "{kind: dedup, input: IN, by: target}",
    "{kind: ratio_filter, input: IN, max_token_chars: 12, max_tokens: 9999}",
    "{kind: noise_filter, input: IN, min_letters: 0}",
    "{kind: language_filter, input: IN, like: raw.target}",
    "{kind: select, input: IN, at_most: 9000, pick: random}",
    "{kind: select, input: IN, at_most_tokens: 50000, pick: longest, side: target}",
    "{kind: split, input: IN, valid: 0.3}",
    "{kind: concat, inputs: [IN, raw], weights: [1.3, 0.2], tags: ['', tag]}",
    "{kind: join, input: IN, min_lines: 1, max_lines: 2, order: random}",
    "{kind: pair, source: IN.source, target: IN.target}",
    "{kind: threshold, input: IN, scores: IN_scores.out, min: 2}",
];

/// Pairs whose sides carry the same number among fillers of unlike length, so that their blocks differ.
fn make_marked_pairs(fillers: &[(String, String)]) -> Vec<(String, String)> {
    let noisy = fillers.iter().map(|(source, target)| (source.as_str(), target.as_str()));
    let fillers = noisy.chain([("la casa grande de la plaza", "a casa d'a plaza")]).cycle();
    let rows = (0..20_000).zip(fillers);
    rows.map(|(row, (source, target))| {
        (format!("{source} {}", row % 15_000), format!("{} {target}", row % 15_000))
    })
    .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4, rng_seed: RngSeed::Fixed(1), max_shrink_iters: 0, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn every_corpus_stage_keeps_its_sides_aligned(
        fillers in prop::collection::vec(("[a-cé \t\r\u{301}\u{2028}\u{85}<>\"]{0,40}", "[a-z \u{b}\u{c}😀]{0,16}"), 1..9),
        steps in Just(STEPS.to_vec()).prop_shuffle(),
    ) {
        let (mut stages, mut results) = (Vec::new(), vec!["raw".to_owned()]);
        for (number, step) in steps.iter().enumerate() {
            let input = results.last().unwrap();
            if step.contains("IN_scores") {
                let run = r#"awk "{print NR % 7}" "$text" > "$out""#;
                stages.push(format!("scores: {{kind: command, inputs: {{text: {input}.source}}, outputs: [out], run: '{run}'}}"));
            }
            stages.push(format!("step{number}: {}", step.replace("IN_scores", "scores").replace("IN", input)));
            results.push(format!("step{number}{}", if step.contains("split") { ".train" } else { "" }));
        }
        let corpus = CorpusProject::new(&make_marked_pairs(&fillers), &stages.iter().map(String::as_str).collect_vec());
        corpus.run(&[]);
        let parse_numbers = |line: &str| line.split(' ').filter_map(|word| word.parse::<u32>().ok()).collect_vec();
        for result in &results {
            let pairs = corpus.read_pairs(result);
            prop_assert!(!pairs.is_empty());
            for (source, target) in pairs {
                prop_assert!(!parse_numbers(&source).is_empty() && parse_numbers(&source) == parse_numbers(&target), "{result}: {source:?}, {target:?}");
            }
        }
    }
}

#[test]
fn concat_temperature_repeats_the_smaller_inputs() {
    let stages = [
        "small: {kind: select, input: raw, size: 16}",
        "natural: {kind: concat, inputs: [raw, small], temperature: 1}",
        "square_root: {kind: concat, inputs: [raw, small], temperature: 2}",
        "weighted: {kind: concat, inputs: [raw, small], temperature: 2, weights: [1, 0.5]}",
    ];
    let run = CorpusProject::new(&make_numbered_pairs(400), &stages).run(&[]);
    // At temperature 2, the shares are 20 to 4.
    for (name, expected) in [("natural", 416), ("square_root", 480), ("weighted", 440)] {
        assert_eq!(run.stage(name)["metrics"]["kept"], expected, "{name}");
    }
}
