//! The shipped experiments, as `torna init` writes them.

use std::io::Write;

use itertools::Itertools;
use parquet::basic::Compression;

use crate::parquet_file::build_parquet;
use crate::project::{Project, SPEC, get_repository_root};
use crate::web_server::WebServer;

fn init_project(template: &str) -> Project {
    let project = Project::new();
    project.torna(&["init", template]).assert_exit_code(0);
    project
}

#[test]
fn the_quickstart_beats_copying_and_then_has_nothing_to_do() {
    let project = Project::new();
    project.torna(&["init"]).assert_exit_code(0);
    let run = project.run(&[]);
    let get_metric = |id: &str, name: &str| run.stage(id)["metrics"][name].as_f64().unwrap();
    for id in ["scores@bt=short", "scores@bt=long"] {
        assert!(get_metric(id, "bleu") > get_metric("copying", "bleu") + 20.0, "{}", run.stdout);
    }
    assert!(get_metric("unique", "dropped") > 0.0 && get_metric("plausible", "dropped") > 0.0);
    let rerun = project.run(&[]);
    assert_eq!(rerun.list_ids("cached").len(), run.stages().len(), "{}", rerun.stdout);
}

#[test]
fn the_multi30k_template_reads_the_archive_of_its_repository() {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    let names = ["train", "val", "test_2016_flickr"].iter().cartesian_product(["en", "de", "fr"]);
    for (name, language) in names {
        let path = format!("dataset-master/data/task1/tok/{name}.lc.norm.tok.{language}");
        archive.start_file(path, zip::write::SimpleFileOptions::default()).unwrap();
        writeln!(archive, "{name} in {language} .").unwrap();
    }
    let (server, project) = (WebServer::start(), init_project("multi30k"));
    server.serve("/master.zip", archive.finish().unwrap().into_inner());
    let url = format!("url={}/master.zip", server.url);
    let run = project.run(&["--set", &url, "--set", "steps=1"]);
    assert!(run.stage("scores")["metrics"]["bleu"].is_number(), "{}", run.stdout);
    assert_eq!(project.read("results/experiment/test/target"), "test_2016_flickr in de .\n");
}

#[test]
fn init_overwrites_nothing() {
    let project = Project::new();
    project
        .write("sample/test.tgt", "mine")
        .torna(&["init"])
        .assert_exit_code(2)
        .assert_stderr_contains(&["sample/test.tgt already exists"]);
    assert!(!project.path(SPEC).exists() && project.read("sample/test.tgt") == "mine");
}

#[test]
fn the_template_for_two_files_asks_for_them_and_ends_in_a_table() {
    let project = Project::new();
    project
        .torna(&["init", "own-data"])
        .assert_exit_code(0)
        .assert_stderr_contains(&["first: write the paths of your two files"]);
    project.assert_spec_rejected(&[], &["corpus.source"]);
    let files = [
        "--set",
        "source=sample/train.src",
        "--set",
        "target=sample/train.tgt",
        "--set",
        "steps=3",
    ];
    assert!(
        project
            .add_sample()
            .torna(&[&["run", SPEC], &files[..]].concat())
            .assert_exit_code(0)
            .stdout
            .contains("copying the source")
    );
}

#[test]
fn the_papers_experiments_are_valid_at_both_sizes() {
    for template in ["spa-arg", "wmt24", "wmt24-nllb", "ablation", "bt-length"] {
        for scale in ["scale=cpu", "scale=paper"] {
            let graph = init_project(template)
                .torna(&["graph", SPEC, "--set", scale])
                .assert_exit_code(0)
                .stdout;
            assert!(graph.contains("flores_archive"), "{template} does not download by default");
        }
    }
}

