//! `download`, `opus` and the pipeline that lays out the public data, against a server on loopback.

use super::{assert_run_fails, build_zip, capture_shell_output};
use crate::project::{Project, get_repository_root};
use crate::web_server::{Fault, WebServer};

/// The SHA-256 of `abc`.
const ABC_SHA256: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// A project that bypasses any proxy that the machine has.
fn create_unproxied_project(spec: &str) -> Project {
    let mut project = Project::with_spec(spec);
    project.env("NO_PROXY", "127.0.0.1");
    project
}

fn create_download_project(server: &WebServer, name: &str, fields: &str) -> Project {
    create_unproxied_project(&format!(
        "stages:\n  got: {{kind: download, url: '{}/{name}', {fields}}}\n",
        server.url
    ))
}

#[test]
fn a_checksum_is_offered_and_then_enforced() {
    let server = WebServer::start();
    server.serve("/f", "abc");
    let project = create_download_project(&server, "f", "retries: 0");
    project.run(&[]).assert_stderr_contains(&[&format!("sha256: {ABC_SHA256}")]);
    assert!(
        project.run(&[]).list_executed_ids().is_empty() && server.lock_state().requests.len() == 1
    );

    server.serve("/f", "abd");
    project
        .edit("retries", &format!("sha256: {ABC_SHA256}, retries"))
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["has the checksum", ABC_SHA256]);
    server.serve("/f", "abc");
    project.run(&[]);
    assert_eq!(project.read_result("got"), "abc");
}

#[test]
fn an_interrupted_transfer_is_retried_from_where_it_stopped() {
    let server = WebServer::start();
    server.serve("/f", "abc");
    server.lock_state().faults.extend([
        Fault::Status(503),
        Fault::TruncateAfter(1),
        Fault::TruncateAfter(1),
    ]);
    let project =
        create_download_project(&server, "f", &format!("sha256: {ABC_SHA256}, retries: 1"));
    project.run(&[]);
    assert_eq!(project.read_result("got"), "abc");
    itertools::assert_equal(
        server.lock_state().requests.iter().map(|request| request.range_start),
        [0, 0, 1, 2],
    );
}

#[test]
fn the_next_run_resumes_only_the_same_file() {
    for (later, start) in [("abcdef", 3), ("uvwxyz", 0)] {
        let server = WebServer::start();
        server.serve("/f", "abcdef");
        server.lock_state().faults.push_back(Fault::TruncateAfter(3));
        let project = create_download_project(&server, "f", "retries: 0");
        assert_run_fails(&project, &["cannot download"]);
        server.serve("/f", later);
        project.run(&[]);
        assert_eq!(
            (project.read_result("got").as_str(), server.lock_state().requests[1].range_start),
            (later, start)
        );
    }
}

#[test]
fn a_missing_file_is_not_retried() {
    let server = WebServer::start();
    create_download_project(&server, "gone", "retries: 5")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["404", "/gone"]);
    assert_eq!(server.lock_state().requests.len(), 1);
}

#[test]
fn proxy_settings_are_honoured() {
    let (origin, proxy) = (WebServer::start(), WebServer::start());
    origin.serve("/f", "direct");
    proxy.serve(&format!("{}/f", origin.url), "by proxy");
    for (no_proxy, expected) in [("", "by proxy"), ("127.0.0.1", "direct")] {
        let mut project = create_download_project(&origin, "f", "retries: 0");
        project.env("HTTP_PROXY", &proxy.url);
        project.env("NO_PROXY", no_proxy);
        project.run(&[]);
        assert_eq!(project.read_result("got"), expected);
    }
}

#[test]
fn an_encrypted_zip_needs_its_password() {
    let server = WebServer::start();
    server.serve("/set.zip", build_zip([("dev/dev.es", "uno\r\n")], Some("two words")));
    let project = create_download_project(&server, "set.zip", "retries: 0");
    project.edit("stages:", "stages:\n  text: {kind: read, from: got, text: '**/*.es'}");
    assert_run_fails(&project, &["Give its `password`"]);
    project
        .edit("retries", "password: two, retries")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["`password` is wrong"]);
    project.edit("two", "two words").run(&[]);
    assert_eq!(project.read_result("text"), "uno\n");
}

#[test]
fn a_tar_is_unpacked_whole_and_without_links() {
    let server = WebServer::start();
    let archive =
        capture_shell_output("mkdir d; seq 3000 > d/numbers; ln -s numbers d/link; tar czf - d");
    server.serve("/a.tgz", &archive[..archive.len() - 4]);
    let project = create_download_project(&server, "a.tgz", "retries: 0");
    assert_run_fails(&project, &["truncated"]);
    server.serve("/a.tgz", archive);
    project.run(&[]).assert_stderr_contains(&["left out `d/link`"]);
    assert_eq!(
        project.read(project.get_result_path("got").join("d/numbers")).lines().count(),
        3000
    );
}

#[test]
fn an_archive_cannot_write_outside_its_directory() {
    let server = WebServer::start();
    server.serve("/a.zip", build_zip([("../beside", "x")], None));
    create_download_project(&server, "a.zip", "retries: 0")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["outside"]);
}

