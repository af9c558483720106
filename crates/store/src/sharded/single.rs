//! The hot path: one charge on a known key, under the quota that it was last written with.
//!
//! Its cost is the chain from key to slot and what depends on the slot, so whatever is rare is out of line.

use std::hint::cold_path;

use catraca_core::{Charge, Mode, Outcome, Verdict};

use super::Inner;
use super::table::{Guard, holds};
use crate::meter::{Head, Metered};
use crate::raw::{Pin, Slot, Snapshot};
use crate::step::{Entry, Step};
use crate::{Answer, Lane, sync::spin_loop};

/// How often to lose a race for a slot before queueing on the shard's lock.
const ATTEMPTS: u32 = 6;

/// Spins before the first retry. Each later one doubles it.
const BACK_OFF: u32 = 16;

/// Why an attempt gave no answer.
enum Missed {
    Raced,
    /// It is a case for a transaction.
    Unusual,
}

impl Inner {
    #[inline(always)]
    pub(super) fn decide_one(&self, lane: &Lane, charge: &Charge<'_>, mode: Mode) -> Answer {
        let id = self.fingerprinter.for_look_up(lane.salt, charge.key);
        let pin = Pin::new();
        let mut raced = false;
        if let Some(table) = self.table(&id, &pin) {
            let home = table.fetch(&id);
            let now = self.clock.now();
            if !self.sweeper.is_due(now)
                && let Some((slot, seen)) = table.glance(home, &id)
            {
                match self.attempt(slot, &seen, lane, charge, mode, now) {
                    Ok(answer) => return answer,
                    Err(missed) => raced = matches!(missed, Missed::Raced),
                }
            }
        }
        cold_path();
        drop(pin);
        self.decide_with_care(lane, &rebuilt(lane, charge), mode, raced).into()
    }

    #[cold]
    #[inline(never)]
    fn decide_with_care(&self, lane: &Lane, charge: &Charge<'_>, mode: Mode, mut raced: bool) -> Verdict {
        let id = self.fingerprinter.salted(lane.salt, charge.key);
        let mut now = 0;
        for attempt in 0..ATTEMPTS {
            if raced {
                // Leave the slot's cache line with the winner: taking turns on every decision is slower for both.
                (0..BACK_OFF << attempt).for_each(|_| spin_loop());
            }
            now = self.now_after_sweeping();
            let pin = Pin::new();
            let Some((_, slot)) = self.table(&id, &pin).and_then(|table| table.find(&id)) else {
                drop(pin);
                let Some(verdict) = self.decide_new(&id, charge, mode, now) else { break };
                return verdict;
            };
            let Some(seen) = Some(slot.glance()).filter(|seen| holds(seen, &id)) else { break };
            match self.attempt(slot, &seen, lane, charge, mode, now) {
                Ok(answer) => return answer.verdict(&charge.quota, charge.cost),
                Err(Missed::Raced) => raced = true,
                Err(Missed::Unusual) => break,
            }
        }
        let mut verdicts = [Verdict::default()];
        self.transact_one(id, charge, Step::Decide(mode, &mut verdicts), now);
        verdicts[0]
    }

    /// Decides on `seen`, and locks the slot only to write the result.
    #[inline(always)]
    fn attempt(
        &self,
        slot: &Slot<Entry>,
        seen: &Snapshot,
        lane: &Lane,
        charge: &Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Answer, Missed> {
        let (head, amount) = (Head(seen.head), seen.body);
        let (is_sound, answer) = match lane.meter.measure(head, amount, now, charge.cost) {
            Some(Metered::Fits(..)) if mode == Mode::Peek => {
                (slot.is_unchanged(seen), Answer::unspent(Outcome::Allowed, head, amount, now))
            }
            Some(Metered::Fits(head, amount)) => {
                (slot.overwrite_unchanged(seen, head.0, amount), Answer::spent(head, amount, now))
            }
            Some(Metered::Exceeds) if charge.ban.is_none() => {
                (slot.is_unchanged(seen), Answer::unspent(Outcome::Limited, head, amount, now))
            }
            _ => {
                cold_path();
                return self
                    .attempt_unmetered(slot, &{ *seen }, lane, &rebuilt(lane, charge), mode, now)
                    .map(Answer::from);
            }
        };
        if is_sound {
            return Ok(answer);
        }
        cold_path();
        Err(Missed::Raced)
    }

    /// A log, a marked key, a new window or a key that has long been idle.
    #[inline(never)]
    fn attempt_unmetered(
        &self,
        slot: &Slot<Entry>,
        seen: &Snapshot,
        lane: &Lane,
        charge: &Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Verdict, Missed> {
        let head = Head(seen.head);
        if seen.is_boxed()
            && now < head.time()
            && head.quota() == lane.number
            && charge.cost == 1
            && charge.ban.is_none()
        {
            let wait = head.time() - now;
            let refusal = Verdict { outcome: Outcome::Limited, wait, reset: wait, ..Verdict::default() };
            return slot.is_unchanged(seen).then_some(refusal).ok_or(Missed::Raced);
        }
        let mut slot = slot.lock_unchanged(seen).ok_or(Missed::Raced)?;
        let Some(entry) = slot.boxed() else {
            return self.decide_unpacked(&mut slot, charge, mode, now).ok_or(Missed::Unusual);
        };
        let ban_bytes = if charge.ban.is_some() { Entry::MARKED_BYTES } else { 0 };
        if entry.quota != charge.quota || !self.budget.has_room(entry.state.growth(charge, now) + ban_bytes) {
            return Err(Missed::Unusual);
        }
        Ok(self.decide_in_box(&mut slot, charge, mode, now))
    }

    /// `None`, with nothing written, if the slot is under another quota or the result needs a box.
    #[inline(never)]
    fn decide_unpacked(&self, slot: &mut Guard<'_>, charge: &Charge<'_>, mode: Mode, now: u64) -> Option<Verdict> {
        let mut entry = self.quotas.unpack(&slot.snapshot()).filter(|entry| entry.quota == charge.quota)?;
        let verdict = entry.state.decide(charge, mode, now);
        slot.replace(self.quotas.pack(&entry)?);
        Some(verdict)
    }

    /// Decides on a boxed entry of the charge's quota, for which the budget has room.
    #[inline(always)]
    pub(super) fn decide_in_box(&self, slot: &mut Guard<'_>, charge: &Charge<'_>, mode: Mode, now: u64) -> Verdict {
        let state = &mut slot.boxed().expect("the caller has seen the box").state;
        let before = state.heap_bytes();
        let verdict = state.decide(charge, mode, now);
        self.budget.resize(before, state.heap_bytes());
        let exhausted = verdict.remaining == 0 && charge.ban.is_none();
        slot.set_head(self.quotas.refusing(&charge.quota, now, if exhausted { verdict.reset } else { 0 }));
        verdict
    }
}

/// A copy to lend to a call that is out of line. Lending the charge itself would keep it in memory on the hot path too,
/// and reading its quota would keep that in registers.
#[inline(always)]
fn rebuilt<'a>(lane: &Lane, charge: &Charge<'a>) -> Charge<'a> {
    Charge { ban: charge.ban, shadow: charge.shadow, ..Charge::new(charge.name, charge.key, lane.quota, charge.cost) }
}
