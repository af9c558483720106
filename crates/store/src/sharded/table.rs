//! One shard's slots, in buckets of four. A key is in its home bucket or, if that was full, in a later one.
//!
//! A bucket is two cache lines that are fetched together and compared without a branch, so nine lookups in ten wait
//! for memory once. Buckets are allocated in pages of one size, because tables of ever-growing sizes leave holes in
//! the heap that nothing fits: a third more resident memory.
//!
//! Anybody may look a key up. Only the holder of the shard's lock inserts, removes or moves one, and a key that is
//! being moved can be missed, so a miss means something only under that lock.

use std::hint::{cold_path, select_unpredictable};

use crate::fingerprint::Fingerprint;
use crate::raw::{Contents, Items, MAX_SHORT, Owned, Slot, SlotGuard, Snapshot, prefetch};
use crate::step::Entry;

pub(super) type Guard<'a> = SlotGuard<'a, Entry>;

const SLOTS: usize = 4;
const PAGE: usize = 128;

/// A table as its readers borrow it.
#[derive(Clone, Copy)]
pub(super) struct Table<'a>(pub(super) Items<&'a [Bucket], &'a Pages>);

/// The buckets of a large table.
#[repr(align(128))]
pub(super) struct Pages {
    pages: Box<[Box<[Bucket]>]>,
    buckets: usize,
}

#[repr(align(128))]
pub(super) struct Bucket([Slot<Entry>; SLOTS]);

impl Bucket {
    /// Starts loading this bucket, or the `nth` after it in memory.
    #[inline(always)]
    fn prefetch(&self, nth: usize) {
        prefetch(self, nth * size_of::<Self>());
        prefetch(self, nth * size_of::<Self>() + 64);
    }

    /// The slot whose key starts with `word`, or else any.
    #[inline(always)]
    fn likeliest(&self, word: u64) -> &Slot<Entry> {
        let [first, rest @ ..] = &self.0;
        rest.iter().fold(first, |found, slot| select_unpredictable(slot.word() == word, slot, found))
    }

    #[inline(always)]
    fn glance(&self, id: &Fingerprint) -> Option<(&Slot<Entry>, Snapshot)> {
        let slot = self.likeliest(id.word);
        let seen = slot.glance();
        if holds(&seen, id) { Some((slot, seen)) } else { None }
    }

    /// The slot whose key starts with `word`.
    #[inline(always)]
    fn find(&self, word: u64) -> Option<&Slot<Entry>> {
        Some(self.likeliest(word)).filter(|slot| slot.word() == word)
    }

    #[inline]
    pub(super) fn keys(&self) -> impl Iterator<Item = &Slot<Entry>> {
        self.0.iter().filter(|slot| slot.word() != 0)
    }

    #[inline]
    fn free_slot(&self) -> Option<&Slot<Entry>> {
        self.find(0)
    }
}

impl<'a> Table<'a> {
    pub(super) const BUCKET_BYTES: usize = size_of::<Bucket>() + 2;

    /// `buckets` is not 0.
    pub(super) fn allocate(buckets: usize) -> Owned<Bucket, Pages> {
        let page = |start| -> Box<[Bucket]> {
            (start..buckets.min(start + PAGE)).map(|_| Bucket([(); SLOTS].map(|()| Slot::empty()))).collect()
        };
        if buckets <= MAX_SHORT {
            Items::Short(page(0))
        } else {
            Items::Long(Box::new(Pages { pages: (0..buckets).step_by(PAGE).map(page).collect(), buckets }))
        }
    }

    pub(super) fn of(owned: &'a Owned<Bucket, Pages>) -> Self {
        match owned {
            Items::Short(buckets) => Self(Items::Short(buckets)),
            Items::Long(pages) => Self(Items::Long(pages)),
        }
    }

    /// The buckets to give a table of this many keys. A large one grows by only a quarter, to stay dense.
    pub(super) fn buckets_for(keys: usize) -> usize {
        (keys * 5 / 2).div_ceil(SLOTS).min(MAX_SHORT).max((keys * 25 / 16).div_ceil(SLOTS))
    }

    /// How many keys a table holds before it should grow. A small one stays emptier: that costs few bytes.
    pub(super) fn comfortable(buckets: usize) -> usize {
        if buckets < MAX_SHORT { buckets * SLOTS * 5 / 8 } else { Self::full(buckets) }
    }

    /// How many it holds, when it cannot grow, before each new key evicts another.
    pub(super) fn full(buckets: usize) -> usize {
        buckets * SLOTS * 13 / 16
    }

    /// How many it holds when none may be evicted either. The slack lets other shards use up their own victims
    /// before this one turns anybody away.
    pub(super) fn crammed(buckets: usize) -> usize {
        buckets * SLOTS * 29 / 32
    }

    #[inline(always)]
    pub(super) fn buckets(self) -> usize {
        match self.0 {
            Items::Short(buckets) => buckets.len(),
            Items::Long(pages) => pages.buckets,
        }
    }

