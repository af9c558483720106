//! Reads the script's reply. The script only decides and writes; core works out the figures from the state it sends.

use catraca_core::{
    Algorithm, AnyUsage, BookError, Booking, Charge, Gcra, MAX_SPAN, NEVER, Outcome, Quota, Refusals, Run, Schedule,
    Stamp, State, Verdict, Window,
};
use smallvec::SmallVec;

use super::{Operation, Request};

const OUTCOMES: [Outcome; 5] = [Outcome::Allowed, Outcome::Limited, Outcome::Never, Outcome::Banned, Outcome::Full];
const CHARGED: u8 = 8;
const STRUCK: u8 = 16;
/// The first byte of a shortcut's answer. A plain value follows a refusal, and an admission is one itself.
const SHORTCUT_ADMITS: u8 = 0;
const SHORTCUT_REFUSES: u8 = 1;

/// The script's answer to one request.
#[derive(Debug)]
pub(crate) struct Answer {
    /// The time that it ran at.
    pub(crate) now: u64,
    counters: SmallVec<[Counter; 1]>,
}

/// What happened to one charge, and its counter: after a decision, or before a booking.
#[derive(Debug)]
struct Counter {
    outcome: Outcome,
    charged: bool,
    struck: bool,
    marks: Marks,
    detail: Detail,
    claim: u64,
}

#[derive(Debug, Default)]
struct Marks {
    held_until: u64,
    banned_until: u64,
    epoch: u64,
}

#[derive(Debug)]
enum Detail {
    None,
    Window(Window),
    Gcra(Gcra),
    Log { remaining: u64, reset: u64, wait: u64, at: u64 },
    Runs(Vec<Run>),
}

impl Counter {
    /// A state that gives `charge` the same answers as the counter.
    fn state(&self, charge: &Charge<'_>, now: u64) -> Option<State> {
        let mut state = State::from(match self.detail {
            Detail::Window(window) => AnyUsage::Window(window),
            Detail::Gcra(gcra) => AnyUsage::Gcra(gcra),
            Detail::None | Detail::Log { .. } | Detail::Runs(_) => return None,
        });
        state.hold(now, self.marks.held_until.max(charge.ban.map_or(0, |_| self.marks.banned_until)));
        Some(state)
    }
}

impl Answer {
    /// Writes the verdicts of a decision.
    pub(crate) fn verdicts(&self, charges: &[Charge<'_>], earlier: Refusals, verdicts: &mut [Verdict]) {
        for (verdict, &Counter { outcome, charged, struck, .. }) in verdicts.iter_mut().zip(&self.counters) {
            *verdict = Verdict { outcome, charged, struck, ..Verdict::default() };
        }
        let (now, refusals) = (self.now, earlier.and(charges, verdicts));
        for ((verdict, counter), charge) in verdicts.iter_mut().zip(&self.counters).zip(charges) {
            if let Some(state) = counter.state(charge, now) {
                state.report(&charge.quota, false, refusals.stop(charge).then_some(counter.claim), verdict, now);
            }
            let at = match counter.detail {
                Detail::Window(window) => now.max(window.end.saturating_sub(charge.quota.period_ticks())),
                Detail::Gcra(Gcra { at, .. }) => at,
                Detail::Log { remaining, reset, wait, at } => {
                    *verdict = Verdict { remaining, reset, wait, ..*verdict };
                    at
                }
                Detail::None | Detail::Runs(_) => now,
            };
            if verdict.charged && charge.cost > 0 {
                verdict.stamp = Stamp { at, epoch: counter.marks.epoch };
            } else if verdict.outcome == Outcome::Full {
                *verdict = Verdict::degraded(Outcome::Full);
            }
        }
    }

    /// Ticks until the next pause or ban on any of its counters ends.
    pub(crate) fn next_opening(&self) -> u64 {
        let ends = self.counters.iter().flat_map(|counter| [counter.marks.held_until, counter.marks.banned_until]);
        ends.filter(|end| *end > self.now).min().map_or(NEVER, |end| end - self.now)
    }

    /// Whether a log had no room for another hit.
    pub(crate) fn found_full_log(&self) -> bool {
        self.counters.iter().any(|counter| counter.outcome == Outcome::Full)
    }

    /// The result of a booking.
    pub(crate) fn schedule(mut self, charge: &Charge<'_>, booking: Booking) -> Result<Schedule, BookError> {
        let counter = self.counters.pop().ok_or(BookError::Unavailable)?;
        match (counter.state(charge, self.now), counter.detail) {
            (Some(mut before), _) => {
                let schedule = before.book(charge, booking, self.now)?;
                // The script gives up on fewer runs than core does.
                if counter.charged { Ok(schedule) } else { Err(BookError::TooManyRuns) }
            }
            (None, Detail::Runs(runs)) if counter.charged => Ok(Schedule { now: self.now, runs }),
            (None, _) if counter.outcome == Outcome::Full => Err(BookError::TooManyRuns),
            (None, _) => Err(BookError::PastHorizon),
        }
    }
}

/// The reply to a batch, from which each request's answer is taken in turn. Anything malformed gives `None`.
pub(crate) struct Reply<'a> {
    now: u64,
    rest: &'a [u8],
}

