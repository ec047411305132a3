//! Assigns the variants of a unit to the source and the target by their language codes.
//! Spellings of one variety share a side (`es`, `es-ES`, `spa`). Different varieties never do.

use std::rc::Rc;

use icu_locale::subtags::{Region, Script};
use icu_locale::{Locale, LocaleCanonicalizer, LocaleExpander};

/// One language's text within a unit, such as a `<tuv>`.
pub struct Variant {
    /// The language code as written.
    pub code: String,
    pub text: String,
}

/// A parsed language code.
struct LanguageTag {
    written: String,
    /// In lower case, with hyphens.
    normalized: String,
    language: String,
    /// The written script, or else the most likely one: `Hant` for `zh-TW`.
    script: Option<Script>,
    region: Option<Region>,
    /// Variant and private-use subtags, such as `valencia`.
    suffix: Option<String>,
    /// Whether the code has more than its primary subtag.
    is_qualified: bool,
}

impl LanguageTag {
    fn parse(code: &str) -> Self {
        let normalized = code.to_lowercase().replace('_', "-");
        let (language, suffix) = normalized.split_once('-').unzip();
        let mut tag = Self {
            written: code.into(),
            language: language.unwrap_or(&normalized).into(),
            script: None,
            region: None,
            is_qualified: suffix.is_some(),
            suffix: suffix.map(String::from),
            normalized,
        };
        if let Ok(mut locale) = Locale::try_from_str(&tag.normalized) {
            LocaleCanonicalizer::new_extended().canonicalize(&mut locale);
            tag.language = locale.id.language.to_string();
            tag.region = locale.id.region;
            tag.suffix = Some(format!("{}{}", locale.id.variants, locale.extensions))
                .filter(|suffix| !suffix.is_empty());
            LocaleExpander::new_extended().maximize(&mut locale.id);
            tag.script = locale.id.script;
        }
        tag
    }

    /// Whether the two codes can name the same variety.
    fn is_compatible_with(&self, other: &Self) -> bool {
        fn is_equal_or_unset<T: PartialEq>(left: &Option<T>, right: &Option<T>) -> bool {
            left.is_none() || right.is_none() || left == right
        }
        self.language == other.language
            && is_equal_or_unset(&self.script, &other.script)
            && is_equal_or_unset(&self.region, &other.region)
            && is_equal_or_unset(&self.suffix, &other.suffix)
    }
}

/// The language of one side.
struct SideLanguage {
    requested: Rc<LanguageTag>,
    /// Whether it was written as `LANGUAGE-*`, which mixes all varieties.
    is_wildcard: bool,
    /// The codes that have been assigned to this side.
    assigned: Vec<Rc<LanguageTag>>,
}

impl SideLanguage {
    fn parse(code: &str) -> Self {
        let requested = Rc::new(LanguageTag::parse(code.strip_suffix("-*").unwrap_or(code)));
        Self { requested, is_wildcard: code.ends_with("-*"), assigned: Vec::new() }
    }

    fn accepts_tag(&self, tag: &LanguageTag) -> bool {
        if self.requested.is_qualified {
            self.requested.is_compatible_with(tag)
        } else {
            self.requested.language == tag.language
        }
    }

    fn assign_tag(&mut self, tag: &Rc<LanguageTag>) -> Result<(), String> {
        if self.is_wildcard || self.assigned.iter().any(|other| Rc::ptr_eq(other, tag)) {
            return Ok(());
        }
        let has_conflict = self.assigned.iter().any(|other| !other.is_compatible_with(tag));
        self.assigned.push(tag.clone());
        if !has_conflict {
            return Ok(());
        }
        let codes: Vec<_> = self.assigned.iter().map(|tag| tag.written.as_str()).collect();
        let requested = &self.requested.written;
        Err(format!(
            "`{requested}` matches different scripts or regions: {}. Name one in `languages`, \
             with its region or script, or write `{requested}-*` there to mix them",
            codes.join(", ")
        ))
    }
}

