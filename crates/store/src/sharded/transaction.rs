//! Any step on any counters: new ones, several at once, amendments and bookings.

use catraca_core::{Charge, Mode, Verdict};

use super::Inner;
use super::packing::boxed_bytes;
use super::table::Guard;
use super::upkeep::{Room, Shard};
use crate::fingerprint::Fingerprint;
use crate::locks::Locked;
use crate::raw::{Contents, Pin};
use crate::step::{Entry, Held, PerCharge, Seating, Step};

/// A counter during a step.
struct Taken<'a> {
    /// `None` for a new key.
    slot: Option<Guard<'a>>,
    /// The entry, unless it is in the slot's box.
    unboxed: Option<Entry>,
    boxed_bytes: usize,
}

impl Taken<'_> {
    #[inline]
    fn entry(&mut self) -> &mut Entry {
        match &mut self.unboxed {
            Some(entry) => entry,
            None => self.slot.as_mut().and_then(Guard::boxed).expect("a slot that does not unpack is boxed"),
        }
    }
}

impl Inner {
    pub(super) fn transact(&self, charges: &[Charge<'_>], mut step: Step<'_>) {
        let seating = Seating::new(charges.iter().map(|charge| self.fingerprinter.of(charge)));
        let now = self.now_after_sweeping();
        if !self.run_on_known(&seating, charges, &mut step, now) {
            self.run_under_locks(seating, charges, step, now);
        }
    }

    /// For a charge that has already failed the path without locks.
    pub(super) fn transact_one(&self, id: Fingerprint, charge: &Charge<'_>, step: Step<'_>, now: u64) {
        self.run_under_locks(Seating::new([id].into_iter()), std::slice::from_ref(charge), step, now);
    }

    /// A short cut for one new key, as in a flood. `None`, with nothing charged, if the key is there after all, or
    /// room is hard to make.
    pub(super) fn decide_new(&self, id: &Fingerprint, charge: &Charge<'_>, mode: Mode, clock: u64) -> Option<Verdict> {
        let (number, mut entry) = (usize::from(id.shard), Entry::new(charge.quota));
        let is_plain = charge.ban.is_none() && self.quotas.always_packs(&charge.quota);
        if mode == Mode::Peek || !(is_plain || self.budget.has_room(entry.most_growth(charge, clock))) {
            return None;
        }
        let is_absent = |pin: &Pin| self.table(id, pin).is_none_or(|table| table.find(id).is_none());
        let mut shard = self.shards[number].lock();
        if !shard.has_slots(1) && is_absent(&Pin::new()) {
            drop(shard);
            self.make_room(number, Room::Slots(1), clock).then_some(())?;
            shard = self.shards[number].lock();
        }
        let pin = Pin::new();
        if !shard.has_slots(1) || !is_absent(&pin) {
            return None;
        }
        let now = clock.max(shard.rested_until);
        let verdict = entry.state.decide(charge, mode, now);
        if entry.rests_at() > now {
            self.insert(&mut shard, id, entry, now, &pin);
        }
        Some(verdict)
    }

    /// Runs the step if every key is there, no slot is busy and memory is not short.
    fn run_on_known(&self, seating: &Seating, charges: &[Charge<'_>], step: &mut Step<'_>, now: u64) -> bool {
        let pin = Pin::new();
        // What these free may go first at the cap, which the shard has to be told.
        if matches!(step, Step::Amend(..)) {
            return false;
        }
        let mut taken = PerCharge::new();
        let mut growth = 0;
        for (id, first) in &seating.counters {
            let slot = self.table(id, &pin).and_then(|table| table.try_lock(id));
            let Some(slot) = slot else { return false };
            taken.push(self.take(slot));
            growth += taken.last_mut().map_or(0, |last| last.entry().most_growth(&charges[*first], now));
        }
        if !self.budget.has_room(growth) {
            return false;
        }
        run(&mut taken, seating, charges, step, now);
        taken.iter_mut().for_each(|taken| self.put_back(taken));
        true
    }

    fn run_under_locks(&self, seating: Seating, charges: &[Charge<'_>], mut step: Step<'_>, clock: u64) {
        seating.run_making_room(
            |seating| self.try_under_locks(seating, charges, &mut step, clock),
            |id, room| self.make_room(id.shard as usize, room, clock),
        );
    }

    /// Runs the step, or changes no counter and names one that lacks room.
    fn try_under_locks(
        &self,
        seating: &Seating,
        charges: &[Charge<'_>],
        step: &mut Step<'_>,
        clock: u64,
    ) -> Result<(), (usize, Room)> {
        let mut shards = Locked::new(&self.shards, seating);
        let pin = Pin::new();
        let mut now = clock;
        let mut taken: PerCharge<Taken<'_>> = PerCharge::new();
        // The new keys so far in the current shard, and the bytes so far.
        let (mut arrivals, mut bytes) = (0, 0);
        for (seat, (id, first)) in seating.counters.iter().enumerate() {
            let (charge, shard) = (&charges[*first], shards.of(id));
            if seat > 0 && seating.counters[seat - 1].0.shard != id.shard {
                arrivals = 0;
            }
            let slot = self.table(id, &pin).and_then(|table| table.lock(id));
            taken.push(match slot {
                Some((_, slot)) => self.take(slot),
                None => {
                    // The key may have been here and been swept, after the time that this thread read.
                    now = now.max(shard.rested_until);
                    Taken { slot: None, unboxed: Some(Entry::new(charge.quota)), boxed_bytes: 0 }
                }
            });
            let (is_new, entry) = (taken[seat].slot.is_none(), taken[seat].entry());
            let mut growth = entry.most_growth(charge, now);
            if !self.budget.has_room(bytes + growth) {
                growth = step.growth(entry, charge, now);
                if is_new && step.creates() && (growth > 0 || !self.quotas.always_packs(&charge.quota)) {
                    growth += boxed_bytes(entry);
                }
                if growth > 0 && !self.budget.has_room(bytes + growth) {
                    return Err((seat, Room::Bytes(bytes + growth)));
                }
            }
            bytes += growth;
            if is_new && step.creates() {
                arrivals += 1;
                if !shard.has_slots(arrivals) {
                    return Err((seat, Room::Slots(arrivals)));
                }
            }
        }

        run(&mut taken, seating, charges, step, now);
        for (taken, (id, _)) in taken.iter_mut().zip(&seating.counters) {
            if taken.slot.is_some() && matches!(step, Step::Amend(..)) {
                let boxed = taken.boxed_bytes > 0;
                shards.of(id).offer(id, taken.entry(), boxed, now);
            }
            self.put_back(taken);
        }
        for (taken, (id, _)) in taken.iter_mut().zip(&seating.counters) {
            if let (None, Some(entry)) = (&taken.slot, taken.unboxed.take().filter(|entry| entry.rests_at() > now)) {
                self.insert(shards.of(id), id, entry, now, &pin);
            }
        }
        Ok(())
    }

    #[inline]
    fn take<'a>(&self, mut slot: Guard<'a>) -> Taken<'a> {
        let boxed_bytes = slot.boxed().map_or(0, |entry| boxed_bytes(entry));
        Taken { unboxed: self.quotas.unpack(&slot.snapshot()), slot: Some(slot), boxed_bytes }
    }

    /// Writes a known key's entry to its slot, in whichever form now fits it.
    #[inline]
    fn put_back(&self, taken: &mut Taken<'_>) {
        if taken.slot.is_none() {
            return;
        }
        let packed = self.quotas.pack(taken.entry());
        let bytes = if packed.is_some() { 0 } else { boxed_bytes(taken.entry()) };
        self.budget.resize(taken.boxed_bytes, bytes);
        let contents = packed.or_else(|| Some(Contents::Boxed { head: 0, value: Box::new(taken.unboxed.take()?) }));
        match (&mut taken.slot, contents) {
            (Some(slot), Some(contents)) => drop(slot.replace(contents)),
            (Some(slot), None) => slot.set_head(0),
            (None, _) => {}
        }
    }

    fn insert(&self, shard: &mut Shard, id: &Fingerprint, entry: Entry, now: u64, pin: &Pin) {
        let packed = self.quotas.pack(&entry);
        shard.offer(id, &entry, packed.is_none(), now);
        let contents = packed.unwrap_or_else(|| {
            self.budget.resize(0, boxed_bytes(&entry));
            Contents::Boxed {
                head: self.quotas.refusing(&entry.quota, now, entry.state.exhausted_for(&entry.quota, now)),
                value: Box::new(entry),
            }
        });
        let table = self.table(id, pin).expect("a shard with free slots has a table");
        table.insert(id.word, id.tag, contents);
        shard.keys += 1;
    }
}

#[inline]
fn run(taken: &mut [Taken<'_>], seating: &Seating, charges: &[Charge<'_>], step: &mut Step<'_>, now: u64) {
    let mut held: PerCharge<Held<'_>> = taken.iter_mut().map(|taken| Held(taken.entry())).collect();
    step.run(&mut held, &seating.seats, charges, now);
}
