//! What a layer does with a request, in any framework. An adapter only translates types:
//!
//! 1. Call [`Checkpoint::pass_now`], and if that cannot answer, [`Checkpoint::pass`].
//! 2. If that cannot answer either, read the body up to [`Checkpoint::max_body_bytes`], and call it again.
//! 3. Do as the [`Passage`] says.

use std::sync::Arc;

use catraca_policy::{Halt, PolicyError, Rejection, RequestView};
use smallvec::SmallVec;

use super::engine::{Answer, Decided, Reach};
use super::{Active, Gate, GateDecision};

/// One of a gate's layers.
#[derive(Debug)]
pub(crate) struct Checkpoint {
    gate: Gate,
    address_only: bool,
    operation: Option<Box<str>>,
}

/// What the layers that a request has passed did with it. It travels with the request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ledger {
    rule_ids: SmallVec<[u64; 4]>,
    /// What is left of the counter that the response's headers will describe.
    advertised: Option<u64>,
}

pub(crate) enum Passage {
    /// Call the inner service.
    Allowed {
        /// To put in the request, in place of any that is there.
        ledger: Option<Ledger>,
        /// Whose headers to add to the response, but for those that it has already.
        headers: Option<GateDecision>,
    },
    /// Answer with this.
    Refused(GateDecision),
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
        gate.account_for(operation)?;
        Ok(Self { gate: gate.clone(), address_only: false, operation: Some(operation.into()) })
    }

    /// The operation that the adapter's view of a request must give.
    #[inline]
    pub(crate) fn operation(&self) -> Option<&str> {
        self.operation.as_deref()
    }

    pub(crate) fn max_body_bytes(&self) -> usize {
        self.gate.active().policy.max_body_bytes()
    }

    /// `None`, with nothing charged, if it takes a wait for the body or the store.
    #[inline]
    pub(crate) fn pass_now(&self, request: &impl RequestView, outer: Option<&Ledger>) -> Option<Passage> {
        let (store, active) = (self.gate.0.store.local()?, &*self.gate.active());
        let (charged, mut ledger) = (charged_rules(active, outer), None);
        let answer = self.check_peer(active, request).and_then(|()| {
            let note = |decided: Decided<'_>| ledger = Some(record(active, outer, decided));
            self.gate.answer_now(store, active, request, self.reach(&charged), note)
        });
        passage(active, answer, ledger, !charged.is_empty())
    }

    /// `None`, with nothing charged, if a rule needs the body and it is unread.
    pub(crate) async fn pass(&self, request: &impl RequestView, outer: Option<&Ledger>) -> Option<Passage> {
        let active = &Arc::clone(&self.gate.active());
        let (charged, mut ledger) = (charged_rules(active, outer), None);
        let note = |decided: Decided<'_>| ledger = Some(record(active, outer, decided));
        let answer = match self.check_peer(active, request) {
            Ok(()) => self.gate.answer(active, request, self.reach(&charged), note).await,
            Err(halt) => Err(halt),
        };
        passage(active, answer, ledger, !charged.is_empty())
    }

    /// The answer to a request whose body was needed and could not be received.
    pub(crate) fn broken_body(&self) -> Passage {
        let answer = Halt::from(Rejection::BrokenBody).into();
        Passage::Refused(GateDecision::new(Arc::clone(&self.gate.active()), answer))
    }

    #[inline]
    fn reach<'a>(&self, charged: &'a [usize]) -> Reach<'a> {
        Reach { address_only: self.address_only, charged }
    }

    /// Fails the very first request of a server that gives no peer, and not only some later one that needs it.
    #[inline]
    fn check_peer(&self, active: &Active, request: &impl RequestView) -> Result<(), Halt> {
        if request.peer().is_some() || !active.policy.is_enabled() {
            return Ok(());
        }
        self.gate.warn_of_peer();
        if active.policy.spec().shadow { Ok(()) } else { Err(Rejection::NoPeer.into()) }
    }
}

#[inline]
fn charged_rules(active: &Active, outer: Option<&Ledger>) -> SmallVec<[usize; 4]> {
    let Some(outer) = outer else { return SmallVec::new() };
    let mut rules: SmallVec<[usize; 4]> = outer.rule_ids.iter().filter_map(|&id| active.rule_with_id(id)).collect();
    rules.sort_unstable();
    rules
}

#[inline]
fn record(active: &Active, outer: Option<&Ledger>, decided: Decided<'_>) -> Ledger {
    let mut ledger = outer.cloned().unwrap_or_default();
    decided.claims.iter().for_each(|claim| ledger.rule_ids.push(active.rule_id(claim.rule)));
    ledger
}

#[inline]
fn passage(
    active: &Arc<Active>,
    answer: Result<Answer, Halt>,
    mut ledger: Option<Ledger>,
    is_inner: bool,
) -> Option<Passage> {
    let answer = match answer {
        Err(Halt::NeedsBody) => return None,
        answer => answer.unwrap_or_else(Answer::from),
    };
    let decision = || GateDecision::new(Arc::clone(active), answer);
    if answer.ruling.refusal.is_some() {
        return Some(Passage::Refused(decision()));
    }
    // The innermost headers stand, so leave them to an outer layer of this gate whose rule has less left.
    let mut headers = None;
    if let (true, Some(ledger), Some(gauge)) = (active.policy.advertises(), &mut ledger, &answer.ruling.advertised)
        && !(is_inner && ledger.advertised.is_some_and(|outer| outer <= gauge.remaining))
    {
        ledger.advertised = Some(gauge.remaining);
        headers = Some(decision());
    }
    Some(Passage::Allowed { ledger, headers })
}
