//! Decides whether the numbers of a line and of its translation contradict each other.
//!
//! A translator may spell a number out, or write a word such as a month's name in digits, so a number
//! on one side alone is seldom evidence. A conflict is an unmatched number on each side.

use std::sync::LazyLock;

use regex::Regex;

use super::numbers::{Number, get_digit_value, parse_numbers};

/// The most numbers in a line that are compared by anything but equality, which takes quadratic time.
const MAX_COMPARED_NUMBERS: usize = 64;
/// The fewest characters by which spelling out a number of four digits lengthens a line.
const SPELLING_OVERHEAD: usize = 10;
const HAN_NUMERALS: &str = "〇零一二三四五六七八九十百千万萬";
/// The differences between Gregorian years and those of the Bikram, Buddhist, Solar Hijri and Minguo calendars.
const CALENDAR_OFFSETS: [f64; 7] = [56.0, 57.0, 543.0, 544.0, 621.0, 622.0, 1911.0];
/// The start of an imperial unit's name, and its sizes in the metric units that replace it.
const IMPERIAL_UNITS: [(&[&str], &[f64]); 10] = [
    (&["mile", "milla", "mph", "meile"], &[1.609]),
    (&["knot", "nudo"], &[1.852]),
    (&["foot", "feet", "ft", "pie"], &[0.3048, 30.48]),
    (&["inch", "pulgada", "zoll"], &[2.54, 25.4]),
    (&["yard"], &[0.9144]),
    (&["pound", "lb", "libra"], &[0.4536, 453.6]),
    (&["ounce", "oz", "onza"], &[28.35]),
    (&["stone"], &[6.35]),
    (&["acre"], &[0.4047, 4047.0]),
    (&["gallon", "galon"], &[3.785]),
];
const CONVERSION_TOLERANCE: f64 = 0.1;

/// Words and characters that multiply a number by a power of ten.
static MULTIPLIER: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(?-u:\b)(?i-u:mil|bil|tril|mlj|mln|mld|mrd|mio|thousand|hundred|lakh|crore|juta)",
        r"[0-9] ?(?i-u:[kmb]|bn)(?-u:\b)",
        "[十百千万萬亿億兆割成折백천만억조]|тыс|млн|млрд|милл|ล้าน|แสน|หมื่น|លាន|लाख|करोड|مليون|مليار",
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

pub fn have_conflicting_numbers(source: &str, target: &str) -> bool {
    let mut numbers = [source, target].map(parse_numbers);
    if numbers[0]
        .iter()
        .map(|number| &number.digits)
        .eq(numbers[1].iter().map(|number| &number.digits))
    {
        return false;
    }
    if numbers.iter().any(|numbers| numbers.len() > MAX_COMPARED_NUMBERS) {
        numbers.iter_mut().for_each(|numbers| numbers.sort_by(|a, b| a.digits.cmp(&b.digits)));
        return numbers[0]
            .iter()
            .map(|number| &number.digits)
            .ne(numbers[1].iter().map(|number| &number.digits));
    }
    let has_multiplier = MULTIPLIER.is_match(source) || MULTIPLIER.is_match(target);
    let source_unmatched = find_unmatched(&numbers[0], &numbers[1], has_multiplier);
    let target_unmatched = find_unmatched(&numbers[1], &numbers[0], has_multiplier);
    !source_unmatched.is_empty() && !target_unmatched.is_empty()
        || is_omitted(&source_unmatched, source, target)
        || is_omitted(&target_unmatched, target, source)
}

/// Those of `numbers` for which `others` has no counterpart.
fn find_unmatched<'a>(
    numbers: &'a [Number<'a>],
    others: &[Number],
    has_multiplier: bool,
) -> Vec<&'a Number<'a>> {
    let mut remaining_others: Vec<_> = others.iter().collect();
    let mut unmatched: Vec<_> = numbers.iter().collect();
    unmatched.retain(|number| {
        let index = remaining_others.iter().position(|other| other.digits == number.digits);
        index.map(|index| remaining_others.swap_remove(index)).is_none()
    });
    unmatched.retain(|number| {
        !is_written_in_parts(number, others, has_multiplier)
            && !remaining_others.iter().any(|other| are_equivalent(number, other, has_multiplier))
    });
    unmatched
}

