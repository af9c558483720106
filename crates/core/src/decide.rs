use core::borrow::BorrowMut;

use smallvec::{SmallVec, smallvec};

use crate::time::MAX_TIME;
use crate::{Charge, Mode, Outcome, State, Usage, Verdict};

/// Decides all of a request's charges in one step, and writes one verdict for each.
///
/// `seats[i]` is the index in `states` of the counter that `charges[i]` names, or `None` if the store has no room
/// for it. Each state is some charge's. Charges that name one counter share its seat, and their costs add up.
///
/// # Panics
///
/// If a seat is out of range, or `seats` or `verdicts` is shorter than `charges`.
#[inline]
pub fn decide<U: Usage>(
    states: &mut [impl BorrowMut<State<U>>],
    seats: &[Option<usize>],
    charges: &[Charge<'_>],
    mode: Mode,
    now: u64,
    verdicts: &mut [Verdict],
) {
    let now = now.min(MAX_TIME);
    let mut claims = Claims::new(states.len(), charges.len());
    let mut refusals = Refusals::default();

    for (index, charge) in charges.iter().enumerate() {
        let reached = mode != Mode::InOrder || !refusals.stop(charge);
        verdicts[index] = seats[index].map_or(Verdict::degraded(Outcome::Full), |seat| {
            let cost = claims.add(seat, charge.cost);
            states[seat].borrow().judge(charge, cost, reached && mode != Mode::Peek, now)
        });
        if !verdicts[index].outcome.is_allowed() {
            refusals.add(charge);
        }
    }

    for (index, charge) in charges.iter().enumerate() {
        let Some(seat) = seats[index] else { continue };
        verdicts[index].charged &= mode == Mode::InOrder || !refusals.stop(charge);
        states[seat].borrow_mut().apply(charge, &mut verdicts[index], now);
    }

    claims.0.fill(0);
    for (index, charge) in charges.iter().enumerate() {
        let Some(seat) = seats[index] else { continue };
        let retry = refusals.stop(charge).then_some(claims.add(seat, charge.cost));
        states[seat].borrow().report(&charge.quota, charge.ban.is_some(), retry, &mut verdicts[index], now);
    }
}

/// Who has refused so far. An enforcing charge heeds only its own kind; a shadow heeds everybody.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Refusals {
    /// A charge that enforces has refused.
    pub enforced: bool,
    /// Some charge has refused, if only a shadow.
    pub any: bool,
}

impl Refusals {
    #[inline]
    fn add(&mut self, charge: &Charge<'_>) {
        self.enforced |= !charge.shadow;
        self.any = true;
    }

    /// These, and the refusals among `verdicts`.
    #[must_use]
    pub fn and(mut self, charges: &[Charge<'_>], verdicts: &[Verdict]) -> Self {
        let refused = charges.iter().zip(verdicts).filter(|(_, verdict)| !verdict.outcome.is_allowed());
        refused.for_each(|(charge, _)| self.add(charge));
        self
    }

    /// Whether they keep `charge` from being spent.
    #[inline]
    pub fn stop(&self, charge: &Charge<'_>) -> bool {
        if charge.shadow { self.any } else { self.enforced }
    }
}

/// The cost that a request has put on each counter so far. Empty when no two charges share one.
struct Claims(SmallVec<[u64; 8]>);

impl Claims {
    #[inline]
    fn new(counters: usize, charges: usize) -> Self {
        Self(if counters < charges { smallvec![0; counters] } else { SmallVec::new() })
    }

    #[inline]
    fn add(&mut self, seat: usize, cost: u64) -> u64 {
        self.0.get_mut(seat).map_or(cost, |claimed| {
            *claimed = claimed.saturating_add(cost);
            *claimed
        })
    }
}
