//! What moves a key and what doesn't, and the keys and outputs that every release must keep.

use std::fmt::Write;

use itertools::Itertools;
use serde_json::{Value, json};

use crate::every_kind::{self, NEED_MORE};
use crate::project::{Project, SPEC, get_repository_root};
use crate::tiny_encoder;

/// Only planned, and never asked for anything.
const URL: &str = "http://127.0.0.1:1";

fn run_every_kind() -> Project {
    let project = every_kind::project(URL);
    project.run(&every_kind::self_contained().iter().map(String::as_str).collect_vec());
    project
}

/// If this fails, users' caches would be rebuilt or, worse, served stale. A new output needs a new `VERSION` of its kind.
#[test]
fn keys_and_outputs_are_those_of_the_last_release() {
    // The last digits of a model's numbers differ between kinds of CPU, and with them the keys of what reads them.
    const INEXACT: [&str; 9] = [
        "similarity",
        "train",
        "channel",
        "train_lm",
        "translate",
        "sampled",
        "noisy_channel",
        "rescore",
        "tune",
    ];
    let (project, mut golden) = (run_every_kind(), String::new());
    for (name, stage) in every_kind::stages(URL).iter().filter(|(name, _)| *name != "apertium") {
        let planned = project.plan(&[name]).stage(name);
        let key = planned["key"].as_str().unwrap();
        if NEED_MORE.contains(&name.as_str()) {
            writeln!(golden, "{name}\n  key {key}").unwrap();
            continue;
        }
        let entry = project.path(".torna/v1/store").join(key);
        let manifest: torna_cache::Manifest =
            serde_json::from_str(&project.read(entry.join("manifest.json"))).unwrap();
        let reads_inexact = stage.as_object().unwrap().iter().any(|(field, value)| {
            field != "kind" && INEXACT.iter().any(|inexact| value == inexact)
        });
        let key_fields = manifest.provenance.key_fields.iter().map(|(name, value)| {
            format!("{name}={}", if value.starts_with('#') { "#" } else { value })
        });
        let key = if reads_inexact { key_fields.format(" ").to_string() } else { key.into() };
        let output = match stage["kind"].as_str().unwrap() {
            "train" | "train_lm" => {
                format!("loss {:.2}", planned["metrics"]["train_loss"].as_f64().unwrap())
            }
            "comet" => format!("mean {:.3}", planned["metrics"]["comet"].as_f64().unwrap()),
            "similarity" => format!("mean {:.2}", planned["metrics"]["mean"].as_f64().unwrap()),
            "translate" | "noisy_channel" | "rerank" | "mbr" => {
                let start = |line: &str| line.chars().take(12).collect::<String>();
                project.read_result(name).lines().take(2).map(start).join(" / ")
            }
            "rescore" => {
                let first = &torna_nbest::read(&project.get_result_path(name))
                    .unwrap()
                    .next()
                    .unwrap()
                    .unwrap()
                    .hypotheses[0];
                format!("{:.1} {:.1}", first.channel.unwrap(), first.lm.unwrap())
            }
            "tune" => project.read_result(name).trim().into(),
            _ => manifest.files.get_subtree("".as_ref()).compute_digest().to_string(),
        };
        writeln!(golden, "{name}\n  key {key}\n  out {output}").unwrap();
    }
    expect_test::expect_file![get_repository_root().join("tests/e2e/golden_keys.txt")]
        .assert_eq(&golden);
}

