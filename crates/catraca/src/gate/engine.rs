//! The one way from a request to an answer: the policy's claims, the store's verdicts, the policy's ruling.

use std::sync::atomic::Ordering;
use std::time::Instant;

use catraca_core::{Charge, Outcome, Verdict};
use catraca_policy::{Claim, Claims, Halt, Rejection, RequestView, Ruling, Scope, Selection};
use catraca_store::LocalStore;
use smallvec::SmallVec;

use super::{Active, Gate};
use crate::shared::Origin;

type PerClaim<T> = SmallVec<[T; 4]>;

/// Which rules a decision takes in. The default is all of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach<'a> {
    pub(super) address_only: bool,
    /// The rules that an outer layer has dealt with.
    pub(super) charged: &'a [(usize, u64)],
    /// Whether an outer layer of this gate has reported on the request's address.
    pub(super) is_reported: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answer {
    pub(crate) ruling: Ruling,
    pub(crate) health: Health,
}

/// Whether something other than the counters answered. A whole word, because copying a struct with a byte in it stalls
/// the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)]
pub(crate) enum Health {
    #[default]
    Sound,
    Degraded,
}

/// For a caller that has no more of the body to give.
impl From<Halt> for Answer {
    fn from(halt: Halt) -> Self {
        let rejection = match halt {
            Halt::NeedsBody => Rejection::BrokenBody,
            Halt::Rejected(rejection) => rejection,
        };
        Self { ruling: rejection.into(), health: Health::Sound }
    }
}

/// All that the store was asked and said in one decision.
#[derive(Clone, Copy)]
pub(super) struct Decided<'a> {
    pub(super) claims: &'a [Claim],
    pub(super) verdicts: &'a [Verdict],
    pub(super) origin: Origin,
}

impl Gate {
    /// Answers from a store in this process. `observe` sees what was decided, if any rule applied.
    #[inline]
    pub(super) fn answer_now(
        &self,
        store: &dyn LocalStore,
        active: &Active,
        request: &impl RequestView,
        selection: &Selection<'_>,
        reach: Reach<'_>,
        observe: impl FnOnce(Decided<'_>),
    ) -> Result<Answer, Halt> {
        let mut claims = Claims::new();
        self.claim(active, request, selection, reach, &mut claims)?;
        let decide = |charges: &[Charge<'_>], verdicts: &mut [Verdict]| {
            let started = self.start_timer();
            store.decide_now(charges, active.policy.charging().into(), verdicts);
            self.stop_timer(started);
            self.conclude(active, request, Decided { claims: &claims, verdicts, origin: Origin::Store }, observe)
        };
        // An array is built where it stays, and a list's items are moved into it.
        Ok(match &claims[..] {
            [] => Answer::default(),
            [only] => decide(&[active.charge(only)], &mut [Verdict::default()]),
            [first, second] => decide(&[active.charge(first), active.charge(second)], &mut [Verdict::default(); 2]),
            claims => {
                let (mut charges, mut verdicts) = (PerClaim::new(), PerClaim::new());
                prepare(active, claims, &mut charges, &mut verdicts);
                decide(&charges, &mut verdicts)
            }
        })
    }

    /// Answers from any store.
    pub(super) async fn answer(
        &self,
        active: &Active,
        request: &impl RequestView,
        reach: Reach<'_>,
        observe: impl FnOnce(Decided<'_>),
    ) -> Result<Answer, Halt> {
        if let Some(store) = self.0.store.local() {
            return active
                .policy
                .select(request, |selection| self.answer_now(store, active, request, selection, reach, observe));
        }
        let mut claims = Claims::new();
        active.policy.select(request, |selection| self.claim(active, request, selection, reach, &mut claims))?;
        if claims.is_empty() {
            return Ok(Answer::default());
        }
        let (mut charges, mut verdicts) = (PerClaim::new(), PerClaim::new());
        prepare(active, &claims, &mut charges, &mut verdicts);
        let on_failure = |index: usize| active.policy.rules()[claims[index].rule].failure_mode();
        let started = self.start_timer();
        let origin = self.0.store.decide(&charges, active.policy.charging().into(), on_failure, &mut verdicts).await;
        self.stop_timer(started);
        Ok(self.conclude(active, request, Decided { claims: &claims, verdicts: &verdicts, origin }, observe))
    }

    #[inline]
    fn claim(
        &self,
        active: &Active,
        request: &impl RequestView,
        selection: &Selection<'_>,
        reach: Reach<'_>,
        claims: &mut Claims,
    ) -> Result<(), Halt> {
        let overrides = self.0.has_overrides.load(Ordering::Acquire).then(|| self.0.overrides.read());
        let scope = Scope { address_only: reach.address_only, charged: reach.charged, overrides: overrides.as_deref() };
        let planned = selection.claim(request, scope, claims);
        // A hook may set a limit.
        drop(overrides);
        match planned {
            Err(Halt::Rejected(rejection)) => return Err(self.reject(active, request, rejection)),
            Ok(()) if self.0.observers.is_on() && !reach.is_reported => self.report_shadow_block(active, request),
            _ => {}
        }
        planned
    }

    #[inline]
    fn conclude(
        &self,
        active: &Active,
        request: &impl RequestView,
        decided: Decided<'_>,
        observe: impl FnOnce(Decided<'_>),
    ) -> Answer {
        observe(decided);
        let Decided { claims, verdicts, origin } = decided;
        let mut is_degraded = origin == Origin::FailureMode;
        if verdicts.iter().any(|verdict| verdict.struck || verdict.outcome == Outcome::Full) {
            is_degraded |= verdicts.iter().any(|verdict| verdict.outcome == Outcome::Full);
            self.log_changes(active, decided);
        }
        let answer = Answer {
            ruling: active.policy.ruling(claims, verdicts),
            health: if is_degraded { Health::Degraded } else { Health::Sound },
        };
        if self.0.observers.is_on() {
            self.report_decision(active, request, decided, &answer);
        }
        answer
    }

    /// Reads the clock only for metrics.
    #[inline]
    fn start_timer(&self) -> Option<Instant> {
        #[cfg(feature = "metrics")]
        if self.0.observers.meters.get().is_some() {
            return Some(Instant::now());
        }
        None
    }

    #[inline]
    fn stop_timer(&self, _started: Option<Instant>) {
        #[cfg(feature = "metrics")]
        if let Some(started) = _started
            && let Some(meters) = self.0.observers.meters.get()
        {
            meters.measure_store(&self.0.store, started.elapsed());
        }
    }
}

/// Fills the lists in place, since they are large to move.
#[inline(always)]
fn prepare<'a>(
    active: &'a Active,
    claims: &'a [Claim],
    charges: &mut PerClaim<Charge<'a>>,
    verdicts: &mut PerClaim<Verdict>,
) {
    for claim in claims {
        charges.push(active.charge(claim));
        verdicts.push(Verdict::default());
    }
}
