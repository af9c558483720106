//! The usual request with several limits: every key is known and every charge fits.

use catraca_core::{Charge, Mode, Verdict};
use smallvec::SmallVec;

use super::Inner;
use super::table::Guard;
use crate::meter::{Head, Meter, Metered};
use crate::raw::{Contents, Pin};
use crate::{Answer, fingerprint::Fingerprint};

/// What charging a locked slot will do.
enum Plan {
    Overwrite(Head, u64),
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
            table.fetch(&id);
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
                Plan::Overwrite(head, amount) => {
                    slot.replace(Contents::Inline { head: head.0, body: amount });
                    Answer::spent(head, amount, now).verdict(&charge.quota, charge.cost)
                }
                Plan::ChargeBox => self.decide_in_box(slot, charge, Mode::AllOrNothing, now),
            };
        }
        true
    }

    #[inline(always)]
    fn plan(&self, slot: &mut Guard<'_>, charge: &Charge<'_>, now: u64, growth: &mut usize) -> Option<Plan> {
        let seen = slot.snapshot();
        if let Some(entry) = slot.boxed() {
            *growth += entry.state.growth(charge, now);
            return (entry.quota == charge.quota && entry.state.admits(charge, now)).then_some(Plan::ChargeBox);
        }
        let head = Head(seen.head);
        let quota = self.quotas.get(head.quota()).filter(|quota| **quota == charge.quota)?;
        match Meter::new(quota, head.quota()).measure(head, seen.body, now, charge.cost)? {
            Metered::Fits(head, amount) => Some(Plan::Overwrite(head, amount)),
            Metered::Exceeds => None,
        }
    }
}
