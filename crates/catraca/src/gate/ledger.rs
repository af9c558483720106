use std::cmp::Reverse;

use catraca_core::{Algorithm, Quota};
use smallvec::SmallVec;

use super::{Active, GateDecision, GateReceipt};

/// What the layers that a request has passed did with it. It travels with the request.
///
/// Even one layer may need it: it can be put both on a router and on one nested in it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    /// The id of each rule that was dealt with, and what the request cost then. Also the ids of shadow gates that
    /// have reported on the address.
    entries: SmallVec<[(u64, u64); 3]>,
    /// What is left of the counter that the response's headers will describe.
    pub(super) advertised: Option<u64>,
    /// The ticks for which a rule that the request has exhausted would refuse its retry.
    pub(super) exhausted_for: u64,
    pub(super) receipt: Option<GateReceipt>,
}

/// What a ledger keeps of one rule.
#[derive(Clone, Copy)]
pub(crate) struct Note {
    rule_id: u64,
    request_cost: u64,
    exhausted_for: u64,
    advertised: Option<u64>,
}

impl Note {
    /// The rule took `cost` under `quota`, from a request that itself cost `request_cost`. The rest is from its verdict.
    #[inline(always)]
    pub(super) fn new(
        active: &Active,
        index: usize,
        request_cost: u64,
        (quota, cost): (&Quota, u64),
        remaining: u64,
        reset: impl FnOnce() -> u64,
    ) -> Self {
        let rule = &active.policy.rules()[index];
        // A rule that counts by status may give this charge back.
        let is_exhausted = remaining < cost && !rule.is_shadow() && !rule.counts_by_status();
        let exhausted_for = if is_exhausted { time_to_fit(quota, cost - remaining, reset()) } else { 0 };
        Self { rule_id: active.rule_id(index), request_cost, exhausted_for, advertised: None }
    }

    #[inline(always)]
    pub(super) fn advertising(self, advertised: Option<u64>) -> Self {
        Self { advertised, ..self }
    }
}

/// Ticks after which the units that are `lacking` are sure to be back, given that the next is after `reset`.
#[cold]
fn time_to_fit(quota: &Quota, lacking: u64, reset: u64) -> u64 {
    let beyond_the_next = u128::from(lacking - 1);
    match quota.algorithm() {
        Algorithm::Gcra => {
            let drains_in = (beyond_the_next * u128::from(quota.period_ticks())).div_ceil(quota.count().max(1).into());
            reset.saturating_add(drains_in.try_into().unwrap_or(u64::MAX))
        }
        // A verdict does not say when later hits expire, but this request's own does after a period.
        Algorithm::SlidingLog if beyond_the_next > 0 => reset.max(quota.period_ticks()),
        Algorithm::SlidingLog | Algorithm::FixedWindow => reset,
    }
}

impl From<Note> for Ledger {
    #[inline(always)]
    fn from(note: Note) -> Self {
        let mut ledger = Self { advertised: note.advertised, ..Self::default() };
        ledger.add(note);
        ledger
    }
}

impl Ledger {
    #[inline(always)]
    pub(super) fn add(&mut self, note: Note) {
        self.entries.push((note.rule_id, note.request_cost));
        self.exhausted_for = self.exhausted_for.max(note.exhausted_for);
    }

    /// This gate's rules, as [`Scope::charged`](catraca_policy::Scope::charged) takes them.
    #[inline]
    pub(super) fn charged(&self, active: &Active) -> SmallVec<[(usize, u64); 4]> {
        let own = self.entries.iter().filter_map(|&(id, cost)| Some((active.rule_with_id(id)?, cost)));
        let mut rules: SmallVec<[_; 4]> = own.collect();
        rules.sort_unstable_by_key(|&(rule, cost)| (rule, Reverse(cost)));
        rules.dedup_by_key(|&mut (rule, _)| rule);
        rules
    }

    pub(super) fn note_report(&mut self, active: &Active) {
        self.entries.push((active.gate_id, 0));
    }

    #[inline]
    pub(super) fn is_reported_by(&self, active: &Active) -> bool {
        self.entries.contains(&(active.gate_id, 0))
    }

    /// What else to put in the request, if the application has asked for it.
    #[inline]
    pub(crate) fn exposed(&self) -> Option<(GateDecision, GateReceipt)> {
        self.receipt.as_ref().map(|receipt| (receipt.decision(), receipt.clone()))
    }
}
