//! The one way from a request to an answer: the policy's claims, the store's verdicts, the policy's ruling.

use std::sync::atomic::Ordering;

use catraca_core::{Charge, Outcome, Verdict};
use catraca_policy::{Claim, Claims, Halt, Rejection, RequestView, Ruling, Scope};
use catraca_store::LocalStore;
use smallvec::{SmallVec, smallvec};

use super::{Active, Gate};
use crate::shared::Origin;

type PerClaim<T> = SmallVec<[T; 4]>;

/// Which rules a decision takes in. The default is all of them.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach<'a> {
    pub(super) address_only: bool,
    /// Ascending indexes of the rules that an outer layer has dealt with.
    pub(super) charged: &'a [usize],
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Answer {
    pub(crate) ruling: Ruling,
    pub(crate) is_degraded: bool,
}

/// For a caller that has no more of the body to give.
impl From<Halt> for Answer {
    fn from(halt: Halt) -> Self {
        let rejection = match halt {
            Halt::NeedsBody => Rejection::BrokenBody,
            Halt::Rejected(rejection) => rejection,
        };
        Self { ruling: rejection.into(), is_degraded: false }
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
        reach: Reach<'_>,
        observe: impl FnOnce(Decided<'_>),
    ) -> Result<Answer, Halt> {
        let mut claims = Claims::new();
        self.plan(active, request, reach, &mut claims)?;
        let mode = active.policy.charging().into();
        let conclude = |verdicts: &[Verdict]| {
            self.conclude(active, Decided { claims: &claims, verdicts, origin: Origin::Store }, observe)
        };
        Ok(match &claims[..] {
            [] => Answer::default(),
            [only] => {
                let mut verdict = [Verdict::default()];
                store.decide_now(&[active.charge(only)], mode, &mut verdict);
                conclude(&verdict)
            }
            several => {
                let (charges, mut verdicts) = charges(active, several);
                store.decide_now(&charges, mode, &mut verdicts);
                conclude(&verdicts)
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
            return self.answer_now(store, active, request, reach, observe);
        }
        let mut claims = Claims::new();
        self.plan(active, request, reach, &mut claims)?;
        if claims.is_empty() {
            return Ok(Answer::default());
        }
        let (charges, mut verdicts) = charges(active, &claims);
        let on_failure = |index: usize| active.policy.rules()[claims[index].rule].failure_mode();
        let origin = self.0.store.decide(&charges, active.policy.charging().into(), on_failure, &mut verdicts).await;
        Ok(self.conclude(active, Decided { claims: &claims, verdicts: &verdicts, origin }, observe))
    }

    #[inline]
    fn plan(
        &self,
        active: &Active,
        request: &impl RequestView,
        reach: Reach<'_>,
        claims: &mut Claims,
    ) -> Result<(), Halt> {
        let overrides = self.0.has_overrides.load(Ordering::Acquire).then(|| self.0.overrides.read());
        let scope = Scope { address_only: reach.address_only, charged: reach.charged, overrides: overrides.as_deref() };
        let planned = active.policy.plan(request, scope, claims);
        if matches!(planned, Err(Halt::Rejected(Rejection::NoPeer))) {
            self.warn_of_peer();
        }
        planned
    }

    #[inline]
    fn conclude(&self, active: &Active, decided: Decided<'_>, observe: impl FnOnce(Decided<'_>)) -> Answer {
        observe(decided);
        let Decided { claims, verdicts, origin } = decided;
        let is_full = verdicts.iter().any(|verdict| verdict.outcome == Outcome::Full);
        Answer { ruling: active.policy.ruling(claims, verdicts), is_degraded: is_full || origin == Origin::FailureMode }
    }

    #[cold]
    pub(super) fn warn_of_peer(&self) {
        if !self.0.warned_of_peer.swap(true, Ordering::Relaxed) {
            tracing::error!(
                gate = &*self.0.name,
                "a request has no peer address, so it cannot be limited. With axum, serve \
                 `app.into_make_service_with_connect_info::<SocketAddr>()`; elsewhere give the layer or the request \
                 its peer; behind a Unix socket, add \"unix\" to client_ip.trusted_proxies"
            );
        }
    }
}

#[inline]
fn charges<'a>(active: &'a Active, claims: &'a [Claim]) -> (PerClaim<Charge<'a>>, PerClaim<Verdict>) {
    (claims.iter().map(|claim| active.charge(claim)).collect(), smallvec![Verdict::default(); claims.len()])
}
