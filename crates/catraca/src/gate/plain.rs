//! A short cut for the most common request: it meets one rule, by address, and nothing observes the gate.
//!
//! It skips the lists of claims, charges and verdicts, and works out no figure that nobody reads.

use std::sync::atomic::Ordering;

use catraca_core::{Charge, Key, Mode, Outcome, Verdict};
use catraca_policy::{RequestView, Selection};
use catraca_store::LocalStore;

use super::engine::Answer;
use super::{Active, Gate};

/// The store's answer for the only rule.
pub(super) struct Plain {
    pub(super) rule: usize,
    pub(super) cost: u64,
    answer: catraca_store::Answer,
}

impl Gate {
    /// `None`, with nothing charged, if the request must go the long way.
    #[inline(always)]
    pub(super) fn decide_plain(
        &self,
        active: &Active,
        request: &impl RequestView,
        selection: &Selection<'_>,
    ) -> Option<Plain> {
        let (rule, key) = selection.only_rule_by_address()?;
        if self.0.observers.is_on() || self.0.has_overrides.load(Ordering::Acquire) {
            return None;
        }
        let (store, name, lane) = active.lane(rule)?;
        let (quota, cost) = (active.policy.rules()[rule].quota(), request.cost());
        let answer = key.with_key(
            #[inline(always)]
            |key| store.decide_one(lane, &Charge::new(name, key, quota, cost), Mode::AllOrNothing),
        );
        // The long way logs a full store.
        (!answer.is(Outcome::Full)).then_some(Plain { rule, cost, answer })
    }
}

impl Plain {
    #[cfg(any(feature = "tower", feature = "actix"))]
    #[inline(always)]
    pub(super) fn is_allowed(&self) -> bool {
        self.answer.is(Outcome::Allowed)
    }

    #[inline(always)]
    pub(super) fn verdict(&self, active: &Active) -> Verdict {
        self.answer.verdict(&active.policy.rules()[self.rule].quota(), self.cost)
    }

    #[inline(always)]
    pub(super) fn answer(&self, active: &Active, verdict: &Verdict) -> Answer {
        Answer { ruling: active.policy.ruling_of(self.rule, verdict), is_degraded: false }
    }
}
