//! The percentage of lines that have the same format strings, tags, URLs and numbers as a reference.
//! A row is 1 if the line has, then 1 for the line itself.

use std::sync::LazyLock;

use icu_properties::CodePointMapData;
use icu_properties::props::GeneralCategory;
use regex::Regex;

use crate::metric::{Metric, Scratch};

/// No pattern relies on a word boundary, which scripts without spaces lack.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        // A URL, without the punctuation that may end its sentence.
        r"(?:[a-z]{2,8}://|www\.)[A-Za-z0-9._~:/?#@!$&*+,;=%-]*[A-Za-z0-9_~/#=%-]",
        r"</?[A-Za-z][^<>]*>|</?[0-9]+/?>", // <b>, <a href="x">, <br/>, <0>
        r"&(?:[A-Za-z][A-Za-z0-9]+|#[0-9]+|#[xX][0-9A-Fa-f]+);", // &amp;, &#160;
        // %s, %1$s, %(name)s, %-5.2lf
        r"%(?:[0-9]+\$|\([A-Za-z0-9_]+\))?[-+#]?[0-9*]*(?:\.[0-9*]+)?[hlz]{0,2}[sSdiufFeEgGxXocpr@]",
        r"%%|%[0-9]+",
        r"[$%]?\{+ ?[$#/]?[\w.:!-]* ?\}+", // {0}, {name:.2f}, {{ name }}, ${name}
        r"\$[A-Za-z_][A-Za-z0-9_]*",
        r"\d+(?:[.,:٫٬]\d+)*",
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

pub struct Placeholders;

/// The placeholders of `line`, sorted, since a translation may reorder them.
fn list_placeholders(line: &str) -> Vec<String> {
    let matches = PLACEHOLDER.find_iter(line);
    let mut placeholders: Vec<String> =
        matches.map(|found| found.as_str().chars().map(convert_digit_to_ascii).collect()).collect();
    placeholders.sort_unstable();
    placeholders
}

/// Every script's decimal digits are ten consecutive code points, from zero.
fn convert_digit_to_ascii(character: char) -> char {
    let categories = CodePointMapData::<GeneralCategory>::new();
    let is_digit = |&character: &char| categories.get(character) == GeneralCategory::DecimalNumber;
    match ('0'..=character).rev().take_while(is_digit).count() {
        0 => character,
        count => char::from(b'0' + ((count - 1) % 10) as u8),
    }
}

impl Metric for Placeholders {
    fn format_name(&self) -> String {
        "placeholders".into()
    }

    fn format_signature(&self) -> String {
        "patterns:1".into()
    }

    fn get_column_count(&self) -> usize {
        2
    }

    fn compute_row(&self, hypothesis: &str, references: &[&str], _: &mut Scratch, row: &mut [u32]) {
        let placeholders = list_placeholders(hypothesis);
        let is_equal = references.iter().any(|line| list_placeholders(line) == placeholders);
        row.copy_from_slice(&[is_equal.into(), 1]);
    }

    fn compute_score(&self, totals: &[u32]) -> f64 {
        100.0 * f64::from(totals[0]) / f64::from(totals[1].max(1))
    }

    fn format_breakdown(&self, totals: &[u32]) -> Option<String> {
        Some(format!("({} of {} lines)", totals[0], totals[1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_found_in_any_script() {
        for (line, expected) in [
            ("%1$s of %(count)d, %-5.2lf%% and %2", "%% %(count)d %-5.2lf %1$s %2"),
            ("50% de los casos, % s", "50"),
            ("已删除%d个文件<b>{名称}</b>", "%d </b> <b> {名称}"),
            (
                "详见https://example.org/a?b=1。或www.example.org.",
                "https://example.org/a?b=1 www.example.org",
            ),
            ("ราคา๑๒๐บาท, १०:३०, ２０２４年, 3,5.", "10:30 120 2024 3,5"),
            ("${user} $HOME {0:.2f} &amp; a < b > c", "$HOME ${user} &amp; {0:.2f}"),
        ] {
            assert_eq!(list_placeholders(line).join(" "), expected);
        }
    }
}
