//! A limiter over an in-process store.

use std::time::Duration;

use catraca_core::{Amendment, BookError, Key, Mode, Quota, Verdict, ticks};
use catraca_store::{Clock, Lane, LocalStore, ShardedStore, StoreConfig, Unavailable};
use smallvec::smallvec;

use super::{Decision, Decisions, Limiter, PerLimit, Receipt, Run, SPLIT, whole};
use crate::shared::Origin;

impl Limiter {
    /// A limiter with a [`ShardedStore`] of its own.
    pub fn new(quota: Quota) -> Self {
        Self::with_local_store("", quota, ShardedStore::new())
    }

    /// The same on another clock, such as a [`ManualClock`](crate::ManualClock) in a test.
    pub fn with_clock(quota: Quota, clock: impl Into<Clock>) -> Self {
        Self::with_local_store("", quota, ShardedStore::with_config(StoreConfig::new().clock(clock)))
    }
}

impl<S: LocalStore> Limiter<S> {
    /// A synchronous limiter on any in-process store. Limiters with the same name on one store share counters.
    pub fn with_local_store(name: &str, quota: Quota, store: S) -> Self {
        Self::build(name, quota, store)
    }

    /// The store.
    pub fn store(&self) -> &S {
        &self.store
    }

    /// Spends 1 of the key's quota if it fits. A refusal spends nothing.
    #[inline]
    pub fn check(&self, key: impl Key) -> Decision {
        self.decide(key, &self.lane, &self.quota, 1, Mode::AllOrNothing)
    }

    /// Spends `cost` if all of it fits.
    #[inline]
    pub fn check_n(&self, key: impl Key, cost: u64) -> Decision {
        self.decide(key, &self.lane, &self.quota, cost, Mode::AllOrNothing)
    }

    /// Spends `cost` under a quota for this call, such as that of the key's plan. Usage carries over between quotas
    /// of the same algorithm and period.
    #[inline]
    pub fn check_with(&self, key: impl Key, quota: Quota, cost: u64) -> Decision {
        self.decide(key, &self.store.lane(&self.name, &quota), &quota, cost, Mode::AllOrNothing)
    }

    /// Spends `cost` from every (key, quota) in one atomic step, or from none of them.
    ///
    /// ```
    /// # use catraca::{Limiter, Quota};
    /// let (per_user, per_account) = (Quota::gcra("1/min")?, Quota::gcra("10/min")?);
    /// let limiter = Limiter::new(per_user);
    /// let limits = [(("account", 7), per_account), (("user", 7), per_user)];
    /// assert!(limiter.check_all(&limits, 1).is_allowed());
    /// assert_eq!(limiter.check_all(&limits, 1).refused_by(), Some(1));
    /// # Ok::<(), catraca::QuotaError>(())
    /// ```
    pub fn check_all(&self, limits: &[(impl Key, Quota)], cost: u64) -> Decisions {
        let (mut keys, mut charges) = (PerLimit::new(), PerLimit::new());
        self.prepare(limits, cost, &mut keys, &mut charges);
        let mut verdicts: PerLimit<Verdict> = smallvec![Verdict::default(); charges.len()];
        self.store.decide_now(&charges, Mode::AllOrNothing, &mut verdicts);
        Decisions::new(&charges, &verdicts, Origin::Store, self.quota)
    }

    /// Whether [`check`](Self::check) would pass, and what remains. It spends nothing.
    #[inline]
    pub fn peek(&self, key: impl Key) -> Decision {
        self.decide(key, &self.lane, &self.quota, 1, Mode::Peek)
    }

    /// Returns what still counts of a charge: nothing once its window has ended, that hit alone in a log, and in
    /// GCRA the cost less what has drained. It never leaves more room than if the request had not come.
    pub fn refund(&self, key: impl Key, receipt: Receipt) {
        // A refund needs no memory, so it cannot fail.
        _ = self.settle(key, receipt, 0);
    }

    /// Corrects a charge to its true cost. Less is refunded; more is spent even past the limit, as debt.
    ///
    /// # Errors
    ///
    /// If a debt needs memory and the store is full.
    pub fn settle(&self, key: impl Key, receipt: Receipt, cost: u64) -> Result<(), Unavailable> {
        let amendment = if cost < receipt.cost { Amendment::Refund(receipt.stamp) } else { Amendment::Debt };
        self.amend(key, receipt.quota, cost.abs_diff(receipt.cost), amendment)
    }

    /// Forgets the key's usage, bookings and pause.
    pub fn reset(&self, key: impl Key) {
        // A reset is never turned away.
        _ = self.amend(key, self.quota, 0, Amendment::Reset);
    }

    /// Admits nothing for the key during `duration`, up to 366 days. It never shortens a pause.
    ///
    /// # Errors
    ///
    /// If the store is full.
    pub fn pause(&self, key: impl Key, duration: Duration) -> Result<(), Unavailable> {
        self.amend(key, self.quota, 0, Amendment::Pause(ticks(duration)))
    }

    /// Books `cost` at the earliest time that it fits, behind earlier bookings, and returns when the work may
    /// start. A booking cannot be cancelled, and nothing is admitted before a key's last one.
    ///
    /// # Errors
    ///
    /// If the cost never fits, or the start is more than 366 days ahead. Then nothing is booked.
    pub fn reserve(&self, key: impl Key, cost: u64) -> Result<Run, BookError> {
        self.reserve_within(key, cost, Duration::MAX)
    }

    /// Like [`reserve`](Self::reserve), but only if the work may start within `longest_wait`.
    pub fn reserve_within(&self, key: impl Key, cost: u64, longest_wait: Duration) -> Result<Run, BookError> {
        let schedule =
            key.with_key(|key| self.store.book_now(&self.charge(key, self.quota, cost), whole(longest_wait)))?;
        Ok(Run::only(schedule, Origin::Store))
    }

    /// Books `units` in one step, spread over the earliest times that the quota allows.
    ///
    /// ```
    /// # use catraca::{Limiter, ManualClock, Quota};
    /// let limiter = Limiter::with_clock(Quota::fixed_window("250/min")?, ManualClock::new());
    /// let runs = limiter.schedule("app", 550)?;
    /// let plan: Vec<_> = runs.iter().map(|run| (run.delay.as_secs(), run.count)).collect();
    /// assert_eq!(plan, [(0, 250), (60, 250), (120, 50)]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the last run would start more than 366 days ahead, or there would be more than 1,000,000 runs. Then
    /// nothing is booked.
    pub fn schedule(&self, key: impl Key, units: u64) -> Result<Vec<Run>, BookError> {
        let schedule = key.with_key(|key| self.store.book_now(&self.charge(key, self.quota, units), SPLIT))?;
        Ok(Run::all(schedule, Origin::Store))
    }

    #[inline(always)]
    pub(super) fn decide(&self, key: impl Key, lane: &Lane, quota: &Quota, cost: u64, mode: Mode) -> Decision {
        let verdict = key.with_key(
            #[inline(always)]
            |key| self.store.decide_one(lane, &self.charge(key, *quota, cost), mode),
        );
        Decision::new(verdict, *quota, cost, Origin::Store)
    }

    fn amend(&self, key: impl Key, quota: Quota, cost: u64, amendment: Amendment) -> Result<(), Unavailable> {
        key.with_key(|key| {
            let charge = self.charge(key, quota, cost);
            self.store.amend_now(&charge, amendment).inspect(|()| self.freed(&charge))
        })
    }
}
