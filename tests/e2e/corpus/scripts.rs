//! Word counts and filters in scripts without spaces, and in languages with long words.

use itertools::Itertools;

use super::fixture::CorpusProject;
use crate::project::{Project, get_required_path};

#[test]
fn ratio_filter_keeps_long_words_and_unspaced_sentences() {
    let (english, thai) = (["I like cats"; 20].join(" "), "ฉันชอบแมว".repeat(20));
    let kept = [
        ("Configuración", "Configuración"),
        ("Configuración predeterminada", "Configuración predeterminada."),
        ("programa de edición de imágenes", "Kuvankäsittelyohjelma"),
        (
            "The universities were announced.",
            "സർവ്വകലാശാലകളെക്കുറിച്ച് പ്രഖ്യാപിക്കപ്പെട്ടിരുന്നു വിദ്യാർത്ഥികൾക്കുവേണ്ടി.",
        ),
        ("I like cats", "ខ្ញុំចូលចិត្តឆ្មាណាស់"),
        ("I speak", "ང་ཚོས་བོད་སྐད་བཤད་ཀྱི་ཡོད།"),
        (&english, &thai),
    ];
    let without_spaces = english.replace(' ', "");
    let dropped = [
        (&*english, "ฉันชอบ"),
        ("I like", &thai),
        (&english, "我喜欢"),
        (&english, &without_spaces),
    ];
    CorpusProject::new(&[&kept[..], &dropped].concat(), &["out: {kind: ratio_filter, input: raw}"])
        .assert_output(&kept);
}

#[test]
fn ratio_filter_scales_its_limits_to_a_language_with_long_words() {
    let repeat_word = |length, count| vec!["a".repeat(length); count].join(" ");
    let (source, target, long_line) = (repeat_word(3, 18), repeat_word(15, 4), repeat_word(25, 4));
    let kept = vec![(source.as_str(), target.as_str()); 60];
    let dropped = [(source.as_str(), long_line.as_str()), (&target, &target)];
    let project = CorpusProject::new(
        &[&kept[..], &dropped].concat(),
        &["out: {kind: ratio_filter, input: raw}"],
    );
    assert_eq!(project.assert_output(&kept)["dropped_max_chars_per_token"], 2);
}

#[test]
fn select_cut_and_join_find_words_without_spaces() {
    let pairs = [("我们喜欢音乐。", "ฉันชอบแมว"), ("朋友", "เขา  มา"), ("学生学习中文", "แมว")];
    let stages = [
        "out: {kind: select, input: raw, min_words: 3}",
        "chinese: {kind: cut, input: raw.source, min_words: 2, max_words: 2}",
        "thai: {kind: cut, input: raw.target, min_words: 2, max_words: 2}",
        "joined: {kind: join, input: raw, min_lines: 3, max_words: 5}",
    ];
    let project = CorpusProject::new(&pairs, &stages);
    assert_eq!(project.assert_output(&[pairs[0], pairs[2]])["words"], 6);
    assert_eq!(project.read_lines("chinese"), ["我们喜欢", "音乐。", "朋友", "学生学习", "中文"]);
    assert_eq!(project.read_lines("thai"), ["ฉันชอบ", "แมว", "เขา มา", "แมว"]);
    project.assert_pairs("joined", &[("我们喜欢音乐。朋友", "ฉันชอบแมว เขา  มา"), pairs[2]]);
}

/// Prints the tables of docs/text.md.
#[test]
#[ignore = "needs the real data in TORNA_TEST_DATA"]
fn filters_keep_professional_translations_and_drop_noise_on_real_data() {
    let project = Project::with_spec(
        "vars: {data: .}
grid: {language: [fin, hin, jpn, khm, tha, zho-CN]}
stages:
  english: {kind: read, text: '${data}/scripts/ntrex.eng.gz'}
  text: {kind: read, text: '${data}/scripts/ntrex.${language}.gz'}
  forward: {kind: pair, source: english, target: text}
  backward: {kind: pair, source: text, target: english}
  ratio: {kind: ratio_filter, input: forward}
  ratio_backward: {kind: ratio_filter, input: backward}
  noise: {kind: noise_filter, input: forward}
  noise_backward: {kind: noise_filter, input: backward}
  long: {kind: select, input: text, min_words: 11}

  sample: {kind: select, input: text, size: 1000}
  unseen: {kind: dedup, input: text, against: sample}
  mixed: {kind: concat, inputs: [unseen, english], weights: [1, 0.1]}
  identified: {kind: language_filter, input: mixed, like: sample}
  native: {kind: dedup, input: identified, against: english}

  sentences: {kind: select, input: forward, min_words: 15}
  shortened: {kind: replace, input: sentences, rules: [{find: '^(.{1,6}).*', with: '\\1'}]}
  # One sound pair keeps the result from being empty.
  first: {kind: select, input: sentences, size: 1}
  padded: {kind: concat, inputs: [first, shortened]}
  truncated: {kind: ratio_filter, input: padded}
  renumbered: {kind: replace, input: forward, side: source, rules: [{find: '[0-9]+', with: '73'}]}
  conflicts: {kind: noise_filter, input: renumbered}",
    );
    let run = project
        .run(&["--set", &format!("data={}", get_required_path("TORNA_TEST_DATA").display())]);
    for language in ["fin", "hin", "jpn", "khm", "tha", "zho-CN"] {
        let get_metric = |stage, name| {
            run.stage(&format!("{stage}@language={language}"))["metrics"][name].as_f64().unwrap()
        };
        let get_drop_rate = |stage| get_metric(stage, "dropped") / get_metric(stage, "read");
        let rates = ["ratio", "noise", "truncated"].map(get_drop_rate);
        let native_drop_rate = 1.0 - get_metric("native", "kept") / get_metric("unseen", "kept");
        let percentages =
            rates.iter().chain([&native_drop_rate]).map(|rate| format!("{:.1}%", 100.0 * rate));
        let counts =
            [("conflicts", "dropped_numbers"), ("native", "dropped_overlap"), ("long", "kept")];
        let [conflict_count, english_count, long_count] =
            counts.map(|(stage, name)| get_metric(stage, name));
        println!(
            "{language}: {}, {conflict_count}, {english_count}, {long_count}",
            percentages.format(", ")
        );

        assert!(rates[0] <= 0.02 && rates[1] <= 0.04 && rates[2] > 0.95, "{language}");
        assert_eq!(["ratio_backward", "noise_backward"].map(get_drop_rate), rates[..2]);
        assert!(native_drop_rate < 0.02 && english_count <= 8.0, "{language}");
        assert!(conflict_count > 350.0 && long_count > 1300.0, "{language}");
    }
}
