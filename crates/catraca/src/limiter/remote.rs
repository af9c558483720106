//! A limiter over any store. Each method is that of the same name in `local`, which has its documentation.

use std::time::Duration;

use catraca_core::{Amendment, BookError, FailureMode, Key, KeyBuf, Mode, Quota, Verdict, ticks};
use catraca_store::{Store, Unavailable};
use smallvec::smallvec;

use super::{Decision, Decisions, Limiter, PerLimit, Receipt, Run, SPLIT, whole};
use crate::Shared;

/// The methods of the synchronous limiter, as `async`. When the store fails, the failure mode answers decisions and
/// bookings, which are then marked degraded, and the other calls return [`Unavailable`].
impl Limiter<Shared> {
    /// A limiter on any store, such as Redis. Limiters with the same name on one store share counters.
    pub fn with_store(name: &str, quota: Quota, store: impl Store) -> Self {
        Self::build(name, quota, Shared::new(name, store))
    }

    /// Sets what answers when the store fails. The default is [`FailureMode::Local`].
    #[must_use]
    pub fn with_failure_mode(self, on_failure: FailureMode) -> Self {
        Self { on_failure, ..self }
    }

    /// Spends 1 of the key's quota if it fits.
    pub async fn check(&self, key: impl Key) -> Decision {
        self.decide(&KeyBuf::of(key), self.quota, 1, Mode::AllOrNothing).await
    }

    /// Spends `cost` if all of it fits.
    pub async fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.decide(&KeyBuf::of(key), self.quota, cost, Mode::AllOrNothing).await
    }

    /// Spends `cost` under a quota for this call.
    pub async fn check_with(&self, key: impl Key, quota: Quota, cost: u64) -> Decision {
        self.decide(&KeyBuf::of(key), quota, cost, Mode::AllOrNothing).await
    }

    /// Spends `cost` from every (key, quota) in one step, or from none of them.
    pub async fn check_all(&self, limits: &[(impl Key, Quota)], cost: u64) -> Decisions {
        let (mut keys, mut charges) = (PerLimit::new(), PerLimit::new());
        self.prepare(limits, cost, &mut keys, &mut charges);
        let mut verdicts: PerLimit<Verdict> = smallvec![Verdict::default(); charges.len()];
        let origin = self.store.decide(&charges, Mode::AllOrNothing, |_| self.on_failure, &mut verdicts).await;
        Decisions::new(&charges, &verdicts, origin, self.quota)
    }

    /// Whether a check would pass, and what remains. It spends nothing.
    pub async fn peek(&self, key: impl Key) -> Decision {
        self.decide(&KeyBuf::of(key), self.quota, 1, Mode::Peek).await
    }

    /// Returns what still counts of a charge.
    pub async fn refund(&self, key: impl Key, receipt: Receipt) -> Result<(), Unavailable> {
        self.settle(key, receipt, 0).await
    }

    /// Corrects a charge to its true cost. Less is refunded; more becomes debt.
    pub async fn settle(&self, key: impl Key, receipt: Receipt, cost: u64) -> Result<(), Unavailable> {
        let key = KeyBuf::of(key);
        let charge = self.charge(key.as_key(), receipt.quota, cost.abs_diff(receipt.cost));
        if cost < receipt.cost {
            self.store.refund(&charge, receipt.stamp, receipt.origin).await.inspect(|()| self.freed(&charge))
        } else {
            self.store.amend(&charge, Amendment::Debt).await
        }
    }

    /// Forgets the key's usage, bookings and pause.
    pub async fn reset(&self, key: impl Key) -> Result<(), Unavailable> {
        self.amend(&KeyBuf::of(key), Amendment::Reset).await
    }

    /// Admits nothing for the key during `duration`, on every replica.
    pub async fn pause(&self, key: impl Key, duration: Duration) -> Result<(), Unavailable> {
        self.amend(&KeyBuf::of(key), Amendment::Pause(ticks(duration))).await
    }

    /// Books `cost` at the earliest time that it fits, and returns when the work may start.
    pub async fn reserve(&self, key: impl Key, cost: u64) -> Result<Run, BookError> {
        self.reserve_within(key, cost, Duration::MAX).await
    }

    /// Books `cost` only if the work may start within `longest_wait`.
    pub async fn reserve_within(&self, key: impl Key, cost: u64, longest_wait: Duration) -> Result<Run, BookError> {
        let key = KeyBuf::of(key);
        let charge = self.charge(key.as_key(), self.quota, cost);
        let (schedule, origin) = self.store.book(&charge, whole(longest_wait), self.on_failure).await?;
        Ok(Run::only(schedule, origin))
    }

    /// Books `units` in one step, spread over the earliest times that the quota allows.
    pub async fn schedule(&self, key: impl Key, units: u64) -> Result<Vec<Run>, BookError> {
        let key = KeyBuf::of(key);
        let charge = self.charge(key.as_key(), self.quota, units);
        let (schedule, origin) = self.store.book(&charge, SPLIT, self.on_failure).await?;
        Ok(Run::all(schedule, origin))
    }

    pub(super) async fn decide(&self, key: &KeyBuf, quota: Quota, cost: u64, mode: Mode) -> Decision {
        let (charges, mut verdicts) = ([self.charge(key.as_key(), quota, cost)], [Verdict::default()]);
        let origin = self.store.decide(&charges, mode, |_| self.on_failure, &mut verdicts).await;
        Decision::new(verdicts[0], quota, cost, origin)
    }

    async fn amend(&self, key: &KeyBuf, amendment: Amendment) -> Result<(), Unavailable> {
        let charge = self.charge(key.as_key(), self.quota, 0);
        self.store.amend(&charge, amendment).await.inspect(|()| self.freed(&charge))
    }
}
