//! How each family is told its languages.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

/// How many codes an error suggests.
const SUGGESTION_COUNT: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum CodeStyle {
    /// M2M100's `__es__`, NLLB's `spa_Latn` or mBART-50's `es_XX`, before each side.
    EachSide,
    /// Marian's `>>spa<<`, which names the target before the source.
    TargetToken,
    /// MADLAD's `<2es>`, which is tokenised with the source.
    TargetText,
}

impl CodeStyle {
    pub fn from_model_type(model_type: &str) -> Option<Self> {
        match model_type {
            "m2m_100" | "mbart" => Some(Self::EachSide),
            "marian" => Some(Self::TargetToken),
            "t5" | "mt5" => Some(Self::TargetText),
            _ => None,
        }
    }

    /// The language code that `piece` stands for, if it is one.
    pub fn parse_code(self, piece: &str) -> Option<&str> {
        let strip = |prefix, suffix| piece.strip_prefix(prefix)?.strip_suffix(suffix);
        let code = match self {
            Self::TargetToken => strip(">>", "<<"),
            Self::TargetText => strip("<2", ">"),
            Self::EachSide => strip("__", "__").or_else(|| {
                let (language, variety) = piece.split_once('_')?;
                let is_code = matches!((language.len(), variety.len()), (2, 2) | (3, 4))
                    && variety.starts_with(|first: char| first.is_ascii_uppercase());
                is_code.then_some(piece)
            }),
        };
        code.filter(|code| code.starts_with(|first: char| first.is_ascii_lowercase()))
    }
}

/// The id of `code`, which is the value of `field`.
pub fn find_code(codes: &BTreeMap<String, u32>, field: &str, code: &str) -> Result<u32> {
    if let Some(&id) = codes.get(code) {
        return Ok(id);
    }
    if codes.is_empty() {
        bail!(
            "`{field}` is `{code}`, but the model has no language codes; leave it out. T5 takes its task as `source_prefix`"
        );
    }
    let mut nearest: Vec<_> = codes.keys().map(String::as_str).collect();
    let measure = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), &code.to_lowercase());
    nearest.sort_by(|a, b| measure(b).total_cmp(&measure(a)));
    nearest.truncate(SUGGESTION_COUNT);
    bail!(
        "`{field}` is `{code}`, which the model lacks. The nearest of its {} codes are {}; `added_language_codes` adds a new one",
        codes.len(),
        nearest.join(", ")
    )
}
