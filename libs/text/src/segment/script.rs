//! Classifies characters by how their script delimits words.

/// The first UTF-8 byte of U+0800. Every script below that code point separates words with spaces.
const FIRST_UNSPACED_LEAD_BYTE: u8 = 0xE0;

/// Whether white space alone does not delimit the words of `text`.
pub fn contains_unspaced_script(text: &str) -> bool {
    // A maximum, unlike a search, compiles to vector instructions.
    text.bytes().fold(0, u8::max) >= FIRST_UNSPACED_LEAD_BYTE && text.chars().any(is_unspaced)
}

/// Whether `character` belongs to a script that does not put spaces between words.
#[inline]
pub(crate) fn is_unspaced(character: char) -> bool {
    character >= '\u{E00}'
        && (matches!(character,
            '\u{E00}'..='\u{109F}' // Thai, Lao, Tibetan, Myanmar
            | '\u{1361}' // the Ethiopic word space
            | '\u{1780}'..='\u{17FF}' // Khmer
            | '\u{A9E0}'..='\u{A9FF}' | '\u{AA60}'..='\u{AA7F}' // Myanmar extensions
        ) || is_ideograph(character)
            || is_kana(character)
            || lacks_dictionary(character))
}

/// Whether `character` belongs to an unspaced script for which ICU4X finds no word boundaries.
pub(super) fn lacks_dictionary(character: char) -> bool {
    matches!(character,
        '\u{1950}'..='\u{19DF}' // Tai Le, New Tai Lue
        | '\u{1A00}'..='\u{1AAF}' // Buginese, Tai Tham
        | '\u{1B00}'..='\u{1B7F}' // Balinese
        | '\u{1BC0}'..='\u{1BFF}' // Batak
        | '\u{A000}'..='\u{A4CF}' // Yi
        | '\u{A980}'..='\u{A9DF}' // Javanese
        | '\u{AA80}'..='\u{AADF}' // Tai Viet
        | '\u{11700}'..='\u{1174F}' // Ahom
        | '\u{11F00}'..='\u{11F5F}' // Kawi
    )
}

/// Whether `character` is a Han, Tangut or Nüshu ideograph.
#[inline]
pub fn is_ideograph(character: char) -> bool {
    matches!(character,
        '\u{3005}'..='\u{3007}'
        | '\u{3400}'..='\u{4DBF}'
        | '\u{4E00}'..='\u{9FFF}'
        | '\u{F900}'..='\u{FAFF}'
        | '\u{17000}'..='\u{18AFF}'
        | '\u{1B170}'..='\u{1B2FF}'
        | '\u{20000}'..='\u{3FFFF}')
}

pub(super) fn is_kana(character: char) -> bool {
    matches!(character, '\u{3041}'..='\u{30FF}' | '\u{31F0}'..='\u{31FF}' | '\u{FF66}'..='\u{FF9F}')
}

/// Whether `character` is Chinese or Japanese punctuation, whose glyph includes its own spacing.
pub(super) fn is_fullwidth_punctuation(character: char) -> bool {
    matches!(character, '\u{3001}'..='\u{301F}' | '\u{FF01}'..='\u{FF65}')
        && !character.is_alphanumeric()
}

/// Whether `character` has the role of a space in an unspaced script: the zero-width space, the
/// Tibetan tsheg or the Ethiopic word space.
pub fn is_word_separator(character: char) -> bool {
    matches!(character, '\u{200B}' | '\u{F0B}' | '\u{F0C}' | '\u{1361}')
}
