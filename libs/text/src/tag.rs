//! Tags: markers such as `<bt>` that precede a line's text, each followed by a space.

/// Splits `line` into its leading tags, with their spaces, and its text. `tags` lists the known tags.
pub fn split_tag<'a>(line: &'a str, tags: &[String]) -> (&'a str, &'a str) {
    let mut text = line;
    while let Some(rest) = tags.iter().find_map(|tag| strip_tag(text, tag)) {
        text = rest;
    }
    line.split_at(line.len() - text.len())
}

fn strip_tag<'a>(text: &'a str, tag: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(tag).filter(|_| !tag.is_empty())?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix(' ') }
}
