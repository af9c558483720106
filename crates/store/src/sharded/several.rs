//! The usual request with several limits: every key is known and every charge fits.

use catraca_core::{Charge, Mode, Verdict};
use smallvec::SmallVec;

use super::Inner;
use super::table::{Bucket, Guard, Table};
use crate::meter::{Head, Meter, Metered};
use crate::raw::Pin;
use crate::{Answer, fingerprint::Fingerprint};

/// A counter whose bucket is on its way into the cache.
type Fetched<'a> = Option<(Fingerprint, Table<'a>, &'a Bucket)>;

/// A locked slot that has room, with the head and the amount to write unless it has a box.
type Claimed<'a> = Option<(Guard<'a>, Option<(Head, u64)>)>;

impl Inner {
    /// Charges all of them, or none and returns false: then a transaction must decide. Whatever the mode of
    /// charging, and shadow or not, charges that all fit are all spent.
    pub(super) fn charge_all(&self, charges: &[Charge<'_>], verdicts: &mut [Verdict]) -> bool {
        let pin = Pin::new();
        // With a length that the compiler knows, the lists cost next to nothing.
        match charges.len() {
            2 => self.charge_with(&mut [None; 2], &mut [None, None], charges, verdicts, &pin),
            3 => self.charge_with(&mut [None; 3], &mut [None, None, None], charges, verdicts, &pin),
            count => {
                let mut claimed: SmallVec<[_; 8]> = (0..count).map(|_| None).collect();
                self.charge_with(&mut SmallVec::<[_; 8]>::from_elem(None, count), &mut claimed, charges, verdicts, &pin)
            }
        }
    }

    #[inline(always)]
    fn charge_with<'a>(
        &'a self,
        fetched: &mut [Fetched<'a>],
        claimed: &mut [Claimed<'a>],
        charges: &[Charge<'_>],
        verdicts: &mut [Verdict],
        pin: &'a Pin,
    ) -> bool {
        for (fetched, charge) in fetched.iter_mut().zip(charges) {
            let id = self.fingerprinter.of(charge);
            let Some(table) = self.table(&id, pin) else { return false };
            *fetched = Some((id, table, table.fetch(&id)));
        }
        let (now, mut growth) = (self.now_after_sweeping(), 0);
        for ((claimed, fetched), charge) in claimed.iter_mut().zip(fetched).zip(charges) {
            *claimed = self.claim(*fetched, charge, now, &mut growth);
            if claimed.is_none() {
                return false;
            }
        }
        if !self.budget.has_room(growth) {
            return false;
        }
        for ((claimed, charge), verdict) in claimed.iter_mut().zip(charges).zip(verdicts) {
            *verdict = match claimed.as_mut().expect("each has been claimed") {
                (slot, Some((head, amount))) => {
                    slot.overwrite(head.0, *amount);
                    Answer::spent(*head, *amount, now).verdict(&charge.quota, charge.cost)
                }
                (slot, None) => self.decide_in_box(slot, charge, Mode::AllOrNothing, now),
            };
        }
        true
    }

    #[inline(always)]
    fn claim<'a>(&self, fetched: Fetched<'a>, charge: &Charge<'_>, now: u64, growth: &mut usize) -> Claimed<'a> {
        let (id, table, home) = fetched?;
        let (slot, seen) = table.glance(home, &id)?;
        // A counter that is named twice fails here, being locked already.
        let mut slot = slot.lock_unchanged(&seen)?;
        if seen.is_boxed() {
            return box_has_room(&mut slot, charge, now, growth).then_some((slot, None));
        }
        let head = Head(seen.head);
        let quota = self.quotas.get(head.quota()).filter(|quota| **quota == charge.quota)?;
        match Meter::new(quota, head.quota()).measure(head, seen.body, now, charge.cost)? {
            Metered::Fits(head, amount) => Some((slot, Some((head, amount)))),
            Metered::Exceeds => None,
        }
    }
}

#[inline(always)]
fn box_has_room(slot: &mut Guard<'_>, charge: &Charge<'_>, now: u64, growth: &mut usize) -> bool {
    slot.boxed().is_some_and(|entry| {
        *growth += entry.state.growth(charge, now);
        entry.quota == charge.quota && entry.state.admits(charge, now)
    })
}
