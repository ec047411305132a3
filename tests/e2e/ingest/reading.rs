//! `read`: files as people really have them give the clean file's result, or an error with its location.
//! Encodings, compression, globs and tables.

use std::process::Command;

use super::{
    assert_reads_pairs, assert_run_fails, build_zip, capture_shell_output, create_read_project,
    encode_utf16_with_bom,
};
use crate::project::Project;

fn write_gzip(project: &Project, name: &str, text: &str) -> Vec<u8> {
    project.write(name, text);
    assert!(Command::new("gzip").arg(project.path(name)).status().unwrap().success());
    std::fs::read(project.path(format!("{name}.gz"))).unwrap()
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let project = create_read_project("source: a, target: b");
    project.write("b", "x\ny\n");
    for saved in [
        "ñ\rb\nc\n".into(),
        "ñ\rb\r\nc\r\n".into(),
        "ñ\rb\nc".into(),
        "\u{feff}ñ\rb\nc\n".into(),
        encode_utf16_with_bom("ñ\rb\r\nc\r\n"),
        write_gzip(&project, "packed", "ñ\rb\nc\n"),
    ] {
        assert_reads_pairs(project.write("a", saved), "ñ\rb\nc\n", "x\ny\n");
    }
}

#[test]
fn bytes_that_are_not_utf_8_need_an_encoding() {
    let project = create_read_project("text: old.txt");
    project.write("old.txt", b"uno\na\xf1o\n");
    assert_run_fails(&project, &["old.txt, line 2", "encoding"]);
    project.edit("old.txt", "old.txt, encoding: latin-1").run(&[]);
    assert_eq!(project.read_result("raw"), "uno\naño\n");
    project
        .edit("latin-1", "klingon")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["not a known encoding"]);
}

#[test]
fn a_truncated_archive_is_never_a_shorter_corpus() {
    let project = create_read_project("text: big.gz");
    let archive = write_gzip(&project, "big", &"a line\n".repeat(100_000));
    for end in [archive.len() - 1, archive.len() / 2, 0] {
        project
            .write("big.gz", &archive[..end])
            .try_run(&[])
            .assert_exit_code(1)
            .assert_stderr_contains(&["big.gz", "truncated"]);
    }
}

#[test]
fn unequal_sides_are_named_even_if_the_totals_agree() {
    let project = create_read_project("source: '*.es', target: '*.an'");
    project.write("a.es", "1\n2\n3\n").write("a.an", "1\n2\n");
    project.write("b.es", "4\n").write("b.an", "3\n4\n");
    assert_run_fails(&project, &["a.es has 3 lines", "a.an has 2 lines", "line 3"]);
}

#[test]
fn globs_are_paired_by_stem_and_not_by_order() {
    // `a.m.es` sorts after `a.es`, but `a.m.oc` before `a.oc`.
    let project = create_read_project("source: 'data [1]/*.es', target: 'data [1]/*.oc'");
    for (name, text) in
        [("a.es", "1"), ("a.m.es", "2"), ("a.oc", "I"), ("a.m.oc", "II"), (".a.es", "hidden")]
    {
        project.write(&format!("data [1]/{name}"), text);
    }
    assert_reads_pairs(&project, "1\n2\n", "I\nII\n");
    project.write("data [1]/b.es", "3").write("data [1]/c.oc", "III");
    project.try_run(&[]).assert_exit_code(2).assert_stderr_contains(&["b.es has no `target` file"]);
}

#[test]
fn directories_of_one_language_are_paired_without_extensions() {
    let project = create_read_project("source: 'es/*', target: 'an/*'");
    write_gzip(&project, "es/news.es", "1\n");
    project.write("es/wiki.es", "2\n").write("an/news.an", "I\n").write("an/wiki.an", "II\n");
    assert_reads_pairs(&project, "1\n2\n", "I\nII\n");
}

#[test]
fn a_new_match_of_a_glob_is_read() {
    let project = create_read_project("text: ['first', 'more/**/*.txt']");
    project.write("first", "1\n").write("more/b.txt", "3\n").run(&[]);
    project.write("more/a/a.txt", "2\n").run(&[]);
    assert_eq!(project.read_result("raw"), "1\n2\n3\n");
}

