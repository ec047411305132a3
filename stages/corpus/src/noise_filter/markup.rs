//! Recognises markup and placeholders in a line.

use std::sync::LazyLock;

use regex::Regex;

static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"</?[A-Za-z][A-Za-z0-9:_-]*( [^<>]*=[^<>]*| ?/)?>", // <b>, <a href="x">, <br/>
        r"&([A-Za-z][A-Za-z0-9.]+|#[0-9]+|#[xX][0-9A-Fa-f]+);", // &amp;, &#160;
        r"(^|[^0-9])%([-+#]?\.?[0-9]*l{0,2}[sSdiufx@](?-u:\b)|\([A-Za-z_]+\)|[A-Z_]{3,})", // %s, %(name)s
        r"\{\{|\{ ?[$-]?[A-Za-z0-9_.-]* ?\}|\$[({][A-Za-z_]", // {name}, { $name }, ${name}
        r"\[\[|\[[A-Z][A-Z0-9_]+\]|\]\(https?:",              // [[Page]], [NAME], [text](https://x)
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

/// Whether `text` has markup. Its `translation` tells the placeholder `%1` from a percentage.
pub fn contains_markup(text: &str, translation: Option<&str>) -> bool {
    MARKUP.is_match(text)
        || split_at_percent_prefixes(text)
            .any(|(before, after)| !is_percentage(before, after, translation))
}

/// The text before and after each `%` that precedes a digit and follows none.
fn split_at_percent_prefixes(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let splits = text.match_indices('%').map(|(index, _)| (&text[..index], &text[index + 1..]));
    splits.filter(|(before, after)| after.starts_with(is_digit) && !before.ends_with(is_digit))
}

/// Turkish, Basque and others write the percent sign before the number: `%50`, `%3,5`, `%5'i`.
fn is_percentage(before: &str, after: &str, translation: Option<&str>) -> bool {
    let rest = after.trim_start_matches(is_digit);
    let number = &after[..after.len() - rest.len()];
    let has_fraction = rest.strip_prefix([',', '.']).is_some_and(|rest| rest.starts_with(is_digit));
    // A URL's escape, or a format such as `%1$s` or `%5.2f`.
    let is_code = before
        .ends_with(|character: char| character.is_ascii_alphanumeric() || character == '/')
        || rest.starts_with(|character: char| {
            character.is_ascii_uppercase() || "$%".contains(character)
        })
        || rest
            .trim_start_matches(|character| is_digit(character) || character == '.')
            .starts_with(['f', 'g']);
    let is_confirmed = || match translation {
        Some(translation) => {
            translation.contains(number) && split_at_percent_prefixes(translation).next().is_none()
        }
        None => rest.starts_with(['\'', '’']),
    };
    !is_code && (has_fraction || number.len() > 1 && !number.starts_with('0') || is_confirmed())
}

fn is_digit(character: char) -> bool {
    character.is_ascii_digit()
}
