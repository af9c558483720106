//! What a layer does with a request, in any framework. An adapter only translates types:
//!
//! 1. Call [`Checkpoint::admit`], if that cannot answer [`Checkpoint::pass_now`], and then [`Checkpoint::pass`].
//! 2. If that cannot answer either, read the body up to [`Checkpoint::max_body_bytes`], and call it again.
//! 3. Do as the [`Passage`] says.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use catraca_policy::{Halt, PolicyError, Refusal, Rejection, RequestView, Selection};

use super::engine::{Answer, Decided, Reach};
use super::layer::Uses;
use super::ledger::{Ledger, Note};
use super::receipt::Line;
use super::{Active, Admission, Gate, GateDecision, GateReceipt, Headers, Passage, Settling};

/// One of a gate's layers.
#[derive(Debug)]
#[repr(align(128))] // Apart from the count of its `Arc`, which axum writes to on every request.
pub(crate) struct Checkpoint {
    gate: Gate,
    address_only: bool,
    operation: Option<Box<str>>,
}

/// What a layer keeps of the store's answer.
#[derive(Default)]
struct Notes {
    ledger: Option<Ledger>,
    /// Empty unless somebody may settle them.
    lines: Vec<Line>,
    awaits_status: bool,
}

impl Checkpoint {
    /// Takes every rule. Fails while some operation could go unlimited.
    pub(crate) fn full(gate: &Gate) -> Result<Self, PolicyError> {
        let mut operations = gate.0.operations.lock();
        operations.check(&gate.policy())?;
        operations.must_be_bound = true;
        Ok(Self { gate: gate.clone(), address_only: false, operation: None })
    }

    /// Takes the rules that are keyed on the address alone.
    pub(crate) fn edge(gate: &Gate) -> Self {
        Self { gate: gate.clone(), address_only: true, operation: None }
    }

    /// Takes every rule, for requests that have this operation.
    pub(crate) fn tagging(gate: &Gate, operation: &str) -> Result<Self, PolicyError> {
        let mut operations = gate.0.operations.lock();
        let policy = gate.policy();
        policy.check_operation(operation).and_then(|_| policy.check_tag(operation))?;
        operations.tagged.insert(operation.to_owned());
        Ok(Self { gate: gate.clone(), address_only: false, operation: Some(operation.into()) })
    }

    /// The operation that the adapter's view of a request must give.
    #[inline]
    pub(crate) fn operation(&self) -> Option<&str> {
        self.operation.as_deref()
    }

    #[inline(always)]
    pub(super) fn uses(&self) -> &Uses {
        &self.gate.0.layer_uses
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        self.gate.active().policy.max_body_bytes()
    }

    /// A short cut for a policy of one rule, by address. `None`, with nothing charged, unless it allows the request.
    #[inline(always)]
    pub(crate) fn admit(&self, request: &impl RequestView, has_ledger: impl FnOnce() -> bool) -> Option<Admission> {
        let (active, may_stack) = (self.gate.active(), self.uses().may_stack());
        let sole = active.sole.as_ref()?;
        if self.operation.is_some()
            || self.exposes_decisions()
            || !self.gate.takes_short_cuts()
            || (may_stack && has_ledger())
        {
            std::hint::cold_path();
            return None;
        }
        sole.admit(self.gate.0.sharded.as_ref()?, &active, request, may_stack)
    }

    /// `None`, with nothing charged, if it takes a wait for the body or the store.
    #[inline(always)]
    pub(crate) fn pass_now(&self, request: &impl RequestView, outer: Option<&Ledger>) -> Option<Passage> {
        if !self.gate.is_local() {
            return None;
        }
        let active = &*self.gate.active();
        active.policy.select(
            request,
            #[inline(always)]
            |selection| {
                if outer.is_none()
                    && !self.exposes_decisions()
                    && let Some((rule, key)) = selection.only_rule_by_address()
                    && let Some(plain) = self.gate.decide_plain(active, rule, key, request.cost())
                {
                    let verdict = plain.verdict();
                    let ledger = self.uses().may_stack().then(|| plain.note(active, &verdict).into());
                    let notes = Notes { ledger, ..Notes::default() };
                    return Some(self.passage(active, plain.answer(active, &verdict), notes, None, false));
                }
                self.pass_selected(active, request, selection, outer)
            },
        )
    }

    #[inline(never)]
    fn pass_selected(
        &self,
        active: &Arc<Active>,
        request: &impl RequestView,
        selection: &Selection<'_>,
        outer: Option<&Ledger>,
    ) -> Option<Passage> {
        let store = self.gate.0.store.local()?;
        let (charged, mut notes) =
            (outer.map_or_else(Default::default, |outer| outer.charged(active)), Notes::default());
        let answer = self.check_peer(active, request).and_then(|()| {
            let note = |decided: Decided<'_>| self.record(active, request, outer, decided, &mut notes);
            self.gate.answer_now(store, active, request, selection, self.reach(active, outer, &charged), note)
        });
        let answer = known(answer)?;
        self.settle_refusal(active, &answer, &mut notes);
        Some(self.passage(active, answer, notes, outer, !charged.is_empty()))
    }

