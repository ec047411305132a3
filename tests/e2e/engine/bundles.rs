//! `torna bundle` and `torna unbundle`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::project::{Project, SPEC};

const BUNDLE: &str = "paper.zip";
const STUDY: &str = r#"
vars: {steps: 1000, data: sample}
grid: {seed: [1, 2, 3]}
stages:
  raw: {kind: read, source: "${data}/train.src", target: "${data}/train.tgt"}
  test: {kind: read, source: "${data}/dev.src", target: "${data}/dev.tgt"}
  clean: {kind: dedup, input: raw, against: test}
  lengths: {kind: command, inputs: {text: clean.source}, outputs: [out], run: 'awk "{print NF}" "$text" > "$out"'}
  short: {kind: threshold, input: clean, scores: lengths.out, max: 12}
  vocab: {kind: vocab, inputs: short, size: 400}
  model: {kind: train, input: short, vocab: vocab, seed: "${seed}", steps: "${steps}", max_tokens: 300, precision: fp32,
          arch: {dim: 32, heads: 2, ffn: 32, encoder_layers: 1, decoder_layers: 1}}
  output: {kind: translate, model: model, input: test.source, beam: 1, max_length_ratio: 0.5, precision: fp32}
  table: {kind: compare, systems: {model: output@seed=*, copy: test.source}, reference: test.target, randomisation_trials: 10}
  size: {kind: command, inputs: {text: test.source}, outputs: [out], run: 'head -n 1 "$text"; wc -l < "$text" > "$out"'}
  shouted: {kind: command, inputs: {text: test.target}, outputs: [out], run: 'tr a-z A-Z < "$text" | cat -n > "$out"'}
"#;
const SCORES: &str = "
stages:
  test: {kind: read, text: data/test.txt}
  score: {kind: score, input: test, reference: test}
";

type Members = BTreeMap<String, Vec<u8>>;

