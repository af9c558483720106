//! One shard's slots: open addressing with linear probing.
//!
//! Anybody may look a key up. Only the holder of the shard's lock inserts, removes or moves one, and a key that is
//! being moved can be missed, so a miss means something only under that lock.

use std::ops::Range;

use super::raw::{Contents, Slot, SlotGuard, Snapshot};
use crate::fingerprint::Fingerprint;
use crate::step::Entry;

pub(super) type Guard<'a> = SlotGuard<'a, Entry>;

/// Up to this size a table is kept half empty: short probes are worth more than the few bytes.
const SMALL: usize = 512;

pub(super) struct Table {
    /// At least one is always empty.
    slots: Box<[Slot<Entry>]>,
}

impl Table {
    pub(super) const SLOT_BYTES: usize = size_of::<Slot<Entry>>();

    pub(super) fn new(slots: usize) -> Self {
        Self { slots: (0..slots).map(|_| Slot::empty()).collect() }
    }

    /// The size to give a table of this many keys. A large one grows by only a third, to stay dense.
    pub(super) fn size_for(keys: usize) -> usize {
        match keys {
            0 => 0,
            _ if keys < SMALL / 2 => (keys * 3).clamp(8, SMALL),
            _ => (keys * 13 / 8).max(SMALL * 5 / 4),
        }
    }

    /// How many keys a table of this size holds before it should grow.
    pub(super) fn comfortable(slots: usize) -> usize {
        if slots <= SMALL { slots / 2 } else { Self::full(slots) }
    }

    /// How many it holds, when it cannot grow, before each new key evicts another.
    pub(super) fn full(slots: usize) -> usize {
        slots * 13 / 16
    }

    /// How many it holds when none may be evicted either. The slack lets other shards use up their own victims
    /// before this one turns anybody away.
    pub(super) fn crammed(slots: usize) -> usize {
        slots * 29 / 32
    }

    pub(super) fn slots(&self) -> &[Slot<Entry>] {
        &self.slots
    }

    /// The `nth` stretch of `len` slots, in an order that is scattered and reaches them all. Keys that were removed
    /// from one end to the other would leave the far end to overfill.
    #[inline]
    pub(super) fn stretch(&self, nth: usize, len: usize) -> Range<usize> {
        const PRIME: u64 = 2_654_435_761;
        let start = (nth as u64 * PRIME % self.slots.len().div_ceil(len) as u64) as usize * len;
        start..self.slots.len().min(start + len)
    }

    /// Where a key's probe starts.
    #[inline(always)]
    pub(super) fn home(&self, word: u64) -> usize {
        ((u128::from(word) * self.slots.len() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, index: usize) -> usize {
        if index + 1 == self.slots.len() { 0 } else { index + 1 }
    }

    /// The first slot from `index` on whose key may start with `word`.
    #[inline(always)]
    pub(super) fn probe(&self, word: u64, mut index: usize) -> Option<(usize, &Slot<Entry>)> {
        loop {
            let slot = &self.slots[index];
            match slot.word() {
                found if found == word => return Some((index, slot)),
                0 => return None,
                _ => index = self.after(index),
            }
        }
    }

    /// Locks a key's slot if that takes no waiting.
    #[inline(always)]
    pub(super) fn try_lock(&self, id: &Fingerprint) -> Option<Guard<'_>> {
        let (_, slot) = self.probe(id.word, self.home(id.word))?;
        slot.lock_unchanged(&slot.read().filter(|seen| holds(seen, id))?)
    }

    /// Locks a key's slot. Needs the shard's lock.
    pub(super) fn lock(&self, id: &Fingerprint) -> Option<(usize, Guard<'_>)> {
        let mut from = self.home(id.word);
        loop {
            let (index, slot) = self.probe(id.word, from)?;
            // The tag is asked first: the slot of a key that differs only in it may be one that the caller has locked.
            if slot.tag() == id.tag {
                return Some((index, slot.lock()));
            }
            from = self.after(index);
        }
    }

    /// Adds a key that is not there. Needs the shard's lock.
    #[inline]
    pub(super) fn insert(&self, word: u64, tag: u32, contents: Contents<Entry>) {
        let (_, empty) = self.probe(0, self.home(word)).expect("a probe for 0 stops at the first empty slot");
        let mut slot = empty.lock();
        slot.set_key(word, tag);
        slot.replace(contents);
    }

    /// Takes the key at `index` out, and closes the gap so that later keys are still found. Needs the shard's lock.
    pub(super) fn remove(&self, mut gap: usize, mut slot: Guard<'_>) {
        slot.take();
        drop(slot);
        let mut index = self.after(gap);
        let distance = |from: usize, to: usize| if to >= from { to - from } else { to + self.slots.len() - from };
        while let word @ 1.. = self.slots[index].word() {
            if distance(self.home(word), index) >= distance(gap, index) {
                let (tag, contents) = self.take(index);
                let mut slot = self.slots[gap].lock();
                slot.set_key(word, tag);
                slot.replace(contents);
                gap = index;
            }
            index = self.after(index);
        }
    }

    /// Moves every key to `other`. Needs the shard's lock.
    pub(super) fn move_to(&self, other: &Self) {
        for (index, slot) in self.slots.iter().enumerate() {
            if let word @ 1.. = slot.word() {
                let (tag, contents) = self.take(index);
                other.insert(word, tag, contents);
            }
        }
    }

    /// A key leaves its old slot before it reaches the new one, so it is never in two.
    #[inline]
    fn take(&self, index: usize) -> (u32, Contents<Entry>) {
        let mut slot = self.slots[index].lock();
        (slot.snapshot().tag(), slot.take())
    }
}

#[inline(always)]
pub(super) fn holds(seen: &Snapshot, id: &Fingerprint) -> bool {
    seen.word == id.word && seen.tag() == id.tag
}
