//! Which counter goes at the memory cap: the one with the least used share, and among equals the oldest.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

/// One shard's next victims. A scan of the whole shard finds a batch of them, so that each costs a constant.
pub(crate) struct Victims<Id> {
    heap: BinaryHeap<Victim<Id>>,
    arrivals: u32,
    /// How many more may be taken before the shares of the last scan are too old to trust.
    fresh_for: usize,
    /// A scan that found too few is not repeated before this time, or a flood would scan on every request.
    retry_at: u64,
}

/// A shard, as eviction sees it.
pub(crate) trait Evictable {
    type Id;

    /// How many places a scan looks at.
    fn places(&self) -> usize;

    /// Calls `found` with each counter that may go, and its used share.
    fn scan(&mut self, found: impl FnMut(u32, Self::Id));

    /// The counter's used share, or `None` if it is gone or protected.
    fn share(&self, id: &Self::Id) -> Option<u32>;

    /// Removes the counter, unless it has become protected since.
    fn evict(&mut self, id: &Self::Id) -> bool;
}

impl<Id> Victims<Id> {
    /// A scan of fewer places than this is cheap enough to repeat on each tick of the clock.
    const SMALL: usize = 4096;

    /// Evicts one counter from `shard`, if any may go.
    pub(crate) fn evict_from(&mut self, shard: &mut impl Evictable<Id = Id>, now: u64) -> bool {
        let mut scanned = false;
        loop {
            if (self.fresh_for == 0 && !scanned) || (self.heap.is_empty() && now >= self.retry_at) {
                self.scan(shard, now);
                scanned = true;
            }
            let Some(Victim { share, id, .. }) = self.heap.pop() else { return false };
            self.fresh_for = self.fresh_for.saturating_sub(1);
            match shard.share(&id) {
                Some(risen) if risen > share => self.push(risen, id),
                Some(_) if shard.evict(&id) => return true,
                _ => {}
            }
        }
    }

    /// Tells it of a counter that came, or may go again, since the last scan.
    pub(crate) fn offer(&mut self, counter: impl FnOnce() -> Option<(u32, Id)>) {
        if self.fresh_for == 0 {
            return;
        }
        if self.heap.len() == self.heap.capacity() {
            // More come than go, so the pressure is off. The next eviction scans.
            *self = Self::default();
        } else if let Some((share, id)) = counter() {
            self.push(share, id);
        }
    }

    fn push(&mut self, share: u32, id: Id) {
        self.arrivals = self.arrivals.saturating_add(1);
        self.heap.push(Victim { share, arrival: self.arrivals, id });
    }

    fn scan(&mut self, shard: &mut impl Evictable<Id = Id>, now: u64) {
        let places = shard.places();
        let batch = places / 16 + 1;
        let mut lightest = Vec::with_capacity(2 * batch);
        let keep_one_batch = |lightest: &mut Vec<Victim<Id>>| {
            let heaviest = lightest.select_nth_unstable_by_key(batch - 1, |victim| victim.share).1.share;
            lightest.truncate(batch);
            heaviest
        };
        let mut bar = None;
        shard.scan(|share, id| {
            if bar.is_none_or(|bar| share < bar) {
                lightest.push(Victim { share, arrival: 0, id });
                if lightest.len() == 2 * batch {
                    bar = Some(keep_one_batch(&mut lightest));
                }
            }
        });
        let retry_at = if lightest.len() >= batch {
            keep_one_batch(&mut lightest);
            0
        } else {
            now + 1 + 16 * places.saturating_sub(Self::SMALL) as u64
        };
        lightest.shrink_to(batch + batch / 4 + 1);
        *self = Self { heap: lightest.into(), arrivals: 0, fresh_for: batch, retry_at };
    }
}

impl<Id> Default for Victims<Id> {
    fn default() -> Self {
        Self { heap: BinaryHeap::new(), arrivals: 0, fresh_for: 0, retry_at: 0 }
    }
}

/// The greatest is the next to go.
struct Victim<Id> {
    share: u32,
    arrival: u32,
    id: Id,
}

impl<Id> Ord for Victim<Id> {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.share, other.arrival).cmp(&(self.share, self.arrival))
    }
}

impl<Id> PartialOrd for Victim<Id> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<Id> PartialEq for Victim<Id> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<Id> Eq for Victim<Id> {}
