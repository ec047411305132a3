//! `pretrained` and `export` against `transformers` and CTranslate2, for every family.

use std::process::Command;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::read_nbest;
use crate::every_kind::write_spec;
use crate::project::{Project, RunningProcess, get_repository_root, get_required_path};

/// With `max_length_ratio: 0`, search ends an output after this many tokens.
const MAX_OUTPUT_TOKENS: usize = 10;
/// It is long enough for T5's logarithmic buckets.
const LONG_LINE: &str =
    "la fena lembo la pela da kesa, la pela lembo la fena da kesa, la kesa lembo la fena.";
const LINES: [&str; 5] = [
    "La fena lembo la pela.",
    "da  kesa ﬁna ",
    "a man rides a horse , and sings .",
    "año 中 2½",
    LONG_LINE,
];

fn run_peer(project: &Project, args: &[&str]) -> String {
    let mut command = Command::new(get_required_path("TORNA_TEST_PYTHON"));
    command.arg(get_repository_root().join("tests/peers/published.py")).args(args);
    command.current_dir(project.path("")).env("HF_MODULES_CACHE", project.path("modules"));
    RunningProcess::new(command).wait().assert_exit_code(0).stdout
}

fn merge_fields(mut base: Value, fields: &Value) -> Value {
    base.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    base
}

/// A model stage, and what the peer's job needs besides its directory.
struct Case {
    name: &'static str,
    stage: Value,
    job: Value,
}

fn list_cases() -> Vec<Case> {
    let published = |name, languages: Value, job| {
        let stage = merge_fields(
            json!({"kind": "pretrained", "model": format!("./models/{name}")}),
            &languages,
        );
        Case { name, stage, job }
    };
    let with_codes = |name, [source, target]: [&str; 2], forced: &str| {
        published(
            name,
            json!({"source_language": source, "target_language": target}),
            json!({"src_lang": source, "forced": forced}),
        )
    };
    let trained = |name, norm, positions| {
        let arch =
            json!({"dim": 32, "heads": 2, "ffn": 32, "encoder_layers": 1, "decoder_layers": 2});
        let stage = json!({"kind": "train", "input": "pairs", "vocab": "vocab", "arch": arch, "norm": norm, "positions": positions, "steps": 80, "max_tokens": 300, "lr": 0.01});
        Case { name, stage, job: json!({"min_tokens": 1}) }
    };
    let prefix = "translate English to German: ";
    vec![
        published("marian", json!({"target_language": "arg"}), json!({"prefix": ">>arg<< "})),
        with_codes("m2m100", ["es", "ast"], "__ast__"),
        with_codes("nllb", ["spa_Latn", "ast_Latn"], "ast_Latn"),
        with_codes("mbart50", ["es_XX", "gl_ES"], "gl_ES"),
        published("bart", json!({}), json!({"forced": "<s>"})),
        published("mt5", json!({}), json!({})),
        published("madlad", json!({"target_language": "an"}), json!({"prefix": "<2an> "})),
        published(
            "t5",
            json!({"model": "google-t5/t5-small", "source_prefix": prefix}),
            json!({"prefix": prefix}),
        ),
        Case {
            name: "added_code",
            stage: json!({"kind": "pretrained", "model": "./models/nllb", "source_language": "spa_Latn", "target_language": "arg_Latn", "added_language_codes": {"arg_Latn": "spa_Latn"}}),
            job: json!({"forced": "arg_Latn"}),
        },
        Case {
            name: "tuned_bart",
            stage: json!({"kind": "train", "init": "bart", "input": "pairs", "steps": 20, "max_tokens": 300, "lr": 0.01}),
            job: json!({"forced": "<s>"}),
        },
        Case {
            name: "adapted_mt5",
            stage: json!({"kind": "train", "init": "mt5", "input": "pairs", "steps": 20, "max_tokens": 300, "lr": 0.01, "lora": {"rank": 2}}),
            job: json!({}),
        },
        trained("rotary", "pre", "rotary"),
        trained("aligned", "pre", "aligned"),
        trained("pre_norm", "pre", "sinusoidal"),
        trained("post_norm", "post", "sinusoidal"),
    ]
}

#[test]
#[ignore = "downloads t5-small, and needs transformers and CTranslate2 in TORNA_TEST_PYTHON"]
fn every_family_equals_transformers_and_so_do_its_exports() {
    let project = Project::new();
    project.add_sample().write("text.txt", LINES.join("\n"));
    run_peer(&project, &["create", "models", "sample/train.src"]);

    let mut stages = Map::from_iter([
        ("text".into(), json!({"kind": "read", "text": "text.txt"})),
        (
            "pairs".into(),
            json!({"kind": "read", "source": "sample/dev.src", "target": "sample/dev.tgt"}),
        ),
        ("vocab".into(), json!({"kind": "vocab", "inputs": "pairs", "size": 350})),
    ]);
    // Each job, with the stage whose output it must give.
    let mut jobs = Vec::new();
    for Case { name, stage, job } in list_cases() {
        let output = json!({"kind": "translate", "model": name, "input": "text", "beam": 1, "max_length_ratio": 0, "split_sentences": false, "precision": "fp32"});
        let mut directories = Vec::new();
        if stage["kind"] == "pretrained" && stage["added_language_codes"].is_null() {
            directories.push(stage["model"].as_str().unwrap().to_owned());
        }
        stages.extend([(name.into(), stage), (format!("{name}_output"), output)]);
        for format in ["transformers", "ctranslate2"]
            .into_iter()
            .filter(|&format| (name, format) != ("aligned", "ctranslate2"))
        {
            stages.insert(
                format!("{name}_{format}"),
                json!({"kind": "export", "model": name, "format": format}),
            );
            directories.push(format!("results/experiment/{name}_{format}"));
        }
        for directory in directories {
            let mut job = merge_fields(
                json!({"model": directory, "lines": LINES, "max_tokens": MAX_OUTPUT_TOKENS}),
                &job,
            );
            if directory.ends_with("ctranslate2") {
                job["tokenizer"] = json!(directory.replace("ctranslate2", "transformers"));
            }
            jobs.push((format!("{name}_output.nbest"), job));
        }
    }
    write_spec(&project, &stages);
    project.run(&[]);
    project.write("jobs.json", json!(jobs.iter().map(|(_, job)| job).collect_vec()).to_string());
    let results: Vec<Vec<Value>> =
        serde_json::from_str(&run_peer(&project, &["translate", "jobs.json"])).unwrap();

    let mut differences = Vec::new();
    for ((reference, job), expected_lines) in jobs.iter().zip_eq(results) {
        for (entry, expected) in read_nbest(&project, reference).iter().zip_eq(expected_lines) {
            let best = &entry.hypotheses[0];
            let is_equal = best.text.trim() == expected["text"].as_str().unwrap().trim()
                && expected["score"]
                    .as_f64()
                    .is_none_or(|score| (score - f64::from(best.direct)).abs() < 1e-3)
                && expected["source_length"]
                    .as_u64()
                    .is_none_or(|length| length == u64::from(entry.source_length));
            if !is_equal {
                differences.push(format!("{}: {expected}, but torna has {entry:?}", job["model"]));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
