//! How a counter fits in a slot.
//!
//! The head holds a time (53 bits) and the number of a quota (10 bits). A plain window or GCRA keeps its amount in
//! the body. Anything else is boxed, and then the time is that until which a cost of 1 is known to be refused.

use std::sync::OnceLock;

use catraca_core::{Algorithm, AnyUsage, Gcra, Quota, Usage, Window};

use super::raw::{Contents, Snapshot};
use crate::budget::Budget;
use crate::step::Entry;

const NUMBER_BITS: u32 = 10;
const PAGE: usize = 32;

/// A slot's head.
#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    pub(super) time: u64,
    pub(super) quota: usize,
}

impl Head {
    #[inline(always)]
    pub(super) fn of(seen: &Snapshot) -> Self {
        Self { time: seen.head() >> NUMBER_BITS, quota: (seen.head() % (1 << NUMBER_BITS)) as usize }
    }

    #[inline(always)]
    pub(super) fn bits(self) -> u64 {
        self.time << NUMBER_BITS | self.quota as u64
    }
}

/// A usage that is a time and an amount, when it was written under the slot's quota.
pub(super) trait Packed: Usage {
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

/// Numbers the quotas that a store has seen. Once it is full, keys under further quotas are boxed.
pub(super) struct Quotas {
    pages: [OnceLock<Box<[OnceLock<Quota>; PAGE]>>; (1 << NUMBER_BITS) / PAGE],
}

impl Quotas {
    pub(super) fn new() -> Self {
        Self { pages: [const { OnceLock::new() }; _] }
    }

    #[inline(always)]
    pub(super) fn get(&self, number: usize) -> Option<&Quota> {
        self.pages[number / PAGE].get()?[number % PAGE].get()
    }

    /// The quota's number, trying `likely` first.
    #[inline]
    pub(super) fn number(&self, quota: &Quota, likely: usize) -> Option<usize> {
        if self.get(likely) == Some(quota) { Some(likely) } else { self.find_or_add(quota) }
    }

    fn find_or_add(&self, quota: &Quota) -> Option<usize> {
        // Quotas come from the application, not from strangers, and a collision costs only a box.
        let mixed = (quota.count() ^ quota.burst().rotate_left(20) ^ quota.period_ticks().rotate_left(32))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let home = (mixed >> (64 - NUMBER_BITS)) as usize;
        (home..home + PAGE).map(|number| number % (1 << NUMBER_BITS)).find(|number| {
            let page = self.pages[number / PAGE].get_or_init(|| Box::new([const { OnceLock::new() }; _]));
            page[number % PAGE].get_or_init(|| *quota) == quota
        })
    }

    /// Whether any plain usage within `quota` fits in a slot.
    pub(super) fn always_packs(&self, quota: &Quota) -> bool {
        let fits = match quota.algorithm() {
            Algorithm::FixedWindow => true,
            Algorithm::Gcra => quota.burst().checked_mul(quota.period_ticks()).is_some(),
            Algorithm::SlidingLog => false,
        };
        fits && self.find_or_add(quota).is_some()
    }

    /// The entry of a slot that is not boxed.
    #[inline]
    pub(super) fn unpack(&self, seen: &Snapshot) -> Option<Entry> {
        let (amount, Head { time, quota }) = (seen.body()?, Head::of(seen));
        let quota = *self.get(quota)?;
        let usage = match quota.algorithm() {
            Algorithm::FixedWindow => AnyUsage::Window(Window::unpack(time, amount, &quota)),
            _ => AnyUsage::Gcra(Gcra::unpack(time, amount, &quota)),
        };
        Some(Entry { state: usage.into(), quota })
    }

    /// `entry` in two words, if it fits. `likely` is as for [`number`](Self::number).
    #[inline]
    pub(super) fn pack(&self, entry: &Entry, likely: usize) -> Option<Contents<Entry>> {
        let (time, body) = match entry.state.plain_usage()? {
            AnyUsage::Window(window) => window.pack(&entry.quota)?,
            AnyUsage::Gcra(gcra) => gcra.pack(&entry.quota)?,
            AnyUsage::Log(_) => return None,
        };
        Some(Contents::Inline { head: Head { time, quota: self.number(&entry.quota, likely)? }.bits(), body })
    }
}

/// What a boxed entry costs beyond its slot.
#[inline]
pub(super) fn boxed_bytes(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.state.heap_bytes() + 2 * Budget::OVERHEAD
}
