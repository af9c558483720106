use crate::time::MAX_SPAN;
use crate::{Quota, Usage};

/// The usage of GCRA, as a level that drains.
///
/// A unit of cost raises the level by the period's ticks, and each tick lowers it by the count. Both are whole
/// numbers, so no rate is rounded, and the level means the same number of units under any count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gcra {
    /// The time of the last charge.
    pub at: u64,
    /// The level at that time.
    pub level: u128,
    /// The count of the last charge, at which the level drains until the next.
    pub rate: u64,
    /// The highest rate since the level was last 0. A refund assumes it, so that it never returns too much.
    pub peak: u64,
}

impl Gcra {
    #[inline(always)]
    fn level_at(&self, now: u64) -> u128 {
        self.level.saturating_sub(product(now.saturating_sub(self.at), self.rate))
    }

    /// When the level, which is above `target`, is down to it.
    #[inline(always)]
    fn drains_to(&self, target: u128) -> u64 {
        self.at + quotient(self.level - target - 1, self.rate) + 1
    }
}

impl Usage for Gcra {
    #[inline(always)]
    fn fits(&self, quota: &Quota, now: u64, cost: u64) -> bool {
        self.level_at(now) <= product(quota.burst() - cost, quota.period_ticks())
    }

    #[inline(always)]
    fn fits_at(&self, quota: &Quota, _now: u64, cost: u64) -> u64 {
        self.drains_to(product(quota.burst() - cost, quota.period_ticks()))
    }

    #[inline(always)]
    fn remaining(&self, quota: &Quota, now: u64) -> u64 {
        let room = product(quota.burst(), quota.period_ticks()).saturating_sub(self.level_at(now));
        if room < quota.period_ticks().into() { 0 } else { quotient(room, quota.period_ticks()) }
    }

    #[inline(always)]
    fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> u64 {
        let (left, rate) = (self.level_at(now), quota.count());
        *self = Self {
            at: self.at.max(now),
            level: left + product(cost, quota.period_ticks()),
            rate,
            peak: if left == 0 { rate } else { self.peak.max(rate) },
        };
        self.at
    }

    fn cap_debt(&mut self, _quota: &Quota) {
        self.level = self.level.min(product(MAX_SPAN, self.rate));
    }

    fn refund(&mut self, quota: &Quota, now: u64, cost: u64, spent_at: u64) {
        // Anything later than the last charge belongs to a state that is gone.
        if spent_at <= self.at {
            let drained = product(now.max(self.at) - spent_at, self.peak.max(quota.count()));
            self.level = self.level.saturating_sub(product(cost, quota.period_ticks()).saturating_sub(drained));
        }
    }

    #[inline]
    fn rests_at(&self, _quota: &Quota) -> u64 {
        if self.level == 0 { self.at } else { self.drains_to(0) }
    }
}

#[inline(always)]
fn product(a: u64, b: u64) -> u128 {
    u128::from(a) * u128::from(b)
}

/// A quotient known to fit. Nearly all dividends fit too, and a 128-bit division is a slow library call.
#[inline(always)]
pub(crate) fn quotient(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        Ok(dividend) => dividend / divisor,
        Err(_) => (dividend / u128::from(divisor)) as u64,
    }
}
