//! The cache's integrity: verify, damage, read errors, a lost index, and moving it.
//! In each case, a run gives the right bytes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::gc::run_gc;
use crate::project::{Project, SPEC, create_gated_command};

/// `dice` gives other bytes each time that it runs.
pub const RANDOM: &str = r#"
vars: {n: 1}
stages:
  dice: {kind: command, env: {n: "${n}"}, outputs: [out], run: 'echo $n $RANDOM $$ > "$out"'}
  copy: {kind: command, inputs: {dice: dice.out}, outputs: [out], run: 'cat "$dice" > "$out"'}
"#;

/// Overwrites a stored file's first byte, keeping its size and its time of modification.
fn corrupt_file(path: &Path) {
    let modified = path.metadata().unwrap().modified().unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    let mut file = File::options().write(true).open(path).unwrap();
    file.write_all(b"X").unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn a_moved_or_copied_project_still_hits_its_cache() {
    let old = Project::with_spec(&format!("{RANDOM}  words: {{kind: read, text: words.txt}}"));
    old.write("words.txt", "a\n").run(&[]);
    let new = Project::new();
    assert!(
        std::process::Command::new("cp")
            .arg("-RP")
            .arg(old.path("."))
            .arg(new.path("."))
            .status()
            .unwrap()
            .success()
    );
    drop(old);
    assert_eq!(new.read("results/experiment/words"), "a\n");
    assert!(run_gc(&new, &["--max-size", "0"]).starts_with("removed 0 results"));
    assert!(new.run(&[]).list_executed_ids().is_empty());
}

#[test]
fn losing_or_corrupting_the_index_loses_no_result() {
    let project = Project::with_spec(RANDOM);
    project.run(&[]);
    for file in walkdir::WalkDir::new(project.path(".torna/v1/index"))
        .into_iter()
        .flatten()
        .filter(|item| item.file_type().is_file())
    {
        fs::write(file.path(), b"garbage ".repeat(1000)).unwrap();
    }
    assert_eq!(project.plan(&["--set", "n=2"]).stage("dice")["reason"], "env.n: 1 -> 2");
    assert!(project.run(&[]).list_executed_ids().is_empty());
    fs::remove_dir_all(project.path(".torna/v1/index")).unwrap();
    assert!(project.run(&[]).list_executed_ids().is_empty());
}

#[test]
fn a_damaged_entry_is_rebuilt_and_never_served() {
    let project = Project::with_spec("stages:\n  words: {kind: read, text: words.txt}");
    project.write("words.txt", "abc\n").run(&[]);
    let stored = project.get_result_path("words");
    assert!(stored.metadata().unwrap().permissions().readonly());
    let manifest = stored.parent().unwrap().with_file_name("manifest.json");
    let corruptions: [&dyn Fn(); 4] = [
        &|| corrupt_file(&stored),
        &|| fs::remove_file(&stored).unwrap(),
        &|| corrupt_file(&manifest),
        &|| fs::remove_file(&manifest).unwrap(),
    ];
    for corrupt in corruptions {
        corrupt();
        project.torna(&["path", SPEC, "words"]).assert_exit_code(1);
        assert_eq!(
            project.run(&[]).assert_stderr_contains(&["damaged"]).list_executed_ids(),
            ["words"]
        );
        assert_eq!(project.read("results/experiment/words"), "abc\n");
    }
    project.torna(&["cache", "verify"]).assert_exit_code(0);
    corrupt_file(&stored);
    project
        .torna(&["cache", "verify"])
        .assert_exit_code(1)
        .assert_stderr_contains(&["1 of 1 result damaged"]);
    project.torna(&["cache", "verify"]).assert_exit_code(0);
}

#[test]
fn editing_under_results_or_an_input_cannot_reach_a_later_stage() {
    let project = Project::with_spec(
        r#"
stages:
  data: {kind: file, path: data}
  list: {kind: command, inputs: {data: data}, outputs: [out], run: 'cat "$data"/* > "$out"'}
  note: {kind: file, path: data/a}
"#,
    );
    project.write("data/a", "a\n").run(&["data", "note"]);
    project.write("results/experiment/data/stray", "mine\n");
    fs::remove_file(project.path("results/experiment/note")).unwrap();
    project.write("results/experiment/note", "edited").run(&[]);
    assert_eq!(project.read_result("list.out"), "a\n");
    assert_eq!(
        [project.read("results/experiment/note"), project.read("results/experiment/note.edited-1")],
        ["a\n", "edited"]
    );

    project.edit(r#"cat "$data"/*"#, r#"chmod u+w "$data/a"; echo more | tee -a "$data/a""#);
    project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&["`data` was altered"]);
    assert_eq!(project.run(&["data"]).list_executed_ids(), ["data"]);
    assert_eq!(project.read("results/experiment/data/a"), "a\n");
}

#[test]
fn a_file_that_changes_during_a_run_is_never_stored_under_its_old_hash() {
    let slow = create_gated_command("slow", r#"cat "$PROJECT/tool" > "$out""#);
    let mut project = Project::with_spec(&format!(
        "stages:\n  slow: {{tools: [tool], {slow}}}\n  later: {{kind: read, text: corpus.txt}}"
    ));
    project
        .env("PATH", format!("{}:{}", project.path("").display(), std::env::var("PATH").unwrap()));
    project.write("tool", "one\n").write("corpus.txt", "one\n");
    fs::set_permissions(project.path("tool"), fs::Permissions::from_mode(0o755)).unwrap();
    let mut run = project.start_run(&["--threads", "1"]);
    run.wait_until("the script starts", || project.path("slow.started").exists());
    project.write("tool", "one\ntwo\n").write("corpus.txt", "one\ntwo\n").write("slow.go", "");
    assert_eq!(
        run.wait()
            .assert_exit_code(1)
            .assert_stderr_contains(&["tool changed while the stage ran", "corpus.txt has changed"])
            .list_ids("failed"),
        ["later", "slow"]
    );
    assert_eq!(
        project.write("tool", "one\n").write("corpus.txt", "one\n").run(&[]).list_executed_ids(),
        ["later", "slow"]
    );
    assert_eq!([project.read_result("slow.out"), project.read_result("later")], ["one\n", "one\n"]);
}

#[test]
fn appending_to_a_corpus_while_it_is_read_stores_nothing_wrong() {
    let project = Project::with_spec("stages:\n  corpus: {kind: read, text: corpus.txt}");
    let original = "some words on a line\n".repeat(2_000_000);
    let mut run = project.write("corpus.txt", &original).start_run(&[]);
    let has_started =
        || fs::read_dir(project.path(".torna/v1/work")).is_ok_and(|mut work| work.next().is_some());
    while !has_started() && !run.has_exited() {
        std::thread::yield_now();
    }
    File::options()
        .append(true)
        .open(project.path("corpus.txt"))
        .unwrap()
        .write_all(b"more\n")
        .unwrap();
    run.wait();
    assert_eq!(project.run(&[]).stage("corpus")["metrics"]["kept"], 2_000_001);
    assert_eq!(
        project.write("corpus.txt", &original).run(&[]).stage("corpus")["metrics"]["kept"],
        2_000_000
    );
}

#[test]
fn a_failed_read_is_an_error_and_removes_nothing() {
    let project = Project::with_spec(RANDOM);
    project.run(&[]);
    let output = project.get_result_path("dice.out");
    let expected = project.read(&output);
    let manifest = output.parent().unwrap().with_file_name("manifest.json");
    for path in [&output, &manifest] {
        // A link to itself fails with ELOOP, even for root.
        fs::rename(path, project.path("backup")).unwrap();
        std::os::unix::fs::symlink(path, path).unwrap();
        let file_name = path.to_str().unwrap();
        project
            .torna(&["cache", "verify"])
            .assert_exit_code(1)
            .assert_stderr_contains(&[file_name, "1 of 2 results could not be read"]);
        project.try_run(&[]).assert_exit_code(1).assert_stderr_contains(&["`dice`", file_name]);

        fs::rename(project.path("backup"), path).unwrap();
        project.torna(&["cache", "verify"]).assert_exit_code(0);
        assert_eq!(project.run(&[]).list_ids("cached"), ["copy", "dice"]);
        assert_eq!(project.read_result("dice.out"), expected);
    }
}

#[test]
fn generated_files_in_a_tracked_directory_are_neither_keyed_nor_copied() {
    let project = Project::with_spec(
        r#"
stages:
  tools: {kind: file, path: tools}
  list: {kind: command, inputs: {tools: tools}, outputs: [out], run: 'cd "$tools"; find . -type f | sort > "$out"'}
"#,
    );
    project.write("tools/lib/a.py", "a").write("tools/.config", "b").write("tools/.DS_Store", "1");
    project.run(&[]);
    assert_eq!(project.read_result("list.out"), "./.config\n./lib/a.py\n");
    for name in [
        ".DS_Store",
        "lib/__pycache__/a.cpython-313.pyc",
        "lib/._a.py",
        "lib/.a.py.swp",
        "lib/a.py~",
        "lib/#a.py#",
        ".ipynb_checkpoints/a.ipynb",
        ".git/index",
        "Thumbs.db",
    ] {
        project.write(&format!("tools/{name}"), "generated");
    }
    std::os::unix::fs::symlink("user@host.123", project.path("tools/lib/.#a.py")).unwrap();
    assert_eq!(project.run(&[]).list_ids("cached"), ["list", "tools"]);
    assert_eq!(project.write("tools/.config", "c").run(&[]).list_executed_ids(), ["list", "tools"]);
    assert_eq!(project.read_result("list.out"), "./.config\n./lib/a.py\n");
}
