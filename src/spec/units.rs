//! Sizes and durations as specs and flags write them, in Slurm's conventions: `16G` is a power of
//! 1024, `90M` is minutes, and `1-12:00:00` is a day and a half.

use std::time::Duration;

use bytesize::ByteSize;

/// Splits `1.5H` into its amount and its unit, in lower case.
fn split_quantity(text: &str) -> (&str, String) {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    (&text[..text.len() - unit.len()], unit.trim().to_lowercase())
}

/// Parses a size such as `500M` or `1.5GB`. Every prefix is binary.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let (amount, unit) = split_quantity(text);
    let binary_unit = match unit.trim_end_matches(['i', 'b']) {
        "" => "b".into(),
        prefix => format!("{prefix}ib"),
    };
    let size = format!("{amount}{binary_unit}").parse::<ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| format!("`{text}` is not a size such as 500M or 16G"))
}

/// Parses a duration such as `90s`, `1.5h`, `1h 30m`, or `[DAYS-]HOURS:MINUTES:SECONDS`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    parse_single_unit(text)
        .or_else(|| parse_clock_time(text))
        .or_else(|| humantime::parse_duration(&text.to_lowercase()).ok())
        .ok_or_else(|| format!("`{text}` is not a time such as 90m, 12h, 30d or 1-12:00:00"))
}

/// Scales the unit by the amount, since humantime rejects `0.001h` for not being whole seconds.
fn parse_single_unit(text: &str) -> Option<Duration> {
    let (amount, unit) = split_quantity(text);
    let amount: f64 = amount.parse().ok().filter(|_| unit.chars().all(char::is_alphabetic))?;
    if amount == 0.0 {
        return Some(Duration::ZERO);
    }
    let unit = humantime::parse_duration(&format!("1{unit}")).ok()?;
    Duration::try_from_secs_f64(amount * unit.as_secs_f64()).ok()
}

fn parse_clock_time(text: &str) -> Option<Duration> {
    let (days, clock_time) = text.split_once('-').unwrap_or(("0", text));
    let fields = clock_time.split(':').chain([days]).map(|field| field.parse().ok());
    let fields: [u32; 4] = fields.collect::<Option<Vec<_>>>()?.try_into().ok()?;
    let [hours, minutes, seconds, days] = fields.map(u64::from);
    Some(Duration::from_secs(((days * 24 + hours) * 60 + minutes) * 60 + seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_prefixes_are_binary() {
        for (text, expected) in [
            ("0", 0),
            ("12b", 12),
            ("1K", 1 << 10),
            ("500M", 500 << 20),
            ("1.5GB", 3 << 29),
            (".5 gib", 1 << 29),
            ("2t", 2 << 40),
        ] {
            assert_eq!(parse_bytes(text), Ok(expected), "{text}");
        }
        for text in ["", "G", "-1G", "1.2.3M", "16 gigs", "lots"] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_follow_slurm() {
        for (text, expected_milliseconds) in [
            ("0", 0),
            ("90s", 90_000),
            ("90M", 5_400_000),
            ("2 min", 120_000),
            (".5h", 1_800_000),
            ("0.001h", 3_600),
            ("1h 30m", 5_400_000),
            ("1w", 604_800_000),
            ("00:10:00", 600_000),
            ("1-12:00:00", 129_600_000),
        ] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(expected_milliseconds)));
        }
        for text in ["", "5", "h", "-1h", "10:00", "1 fortnight"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
