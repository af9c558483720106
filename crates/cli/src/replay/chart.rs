use std::collections::BTreeMap;
use std::io::{self, Write};

use jiff::Timestamp;

use crate::table::write_table;

const MAX_ROWS: u64 = 24;
const WIDTH: u64 = 40;

/// The seconds that a row may span. Each divides the next, so rows merge as the trace grows.
const SPANS: [(u64, &str); 13] = [
    (1, "second"),
    (5, "5 seconds"),
    (15, "15 seconds"),
    (60, "minute"),
    (300, "5 minutes"),
    (900, "15 minutes"),
    (3600, "hour"),
    (3 * 3600, "3 hours"),
    (DAY / 2, "12 hours"),
    (DAY, "day"),
    (7 * DAY, "week"),
    (91 * DAY, "13 weeks"),
    (4004 * DAY, "11 years"),
];
const DAY: u64 = 86_400;

/// Requests and refusals over time, in a fixed number of rows.
#[derive(Default)]
pub(super) struct Chart {
    span: usize,
    /// By the second at which the row starts.
    rows: BTreeMap<u64, (u64, u64)>,
}

impl Chart {
    pub(super) fn add(&mut self, at_us: u64, is_refused: bool) {
        self.count(at_us / 1_000_000, (1, is_refused.into()));
        while self.span + 1 < SPANS.len()
            && self.range().is_some_and(|(first, last)| last - first >= MAX_ROWS * SPANS[self.span].0)
        {
            self.span += 1;
            std::mem::take(&mut self.rows).into_iter().for_each(|(start, counts)| self.count(start, counts));
        }
    }

    fn count(&mut self, second: u64, (requests, refused): (u64, u64)) {
        let row = self.rows.entry(second - second % SPANS[self.span].0).or_default();
        *row = (row.0 + requests, row.1 + refused);
    }

    fn range(&self) -> Option<(u64, u64)> {
        Some((*self.rows.first_key_value()?.0, *self.rows.last_key_value()?.0))
    }

    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Some((first, last)) = self.range() else { return Ok(()) };
        let (span, unit) = SPANS[self.span];
        let most = self.rows.values().map(|&(requests, _)| requests).max().unwrap_or(1);
        let bar = |mark: &str, count: u64| mark.repeat((count * WIDTH).div_ceil(most) as usize);
        let mut table = vec![["UTC", "requests", "refused", ""].map(String::from)];
        for start in (first..=last).step_by(span as usize) {
            let (requests, refused) = self.rows.get(&start).copied().unwrap_or_default();
            let time = Timestamp::from_second(start as i64).unwrap_or_default().strftime("%F %T").to_string();
            table.push([
                time,
                requests.to_string(),
                refused.to_string(),
                bar(".", requests - refused) + &bar("#", refused),
            ]);
        }
        writeln!(out, "\nEach {unit} (. allowed, # refused):")?;
        write_table(out, &table)
    }
}