    /// `None`, with nothing charged, if a rule needs the body and it is unread.
    pub(crate) async fn pass(&self, request: &impl RequestView, outer: Option<&Ledger>) -> Option<Passage> {
        let active = &Arc::clone(&self.gate.active());
        let (charged, mut notes) =
            (outer.map_or_else(Default::default, |outer| outer.charged(active)), Notes::default());
        let note = |decided: Decided<'_>| self.record(active, request, outer, decided, &mut notes);
        let answer = known(match self.check_peer(active, request) {
            Ok(()) => self.gate.answer(active, request, self.reach(active, outer, &charged), note).await,
            Err(halt) => Err(halt),
        })?;
        if let Some(settling) = self.settle_refusal(active, &answer, &mut notes) {
            _ = settling.await;
        }
        Some(self.passage(active, answer, notes, outer, !charged.is_empty()))
    }

    #[inline]
    fn reach<'a>(&self, active: &Active, outer: Option<&Ledger>, charged: &'a [(usize, u64)]) -> Reach<'a> {
        let is_reported = outer.is_some_and(|outer| outer.is_reported_by(active));
        Reach { address_only: self.address_only, charged, is_reported }
    }

    /// Fails the very first request of a server that gives no peer, and not only some later one that needs it.
    #[inline]
    fn check_peer(&self, active: &Active, request: &impl RequestView) -> Result<(), Halt> {
        if request.peer().is_some() || !active.policy.is_enabled() {
            return Ok(());
        }
        self.gate.warn_of_peer();
        if active.policy.spec().shadow { Ok(()) } else { Err(self.gate.reject(active, request, Rejection::NoPeer)) }
    }

    #[inline]
    fn exposes_decisions(&self) -> bool {
        self.gate.0.exposes_decisions.load(Ordering::Relaxed)
    }

    #[inline]
    fn record(
        &self,
        active: &Active,
        request: &impl RequestView,
        outer: Option<&Ledger>,
        decided: Decided<'_>,
        notes: &mut Notes,
    ) {
        if self.uses().may_stack() {
            let (ledger, cost) = (notes.ledger.insert(outer.cloned().unwrap_or_default()), request.cost());
            for (claim, verdict) in decided.claims.iter().zip(decided.verdicts) {
                ledger.add(Note::new(
                    active,
                    claim.rule,
                    cost,
                    (&claim.quota, claim.cost + claim.paid),
                    verdict.remaining,
                    || verdict.reset,
                ));
            }
        }
        notes.awaits_status = decided.claims.iter().any(|claim| active.policy.rules()[claim.rule].counts_by_status());
        if notes.awaits_status || self.exposes_decisions() {
            notes.lines = Line::all(decided);
        }
    }

    /// In order, a rule stays charged when a later one refuses, unless it does not count the refusal's status.
    #[inline]
    fn settle_refusal(&self, active: &Arc<Active>, answer: &Answer, notes: &mut Notes) -> Option<Settling> {
        if !notes.awaits_status || notes.lines.is_empty() {
            return None;
        }
        let status = active.policy.status(&answer.ruling)?;
        let decision = GateDecision::new(active, *answer);
        Some(GateReceipt::new(&self.gate, decision, std::mem::take(&mut notes.lines), None).settle_by_status(status))
    }

    #[inline(always)]
    fn passage(
        &self,
        active: &Arc<Active>,
        mut answer: Answer,
        notes: Notes,
        outer: Option<&Ledger>,
        is_inner: bool,
    ) -> Passage {
        if let (Some(Refusal::Limited { wait, .. }), Some(outer)) = (&mut answer.ruling.refusal, outer) {
            *wait = outer.exhausted_for.max(*wait);
        }
        let decision = || GateDecision::new(active, answer);
        if answer.ruling.refusal.is_some() {
            return Passage::Refused(decision());
        }
        let Notes { mut ledger, lines, awaits_status } = notes;
        // The innermost headers stand, so leave them to an outer layer of this gate whose rule has less left.
        let mut headers = Headers::None;
        if let (true, Some(gauge)) = (active.policy.advertises(), &answer.ruling.advertised)
            && !(is_inner && outer.and_then(|outer| outer.advertised).is_some_and(|outer| outer <= gauge.remaining))
        {
            ledger.iter_mut().for_each(|ledger| ledger.advertised = Some(gauge.remaining));
            headers = active
                .policy
                .figure_set()
                .map_or_else(|| Headers::Of(decision()), |set| Headers::Figures(set.read(gauge)));
        }
        let outer_ledger = || outer.cloned().unwrap_or_default();
        if self.gate.0.observers.is_on() && active.policy.spec().shadow && self.uses().may_stack() {
            ledger.get_or_insert_with(outer_ledger).note_report(active);
        }
        let receipt = if self.exposes_decisions() {
            let slot = &mut ledger.get_or_insert_with(outer_ledger).receipt;
            let receipt = GateReceipt::new(&self.gate, decision(), lines, slot.take());
            Some(slot.insert(receipt).clone())
        } else {
            awaits_status.then(|| GateReceipt::new(&self.gate, decision(), lines, None))
        };
        Passage::Allowed { ledger, headers, awaits_status: receipt.filter(|_| awaits_status) }
    }
}

/// `None` while the body is needed.
#[inline]
fn known(answer: Result<Answer, Halt>) -> Option<Answer> {
    match answer {
        Err(Halt::NeedsBody) => None,
        answer => Some(answer.unwrap_or_else(Answer::from)),
    }
}
