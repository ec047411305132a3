//! `read` of CSV, JSON Lines and Parquet, and of columns by name.

use parquet::basic::Compression;

use super::{
    assert_reads_pairs, assert_run_fails, create_read_project, encode_utf16_with_bom, get_origin,
};
use crate::parquet_file::build_parquet;

#[test]
fn a_line_break_in_a_csv_field_shifts_no_row() {
    let project = create_read_project("csv: a.csv, columns: [es, an]");
    let content = ",an,es\r\n0,\"un, \"\"dos\"\"\",\"uno\r\n\r\n dos\"\r\n,,\r\n1,\"你好。\n再见。\",5\" disk\r\n";
    project.write("a.csv", encode_utf16_with_bom(content));
    assert_reads_pairs(&project, "uno dos\n5\" disk\n", "un, \"dos\"\n你好。再见。\n");
    assert_eq!([1, 2].map(|line| get_origin(&project, "raw", line)), ["a.csv:2", "a.csv:6"]);

    project.edit("[es, an]", "es").run(&[]);
    assert_eq!(project.read_result("raw"), "uno dos\n5\" disk\n");
}

#[test]
fn the_delimiter_of_a_csv_file_is_the_one_that_gives_the_columns() {
    let project = create_read_project("csv: '*.csv', columns: [es, an]");
    project.write("a.csv", "note, or none;es;an\n;a, b;c\n").write("b.csv", "sep=|\nan|es\ne|d\n");
    assert_reads_pairs(&project, "a, b\nd\n", "c\ne\n");
    project.edit("'*.csv', columns: [es, an]", "a.csv, header: false, delimiter: semicolon");
    assert_reads_pairs(project.write("a.csv", "a,b;c\n"), "a,b\n", "c\n");
}

#[test]
fn a_typed_csv_header_may_have_spaces_and_another_case() {
    let project = create_read_project("csv: a.csv, columns: [es, an]");
    assert_reads_pairs(project.write("a.csv", "ES, AN\nuno, un\n"), "uno\n", "un\n");
    assert_run_fails(
        project.write("a.csv", "es, an\nuno, \"un\"\n"),
        &["a space precedes a quote"],
    );
    assert_reads_pairs(project.write("a.csv", "ES,es,an\n1,uno, un\n"), "uno\n", " un\n");
}

#[test]
fn a_csv_row_that_could_shift_a_column_is_an_error() {
    let project = create_read_project("csv: a.csv, columns: [es, an]");
    for (rows, message) in [
        ("a, b,c\n", "line 2: the row has 3 fields, but the first row has 2"),
        ("a,b\nc\n", "line 3: the row has 1 fields"),
        ("a,\"b\nc,d\n", "line 2: a quoted field is not closed"),
        ("a,\"b\nc,\"d\" e\n", "line 2: a quoted field is not closed"),
        ("\"a\" b,c\n", "line 2: a quoted field is not closed, or text follows"),
    ] {
        assert_run_fails(project.write("a.csv", format!("es,an\n{rows}")), &[message]);
    }
}

#[test]
fn ambiguous_table_options_are_rejected() {
    for (fields, message) in [
        ("csv: a", "may be a header or a pair"),
        ("csv: a, columns: [0, 1]", "numbers count from 1"),
        ("csv: a, columns: [es, an], header: false", "need a header"),
        ("po: a, columns: [es, an]", "`columns` applies only to"),
        ("parquet: a, encoding: gbk", "are UTF-8"),
    ] {
        create_read_project(fields).write("a", "").assert_spec_rejected(&[], &[message]);
    }
}

