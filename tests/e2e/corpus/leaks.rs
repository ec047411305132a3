//! No held-out line reaches training: `dedup against`, `split`, and the own-data template.

use std::collections::HashSet;

use itertools::Itertools;

use super::fixture::{CorpusProject, Pair, make_numbered_pairs};
use crate::project::{Project, get_required_path};

fn read_parts(project: &CorpusProject, stage: &str) -> [HashSet<Pair>; 3] {
    ["train", "valid", "test"]
        .map(|part| HashSet::from_iter(project.read_pairs(&format!("{stage}.{part}"))))
}

/// A line's letters and digits in lower case, computed without torna.
fn simplify_line(line: &str) -> String {
    line.to_lowercase().chars().filter(|character| character.is_alphanumeric()).collect()
}

#[test]
fn dedup_drops_near_duplicates_of_test_lines() {
    let test_set =
        "No se pudo abrir el archivo.\nİyi ılık\nΚαλός δρόμος\n你好，世界。\nABC 12\nsí\n...\n\n";
    let dropped = [
        "no se pudo abrir el archivo",
        "¡No se pu\u{AD}do\u{A0} abrir\u{200B} el archivo!",
        "İYİ ILIK",
        "ΚΑΛΟΣ ΔΡΟΜΟΣ",
        "你好 世界",
        "ＡＢＣ１２",
        "SI\u{301}",
        "…",
    ];
    let kept = ["si", "ABC 13", "???", ""].map(|source| (source, "x"));
    let pairs = [&dropped.map(|source| (source, "x"))[..], &kept, &[("y", "abc-12")]].concat();
    let stages =
        ["test: {kind: read, text: test}", "out: {kind: dedup, input: raw, against: test}"];
    let project = CorpusProject::new(&pairs, &stages);
    project.write("test", test_set);
    assert_eq!(project.assert_output(&kept)["dropped_overlap"], 9);
}

#[test]
fn split_assigns_every_pair_to_one_part() {
    let stages = [
        "out: {kind: split, input: raw, valid: 7, test: 0.1}",
        "reseeded: {kind: split, input: raw, valid: 7, test: 0.1, seed: 2}",
        "tiny: {kind: split, input: raw, valid: 1e-9, test: 0}",
        "no_test: {kind: split, input: raw, valid: 7}",
    ];
    let pairs = [make_numbered_pairs(2000), vec![(" ".into(), "blank".into())]].concat();
    let project = CorpusProject::new(&pairs, &stages);
    project.run(&[]);
    let parts = ["out.train", "out.valid", "out.test"].map(|part| project.read_pairs(part));
    assert_eq!(parts[1].len(), 7);
    assert!((160..240).contains(&parts[2].len()), "{}", parts[2].len());
    assert_eq!(parts[0].last(), pairs.last());
    itertools::assert_equal(parts.iter().flatten().sorted(), pairs.iter().sorted());
    assert_eq!(project.read_pairs("no_test.valid"), parts[1]);
    assert_ne!(project.read_pairs("reseeded.valid"), parts[1]);
    assert_eq!(read_parts(&project, "tiny").map(|part| part.len()), [2000, 1, 0]);
    project
        .edit("valid: 7}", "valid: 2000}")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["nothing is left for `train`"]);
}

#[test]
fn split_keeps_near_duplicates_in_one_part() {
    let stages = [
        "respelt: {kind: replace, input: raw, side: source, rules: [{find: 's(.*)', with: '¡S \\1!'}]}",
        "mixed: {kind: concat, inputs: [raw, respelt], weights: [3, 1], tags: ['', synthetic]}",
        "out: {kind: split, input: mixed, valid: 0.2, test: 30}",
    ];
    let project = CorpusProject::new(&make_numbered_pairs(300), &stages);
    assert_eq!(project.run(&[]).stage("out")["metrics"]["test"], 32);
    let targets = read_parts(&project, "out")
        .map(|part| part.into_iter().map(|pair| pair.1).unique().count());
    assert_eq!(targets.iter().sum::<usize>(), 300);
}

