//! Builds a segment's text without its inline codes. A code that separated two words leaves a
//! space, and formatting inside a word leaves it whole.

use std::sync::LazyLock;

use icu_properties::CodePointMapData;
use icu_properties::props::LineBreak;
use regex::Regex;

/// Values of the `type` attribute for breaks: TMX's `lb`, `cb` and `pb`, and tools' extensions.
static BREAK_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?i)^(x-(html-)?)?(lb|cb|pb|br|tab|(line-?)?break|newline|nbsp|space)$")
});

/// Native code for a break or a space, in HTML, office XML, RTF and string escapes.
static BREAK_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(
        r"(?ix)
        </?(\w+:)?(br|cr|hr|lb|p|div|li|[uod]l|d[dt]|t[dhr]|table|h[1-6]|blockquote|pre|title|option
            |para|tab|line-?break)[\s/>]
        | <text:s[\s/>]
        | \\(line|par|tab|page|cell)\b
        | &(nbsp|ensp|emsp|thinsp|\#(9|10|13|32|160)|\#x0*(9|a|d|20|a0));
        | ^(\s|\\[nrt~])+$",
    )
});

/// Native code with no width: formatting tags, soft hyphens, RTF control words and accelerators.
static ZERO_WIDTH_CODE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r"(?is)^\s*(<.*>|[&_~\p{Cf}]|&(amp|shy|zwn?j|#173|#xad);|\{?\\.*|\})\s*$")
});

/// Tags that stand for content.
static OBJECT_CODE: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"(?i)<(\w+:)?(img|image|input|xref|var|variable|field)[\s/>]"));

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// How strongly the codes since the last text separate it from the next.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Separator {
    #[default]
    None,
    /// A variable or an image. It needs a space only between words of a script that has spaces.
    Placeholder,
    Break,
}

#[derive(Default)]
pub struct SegmentBuilder {
    text: String,
    separator: Separator,
}

impl SegmentBuilder {
    /// Records an inline code. A standalone one is not half of a pair of formatting codes.
    pub fn push_code(&mut self, code_type: &str, native_code: &str, is_standalone: bool) {
        let separator = if BREAK_TYPE.is_match(code_type) || BREAK_CODE.is_match(native_code) {
            Separator::Break
        } else if is_standalone
            && (!ZERO_WIDTH_CODE.is_match(native_code) || OBJECT_CODE.is_match(native_code))
        {
            Separator::Placeholder
        } else {
            Separator::None
        };
        self.separator = self.separator.max(separator);
    }

    pub fn push_text(&mut self, mut text: &str) {
        let Some(next) = text.chars().next() else {
            return;
        };
        match (std::mem::take(&mut self.separator), self.text.chars().next_back()) {
            (Separator::Break, Some(previous)) if previous.is_whitespace() => {
                text = text.trim_start_matches(' ');
            }
            (Separator::Break, Some(_)) if !next.is_whitespace() => self.text.push(' '),
            (Separator::Placeholder, Some(previous))
                if is_spaced_word_character(previous) && is_spaced_word_character(next) =>
            {
                self.text.push(' ');
            }
            _ => {}
        }
        self.text.push_str(text);
    }

    /// The text, with its lines joined by spaces.
    pub fn finish(self) -> String {
        if !self.text.contains('\n') {
            return self.text;
        }
        let lines = self.text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.collect::<Vec<_>>().join(" ")
    }
}

/// Whether `character` belongs to a word in a script that puts spaces between words.
fn is_spaced_word_character(character: char) -> bool {
    match CodePointMapData::<LineBreak>::new().get(character) {
        LineBreak::Ideographic
        | LineBreak::ConditionalJapaneseStarter
        | LineBreak::ComplexContext => false,
        LineBreak::CombiningMark => true,
        _ => character.is_alphanumeric(),
    }
}