fn write_bundle(project: &Project, args: &[&str]) -> Members {
    project.torna(&[&["bundle", "-o", BUNDLE], args].concat()).assert_exit_code(0);
    let mut zip = zip::ZipArchive::new(File::open(project.path(BUNDLE)).unwrap()).unwrap();
    let member_count = zip.len();
    let read_member = |index| {
        let (mut file, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        file.read_to_end(&mut bytes).unwrap();
        (file.name().unwrap().into_owned(), bytes)
    };
    (0..member_count).map(read_member).collect()
}

/// A project that has only a bundle of `members`.
fn create_reviewer(members: &Members) -> Project {
    let project = Project::new();
    let mut zip = zip::ZipWriter::new(File::create(project.path(BUNDLE)).unwrap());
    for (name, bytes) in members {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap();
    project
}

fn bundle_scores(args: &[&str]) -> Members {
    let project = Project::with_spec(SCORES);
    project.write("data/test.txt", "un dos tres cuatro\n").run(&[]);
    write_bundle(&project, &[&[SPEC], args].concat())
}

fn list_files(project: &Project) -> Vec<String> {
    let items = fs::read_dir(project.path("")).unwrap();
    items.map(|item| item.unwrap().file_name().into_string().unwrap()).sorted().collect()
}

#[test]
fn a_bundle_has_no_corpus_line_and_reproduces_without_training() {
    let author = Project::with_spec(STUDY);
    author.add_sample();
    let flags = ["--set", "steps=2", "--set", "seed=2,1"];
    author
        .torna(&["bundle", SPEC, "-o", BUNDLE])
        .assert_exit_code(1)
        .assert_stderr_contains(&["no current result"]);
    author.run(&[&flags[..], &["--name", "paper"]].concat());
    let members = write_bundle(&author, &[&[SPEC][..], &flags].concat());

    let corpora = ["train.src", "train.tgt", "dev.src", "dev.tgt"]
        .map(|name| author.read(format!("sample/{name}")))
        .concat();
    let list_quoting_members = |members: &Members| {
        let texts = members
            .iter()
            .filter_map(|(name, bytes)| Some((name, str::from_utf8(bytes).ok()?.to_lowercase())));
        let quoting = texts
            .filter(|(_, text)| corpora.lines().any(|line| line.len() > 12 && text.contains(line)));
        quoting.map(|(name, _)| name.clone()).collect_vec()
    };
    assert_eq!(list_quoting_members(&members), [""; 0]);
    let manifest: Value = serde_json::from_slice(&members["bundle.json"]).unwrap();
    let hash = blake3::hash(author.read("sample/train.src").as_bytes()).to_string();
    let input =
        json!({"stage": "raw", "field": "source", "path": "sample/train.src", "value": hash});
    assert_eq!(manifest["run"]["inputs"][0], input);
    assert_eq!(manifest["parameters"]["model@seed=2"]["steps"], 2);

    let reviewer = create_reviewer(&members);
    let unbundled = reviewer.torna(&["unbundle", BUNDLE]).assert_exit_code(0).stdout;
    assert!(unbundled.contains(&format!("sample/train.src  {hash:.16}")), "{unbundled}");
    assert!(unbundled.ends_with("torna run experiment.yaml\n"), "{unbundled}");
    let table = author.read("results/experiment/table/table.md");
    assert_eq!(reviewer.read("results/experiment/table/table.md"), table);
    assert!(reviewer.read("experiment-bundle/report.html").contains("--set steps=2"));
    reviewer.torna(&["cache", "gc", "--max-size", "1K"]).assert_exit_code(0);
    reviewer.torna(&["report", SPEC, "--run", "paper"]).assert_exit_code(0);
    let run = reviewer.add_sample().run(&[]);
    assert_eq!(run.list_executed_ids(), ["clean", "raw", "short", "shouted", "test"]);
    assert_eq!(reviewer.read_result("table.markdown"), table);
    reviewer.torna(&["cache", "verify"]).assert_exit_code(0);

    let complete = write_bundle(&author, &[&[SPEC, "--include-data"][..], &flags].concat());
    assert!(
        list_quoting_members(&complete).contains(&"project/experiment-bundle/report.html".into())
    );
    let reviewer = create_reviewer(&complete);
    reviewer.torna(&["unbundle", BUNDLE]).assert_exit_code(0);
    assert_eq!(reviewer.run(&[]).list_executed_ids(), [""; 0]);
}

#[test]
fn included_files_keep_their_layout_and_one_stage_can_be_added() {
    let author = Project::new();
    author
        .write("specs/paper.yaml", "include: [../shared/scores.yaml]")
        .write("shared/scores.yaml", SCORES);
    author.write("shared/data/test.txt", "un dos tres cuatro\n");
    author.torna(&["run", "specs/paper.yaml"]).assert_exit_code(0);
    let reviewer =
        create_reviewer(&write_bundle(&author, &["specs/paper.yaml", "--include", "test"]));
    for _ in 0..2 {
        reviewer.torna(&["unbundle", BUNDLE]).assert_exit_code(0);
    }
    let run = reviewer.torna(&["run", "specs/paper.yaml", "--json"]).assert_exit_code(0);
    assert_eq!(run.list_ids("cached"), ["score", "test"]);
}

#[test]
fn a_damaged_or_malformed_bundle_writes_nothing() {
    let members = bundle_scores(&[]);
    let assert_rejected = |members: &Members, message: &str| {
        let reviewer = create_reviewer(members);
        reviewer
            .torna(&["unbundle", BUNDLE])
            .assert_exit_code(1)
            .assert_stderr_contains(&[message]);
        assert_eq!(list_files(&reviewer), [BUNDLE]);
    };
    let edit = |change: &dyn Fn(&mut Members, &mut Value)| {
        let mut members = members.clone();
        let mut manifest = serde_json::from_slice(&members["bundle.json"]).unwrap();
        change(&mut members, &mut manifest);
        members.insert("bundle.json".into(), manifest.to_string().into());
        members
    };
    let scores = "results/score/out/scores.json";
    assert_rejected(
        &edit(&|members, _| members.get_mut(scores).unwrap().push(b' ')),
        "checksum mismatch",
    );
    assert_rejected(&edit(&|members, _| drop(members.remove(scores))), scores);
    assert_rejected(
        &edit(&|members, _| drop(members.insert("project/extra".into(), vec![]))),
        "does not list",
    );
    assert_rejected(&edit(&|_, manifest| manifest["version"] = json!(2)), "format version is 2");
    let outside = Project::new();
    let absolute = outside.path("escaped").display().to_string();
    let relative =
        format!("project/../{}/escaped", outside.path("").file_name().unwrap().display());
    for name in [
        absolute.clone(),
        format!("project/{absolute}"),
        relative,
        "results/score/../x".into(),
        "project/.torna/x".into(),
    ] {
        let members = edit(&|members, manifest| {
            members.insert(name.clone(), Vec::new());
            manifest["members"][&name] =
                json!({"blake3": blake3::hash(b"").to_string(), "is_executable": false});
        });
        assert_rejected(&members, "nothing was unpacked");
    }
    assert_eq!(list_files(&outside), [""; 0]);
}

#[test]
fn unbundle_overwrites_nothing_and_follows_no_link() {
    let members = bundle_scores(&["--include-data"]);
    let reviewer = create_reviewer(&members);
    reviewer.write(SPEC, "mine");
    reviewer
        .torna(&["unbundle", BUNDLE])
        .assert_exit_code(1)
        .assert_stderr_contains(&["experiment.yaml exists"]);
    assert_eq!((reviewer.read(SPEC), list_files(&reviewer).len()), ("mine".into(), 2));

    let (reviewer, outside) = (create_reviewer(&members), Project::new());
    std::os::unix::fs::symlink(outside.path(""), reviewer.path("data")).unwrap();
    reviewer
        .torna(&["unbundle", BUNDLE])
        .assert_exit_code(1)
        .assert_stderr_contains(&["data is a link"]);
    assert_eq!(list_files(&outside), [""; 0]);
}
