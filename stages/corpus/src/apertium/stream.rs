//! Lines to Apertium's stream format and back, as its own text filters do it for a one-line file.
//! Each line ends a sentence and is followed by NUL, at which every program in a mode flushes.

/// The stream's metacharacters, which a backslash escapes.
const RESERVED: [char; 11] = ['[', ']', '\\', '/', '@', '<', '>', '^', '$', '{', '}'];

/// What must be in brackets to pass unchanged, unless it is a single space. `~` triggers the postgenerator.
const BLANKS: [char; 4] = [' ', '\t', '\r', '~'];

/// Apertium's readers take this noncharacter for the end of the input.
const END_OF_FILE: char = '\u{FFFF}';

/// Appends `line` to `stream`.
pub fn encode_line(line: &str, stream: &mut String) {
    let mut rest = line.trim_end_matches(BLANKS);
    let trailing = &line[rest.len()..];
    while let Some(character) = rest.chars().next() {
        let blanks = rest.len() - rest.trim_start_matches(BLANKS).len();
        let (piece, after) = rest.split_at(blanks.max(character.len_utf8()));
        match piece {
            _ if blanks > 0 && piece != " " => stream.extend(["[", piece, "]"]),
            _ if RESERVED.contains(&character) => stream.extend(["\\", piece]),
            _ if character == END_OF_FILE => stream.push('\u{FFFD}'),
            _ => stream.push_str(piece),
        }
        rest = after;
    }
    stream.extend([".[][", trailing, "\n]\0"]);
}

/// The lines that are complete in a mode's output. Programs add NULs of their own at the end,
/// and no line is empty in the stream, so empty records are not lines.
pub fn decode_lines(stream: &str) -> Vec<String> {
    let complete = stream.split_inclusive('\0').filter_map(|record| record.strip_suffix('\0'));
    complete.filter(|record| !record.is_empty()).map(decode_line).collect()
}

fn decode_line(record: &str) -> String {
    let mut line = String::with_capacity(record.len());
    let mut characters = record.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if characters.as_str().starts_with(RESERVED) => line.extend(characters.next()),
            '.' if characters.as_str().starts_with("[]") => {}
            '[' | ']' | '\n' => {}
            _ => line.push(character),
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn lines_are_escaped_as_apertium_destxt_does_it() {
        let mut stream = String::new();
        encode_line("a@b ^$q [x] \\ / *x #y ~z  a\tb ", &mut stream);
        assert_eq!(stream, "a\\@b \\^\\$q \\[x\\] \\\\ \\/ *x #y[ ~]z[  ]a[\t]b.[][ \n]\0");
    }

    #[test]
    fn an_unfinished_line_and_added_nuls_are_not_lines() {
        assert_eq!(decode_lines("a..[][\n]\0\0Sinyor[][\n]\0b"), ["a.", "Sinyor"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lines_come_back_unchanged(lines in prop::collection::vec(r"[\]\[\\/@<>^${}~*#+. \t\raé😀]{0,12}", 0..6)) {
            let mut stream = String::new();
            lines.iter().for_each(|line| encode_line(line, &mut stream));
            prop_assert_eq!(decode_lines(&stream), lines);
        }

        #[test]
        fn no_output_can_break_a_line_in_two(stream in r"[\]\[\\.\n\x00é]{0,24}") {
            let lines = decode_lines(&stream);
            prop_assert!(lines.len() <= stream.matches('\0').count());
            prop_assert!(lines.iter().all(|line| !line.contains(['\n', '\0'])));
        }
    }
}
