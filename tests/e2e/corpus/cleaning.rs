//! The stages that drop rows: what they keep, what they count, and how they fail.
//! Each test gives a corpus as pairs and the stage `out` that reads it as `raw`.

use serde_json::json;

use super::fixture::CorpusProject;
use crate::project::{Project, get_required_path};

#[test]
fn dedup_keeps_the_first_of_each_pair_as_it_was_written() {
    let distinct = [
        ("a\tb", "c"),
        ("a", "b\tc"),
        ("c", "a\tb"),
        ("e\u{301}", "x"),
        ("a", "a"),
        ("b", "b"),
        ("a ", "a"),
    ];
    let pairs = [&distinct[..], &[("é", "x"), ("a\tb", "c")]].concat();
    let metrics =
        CorpusProject::new(&pairs, &["out: {kind: dedup, input: raw}"]).assert_output(&distinct);
    assert_eq!(
        metrics,
        json!({"read": 9, "kept": 7, "dropped": 2, "dropped_repeat": 2, "dropped_overlap": 0})
    );
}

#[test]
fn dedup_drops_a_pair_that_shares_either_side_with_a_test_set() {
    let pairs = [("uno ", "1"), ("dos", "tre\u{301}s"), ("", "4"), ("cinco", "5"), ("cinco", "V")];
    let stages = [
        "test: {kind: read, text: test}",
        "out: {kind: dedup, input: raw, against: test, by: source}",
    ];
    let corpus = CorpusProject::new(&pairs, &stages);
    corpus.write("test", "uno\n\ntrés\n");
    assert_eq!(corpus.assert_output(&[("", "4"), ("cinco", "5")])["dropped_overlap"], 2);
}

#[test]
fn each_ratio_rule_keeps_its_limit_and_drops_what_is_past_it() {
    let repeat_word = |count: usize| vec!["a"; count].join(" ");
    let pad_token = |token: String| format!("{token} a a a");
    let make_pairs = |excess: usize| {
        [
            (repeat_word(140 + excess), repeat_word(100)),
            (pad_token("e\u{301}".repeat(40 + excess)), pad_token("b".repeat(30))),
            (["palabra"; 4].join(" "), vec!["c".repeat(12 + excess); 4].join(" ")),
            ("dd".into(), repeat_word(4 + excess)),
            ("e".repeat(6 + excess), "e".into()),
        ]
    };
    let kept = make_pairs(0);
    let blank = [(String::new(), String::new()), (" ".into(), "b".into())];
    let corpus = CorpusProject::new(
        &[&make_pairs(1)[..], &kept, &blank].concat(),
        &["out: {kind: ratio_filter, input: raw}"],
    );
    let metrics = corpus
        .assert_output(&kept.each_ref().map(|(source, target)| (source.as_str(), target.as_str())));
    for rule in [
        "max_tokens",
        "max_token_chars",
        "max_chars_per_token",
        "max_token_ratio",
        "max_char_ratio",
    ] {
        assert_eq!(metrics[format!("dropped_{rule}")], 1, "{rule}");
    }
    assert_eq!(metrics["dropped_min_tokens"], 2);
}

#[test]
fn filters_never_rewrite_a_line() {
    let pairs = [
        ("d'o pueblo y l'home", "en·hèr a  las 11:00 "),
        ("«sí» &amp;\u{a0}no", "a\rb\tc d"),
        ("我用了这个工具。", "Usé esta herramienta."),
    ];
    CorpusProject::new(
        &pairs,
        &["unique: {kind: dedup, input: raw}", "out: {kind: ratio_filter, input: unique}"],
    )
    .assert_output(&pairs);
}

#[test]
fn a_corpus_filtered_down_to_nothing_names_the_rule_and_costs_no_finished_work() {
    let corpus = CorpusProject::new(
        &[("a b c", "x y z")],
        &["out: {kind: ratio_filter, input: raw, max_tokens: 2}"],
    );
    corpus.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&[
        "out",
        "nothing is left",
        "`max_tokens` dropped 1",
    ]);
    assert_eq!(corpus.edit("max_tokens: 2", "max_tokens: 3").run(&[]).list_executed_ids(), ["out"]);
}

