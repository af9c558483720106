use catraca_core::{Algorithm, Gcra, Outcome, Quota, Stamp, State, Usage, Verdict, Window};

use crate::{meter::Head, packed::Packed};

const OUTCOMES: [Outcome; 6] =
    [Outcome::Allowed, Outcome::Limited, Outcome::Never, Outcome::Banned, Outcome::Full, Outcome::Unavailable];
const OUTCOME: u64 = 0b111;
const CHARGED: u64 = 1 << 3;
const STRUCK: u64 = 1 << 4;
const DEFERRED: u64 = 1 << 5;

/// The [`Verdict`] on one charge, with figures that may be worked out only when somebody asks.
///
/// Most callers want only a yes or a no, and the divisions for the rest cost as much as the decision. It is all
/// whole words, because copying a struct with bytes in it stalls the CPU.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    flags: u64,
    /// (remaining, wait, reset), or if deferred the usage after the decision and its time: (head, amount, now).
    figures: (u64, u64, u64),
    stamp: Stamp,
}

impl Answer {
    /// The answer for a charge that was made at `now`, and left this usage.
    #[inline(always)]
    pub(crate) fn spent(head: Head, amount: u64, now: u64) -> Self {
        Self { flags: DEFERRED | CHARGED, figures: (head.0, amount, now), stamp: Stamp { at: now, epoch: 0 } }
    }

    /// The answer for one that left this usage as it was.
    #[inline(always)]
    pub(crate) fn unspent(outcome: Outcome, head: Head, amount: u64, now: u64) -> Self {
        Self { flags: DEFERRED | outcome as u64, figures: (head.0, amount, now), stamp: Stamp::default() }
    }

    /// Whether the charge fit, and why not.
    #[inline(always)]
    pub fn outcome(&self) -> Outcome {
        OUTCOMES[(self.flags & OUTCOME) as usize]
    }

    /// Whether the outcome is `outcome`.
    #[inline(always)]
    pub fn is(&self, outcome: Outcome) -> bool {
        self.flags & OUTCOME == outcome as u64
    }

    /// The verdict's `remaining` alone. `quota` is that of the charge.
    #[inline(always)]
    pub fn remaining(&self, quota: &Quota) -> u64 {
        let (first, amount, now) = self.figures;
        match quota.algorithm() {
            _ if self.flags & DEFERRED == 0 => first,
            Algorithm::FixedWindow => Window::unpack(Head(first).time(), amount, quota).remaining(quota, now),
            _ => Gcra::unpack(Head(first).time(), amount, quota).remaining(quota, now),
        }
    }

    /// The whole verdict. `quota` and `cost` are those of the charge.
    #[inline(always)]
    pub fn verdict(&self, quota: &Quota, cost: u64) -> Verdict {
        let (remaining, wait, reset) = self.figures;
        let (charged, struck) = (self.flags & CHARGED != 0, self.flags & STRUCK != 0);
        let mut verdict =
            Verdict { outcome: self.outcome(), charged, struck, remaining, wait, reset, stamp: self.stamp };
        if self.flags & DEFERRED != 0 {
            match quota.algorithm() {
                Algorithm::FixedWindow => self.work_out::<Window>(quota, cost, &mut verdict),
                _ => self.work_out::<Gcra>(quota, cost, &mut verdict),
            }
        }
        verdict
    }

    #[inline(always)]
    fn work_out<U: Packed>(&self, quota: &Quota, cost: u64, verdict: &mut Verdict) {
        let (head, amount, now) = self.figures;
        let retry = (!self.is(Outcome::Allowed)).then_some(cost);
        State::from(U::unpack(Head(head).time(), amount, quota)).report(quota, false, retry, verdict, now);
    }
}

impl From<Verdict> for Answer {
    #[inline(always)]
    fn from(Verdict { outcome, charged, struck, remaining, wait, reset, stamp }: Verdict) -> Self {
        let flags = outcome as u64 | if charged { CHARGED } else { 0 } | if struck { STRUCK } else { 0 };
        Self { flags, figures: (remaining, wait, reset), stamp }
    }
}

#[test]
fn every_outcome_survives() {
    for verdict in OUTCOMES.map(Verdict::degraded) {
        assert_eq!(Answer::from(verdict).verdict(&Quota::gcra("1/s").unwrap(), 1), verdict);
    }
}
