use alloc::boxed::Box;

use crate::gcra::quotient;
use crate::time::{HORIZON, MAX_TIME, NEVER, ticks};
use crate::{Algorithm, Amendment, AnyUsage, Ban, Charge, Mode, Outcome, Quota, Stamp, Usage, Verdict};

/// All that a store keeps for one counter. Every charge to it has the same algorithm and period.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State<U = AnyUsage> {
    pub(crate) usage: U,
    /// Boxed, because few keys have any.
    marks: Option<Box<Marks>>,
}

/// What bookings, pauses, bans and resets leave on a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Marks {
    /// The last booking or the end of a pause. Nothing is admitted before it.
    held_until: u64,
    banned_until: u64,
    /// The length of the last ban, which the next one multiplies.
    ban_length: u64,
    ban_forgotten_at: u64,
    /// Names the last reset. Stamps with an earlier epoch refund nothing.
    epoch: u64,
    /// When those stamps would be worth nothing anyway.
    epoch_forgotten_at: u64,
}

impl Marks {
    fn forgotten_at(&self) -> u64 {
        self.held_until.max(self.ban_forgotten_at).max(self.epoch_forgotten_at)
    }
}

impl State {
    /// The state of a new key.
    #[inline]
    pub fn new(algorithm: Algorithm) -> Self {
        AnyUsage::new(algorithm).into()
    }

    /// Applies `amendment` to this counter.
    pub fn amend(&mut self, charge: &Charge<'_>, amendment: Amendment, now: u64) {
        let (quota, now) = (&charge.quota, now.min(MAX_TIME));
        match amendment {
            Amendment::Refund(stamp) if stamp.epoch >= self.epoch() => {
                self.usage.refund(quota, now, charge.cost, stamp.at);
            }
            // A count of 0 would never pay a debt off.
            Amendment::Debt if quota.count() > 0 => {
                self.spend(quota, now, charge.cost);
                self.usage.cap_debt(quota);
            }
            Amendment::Pause(span) => self.hold(now, now + span.min(HORIZON)),
            Amendment::Reset if self.rests_at(quota) > now => {
                let earlier = self.marks.as_ref().map_or(0, |marks| marks.epoch_forgotten_at);
                let epoch_forgotten_at = earlier.max(self.usage.rests_at(quota));
                let marks = Marks { epoch: now.max(self.epoch() + 1), epoch_forgotten_at, ..Marks::default() };
                *self = Self { usage: AnyUsage::new(quota.algorithm()), marks: Some(Box::new(marks)) };
            }
            Amendment::Refund(_) | Amendment::Debt | Amendment::Reset => {}
        }
    }

    /// Bytes held on the heap.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let marks = if self.marks.is_some() { size_of::<Marks>() } else { 0 };
        marks + if let AnyUsage::Log(log) = &self.usage { log.heap_bytes() } else { 0 }
    }

    /// The most that its usage grows on the heap if `charge` is spent at `now`.
    #[inline]
    pub fn growth(&self, charge: &Charge<'_>, now: u64) -> usize {
        if let AnyUsage::Log(log) = &self.usage { log.growth(&charge.quota, now, charge.cost) } else { 0 }
    }
}

impl<U> From<U> for State<U> {
    #[inline(always)]
    fn from(usage: U) -> Self {
        Self { usage, marks: None }
    }
}

impl<U: Usage> State<U> {
    /// Decides one charge: [`decide`](crate::decide) for a request with one limit.
    #[inline(always)]
    pub fn decide(&mut self, charge: &Charge<'_>, mode: Mode, now: u64) -> Verdict {
        let now = now.min(MAX_TIME);
        let mut verdict = self.judge(charge, charge.cost, mode != Mode::Peek, now);
        self.apply(charge, &mut verdict, now);
        let refused = !verdict.outcome.is_allowed();
        self.report(&charge.quota, charge.ban.is_some(), refused.then_some(charge.cost), &mut verdict, now);
        verdict
    }

    /// Whether `charge` would be allowed.
    #[inline(always)]
    pub fn admits(&self, charge: &Charge<'_>, now: u64) -> bool {
        self.judge(charge, charge.cost, false, now.min(MAX_TIME)).outcome.is_allowed()
    }

    /// The ticks until a cost of 1 passes, bans aside. 0 if it does now, or never will.
    pub fn exhausted_for(&self, quota: &Quota, now: u64) -> u64 {
        if never_fits(quota, 1) { 0 } else { self.ready_at(quota, false, now, 1) - now }
    }

    /// The usage, if it is the whole state: the key bears no booking, pause, ban or reset.
    #[inline(always)]
    pub fn plain_usage(&self) -> Option<&U> {
        self.marks.is_none().then_some(&self.usage)
    }

    /// The time from which this is the same as a new key, and a store may drop it.
    #[inline]
    pub fn rests_at(&self, quota: &Quota) -> u64 {
        self.usage.rests_at(quota).max(self.marks.as_ref().map_or(0, |marks| marks.forgotten_at()))
    }

