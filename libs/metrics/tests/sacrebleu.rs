//! Checks every metric and option against the real sacreBLEU, for the corpus and for each line,
//! on real systems and on seeded text with edge cases for tokenisers and for TER's search.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tempfile::TempDir;
use torna_metrics::{Scorer, Segments};
use torna_text::{Reader, write_lines};

fn get_required_path(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("{name} is not set")).into()
}

fn get_data_path(name: &str) -> PathBuf {
    get_required_path("TORNA_TEST_DATA").join("metrics/wmt21-ted.zho-eng").join(name)
}

/// `files` are a hypothesis and its references; `spm` is null, or how to train a SentencePiece model.
fn assert_agrees(files: &[PathBuf], metric: &str, settings: Value, spm: Value) {
    let mut peer = Command::new(get_required_path("TORNA_TEST_PYTHON"))
        .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sacrebleu_peer.py"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let request = json!({"files": files, "metric": metric, "settings": settings, "spm": spm});
    write!(peer.stdin.take().unwrap(), "{request}").unwrap();
    let expected: Value = serde_json::from_slice(&peer.wait_with_output().unwrap().stdout).unwrap();

    let model = spm["model_prefix"].as_str().map(|prefix| PathBuf::from(format!("{prefix}.model")));
    let (name, settings) =
        (serde_json::from_value(metric.into()).unwrap(), serde_json::from_value(settings).unwrap());
    let read = |file| Segments::read(Reader::open(file).unwrap(), &[]).unwrap();
    let references: Vec<_> = files[1..].iter().map(read).collect();
    let scorer = Scorer::new(&[name], &settings, model.as_deref(), &references).unwrap();
    let references = scorer.prepare_references(references).unwrap();
    let statistics = scorer.compute_statistics(&read(&files[0]), &references).unwrap();

    let assert_close = |totals: &[u32], expected: &Value, location: &str| {
        let (actual, expected) =
            (scorer.compute_values(totals).next().unwrap(), expected.as_f64().unwrap());
        assert!(
            (actual - expected).abs() < 1e-9,
            "{location}: {actual}, expected {expected}, for {request}"
        );
    };
    for (line, row) in statistics.iter_rows().enumerate() {
        assert_close(row, &expected["lines"][line], &format!("line {}", line + 1));
    }
    assert_close(&statistics.compute_totals(), &expected["corpus"], "the corpus");
    if model.is_none() {
        let actual =
            &scorer.compute_scores(&statistics.compute_totals(), files.len() - 1, "")[0].signature;
        let expected = expected["signature"].as_str().unwrap();
        assert_eq!(actual.split("version:").next(), expected.split("version:").next());
    }
}

/// Writes three texts, the later ones being the first with blocks moved, dropped and replaced.
fn write_related_texts(
    fragments: &[&str],
    lengths: impl Iterator<Item = usize>,
) -> (TempDir, Vec<PathBuf>) {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(7);
    let mut texts: [Vec<String>; 3] = Default::default();
    for length in lengths {
        let original: Vec<usize> =
            (0..length).map(|_| rng.random_range(0..fragments.len())).collect();
        for text in &mut texts {
            let mut line = original.clone();
            for _ in 0..rng.random_range(0..4) {
                let start = rng.random_range(0..=line.len());
                let block = start..rng.random_range(start..=line.len());
                match rng.random_range(0..4) {
                    0 => drop(line.drain(block)),
                    1 => line.insert(start, rng.random_range(0..fragments.len())),
                    _ => line[block.clone()].rotate_left(block.len() / 3),
                }
            }
            text.push(line.into_iter().map(|index| fragments[index]).collect());
        }
    }
    let directory = TempDir::new().unwrap();
    let files = ["hypothesis", "first", "second"].map(|name| directory.path().join(name));
    for (file, text) in files.iter().zip(texts) {
        write_lines(file, text).unwrap();
    }
    (directory, files.into())
}

