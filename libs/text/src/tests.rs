//! Files as people save them must give the clean file's lines, or an error that names the location.
//! The property tests cut the input at random points, as pipes and decompressors do.

use std::io::{Cursor, Read};

use encoding_rs::{UTF_8, WINDOWS_1252};
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

fn open_bytes(bytes: impl Into<Vec<u8>>) -> Reader {
    Reader::new("f", Cursor::new(bytes.into()), UTF_8).unwrap()
}

fn read_lines(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    open_bytes(bytes).lines().collect::<Result<_>>().unwrap()
}

fn read_error(bytes: impl Into<Vec<u8>>) -> String {
    open_bytes(bytes).skip_to_end().unwrap_err().to_string()
}

fn encode_utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// The text as gzip, zstd, xz and bzip2.
fn compress_all(text: &str) -> [Vec<u8>; 4] {
    let text = text.as_bytes();
    let encoders: [Box<dyn Read>; 4] = [
        Box::new(flate2::read::GzEncoder::new(text, Default::default())),
        Box::new(zstd::stream::read::Encoder::new(text, 1).unwrap()),
        Box::new(liblzma::read::XzEncoder::new(text, 1)),
        Box::new(bzip2::read::BzEncoder::new(text, Default::default())),
    ];
    encoders.map(|mut encoder| {
        let mut bytes = Vec::new();
        encoder.read_to_end(&mut bytes).unwrap();
        bytes
    })
}

/// A reader whose input arrives `step` bytes at a time.
fn open_chunked(bytes: &[u8], step: usize) -> Reader {
    let mut input: Box<dyn Read + Send> = Box::new(std::io::empty());
    for piece in bytes.chunks(step).rev() {
        input = Box::new(Cursor::new(piece.to_vec()).chain(input));
    }
    Reader::new("f", input, UTF_8).unwrap()
}

#[test]
fn line_ends_and_byte_order_marks_make_no_difference() {
    for saved in [
        b"\xc3\xb1\n\nb\n".to_vec(),
        "ñ\r\n\r\nb\r\n".into(),
        "ñ\r\r\n\nb".into(),
        "\u{feff}ñ\n\nb\r".into(),
        encode_utf16("\u{feff}ñ\r\n\r\nb", u16::to_le_bytes),
        encode_utf16("\u{feff}ñ\n\nb\n", u16::to_be_bytes),
    ] {
        assert_eq!(read_lines(saved), ["ñ", "", "b"]);
    }
}

#[test]
fn cr_alone_ends_lines_only_in_a_file_without_lf() {
    assert_eq!(read_lines("a\rb\nc\u{2028}\u{85}\x0cd\n"), ["a\rb", "c\u{2028}\u{85}\x0cd"]);
    assert_eq!(read_lines("a\r\rc\r"), ["a", "", "c"]);
}

#[test]
fn short_files_and_lookalike_signatures_are_text() {
    assert!(read_lines("").is_empty());
    assert_eq!(read_lines("\n"), [""]);
    assert_eq!(read_lines("BZh is Breton"), ["BZh is Breton"]);
}

#[test]
fn a_named_encoding_is_used_unless_a_mark_says_otherwise() {
    for bytes in [&b"a\xf1o"[..], "\u{feff}año".as_bytes()] {
        let mut reader = Reader::new("f", bytes, WINDOWS_1252).unwrap();
        assert_eq!(reader.next_block().unwrap().unwrap().line(0), "año");
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_with_their_line() {
    let late = ["ok\n".repeat(200_000).as_bytes(), b"a\xf1o\n"].concat();
    assert!(read_error(late).starts_with("f, line 200001: these bytes are not valid UTF-8"));
    assert!(read_error(b"a\n\xc3").starts_with("f, line 2: "));
    assert!(
        read_error(b"\xff\xfea\0\n\0b").starts_with("f, line 2: these bytes are not valid UTF-16")
    );
    assert!(
        read_error(encode_utf16("año\n", u16::to_le_bytes)).starts_with("f, line 1: a NUL byte")
    );
}

#[test]
fn valid_lines_are_returned_before_the_error() {
    for invalid_byte in [0xff, 0] {
        let bytes = [b"a\nb\nc".as_slice(), &[invalid_byte], b"\nd\n"].concat();
        let mut lines: Vec<_> = open_bytes(bytes).lines().collect();
        assert!(lines.pop().unwrap().unwrap_err().to_string().starts_with("f, line 3: "));
        assert_eq!(lines.into_iter().collect::<Result<Vec<_>>>().unwrap(), ["a", "b"]);
    }
}

#[test]
fn every_member_of_a_compressed_file_is_read() {
    for bytes in compress_all("a\nb\n") {
        assert_eq!(read_lines(bytes.repeat(2)), ["a", "b", "a", "b"]);
        let padded = [bytes.as_slice(), &[0; 300_000]].concat();
        assert_eq!(read_lines(padded.repeat(2)), ["a", "b", "a", "b"]);
        assert!(read_error([padded.as_slice(), b"trailing text"].concat()).contains("damaged"));
    }
}

#[test]
fn a_truncated_archive_is_an_error_wherever_it_was_cut() {
    for bytes in compress_all(&"one line\nand another\n".repeat(50)) {
        for end in 5..bytes.len() {
            assert!(read_error(&bytes[..end]).contains("truncated"), "cut at {end}");
        }
    }
}

#[test]
fn a_compressed_file_that_never_arrived_is_not_an_empty_text() {
    let file = tempfile::NamedTempFile::with_suffix(".gz").unwrap();
    assert!(count_lines(&file).unwrap_err().to_string().contains("truncated"));
}

#[test]
fn unequal_texts_are_refused_with_both_counts() {
    let mut aligned =
        AlignedReader::new(vec![open_bytes("a\nb\nc\n").named("long"), open_bytes("x\n")]);
    assert_eq!(aligned.next_blocks().unwrap().unwrap()[0].as_str(), "a\n");
    let message = aligned.next_blocks().unwrap_err().to_string();
    assert!(message.contains("long has 3 lines and f has 1 line, so line 2"));
}

#[test]
fn a_written_line_stays_one_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(write_lines(&file, ["a\nb\0c", "", "d\r"]).unwrap(), 3);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "a b c\n\nd\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn rows_stay_aligned_however_the_bytes_arrive(
        rows in prop::collection::vec(("(\r?[añ€𝄞 \t]){0,6}", "[xé]{0,3}"), 0..30),
        steps in (1..40usize, 1..40usize),
    ) {
        let source: String = rows.iter().map(|row| format!("\u{feff}{}\r\n", row.0)).collect();
        let target: String = rows.iter().map(|row| format!("{}\n", row.1)).collect();
        let target = encode_utf16(&format!("\u{feff}{target}"), u16::to_le_bytes);
        let readers = vec![open_chunked(source.as_bytes(), steps.0), open_chunked(&target, steps.1)];
        let mut aligned = AlignedReader::new(readers);
        let mut read = Vec::new();
        while let Some(blocks) = aligned.next_blocks().unwrap() {
            prop_assert_eq!(blocks[1].offset(), read.len() as u64);
            let pairs = blocks[0].lines().zip(blocks[1].lines());
            read.extend(pairs.map(|(source, target)| (source.to_owned(), target.to_owned())));
        }
        prop_assert_eq!(read, rows);
    }
}