#[test]
fn invalid_fields_are_rejected_before_any_work() {
    for (fields, message) in [
        ("text: trian.es", "train.es"),
        ("text: '*.an'", "no file matches"),
        ("text: .", "is a directory"),
        ("source: train.es", "only one side"),
        ("text: train.es, tsv: train.es", "can't be combined"),
        ("text: train.es, header: true", "applies only to `tsv`"),
    ] {
        create_read_project(fields)
            .write("train.es", "a\n")
            .try_run(&[])
            .assert_exit_code(2)
            .assert_stderr_contains(&[message]);
    }
}

#[test]
fn from_roots_paths_in_another_stage() {
    let project = Project::with_spec(
        "stages:
  directory: {kind: file, path: corpora}
  raw: {kind: read, from: directory, source: '*.es', target: '*.an'}",
    );
    project.write("corpora/a.es", "1\r\n").write("corpora/a.an", "I");
    assert_reads_pairs(&project, "1\n", "I\n");
    project
        .edit("'*.es'", "../corpora/a.es")
        .try_run(&[])
        .assert_exit_code(2)
        .assert_stderr_contains(&["not inside `from`"]);
}

#[test]
fn a_table_row_needs_exactly_two_fields() {
    let project = create_read_project("tsv: pairs.tsv");
    assert_reads_pairs(
        project.write("pairs.tsv", "\"a\" b\tx\r\n\r\n\ty\n\"c\tz"),
        "\"a\" b\n\n\"c\n",
        "x\ny\nz\n",
    );
    project.write("pairs.tsv", "a\tx\n\nb\ty\tstray\n");
    assert_run_fails(&project, &["pairs.tsv, line 3", "3 fields instead of 2"]);
    project
        .write("pairs.tsv", "a,x\n")
        .try_run(&[])
        .assert_exit_code(1)
        .assert_stderr_contains(&["line 1", "1 field instead of 2"]);
}

#[test]
fn a_spreadsheet_is_read_once_its_layout_is_given() {
    let project = create_read_project("tsv: sheet.txt, columns: [3, 2], header: true");
    project.write(
        "sheet.txt",
        encode_utf16_with_bom(
            "id\tan\tes\r\n1\tx\t\"dijo \"\"a\"\"\"\r\n\t\t\r\n2\t\"y\ny\"\tb\r\n",
        ),
    );
    assert_run_fails(&project, &["sheet.txt, line 2", "quoted: true"]);
    assert_reads_pairs(
        project.edit("header", "quoted: true, header"),
        "dijo \"a\"\nb\n",
        "x\ny y\n",
    );
}

#[test]
fn a_table_with_every_field_in_quotes_is_not_taken_for_quotations() {
    let project = create_read_project("tsv: sheet.txt");
    project.write("sheet.txt", "\"a\"\t\"x\"\nb\ty\n");
    assert_reads_pairs(&project, "\"a\"\nb\n", "\"x\"\ny\n");
    project.write("sheet.txt", "\"a\"\t\"x\"\n\"b\"\t\"y\"\n");
    assert_run_fails(&project, &["every field", "quoted: true"]);
    assert_reads_pairs(project.edit("tsv:", "quoted: true, tsv:"), "a\nb\n", "x\ny\n");
}

#[test]
fn concatenated_files_lose_every_byte_order_mark() {
    let project = create_read_project("source: a, target: b");
    project.write("a", "\u{feff}a\r\n\u{feff}\u{feff}b\u{feff}c\n\u{feff}");
    project.write("b", [encode_utf16_with_bom("x\n"), encode_utf16_with_bom("y\n")].concat());
    assert_reads_pairs(&project, "a\nb\u{feff}c\n", "x\ny\n");
    project
        .write("a", "\u{feff}a\t\u{feff}x\n\u{feff}b\ty\n")
        .edit("source: a, target: b", "tsv: a");
    assert_reads_pairs(&project, "a\nb\n", "x\ny\n");
}

#[test]
fn classic_mac_line_ends_and_surplus_final_blank_lines_are_read() {
    let project = create_read_project("source: a, target: b");
    assert_reads_pairs(project.write("a", "a\rb\r").write("b", "x\ny\n\n \n"), "a\nb\n", "x\ny\n");
    // Here a line is missing from `a`, and the blank lines must not hide that.
    assert_run_fails(project.write("a", "a\n\n"), &["a has 2 lines", "b has 4 lines"]);
}

