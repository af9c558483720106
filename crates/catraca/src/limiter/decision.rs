use std::fmt;
use std::ops::Deref;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use catraca_core::{Charge, NEVER, Outcome, Quota, Schedule, Stamp, Verdict};
use catraca_store::Answer;
use smallvec::SmallVec;

use crate::shared::Origin;

/// A limiter's answer. A refusal is a value, not an error.
///
/// It cannot be cloned, so that it gives its [`Receipt`] once.
#[must_use = "a request is limited only if something acts on its decision"]
pub struct Decision {
    answer: Answer,
    quota: Quota,
    cost: u64,
    origin: Origin,
}

impl Decision {
    #[inline(always)]
    pub(super) fn new(answer: impl Into<Answer>, quota: Quota, cost: u64, origin: Origin) -> Self {
        Self { answer: answer.into(), quota, cost, origin }
    }

    #[inline]
    fn verdict(&self) -> Verdict {
        self.answer.verdict(&self.quota, self.cost)
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.answer.is(Outcome::Allowed)
    }

    /// The largest cost that would pass right after this decision.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.answer.remaining(&self.quota)
    }

    /// How long until the same request passes, if no other comes: exact to the microsecond.
    ///
    /// `None` when it was allowed, and when it was [refused for good](Self::is_refused_for_good).
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        if self.is_allowed() { None } else { self.verdict().wait_duration() }
    }

    /// Whether no wait will help, because the cost exceeds what the quota ever holds.
    #[inline]
    pub fn is_refused_for_good(&self) -> bool {
        self.verdict().wait == NEVER
    }

    /// How long until [`remaining`](Self::remaining) next grows. Zero when nothing is used.
    #[inline]
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.verdict().reset)
    }

    /// Whether something other than the key's counter answered: the failure mode of a store that failed, or the
    /// memory cap of a store that is full.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.origin == Origin::FailureMode || self.answer.is(Outcome::Full)
    }

    /// The quota that decided.
    #[inline]
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// What a refund or a settlement takes. `None` if nothing was charged.
    #[inline]
    pub fn into_receipt(self) -> Option<Receipt> {
        let (verdict, Self { quota, cost, origin, .. }) = (self.verdict(), self);
        verdict.charged.then_some(Receipt { stamp: verdict.stamp, quota, cost, origin })
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("allowed", &self.is_allowed())
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .field("degraded", &self.is_degraded())
            .finish_non_exhaustive()
    }
}

/// Proof of one charge. Give it back to the same limiter, with the same key.
#[derive(Debug, PartialEq, Eq)]
pub struct Receipt {
    pub(super) stamp: Stamp,
    pub(super) quota: Quota,
    pub(super) cost: u64,
    pub(super) origin: Origin,
}

impl Receipt {
    /// What was charged.
    pub fn cost(&self) -> u64 {
        self.cost
    }
}

/// The answer to several limits at once. It dereferences to the [`Decision`] for the whole request: that of the
/// first limit that refused, with the longest wait of all, or else that of the limit with the least left.
#[derive(Debug)]
#[must_use = "a request is limited only if something acts on its decision"]
pub struct Decisions {
    overall: Decision,
    each: SmallVec<[Decision; 4]>,
}

impl Decisions {
    /// With no limits at all, the request is allowed under `default`.
    #[inline(always)]
    pub(super) fn new(charges: &[Charge<'_>], verdicts: &[Verdict], origin: Origin, default: Quota) -> Self {
        let answers = || charges.iter().zip(verdicts);
        let decision =
            |charge: &Charge<'_>, verdict: Verdict| Decision::new(verdict, charge.quota, charge.cost, origin);
        let refusing = answers().find(|(_, verdict)| !verdict.outcome.is_allowed());
        let overall = match refusing.or_else(|| answers().min_by_key(|(_, verdict)| verdict.remaining)) {
            Some((charge, verdict)) => {
                let wait = verdicts.iter().map(|verdict| verdict.wait).max().unwrap_or(0);
                decision(charge, Verdict { wait, ..*verdict })
            }
            None => Decision::new(Verdict { remaining: u64::MAX, ..Verdict::default() }, default, 0, Origin::Store),
        };
        let mut decisions = Self { overall, each: SmallVec::new() };
        answers().for_each(|(charge, verdict)| decisions.each.push(decision(charge, *verdict)));
        decisions
    }

    /// The index of the first limit that refused.
    pub fn refused_by(&self) -> Option<usize> {
        self.each.iter().position(|decision| !decision.is_allowed())
    }

    /// Each limit's own answer, in order.
    pub fn each(&self) -> &[Decision] {
        &self.each
    }

    /// One receipt per limit, in order, or none if the request was refused.
    pub fn into_receipts(self) -> impl Iterator<Item = Receipt> {
        self.each.into_iter().filter_map(Decision::into_receipt)
    }
}

impl Deref for Decisions {
    type Target = Decision;

    fn deref(&self) -> &Decision {
        &self.overall
    }
}

/// Booked units that may start together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// When they may start, on the store's clock.
    pub start: SystemTime,
    /// How long after the booking that is. Unlike `start`, it needs no agreement between clocks.
    pub delay: Duration,
    /// How many.
    pub count: u64,
    /// The store failed, and the failure mode made this booking.
    pub degraded: bool,
}

impl Run {
    pub(crate) fn all(schedule: Schedule, origin: Origin) -> Vec<Self> {
        let run = |run: &catraca_core::Run| Self {
            start: UNIX_EPOCH + Duration::from_micros(run.start),
            delay: Duration::from_micros(run.start.saturating_sub(schedule.now)),
            count: run.count,
            degraded: origin == Origin::FailureMode,
        };
        schedule.runs.iter().map(run).collect()
    }

    /// The one run of a booking that was not split. A cost of 0 has none, and may start now.
    pub(crate) fn only(mut schedule: Schedule, origin: Origin) -> Self {
        schedule.runs.resize(1, catraca_core::Run { start: schedule.now, count: 0 });
        Self::all(schedule, origin)[0]
    }
}
