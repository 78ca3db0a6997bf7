//! When a rate limit will pass, from what its message says.

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::model::Millis;

const BEFORE_A_WAIT: [&str; 9] = [
    "resets_in_seconds",
    "retrydelay",
    "retry-after",
    "retry after",
    "retry in",
    "try again in",
    "reset after",
    "resets in",
    "server requested",
];
const BEFORE_A_TIME: [&str; 3] = ["resets_at", "resets at", "try again at"];

/// `zone` is the CLI's, in which it words a time of day.
pub fn time(message: &str, said_at: Millis, zone: &TimeZone) -> Option<Millis> {
    let message = message.to_lowercase();
    let now = Timestamp::from_millisecond(said_at.try_into().ok()?).ok()?;
    let after = |marks: &[&str]| marks.iter().flat_map(|mark| phrases(&message, mark)).collect::<Vec<_>>();
    let time = after(&BEFORE_A_WAIT).iter().find_map(|phrase| end_of_wait(phrase, now));
    let time = time.or_else(|| after(&BEFORE_A_TIME).iter().find_map(|phrase| moment(phrase, now, zone)))?;
    Millis::try_from(time.as_millisecond()).ok().filter(|&time| time > said_at)
}

/// The first few words after `mark`, and then ever fewer of them.
fn phrases(message: &str, mark: &str) -> Vec<String> {
    let rest = message.split_once(mark).map_or("", |(_, rest)| rest);
    let words = rest.split([' ', ',', '"', '\\', '~', '(', ')', '}', '\n']).map(|word| word.trim_matches([':', '.']));
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).take(6).collect();
    (1..=words.len()).rev().map(|count| words[..count].join(" ")).collect()
}

fn end_of_wait(phrase: &str, now: Timestamp) -> Option<Timestamp> {
    let span: Span = phrase.parse().or_else(|_| format!("{phrase}s").parse()).ok()?;
    now.checked_add(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
}

fn moment(phrase: &str, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    if let Some(exact) = phrase.parse().ok().or_else(|| Timestamp::from_second(phrase.parse().ok()?).ok()) {
        return Some(exact);
    }
    let dated = |ending| DateTime::strptime(format!("%b %d{ending} %Y %I:%M %p"), phrase).ok();
    let today = || Some(zone.to_datetime(now).date().to_datetime(Time::strptime("%I:%M %p", phrase).ok()?));
    let minute = ["st", "nd", "rd", "th"].into_iter().find_map(dated).or_else(today)?;
    // The seconds were left out.
    zone.to_timestamp(minute).ok()?.checked_add(Span::new().minutes(1)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn table() {
        let (now, zone) = ("2026-05-04T10:00:00Z".parse::<Timestamp>().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        let table = [
            ("Limit 100. Please try again in 9m38.016s. Need more?", Some(578_016)),
            ("Please retry after 9 seconds. Please go here", Some(9_000)),
            ("Try again in ~231 min.", Some(13_860_000)),
            ("try again in 1 day 2 hours, or upgrade", Some(93_600_000)),
            (r#"{"resets_at":1,"resets_in_seconds":13872}}"#, Some(13_872_000)),
            (r#"{"resets_at":1777888860,"plan":"plus"}"#, Some(60_000)),
            (r#"{\"retryDelay\": \"34s\"}"#, Some(34_000)),
            ("Server requested 77s retry delay (max: 60s)", Some(77_000)),
            ("You've hit your limit (resets at 2026-05-04T10:00:05Z)", Some(5_000)),
            ("or try again at May 5th, 2026 12:01 PM.", Some(86_520_000)),
            ("or try again at 1:00 PM.", Some(3_660_000)),
            ("or try again at 1:00 AM.", None),
            ("Please try again in a while", None),
            ("try again in 99999999999999999999s", None),
        ];
        let now = now.as_millisecond() as Millis;
        for (message, wait) in table {
            assert_eq!(time(message, now, &zone).map(|time| time - now), wait, "{message}");
        }
    }
}