/// Chooses each unit's source and target. One selector serves all the files of a stage.
pub struct LanguageSelector {
    /// `None` until it is inferred from the first unit that has two variants.
    sides: Option<[SideLanguage; 2]>,
    is_inferred: bool,
    parsed_tags: foldhash::HashMap<String, Rc<LanguageTag>>,
}

impl LanguageSelector {
    pub fn new(languages: Option<&[String]>) -> Self {
        Self {
            sides: languages.map(|codes| [0, 1].map(|index| SideLanguage::parse(&codes[index]))),
            is_inferred: languages.is_none(),
            parsed_tags: Default::default(),
        }
    }

    /// The source's and the target's codes, once they are known.
    pub fn get_codes(&self) -> Option<[&str; 2]> {
        Some(self.sides.as_ref()?.each_ref().map(|side| side.requested.written.as_str()))
    }

    /// The unit's source and target texts. `source_language` is the header's `srclang`.
    pub fn select_sides<'a>(
        &mut self,
        unit: &'a [Variant],
        source_language: &str,
    ) -> Result<[Option<&'a str>; 2], String> {
        let tags: Vec<_> = unit.iter().map(|variant| self.intern_tag(&variant.code)).collect();
        if self.is_inferred {
            self.infer_sides(&tags, source_language);
            let is_third_language = |tag: &Rc<LanguageTag>| {
                self.sides.iter().any(|sides| sides.iter().all(|side| !side.accepts_tag(tag)))
            };
            if unit.len() > 2 || tags.iter().any(is_third_language) {
                let earlier = self.get_codes().map(|[a, b]| format!(", and earlier ones {a}, {b}"));
                return Err(format!(
                    "there are more than two languages: this unit has {}{}. \
                     Choose two with `languages: [source, target]`",
                    list_codes(unit),
                    earlier.unwrap_or_default()
                ));
            }
        }
        let Some([source, target]) = &mut self.sides else {
            return Ok([None; 2]);
        };
        let indices = [find_variant(&tags, source, target)?, find_variant(&tags, target, source)?];
        Ok(indices.map(|index| Some(unit[index?].text.as_str())))
    }

    fn intern_tag(&mut self, code: &str) -> Rc<LanguageTag> {
        if !self.parsed_tags.contains_key(code) {
            self.parsed_tags.insert(code.into(), Rc::new(LanguageTag::parse(code)));
        }
        self.parsed_tags[code].clone()
    }

    fn infer_sides(&mut self, tags: &[Rc<LanguageTag>], source_language: &str) {
        if let (None, [first, second]) = (&self.sides, tags)
            && first.normalized != second.normalized
        {
            let source = LanguageTag::parse(source_language);
            let mut pair = [first, second];
            pair.sort_by_key(|tag| {
                (tag.normalized != source.normalized, tag.language != source.language)
            });
            self.sides = Some(pair.map(|tag| SideLanguage::parse(&tag.written)));
        }
    }
}

/// The index of the variant for `side`: the one with its exact code, or else one that it accepts
/// and that does not belong to `other_side`.
fn find_variant(
    tags: &[Rc<LanguageTag>],
    side: &mut SideLanguage,
    other_side: &SideLanguage,
) -> Result<Option<usize>, String> {
    if let Some(index) = tags.iter().position(|tag| tag.normalized == side.requested.normalized) {
        return side.assign_tag(&tags[index]).map(|()| Some(index));
    }
    let mut first_index = None;
    for (index, tag) in tags.iter().enumerate() {
        if side.accepts_tag(tag) && !other_side.accepts_tag(tag) {
            side.assign_tag(tag)?;
            first_index.get_or_insert(index);
        }
    }
    Ok(first_index)
}

pub fn list_codes(unit: &[Variant]) -> String {
    unit.iter().map(|variant| variant.code.as_str()).collect::<Vec<_>>().join(", ")
}
