mod any_store;
mod decision;
mod in_flight;
mod local;
mod remote;
mod wait;

use std::{fmt, sync::Arc, time::Duration};

use catraca_core::{Algorithm, Booking, Charge, FailureMode, Key, KeyBuf, KeyRef, Name, Quota, ticks};
use catraca_store::{Lane, ShardedStore};
use smallvec::SmallVec;

use self::any_store::AnyStore;
pub use self::decision::{Decision, Decisions, Receipt, Run};
pub use self::wait::WaitError;
use crate::queue::Queues;

/// Limits each key to a [`Quota`]. Cheap to clone, and clones share their counters.
///
/// Over an in-process store it is synchronous and needs no runtime. [`Limiter::with_store`] takes any store, such
/// as Redis, and has the same methods as `async`.
///
/// ```
/// use catraca::{Limiter, Quota};
///
/// let limiter = Limiter::new(Quota::gcra("2/min")?);
/// assert!(limiter.check("alice").is_allowed());
/// assert!(limiter.check("alice").is_allowed());
/// assert!(limiter.check("alice").retry_after().is_some());
/// assert!(limiter.check("bob").is_allowed());
/// # Ok::<(), catraca::QuotaError>(())
/// ```
#[derive(Clone)]
pub struct Limiter<S = ShardedStore> {
    store: S,
    name: Name,
    quota: Quota,

    lane: Lane,
    on_failure: FailureMode,
    max_waiters: usize,
    queues: Arc<Queues<QueueKey>>,
}

/// A counter, within one limiter.
type QueueKey = (Algorithm, u64, KeyBuf);

type PerLimit<T> = SmallVec<[T; 4]>;

impl<S: AnyStore> Limiter<S> {
    fn build(name: &str, quota: Quota, store: S) -> Self {
        let (name, queues) = (Name::limiter(name), Arc::new(Queues::new()));
        Self {
            lane: store.any_lane(&name, &quota),
            store,
            name,
            quota,
            on_failure: FailureMode::Local,
            max_waiters: 1_000_000,
            queues,
        }
    }

    /// The quota of calls that give none.
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// This limiter under another quota. If the algorithm and the period are the same, so are the counters: usage
    /// carries over.
    #[must_use]
    pub fn with_quota(&self, quota: Quota) -> Self
    where
        S: Clone,
    {
        Self { quota, lane: self.store.any_lane(&self.name, &quota), ..self.clone() }
    }

    /// Sets how many callers may [`wait`](Self::wait) at once, on all keys together. The default is 1,000,000.
    #[must_use]
    pub fn with_max_waiters(self, max_waiters: usize) -> Self {
        Self { max_waiters, ..self }
    }

    #[inline(always)]
    fn charge<'a>(&'a self, key: KeyRef<'a>, quota: Quota, cost: u64) -> Charge<'a> {
        Charge::new(&self.name, key, quota, cost)
    }

    /// Fills the lists in place, since they are large to move.
    #[inline(always)]
    fn prepare<'a>(
        &'a self,
        limits: &[(impl Key, Quota)],
        cost: u64,
        keys: &'a mut PerLimit<KeyBuf>,
        charges: &mut PerLimit<Charge<'a>>,
    ) {
        for (index, (key, _)) in limits.iter().enumerate() {
            keys.push(KeyBuf::new());
            keys[index].push(key);
        }
        for (key, (_, quota)) in keys.iter().zip(limits) {
            charges.push(self.charge(key.as_key(), *quota, cost));
        }
    }

    /// Tells whoever waits on this counter that room came early.
    fn freed(&self, charge: &Charge<'_>) {
        if self.queues.in_use() {
            self.queues.nudge(&queue_key(charge.key, &charge.quota));
        }
    }
}

impl<S: fmt::Debug> fmt::Debug for Limiter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, quota, store, .. } = self;
        f.debug_struct("Limiter").field("name", &name.owner()).field("quota", quota).field("store", store).finish()
    }
}

fn queue_key(key: impl Key, quota: &Quota) -> QueueKey {
    (quota.algorithm(), quota.period_ticks(), KeyBuf::of(key))
}

pub(crate) fn whole(within: Duration) -> Booking {
    Booking { split: false, within: ticks(within) }
}

pub(crate) const SPLIT: Booking = Booking { split: true, within: u64::MAX };
