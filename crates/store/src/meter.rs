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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use catraca_core::{Gcra, HORIZON, MAX_TIME, Window};
    use fastrand::Rng;

    use super::*;
    use crate::packed::Packed;

    /// A number of any magnitude from 1 to `most`.
    fn up_to(rng: &mut Rng, most: u64) -> u64 {
        (rng.u64(1..=most) >> rng.u32(..=most.ilog2())).max(1)
    }

    fn by_the_algorithm<U: Packed>(quota: &Quota, head: Head, amount: u64, now: u64, cost: u64) -> Option<Metered> {
        let mut usage = U::unpack(head.time(), amount, quota);
        if !usage.fits(quota, now, cost) {
            return Some(Metered::Exceeds);
        }
        assert_eq!(usage.spend(quota, now, cost), now);
        usage.pack(quota).map(|(time, amount)| Metered::Fits(Head::new(head.quota(), time), amount))
    }

    #[test]
    fn it_agrees_with_the_algorithms_wherever_it_answers() {
        let (mut rng, mut seen) = (Rng::with_seed(1), [0; 3]);
        for _ in 0..300_000 {
            let algorithm = if rng.bool() { Algorithm::FixedWindow } else { Algorithm::Gcra };
            let period = up_to(&mut rng, HORIZON).max(1000);
            let quota =
                Quota::new(algorithm, up_to(&mut rng, Quota::MAX_COUNT), Duration::from_micros(period)).unwrap();
            let quota = quota.with_burst(up_to(&mut rng, 1 << 59)).unwrap_or(quota);
            let (number, now) = (rng.usize(..Head::QUOTAS), rng.u64(2 * HORIZON..=MAX_TIME));
            let meter = Meter::new(&quota, number);

            // Times and amounts at, next to and far from each edge.
            let mut near = |edge: u64| match rng.u8(..4) {
                0 => edge.saturating_add_signed(rng.i64(-1..=1)),
                1 => edge.saturating_add(up_to(&mut rng, edge.max(1))),
                _ => up_to(&mut rng, edge.max(1)),
            };
            let (cost, ago) = (near(quota.burst()), near(meter.span.min(HORIZON)));
            let time = if algorithm == Algorithm::Gcra { now - ago } else { now + period - ago };
            let room = quota.burst().saturating_sub(cost).saturating_mul(meter.unit);
            let amount = near(room.saturating_add(ago.saturating_mul(meter.drain_per_tick)));
            let amount = if algorithm == Algorithm::Gcra { amount } else { amount.min(1 << 60) };
            let head = Head::new(number, time);

            let metered = meter.measure(head, amount, now, cost);
            let expected = || match algorithm {
                Algorithm::Gcra => by_the_algorithm::<Gcra>(&quota, head, amount, now, cost),
                _ => by_the_algorithm::<Window>(&quota, head, amount, now, cost),
            };
            assert!(metered.is_none() || metered == expected(), "{quota:?} {head:?} {amount} {now} {cost}");
            seen[metered.map_or(0, |metered| 1 + usize::from(metered == Metered::Exceeds))] += 1;

            let other = Head::new((number + up_to(&mut rng, 511) as usize) % Head::QUOTAS, rng.u64(..1 << 53));
            let (boxed, later) = (Head(head.0 | 1 << 63), Head::new(number, now + period + 1));
            assert!([other, boxed, later].iter().all(|head| meter.measure(*head, amount, now, cost).is_none()));
            assert_eq!(meter.measure(head, amount, now, 0), None);
        }
        assert!(seen.iter().all(|&cases| cases > 20_000), "{seen:?}");
    }

    #[test]
    fn it_takes_the_everyday_case_of_any_burst() {
        let wide = Quota::gcra("864000/day").unwrap().with_burst(1_000_000_000).unwrap();
        for quota in [Quota::gcra("1/s").unwrap(), wide] {
            let fits = Metered::Fits(Head::new(3, 12), quota.period_ticks());
            assert_eq!(Meter::new(&quota, 3).measure(Head::new(3, 10), 1, 12, 1), Some(fits));
        }
    }
}
