use catraca_core::{Charge, Gcra, Quota, Usage, Window};

/// A usage that is a time and an amount, when it was written under a known quota.
pub(crate) trait Packed: Usage {
    fn unpack(time: u64, amount: u64, quota: &Quota) -> Self;
    fn pack(&self, quota: &Quota) -> Option<(u64, u64)>;

    /// The time that the charge is counted at and the usage after it, if it fits and the result packs. Its cost is
    /// from 1 to the burst.
    #[inline(always)]
    fn charge(
        (time, amount): (u64, u64),
        Charge { quota, cost, .. }: &Charge<'_>,
        now: u64,
    ) -> Option<(u64, (u64, u64))> {
        let mut usage = Self::unpack(time, amount, quota);
        let charged_at = usage.fits(quota, now, *cost).then(|| usage.spend(quota, now, *cost))?;
        Some((charged_at, usage.pack(quota)?))
    }
}

impl Packed for Window {
    #[inline(always)]
    fn unpack(end: u64, used: u64, quota: &Quota) -> Self {
        Self { end, used, rate: quota.count() }
    }

    #[inline(always)]
    fn pack(&self, quota: &Quota) -> Option<(u64, u64)> {
        (self.rate == quota.count()).then_some((self.end, self.used))
    }
}

impl Packed for Gcra {
    #[inline(always)]
    fn unpack(at: u64, level: u64, quota: &Quota) -> Self {
        Self { at, level: level.into(), rate: quota.count(), peak: quota.count() }
    }

    #[inline(always)]
    fn pack(&self, quota: &Quota) -> Option<(u64, u64)> {
        let level = u64::try_from(self.level).ok()?;
        (self.rate == quota.count() && self.peak == quota.count()).then_some((self.at, level))
    }
}