#[test]
fn each_parameter_of_each_kind_moves_the_key() {
    vary_parameters(&run_every_kind(), |kind| kind != "apertium");
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn each_parameter_of_apertium_moves_the_key() {
    let project = every_kind::project(URL);
    project.write("pair/modes/arg-spa.mode", "cat\n").run(&["select", "dev"]);
    vary_parameters(&project, |kind| kind == "apertium");
}

fn vary_parameters(project: &Project, is_selected: fn(&str) -> bool) {
    tiny_encoder::add(project, "other-encoder", 2);
    crate::tiny_published::add_model(project, "other-published", 2);
    crate::tiny_comet::add_model(project, "other-comet", 2);
    every_kind::add_pair(project, "second");
    let stages = every_kind::stages(URL);
    // The key of a stage, if it is a valid one.
    let plan_key = |stage: &Value| {
        let mut stages = stages.clone();
        stages.insert("varied".into(), stage.clone());
        every_kind::write_spec(project, &stages);
        let planned = project.torna(&["plan", SPEC, "varied", "--json"]);
        planned
            .status
            .success()
            .then(|| planned.stage("varied")["key"].as_str().map(String::from))
            .flatten()
    };
    let kinds = torna::list_builtin_kinds();
    let mut wrong = Vec::new();
    for kind in kinds.iter().filter(|kind| is_selected(kind.name)) {
        let bases = stages
            .values()
            .filter(|stage| stage["kind"] == kind.name)
            .map(|stage| (stage, plan_key(stage).unwrap()))
            .collect_vec();
        let mut parameters = list_parameters(&(kind.schema)(), &[]);
        parameters.push((
            vec!["resources".into(), "threads".into()],
            json!({"type": "integer", "x-unkeyed": true}),
        ));
        for (path, schema) in parameters {
            let values = list_trial_values(&schema);
            let mut moves =
                bases.iter().cartesian_product(&values).filter_map(|((base, key), value)| {
                    let mut varied = (*base).clone();
                    add_prerequisites(&path[0], &mut varied);
                    let key = if varied == **base { key.clone() } else { plan_key(&varied)? };
                    *path.iter().fold(&mut varied, |parent, name| &mut parent[name]) =
                        value.clone();
                    Some(plan_key(&varied)? != key)
                });
            let is_right = if schema["x-unkeyed"] == true {
                moves.next() == Some(false)
            } else {
                moves.any(|moved| moved)
            };
            if !is_right {
                wrong.push(format!("{}.{}", kind.name, path.join(".")));
            }
        }
    }
    assert!(wrong.is_empty(), "wrongly keyed, or no value that was tried is valid: {wrong:?}");
}

/// Removes the fields that `parameter` excludes, or adds those that it requires.
fn add_prerequisites(parameter: &str, stage: &mut Value) {
    if parameter == "weights" && stage["kind"] == "rerank" {
        stage.as_object_mut().unwrap().remove("channel_weight");
    } else if parameter == "password" {
        stage["unpack"] = json!("zip");
    } else if stage["kind"] == "mbr" && matches!(parameter, "source" | "model") {
        *stage = json!({"kind": "mbr", "input": "translate", "metric": "comet", "source": "dev.source", "model": "./comet"});
    } else if parameter == "lora" {
        stage["init"] = json!("file");
    } else if stage["kind"] == "download" && matches!(parameter, "dataset" | "files" | "revision") {
        *stage = json!({"kind": "download", "dataset": "some/pairs"});
    }
}

fn list_alternatives(schema: &Value) -> Vec<&Value> {
    let inner = ["anyOf", "oneOf", "allOf"]
        .iter()
        .filter_map(|keyword| schema[keyword].as_array())
        .flatten();
    std::iter::once(schema).chain(inner.flat_map(list_alternatives)).collect()
}

/// The path and schema of each parameter, those inside a mapping included.
fn list_parameters(schema: &Value, parent: &[String]) -> Vec<(Vec<String>, Value)> {
    let fields = list_alternatives(schema)
        .into_iter()
        .filter_map(|schema| schema["properties"].as_object())
        .flatten();
    let mut found = fields
        .flat_map(|(name, field)| {
            list_parameters(field, &[parent, std::slice::from_ref(name)].concat())
        })
        .collect_vec();
    if found.is_empty() {
        found.push((parent.into(), schema.clone()));
    }
    found
}

/// Values to try for a parameter. Most are invalid for any one of them.
fn list_trial_values(schema: &Value) -> Vec<Value> {
    let list_for_schema = |form: &Value| -> Vec<Value> {
        let is = |name: &str| {
            form["type"] == name
                || form["type"].as_array().is_some_and(|types| types.contains(&json!(name)))
        };
        let listed = |values: Value| values.as_array().unwrap().clone();
        match form["x-accepts"].as_array().map(|types| types.first().and_then(Value::as_str)) {
            Some(Some("text" | "scores")) => {
                listed(json!(["dev.target", "dev.source", "dev", "pair", "read"]))
            }
            Some(Some("parallel")) => listed(json!(["pair"])),
            Some(Some("model")) => listed(json!(["channel", "train", "file"])),
            Some(Some("nbest")) => listed(json!(["noisy_channel", "sampled", "tsv", "file"])),
            Some(Some("weights")) => listed(json!(["tune"])),
            Some(None) => listed(json!(["file", ["perfect", "score"]])),
            // An untyped directory is accepted as any other type.
            Some(_) => listed(json!(["file"])),
            None if form["x-path"] == true => listed(json!([
                "second.tsv",
                "second.tmx",
                "./other-encoder",
                "./other-comet",
                "./other-published",
                "pair"
            ])),
            None if form["enum"].is_array() => listed(form["enum"].clone()),
            None if form["const"].is_string() => vec![form["const"].clone()],
            None if is("boolean") => listed(json!([true, false])),
            None if is("integer") || is("number") => listed(json!([2, 0.25, 4, 64, 500, 1])),
            None if is("array") => list_trial_values(&form["items"])
                .into_iter()
                .flat_map(|item| [json!([item]), json!([item, item])])
                .chain(listed(json!([[2, 1], ["es", "an"], []])))
                .collect(),
            None if form["properties"]["find"].is_object() => {
                vec![json!({"find": "a", "with": ""})]
            }
            None if form["additionalProperties"]["properties"]["target_language"].is_object() => {
                vec![json!({"<arg>": {"target_language": "arg_Latn"}})]
            }
            None if is("object") => list_trial_values(&form["additionalProperties"])
                .into_iter()
                .map(|value| json!({"other": value}))
                .collect(),
            None if is("string") => listed(json!([
                "cat",
                "right",
                "windows-1252",
                "spa-arg",
                format!("{URL}/other.zip"),
                "0a".repeat(32),
                "system"
            ])),
            None => Vec::new(),
        }
    };
    list_alternatives(schema)
        .into_iter()
        .flat_map(list_for_schema)
        .filter(|value| !value.is_null())
        .collect()
}

const TRAINING: &str = "
grid: {seed: [1], beam: {narrow: {size: 1}, wide: {size: 2}}}
stages:
  pairs: {kind: read, source: sample/dev.src, target: sample/dev.tgt}
  kept: {kind: ratio_filter, input: pairs, max_tokens: 100}
  vocab: {kind: vocab, inputs: kept, size: 300}
  model:
    kind: train
    input: kept
    vocab: vocab
    steps: 3
    lr: 5e-5
    seed: ${seed}
    arch: {dim: 8, heads: 1, ffn: 8, encoder_layers: 1, decoder_layers: 1}
  output: {kind: translate, model: model, input: pairs.source, beam: '${beam.size}', max_length_ratio: 0}
  table: {kind: compare, systems: output@beam=*@seed=*, reference: pairs.target, randomisation_trials: 0}
";

fn run_training() -> Project {
    let project = Project::with_spec(TRAINING);
    project.add_sample().run(&[]);
    project
}

#[test]
fn how_a_spec_is_written_moves_no_key() {
    let project = run_training();
    for (old, new) in [
        ("stages:", "# A comment.\nstages:"),
        ("input: pairs, max_tokens: 100", "max_tokens: 100, input: pairs"),
        ("kept", "renamed"),
        (
            "steps: 3",
            "steps: 3\n    dropout: 0.1\n    checkpoint_every: 2\n    resources: {threads: 1}",
        ),
        ("5e-5", "5.0e-5"),
        ("5.0e-5", "0.00005"),
    ] {
        assert_eq!(
            project.edit(old, new).run(&[]).list_executed_ids(),
            [""; 0],
            "after writing {new}"
        );
    }
    project.write("sample/dev.src", project.read("sample/dev.src"));
    assert_eq!(project.run(&[]).list_executed_ids(), [""; 0]);
}

#[test]
fn writing_out_the_schema_defaults_of_every_kind_moves_no_key() {
    /// Adds each unset field that has a default, here and in nested mappings. Returns how many.
    fn add_defaults(value: &mut Value, schema: &Value) -> usize {
        let properties = list_alternatives(schema)
            .into_iter()
            .filter_map(|schema| schema["properties"].as_object());
        let Some(fields) = value.as_object_mut() else {
            return 0;
        };
        let mut added_count = 0;
        for (name, field) in properties.flatten() {
            if !fields.contains_key(name) && !field["default"].is_null() {
                fields.insert(name.clone(), field["default"].clone());
                added_count += 1;
            }
            added_count += fields.get_mut(name).map_or(0, |value| add_defaults(value, field));
        }
        added_count
    }

    let (project, mut stages) = (run_every_kind(), every_kind::stages(URL));
    let plan_keys = |stages: &serde_json::Map<String, Value>| {
        every_kind::write_spec(&project, stages);
        let names = stages.keys().map(String::as_str).filter(|name| *name != "apertium");
        let planned = project.plan(&names.collect_vec()).stages();
        planned
            .iter()
            .map(|stage| format!("{} {}", stage["id"], stage["key"].as_str().unwrap()))
            .collect_vec()
    };
    let expected = plan_keys(&stages);
    let kinds = torna::list_builtin_kinds();
    let mut added_count = 0;
    for stage in stages.values_mut() {
        let kind = kinds.iter().find(|kind| stage["kind"] == kind.name).unwrap();
        added_count += add_defaults(stage, &(kind.schema)());
    }
    assert!(added_count > 100, "only {added_count} defaults were found");
    assert_eq!(plan_keys(&stages), expected);
}

#[test]
fn an_edit_reruns_only_what_it_affects() {
    let project = run_training();
    assert_eq!(
        project.edit("narrow", "greedy").plan(&[]).stage("table")["reason"],
        "systems labels: seed=1@beam=narrow, seed=1@beam=wide -> seed=1@beam=greedy, seed=1@beam=wide"
    );
    assert_eq!(project.run(&[]).list_executed_ids(), ["table"]);
    let (greedy, wide) = ("greedy: {size: 1}", "wide: {size: 2}");
    assert_eq!(
        project
            .edit(&format!("{greedy}, {wide}"), &format!("{wide}, {greedy}"))
            .run(&[])
            .list_executed_ids(),
        ["table"]
    );
    assert_eq!(
        project.edit("max_tokens: 100", "max_tokens: 120").run(&[]).list_executed_ids(),
        ["kept"]
    );
    assert_eq!(
        project.edit("seed: [1]", "seed: [1, 2]").run(&[]).list_executed_ids(),
        ["model@seed=2", "output@seed=2@beam=greedy", "output@seed=2@beam=wide", "table"]
    );
}