#[test]
fn a_wrong_column_name_lists_those_that_exist() {
    let parquet = build_parquet(&[[Some("a"), Some("b")]], 1, Compression::UNCOMPRESSED);
    for (field, content) in [
        ("csv", b"id,translation.es,translation.an\n1,a,b\n".to_vec()),
        ("tsv", b"id\ttranslation.es\ttranslation.an\n1\ta\tb\n".to_vec()),
        ("jsonl", br#"{"id": 1, "translation": {"es": "a", "an": "b"}}"#.to_vec()),
        ("parquet", parquet),
    ] {
        let project = create_read_project(&format!("{field}: a, columns: [translation.es, arg]"));
        assert_run_fails(
            project.write("a", content),
            &["no column `arg`. The columns are `id`, `translation.es`, `translation.an`"],
        );
        assert_reads_pairs(project.edit("arg]", "translation.an]"), "a\n", "b\n");
    }
}

#[test]
fn json_lines_are_read_by_dotted_names() {
    let project = create_read_project("jsonl: a.jsonl, columns: [text.es, turns.1.content]");
    let content = r#"{"text": {"es": "sin par"}}

{"text": {"es": "a\r\nb\u00f1"}, "turns": [{}, {"content": "c\td\n"}]}
{"text.es": 42, "turns": [{}, {"content": ""}]}
{"text": {"es": null}, "turns": [{}, {"content": "nulo"}]}
"#;
    assert_reads_pairs(project.write("a.jsonl", content), "a bñ\n42\n", "c\td\n\n");
    assert_eq!(project.read_result("raw.dropped.source"), "sin par\n\n");
    assert_eq!(project.read_result("raw.dropped.rule"), "incomplete\nincomplete\n");
    assert_eq!(get_origin(&project, "raw", 2), "a.jsonl:4");

    project.edit(", turns.1.content", "").run(&[]).assert_stderr_contains(&["is not aligned"]);
    assert_run_fails(
        project.edit("text.es", "text"),
        &["line 1: `text` is an object", "`text.es`"],
    );
    assert_run_fails(
        project.write("a.jsonl", "{\"text\": \"a\"}\n{\"te"),
        &["line 2: invalid JSON"],
    );
    assert_run_fails(project.write("a.jsonl", "[{\"text\": \"a\"}]"), &["not an object"]);
}

#[test]
fn parquet_is_read_with_each_codec_and_nulls_shift_no_row() {
    let rows =
        [[Some("a\nb"), Some("A")], [None, Some("B")], [Some("c"), None], [Some("ñ"), Some("")]];
    let project =
        create_read_project("parquet: '*.parquet', columns: [translation.es, translation.an]");
    let codecs = [
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4_RAW,
    ];
    for (index, codec) in codecs.into_iter().enumerate() {
        project.write(&format!("{index}.parquet"), build_parquet(&rows, index + 1, codec));
    }
    assert_reads_pairs(&project, &"a b\nñ\n".repeat(5), &"A\n\n".repeat(5));
    assert_eq!(project.read_result("raw.dropped.target"), "B\n\n".repeat(5));
    assert_eq!(get_origin(&project, "raw", 4), "1.parquet:4");

    let whole = build_parquet(&rows, 4, Compression::SNAPPY);
    project.write("0.parquet", &whole[..whole.len() - 1]);
    assert_run_fails(&project, &["0.parquet is not a whole Parquet file"]);
    project.write("0.parquet", whole).edit("translation.an", "id");
    assert_run_fails(&project, &["`id` holds INT64, not strings"]);
}

#[test]
fn a_parquet_row_group_is_read_in_batches() {
    let texts: Vec<_> = (0..10_000).map(|index| index.to_string()).collect();
    let is_complete = |text: &&String| !text.ends_with('7');
    let rows: Vec<_> =
        texts.iter().map(|text| [Some(&**text), is_complete(&text).then_some(&**text)]).collect();
    let project = create_read_project("parquet: a, columns: [2, 3]");
    project.write("a", build_parquet(&rows, rows.len(), Compression::UNCOMPRESSED));
    let expected: String =
        texts.iter().filter(is_complete).map(|text| format!("{text}\n")).collect();
    assert_reads_pairs(&project, &expected, &expected);
}