#[test]
fn split_never_holds_out_a_former_training_line() {
    let sizes = [("counts", "100", "100"), ("fractions", "0.1", "0.1"), ("mixed", "0.1", "100")];
    let stages = sizes.map(|(name, valid, test)| {
        format!("{name}: {{kind: split, input: raw, valid: {valid}, test: {test}}}")
    });
    let pairs = make_numbered_pairs(2400);
    let project = CorpusProject::new(&pairs[..1200], &stages.each_ref().map(String::as_str));
    let split_pairs = |pairs: &[Pair]| {
        project.write_pairs(pairs).run(&[]);
        sizes.map(|(name, ..)| read_parts(&project, name))
    };
    let original = split_pairs(&pairs[..1200]);
    assert!(split_pairs(&pairs[..1200].iter().rev().cloned().collect_vec()) == original);

    let one_more = [&pairs[2399..], &pairs[..1200]].concat();
    let with_repeats = [&pairs[600..], &pairs[..900], &pairs[..300]].concat();
    for grown in [split_pairs(&one_more), split_pairs(&with_repeats)] {
        for ([old_train, old_valid, old_test], [_, valid, test]) in original.iter().zip(&grown) {
            assert!(old_train.is_disjoint(valid) && old_train.is_disjoint(test));
            assert!(old_valid.is_disjoint(test) && old_test.is_disjoint(valid));
        }
        assert!(original[1].iter().zip(&grown[1]).all(|(old, new)| old.is_subset(new)));
    }
}

/// Runs the own-data template up to its training data, checks it for held-out lines, and returns
/// the fraction of pairs that were dropped.
fn check_own_data_template(project: &Project, source: &str, target: &str) -> f64 {
    project.torna(&["init", "own-data"]).assert_exit_code(0);
    assert!(project.read("experiment.yaml").contains("kind: train\n    input: training_pairs\n"));
    project.edit("corpus.source", source).edit("corpus.target", target);
    let run = project.run(&["training_pairs"]);
    let read_sides = |reference: &str| {
        let sides =
            ["source", "target"].map(|side| project.read_result(&format!("{reference}.{side}")));
        let lines = sides.iter().flat_map(|side| side.lines()).map(simplify_line);
        lines.filter(|line| !line.is_empty()).collect::<HashSet<_>>()
    };
    let training_lines = read_sides("training_pairs");
    for part in ["clean.valid", "clean.test"] {
        let held_out_lines = read_sides(part);
        assert!(held_out_lines.len() > 20);
        assert_eq!(held_out_lines.intersection(&training_lines).next(), None);
    }
    let get_metric = |stage, name| run.stage(stage)["metrics"][name].as_f64().unwrap();
    let dropped_counts =
        ["unique", "plausible", "training_pairs"].map(|stage| get_metric(stage, "dropped"));
    dropped_counts.iter().sum::<f64>() / get_metric("raw", "kept")
}

#[test]
fn the_own_data_template_trains_on_no_held_out_source_or_target() {
    let project = Project::new();
    let sources = (0..1000)
        .map(|index| format!("Open file {index}.\nopen file {index}\nLoad file {index}\n"));
    let targets = (0..1000).map(|index| format!("Abre {index}.\nAbrir {index}\n¡ABRE {index}!\n"));
    project.write("a", String::from_iter(sources)).write("b", String::from_iter(targets));
    assert!(check_own_data_template(&project, "a", "b") < 0.1);
}

#[test]
#[ignore = "needs the real data in TORNA_TEST_DATA"]
fn the_own_data_template_leaks_nothing_and_drops_little_on_real_data() {
    let check_files = |source: &str, target: &str| {
        let [source, target] = [source, target]
            .map(|name| get_required_path("TORNA_TEST_DATA").join(name).display().to_string());
        check_own_data_template(&Project::new(), &source, &target)
    };
    check_files("parallel/spa-arg/*.spa.gz", "parallel/spa-arg/*.arg.gz");
    for language in ["tha", "zho-CN"] {
        let dropped_fraction =
            check_files("scripts/ntrex.eng.gz", &format!("scripts/ntrex.{language}.gz"));
        assert!(dropped_fraction < 0.02, "{language}: {dropped_fraction}");
    }
}