/// Whether `number` is spread over several of `others`: `30.9.2018` as `2018年9月30日`, or `15,300` as `1万5300`.
fn is_written_in_parts(number: &Number, others: &[Number], has_multiplier: bool) -> bool {
    let is_found = |group: &String| {
        let mut other_groups = others.iter().flat_map(|other| &other.groups);
        other_groups.any(|other| other.trim_start_matches('0') == group.trim_start_matches('0'))
    };
    let is_date_or_list = number.groups.len() > 1 && number.get_fraction().is_some();
    let matches_sum = |terms: &[Number]| {
        let term_digits = terms.iter().flat_map(|term| term.digits.bytes());
        term_digits
            .filter(|&digit| digit != b'0')
            .eq(number.digits.bytes().filter(|&digit| digit != b'0'))
    };
    is_date_or_list && number.groups.iter().all(is_found)
        || (has_multiplier || number.digits.len() > 3 || is_date_or_list)
            && (2..=4).any(|term_count| others.windows(term_count).any(matches_sum))
}

/// Whether two numbers with different digits can state the same quantity.
fn are_equivalent(left: &Number, right: &Number, has_multiplier: bool) -> bool {
    if !left.get_unit().is_empty()
        && left.get_unit() == right.get_unit()
        && !is_time(left)
        && !is_time(right)
    {
        return left.get_value() == right.get_value();
    }
    let differ_in_scale = left.get_significand() == right.get_significand()
        && (has_multiplier
            || left.digits.len().abs_diff(right.digits.len()) >= 3
            || left.get_fraction().or(right.get_fraction()).is_some());
    differ_in_scale
        || [(left, right), (right, left)].into_iter().any(|(number, other)| {
            is_group_of(number, other)
                || is_same_time(number, other)
                || is_same_year(number, other)
                || is_metric_conversion(number, other)
        })
}

/// Whether `number` is a component of the date or time `other`.
fn is_group_of(number: &Number, other: &Number) -> bool {
    other.get_fraction().is_some()
        && other.groups.iter().any(|group| group.trim_start_matches('0') == number.digits)
}

fn is_time(number: &Number) -> bool {
    let letters = number.suffix.trim_start().bytes().filter(|&byte| byte != b'.');
    let letters: Vec<_> = letters.take(3).map(|byte| byte.to_ascii_lowercase()).collect();
    let has_meridiem = matches!(letters[..], [b'a' | b'p', b'm', ref rest @ ..] if !rest.iter().any(u8::is_ascii_alphabetic));
    number.has_time_separator || has_meridiem
}

/// Clocks of 12 and 24 hours differ by 12, and those of East Africa and Thailand by a multiple of 6.
fn is_same_time(time: &Number, other: &Number) -> bool {
    let get_hour = |number: &Number| number.groups[0].parse().ok().filter(|&hour: &u8| hour <= 24);
    let minutes = time.groups.get(1).zip(other.groups.get(1));
    is_time(time)
        && get_hour(time).zip(get_hour(other)).is_some_and(|(left, right)| left % 6 == right % 6)
        && minutes.is_none_or(|(left, right)| left == right)
}

/// Whether `other` is the Gregorian `year` in another calendar, its last two digits, or its century.
fn is_same_year(year: &Number, other: &Number) -> bool {
    let (value, other_value) = (year.get_value(), other.get_value());
    year.groups.len() == 1
        && (1000.0..2200.0).contains(&value)
        && (CALENDAR_OFFSETS.contains(&(value - other_value).abs())
            || other_value == value % 100.0
            || other_value == value / 100.0 + 1.0)
}

fn is_metric_conversion(imperial: &Number, metric: &Number) -> bool {
    let (value, unit) = (imperial.get_value(), imperial.get_unit().to_ascii_lowercase());
    let is_close = |converted: f64| {
        (converted - metric.get_value()).abs() <= (converted * CONVERSION_TOLERANCE).max(0.5)
    };
    let may_be_fahrenheit = imperial.suffix.trim_start().starts_with(['°', '℉'])
        || ["f", "fahrenheit", "degrees"].contains(&unit.as_str());
    may_be_fahrenheit && is_close((value - 32.0).abs() / 1.8)
        || IMPERIAL_UNITS.iter().any(|(names, factors)| {
            names.iter().any(|name| unit.starts_with(name))
                && factors.iter().any(|factor| is_close(value * factor))
        })
}

/// Whether one of the `unmatched` numbers of `line` is a year or an identifier that `translation`
/// has neither the length to spell out nor other numerals for.
fn is_omitted(unmatched: &[&Number], line: &str, translation: &str) -> bool {
    let is_long = |number: &&Number| {
        number.groups.len() == 1 && number.digits.len() >= 4 && number.get_significand().len() >= 3
    };
    let is_other_numeral = |character: char| {
        character.is_numeric() && get_digit_value(character).is_none()
            || HAN_NUMERALS.contains(character)
    };
    unmatched.iter().any(is_long)
        && translation.chars().count() < line.chars().count() + SPELLING_OVERHEAD
        && !translation.contains(is_other_numeral)
}
