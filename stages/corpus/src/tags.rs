//! Separates a line's tags from its text, so that rules apply to the text alone.
//! A tag is either declared by a `concat` upstream, or recognised by its syntax.

use std::borrow::Cow;

use torna_stage::rows::{Row, Side};
use torna_stage::{ExternalDependencies, Input};
use torna_text::split_tag;

const MAX_TAG_BYTES: usize = 32;
/// Elements of HTML and of translation formats, and `unk`, none of which is an undeclared tag.
const MARKUP_ELEMENTS: &str = "abbr address area article aside audio base big blockquote body bpt \
    br button canvas caption center cite code col dd del details dfn div dl doc dt em embed ept \
    figcaption figure font footer form h1 h2 h3 h4 h5 h6 head header hr html iframe img input ins \
    kbd label legend li link main mark math menu meta mrk nav nobr noscript nowiki object ol option \
    param ph pre ref samp script section seg select small source span strike strong style sub \
    summary sup svg table target tbody td textarea tfoot th thead time title tr track tt tu tuv ul \
    unk var video wbr xml";

/// Which undeclared tags are recognised.
#[derive(Clone, Copy, PartialEq)]
pub enum TagSyntax {
    /// Short, upper-case or coded names: `<bt>`, `<NOISY>`, `<2es>`, `<spa_Latn>`, `>>es<<`, `__es__`.
    Codes,
    /// Also words, such as `<medical>`, which in software strings may be placeholders instead.
    CodesAndWords,
}

/// A line as its leading tags and the rest. Their concatenation is the line.
#[derive(Clone, Copy)]
pub struct TaggedLine<'a> {
    pub tag: &'a str,
    pub text: &'a str,
}

/// Finds the tags in the lines of one input.
pub struct TagParser<'a> {
    /// The declared tags of the source and of the target. A text is both.
    declared_tags: [&'a [String]; 2],
    syntax: TagSyntax,
}

impl<'a> TagParser<'a> {
    pub fn new<T>(input: &'a Input<T>, syntax: TagSyntax) -> Self {
        let side_tags = input.get_side_tags();
        Self { declared_tags: [side_tags[0], side_tags[side_tags.len() - 1]], syntax }
    }

    /// A parser for which `tags` are declared on both sides.
    pub fn with_tags(tags: &'a [String], syntax: TagSyntax) -> Self {
        Self { declared_tags: [tags; 2], syntax }
    }

    #[inline]
    pub fn parse_line<'l>(&self, line: &'l str, side: Side) -> TaggedLine<'l> {
        let declared_tags = self.declared_tags[side as usize];
        if declared_tags.is_empty() && !line.starts_with(['<', '>', '_']) {
            return TaggedLine { tag: "", text: line };
        }
        let mut text = split_tag(line, declared_tags).1;
        while let Some(rest) = strip_undeclared_tag(text, self.syntax) {
            text = split_tag(rest, declared_tags).1;
        }
        TaggedLine { tag: &line[..line.len() - text.len()], text }
    }

    /// The line of each side of `row`.
    pub fn parse_row<'r>(&self, row: Row<'r>) -> impl Iterator<Item = TaggedLine<'r>> {
        let sides = row.lines().zip([Side::Source, Side::Target]);
        sides.map(|(line, side)| self.parse_line(line, side))
    }

    /// The line of `row` on `side`, without its tags.
    pub fn get_text<'r>(&self, row: Row<'r>, side: Side) -> &'r str {
        self.parse_line(side.of(row), side).text
    }
}

/// The sorted union of the declared tags of a set of inputs, whose order is not in the key.
pub fn collect_tags<T>(inputs: &[Input<T>]) -> Vec<String> {
    let mut tags: Vec<_> =
        inputs.iter().flat_map(Input::get_side_tags).flatten().cloned().collect();
    tags.sort();
    tags.dedup();
    tags
}

/// Puts the result of [`collect_tags`] in the key.
pub fn declare_tags<T>(dependencies: &mut ExternalDependencies, field: &str, inputs: &[Input<T>]) {
    let tags = collect_tags(inputs);
    if !tags.is_empty() {
        dependencies.add_value(&format!("{field}.tags"), serde_json::json!(tags).to_string());
    }
}

/// Puts the `tag` of a [`TaggedLine`] before another `text`.
pub fn prepend_tag<'a>(tag: &str, text: &'a str) -> Cow<'a, str> {
    match tag.strip_suffix(' ').unwrap_or(tag) {
        "" => text.into(),
        _ if text.is_empty() => tag.to_owned().into(),
        tag => format!("{tag} {text}").into(),
    }
}

/// What follows the first word of `line`, if that word has the syntax of a tag.
fn strip_undeclared_tag(line: &str, syntax: TagSyntax) -> Option<&str> {
    let (word, rest) = line.split_once(' ').filter(|(word, _)| word.len() <= MAX_TAG_BYTES)?;
    let get_name = |prefix, suffix| {
        let name = word.strip_prefix(prefix)?.strip_suffix(suffix)?;
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-:=".contains(&byte);
        let has_letter = name.contains(|character: char| character.is_ascii_alphabetic());
        (name.len() > 1 && has_letter && name.bytes().all(is_name_byte)).then_some(name)
    };
    let is_tag = match get_name("<", ">") {
        Some(name) => {
            let is_code = name.len() <= 3
                || name.contains(|character: char| !character.is_ascii_alphabetic())
                || !name.contains(char::is_lowercase);
            let mut elements = MARKUP_ELEMENTS.split(' ');
            (is_code || syntax == TagSyntax::CodesAndWords)
                && !elements.any(|element| element.eq_ignore_ascii_case(name))
                && !rest.contains(&format!("</{name}>"))
        }
        None => {
            get_name(">>", "<<").is_some()
                || get_name("__", "__").is_some_and(|name| name.starts_with(char::is_lowercase))
        }
    };
    is_tag.then_some(rest)
}
