use catraca_core::{Gcra, Quota, Usage, Window};

/// A usage that is a time and an amount, when it was written under a known quota.
pub(crate) trait Packed: Usage {
    fn unpack(time: u64, amount: u64, quota: &Quota) -> Self;
    fn pack(&self, quota: &Quota) -> Option<(u64, u64)>;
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
