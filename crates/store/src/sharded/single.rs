//! The hot path: one charge on a known key, under the quota that it was last written with.
//!
//! Its cost is the chain from key to slot and what depends on the slot, so whatever is rare is out of line.

use catraca_core::{Algorithm, Charge, Gcra, Mode, Outcome, Verdict, Window};

use super::Inner;
use super::packing::Head;
use super::raw::{Pin, Slot, Snapshot};
use super::table::{Guard, holds};
use crate::fingerprint::Fingerprint;
use crate::step::{Entry, Step};
use crate::{Answer, Lane, packed::Packed, sync::spin_loop};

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
        let pin = Pin::new();
        let id = self.fingerprinter.salted(lane.salt, charge.key);
        let mut raced = false;
        if let Some(table) = self.table(&id, &pin) {
            let home = table.home(id.word);
            let bucket = table.fetch(home);
            let now = self.clock.now();
            let slot = bucket.find(id.word).or_else(
                #[inline(always)]
                || table.bucket(table.after(home)).find(id.word),
            );
            if let Some(slot) = slot
                && !self.sweeper.is_due(now)
            {
                match self.attempt(slot, &id, lane, charge, mode, now) {
                    Ok(answer) => return answer,
                    Err(missed) => raced = matches!(missed, Missed::Raced),
                }
            }
        }
        drop(pin);
        self.decide_with_care(lane, &rebuilt(charge), mode, raced).into()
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
            match self.attempt(slot, &id, lane, charge, mode, now) {
                Ok(answer) => return answer.verdict(&charge.quota, charge.cost),
                Err(Missed::Raced) => raced = true,
                Err(Missed::Unusual) => break,
            }
        }
        let mut verdicts = [Verdict::default()];
        self.transact_one(id, charge, Step::Decide(mode, &mut verdicts), now);
        verdicts[0]
    }

    #[inline(always)]
    fn attempt(
        &self,
        slot: &Slot<Entry>,
        id: &Fingerprint,
        lane: &Lane,
        charge: &Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Answer, Missed> {
        let seen = slot.read().ok_or(Missed::Raced)?;
        if !holds(&seen, id) {
            return Err(Missed::Unusual);
        }
        let head = Head::of(&seen);
        let same_quota = head.quota == lane.quota;
        match (seen.body(), charge.quota.algorithm()) {
            (Some(_), _) if !same_quota || !(1..=charge.quota.burst()).contains(&charge.cost) => Err(Missed::Unusual),
            (Some(amount), Algorithm::FixedWindow) => decide_packed::<Window>(slot, &seen, amount, charge, mode, now),
            (Some(amount), _) => decide_packed::<Gcra>(slot, &seen, amount, charge, mode, now),
            (None, _) if now < head.time && charge.cost == 1 && charge.ban.is_none() && same_quota => {
                let wait = head.time - now;
                Ok(Verdict { outcome: Outcome::Limited, wait, reset: wait, ..Verdict::default() }.into())
            }
            (None, _) => self.decide_boxed(slot, id.word, id.tag, &rebuilt(charge), mode, now).map(Answer::from),
        }
    }

    #[inline(never)]
    fn decide_boxed(
        &self,
        slot: &Slot<Entry>,
        word: u64,
        tag: u32,
        charge: &Charge<'_>,
        mode: Mode,
        now: u64,
    ) -> Result<Verdict, Missed> {
        let seen = slot.read().filter(|seen| seen.word == word && seen.tag() == tag).ok_or(Missed::Raced)?;
        let mut slot = slot.lock_unchanged(&seen).ok_or(Missed::Raced)?;
        let entry = slot.boxed().filter(|entry| entry.quota == charge.quota).ok_or(Missed::Unusual)?;
        let ban_bytes = if charge.ban.is_some() { Entry::MARKED_BYTES } else { 0 };
        if !self.budget.has_room(entry.state.growth(charge, now) + ban_bytes) {
            return Err(Missed::Unusual);
        }
        Ok(self.decide_in_box(&mut slot, charge, mode, now))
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

/// Decides on a copy, and locks the slot only to write the result.
#[inline(always)]
fn decide_packed<U: Packed>(
    slot: &Slot<Entry>,
    seen: &Snapshot,
    amount: u64,
    charge: &Charge<'_>,
    mode: Mode,
    now: u64,
) -> Result<Answer, Missed> {
    let (head, quota) = (Head::of(seen), &charge.quota);
    let mut usage = U::unpack(head.time, amount, quota);
    let fits = usage.fits(quota, now, charge.cost);
    if !fits && charge.ban.is_some() {
        return Err(Missed::Unusual);
    }
    if !fits || mode == Mode::Peek {
        return Ok(Answer::deferred(fits, None, (head.time, amount), now));
    }
    let charged_at = usage.spend(quota, now, charge.cost);
    let (time, amount) = usage.pack(quota).ok_or(Missed::Unusual)?;
    if slot.overwrite_unchanged(seen, Head { time, quota: head.quota }.bits(), amount) {
        Ok(Answer::deferred(true, Some(charged_at), (time, amount), now))
    } else {
        Err(Missed::Raced)
    }
}

/// A copy to lend to a call that is out of line. Lending the charge itself would keep it in memory on the hot path too.
#[inline(always)]
fn rebuilt<'a>(charge: &Charge<'a>) -> Charge<'a> {
    Charge { ban: charge.ban, shadow: charge.shadow, ..Charge::new(charge.name, charge.key, charge.quota, charge.cost) }
}
