use std::cmp::Reverse;

use catraca_core::Verdict;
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

impl Ledger {
    #[inline(always)]
    pub(super) fn note(&mut self, active: &Active, index: usize, request_cost: u64, verdict: &Verdict) {
        self.entries.push((active.rule_id(index), request_cost));
        let rule = &active.policy.rules()[index];
        // A rule that counts by status may give this charge back.
        if verdict.remaining < request_cost && !rule.is_shadow() && !rule.counts_by_status() {
            self.exhausted_for = self.exhausted_for.max(verdict.reset);
        }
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
