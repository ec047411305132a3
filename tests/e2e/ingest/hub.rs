//! `similarity` with an encoder from the model hub: when it is fetched, and the hub's variables.

use std::fs;
use std::process::Command;
use std::time::Duration;

use crate::project::{Project, RunningProcess, SPEC, get_required_path};
use crate::tiny_encoder;
use crate::web_server::{Fault, WebServer, compute_etag};

const COMMIT: &str = "c0ffee00c0ffee00c0ffee00c0ffee00c0ffee00";
const REPO_DIRECTORY: &str = "models--some--encoder";
const PROMPT_CONFIG: &str = "config_sentence_transformers.json";
const QUERY_PROMPT: &str = r#"{"prompts": {"query": "q: "}, "default_prompt_name": "query"}"#;

/// The hub's documented protocol: weights redirect to a storage host that sends none of the hub's
/// headers, and other files redirect within the hub.
struct MockHub {
    api: WebServer,
    storage: WebServer,
}

impl MockHub {
    fn publish_encoder(&self, project: &Project, directory: &str, branch: &str, commit: &str) {
        for (name, content) in list_files(project, directory) {
            let (etag, commit_header) =
                (compute_etag(&content), format!("X-Repo-Commit: {commit}"));
            let mut headers = vec![commit_header.clone(), format!("X-Linked-ETag: \"{etag}\"")];
            let status = if name.ends_with(".safetensors") {
                headers.push(format!("X-Linked-Size: {}", content.len()));
                headers.push(format!("Location: {}/{etag}", self.storage.url));
                self.storage.serve(&format!("/{etag}"), content);
                302
            } else {
                let path = format!("/api/resolve-cache/models/some/encoder/{commit}/{name}");
                headers.push(format!("Location: {path}"));
                self.api.serve_resource(&path, 200, vec![commit_header], content);
                307
            };
            for revision in [branch, commit] {
                let path = format!("/some/encoder/resolve/{revision}/{name}");
                self.api.serve_resource(&path, status, headers.clone(), "Redirecting");
            }
        }
    }
}

fn list_files(project: &Project, directory: &str) -> Vec<(String, Vec<u8>)> {
    let root = project.path(directory);
    let entries = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    let read_entry = |entry: walkdir::DirEntry| {
        let name = entry.path().strip_prefix(&root).unwrap().display().to_string();
        Some((name, fs::read(entry.path()).ok()?))
    };
    entries.filter_map(read_entry).collect()
}

/// A project with `HOME` inside it, whose encoder is both in `./encoder` and on a mock hub.
fn create_project() -> (Project, MockHub) {
    let mut project = Project::with_spec(
        "vars: {model: some/encoder, revision: main}
stages:
  pairs: {kind: read, source: source.txt, target: target.txt}
  cosines: {kind: similarity, input: pairs, model: '${model}', revision: '${revision}'}",
    );
    tiny_encoder::add(
        project.write("source.txt", "ab\n").write("target.txt", "cd\n"),
        "encoder",
        1,
    );
    let hub = MockHub { api: WebServer::start(), storage: WebServer::start() };
    hub.publish_encoder(&project, "encoder", "main", COMMIT);
    hub.api.lock_state().not_found.headers = vec!["X-Error-Code: EntryNotFound".into()];
    project.env("NO_PROXY", "127.0.0.1");
    project.env("HF_ENDPOINT", &hub.api.url);
    project.env("HOME", project.path("home").to_str().unwrap());
    (project, hub)
}