impl<'a> Reply<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Option<Self> {
        let mut reply = Self { now: 0, rest: bytes };
        [reply.now] = reply.numbers()?;
        Some(reply)
    }

    pub(crate) fn answer(&mut self, request: &Request) -> Option<Answer> {
        let mut counters = SmallVec::with_capacity(request.charges.len());
        for (_, terms) in &request.charges {
            let first = *self.rest.split_off_first()?;
            let flags = if first == SHORTCUT_ADMITS { CHARGED } else { first };
            let (marks, detail) = match (request.operation, terms.quota.algorithm()) {
                _ if first == SHORTCUT_ADMITS => (Marks::default(), self.plain_usage(&terms.quota)?),
                (Operation::Decide(..), Algorithm::Gcra) if first == SHORTCUT_REFUSES => {
                    (self.marks()?, self.plain_usage(&terms.quota)?)
                }
                (Operation::Amend(_), _) => (Marks::default(), Detail::None),
                (Operation::Book(_), Algorithm::SlidingLog) => (Marks::default(), self.runs()?),
                _ => (self.marks()?, self.usage(&terms.quota)?),
            };
            let outcome = *OUTCOMES.get(usize::from(flags % CHARGED))?;
            let (charged, struck) = (flags & CHARGED != 0, flags & STRUCK != 0);
            counters.push(Counter { outcome, charged, struck, marks, detail, claim: terms.claim });
        }
        Some(Answer { now: self.now, counters })
    }

    fn marks(&mut self) -> Option<Marks> {
        if *self.rest.split_off_first()? == 0 {
            return Some(Marks::default());
        }
        let [held_until, banned_until, _, _, epoch, _] = self.numbers()?;
        Some(Marks { held_until, banned_until, epoch })
    }

    /// A value that somebody else wrote must not take core outside the range of its arithmetic.
    fn usage(&mut self, quota: &Quota) -> Option<Detail> {
        match quota.algorithm() {
            Algorithm::FixedWindow => {
                let [end, used, rate] = self.numbers()?;
                let most = rate.saturating_mul(MAX_SPAN / quota.period_ticks());
                (used <= most).then_some(Detail::Window(Window { end, used, rate }))
            }
            Algorithm::Gcra => {
                let [at, ticks, part, rate, peak] = self.numbers()?;
                let level = u128::from(ticks) * u128::from(rate) + u128::from(part);
                (part < rate.max(1)).then_some(Detail::Gcra(Gcra { at, level, rate, peak }))
            }
            Algorithm::SlidingLog => {
                let [remaining, reset, wait, at] = self.numbers()?;
                Some(Detail::Log { remaining, reset, wait, at })
            }
        }
    }

    /// A usage as it is stored. Of a log, whose hits then all cost 1 and still count, only the start of the header.
    fn plain_usage(&mut self, quota: &Quota) -> Option<Detail> {
        match quota.algorithm() {
            Algorithm::FixedWindow => self.usage(quota),
            Algorithm::Gcra => {
                let [at, level, rate] = self.numbers()?;
                (rate > 0).then_some(Detail::Gcra(Gcra { at, level: level.into(), rate, peak: rate }))
            }
            Algorithm::SlidingLog => {
                let (at, hits, oldest, first) =
                    (self.integer(7)?, self.integer(3)?, self.integer(7)?, self.integer(3)?);
                let reset = (oldest + quota.period_ticks()).checked_sub(self.now)?;
                Some(Detail::Log { remaining: (quota.count() + first).checked_sub(hits)?, reset, wait: 0, at })
            }
        }
    }

    fn integer(&mut self, bytes: usize) -> Option<u64> {
        Some(self.rest.split_off(..bytes)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    fn runs(&mut self) -> Option<Detail> {
        let [runs] = self.numbers()?;
        let runs = (0..runs).map(|_| self.numbers().map(|[start, count]| Run { start, count }));
        runs.collect::<Option<_>>().map(Detail::Runs)
    }

    /// Whole numbers below 2^53, or -1 for [`NEVER`].
    fn numbers<const N: usize>(&mut self) -> Option<[u64; N]> {
        let mut numbers = [0; N];
        for number in &mut numbers {
            let (bytes, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            *number = match f64::from_le_bytes(*bytes) {
                -1.0 => NEVER,
                value @ 0.0..9.007e15 => value as u64,
                _ => return None,
            };
        }
        Some(numbers)
    }
}
