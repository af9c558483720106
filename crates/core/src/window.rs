use crate::time::{MAX_DEBT, MAX_SPAN};
use crate::{Quota, Usage};

/// The usage of a fixed window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// When the window of the last charge ends: a multiple of the period.
    pub end: u64,
    /// Units spent in that window.
    pub used: u64,
    /// Units that the end of each window forgives: the count it was written under, so only a debt outlives it.
    pub rate: u64,
}

impl Window {
    /// This usage in the window that holds `now`.
    #[inline(always)]
    fn at(&self, quota: &Quota, now: u64) -> Self {
        if now < self.end {
            return *self;
        }
        let ended = (now - self.end) / quota.period_ticks() + 1;
        let used = self.used.saturating_sub(ended.saturating_mul(self.rate));
        Self { end: self.end + ended * quota.period_ticks(), used, rate: self.rate }
    }

    /// When `units` more have been forgiven.
    #[inline(always)]
    fn forgives_at(&self, quota: &Quota, units: u64) -> u64 {
        if units <= self.rate { self.end } else { self.end + (units - 1) / self.rate * quota.period_ticks() }
    }
}

impl Usage for Window {
    #[inline(always)]
    fn fits(&self, quota: &Quota, now: u64, cost: u64) -> bool {
        self.at(quota, now).used + cost <= quota.count()
    }

    #[inline(always)]
    fn fits_at(&self, quota: &Quota, now: u64, cost: u64) -> u64 {
        let window = self.at(quota, now);
        window.forgives_at(quota, window.used + cost - quota.count())
    }

    #[inline(always)]
    fn remaining(&self, quota: &Quota, now: u64) -> u64 {
        quota.count().saturating_sub(self.at(quota, now).used)
    }

    #[inline(always)]
    fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> u64 {
        let Self { end, used, rate } = self.at(quota, now);
        *self = Self { end, used: used.saturating_add(cost), rate: quota.count() };
        if self.used > self.rate {
            // What a higher count admitted earlier in this window is no debt.
            self.rate = self.rate.max(used.min(rate));
            self.used = self.used.min(MAX_DEBT).min(self.rate.saturating_mul(MAX_SPAN / quota.period_ticks()));
        }
        now.max(end - quota.period_ticks())
    }

    fn refund(&mut self, quota: &Quota, now: u64, cost: u64, spent_at: u64) {
        if now < self.end && (self.end - quota.period_ticks()..self.end).contains(&spent_at) {
            self.used = self.used.saturating_sub(cost);
        }
    }

    #[inline]
    fn rests_at(&self, quota: &Quota) -> u64 {
        self.forgives_at(quota, self.used)
    }
}