/// Runs `torna ARGS` with `variables` in place of any hub variables that the test run inherited.
fn run_with_variables(
    project: &Project,
    args: &[&str],
    variables: &[(&str, &str)],
) -> crate::project::CompletedProcess {
    let mut command = project.command(args);
    for (name, _) in std::env::vars() {
        let prefixes = ["HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE"];
        if name != "HF_ENDPOINT" && prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command.envs(variables.iter().copied());
    RunningProcess::new(command).wait()
}

/// Runs the spec successfully, and returns the ids of the stages that ran.
#[track_caller]
fn run_spec(project: &Project, args: &[&str], variables: &[(&str, &str)]) -> Vec<String> {
    let args = [&["run", SPEC, "--json"], args].concat();
    run_with_variables(project, &args, variables).assert_exit_code(0).list_executed_ids()
}

#[test]
fn only_run_downloads_and_only_once() {
    let (project, hub) = create_project();
    run_with_variables(&project, &["plan", SPEC], &[]).assert_exit_code(0);
    for args in [
        &["status", SPEC][..],
        &["path", SPEC, "cosines"],
        &["logs", SPEC, "cosines"],
        &["report", SPEC],
        &["graph", SPEC],
        &["cache", "gc"],
    ] {
        run_with_variables(&project, args, &[]);
    }
    assert!(hub.api.take_requests().is_empty());

    assert_eq!(run_spec(&project, &[], &[]), ["cosines", "pairs"]);
    hub.api.take_requests();
    assert!(run_spec(&project, &[], &[]).is_empty());
    assert!(run_spec(&project, &["--set", "model=./encoder"], &[]).is_empty());
    assert!(hub.api.take_requests().is_empty());
    let repo_directory = project.path("home/.cache/huggingface/hub").join(REPO_DIRECTORY);
    assert_eq!(project.read(repo_directory.join("refs/main")), COMMIT);
    assert!(repo_directory.join(format!("snapshots/{COMMIT}/1_Pooling/config.json")).is_symlink());
}

#[test]
fn cache_variables_have_the_hub_s_precedence() {
    let (project, _hub) = create_project();
    let xdg = project.path("xdg");
    let variables = [
        ("XDG_CACHE_HOME", xdg.to_str().unwrap()),
        ("HF_HOME", "~/hf"),
        ("HF_HUB_CACHE", "~/models"),
    ];
    let caches =
        ["home/.cache/huggingface/hub", "xdg/huggingface/hub", "home/hf/hub", "home/models"];
    for (variable_count, cache) in caches.into_iter().enumerate() {
        run_spec(&project, &[], &variables[..variable_count]);
        assert!(project.path(cache).join(REPO_DIRECTORY).join("refs/main").exists(), "{cache}");
    }
}

#[test]
fn offline_mode_sends_no_request() {
    let (project, hub) = create_project();
    let offline = [("HF_HUB_OFFLINE", "true")];
    run_with_variables(&project, &["run", SPEC], &offline)
        .assert_exit_code(2)
        .assert_stderr_contains(&["some/encoder", "HF_HUB_OFFLINE"]);
    assert!(hub.api.take_requests().is_empty());
    run_spec(&project, &["pairs", "cosines"], &[("HF_HUB_OFFLINE", "0")]);
    hub.api.take_requests();
    assert_eq!(run_spec(&project, &["--force", "cosines"], &offline), ["cosines"]);
    assert!(hub.api.take_requests().is_empty());
}

#[test]
fn the_token_goes_only_to_the_hub_and_an_empty_one_is_unset() {
    let (project, hub) = create_project();
    project.write("home/logged-in/token", "stored\n");
    let logged_in = project.path("home/logged-in");
    for (home, token, expected) in [
        ("~/anonymous", "", None),
        ("~/variable", "given", Some("Bearer given")),
        (logged_in.to_str().unwrap(), "", Some("Bearer stored")),
    ] {
        run_spec(&project, &[], &[("HF_HOME", home), ("HF_TOKEN", token)]);
        let (api_requests, storage_requests) =
            (hub.api.take_requests(), hub.storage.take_requests());
        assert!(!api_requests.is_empty() && !storage_requests.is_empty());
        assert!(api_requests.iter().all(|request| request.authorization.as_deref() == expected));
        assert!(storage_requests.iter().all(|request| request.authorization.is_none()));
    }
}

#[test]
fn a_download_obeys_retry_after_and_resumes_in_the_next_run() {
    let (project, hub) = create_project();
    hub.api.lock_state().faults.push_back(Fault::StatusWithHeader(429, "Retry-After: 1".into()));
    hub.storage.lock_state().faults.extend([Fault::TruncateAfter(9), Fault::Status(403)]);
    run_with_variables(&project, &["run", SPEC], &[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["model.safetensors", "403"]);
    let requests = hub.api.take_requests();
    assert!(requests[1].time - requests[0].time >= Duration::from_secs(1));

    run_spec(&project, &[], &[]);
    let requests = hub.storage.take_requests();
    assert!(requests.iter().all(|request| request.method == "GET"));
    itertools::assert_equal(requests.iter().map(|request| request.range_start), [0, 9, 9]);
    assert!(run_spec(&project, &["--set", "model=./encoder"], &[]).is_empty());
}

#[test]
fn a_revision_selects_the_files() {
    let (project, hub) = create_project();
    let other_commit = "a".repeat(40);
    tiny_encoder::add(&project, "other", 2);
    hub.publish_encoder(&project, "other", "refs%2Fpr%2F1", &other_commit);
    run_spec(&project, &[], &[]);
    assert!(run_spec(&project, &["--set", &format!("revision={COMMIT}")], &[]).is_empty());
    assert_eq!(run_spec(&project, &["--set", "revision=refs/pr/1"], &[]), ["cosines"]);
    assert!(run_spec(&project, &["--set", "model=./other"], &[]).is_empty());

    hub.api.lock_state().not_found.headers =
        vec!["X-Error-Code: RevisionNotFound".into(), "X-Error-Message: Invalid rev id: v9".into()];
    run_with_variables(&project, &["run", SPEC, "--set", "revision=v9"], &[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["Invalid rev id: v9"]);
}

#[test]
fn a_model_that_version_0_1_downloaded_is_found_and_gains_its_prompt() {
    let (project, hub) = create_project();
    // That version wrote plain files, under `HOME` whatever `XDG_CACHE_HOME` said.
    let repo_directory = format!("home/.cache/huggingface/hub/{REPO_DIRECTORY}");
    project.write(&format!("{repo_directory}/refs/main"), COMMIT);
    for (name, content) in list_files(&project, "encoder") {
        project.write(&format!("{repo_directory}/snapshots/{COMMIT}/{name}"), content);
    }
    run_spec(&project, &["--set", "model=./encoder"], &[]);
    let xdg = [("XDG_CACHE_HOME", "~/xdg")];
    hub.api.lock_state().faults.push_back(Fault::Status(503));
    assert!(run_spec(&project, &[], &xdg).is_empty());
    assert_eq!(hub.api.take_requests().len(), 1);

    project.write(&format!("encoder/{PROMPT_CONFIG}"), QUERY_PROMPT);
    hub.publish_encoder(&project, "encoder", "main", COMMIT);
    assert_eq!(run_spec(&project, &[], &xdg), ["cosines"]);
    assert!(run_spec(&project, &["--set", "model=./encoder"], &xdg).is_empty());
    assert!(hub.api.take_requests().iter().all(|request| request.target.ends_with(PROMPT_CONFIG)));
}

#[test]
#[ignore = "downloads an encoder, and needs huggingface_hub in TORNA_TEST_PYTHON"]
fn huggingface_hub_reads_a_real_download_offline() {
    const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
    let mut project = Project::with_spec(&format!(
        "stages:
  pairs: {{kind: read, source: text, target: text}}
  cosines: {{kind: similarity, input: pairs, model: {MODEL}}}"
    ));
    let hf_home = project.path("hf");
    project.env("HF_HOME", hf_home.to_str().unwrap());
    project.env("HF_HUB_CACHE", hf_home.join("hub").to_str().unwrap());
    project.write("text", "The cat sleeps.\n").run(&[]);
    assert_eq!(project.read_result("cosines.scores"), "1.00000\n");

    let script = format!(
        "import huggingface_hub as hub, safetensors
path = hub.hf_hub_download('{MODEL}', 'model.safetensors', cache_dir='hf/hub', local_files_only=True)
assert safetensors.safe_open(path, 'numpy').keys()"
    );
    let mut python = Command::new(get_required_path("TORNA_TEST_PYTHON"));
    python.args(["-c", &script]).current_dir(project.path(""));
    RunningProcess::new(python).wait().assert_exit_code(0);
}

#[test]
fn a_published_model_is_fetched_by_run_and_translate_and_a_gated_one_says_how_to_log_in() {
    let (project, hub) = create_project();
    crate::tiny_published::add_model(&project, "published", 1);
    hub.api.lock_state().resources.clear();
    hub.publish_encoder(&project, "published", "main", COMMIT);
    hub.api.lock_state().not_found.headers.push(format!("X-Repo-Commit: {COMMIT}"));
    project.edit("kind: similarity, input: pairs,", "kind: pretrained,").edit("cosines:", "base:");

    hub.api
        .lock_state()
        .faults
        .push_back(Fault::StatusWithHeader(401, "X-Error-Code: GatedRepo".into()));
    run_with_variables(&project, &["run", SPEC], &[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["hf auth login"]);
    hub.api.take_requests();
    run_with_variables(&project, &["plan", SPEC], &[]).assert_exit_code(0);
    assert!(hub.api.take_requests().is_empty());

    let languages = ["--source-language", "spa_Latn", "--target-language", "ast_Latn"];
    let translate = |model| {
        let args =
            [&["translate", "--input", "source.txt", "--model", model][..], &languages].concat();
        run_with_variables(&project, &args, &[]).assert_exit_code(0).stdout
    };
    assert_eq!(translate("some/encoder"), translate("./published"));
    assert!(!hub.api.take_requests().is_empty());
    let run = run_with_variables(&project, &["run", SPEC, "--json"], &[]).assert_exit_code(0);
    assert_eq!(run.stage("base")["metrics"]["revision"], COMMIT);
    assert_eq!(run.stage("base")["metrics"]["license"], "cc-by-nc-4.0");
    assert!(hub.api.take_requests().is_empty());
    assert!(run_spec(&project, &["--set", "model=./published"], &[]).is_empty());
}
