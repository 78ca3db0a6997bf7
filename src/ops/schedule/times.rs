//! When a cron expression comes due.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;

use crate::model::error::{Error, Result};
use crate::model::{Millis, units};

/// The first time after `now`, if there is one.
///
/// A time of day that summer time skips is due when the clock has jumped, and one that it repeats is due once.
/// An expression with `*` or `/` in its hours or minutes goes on through both at its usual pace.
pub fn next(expression: &str, zone: &TimeZone, now: Millis) -> Result<Option<Millis>> {
    let cron = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression).map_err(
        |error| {
            Error::new(format!("`{expression}` is not a cron expression: {}", error.to_string().trim_end_matches('.')))
                .hint("give minute, hour, day, month and weekday in quotes, such as '30 2 * * mon-fri', or @daily")
        },
    )?;
    let found = cron.find_next_occurrence(&units::zoned(now / 1000 * 1000, zone), false);
    Ok(found.ok().map(|at| at.timestamp().as_millisecond() as Millis))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next `count` times in Berlin's zone, each as its day, its time and its offset.
    fn times(expression: &str, from: &str, count: usize) -> String {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let from = from.parse::<jiff::Timestamp>().unwrap().as_millisecond() as Millis;
        let all = std::iter::successors(Some(from), |&at| next(expression, &zone, at).unwrap()).skip(1).take(count);
        all.map(|at| units::zoned(at, &zone).strftime("%d %R%:::z").to_string()).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn the_hour_that_summer_time_skips() {
        let eve = "2027-03-28T01:10+01";
        assert_eq!(times("30 2 * * *", eve, 2), "28 03:00+02, 29 02:30+02");
        assert_eq!(times("15,45 2,14 * * *", eve, 2), "28 03:00+02, 28 14:15+02");
        assert_eq!(times("*/30 * * * *", eve, 3), "28 01:30+01, 28 03:00+02, 28 03:30+02");
    }

    #[test]
    fn the_hour_that_summer_time_repeats() {
        let eve = "2027-10-31T01:50+02";
        assert_eq!(times("30 2 * * *", eve, 2), "31 02:30+02, 01 02:30+01");
        assert_eq!(times("30 2,14 * * *", eve, 2), "31 02:30+02, 31 14:30+01");
        assert_eq!(times("30 * * * *", eve, 3), "31 02:30+02, 31 02:30+01, 31 03:30+01");
        // As after a first firing that was late.
        assert_eq!(times("30 2 * * *", "2027-10-31T02:10+01", 1), "01 02:30+01");
    }

    #[test]
    fn names_and_days_that_never_come() {
        assert_eq!(times("0 9 * * Mon-FRI", "2027-01-01T10:00+01", 1), "04 09:00+01");
        assert_eq!(times("@daily", "2027-01-01T00:00:00.5+01", 1), "02 00:00+01");
        assert_eq!(times("0 0 30 2 *", "2027-01-01T00:00Z", 1), "");
    }
}
