//! Reads pairs from TMX translation memories, with one language on each side across all the files.

mod parser;

use anyhow::Result;
use torna_text::Reader;

use super::format::INCOMPLETE;
use super::languages::{self, LanguageSelector};
use super::sink::Record;
use parser::UnitParser;

pub(super) fn read_units(
    reader: Reader,
    selector: &mut LanguageSelector,
    mut emit: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let mut parser = UnitParser::new(reader);
    let (mut has_complete_unit, mut first_codes) = (false, None);
    while let Some(unit) = parser.parse_next_unit()? {
        let sides = selector
            .select_sides(&unit, parser.get_source_language())
            .map_err(|message| parser.get_source().build_error(message))?;
        first_codes.get_or_insert_with(|| languages::list_codes(&unit));
        let drop_rule = sides.contains(&None).then_some(INCOMPLETE);
        has_complete_unit |= drop_rule.is_none();
        let line = parser.get_unit_line();
        emit(Record { line, sides: sides.map(Option::unwrap_or_default), drop_rule })?;
    }
    match first_codes {
        Some(codes) if !has_complete_unit => Err(parser.get_source().build_error(format!(
            "no unit has both languages; the first has {codes}. Check `languages`"
        ))),
        _ => Ok(()),
    }
}
