//! The usual request with several limits: every key is known and every charge fits.

use catraca_core::{Charge, Mode, Verdict};
use smallvec::SmallVec;

use super::Inner;
use super::table::{Bucket, Guard, Table};
use crate::meter::{Head, Meter, Metered};
use crate::raw::Pin;
use crate::{Answer, fingerprint::Fingerprint};

/// A counter whose bucket is on its way into the cache.
type Fetched<'a> = (Fingerprint, Table<'a>, &'a Bucket);

/// A locked slot that has room, with the head and the amount to write unless it has a box.
type Claimed<'a> = (Guard<'a>, Option<(Head, u64)>);

impl Inner {
    /// Charges all of them, or none and returns `None`: then a transaction must decide. Whatever the mode of
    /// charging, and shadow or not, charges that all fit are all spent.
    #[inline(always)]
    pub(super) fn charge_several(&self, charges: &[Charge<'_>], verdicts: &mut [Verdict]) -> Option<()> {
        let now = match charges {
            [first, second] => self.charge_both(first, second, verdicts),
            _ => self.charge_all(charges, verdicts),
        };
        now.map(|now| self.sweep_if_due(now))
    }

    /// Gives the time of the charges.
    #[inline(never)]
    fn charge_all(&self, charges: &[Charge<'_>], verdicts: &mut [Verdict]) -> Option<u64> {
        let pin = Pin::new();
        let (mut fetched, mut claimed) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 8]>::new());
        for charge in charges {
            fetched.push(self.fetch(charge, &pin)?);
        }
        let (now, mut growth) = (self.clock.now(), 0);
        for (fetched, charge) in fetched.iter().zip(charges) {
            claimed.push(self.claim(*fetched, charge, now, &mut growth)?);
        }
        self.budget.has_room(growth).then_some(())?;
        for ((claimed, charge), verdict) in claimed.iter_mut().zip(charges).zip(verdicts) {
            *verdict = self.spend(claimed, charge, now);
        }
        Some(now)
    }

    /// The same for the most common number, in a quarter less time for having no lists.
    #[inline(never)]
    fn charge_both(&self, first: &Charge<'_>, second: &Charge<'_>, verdicts: &mut [Verdict]) -> Option<u64> {
        let pin = Pin::new();
        let fetched = (self.fetch(first, &pin)?, self.fetch(second, &pin)?);
        let (now, mut growth) = (self.clock.now(), 0);
        let mut claimed =
            (self.claim(fetched.0, first, now, &mut growth)?, self.claim(fetched.1, second, now, &mut growth)?);
        self.budget.has_room(growth).then_some(())?;
        verdicts[0] = self.spend(&mut claimed.0, first, now);
        verdicts[1] = self.spend(&mut claimed.1, second, now);
        Some(now)
    }

    #[inline(always)]
    fn fetch<'a>(&'a self, charge: &Charge<'_>, pin: &'a Pin) -> Option<Fetched<'a>> {
        let id = self.fingerprinter.of(charge);
        let table = self.table(&id, pin)?;
        Some((id, table, table.fetch(&id)))
    }

    #[inline(always)]
    fn claim<'a>(
        &self,
        (id, table, home): Fetched<'a>,
        charge: &Charge<'_>,
        now: u64,
        growth: &mut usize,
    ) -> Option<Claimed<'a>> {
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

    #[inline(always)]
    fn spend(&self, (slot, usage): &mut Claimed<'_>, charge: &Charge<'_>, now: u64) -> Verdict {
        let Some((head, amount)) = *usage else { return self.decide_in_box(slot, charge, Mode::AllOrNothing, now) };
        slot.overwrite(head.0, amount);
        Answer::spent(head, amount, now).verdict(&charge.quota, charge.cost)
    }
}

#[inline(always)]
fn box_has_room(slot: &mut Guard<'_>, charge: &Charge<'_>, now: u64, growth: &mut usize) -> bool {
    slot.boxed().is_some_and(|entry| {
        *growth += entry.state.growth(charge, now);
        entry.quota == charge.quota && entry.state.admits(charge, now)
    })
}
