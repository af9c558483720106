//! Growth, expiry and eviction. Each holds one shard's lock, and never while a step holds a slot.

use super::Inner;
use super::packing::boxed_bytes;
use super::table::{Guard, Table};
use crate::fingerprint::Fingerprint;
use crate::raw::Pin;
use crate::step::Entry;
use crate::sweep::{SAMPLE, Sample};
use crate::victims::{Evictable, Victims};

/// What a shard's lock guards, beside the right to insert, move and remove the keys of its table.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Shard {
    pub(super) keys: usize,
    /// How many keys the table takes before somebody has to make room.
    room_for: usize,
    /// The latest time at which a key that has been dropped came to rest. No new key starts earlier.
    pub(super) rested_until: u64,
    /// Buckets visited in this pass of the sweep.
    sampled: usize,
    /// Where the next scan for victims starts.
    scanned: usize,
    /// Made at the memory cap.
    victims: Option<Box<ShardVictims>>,
}

#[derive(Default)]
struct ShardVictims {
    for_slots: Victims<Fingerprint>,
    /// Only boxed keys free any bytes.
    for_bytes: Victims<Fingerprint>,
}

/// What a step lacks.
#[derive(Clone, Copy)]
pub(super) enum Room {
    Slots(usize),
    Bytes(usize),
}

impl Shard {
    pub(super) fn has_slots(&self, arrivals: usize) -> bool {
        self.keys + arrivals <= self.room_for
    }

    /// Tells eviction of a key that is new, or lighter than it was.
    #[inline]
    pub(super) fn offer(&mut self, id: &Fingerprint, entry: &Entry, boxed: bool, now: u64) {
        if let Some(victims) = &mut self.victims {
            let victim = || Some((entry.used_share(now)?, *id));
            victims.for_slots.offer(victim);
            if boxed {
                victims.for_bytes.offer(victim);
            }
        }
    }
}

/// A locked shard with its table.
struct Upkeep<'a> {
    store: &'a Inner,
    number: usize,
    shard: &'a mut Shard,
    pin: &'a Pin,
    now: u64,
}

impl Inner {
    #[inline]
    pub(super) fn now_after_sweeping(&self) -> u64 {
        let now = self.clock.now();
        self.sweep_if_due(now);
        now
    }

    /// The caller holds no pin.
    #[inline(always)]
    pub(super) fn sweep_if_due(&self, now: u64) {
        if self.sweeper.is_due(now) {
            self.sweep(now);
        }
    }

    #[cold]
    fn sweep(&self, now: u64) {
        self.sweeper.run(now, self.shards.len(), |number| {
            if self.tables.load(number, &Pin::new()).is_none() {
                return Sample { finished_shard: true, ..Sample::default() };
            }
            self.upkeep(number, now, |upkeep| upkeep.sample())
        });
        self.tables.collect(0);
    }

    /// Whether it made the room.
    pub(super) fn make_room(&self, shard: usize, room: Room, now: u64) -> bool {
        match room {
            Room::Bytes(bytes) => self.free_bytes(shard, bytes, now),
            Room::Slots(arrivals) => {
                // Under one lock: were others to fill a table that has just grown, it would evict and not grow again.
                let grown =
                    self.upkeep(shard, now, |upkeep| upkeep.grow(arrivals).map(|()| upkeep.free_slots(arrivals)));
                let has_room = grown.unwrap_or_else(|bytes| {
                    self.free_bytes(shard, bytes, now);
                    self.upkeep(shard, now, |upkeep| {
                        _ = upkeep.grow(arrivals);
                        upkeep.free_slots(arrivals)
                    })
                });
                self.tables.collect(self.budget.limit() / 4096);
                has_room
            }
        }
    }

    fn free_bytes(&self, first: usize, bytes: usize, now: u64) -> bool {
        self.budget
            .free(bytes, first, self.shards.len(), |number| self.upkeep(number, now, |upkeep| upkeep.evict(true)))
    }

    fn upkeep<R>(&self, number: usize, now: u64, work: impl FnOnce(&mut Upkeep<'_>) -> R) -> R {
        let mut shard = self.shards[number].lock();
        work(&mut Upkeep { store: self, number, shard: &mut shard, pin: &Pin::new(), now })
    }
}

impl<'a> Upkeep<'a> {
    fn table(&self) -> Option<Table<'a>> {
        self.store.tables.load(self.number, self.pin).map(Table)
    }

    fn buckets(&self) -> usize {
        self.table().map_or(0, Table::buckets)
    }

    /// Grows the table for `arrivals` more keys if it may grow. The error is the bytes that the budget lacks room for.
    fn grow(&mut self, arrivals: usize) -> Result<(), usize> {
        let wanted = Table::buckets_for(self.shard.keys + arrivals).min(self.store.max_buckets);
        if self.shard.has_slots(arrivals) || wanted <= self.buckets() {
            return Ok(());
        }
        let bytes = (wanted - self.buckets()) * Table::BUCKET_BYTES;
        if !self.store.budget.has_room(bytes) {
            return Err(bytes);
        }
        self.resize(wanted);
        Ok(())
    }

    fn resize(&mut self, buckets: usize) {
        let new = (buckets > 0).then(|| Table::allocate(buckets));
        if let (Some(old), Some(new)) = (self.table(), &new) {
            old.move_to(Table::of(new));
        }
        let old_bytes = self.buckets() * Table::BUCKET_BYTES;
        self.store.budget.resize(old_bytes, buckets * Table::BUCKET_BYTES);
        self.store.tables.replace(self.number, new, old_bytes);
        self.shard.room_for = Table::comfortable(buckets);
        self.shard.sampled = 0;
    }

