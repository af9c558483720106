//! What a request was charged, kept until its true cost is known.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use catraca_core::{Amendment, Charge, Stamp};
use catraca_policy::{Claim, PolicyError, RequestView, Rule};
use catraca_store::Unavailable;
use parking_lot::Mutex;

use super::engine::{Answer, Decided, Reach};
use super::{Active, Gate, GateDecision, Settling};
use crate::shared::{Origin, Shared};

/// What one request was charged, by every layer that it passed. Cheap to clone.
///
/// Each charge is settled at most once, by whichever clone comes first, and one that is never settled stands. It may
/// outlive the response, and a reload.
#[derive(Clone)]
pub struct GateReceipt(Arc<Inner>);

struct Inner {
    store: Shared,
    decision: GateDecision,
    unsettled: Mutex<Vec<Line>>,
    outer: Option<GateReceipt>,
}

/// One charge that was made.
pub(super) struct Line {
    claim: Claim,
    stamp: Stamp,
    origin: Origin,
}

impl Line {
    pub(super) fn all(Decided { claims, verdicts, origin }: Decided<'_>) -> Vec<Self> {
        let charged = claims.iter().zip(verdicts).filter(|(_, verdict)| verdict.charged);
        charged.map(|(claim, verdict)| Self { claim: claim.clone(), stamp: verdict.stamp, origin }).collect()
    }

    async fn settle(&self, store: &Shared, active: &Active, cost: u64) -> Result<(), Unavailable> {
        let charge = Charge { cost: cost.abs_diff(self.claim.cost), ..active.charge(&self.claim) };
        match cost.cmp(&self.claim.cost) {
            std::cmp::Ordering::Less => store.refund(&charge, self.stamp, self.origin).await,
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => store.amend(&charge, Amendment::Debt).await,
        }
    }
}

impl Gate {
    /// Makes this gate's layers put a [`GateDecision`] and a [`GateReceipt`] in the extensions of each request that
    /// they let through. It is off by default, because it allocates.
    pub fn expose_decisions(&self) {
        self.0.exposes_decisions.store(true, Ordering::Relaxed);
    }

    /// Decides a request as [`decide`](Self::decide) does, and keeps what it takes to settle the charges later.
    ///
    /// ```
    /// # use catraca::{Gate, Request};
    /// # futures_lite::future::block_on(async {
    /// let policy = "[[rule]]\nname = 'tokens'\nkey = []\nalgorithm = 'sliding-log'\nlimit = '1000/h'";
    /// let gate = Gate::new(policy.parse()?);
    /// let (decision, receipt) = gate.decide_with_receipt(&Request::new("POST", "/chat").with_cost(800)).await;
    /// assert_eq!(decision.remaining(), Some(200));
    /// receipt.settle("tokens", 300)?.await?;
    /// assert_eq!(gate.decide(&Request::new("POST", "/chat")).await.remaining(), Some(699));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub async fn decide_with_receipt(&self, request: &impl RequestView) -> (GateDecision, GateReceipt) {
        let (active, mut lines) = (Arc::clone(&self.active()), Vec::new());
        let answer = self.answer(&active, request, Reach::default(), |decided| lines = Line::all(decided)).await;
        let decision = GateDecision::new(&active, answer.unwrap_or_else(Answer::from));
        (decision.clone(), GateReceipt::new(self, decision, lines, None))
    }
}

impl GateReceipt {
    pub(super) fn new(gate: &Gate, decision: GateDecision, lines: Vec<Line>, outer: Option<Self>) -> Self {
        Self(Arc::new(Inner { store: gate.0.store.clone(), decision, unsettled: Mutex::new(lines), outer }))
    }

    /// Corrects what a rule charged to the true cost. Less is refunded, as far as the charge still counts, and more
    /// becomes debt. Nothing happens if the rule did not charge this request.
    ///
    /// It never blocks, so it may be called from `Drop`.
    ///
    /// # Errors
    ///
    /// If the policy has no such rule.
    pub fn settle(&self, rule: &str, cost: u64) -> Result<Settling, PolicyError> {
        // A reload may have come between two layers.
        let find = |layer: &Self| layer.0.decision.active.policy.find_rule(rule);
        if !self.layers().any(|layer| find(layer).is_ok()) {
            find(self)?;
        }
        Ok(Self::settle_where(self.layers(), cost, |other| other.name() == rule))
    }

    /// Gives back every charge that is not settled yet.
    pub fn refund(&self) -> Settling {
        Self::settle_where(self.layers(), 0, |_| true)
    }

    /// Refunds the rules whose `count_statuses` leave out this status. A layer does this itself, for its own charges.
    pub fn settle_by_status(&self, status: u16) -> Settling {
        Self::settle_where([self].into_iter(), 0, |rule| !rule.counts_status(status))
    }

    fn settle_where<'a>(layers: impl Iterator<Item = &'a Self>, cost: u64, picks: impl Fn(&Rule) -> bool) -> Settling {
        let mut taken = Vec::new();
        for layer in layers {
            let (rules, mut unsettled) = (layer.0.decision.active.policy.rules(), layer.0.unsettled.lock());
            let picked = unsettled.extract_if(.., |line| picks(&rules[line.claim.rule]));
            taken.extend(picked.map(|line| (Arc::clone(&layer.0), line)));
        }
        Settling::start(async move {
            // Where an inner layer charged the rest of a cost, the outer one settles no more than its own part.
            let (mut result, mut outer_parts) = (Ok(()), Vec::new());
            for (layer, line) in taken {
                let (active, &Claim { rule, paid, .. }) = (&layer.decision.active, &line.claim);
                let id = active.rule_id(rule);
                let parts = outer_parts.iter().filter(|&&(other, part)| other == id && part > paid);
                let own = parts.fold(cost, |cost, &(_, part)| cost.min(part)).saturating_sub(paid);
                outer_parts.extend((paid > 0).then_some((id, paid)));
                result = result.and(line.settle(&layer.store, active, own).await);
            }
            result
        })
    }

    /// The decision of the layer whose rule has the least left, with what any layer reported.
    #[cfg(any(feature = "tower", feature = "actix"))]
    pub(crate) fn decision(&self) -> GateDecision {
        let decisions = || self.layers().map(|layer| &layer.0.decision);
        let tightest = decisions().min_by_key(|decision| decision.remaining().unwrap_or(u64::MAX));
        let mut merged = tightest.unwrap_or(&self.0.decision).clone();
        merged.answer.health = decisions().map(|decision| decision.answer.health).max().unwrap_or_default();
        let shadowed = decisions().filter_map(|decision| merged.active.policy.find_rule(decision.shadow_rule()?).ok());
        merged.answer.ruling.shadowed = shadowed.min();
        merged
    }

    /// From the innermost out.
    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.0.outer.as_ref())
    }
}

impl fmt::Debug for GateReceipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut unsettled = f.debug_map();
        for Self(layer) in self.layers() {
            let rules = layer.decision.active.policy.rules();
            unsettled.entries(
                layer.unsettled.lock().iter().map(|Line { claim, .. }| (rules[claim.rule].name(), claim.cost)),
            );
        }
        unsettled.finish()
    }
}