#[test]
fn padded_gzip_long_window_zstd_and_a_zip_of_one_text_are_read() {
    let project = create_read_project("text: [padded.gz, long.zst, one.zip]");
    project.write("padded.gz", [capture_shell_output("echo uno | gzip"), vec![0; 10_240]].concat());
    // A frame as `zstd --long=31` writes it from a pipe: a 2 GiB window, and one raw block.
    project.write("long.zst", b"\x28\xb5\x2f\xfd\x00\xa8\x21\x00\x00dos\n");
    let archive = build_zip([("d/t.txt", "tres\r\n"), ("__MACOSX/d/._t.txt", "\0")], None);
    project.write("one.zip", &archive).run(&[]);
    assert_eq!(project.read_result("raw"), "uno\ndos\ntres\n");

    let mut corrupted = archive.clone();
    corrupted[30 + "d/t.txt".len() + 2] ^= 1;
    for (archive, message) in [
        (corrupted, "damaged"),
        (archive[..archive.len() / 2].into(), "truncated"),
        (build_zip([("a.es", "a"), ("a.an", "b")], None), "2 files instead of one, including a.es"),
        (build_zip([("a.es", "a")], Some("secret")), "encrypted"),
        (build_zip([("a.csv", "a,b")], None), "`csv`"),
    ] {
        assert_run_fails(project.write("one.zip", archive), &["one.zip", message]);
    }
}

#[test]
fn a_structured_file_is_rejected_by_its_name() {
    for (name, parameter) in [
        ("test.sgm", "`wmt`"),
        ("TEST.SGM.gz", "`wmt`"),
        ("test.xml", "`wmt`"),
        ("test.tmx.zst", "`tmx`"),
        ("test.xlf", "`xliff`"),
        ("test.jsonl", "`jsonl`"),
        ("test.csv", "`csv`"),
        ("test.parquet", "`parquet`"),
    ] {
        for fields in [format!("text: {name}"), format!("source: plain, target: {name}")] {
            create_read_project(&fields)
                .write("plain", "a\n")
                .write(name, "content\n")
                .assert_spec_rejected(&[], &[name, parameter]);
        }
    }
}

#[test]
fn a_structured_file_is_rejected_by_its_content() {
    const SGML: &str = "<refset setid=\"t\">\n<doc>\n<seg id=\"1\">a</seg>\n</doc>\n</refset>\n";
    let project = create_read_project("text: data");
    for (content, parameter) in [
        (SGML.into(), "`wmt`"),
        (encode_utf16_with_bom("<?xml version=\"1.0\"?>\n<tmx version=\"1.4\">"), "`tmx`"),
        (b"<?xml version=\"1.0\"?>\n<xliff version=\"1.2\">".into(), "`xliff`"),
        (capture_shell_output(r#"echo '{"es": "a"}' | gzip"#), "`jsonl`"),
        (b"# Comment\nmsgid \"\"\nmsgstr \"\"\n".into(), "`po`"),
        (b"PAR1\x15\x04\x15\0".into(), "`parquet`"),
    ] {
        assert_run_fails(project.write("data", content), &["data is ", parameter]);
    }
    assert_run_fails(project.write("a.tsv", "a\tb\n").edit("data", "a.tsv"), &["with `tsv`"]);
    assert_run_fails(project.write("a.csv", "a,b\n").edit("text: a.tsv", "tsv: a.csv"), &["`csv`"]);
    assert_reads_pairs(project.write("a.csv", "a\tb\n"), "a\n", "b\n");

    let project = Project::with_spec(
        "stages:\n  test: {kind: file, path: test}\n  unique: {kind: dedup, input: test}",
    );
    assert_run_fails(project.write("test", SGML), &["`test`", "SGML"]);
}

#[test]
fn sentences_that_resemble_markup_are_text() {
    let project = create_read_project("text: '*.po'");
    let texts = ["<b>Aviso</b>\n", "{0} archivos\n", "{}\n", "# de filas\n", "PAR1 es un gen\n"];
    for (index, text) in texts.iter().enumerate() {
        project.write(&format!("{index}.po"), text);
    }
    project.run(&[]);
    assert_eq!(project.read_result("raw"), texts.concat());
}

#[test]
fn a_spreadsheet_s_empty_columns_and_final_rows_are_ignored() {
    let project = create_read_project("tsv: a.tsv");
    assert_reads_pairs(project.write("a.tsv", "a\tx\t\nb\ty\t\n"), "a\nb\n", "x\ny\n");
    assert_reads_pairs(project.write("a.tsv", "a\tx\n\t\nb\ty\n\t\n\t\n"), "a\n\nb\n", "x\n\ny\n");
    assert_run_fails(project.write("a.tsv", "a\tx\nb\tc\t\n"), &["line 2", "3 fields"]);
}
