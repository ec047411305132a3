//! `download` of a data set's files, from a mock of the hub's documented protocol.

use serde_json::json;

use super::{assert_reads_pairs, assert_run_fails};
use crate::project::Project;
use crate::web_server::{Fault, WebServer};

const COMMIT: &str = "c0ffee00c0ffee00c0ffee00c0ffee00c0ffee00";
const LISTING: &str = "/api/datasets/some/pairs/revision/main?blobs=true";
const LARGE_FILE: &str = "a\tA\n";
const LARGE_FILE_SHA256: &str = "59e2c52767bbdc8ffbdd8fe4859f42cd707caea80aaa609a2b111839a966b30d";

/// Returns the hub and the storage host that large files redirect to.
fn create_project() -> (Project, WebServer, WebServer) {
    let mut project = Project::with_spec(
        "stages:
  files: {kind: download, dataset: some/pairs, files: 'es-an/train-*.tsv', retries: 1}
  raw: {kind: read, from: files, tsv: '**/*.tsv'}",
    );
    let (hub, storage) = (WebServer::start(), WebServer::start());
    let siblings = json!([
        {"rfilename": "README.md", "size": 0},
        {"rfilename": "es-an/test-0.tsv", "size": 4},
        {"rfilename": "es-an/train-0.tsv", "size": 4, "lfs": {"sha256": LARGE_FILE_SHA256, "size": 4}},
        {"rfilename": "es-an/train-1 b.tsv", "size": 4},
    ]);
    hub.serve(
        LISTING,
        json!({"id": "some/pairs", "sha": COMMIT, "siblings": siblings}).to_string(),
    );
    let prefix = format!("/datasets/some/pairs/resolve/{COMMIT}/es-an");
    let redirect = vec![format!("Location: {}/blob", storage.url)];
    hub.serve_resource(&format!("{prefix}/train-0.tsv"), 302, redirect, "");
    hub.serve(&format!("{prefix}/train-1%20b.tsv"), "b\tB\n");
    storage.serve("/blob", LARGE_FILE);
    project.env("NO_PROXY", "127.0.0.1");
    project.env("HF_ENDPOINT", &hub.url);
    project.env("HF_TOKEN", "demo");
    project.env("HF_HUB_OFFLINE", "0");
    project.env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "0");
    (project, hub, storage)
}

#[test]
fn the_matching_files_of_one_commit_are_downloaded_once() {
    let (project, hub, storage) = create_project();
    project.plan(&[]);
    assert_eq!(hub.take_requests().len(), 0);

    storage.lock_state().faults.push_back(Fault::TruncateAfter(2));
    project.run(&[]).assert_stderr_contains(&[&format!("add `revision: {COMMIT}`")]);
    let (hub_requests, storage_requests) = (hub.take_requests(), storage.take_requests());
    assert!(
        hub_requests.iter().all(|request| request.authorization.as_deref() == Some("Bearer demo"))
    );
    let transfers: Vec<_> = storage_requests
        .into_iter()
        .map(|request| (request.range_start, request.authorization))
        .collect();
    assert_eq!(transfers, [(0, None), (2, None)]);

    assert_reads_pairs(project.edit("retries", "revision: main, retries"), "a\nb\n", "A\nB\n");
    assert_eq!(hub.take_requests().len(), 0);
}

#[test]
fn a_failed_data_set_download_says_why() {
    let (mut project, hub, storage) = create_project();
    storage.serve("/blob", "x\tX\n");
    assert_run_fails(&project, &["es-an/train-0.tsv: checksum mismatch"]);
    project.edit("es-an/train-*.tsv", "*.tsv");
    assert_run_fails(&project, &["no file matches `*.tsv`", "README.md, es-an/test-0.tsv"]);
    hub.serve_resource(LISTING, 401, Vec::new(), "");
    assert_run_fails(&project, &["`some/pairs`", "needs a valid HF_TOKEN"]);
    project.env("HF_HUB_OFFLINE", "1");
    assert_run_fails(&project, &["HF_HUB_OFFLINE forbids"]);
    project.edit("retries", "unpack: zip, retries").try_run(&[]).assert_exit_code(2);
}
