use alloc::{format, string::String};
use core::time::Duration;

use crate::QuotaError;
use crate::time::{DAY, SECOND, ticks};

/// Each unit's ticks and spellings, longest unit first. The first spelling is the one we print.
const UNITS: [(u64, &[&str]); 8] = [
    (365 * DAY, &["year", "years", "y"]),
    (7 * DAY, &["week", "weeks", "w"]),
    (DAY, &["day", "days", "d"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["min", "mins", "minute", "minutes", "m"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1000, &["ms", "millisecond", "milliseconds"]),
    (1, &["us", "microsecond", "microseconds"]),
];

/// Reads a span such as `min`, `15min`, `250 ms` or `1h 30min`, in any letter case.
///
/// # Errors
///
/// On a missing or unknown unit. Months are not units, since their length varies, and `M` could mean one.
pub fn parse_period(text: &str) -> Result<Duration, QuotaError> {
    let mut rest = text.trim();
    let mut total: u64 = 0;
    let mut first = true;
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit());
        let (unit, after) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
        let known = UNITS.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
        let Some((unit_ticks, _)) = known.filter(|_| unit != "M" && (first || !number.is_empty())) else {
            return Err(QuotaError::Period(excerpt(text)));
        };
        // A run of digits fails to parse only by overflowing, which the caller's range check then reports.
        let number = if number.is_empty() { 1 } else { number.parse().unwrap_or(u64::MAX) };
        total = total.saturating_add(number.saturating_mul(*unit_ticks));
        (rest, first) = (after.trim_start(), false);
        if rest.is_empty() {
            return Ok(Duration::from_micros(total));
        }
    }
}

/// Writes a span in the largest unit that divides it, as [`parse_period`] reads it: `1min`, `90s`.
pub fn format_period(period: Duration) -> String {
    let (number, unit) = largest_unit(ticks(period));
    format!("{number}{unit}")
}

pub(crate) fn largest_unit(span: u64) -> (u64, &'static str) {
    let unit = UNITS.iter().find(|(unit, _)| span >= *unit && span.is_multiple_of(*unit));
    unit.map_or((0, "s"), |(unit, names)| (span / unit, names[0]))
}

/// As much of a user's text as an error quotes.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(40).collect()
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}
