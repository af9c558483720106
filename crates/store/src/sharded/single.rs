//! The hot path: one charge on a known key, under the quota that it was last written with.

use catraca_core::{Algorithm, Charge, Gcra, Mode, Outcome, State, Verdict, Window};

use super::Inner;
use super::packing::{Head, Packed};
use super::raw::{Contents, Pin, Slot, Snapshot, prefetch};
use super::table::holds;
use crate::fingerprint::Fingerprint;
use crate::step::{Entry, Step, wrote};
use crate::sync::spin_loop;

/// How often to lose a race for a slot before queueing on the shard's lock.
const ATTEMPTS: u32 = 6;

/// Why an attempt gave no verdict.
enum Missed {
    Raced,
    /// It is a case for a transaction.
    Unusual,
}

impl Inner {
    #[inline(always)]
    pub(super) fn decide_one(&self, charge: &Charge<'_>, mode: Mode) -> Verdict {
        let id = self.fingerprinter.of(charge);
        match self.decide_known(&id, charge, mode) {
            Some(verdict) => verdict,
            None => self.decide_in_transaction(id, *charge, mode),
        }
    }

    #[inline(never)]
    fn decide_in_transaction(&self, id: Fingerprint, charge: Charge<'_>, mode: Mode) -> Verdict {
        let mut verdicts = [Verdict::default()];
        self.transact_one(id, &charge, Step::Decide(mode, &mut verdicts));
        verdicts[0]
    }

    #[inline(always)]
    fn decide_known(&self, id: &Fingerprint, charge: &Charge<'_>, mode: Mode) -> Option<Verdict> {
        let pin = Pin::new();
        let table = self.tables[id.shard as usize].load(&pin)?;
        let home = table.home(id.word);
        prefetch(&table.slots()[home]);
        let now = self.clock.now();
        if self.sweeper.is_due(now) {
            return None;
        }
        let (_, slot) = table.probe(id.word, home)?;
        for attempt in 0..ATTEMPTS {
            match slot.read().ok_or(Missed::Raced).and_then(
                #[inline(always)]
                |seen| self.attempt(slot, &seen, id, charge, mode, now),
            ) {
                Ok(verdict) => return Some(verdict),
                Err(Missed::Unusual) => break,
                Err(Missed::Raced) => back_off(attempt),
            }
        }
        None
    }

    #[inline(always)]
    fn attempt(
        &self,
        slot: &Slot<Entry>,
        seen: &Snapshot,
        id: &Fingerprint,
        charge: &Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Verdict, Missed> {
        if !holds(seen, id) {
            return Err(Missed::Unusual);
        }
        let head = Head::of(seen);
        let same_quota = || self.quotas.get(head.quota) == Some(&charge.quota);
        match (seen.body(), charge.quota.algorithm()) {
            (Some(_), _) if !same_quota() => Err(Missed::Unusual),
            (Some(amount), Algorithm::FixedWindow) => decide_packed::<Window>(slot, seen, amount, charge, mode, now),
            (Some(amount), _) => decide_packed::<Gcra>(slot, seen, amount, charge, mode, now),
            (None, _) if now < head.time && charge.cost == 1 && charge.ban.is_none() && same_quota() => {
                let wait = head.time - now;
                Ok(Verdict { outcome: Outcome::Limited, wait, reset: wait, ..Verdict::default() })
            }
            (None, _) => self.decide_boxed(slot, *seen, *charge, mode, now),
        }
    }

    #[inline(never)]
    fn decide_boxed(
        &self,
        slot: &Slot<Entry>,
        seen: Snapshot,
        charge: Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Verdict, Missed> {
        let mut slot = slot.lock_unchanged(&seen).ok_or(Missed::Raced)?;
        let entry = slot.boxed().filter(|entry| entry.quota == charge.quota).ok_or(Missed::Unusual)?;
        let ban_bytes = if charge.ban.is_some() { Entry::MARKED_BYTES } else { 0 };
        if !self.budget.has_room(entry.state.growth(&charge, now) + ban_bytes) {
            return Err(Missed::Unusual);
        }
        let before = entry.state.heap_bytes();
        let verdict = entry.state.decide(&charge, mode, now);
        self.budget.resize(before, entry.state.heap_bytes());

        let exhausted = verdict.remaining == 0 && charge.ban.is_none() && verdict.reset > 0;
        let quota = exhausted.then(|| self.quotas.number(&charge.quota, Head::of(&seen).quota)).flatten();
        slot.set_head(quota.map_or(0, |quota| Head { time: now + verdict.reset, quota }.bits()));
        Ok(verdict)
    }
}

/// Decides on a copy, and locks the slot only to write the result.
#[inline(always)]
fn decide_packed<U: Packed>(
    slot: &Slot<Entry>,
    seen: &Snapshot,
    amount: u64,
    charge: &Charge<'_>,
    mode: Mode,
    now: u64,
) -> Result<Verdict, Missed> {
    let head = Head::of(seen);
    let mut state = State::from(U::unpack(head.time, amount, &charge.quota));
    let verdict = state.decide(charge, mode, now);
    if wrote(charge, &verdict) {
        let (time, body) = state.plain_usage().and_then(|usage| usage.pack(&charge.quota)).ok_or(Missed::Unusual)?;
        let mut slot = slot.lock_unchanged(seen).ok_or(Missed::Raced)?;
        slot.replace(Contents::Inline { head: Head { time, ..head }.bits(), body });
    }
    Ok(verdict)
}

/// Leaves the slot's cache line with the winner for a while: taking turns on every decision is slower for both.
#[cold]
fn back_off(attempt: u32) {
    for _ in 0..4 << attempt {
        spin_loop();
    }
}
