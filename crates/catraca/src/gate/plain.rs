//! A short cut for the most common request: it meets one rule, by address, and nothing observes the gate.
//!
//! It skips the lists of claims, charges and verdicts, and works out no figure that nobody reads.

use catraca_core::{Key, Outcome, Quota, Verdict};

use super::engine::{Answer, Health};
use super::{Active, Gate};

/// The store's answer for the only rule.
pub(super) struct Plain<'a> {
    pub(super) rule: usize,
    pub(super) quota: &'a Quota,
    pub(super) cost: u64,
    answer: catraca_store::Answer,
}

impl Gate {
    /// `None`, with nothing charged, if the request must go the long way.
    #[inline(always)]
    pub(super) fn decide_plain<'a>(
        &self,
        active: &'a Active,
        rule: usize,
        key: impl Key,
        cost: u64,
    ) -> Option<Plain<'a>> {
        if !self.takes_short_cuts() {
            return None;
        }
        let (store, (counters, lane)) = (self.0.sharded.as_ref()?, active.lane(rule)?);
        let answer = counters.decide(store, lane, key, cost);
        // The long way logs a full store.
        (!answer.is(Outcome::Full)).then_some(Plain { rule, quota: &counters.quota, cost, answer })
    }
}

impl Plain<'_> {
    #[cfg(any(feature = "tower", feature = "actix"))]
    #[inline(always)]
    pub(super) fn note(&self, active: &Active, verdict: &Verdict) -> super::ledger::Note {
        super::ledger::Note::new(active, self.rule, self.cost, (self.quota, self.cost), verdict.remaining, || {
            verdict.reset
        })
    }

    #[inline(always)]
    pub(super) fn verdict(&self) -> Verdict {
        self.answer.verdict(self.quota, self.cost)
    }

    #[inline(always)]
    pub(super) fn answer(&self, active: &Active, verdict: &Verdict) -> Answer {
        Answer { ruling: active.policy.ruling_of(self.rule, verdict), health: Health::Sound }
    }
}