#[test]
fn the_recipe_and_its_tables_are_valid() {
    assert!(
        init_project("recipe")
            .torna(&["graph", SPEC])
            .assert_exit_code(0)
            .stdout
            .contains("flores_archive")
    );
    let steps = get_repository_root().join("pipelines/recipe-steps.yaml");
    let graph =
        Project::new().torna(&["graph", steps.to_str().unwrap()]).assert_exit_code(0).stdout;
    assert!(graph.contains("on_test@lang=arn"));
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn the_recipe_runs_and_gives_apertium_only_training_text() {
    let project = init_project("recipe");
    project.add_sample();
    for (file, sample) in [
        ("data/mono/spa/news.gz", "train.src"),
        ("data/mono/arg/news.gz", "mono.tgt"),
        ("data/parallel/spa-arg/news.spa.gz", "train.src"),
        ("data/parallel/spa-arg/news.arg.gz", "train.tgt"),
        ("flores/tune.spa", "dev.src"),
        ("flores/tune.arg", "dev.tgt"),
        ("flores/test.spa", "test.src"),
        ("flores/test.arg", "test.tgt"),
    ] {
        project.write(file, project.read(format!("sample/{sample}")));
    }
    let settings = [
        "data=data",
        "flores=flores",
        "lang=arg",
        "languages.arg.model=adapted",
        "steps={student: 4, channel: 2, adapted: 2, lm: 2}",
    ];
    let run =
        project.run(&settings.iter().flat_map(|setting| ["--set", setting]).collect::<Vec<_>>());
    assert_eq!(project.read("results/experiment/translation@lang=arg").lines().count(), 100);

    let by_apertium = run.stages().into_iter().filter(|stage| stage["kind"] == "apertium");
    itertools::assert_equal(by_apertium.map(|stage| stage["id"].clone()), ["translated@lang=arg"]);
    let given = project.read("results/experiment/sentences");
    let test = project.read("flores/test.spa");
    assert!(test.lines().all(|line| given.lines().all(|other| other != line)));
}

#[test]
fn a_new_seed_of_the_length_study_adds_only_trainings_and_translations() {
    let project = init_project("bt-length");
    let list_instances = |seeds: &str| {
        let graph = project.torna(&["graph", SPEC, "--set", seeds]).assert_exit_code(0).stdout;
        graph
            .lines()
            .filter_map(|line| Some(line.split_once("label=\"")?.1.to_owned()))
            .collect::<Vec<_>>()
    };
    let (before, mut added) = (list_instances("seed=1"), list_instances("seed=1,2"));
    added.retain(|instance| !before.contains(instance));
    assert_eq!(added.len(), 17);
    let is_expected = |id: &String| {
        ["warm_start@", "model@", "output@"].iter().any(|stage| id.starts_with(stage))
    };
    assert!(added.iter().all(is_expected), "{added:?}");
}

#[test]
fn the_study_goes_from_parquet_to_a_table_that_its_bundle_reproduces() {
    let add_inputs = |project: &Project| {
        let [source, target] =
            ["src", "tgt"].map(|side| project.add_sample().read(format!("sample/train.{side}")));
        let pairs =
            source.lines().zip(target.lines()).map(|(a, b)| [Some(a), Some(b)]).collect_vec();
        project.write("crawl.parquet", build_parquet(&pairs[..200], 64, Compression::SNAPPY));
        for (index, name) in ["mono", "dev", "news", "speech"].into_iter().enumerate() {
            for (side_index, side) in ["src", "tgt"].into_iter().enumerate() {
                let rows = &pairs[200 + 20 * index..][..20];
                let text = rows.iter().map(|row| row[side_index].unwrap()).join("\n");
                project.write(&format!("data/{name}.{side}"), text);
            }
        }
        crate::tiny_encoder::add(project, "encoder", 1);
    };
    let author = init_project("study");
    add_inputs(&author);
    author.edit("kind: translate,", "kind: translate, max_length_ratio: 0,").edit(
        "arch: tiny",
        "arch: {dim: 8, heads: 1, ffn: 8, encoder_layers: 1, decoder_layers: 1}",
    );
    let settings = [
        "columns=[translation.es, translation.an]",
        "encoder=./encoder",
        "subwords=350",
        "steps=2",
    ];
    let flags = settings.iter().flat_map(|setting| ["--set", setting]).collect_vec();
    assert!(author.run(&flags).list_ids("ran").contains(&"backward@round=first".into()));
    let table = author.read("results/experiment/table/table.md");
    assert!(["two rounds", "news", "speech"].iter().all(|text| table.contains(text)), "{table}");
    author.torna(&[&["bundle", SPEC, "-o", "paper.zip"], &flags[..]].concat()).assert_exit_code(0);

    let reviewer = Project::new();
    reviewer.torna(&["unbundle", author.path("paper.zip").to_str().unwrap()]).assert_exit_code(0);
    add_inputs(&reviewer);
    let stages = reviewer.run(&[]).stages();
    let trainings = stages.iter().filter(|stage| stage["kind"] == "train");
    assert_eq!(trainings.map(|stage| &stage["status"]).dedup().collect_vec(), ["cached"]);
    assert_eq!(reviewer.read("results/experiment/table/table.md"), table);
}
