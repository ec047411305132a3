//! The formats that `read` takes, and the rules by which each drops a record.

/// A row of a table whose fields are all blank.
pub const BLANK: &str = "blank";
/// A record that lacks one of the languages or columns.
pub const INCOMPLETE: &str = "incomplete";
/// A message with no translation.
pub const UNTRANSLATED: &str = "untranslated";
/// A translation that is marked as a guess, or as needing work.
pub const FUZZY: &str = "fuzzy";
/// A PO message that is commented out with `#~`.
pub const OBSOLETE: &str = "obsolete";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// One sentence a line.
    Lines,
    Tsv,
    Csv,
    JsonLines,
    Parquet,
    Tmx,
    Wmt,
    Xliff,
    Po,
}

impl Format {
    pub fn list_rules(self) -> &'static [&'static str] {
        match self {
            Self::Lines => &[],
            Self::Tsv | Self::Csv => &[BLANK],
            Self::JsonLines | Self::Parquet | Self::Tmx | Self::Wmt => &[INCOMPLETE],
            Self::Xliff => &[UNTRANSLATED, FUZZY, INCOMPLETE],
            Self::Po => &[UNTRANSLATED, FUZZY, OBSOLETE],
        }
    }

    /// Whether a file names its own encoding, which `encoding` then overrides.
    pub fn declares_encoding(self) -> bool {
        matches!(self, Self::Tmx | Self::Wmt | Self::Xliff | Self::Po)
    }
}