    /// Makes room in a table that cannot grow, and lets exactly that many keys in.
    fn free_slots(&mut self, arrivals: usize) -> bool {
        if self.shard.has_slots(arrivals) {
            return true;
        }
        while self.shard.keys + arrivals > Table::full(self.buckets()) && self.evict(false) {}
        let fits = self.shard.keys + arrivals <= Table::crammed(self.buckets());
        if fits {
            self.shard.room_for = (self.shard.keys + arrivals).max(Table::full(self.buckets()));
        }
        fits
    }

    fn evict(&mut self, boxed_only: bool) -> bool {
        let Some(table) = self.table() else { return false };
        let mut victims = self.shard.victims.take().unwrap_or_default();
        let list = if boxed_only { &mut victims.for_bytes } else { &mut victims.for_slots };
        let now = self.now;
        let evicted = list.evict_from(&mut Eviction { upkeep: self, table, boxed_only }, now);
        self.shard.victims = Some(victims);
        evicted
    }

    /// Removes the stale keys of a few buckets, and shrinks the table after the last.
    fn sample(&mut self) -> Sample {
        let mut sample = Sample { finished_shard: true, ..Sample::default() };
        let Some(table) = self.table() else { return sample };
        while sample.seen < SAMPLE && self.shard.sampled < table.buckets() {
            let index = table.scattered(self.shard.sampled);
            sample.seen += table.bucket(index).keys().count();
            // A removal can move another key into the bucket, so each starts a fresh look.
            while let Some(slot) = table.bucket(index).keys().find_map(|slot| {
                // Locking a live key would take its line from the threads that use it.
                if slot
                    .read()
                    .and_then(|seen| self.store.quotas.unpack(&seen))
                    .is_some_and(|entry| !entry.is_stale(self.now))
                {
                    return None;
                }
                let mut slot = slot.lock();
                inspect(self.store, &mut slot, |entry| entry.is_stale(self.now)).then_some(slot)
            }) {
                self.remove(table, index, slot);
                sample.removed += 1;
            }
            self.shard.sampled += 1;
        }
        sample.finished_shard = self.shard.sampled == table.buckets();
        if sample.finished_shard {
            self.shard.sampled = 0;
            if Table::buckets_for(self.shard.keys) <= table.buckets() / 2 {
                self.resize(Table::buckets_for(self.shard.keys));
                self.shard.victims = None;
            }
        }
        sample
    }

    fn remove(&mut self, table: Table<'a>, index: usize, mut slot: Guard<'a>) {
        inspect(self.store, &mut slot, |entry| {
            self.store.budget.dropped(entry, self.now, &mut self.shard.rested_until)
        });
        self.store.budget.resize(slot.boxed().map_or(0, |entry| boxed_bytes(entry)), 0);
        table.remove(index, slot);
        self.shard.keys -= 1;
    }
}

struct Eviction<'a, 'b> {
    upkeep: &'a mut Upkeep<'b>,
    table: Table<'b>,
    boxed_only: bool,
}

impl Eviction<'_, '_> {
    #[inline]
    fn share_in(&self, slot: &mut Guard<'_>) -> Option<u32> {
        if self.boxed_only && slot.boxed().is_none() {
            return None;
        }
        inspect(self.upkeep.store, slot, |entry| entry.used_share(self.upkeep.now))
    }
}

impl Evictable for Eviction<'_, '_> {
    type Id = Fingerprint;

    fn places(&self) -> usize {
        self.table.buckets() * 4
    }

    fn scan(&mut self, mut found: impl FnMut(u32, Fingerprint)) {
        let (table, shard) = (self.table, self.upkeep.number as u8);
        // Among equals the first found go, so each scan starts somewhere else.
        let first = self.upkeep.shard.scanned;
        self.upkeep.shard.scanned = (first + table.buckets() / 12 + 1) % table.buckets();
        for slot in table.scattered_keys(first) {
            // A lock would keep the CPU from fetching the next slots meanwhile.
            let share = match slot.read().and_then(|seen| self.upkeep.store.quotas.unpack(&seen)) {
                Some(_) if self.boxed_only => None,
                Some(entry) => entry.used_share(self.upkeep.now),
                None => self.share_in(&mut slot.lock()),
            };
            if let Some(share) = share {
                found(share, Fingerprint { shard, tag: slot.tag(), word: slot.word() });
            }
        }
    }

    fn share(&self, id: &Fingerprint) -> Option<u32> {
        self.share_in(&mut self.table.lock(id)?.1)
    }

    fn evict(&mut self, id: &Fingerprint) -> bool {
        // Known keys are charged without the shard's lock, so this one may have been exhausted meanwhile.
        let Some((index, mut slot)) = self.table.lock(id) else { return false };
        let may_go = self.share_in(&mut slot).is_some();
        if may_go {
            self.upkeep.remove(self.table, index, slot);
        }
        may_go
    }
}

#[inline]
fn inspect<R>(store: &Inner, slot: &mut Guard<'_>, look: impl FnOnce(&Entry) -> R) -> R {
    match store.quotas.unpack(&slot.snapshot()) {
        Some(entry) => look(&entry),
        None => look(slot.boxed().expect("a slot that does not unpack is boxed")),
    }
}
