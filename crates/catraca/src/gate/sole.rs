//! A layer's short cut for a policy of one rule, by address, which needs no matching of routes to rules.
//!
//! It only ever admits. A refusal spends nothing, so the long way can decide that request again.

use std::hint::cold_path;

use catraca_core::Outcome;
use catraca_policy::{FigureSet, Figures, RequestView};
use catraca_store::{Lane, ShardedStore};

use super::Active;
use super::active::Counters;
use super::ledger::Note;

/// The only rule, and all that a decision under it reads.
pub(super) struct Sole {
    rule: usize,
    counters: Counters,
    lane: Lane,
    sends: FigureSet,
}

/// The same as [`Passage::Allowed`](super::Passage::Allowed), in a form that stays in registers.
pub(crate) struct Admission {
    /// To put in the request as a ledger.
    pub(crate) note: Option<Note>,
    pub(crate) figures: Option<Figures>,
}

impl Sole {
    pub(super) fn of(active: &Active) -> Option<Self> {
        let (rule, sends) = active.policy.sole_rule()?;
        let (counters, lane) = active.lane(rule)?;
        Some(Self { rule, counters: counters.clone(), lane: *lane, sends })
    }

    /// `None`, with nothing charged, unless the rule applies and allows the request.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        store: &ShardedStore,
        active: &Active,
        request: &impl RequestView,
        needs_note: bool,
    ) -> Option<Admission> {
        let Self { rule, ref counters, ref lane, sends } = *self;
        let (key, quota, cost) = (active.policy.address_key(request)?, &counters.quota, request.cost());
        let answer = counters.decide(store, lane, key, cost);
        if !answer.is(Outcome::Allowed) {
            cold_path();
            return None;
        }
        if !needs_note && sends.is_empty() {
            return Some(Admission { note: None, figures: None });
        }
        let (remaining, reset) = (answer.remaining(quota), || answer.verdict(quota, cost).reset);
        let mut admission = Admission { note: None, figures: None };
        if !sends.is_empty() {
            admission.figures = Some(sends.figures(quota.count(), remaining, reset));
        }
        if needs_note {
            let note = Note::new(active, rule, cost, (quota, cost), remaining, reset);
            admission.note = Some(note.advertising(admission.figures.map(|_| remaining)));
        }
        Some(admission)
    }
}
