use core::time::Duration;

use crate::time::{NEVER, SECOND};

/// Whether one charge fits, and why not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(u64)] // What holds one is copied in whole words.
pub enum Outcome {
    /// It fits. Another charge of the same decision may still refuse the request.
    #[default]
    Allowed,
    /// The key is over its limit, or paused or booked ahead.
    Limited,
    /// The cost exceeds what the quota ever holds.
    Never,
    /// The key is banned, by this decision or an earlier one.
    Banned,
    /// The store is at its memory cap and nothing may be evicted.
    Full,
    /// The store failed and the failure mode is to deny. No store gives this answer itself.
    Unavailable,
}

impl Outcome {
    /// Whether the charge fits.
    #[inline]
    pub fn is_allowed(self) -> bool {
        self == Self::Allowed
    }
}

/// Identifies a charge that was made, for a refund.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stamp {
    /// The time that it was counted at.
    pub at: u64,
    /// The key's latest reset that still mattered then, or 0.
    pub epoch: u64,
}

/// A store's answer for one charge. Every figure is as the counter stands after the decision.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Whether the charge fit.
    pub outcome: Outcome,
    /// Whether its cost was spent.
    pub charged: bool,
    /// Whether this decision began a ban.
    pub struck: bool,
    /// The largest cost that would pass now.
    pub remaining: u64,
    /// If the request was refused, by any of its charges: ticks until this one fits again, or [`NEVER`]. Else 0.
    pub wait: u64,
    /// Ticks until `remaining` next grows, or 0 if it is at the burst.
    pub reset: u64,
    /// If `charged`, what a refund needs.
    pub stamp: Stamp,
}

impl Verdict {
    /// A refusal that no counter made. Nobody knows how long it will hold, so it suggests a second.
    pub fn degraded(outcome: Outcome) -> Self {
        Self { outcome, wait: SECOND, reset: SECOND, ..Self::default() }
    }

    /// The wait, or `None` if no wait will help.
    #[inline]
    pub fn wait_duration(&self) -> Option<Duration> {
        (self.wait != NEVER).then(|| Duration::from_micros(self.wait))
    }
}
