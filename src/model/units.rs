//! Durations, sizes and amounts, as people type and read them.

use std::ops::Range;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp, Unit, ZonedDateTime};

use super::Millis;

/// Parses `90s`, `1h30m`, `7d` or `500ms`. A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Millis, String> {
    let text = text.trim().to_lowercase();
    let millis = match text.parse::<f64>() {
        Ok(seconds) => Some(seconds * 1000.0),
        Err(_) => text
            .parse::<Span>()
            .and_then(|span| span.total((Unit::Millisecond, SpanRelativeTo::days_are_24_hours())))
            .ok(),
    };
    match millis {
        // Only zero is no time at all.
        Some(millis) if millis > 0.0 && millis < 1.0 => Ok(1),
        Some(millis) if (0.0..1e13).contains(&millis) => Ok(millis.round() as Millis),
        _ => Err(format!("`{text}` is not a duration such as 500ms, 90s, 1h30m or 7d")),
    }
}

/// Parses `4096`, `512KiB` or `8 MB`. Every unit is a power of 1,024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_lowercase();
    let (digits, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"].iter().position(|&prefix| prefix == unit.trim().trim_end_matches(['i', 'b']));
    let bytes = digits.parse::<u64>().ok().zip(power).and_then(|(count, power)| count.checked_mul(1 << (10 * power)));
    bytes.ok_or_else(|| format!("`{text}` is not a size such as 4096, 512KiB or 8MiB"))
}

pub fn parse_dollars(text: &str) -> Result<f64, String> {
    text.trim()
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|dollars| (0.0..1e12).contains(dollars))
        .ok_or_else(|| "give US dollars, such as 2.50".into())
}

/// `2026-12-30 03:00`, with the seconds if there are any.
pub fn time(at: Millis, zone: &TimeZone) -> String {
    let format = if at % 60_000 < 1000 { "%F %R" } else { "%F %T" };
    zoned(at, zone).strftime(format).to_string()
}

pub fn zoned(at: Millis, zone: &TimeZone) -> ZonedDateTime {
    Timestamp::from_millisecond(at as i64).unwrap_or(Timestamp::MAX).to_zoned_datetime(zone.clone())
}

/// The day that `at` lies in.
pub fn day_of(at: Millis, zone: &TimeZone) -> Range<Millis> {
    let now = zoned(at, zone);
    let start = |day: &ZonedDateTime| {
        day.start_of_day().map_or(at, |start| start.timestamp().as_millisecond().max(0) as Millis)
    };
    start(&now)..now.tomorrow().map_or(Millis::MAX, |tomorrow| start(&tomorrow))
}

pub fn duration(millis: Millis) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..10 if millis % 1000 >= 100 => format!("{seconds}.{}s", millis % 1000 / 100),
        1..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

pub fn ago(at: Millis, now: Millis) -> String {
    format!("{} ago", duration((now.saturating_sub(at) / 1000).max(1) * 1000))
}

pub fn size(bytes: u64) -> String {
    let (shift, unit) = [(30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift > 0)
        .unwrap_or((0, "bytes"));
    let amount = format!("{:.1}", bytes as f64 / (1u64 << shift) as f64);
    format!("{} {unit}", amount.trim_end_matches(".0"))
}

pub fn tokens(count: u64) -> String {
    match count {
        0..10_000 => count.to_string(),
        10_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

pub fn cost(dollars: Option<f64>) -> String {
    match dollars {
        None => "cost unknown".into(),
        Some(small) if small > 0.0 && small < 0.1 => format!("${small:.4}"),
        Some(dollars) => format!("${dollars:.2}"),
    }
}

/// `1 step`, `2 steps`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    let ending = if number == 1 {
        ""
    } else if noun.ends_with('s') {
        "es"
    } else {
        "s"
    };
    format!("{number} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_durations_and_sizes_as_people_type_them() {
        for (text, millis) in
            [("90", 90_000), ("0.5", 500), ("500ms", 500), ("1.5s", 1500), ("1H 30M", 5_400_000), ("7d", 604_800_000)]
        {
            assert_eq!(parse_duration(text), Ok(millis), "{text}");
        }
        assert_eq!(["0", "1us", "65.349"].map(parse_duration), [Ok(0), Ok(1), Ok(65_349)]);
        for text in ["", "-1", "-5s", "soon", "nan", "inf", "1 month"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
        assert_eq!(["12", "2 KB", "8MiB"].map(parse_size), [Ok(12), Ok(2048), Ok(8 << 20)]);
        assert!(parse_size("8 parsecs").is_err() && parse_size("99999999999t").is_err());
    }

    proptest! {
        #![proptest_config(crate::fuzz::config())]

        #[test]
        fn a_duration_is_the_sum_of_its_parts(days in 0..999u64, minutes in 0..999u64, millis in 0..99_999u64) {
            let seconds = format!("{}.{:03}", millis / 1000, millis % 1000);
            prop_assert_eq!(parse_duration(&seconds), Ok(millis));
            prop_assert_eq!(parse_duration(&format!("{millis}ms")), Ok(millis));
            let sum = days * 86_400_000 + minutes * 60_000 + millis;
            prop_assert_eq!(parse_duration(&format!("{days}d {minutes}M{seconds}s")), Ok(sum));
        }

        #[test]
        fn a_printed_duration_is_read_back_but_for_its_rounding(millis in 0..1u64 << 40, shift in 0..40) {
            let millis = millis >> shift;
            let read = parse_duration(&duration(millis)).unwrap();
            prop_assert!(read <= millis && millis - read <= millis / 10, "{read}");
        }

        #[test]
        fn a_size_is_exact_or_refused(count: u64, shift in 0..64, power in 0..5usize, ending in "(i?B)?") {
            let count = count >> shift;
            let unit = if power == 0 { ending.replace('i', "") } else { format!("{}{ending}", &" KMGT"[power..=power]) };
            let exact = u64::try_from(u128::from(count) << (10 * power));
            prop_assert_eq!(parse_size(&format!("{count} {unit}")).ok(), exact.ok());
        }

        #[test]
        fn noise_is_refused_unless_it_has_a_number(text in "([-+.:, eéİkibdhmsPT]|[0-9]{1,20}|ago|inf|nan){0,6}") {
            if parse_duration(&text).is_ok() || parse_size(&text).is_ok() {
                prop_assert!(text.contains(|c: char| c.is_ascii_digit()));
            }
        }
    }
}
