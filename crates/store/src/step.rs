//! What both in-process stores do once they hold a request's counters.

use std::borrow::{Borrow, BorrowMut};

use catraca_core::{Amendment, BookError, Booking, Charge, Mode, Quota, Schedule, State, Verdict};
use smallvec::SmallVec;

use crate::Unavailable;
use crate::{fingerprint::Fingerprint, sweep::GRACE};

/// A list with an item per charge. It allocates only for a request with more limits than this.
pub(crate) type PerCharge<T> = SmallVec<[T; 8]>;

/// A counter as a store keeps it.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) state: State,
    /// The quota of the last write, which expiry and eviction judge by.
    pub(crate) quota: Quota,
}

impl Entry {
    /// More than a key grows by when it first needs the heap, for a ban, a pause or a booking.
    pub(crate) const MARKED_BYTES: usize = 256;

    pub(crate) fn new(quota: Quota) -> Self {
        Self { state: State::new(quota.algorithm()), quota }
    }

    pub(crate) fn rests_at(&self) -> u64 {
        self.state.rests_at(&self.quota)
    }

    /// A cheap bound on what `charge` adds to the heap. [`Step::growth`] is closer.
    #[inline]
    pub(crate) fn most_growth(&self, charge: &Charge<'_>, now: u64) -> usize {
        self.state.growth(charge, now) + Self::MARKED_BYTES
    }

    pub(crate) fn is_stale(&self, now: u64) -> bool {
        self.rests_at() + GRACE <= now
    }

    /// See [`State::used_share`].
    #[inline]
    pub(crate) fn used_share(&self, now: u64) -> Option<u32> {
        self.state.used_share(&self.quota, now)
    }
}

/// An [`Entry`] that a store has locked or taken out for a step.
pub(crate) struct Held<'a>(pub(crate) &'a mut Entry);

impl Borrow<State> for Held<'_> {
    #[inline]
    fn borrow(&self) -> &State {
        &self.0.state
    }
}

impl BorrowMut<State> for Held<'_> {
    #[inline]
    fn borrow_mut(&mut self) -> &mut State {
        &mut self.0.state
    }
}

/// One call on a store, with the place for its answer. An amendment or a booking has one charge.
pub(crate) enum Step<'a> {
    Decide(Mode, &'a mut [Verdict]),
    Amend(Amendment, &'a mut bool),
    Book(Booking, &'a mut Result<Schedule, BookError>),
}

impl Step<'_> {
    pub(crate) fn amend(amendment: Amendment, run: impl FnOnce(Step<'_>)) -> Result<(), Unavailable> {
        let mut done = false;
        run(Step::Amend(amendment, &mut done));
        if done { Ok(()) } else { Err(Unavailable::new("it is at its memory cap, and no key may be evicted")) }
    }

    pub(crate) fn book(booking: Booking, run: impl FnOnce(Step<'_>)) -> Result<Schedule, BookError> {
        let mut answer = Err(BookError::Unavailable);
        run(Step::Book(booking, &mut answer));
        answer
    }

    /// Whether it can make a counter where there is none.
    pub(crate) fn creates(&self) -> bool {
        !matches!(self, Self::Decide(Mode::Peek, _) | Self::Amend(Amendment::Refund(_) | Amendment::Reset, _))
    }

    /// The most heap that it adds to `entry`.
    pub(crate) fn growth(&self, entry: &Entry, charge: &Charge<'_>, now: u64) -> usize {
        let marks = match self {
            _ if !self.creates() => return 0,
            Self::Decide(..) if entry.state.admits(charge, now) => entry.quota != charge.quota,
            Self::Decide(..) if charge.ban.is_none() => return 0,
            _ => true,
        };
        entry.state.growth(charge, now)
            + if marks && entry.state.plain_usage().is_some() { Entry::MARKED_BYTES } else { 0 }
    }

    /// Runs the step. `seats` is as for [`catraca_core::decide`].
    #[inline]
    pub(crate) fn run(&mut self, held: &mut [Held<'_>], seats: &[Option<usize>], charges: &[Charge<'_>], now: u64) {
        match (self, seats.first().copied().flatten().map(|seat| &mut *held[seat].0)) {
            (Self::Decide(mode, verdicts), _) => {
                catraca_core::decide(held, seats, charges, *mode, now, verdicts);
                for ((seat, charge), verdict) in seats.iter().zip(charges).zip(&**verdicts) {
                    if let (Some(seat), true) = (seat, wrote(charge, verdict)) {
                        held[*seat].0.quota = charge.quota;
                    }
                }
            }
            (Self::Amend(amendment, done), Some(entry)) => {
                entry.state.amend(&charges[0], *amendment, now);
                if *amendment == Amendment::Debt && charges[0].quota.count() > 0 {
                    entry.quota = charges[0].quota;
                }
                **done = true;
            }
            (Self::Book(booking, answer), Some(entry)) => {
                **answer = entry.state.book(&charges[0], *booking, now);
                if answer.is_ok() {
                    entry.quota = charges[0].quota;
                }
            }
            (_, None) => {}
        }
    }
}

#[inline(always)]
pub(crate) fn wrote(charge: &Charge<'_>, verdict: &Verdict) -> bool {
    verdict.charged && charge.cost > 0 || verdict.struck
}

/// A request's distinct counters, and which of them each charge names.
pub(crate) struct Seating {
    /// Each with the index of the first charge that names it. Sorted, which is the order to lock them in.
    pub(crate) counters: PerCharge<(Fingerprint, usize)>,
    pub(crate) seats: PerCharge<Option<usize>>,
}

impl Seating {
    #[inline]
    pub(crate) fn new(ids: impl Iterator<Item = Fingerprint>) -> Self {
        let mut counters: PerCharge<(Fingerprint, usize)> = ids.zip(0..).collect();
        let mut seats: PerCharge<Option<usize>> = SmallVec::from_elem(None, counters.len());
        counters.sort_unstable();
        let mut seat = 0;
        for index in 0..counters.len() {
            seat += usize::from(index > 0 && counters[index].0 != counters[index - 1].0);
            seats[counters[index].1] = Some(seat);
        }
        counters.dedup_by(|later, first| later.0 == first.0);
        Self { counters, seats }
    }

    /// Calls `attempt` until it succeeds. When it names a seat that lacks room, `make_room` is called with no lock
    /// held, and if that fails the counter is left out.
    #[inline]
    pub(crate) fn run_making_room<Room>(
        mut self,
        mut attempt: impl FnMut(&Self) -> Result<(), (usize, Room)>,
        mut make_room: impl FnMut(&Fingerprint, Room) -> bool,
    ) {
        // Other threads can take the room that this one made, but not for ever.
        let mut patience = 64 * self.counters.len();
        while let Err((seat, room)) = attempt(&self) {
            patience = patience.saturating_sub(1);
            if patience == 0 || !make_room(&self.counters[seat].0, room) {
                self.turn_away(seat);
            }
        }
    }

    /// Later counters move up by one.
    fn turn_away(&mut self, seat: usize) {
        self.counters.remove(seat);
        for other in &mut self.seats {
            *other = other.filter(|other| *other != seat).map(|other| other - usize::from(other > seat));
        }
    }
}
