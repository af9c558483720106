//! The range of the arithmetic. Every time stays below 2^53, so a store whose numbers are doubles is exact too.

use core::time::Duration;

/// Ticks in a second.
pub const SECOND: u64 = 1_000_000;

pub(crate) const DAY: u64 = 86_400 * SECOND;

/// The wait of a charge that can never pass.
pub const NEVER: u64 = u64::MAX;

/// The latest time that a decision tells apart, in the year 2223.
pub const MAX_TIME: u64 = 8_000_000_000 * SECOND;

/// The longest period, pause or ban, and the furthest ahead that capacity can be booked: 366 days.
pub const HORIZON: u64 = 366 * DAY;

/// The longest that a burst or a debt may take to drain: ten years.
pub const MAX_SPAN: u64 = 10 * HORIZON;

/// The most units that a window or a log holds, debt included.
pub const MAX_DEBT: u64 = 1_000_000_000_000_000;

/// A duration in ticks, rounded up and saturating.
pub fn ticks(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(u64::MAX)
}