fn write_edge_case_texts() -> (TempDir, Vec<PathBuf>) {
    let fragments = " # # # # # #  #\t#\u{a0}#\u{1f}#\u{2003}#the#The#cat#'s#d'o#.#.#,#-#3#2024#٣#½#&amp;#&lt;#&quot;#&amp;lt;\
        #<skipped>#¿#«#»#’#·#€#%#(#)#\"#/#é#e\u{301}#ΟΔΟΣ#İ#ß#ﬁ#Ａ#中文#。#，#（#・#㈱#のカナ#한국어#🙂#▁#\u{200b}#!#?";
    write_related_texts(&fragments.split('#').collect::<Vec<_>>(), (0..600).map(|line| line % 30))
}

#[test]
#[ignore = "needs sacreBLEU in TORNA_TEST_PYTHON, and TORNA_TEST_DATA"]
fn systems_score_the_same_on_real_data() {
    let systems =
        ["Borderline", "DIDI-NLP", "Facebook-AI", "IIE-MT", "MiSS", "NiuTrans", "Online-W", "SMU"];
    for (index, system) in systems.iter().enumerate() {
        let files = [&format!("hyp.{system}.eng"), "ref.eng", "refB.eng"].map(get_data_path);
        for metric in ["bleu", "chrf", "ter"] {
            assert_agrees(&files[..2 + index % 2], metric, json!({}), Value::Null);
        }
    }
}

#[test]
#[ignore = "needs sacreBLEU in TORNA_TEST_PYTHON"]
fn every_option_agrees_on_edge_cases() {
    let (_directory, files) = write_edge_case_texts();
    let cases = json!({
        "bleu": [
            {},
            {"tokenize": "intl", "smooth_method": "floor"},
            {"tokenize": "char", "smooth_method": "none"},
            {"tokenize": "zh", "smooth_method": "add-k", "smooth_value": 0.5},
            {"tokenize": "none", "lowercase": true, "smooth_method": "add-k"},
        ],
        "chrf": [
            {},
            {"chrf_word_order": 2, "chrf_lowercase": true},
            {"chrf_char_order": 3, "chrf_beta": 1, "chrf_whitespace": true},
            {"chrf_word_order": 2, "chrf_eps_smoothing": true},
        ],
        "ter": [
            {},
            {"ter_normalized": true},
            {"ter_no_punct": true, "ter_case_sensitive": true},
            {"ter_normalized": true, "ter_asian_support": true},
            {"ter_no_punct": true, "ter_asian_support": true},
        ],
    });
    for (metric, options) in cases.as_object().unwrap() {
        for settings in options.as_array().unwrap() {
            assert_agrees(&files, metric, settings.clone(), Value::Null);
        }
    }
}

#[test]
#[ignore = "needs sacreBLEU in TORNA_TEST_PYTHON"]
fn ter_agrees_where_its_band_and_limits_matter() {
    let words: Vec<String> = (0..150).map(|number| format!("w{number} ")).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    for vocabulary in [4, 150] {
        let (_directory, files) = write_related_texts(&words[..vocabulary], (20..170).step_by(5));
        assert_agrees(&files[..2], "ter", json!({}), Value::Null);
    }
}

#[test]
#[ignore = "needs sacreBLEU and sentencepiece in TORNA_TEST_PYTHON, and TORNA_TEST_DATA"]
fn spbleu_agrees_for_unigram_and_bpe_models_on_real_data() {
    let (directory, edge_cases) = write_edge_case_texts();
    let real = ["hyp.SMU.eng", "ref.eng"].map(get_data_path);
    for algorithm in ["unigram", "bpe"] {
        let default_options = json!({
            "input": [get_data_path("refB.eng"), edge_cases[2]],
            "model_prefix": directory.path().join(algorithm),
            "model_type": algorithm,
            "vocab_size": 900,
            "character_coverage": 0.98,
        });
        let mut custom_options = default_options.clone();
        custom_options["byte_fallback"] = true.into();
        custom_options["user_defined_symbols"] = json!(["<skipped>", "&amp;"]);
        custom_options["remove_extra_whitespaces"] = false.into();
        assert_agrees(&real, "bleu", json!({}), default_options.clone());
        assert_agrees(&edge_cases, "bleu", json!({}), default_options);
        assert_agrees(&edge_cases, "bleu", json!({}), custom_options);
    }
}
