//! The everyday step of a window or of GCRA, as one subtraction and one comparison.
//!
//! Within one window, and for GCRA under one quota, a usage is an amount that drains at a steady rate, which for a
//! window is 0. With its constants worked out ahead that takes a third of the instructions of the whole algorithm, and
//! a CPU overlaps the cache misses of two decisions only if few instructions lie between them. Any other case is left
//! to `catraca_core`, and a property test holds the two equal.

use catraca_core::{Algorithm, Quota};

/// A head's time takes 53 of these bits. With one to spare, the heads of two quotas are always 2^53 or more apart.
const TIME_BITS: u32 = 54;

/// A slot's first word of data: a time, and the store's number for the quota that it was written under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head(pub(crate) u64);

impl Head {
    /// How many quotas a head tells apart. Its top bit is the slot's own.
    pub(crate) const QUOTAS: usize = 1 << (63 - TIME_BITS);

    #[inline(always)]
    pub(crate) fn new(quota: usize, time: u64) -> Self {
        Self((quota as u64) << TIME_BITS | time)
    }

    #[inline(always)]
    pub(crate) fn quota(self) -> usize {
        (self.0 >> TIME_BITS) as usize % Self::QUOTAS
    }

    #[inline(always)]
    pub(crate) fn time(self) -> u64 {
        self.0 % (1 << TIME_BITS)
    }
}

/// One quota's constants. The default takes no case at all.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Meter {
    /// The time plus this, less a head of this quota, is the ticks since the last charge or the window's start.
    origin: u64,
    /// From so many ticks on, the window has ended or the arithmetic could overflow.
    span: u64,
    drain_per_tick: u64,
    /// All ones if a charge moves the head to its own time.
    moves_head: u64,
    /// The amount of a cost of 1.
    unit: u64,
    /// The most at which a cost of 1 fits.
    room: u64,
    /// The burst is more than an amount can hold, so `room` is less than the true one.
    is_clipped: bool,
}

/// What a cost meets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metered {
    /// With the head and the amount once it is spent.
    Fits(Head, u64),
    Exceeds,
}

impl Meter {
    /// `number` is the store's for `quota`.
    #[inline(always)]
    pub(crate) fn new(quota: &Quota, number: usize) -> Self {
        let (count, period) = (quota.count(), quota.period_ticks());
        let (lead, span, drain_per_tick, moves_head, unit) = match quota.algorithm() {
            Algorithm::FixedWindow => (period, period, 0, 0, 1),
            Algorithm::Gcra => (0, 1 << count.leading_zeros().min(TIME_BITS - 1), count, u64::MAX, period),
            Algorithm::SlidingLog => return Self::default(),
        };
        let Some(room) = quota.burst().saturating_mul(unit).checked_sub(unit) else { return Self::default() };
        let is_clipped = quota.burst().checked_mul(unit).is_none();
        Self { origin: Head::new(number, lead).0, span, drain_per_tick, moves_head, unit, room, is_clipped }
    }

    /// `None` unless the usage is a plain one of this quota, `now` is within its span, and `cost` is from 1 to the burst.
    #[inline(always)]
    pub(crate) fn measure(&self, head: Head, amount: u64, now: u64, cost: u64) -> Option<Metered> {
        let beyond_one = cost.checked_sub(1)?.checked_mul(self.unit)?;
        let room = self.room.checked_sub(beyond_one)?;
        // A box, another quota and a time that has stepped back all make this huge.
        let elapsed = (now + self.origin).wrapping_sub(head.0);
        if elapsed >= self.span {
            std::hint::cold_path();
            return None;
        }
        let left = amount.saturating_sub(elapsed * self.drain_per_tick);
        if left <= room {
            return Some(Metered::Fits(Head(head.0 + (elapsed & self.moves_head)), left + beyond_one + self.unit));
        }
        (!self.is_clipped).then_some(Metered::Exceeds)
    }
}
