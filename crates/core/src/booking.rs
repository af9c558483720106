use alloc::{vec, vec::Vec};
use core::{fmt, time::Duration};

use crate::state::never_fits;
use crate::time::{HORIZON, MAX_TIME};
use crate::{Charge, State, Usage};

/// How to book a charge's cost against future capacity. A booking cannot be cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Booking {
    /// Spread the cost over as many runs as it needs, each as early as it fits. Otherwise book it whole.
    pub split: bool,
    /// Ticks from now within which the last run must start. More than [`HORIZON`] means that.
    pub within: u64,
}

/// Units that may start together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// When, on the store's clock.
    pub start: u64,
    /// How many.
    pub count: u64,
}

/// What a booking got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The store's time when it booked.
    pub now: u64,
    /// Earliest first. A cost of 0 has none.
    pub runs: Vec<Run>,
}

impl Schedule {
    /// The most runs in one schedule.
    pub const MAX_RUNS: usize = 1_000_000;
}

/// Why nothing was booked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BookError {
    /// The cost exceeds what the quota ever holds at once.
    NeverFits,
    /// The work would start too far ahead.
    PastHorizon,
    /// The work needs more runs than one schedule holds.
    TooManyRuns,
    /// The store is at its memory cap, or it failed and the failure mode is to deny.
    Unavailable,
}

impl fmt::Display for BookError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = Duration::from_micros(HORIZON).as_secs() / 86_400;
        match self {
            Self::NeverFits => f.write_str("the cost exceeds what the quota holds at once; lower it, or schedule it"),
            Self::PastHorizon => write!(f, "the work would start past the deadline or more than {days} days ahead"),
            Self::TooManyRuns => f.write_str("the work needs too many runs for one schedule; book it in parts"),
            Self::Unavailable => f.write_str("the store is full or unavailable; try again later"),
        }
    }
}

impl core::error::Error for BookError {}

impl<U: Usage> State<U> {
    /// Books the charge's cost at the earliest times that keep the quota's promise, behind earlier bookings.
    ///
    /// # Errors
    ///
    /// See [`BookError`]. On an error the state is unchanged.
    pub fn book(&mut self, charge: &Charge<'_>, booking: Booking, now: u64) -> Result<Schedule, BookError> {
        let (quota, now) = (&charge.quota, now.min(MAX_TIME));
        let least = if booking.split { 1 } else { charge.cost };
        if never_fits(quota, least) {
            return Err(BookError::NeverFits);
        }
        if charge.cost == 0 {
            return Ok(Schedule { now, runs: Vec::new() });
        }
        let horizon = now + booking.within.min(HORIZON);
        let next_run =
            |state: &Self, from: u64, left: u64| match state.ready_at(quota, charge.ban.is_some(), from, least) {
                start if start > horizon => Err(BookError::PastHorizon),
                start => Ok(Run { start, count: left.min(state.usage.remaining(quota, start)) }),
            };

        let mut last = next_run(self, now, charge.cost)?;
        let mut runs = vec![last];
        let mut left = charge.cost - last.count;
        if left > 0 {
            // A later run may fail, so plan on a copy. The last run is spent below.
            let mut plan = self.clone();
            while left > 0 {
                plan.usage.spend(quota, last.start, last.count);
                last = next_run(&plan, last.start, left)?;
                if runs.len() == Schedule::MAX_RUNS {
                    return Err(BookError::TooManyRuns);
                }
                runs.push(last);
                left -= last.count;
            }
            *self = plan;
        }
        self.usage.spend(quota, last.start, last.count);
        self.hold(now, last.start);
        Ok(Schedule { now, runs })
    }
}
