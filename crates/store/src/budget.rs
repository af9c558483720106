use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::{Stats, step::Entry};

/// A store's count of its own memory. On its own cache line, away from what every decision reads.
#[repr(align(128))]
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    evictions: AtomicU64,
}

impl Budget {
    /// What the allocator adds to each allocation, about.
    pub(crate) const OVERHEAD: usize = 16;

    /// Keeps a part of the cap back, for eviction's own lists and for threads that claim the last room together.
    pub(crate) fn new(cap: usize) -> Self {
        Self { limit: cap - cap / 8, used: AtomicUsize::new(0), evictions: AtomicU64::new(0) }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub(crate) fn has_room(&self, bytes: usize) -> bool {
        bytes == 0 || self.used.load(Relaxed).saturating_add(bytes) <= self.limit
    }

    /// Records that something went from `before` bytes to `after`.
    #[inline]
    pub(crate) fn resize(&self, before: usize, after: usize) {
        if before != after {
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// Calls `evict` on each of `shards` in turn, from `first`, until `bytes` fit or none has anything to give.
    pub(crate) fn free(&self, bytes: usize, first: usize, shards: usize, mut evict: impl FnMut(usize) -> bool) -> bool {
        let (mut shard, mut fruitless) = (first, 0);
        while !self.has_room(bytes) {
            if fruitless == shards || bytes > self.limit {
                return false;
            }
            fruitless = if evict(shard) { 0 } else { fruitless + 1 };
            shard = (shard + 1) % shards;
        }
        true
    }

    /// Records that `entry` is gone: as an eviction, or else in its shard's `rested_until`.
    pub(crate) fn dropped(&self, entry: &Entry, now: u64, rested_until: &mut u64) {
        match entry.rests_at() {
            rested if rested <= now => *rested_until = rested.max(*rested_until),
            _ => _ = self.evictions.fetch_add(1, Relaxed),
        }
    }

    pub(crate) fn stats(&self, keys: usize) -> Stats {
        Stats { keys, bytes: self.used.load(Relaxed), evictions: self.evictions.load(Relaxed) }
    }
}