    #[inline(always)]
    pub(super) fn bucket(self, index: usize) -> &'a Bucket {
        match self.0 {
            Items::Short(buckets) => &buckets[index],
            Items::Long(Pages { pages, .. }) => &pages[index / PAGE][index % PAGE],
        }
    }

    #[inline(always)]
    fn home(self, word: u64) -> usize {
        ((u128::from(word) * self.buckets() as u128) >> 64) as usize
    }

    #[inline(always)]
    fn after(self, index: usize) -> usize {
        if index + 1 == self.buckets() { 0 } else { index + 1 }
    }

    /// A key's home bucket, on its way into the cache. A large table is dense, and far from the CPU, so the next
    /// bucket is fetched along with it.
    #[inline(always)]
    pub(super) fn fetch(self, id: &Fingerprint) -> &'a Bucket {
        let bucket = self.bucket(self.home(id.word));
        if let Items::Long(_) = self.0 {
            bucket.prefetch(1);
        }
        bucket.prefetch(0);
        bucket
    }

    /// A key's slot, given its `home` bucket. It may miss a key whose word another has too.
    #[inline(always)]
    pub(super) fn glance(self, home: &'a Bucket, id: &Fingerprint) -> Option<(&'a Slot<Entry>, Snapshot)> {
        if let found @ Some(_) = home.glance(id) {
            return found;
        }
        cold_path();
        self.bucket_beyond(id.word)?.glance(id)
    }

    /// The bucket after its home that has `word`.
    #[inline(never)]
    fn bucket_beyond(self, word: u64) -> Option<&'a Bucket> {
        let mut index = self.home(word);
        while self.bucket(index).free_slot().is_none() {
            index = self.after(index);
            if self.bucket(index).find(word).is_some() {
                return Some(self.bucket(index));
            }
        }
        None
    }

    /// A key's slot, and the index of its bucket.
    #[inline(always)]
    pub(super) fn find(self, id: &Fingerprint) -> Option<(usize, &'a Slot<Entry>)> {
        let is_it = |slot: &&Slot<Entry>| slot.word() == id.word && slot.tag() == id.tag;
        let mut index = self.home(id.word);
        loop {
            let bucket = self.bucket(index);
            if let Some(slot) =
                bucket.find(id.word).and_then(|slot| Some(slot).filter(is_it).or_else(|| bucket.0.iter().find(is_it)))
            {
                return Some((index, slot));
            }
            if bucket.free_slot().is_some() {
                return None;
            }
            index = self.after(index);
        }
    }

    /// Locks a key's slot if that takes no waiting.
    #[inline(always)]
    pub(super) fn try_lock(self, id: &Fingerprint) -> Option<Guard<'a>> {
        let (_, slot) = self.find(id)?;
        slot.lock_unchanged(&Some(slot.glance()).filter(|seen| holds(seen, id))?)
    }

    /// Locks a key's slot. Needs the shard's lock.
    #[inline]
    pub(super) fn lock(self, id: &Fingerprint) -> Option<(usize, Guard<'a>)> {
        self.find(id).map(|(index, slot)| (index, slot.lock()))
    }

    /// The index of the `nth` bucket in an order that is scattered and reaches them all. Keys that were removed from
    /// one end to the other would leave the far end to overfill.
    #[inline]
    pub(super) fn scattered(self, nth: usize) -> usize {
        const PRIME: u64 = 2_654_435_761;
        (nth as u64 * PRIME % self.buckets() as u64) as usize
    }

    /// Every key, bucket by bucket in that order from the `first`.
    pub(super) fn scattered_keys(self, first: usize) -> impl Iterator<Item = &'a Slot<Entry>> {
        const AHEAD: usize = 4;
        (first..first + self.buckets()).flat_map(move |nth| {
            self.bucket(self.scattered(nth + AHEAD)).prefetch(0);
            self.bucket(self.scattered(nth)).keys()
        })
    }

    /// Adds a key that is not there. Needs the shard's lock, and a free slot.
    #[inline]
    pub(super) fn insert(self, word: u64, tag: u32, contents: Contents<Entry>) {
        let mut index = self.home(word);
        loop {
            match self.bucket(index).free_slot() {
                Some(slot) => return slot.lock().put(word, tag, contents),
                None => index = self.after(index),
            }
        }
    }

    /// Takes a key out of the bucket at `gap_at`. If that was full, a key that had to pass it moves in, or lookups
    /// would now stop short of that key. Needs the shard's lock.
    pub(super) fn remove(self, mut gap_at: usize, mut gap: Guard<'a>) {
        let distance = |from: usize, to: usize| if to >= from { to - from } else { to + self.buckets() - from };
        let (mut index, mut was_full) = (gap_at, self.bucket(gap_at).free_slot().is_none());
        gap.take();
        while was_full {
            index = self.after(index);
            was_full = self.bucket(index).free_slot().is_none();
            let passed_the_gap =
                |slot: &&Slot<Entry>| distance(self.home(slot.word()), index) >= distance(gap_at, index);
            if let Some(slot) = self.bucket(index).keys().find(passed_the_gap).filter(|_| index != gap_at) {
                // A key leaves its old slot before it reaches the new one, so it is never in two.
                let mut slot = slot.lock();
                let (word, tag, contents) = slot.take();
                gap.put(word, tag, contents);
                (gap_at, gap) = (index, slot);
            }
        }
    }

    /// Moves every key to `other`. Needs the shard's lock.
    pub(super) fn move_to(self, other: Table<'_>) {
        for slot in (0..self.buckets()).flat_map(|index| self.bucket(index).keys()) {
            let (word, tag, contents) = slot.lock().take();
            other.insert(word, tag, contents);
        }
    }
}

#[inline(always)]
pub(super) fn holds(seen: &Snapshot, id: &Fingerprint) -> bool {
    seen.word == id.word && seen.tag == id.tag
}
