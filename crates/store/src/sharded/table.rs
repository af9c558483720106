//! One shard's slots, in groups of eight. A key is in its home group or, if that was full, in a later one.
//!
//! A byte per slot, kept apart where it stays cached, says which slot of a group to look at. So a lookup waits for
//! memory once, and takes no branch that depends on what comes back. Slots are allocated in pages of one size,
//! because tables of ever-growing sizes leave holes in the heap that nothing fits: a third more resident memory.
//!
//! Anybody may look a key up. Only the holder of the shard's lock inserts, removes or moves one, and a key that is
//! being moved can be missed, so a miss means something only under that lock.

use std::array;
use std::sync::atomic::Ordering::Relaxed;

use super::raw::{Contents, Slot, SlotGuard, Snapshot};
use crate::budget::Budget;
use crate::fingerprint::Fingerprint;
use crate::step::Entry;
use crate::sync::AtomicU64;

pub(super) type Guard<'a> = SlotGuard<'a, Entry>;

const LANES: usize = 8;
const GROUPS: usize = 7;

pub(super) struct Table {
    pages: Box<[Page]>,
}

/// One cache line.
#[repr(align(64))]
struct Page {
    /// Per group, a byte of each slot's key, or 0 for an empty slot.
    hints: [AtomicU64; GROUPS],
    slots: Box<[[Slot<Entry>; LANES]; GROUPS]>,
}

/// Where a slot is.
#[derive(Clone, Copy)]
pub(super) struct Place {
    group: usize,
    lane: usize,
}

impl Table {
    pub(super) const PAGE_SLOTS: usize = LANES * GROUPS;
    pub(super) const PAGE_BYTES: usize =
        size_of::<Page>() + Self::PAGE_SLOTS * size_of::<Slot<Entry>>() + 2 * Budget::OVERHEAD;

    pub(super) fn new(pages: usize) -> Self {
        let page = |_| Page {
            hints: array::from_fn(|_| AtomicU64::new(0)),
            slots: Box::new(array::from_fn(|_| array::from_fn(|_| Slot::empty()))),
        };
        Self { pages: (0..pages).map(page).collect() }
    }

    /// The pages to give a table of this many keys: it starts about 5/8 full.
    pub(super) fn pages_for(keys: usize) -> usize {
        (keys * 8 / 5).div_ceil(Self::PAGE_SLOTS)
    }

    /// How many keys a table holds before it grows or, if it cannot, before each new key evicts another.
    pub(super) fn full(pages: usize) -> usize {
        pages * Self::PAGE_SLOTS * 27 / 32
    }

    /// How many it holds when none may be evicted either. The slack lets other shards use up their own victims
    /// before this one turns anybody away.
    pub(super) fn crammed(pages: usize) -> usize {
        pages * Self::PAGE_SLOTS * 15 / 16
    }

