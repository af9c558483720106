//! The usual request with several limits: every key is known and every charge fits.

use catraca_core::{Algorithm, Charge, Gcra, Mode, Verdict, Window};
use smallvec::SmallVec;

use super::Inner;
use super::packing::Head;
use super::raw::{Contents, Pin};
use super::table::Guard;
use crate::{Answer, fingerprint::Fingerprint, packed::Packed};

/// What charging a locked slot will do.
enum Plan {
    Overwrite { head: Head, amount: u64, charged_at: u64 },
    ChargeBox,
}

impl Inner {
    /// Charges all of them, or none and returns false: then a transaction must decide. Whatever the mode of
    /// charging, and shadow or not, charges that all fit are all spent.
    pub(super) fn charge_all(&self, charges: &[Charge<'_>], verdicts: &mut [Verdict]) -> bool {
        let pin = Pin::new();
        let mut ids = SmallVec::<[Fingerprint; 8]>::new();
        for charge in charges {
            let id = self.fingerprinter.of(charge);
            let Some(table) = self.table(&id, &pin) else { return false };
            table.fetch(table.home(id.word));
            ids.push(id);
        }
        let now = self.now_after_sweeping();

        let mut locked = SmallVec::<[(Guard<'_>, Plan); 8]>::new();
        let mut growth = 0;
        for (id, charge) in ids.iter().zip(charges) {
            // A counter that is named twice fails here, being locked already.
            let Some(mut slot) = self.table(id, &pin).and_then(|table| table.try_lock(id)) else { return false };
            let Some(plan) = self.plan(&mut slot, charge, now, &mut growth) else { return false };
            locked.push((slot, plan));
        }
        if !self.budget.has_room(growth) {
            return false;
        }
        for (((slot, plan), charge), verdict) in locked.iter_mut().zip(charges).zip(verdicts) {
            *verdict = match *plan {
                Plan::Overwrite { head, amount, charged_at } => {
                    slot.replace(Contents::Inline { head: head.bits(), body: amount });
                    Answer::deferred(true, Some(charged_at), (head.time, amount), now)
                        .verdict(&charge.quota, charge.cost)
                }
                Plan::ChargeBox => self.decide_in_box(slot, charge, Mode::AllOrNothing, now),
            };
        }
        true
    }

    #[inline(always)]
    fn plan(&self, slot: &mut Guard<'_>, charge: &Charge<'_>, now: u64, growth: &mut usize) -> Option<Plan> {
        let seen = slot.snapshot();
        let Some(amount) = seen.body() else {
            let entry = slot.boxed().filter(|entry| entry.quota == charge.quota && entry.state.admits(charge, now))?;
            *growth += entry.state.growth(charge, now);
            return Some(Plan::ChargeBox);
        };
        let head = Head::of(&seen);
        if self.quotas.get(head.quota) != Some(&charge.quota) || !(1..=charge.quota.burst()).contains(&charge.cost) {
            return None;
        }
        let (charged_at, (time, amount)) = match charge.quota.algorithm() {
            Algorithm::FixedWindow => Window::charge((head.time, amount), charge, now),
            _ => Gcra::charge((head.time, amount), charge, now),
        }?;
        Some(Plan::Overwrite { head: Head { time, ..head }, amount, charged_at })
    }
}
