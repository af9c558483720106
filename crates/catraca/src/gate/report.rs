//! What a gate tells the application's hooks, the metrics and the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use catraca_core::{Outcome, SECOND};
use catraca_policy::{Halt, Rejection, RequestView};

use super::engine::{Answer, Decided};
use super::{Active, Gate, Reason, Refusal};

type Hook = Arc<dyn Fn(&Refusal<'_>) + Send + Sync>;

/// A store that has had room for this long is full anew.
const FULL_SPELL: u64 = 60 * SECOND;

#[derive(Default)]
pub(super) struct Observers {
    /// Whether there is a hook or a meter. It is all that a request reads while there is none.
    is_on: AtomicBool,
    hooks: ArcSwap<Vec<Hook>>,
    #[cfg(feature = "metrics")]
    pub(super) meters: std::sync::OnceLock<super::meters::Meters>,
    last_full_at: AtomicU64,
}

impl Observers {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(super) fn switch_on(&self) {
        self.is_on.store(true, Relaxed);
    }
}

impl Gate {
    /// Calls `hook` once for each refused request, and once for each shadow rule that would have refused. It runs on
    /// the request's own thread with no lock held, so keep it short. Hooks add up.
    ///
    /// ```
    /// # let gate = catraca::Gate::new(catraca::Policy::preset("chatwoot")?);
    /// gate.on_refusal(|refusal| {
    ///     if refusal.began_ban() {
    ///         eprintln!("{refusal:?}");
    ///     }
    /// });
    /// # Ok::<(), catraca::PolicyError>(())
    /// ```
    pub fn on_refusal(&self, hook: impl Fn(&Refusal<'_>) + Send + Sync + 'static) {
        let (hook, observers): (Hook, _) = (Arc::new(hook), &self.0.observers);
        observers.hooks.rcu(|hooks| Vec::from_iter(hooks.iter().chain([&hook]).cloned()));
        observers.switch_on();
    }

    #[cold]
    pub(super) fn report_decision(
        &self,
        active: &Active,
        request: &impl RequestView,
        decided: Decided<'_>,
        answer: &Answer,
    ) {
        #[cfg(feature = "metrics")]
        if let Some(meters) = self.0.observers.meters.get() {
            meters.count_decision(active, decided, answer.health == super::engine::Health::Degraded);
        }
        let (hooks, mut is_refused) = (self.0.observers.hooks.load(), false);
        for (claim, verdict) in decided.claims.iter().zip(decided.verdicts).filter(|_| !hooks.is_empty()) {
            let Some(reason) = Reason::of_verdict(claim, verdict) else { continue };
            let is_shadow = active.policy.rules()[claim.rule].is_shadow();
            if is_shadow || !std::mem::replace(&mut is_refused, true) {
                let wait = if is_shadow { verdict.wait_duration() } else { answer.ruling.retry_after() };
                let refusal = Refusal::new(&active.policy, request, reason, is_shadow).by_rule(claim, verdict, wait);
                hooks.iter().for_each(|hook| hook(&refusal));
            }
        }
    }

    /// Reports a request that is turned away before any limit is consulted.
    #[cold]
    pub(super) fn reject(&self, active: &Active, request: &impl RequestView, rejection: Rejection) -> Halt {
        if rejection == Rejection::NoPeer {
            self.warn_of_peer();
        }
        if self.0.observers.is_on() {
            self.report_rejection(&Refusal::new(&active.policy, request, Reason::of_rejection(rejection), false));
        }
        rejection.into()
    }

    #[cold]
    pub(super) fn report_shadow_block(&self, active: &Active, request: &impl RequestView) {
        if active.policy.spec().shadow && active.policy.lists_as_blocked(request) {
            self.report_rejection(&Refusal::new(&active.policy, request, Reason::Blocked, true));
        }
    }

    fn report_rejection(&self, refusal: &Refusal<'_>) {
        #[cfg(feature = "metrics")]
        if let Some(meters) = self.0.observers.meters.get() {
            meters.count_rejection(refusal.reason(), refusal.is_shadow());
        }
        self.0.observers.hooks.load().iter().for_each(|hook| hook(refusal));
    }

    /// Logs a ban that has begun, and a store that has become full.
    #[cold]
    pub(super) fn log_changes(&self, active: &Active, decided: Decided<'_>) {
        let gate = &*self.0.name;
        for (claim, verdict) in decided.claims.iter().zip(decided.verdicts) {
            let rule = &active.policy.rules()[claim.rule];
            if verdict.struck {
                let (key, wait) = (|| active.policy.show_key(claim.rule, &claim.key), verdict.wait_duration());
                tracing::info!(
                    gate,
                    rule = rule.name(),
                    key = key(),
                    ?wait,
                    shadow = rule.is_shadow(),
                    "a key is banned"
                );
            } else if verdict.outcome == Outcome::Full {
                let now = self.0.store.clock().now().max(1);
                let last = self.0.observers.last_full_at.swap(now, Relaxed);
                if last == 0 || now.saturating_sub(last) > FULL_SPELL {
                    tracing::warn!(
                        gate,
                        rule = rule.name(),
                        "the store is full, so it refuses what it has no room for"
                    );
                }
            }
        }
    }

    #[cold]
    pub(super) fn warn_of_peer(&self) {
        if !self.0.warned_of_peer.swap(true, Relaxed) {
            tracing::error!(
                gate = &*self.0.name,
                "a request has no peer address, so it cannot be limited. With axum, serve \
                 `app.into_make_service_with_connect_info::<SocketAddr>()`; with tonic, turn on catraca's feature \
                 `tonic`; elsewhere give the layer or the request its peer; behind a Unix socket, add \"unix\" to \
                 client_ip.trusted_proxies"
            );
        }
    }
}