#[test]
fn threshold_keeps_its_band_and_checks_its_scores() {
    let stages = [
        "scores: {kind: file, path: scores}",
        "out: {kind: threshold, input: raw, scores: scores, min: 0.7, max: 0.96}",
    ];
    let corpus = CorpusProject::new(&[("a", "1"), ("b", "2"), ("c", "3"), ("d", "4")], &stages);
    corpus.write("scores", "0.69999\r\n0.70000\r\n9.6e-1\r\n1");
    let metrics = corpus.assert_output(&[("b", "2"), ("c", "3")]);
    assert_eq!([&metrics["dropped_min"], &metrics["dropped_max"]], [1, 1]);

    corpus
        .write("scores", "0.8\nNaN\n0.8\n0.8\n")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["line 2", "not a number"]);
    corpus
        .write("scores", "0.8\n")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["`raw` has 4", "has 1"]);
    corpus
        .edit("min: 0.7", "min: 2")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["above `max`"]);
}

#[test]
fn each_noise_rule_is_counted_and_can_be_switched_off() {
    let kept = [("Tiene 1.000 años", "It is 1,000 years old"), ("San Juan", "San Juan")];
    let noisy = [
        ("Pulsa <b>aquí</b>", "Preta aquí"),
        ("-- 12 --", "-- 12 a"),
        ("Save the file.", "save the file"),
        ("En el año 1990", "En l'anyo 1991"),
    ];
    let all = [&kept[..], &noisy].concat();
    let corpus = CorpusProject::new(&all, &["out: {kind: noise_filter, input: raw}"]);
    let metrics = corpus.assert_output(&kept);
    for rule in ["markup", "min_letters", "copies", "numbers"] {
        assert_eq!(metrics[format!("dropped_{rule}")], 1, "{rule}");
    }
    corpus.edit(
        "input: raw",
        "input: raw, markup: false, min_letters: 0, copies: false, numbers: false",
    );
    corpus.assert_output(&all);
}

#[test]
fn the_language_filter_learns_the_other_language_from_the_corpus() {
    let project = Project::with_spec(
        "stages:
  mono: {kind: read, text: sample/mono.tgt}
  mixed: {kind: read, text: [sample/test.src, sample/test.tgt]}
  out: {kind: language_filter, input: mixed, like: mono}",
    );
    project.add_sample().run(&[]);
    assert_eq!(project.read_result("out"), project.read("sample/test.tgt"));
    project
        .write("sample/mono.tgt", "da tamu furtit.\n")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["too few"]);
}

#[test]
#[ignore = "needs the real data in TORNA_TEST_DATA"]
fn the_language_filter_finds_english_and_spanish_among_aragonese_on_real_data() {
    let project = Project::with_spec(
        "vars: {data: .}
stages:
  mono: {kind: read, text: '${data}/mono/arg/pilar-crawled.gz'}
  spanish: {kind: read, text: '${data}/mono/spa/ud-gsd-train.gz'}
  scratch: {kind: read, text: '${data}/parallel/spa-arg/scratch.arg.gz'}
  news: {kind: read, text: '${data}/mono/spa/ntrex.gz'}
  literary: {kind: read, text: '${data}/mono/arg/pilar-literary.gz'}
  mixed: {kind: concat, inputs: [news, literary]}
  not_english: {kind: language_filter, input: scratch, like: mono}
  not_spanish: {kind: language_filter, input: mixed, like: mono, unlike: spanish}",
    );
    let data = format!("data={}", get_required_path("TORNA_TEST_DATA").display());
    let run = project.run(&["--set", &data]);
    let metric = |stage, name| run.stage(stage)["metrics"][name].as_f64().unwrap();
    let english = metric("not_english", "dropped") / metric("not_english", "read");
    assert!((0.25..0.36).contains(&english), "{english}");
    let kept = project.read("results/experiment/not_spanish");
    let kept: std::collections::HashSet<_> = kept.lines().collect();
    let compute_kept_fraction = |stage| {
        let text = project.read(format!("results/experiment/{stage}"));
        text.lines().filter(|line| kept.contains(line)).count() as f64 / metric(stage, "kept")
    };
    // The literary text has a dictionary in it, whose glosses are Spanish.
    assert!(compute_kept_fraction("news") < 0.07 && compute_kept_fraction("literary") > 0.93);
}
