//! Each algorithm's promise, checked against every hit ever admitted. Slow, and with no state to get wrong.
//!
//! The fuzz targets include this file too.

use catraca_core::{Algorithm, Quota};

#[derive(Clone, Debug)]
pub(crate) struct Model {
    pub(crate) quota: Quota,
    /// (time, cost), oldest first.
    pub(crate) hits: Vec<(u64, u64)>,
}

impl Model {
    pub(crate) fn new(quota: Quota) -> Self {
        Self { quota, hits: Vec::new() }
    }

    /// The largest cost that keeps the promise at `now`, which is no earlier than the last hit.
    pub(crate) fn remaining(&self, now: u64) -> u64 {
        let (count, period) = (self.quota.count(), self.quota.period_ticks());
        let spent = |counts: &dyn Fn(u64) -> bool| -> u64 {
            self.hits.iter().filter(|(at, _)| counts(*at)).map(|(_, cost)| cost).sum()
        };
        match self.quota.algorithm() {
            Algorithm::FixedWindow => count.saturating_sub(spent(&|at| at / period == now / period)),
            Algorithm::SlidingLog => count.saturating_sub(spent(&|at| now < at + period)),
            // No span may hold more than the burst plus what the rate earns in it.
            Algorithm::Gcra => {
                let room = |from: u64| {
                    let earned = u128::from(now - from) * u128::from(count) / u128::from(period);
                    (u128::from(self.quota.burst()) + earned).saturating_sub(spent(&|at| at >= from).into())
                };
                self.hits.iter().map(|(at, _)| room(*at)).fold(self.quota.burst().into(), u128::min) as u64
            }
        }
    }

    pub(crate) fn admits(&self, now: u64, cost: u64) -> bool {
        self.quota.count() > 0 && cost <= self.remaining(now)
    }

    /// Whether `cost`, refused at `now`, passes after `wait` and not one tick sooner.
    pub(crate) fn waits_exactly(&self, now: u64, cost: u64, wait: u64) -> bool {
        wait > 0 && self.admits(now + wait, cost) && !self.admits(now + wait - 1, cost)
    }
}
