//! One small experiment with a stage of every kind, for the tests that must leave none out.

use parquet::basic::Compression;
use serde_json::{Map, Value, json};

use crate::parquet_file::build_parquet;
use crate::project::{Project, SPEC};
use crate::tiny_encoder;

/// Stages that need Apertium or a web server, on which no other depends.
pub const NEED_MORE: [&str; 3] = ["apertium", "download", "opus"];

/// Each kind's stage has the kind's name. `url` is where `download` and `opus` fetch from.
pub fn stages(url: &str) -> Map<String, Value> {
    let training = |mut stage: Value| {
        let arch =
            json!({"dim": 32, "heads": 2, "ffn": 32, "encoder_layers": 1, "decoder_layers": 1});
        let shared = json!({"vocab": "vocab", "arch": arch, "steps": 40, "max_tokens": 300, "lr": 0.01, "validate_every": 10, "checkpoint_every": 7, "precision": "fp32"});
        stage.as_object_mut().unwrap().extend(shared.as_object().unwrap().clone());
        stage
    };
    let stages = [
        ("file", json!({"kind": "file", "path": "sample"})),
        (
            "command",
            json!({"kind": "command", "inputs": {"text": "mono"}, "env": {"n": 300}, "outputs": ["out"], "run": r#"head -n "$n" "$text" > "$out""#}),
        ),
        ("download", json!({"kind": "download", "url": format!("{url}/text")})),
        (
            "opus",
            json!({"kind": "opus", "url": url, "corpus": "Demo", "version": "v1", "languages": ["an"]}),
        ),
        (
            "read",
            json!({"kind": "read", "source": "sample/train.src", "target": "sample/train.tgt"}),
        ),
        ("mono", json!({"kind": "read", "text": "sample/mono.tgt"})),
        ("dev", json!({"kind": "read", "source": "sample/dev.src", "target": "sample/dev.tgt"})),
        ("tsv", json!({"kind": "read", "tsv": "first.tsv"})),
        ("tmx", json!({"kind": "read", "tmx": "first.tmx"})),
        ("csv", json!({"kind": "read", "csv": "first.csv", "header": false})),
        ("jsonl", json!({"kind": "read", "jsonl": "first.jsonl", "columns": ["es", "an"]})),
        ("parquet", json!({"kind": "read", "parquet": "first.parquet", "columns": [2, 3]})),
        ("wmt", json!({"kind": "read", "wmt": "first.xml"})),
        ("xliff", json!({"kind": "read", "xliff": "first.xlf"})),
        ("po", json!({"kind": "read", "po": "first.po"})),
        ("dedup", json!({"kind": "dedup", "input": "read", "against": "dev"})),
        ("ratio_filter", json!({"kind": "ratio_filter", "input": "dedup"})),
        ("noise_filter", json!({"kind": "noise_filter", "input": "ratio_filter"})),
        (
            "language_filter",
            json!({"kind": "language_filter", "input": "noise_filter", "like": "mono"}),
        ),
        (
            "similarity",
            json!({"kind": "similarity", "input": "dev", "model": "./encoder", "precision": "fp32"}),
        ),
        (
            "threshold",
            json!({"kind": "threshold", "input": "dev", "scores": "similarity", "min": -1}),
        ),
        ("select", json!({"kind": "select", "input": "command.out", "pick": "random", "size": 50})),
        ("all", json!({"kind": "select", "input": "mono"})),
        ("split", json!({"kind": "split", "input": "language_filter"})),
        (
            "join",
            json!({"kind": "join", "input": "split.train", "order": "random", "max_lines": 3}),
        ),
        (
            "concat",
            json!({"kind": "concat", "inputs": ["split.train", "join"], "weights": [1, 0.5]}),
        ),
        ("pair", json!({"kind": "pair", "source": "dev.target", "target": "dev.source"})),
        ("cut", json!({"kind": "cut", "input": "mono", "max_words": 4})),
        ("most_varied", json!({"kind": "select", "input": "cut", "pick": "varied", "size": 50})),
        (
            "replace",
            json!({"kind": "replace", "input": "dev", "rules": [{"find": "a(.)", "with": r"\1e"}]}),
        ),
        ("apertium", json!({"kind": "apertium", "input": "select", "modes": ["arg-spa"]})),
        ("vocab", json!({"kind": "vocab", "inputs": ["split.train"], "size": 400})),
        (
            "train",
            training(
                json!({"kind": "train", "input": "concat", "valid": "split.valid", "average": 2}),
            ),
        ),
        (
            "channel",
            training(
                json!({"kind": "train", "input": "concat", "reverse": true, "optimizer": "muon"}),
            ),
        ),
        ("train_lm", training(json!({"kind": "train_lm", "input": "mono", "valid": "dev.target"}))),
        (
            "translate",
            json!({"kind": "translate", "model": "train", "input": "dev.source", "beam": 3, "precision": "fp32"}),
        ),
        (
            "sampled",
            json!({"kind": "translate", "model": "channel", "input": "select", "sampling": {"top_k": 5}, "precision": "fp32"}),
        ),
        (
            "noisy_channel",
            json!({"kind": "noisy_channel", "model": "train", "channel": "channel", "lm": "train_lm", "input": "dev.source", "beam": 2, "exact": true, "precision": "fp32"}),
        ),
        (
            "rescore",
            json!({"kind": "rescore", "input": "translate", "source": "dev.source", "channel": "channel", "lm": "train_lm", "precision": "fp32"}),
        ),
        (
            "tune",
            json!({"kind": "tune", "input": "rescore", "reference": "dev.target", "trials": 30, "metric": "chrf"}),
        ),
        ("rerank", json!({"kind": "rerank", "input": "rescore", "channel_weight": 0.5})),
        (
            "pretrained",
            json!({"kind": "pretrained", "model": "./published", "source_language": "spa_Latn", "target_language": "ast_Latn"}),
        ),
        ("export", json!({"kind": "export", "model": "pretrained", "format": "ctranslate2"})),
        (
            "comet",
            json!({"kind": "comet", "model": "./comet", "precision": "fp32", "input": "dev.source", "source": "dev.source", "reference": "dev.target"}),
        ),
        ("mbr", json!({"kind": "mbr", "input": "translate"})),
        (
            "line_numbers",
            json!({"kind": "command", "inputs": {"text": "dev.source"}, "outputs": ["out"], "run": r#"sed -n = "$text" > "$out""#}),
        ),
        (
            "segment_table",
            json!({"kind": "compare", "systems": "dev.source", "reference": "dev.target", "metrics": "placeholders", "segment_scores": {"right": "line_numbers.out"}}),
        ),
        ("score", json!({"kind": "score", "input": "dev.source", "reference": "dev.target"})),
        ("perfect", json!({"kind": "score", "input": "dev.target", "reference": "dev.target"})),
        (
            "select_best",
            json!({"kind": "select_best", "candidates": ["dev.source", "dev.target"], "scores": ["score", "perfect"]}),
        ),
        (
            "compare",
            json!({"kind": "compare", "systems": {"copy": "dev.source", "right": "dev.target"}, "reference": "dev.target", "randomisation_trials": 100}),
        ),
        (
            "analyze",
            json!({"kind": "analyze", "systems": "dev.source", "source": "dev.source", "reference": "dev.target", "vocab": "vocab", "train": "split.train"}),
        ),
    ];
    stages.into_iter().map(|(name, stage)| (name.into(), stage)).collect()
}

pub fn write_spec(project: &Project, stages: &Map<String, Value>) {
    project.write(SPEC, format!("{:#}", json!({"stages": stages})));
}

/// A project with the experiment and the files that it reads.
pub fn project(url: &str) -> Project {
    let project = Project::new();
    write_spec(project.add_sample(), &stages(url));
    tiny_encoder::add(&project, "encoder", 1);
    crate::tiny_published::add_model(&project, "published", 1);
    crate::tiny_comet::add_model(&project, "comet", 1);
    add_pair(&project, "first");
    project
}

/// Writes one pair in each format, as `NAME.tsv`, `NAME.tmx` and so on.
pub fn add_pair(project: &Project, name: &str) {
    let unit = format!(
        r#"<tu><tuv xml:lang="es"><seg>{name}</seg></tuv><tuv xml:lang="an"><seg>b</seg></tuv></tu>"#
    );
    project.write(
        &format!("{name}.tmx"),
        format!(r#"<tmx version="1.4"><header srclang="es"/><body>{unit}</body></tmx>"#),
    );
    let document = format!(r#"<src><seg id="1">{name}</seg></src><ref><seg id="1">b</seg></ref>"#);
    let unit = format!("<trans-unit><source>{name}</source><target>b</target></trans-unit>");
    for (extension, content) in [
        ("tsv", format!("{name}\tb\n")),
        ("csv", format!("{name},b\n")),
        ("jsonl", json!({"es": name, "an": "b"}).to_string()),
        ("xml", format!(r#"<dataset id="a"><doc id="a">{document}</doc></dataset>"#)),
        ("xlf", format!("<xliff><file><body>{unit}</body></file></xliff>")),
        ("po", format!("msgid \"{name}\"\nmsgstr \"b\"\n")),
    ] {
        project.write(&format!("{name}.{extension}"), content);
    }
    let parquet = build_parquet(&[[Some(name), Some("b")]], 1, Compression::UNCOMPRESSED);
    project.write(&format!("{name}.parquet"), parquet);
}

/// The stages that need nothing but torna.
pub fn self_contained() -> Vec<String> {
    stages("")
        .into_iter()
        .map(|(name, _)| name)
        .filter(|name| !NEED_MORE.contains(&name.as_str()))
        .collect()
}

#[test]
fn no_kind_is_left_out() {
    let stages = stages("");
    for line in Project::new().torna(&["stages"]).assert_exit_code(0).stdout.lines() {
        let kind = line.split(' ').next().unwrap();
        assert_eq!(stages.get(kind).map(|stage| &stage["kind"]), Some(&json!(kind)));
    }
}