    pub(super) fn pages(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub(super) fn groups(&self) -> usize {
        self.pages.len() * GROUPS
    }

    #[inline(always)]
    fn group(&self, group: usize) -> (&AtomicU64, &[Slot<Entry>; LANES]) {
        let page = &self.pages[group / GROUPS];
        (&page.hints[group % GROUPS], &page.slots[group % GROUPS])
    }

    #[inline(always)]
    fn home(&self, word: u64) -> usize {
        ((u128::from(word) * self.groups() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(&self, group: usize) -> usize {
        if group + 1 == self.groups() { 0 } else { group + 1 }
    }

    /// The first slot that is hinted to hold the key, and for which `is_it` agrees.
    #[inline(always)]
    fn probe(&self, word: u64, is_it: impl Fn(&Slot<Entry>) -> bool) -> Option<(Place, &Slot<Entry>)> {
        let mut group = self.home(word);
        loop {
            let (hints, slots) = self.group(group);
            let hints = hints.load(Relaxed);
            for lane in Lanes::holding(hints, hint(word)) {
                if is_it(&slots[lane]) {
                    return Some((Place { group, lane }, &slots[lane]));
                }
            }
            if Lanes::holding(hints, 0).next().is_some() {
                return None;
            }
            group = self.after(group);
        }
    }

    /// The slot that very likely holds the key, if any does. It touches no slot.
    #[inline(always)]
    pub(super) fn guess(&self, id: &Fingerprint) -> Option<&Slot<Entry>> {
        self.probe(id.word, |_| true).map(|(_, slot)| slot)
    }

    #[inline]
    pub(super) fn find(&self, id: &Fingerprint) -> Option<(Place, &Slot<Entry>)> {
        self.probe(id.word, |slot| slot.word() == id.word && slot.tag() == id.tag)
    }

    /// Locks a key's slot if that takes no waiting.
    #[inline]
    pub(super) fn try_lock(&self, id: &Fingerprint) -> Option<Guard<'_>> {
        let (_, slot) = self.find(id)?;
        slot.lock_unchanged(&slot.read().filter(|seen| holds(seen, id))?)
    }

    /// Locks a key's slot. Needs the shard's lock.
    #[inline]
    pub(super) fn lock(&self, id: &Fingerprint) -> Option<(Place, Guard<'_>)> {
        self.find(id).map(|(place, slot)| (place, slot.lock()))
    }

    /// The slots in use in a group.
    #[inline]
    pub(super) fn keys_in(&self, group: usize) -> impl Iterator<Item = (Place, &Slot<Entry>)> {
        let (hints, slots) = self.group(group);
        Lanes::in_use(hints.load(Relaxed)).map(move |lane| (Place { group, lane }, &slots[lane]))
    }

    /// The `nth` group in an order that is scattered and reaches them all. Keys that were removed from one end to
    /// the other would leave the far end to overfill.
    #[inline]
    pub(super) fn scattered(&self, nth: usize) -> usize {
        const PRIME: u64 = 2_654_435_761;
        (nth as u64 * PRIME % self.groups() as u64) as usize
    }

    /// Adds a key that is not there. Needs the shard's lock, and a free slot.
    #[inline]
    pub(super) fn insert(&self, word: u64, tag: u32, contents: Contents<Entry>) {
        let mut group = self.home(word);
        loop {
            match Lanes::holding(self.group(group).0.load(Relaxed), 0).next() {
                Some(lane) => return self.put(Place { group, lane }, word, tag, contents),
                None => group = self.after(group),
            }
        }
    }

    /// Takes a key out. If its group was full, a key that had to pass that group moves in, or lookups would now stop
    /// short of it. Needs the shard's lock.
    pub(super) fn remove(&self, mut gap: Place, mut slot: Guard<'_>) {
        slot.take();
        drop(slot);
        let is_full = |group: usize| Lanes::holding(self.group(group).0.load(Relaxed), 0).next().is_none();
        let distance = |from: usize, to: usize| if to >= from { to - from } else { to + self.groups() - from };
        // The gap keeps its hint until the end, so that its group still counts as full.
        let mut group = gap.group;
        while is_full(group) {
            group = self.after(group);
            let passed_the_gap =
                |slot: &Slot<Entry>| distance(self.home(slot.word()), group) >= distance(gap.group, group);
            if let Some((place, slot)) = self.keys_in(group).find(|(_, slot)| passed_the_gap(slot)) {
                let (word, tag, contents) = take(slot);
                self.put(gap, word, tag, contents);
                gap = place;
            }
        }
        self.set_hint(gap, 0);
    }

    /// Moves every key to `other`. Needs the shard's lock.
    pub(super) fn move_to(&self, other: &Self) {
        for (_, slot) in (0..self.groups()).flat_map(|group| self.keys_in(group)) {
            let (word, tag, contents) = take(slot);
            other.insert(word, tag, contents);
        }
    }

    #[inline]
    fn put(&self, place: Place, word: u64, tag: u32, contents: Contents<Entry>) {
        let mut slot = self.group(place.group).1[place.lane].lock();
        slot.set_key(word, tag);
        slot.replace(contents);
        self.set_hint(place, hint(word));
    }

    #[inline]
    fn set_hint(&self, Place { group, lane }: Place, hint: u8) {
        let (hints, shift) = (self.group(group).0, 8 * lane);
        hints.store(hints.load(Relaxed) & !(0xff << shift) | u64::from(hint) << shift, Relaxed);
    }
}

/// A key leaves its old slot before it reaches the new one, so it is never in two.
#[inline]
fn take(slot: &Slot<Entry>) -> (u64, u32, Contents<Entry>) {
    let mut slot = slot.lock();
    let seen = slot.snapshot();
    (seen.word, seen.tag(), slot.take())
}

#[inline(always)]
pub(super) fn holds(seen: &Snapshot, id: &Fingerprint) -> bool {
    seen.word == id.word && seen.tag() == id.tag
}

/// Never 0. The word's lowest byte chose the shard, and its highest bits the group.
#[inline(always)]
fn hint(word: u64) -> u8 {
    ((word >> 8) as u8).max(1)
}

/// Some of a group's lanes, as the top bit of each byte.
struct Lanes(u64);

impl Lanes {
    const TOPS: u64 = u64::from_ne_bytes([0x80; LANES]);

    #[inline(always)]
    fn in_use(hints: u64) -> Self {
        Self((hints | ((hints & !Self::TOPS) + !Self::TOPS)) & Self::TOPS)
    }

    #[inline(always)]
    fn holding(hints: u64, hint: u8) -> Self {
        Self(Self::in_use(hints ^ u64::from_ne_bytes([hint; LANES])).0 ^ Self::TOPS)
    }
}

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let lane = (self.0 != 0).then(|| self.0.trailing_zeros() as usize / 8)?;
        self.0 &= self.0 - 1;
        Some(lane)
    }
}