    /// The largest cost that would pass at `now`.
    #[inline]
    pub fn remaining(&self, quota: &Quota, now: u64) -> u64 {
        if self.closed_until(true) > now { 0 } else { self.usage.remaining(quota, now) }
    }

    /// How much of the burst is used, in parts of 2^32. `None` for a key that a store must not evict: one that is
    /// exhausted, banned, paused or booked.
    #[inline]
    pub fn used_share(&self, quota: &Quota, now: u64) -> Option<u32> {
        if self.rests_at(quota) <= now {
            return Some(0);
        }
        let remaining = self.remaining(quota, now);
        (remaining > 0).then(|| quotient(u128::from(quota.burst() - remaining) << 32, quota.burst()) as u32)
    }

    /// The first step of a decision: what `cost` would meet, and what that does if `acts`.
    #[inline(always)]
    pub(crate) fn judge(&self, charge: &Charge<'_>, cost: u64, acts: bool, now: u64) -> Verdict {
        let quota = &charge.quota;
        let (outcome, exceeded) = if never_fits(quota, cost) {
            (Outcome::Never, false)
        } else if self.closed_until(charge.ban.is_some()) > now {
            let banned = charge.ban.is_some() && self.marks.as_ref().is_some_and(|marks| marks.banned_until > now);
            (if banned { Outcome::Banned } else { Outcome::Limited }, false)
        } else if self.usage.fits(quota, now, cost) {
            (Outcome::Allowed, false)
        } else {
            (Outcome::Limited, true)
        };
        let (charged, struck) = (acts && outcome.is_allowed(), acts && exceeded && charge.ban.is_some());
        Verdict { outcome, charged, struck, ..Verdict::default() }
    }

    /// The second step: spends or bans, as `verdict` says.
    #[inline(always)]
    pub(crate) fn apply(&mut self, charge: &Charge<'_>, verdict: &mut Verdict, now: u64) {
        if verdict.charged {
            verdict.stamp = self.spend(&charge.quota, now, charge.cost);
        } else if let (true, Some(ban)) = (verdict.struck, charge.ban) {
            self.marks = Some(strike(self.marks.take(), ban, now));
            verdict.outcome = Outcome::Banned;
        }
    }

    /// The last step: fills in the verdict's remaining, reset and wait. `bans` is whether the charge heeds a ban, and
    /// `retry` the cost that a refused request will come back with.
    #[inline(always)]
    pub fn report(&self, quota: &Quota, bans: bool, retry: Option<u64>, verdict: &mut Verdict, now: u64) {
        let opens = self.closed_until(bans);
        verdict.remaining = if opens > now { 0 } else { self.usage.remaining(quota, now) };
        let next = verdict.remaining + 1;
        verdict.reset = if next > quota.burst() {
            0
        } else if opens > now {
            self.ready_at(quota, bans, now, next) - now
        } else {
            self.usage.fits_at(quota, now, next) - now
        };
        verdict.wait = match retry {
            None => 0,
            Some(cost) if never_fits(quota, cost) => NEVER,
            Some(cost) if cost == next => verdict.reset,
            Some(cost) => self.ready_at(quota, bans, now, cost) - now,
        };
    }

    /// The first time from `now` on at which `cost`, which is at most the burst, is admitted.
    #[inline(always)]
    pub(crate) fn ready_at(&self, quota: &Quota, bans: bool, now: u64, cost: u64) -> u64 {
        let opens = now.max(self.closed_until(bans));
        if self.usage.fits(quota, opens, cost) { opens } else { self.usage.fits_at(quota, opens, cost) }
    }

    #[inline(always)]
    pub(crate) fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> Stamp {
        if cost == 0 {
            return Stamp::default();
        }
        self.marks.take_if(|marks| marks.forgotten_at() <= now);
        Stamp { at: self.usage.spend(quota, now, cost), epoch: self.epoch() }
    }

    /// Admits nothing before `until`, if that is later than `now`.
    pub fn hold(&mut self, now: u64, until: u64) {
        if until > now {
            let marks = self.marks.get_or_insert_default();
            marks.held_until = marks.held_until.max(until);
        }
    }

    #[inline(always)]
    fn closed_until(&self, bans: bool) -> u64 {
        self.marks.as_ref().map_or(0, |marks| marks.held_until.max(if bans { marks.banned_until } else { 0 }))
    }

    #[inline(always)]
    fn epoch(&self) -> u64 {
        self.marks.as_ref().map_or(0, |marks| marks.epoch)
    }
}

#[inline(always)]
pub(crate) fn never_fits(quota: &Quota, cost: u64) -> bool {
    cost.max(1) > quota.burst()
}

#[cold]
fn strike(marks: Option<Box<Marks>>, ban: &Ban, now: u64) -> Box<Marks> {
    let mut marks = marks.unwrap_or_default();
    // One request can name a counter twice.
    if marks.banned_until <= now {
        marks.ban_length = ban.after(if now < marks.ban_forgotten_at { marks.ban_length } else { 0 });
        marks.banned_until = now + marks.ban_length;
        marks.ban_forgotten_at = marks.banned_until + ticks(ban.forget_after());
    }
    marks
}
