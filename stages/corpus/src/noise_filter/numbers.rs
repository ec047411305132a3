//! Finds the numbers that a line writes in decimal digits, of any script and with any separators.

use icu_properties::{CodePointMapData, props::GeneralCategory};

/// Decimal, thousands, date and time separators. White space also separates thousands.
const SEPARATORS: [char; 10] = ['.', ',', '\'', '’', ':', '٫', '٬', '．', '，', '：'];
const TIME_SEPARATORS: [char; 2] = [':', '：'];

/// Runs of digits with one separator between each two: `35`, `1,000.5`, `10:30`.
pub struct Number<'a> {
    /// The runs, in ASCII digits.
    pub groups: Vec<String>,
    /// All the digits, without leading zeros.
    pub digits: String,
    pub has_time_separator: bool,
    /// The rest of the line.
    pub suffix: &'a str,
}

impl<'a> Number<'a> {
    /// The digits without leading or trailing zeros.
    pub fn get_significand(&self) -> &str {
        self.digits.trim_end_matches('0')
    }

    /// The digits after the decimal separator. A last group of three is taken as thousands.
    pub fn get_fraction(&self) -> Option<&str> {
        self.groups[1..].last().map(String::as_str).filter(|group| group.len() != 3)
    }

    pub fn get_value(&self) -> f64 {
        let fraction_length = self.get_fraction().map_or(0, str::len);
        self.digits.parse().unwrap_or(0.0) / 10f64.powi(fraction_length as i32)
    }

    /// The word or currency sign after the number, which is often its unit. It may be empty.
    pub fn get_unit(&self) -> &'a str {
        let rest = self
            .suffix
            .trim_start_matches(|character: char| character.is_whitespace() || character == '-');
        let is_unit_end =
            |character: char| !character.is_alphabetic() && !"%$€£¥".contains(character);
        &rest[..rest.find(is_unit_end).unwrap_or(rest.len())]
    }
}

pub fn parse_numbers(line: &str) -> Vec<Number<'_>> {
    let mut numbers = Vec::new();
    let mut rest = line;
    while let Some(start) = rest.find(|character| get_digit_value(character).is_some()) {
        let (first_group, mut suffix) = split_digits(&rest[start..]);
        let (mut groups, mut has_time_separator) = (vec![first_group], false);
        while let Some(separator) = suffix.chars().next()
            && let (group, after_group) = split_digits(&suffix[separator.len_utf8()..])
            && (SEPARATORS.contains(&separator) && !group.is_empty()
                || separator.is_whitespace() && group.len() == 3 && groups[0].len() <= 3)
        {
            has_time_separator |= TIME_SEPARATORS.contains(&separator);
            groups.push(group);
            suffix = after_group;
        }
        let digits = groups.concat().trim_start_matches('0').into();
        numbers.push(Number { groups, digits, has_time_separator, suffix });
        rest = suffix;
    }
    numbers
}

/// The leading digits of `text` in ASCII, and the text after them.
fn split_digits(text: &str) -> (String, &str) {
    let rest = text.trim_start_matches(|character| get_digit_value(character).is_some());
    let values = text[..text.len() - rest.len()].chars().filter_map(get_digit_value);
    (values.map(|value| char::from(b'0' + value)).collect(), rest)
}

#[inline]
pub fn get_digit_value(character: char) -> Option<u8> {
    if character < '\u{660}' {
        return character.to_digit(10).map(|value| value as u8);
    }
    // Every script's decimal digits are ten consecutive code points, from zero.
    let categories = CodePointMapData::<GeneralCategory>::new();
    let is_digit = |&character: &char| categories.get(character) == GeneralCategory::DecimalNumber;
    let offset = ('0'..=character).rev().take_while(is_digit).count().checked_sub(1)?;
    Some((offset % 10) as u8)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_digit_is_in_exactly_one_group(line in "[07٧७๗７a万 \u{A0}.,:’-]{0,24}") {
            let groups = parse_numbers(&line).into_iter().flat_map(|number| number.groups);
            let expected = line.replace(['٧', '७', '๗', '７'], "7").replace(|digit| !"07".contains(digit), "");
            prop_assert_eq!(groups.collect::<String>(), expected);
        }
    }
}
