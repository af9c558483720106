//! How a counter fits in a slot.
//!
//! The head holds a time (53 bits) and the number of a quota (9 bits). A plain window or GCRA keeps its amount in
//! the body. Anything else is boxed, and then the time is that until which a cost of 1 is known to be refused.

use std::sync::OnceLock;

use catraca_core::{Algorithm, AnyUsage, Gcra, Quota, Window};

use crate::budget::Budget;
use crate::raw::{Contents, Snapshot};
use crate::{meter::Head, packed::Packed, step::Entry};

const NUMBERS: usize = Head::QUOTAS;

/// Numbers the quotas that a store has seen. Once it is full, keys under further quotas are boxed.
pub(super) struct Quotas([OnceLock<Quota>; NUMBERS]);

impl Quotas {
    pub(super) fn new() -> Self {
        Self([const { OnceLock::new() }; NUMBERS])
    }

    #[inline(always)]
    pub(super) fn get(&self, number: usize) -> Option<&Quota> {
        self.0[number].get()
    }

    /// The quota's number, unless there is none left for it.
    #[inline]
    pub(super) fn number(&self, quota: &Quota) -> Option<usize> {
        // Quotas come from the application, not from strangers, and a collision costs only a box.
        let mixed = (quota.count() ^ quota.burst().rotate_left(20) ^ quota.period_ticks().rotate_left(32))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let home = (mixed >> (64 - NUMBERS.ilog2())) as usize;
        if self.get(home) == Some(quota) { Some(home) } else { self.find_or_add(quota, home) }
    }

    #[cold]
    fn find_or_add(&self, quota: &Quota, home: usize) -> Option<usize> {
        (home..home + 32).map(|number| number % NUMBERS).find(|number| self.0[*number].get_or_init(|| *quota) == quota)
    }

    /// Whether any plain usage within `quota` fits in a slot.
    pub(super) fn always_packs(&self, quota: &Quota) -> bool {
        let fits = match quota.algorithm() {
            Algorithm::FixedWindow => true,
            Algorithm::Gcra => quota.burst().checked_mul(quota.period_ticks()).is_some(),
            Algorithm::SlidingLog => false,
        };
        fits && self.number(quota).is_some()
    }

    /// The entry of a slot that is not boxed.
    #[inline]
    pub(super) fn unpack(&self, seen: &Snapshot) -> Option<Entry> {
        let (head, amount) = (!seen.is_boxed()).then_some((Head(seen.head), seen.body))?;
        let (time, quota) = (head.time(), *self.get(head.quota())?);
        let usage = match quota.algorithm() {
            Algorithm::FixedWindow => AnyUsage::Window(Window::unpack(time, amount, &quota)),
            _ => AnyUsage::Gcra(Gcra::unpack(time, amount, &quota)),
        };
        Some(Entry { state: usage.into(), quota })
    }

    /// The head of a boxed entry that refuses a cost of 1 for `wait` more ticks, or for none.
    #[inline]
    pub(super) fn refusing(&self, quota: &Quota, now: u64, wait: u64) -> u64 {
        let number = if wait > 0 { self.number(quota) } else { None };
        number.map_or(0, |number| Head::new(number, now + wait).0)
    }

    /// `entry` in two words, if it fits.
    #[inline]
    pub(super) fn pack(&self, entry: &Entry) -> Option<Contents<Entry>> {
        let (time, body) = match entry.state.plain_usage()? {
            AnyUsage::Window(window) => window.pack(&entry.quota)?,
            AnyUsage::Gcra(gcra) => gcra.pack(&entry.quota)?,
            AnyUsage::Log(_) => return None,
        };
        Some(Contents::Inline { head: Head::new(self.number(&entry.quota)?, time).0, body })
    }
}

/// What a boxed entry costs beyond its slot.
#[inline]
pub(super) fn boxed_bytes(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.state.heap_bytes() + 2 * Budget::OVERHEAD
}
