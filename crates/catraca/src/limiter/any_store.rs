use catraca_core::{KeyBuf, Mode, Name, Quota};
use catraca_store::{Clock, Lane, LocalStore};

use super::{Decision, Limiter, in_flight::InFlight};
use crate::Shared;

/// An in-process store or [`Shared`], so that what they have in common is written once. Not nameable outside the crate.
pub trait AnyStore: Sized + Send + Sync {
    fn any_clock(&self) -> &Clock;
    fn any_lane(&self, name: &Name, quota: &Quota) -> Lane;
    fn answers_at_once(&self) -> bool;
    /// If it is dropped before it completes, it spends nothing.
    fn attempt(limiter: &Limiter<Self>, key: &KeyBuf, cost: u64, mode: Mode) -> impl Future<Output = Decision> + Send;
}

impl<S: LocalStore> AnyStore for S {
    fn any_clock(&self) -> &Clock {
        self.local_clock()
    }

    fn any_lane(&self, name: &Name, quota: &Quota) -> Lane {
        self.lane(name, quota)
    }

    fn answers_at_once(&self) -> bool {
        true
    }

    async fn attempt(limiter: &Limiter<S>, key: &KeyBuf, cost: u64, mode: Mode) -> Decision {
        limiter.decide(key, &limiter.lane, &limiter.quota, cost, mode)
    }
}

impl AnyStore for Shared {
    fn any_clock(&self) -> &Clock {
        self.clock()
    }

    fn any_lane(&self, name: &Name, quota: &Quota) -> Lane {
        Lane::new(name, quota)
    }

    fn answers_at_once(&self) -> bool {
        self.local().is_some()
    }

    async fn attempt(limiter: &Limiter<Self>, key: &KeyBuf, cost: u64, mode: Mode) -> Decision {
        if mode == Mode::Peek || limiter.store.answers_at_once() {
            return limiter.decide(key, limiter.quota, cost, mode).await;
        }
        InFlight::new(limiter.clone(), key.clone(), cost).await
    }
}