#[test]
fn opus_finds_a_pair_in_either_direction_and_a_text() {
    let server = WebServer::start();
    let members = [
        ("README", "-"),
        ("Demo.an-es.an", "ola\n"),
        ("Demo.an-es.es", "hola\n"),
        ("Demo.an-es.xml", "-"),
    ];
    server.serve("/OPUS-Demo/v1.2/moses/an-es.txt.zip", build_zip(members, None));
    server.serve("/OPUS-Demo/v1.2/mono/no.txt.gz", capture_shell_output("echo hei | gzip"));
    let release = format!("kind: opus, corpus: Demo, version: v1.2, url: '{}'", server.url);
    let project = create_unproxied_project(&format!(
        "stages:\n  pair: {{{release}, languages: [es, an]}}\n  text: {{{release}, languages: [no]}}"
    ));
    project.run(&[]);
    assert_eq!(
        ["pair.source", "pair.target", "text"].map(|text| project.read_result(text)),
        ["hola\n", "ola\n", "hei\n"]
    );
}

#[test]
fn retry_after_is_obeyed_up_to_a_limit() {
    let server = WebServer::start();
    server.serve("/f", "abc");
    let project = create_download_project(&server, "f", "retries: 1");
    for header in ["Retry-After: Fri, 01 Jan 2100 00:00:00 GMT", r#"RateLimit: "api";r=0;t=9000"#] {
        server.lock_state().faults.push_back(Fault::StatusWithHeader(429, header.into()));
        assert_run_fails(&project, &["429", "asks to retry after"]);
    }
    server.take_requests();
    server.lock_state().faults.push_back(Fault::StatusWithHeader(503, "Retry-After: 1".into()));
    project.run(&[]);
    let requests = server.take_requests();
    assert!((requests[1].time - requests[0].time).as_secs() >= 1);
}

/// Serves the files of `pipelines/data.yaml`, laid out as OPUS and PILAR do.
fn serve_public_data(server: &WebServer, flores_text: &str) {
    for (corpus, release, pair) in
        [("WikiMatrix", "v1", "an-es"), ("wikimedia", "v20230407", "ast-es")]
    {
        let texts =
            pair.split('-').map(|language| (format!("{corpus}.{pair}.{language}"), language));
        let others = ["README".into(), "LICENSE".into(), format!("{corpus}.{pair}.xml")];
        let archive = build_zip(texts.chain(others.map(|name| (name, "-"))), None);
        server.serve(&format!("/OPUS-{corpus}/{release}/moses/{pair}.txt.zip"), archive);
    }
    server.serve("/OPUS-TED2020/v1/mono/es.txt.gz", capture_shell_output("echo es | gzip"));
    for name in [
        "aragonese/crawled",
        "aragonese/literary",
        "asturian/crawled",
        "asturian/literary",
        "aranese/crawled",
        "aranese/sentences.aranese_catalan.filtered.catalan",
        "aranese/sentences.aranese_catalan.filtered.aranese",
    ] {
        let member = name.split_once('/').unwrap().1.replace(".filtered", "") + ".txt";
        server.serve(&format!("/{name}.zip"), build_zip([(member, name)], None));
    }
    let sets = itertools::iproduct!(["dev", "devtest"], ["spa", "arg", "ast", "arn"]);
    let members =
        sets.map(|(set, language)| (format!("FLORES+/{set}/{set}.{language}_Latn"), flores_text));
    server.serve("/FLORES%2B.zip", build_zip(members, Some("multilingual machine translation")));
}

#[test]
fn the_data_pipeline_lays_out_what_it_downloads() {
    let server = WebServer::start();
    let numbers: String = (1..=997).map(|line| format!("{line}\n")).collect();
    serve_public_data(&server, &numbers);
    let project = create_unproxied_project(&format!(
        "include: [data.yaml]
vars: {{opus_url: '{0}', pilar_url: '{0}'}}
stages:
  pairs: {{kind: read, from: corpora.data, source: '${{data}}/parallel/spa-arg/*.spa.gz', target: '${{data}}/parallel/spa-arg/*.arg.gz'}}
  mono: {{kind: read, from: corpora.data, text: '${{data}}/mono/arg/*.gz'}}
  test: {{kind: read, from: flores_sets.data, text: '${{flores}}/test.arn'}}",
        server.url
    ));
    project.write("data.yaml", project.read(get_repository_root().join("pipelines/data.yaml")));
    project.try_run(&["test"]).assert_exit_code(1).assert_stderr_contains(&[
        "`sha256` is fb35b44123a098b6c63c20d68f84258bc17075cf207de65ec96a9b13649e3b09",
    ]);
    project.edit("vars: {", "vars: {flores_sha256: null, ").run(&[]);
    let read_result = |name| project.read_result(name);
    assert_eq!(["pairs.source", "pairs.target"].map(read_result), ["es\n", "an\n"]);
    assert_eq!(read_result("mono"), "aragonese/crawled\naragonese/literary\n");
    assert_eq!(read_result("test"), numbers[numbers.find("498").unwrap()..]);
}
