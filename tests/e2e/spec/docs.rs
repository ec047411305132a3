//! The documentation: its reference page is what the code says, and its specs are valid.

use std::fs;

use super::settings::{LOCAL_STAGE, run_with_slurm_settings};
use crate::project::{Project, SPEC, get_repository_root};
use crate::tiny_encoder;
use crate::web_server::WebServer;

#[test]
fn the_stage_reference_is_current() {
    let page = Project::new().torna(&["stages", "--markdown"]).assert_exit_code(0).stdout;
    expect_test::expect_file![get_repository_root().join("docs/stages.md")].assert_eq(&page);
}

/// The reference's examples, with what they download served by `server`, and with models that take no time.
fn create_examples_project(server: &WebServer) -> Project {
    let project = Project::new();
    let spec = project.torna(&["stages", "--examples"]).assert_exit_code(0).stdout;
    let arch = "{dim: 8, heads: 1, ffn: 8, encoder_layers: 1, decoder_layers: 1}";
    project
        .add_sample()
        .write(SPEC, spec)
        .edit("https://example.org", &server.url)
        .edit("kind: opus,", &format!("kind: opus, url: '{}',", server.url))
        .edit("arch: tiny, steps: 2000", &format!("arch: {arch}, steps: 2"))
        .edit("beam: 32", "beam: 2")
        .edit("kind: translate,", "kind: translate, max_length_ratio: 0,")
        .edit("kind: noisy_channel", "kind: noisy_channel\n    max_length_ratio: 0");
    tiny_encoder::add(&project, "encoder", 1);
    crate::tiny_comet::add_model(&project, "comet", 1);
    crate::tiny_published::add_model(&project, "published", 1);
    project
        .edit("facebook/nllb-200-distilled-600M", "./published")
        .edit("kind: comet,", "kind: comet, model: ./comet,");
    for path in ["/news.txt.gz", "/OPUS-wikimedia/v20230407/mono/an.txt.gz"] {
        server.serve(path, "a line of text\n");
    }
    project
}

#[test]
fn each_kind_has_an_example_that_runs() {
    let server = WebServer::start();
    let project = create_examples_project(&server);
    let spec = project.read(SPEC);
    let spec: Vec<_> = spec.lines().filter(|line| !line.contains("kind: apertium")).collect();
    let stages = project.write(SPEC, spec.join("\n")).run(&[]).stages();
    for kind in torna::list_builtin_kinds() {
        let section = project.torna(&["stages", kind.name]).assert_exit_code(0).stdout;
        let example = section.split_once("For example:\n  ").map(|(_, rest)| rest);
        let name = example.unwrap_or_else(|| panic!("add `{}` to stage_examples.yaml", kind.name));
        let has_run = |stage: &serde_json::Value| {
            stage["id"].as_str().unwrap().split('@').next() == name.split(':').next()
                && stage["status"] == "ran"
        };
        assert!(kind.name == "apertium" || stages.iter().any(has_run), "{}", kind.name);
    }
}

#[test]
#[ignore = "needs Apertium and apertium-spa-arg"]
fn the_example_of_apertium_runs() {
    let project = create_examples_project(&WebServer::start());
    project.run(&["spanish"]);
    assert_eq!(project.read_result("spanish").lines().count(), 50);
}

/// A block that starts with a comment such as `# cleaning.yaml` is that file, which later blocks may include.
#[test]
fn every_spec_in_the_docs_is_valid() {
    let pages =
        fs::read_dir(get_repository_root().join("docs")).unwrap().map(|page| page.unwrap().path());
    let mut checked_count = 0;
    for page in pages
        .chain([get_repository_root().join("README.md")])
        .filter(|page| page.extension().is_some_and(|extension| extension == "md"))
        // Its blocks are parts of the one spec that `each_kind_has_an_example_that_runs` runs.
        .filter(|page| !page.ends_with("stages.md"))
    {
        let (text, project) = (fs::read_to_string(&page).unwrap(), Project::new());
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let name = block
                .lines()
                .next()
                .unwrap()
                .strip_prefix("# ")
                .filter(|name| name.ends_with(".yaml"))
                .unwrap_or(SPEC);
            let process = if name == "slurm.yaml" {
                run_with_slurm_settings(&project, block, LOCAL_STAGE)
            } else {
                project.write(name, block).torna(&["graph", name])
            };
            assert!(process.status.success(), "{}: {}", page.display(), process.stderr);
            checked_count += 1;
        }
    }
    assert!(checked_count > 0);
}
