//! Writes the arguments that main.lua reads.

use ahash::AHashMap;
use catraca_core::{Algorithm, Amendment, HORIZON, MAX_SPAN, Mode, SECOND, ticks};
use redis::Cmd;
use smallvec::SmallVec;

use super::request::Terms;
use super::{DIGEST, Operation, Request, SOURCE};

/// A run of requests of one charge each, with the same terms and consecutive slots.
const RUN: u8 = 0;
const SEVERAL: u8 = 1;
const REFUND: u8 = 2;
const DEBT: u8 = 3;
const PAUSE: u8 = 4;
const RESET: u8 = 5;
const BOOK: u8 = 6;
/// A run for each charge of the `SEVERAL` that follows, which is skipped if they are all admitted.
const TRIAL: u8 = 7;

/// More units than a window or a log ever holds, and still exact in a double when added to what it does hold.
const MANY_UNITS: u64 = 1 << 52;

/// One script call that runs `requests` in order, at `now` or else on Redis's clock. Unless the server is known to
/// have the script `cached`, it goes along.
pub(crate) fn command<'a>(requests: impl ExactSizeIterator<Item = &'a Request>, now: Option<u64>, cached: bool) -> Cmd {
    let mut batch = Batch {
        program: Vec::with_capacity(16 + 5 * requests.len()),
        fetched: Vec::new(),
        logs: Vec::new(),
        slots: AHashMap::with_capacity(requests.len()),
        terms: Vec::new(),
        run: None,
    };
    batch.program.extend(now.map_or(-1.0, |now| now as f64).to_le_bytes());
    batch.program.extend([0, 0]);
    requests.for_each(|request| batch.add(request));
    batch.program[8..10].copy_from_slice(&(batch.fetched.len() as u16).to_le_bytes());

    let mut command = Cmd::with_capacity(4 + batch.slots.len() + batch.terms.len(), 256 + 96 * batch.slots.len());
    if cached {
        command.arg("EVALSHA").arg(&*DIGEST);
    } else {
        command.arg("EVAL").arg(SOURCE);
    }
    command.arg(batch.slots.len()).arg(&batch.fetched).arg(&batch.logs).arg(&batch.program);
    for terms in batch.terms {
        command.arg(encode(terms));
    }
    command
}

struct Batch<'a> {
    program: Vec<u8>,
    /// The keys of windows and GCRAs.
    fetched: Vec<&'a [u8]>,
    logs: Vec<&'a [u8]>,
    /// Each key's place in its list, from 1.
    slots: AHashMap<&'a [u8], u16>,
    terms: Vec<&'a Terms>,
    /// The terms and the last slot of the run that the program ends with.
    run: Option<[u16; 2]>,
}

impl<'a> Batch<'a> {
    /// How many of the latest terms a charge may share. Looking further back would cost more than it saves.
    const SHARED_TERMS: usize = 32;

    fn add(&mut self, request: &'a Request) {
        match (request.operation, request.charges.as_slice()) {
            (Operation::Decide(..), [(key, terms)]) if request.suits_shortcuts() => {
                let [index, slot] = self.seat(key, terms);
                if self.run == Some([index, slot - 1]) {
                    self.program.truncate(self.program.len() - 2);
                    self.put([slot]);
                } else {
                    self.program.push(RUN);
                    self.put([index, slot, slot]);
                }
                self.run = Some([index, slot]);
                return;
            }
            (Operation::Decide(mode, refusals), charges) => {
                let seats: SmallVec<[_; 8]> = charges.iter().map(|(key, terms)| self.seat(key, terms)).collect();
                if request.suits_shortcuts() {
                    let count = seats.len() as u16;
                    self.program.push(TRIAL);
                    // The bytes of the runs and of the request after them.
                    self.put([count, 7 * count + 7 + 4 * count, 0]);
                    for &[index, slot] in &seats {
                        self.program.push(RUN);
                        self.put([index, slot, slot]);
                    }
                }
                let mode = match mode {
                    Mode::AllOrNothing => 0,
                    Mode::InOrder => 1,
                    Mode::Peek => 2,
                };
                self.program.push(SEVERAL);
                let flags = mode + 4 * u16::from(refusals.enforced) + 8 * u16::from(refusals.any);
                self.put([charges.len() as u16, flags, 0]);
                seats.into_iter().for_each(|seat| self.put(seat));
            }
            (Operation::Amend(Amendment::Refund(stamp)), charges) => {
                let cost = charges[0].1.cost;
                self.step(REFUND, request, &[stamp.at, stamp.epoch, cost >> 32, cost & 0xffff_ffff]);
            }
            (Operation::Amend(Amendment::Debt), _) => self.step(DEBT, request, &[0; 4]),
            (Operation::Amend(Amendment::Pause(span)), _) => self.step(PAUSE, request, &[span.min(HORIZON), 0, 0, 0]),
            (Operation::Amend(Amendment::Reset), _) => self.step(RESET, request, &[0; 4]),
            (Operation::Book(booking), _) => {
                self.step(BOOK, request, &[booking.within.min(HORIZON), booking.split.into()]);
            }
        }
        self.run = None;
    }

    fn step(&mut self, operation: u8, request: &'a Request, numbers: &[u64]) {
        let (key, terms) = &request.charges[0];
        let [index, slot] = self.seat(key, terms);
        self.program.push(operation);
        self.put([index, slot, 0]);
        self.program.extend(numbers.iter().flat_map(|number| (*number as f64).to_le_bytes()));
    }

    /// The argument that holds a charge's terms, and its key's slot.
    fn seat(&mut self, key: &'a [u8], terms: &'a Terms) -> [u16; 2] {
        let list = if terms.quota.algorithm() == Algorithm::SlidingLog { &mut self.logs } else { &mut self.fetched };
        let slot = *self.slots.entry(key).or_insert_with(|| {
            list.push(key);
            list.len() as u16
        });
        let shared = self.terms.iter().enumerate().rev().take(Self::SHARED_TERMS).find(|(_, seen)| **seen == terms);
        let index = shared.map(|(index, _)| index).unwrap_or_else(|| {
            self.terms.push(terms);
            self.terms.len() - 1
        });
        // Terms start at ARGV[2].
        [index as u16 + 2, slot]
    }

    fn put<const N: usize>(&mut self, numbers: [u16; N]) {
        self.program.extend_from_slice(numbers.map(u16::to_le_bytes).as_flattened());
    }
}

fn encode(terms: &Terms) -> Vec<u8> {
    let (quota, count) = (terms.quota, terms.quota.count());
    // GCRA's level for some units, as the ticks that it takes to drain and the remainder.
    let level = |units: u64| {
        let (level, rate) = (u128::from(units) * u128::from(quota.period_ticks()), u128::from(count.max(1)));
        [(level / rate).min((2 * MAX_SPAN).into()) as f64, (level % rate) as f64]
    };
    // The most that may be in use for the claim to fit.
    let room = match quota.algorithm() {
        _ if terms.never_fits() => [-1.0, 0.0],
        Algorithm::Gcra => level(quota.burst() - terms.claim),
        Algorithm::FixedWindow | Algorithm::SlidingLog => [(count - terms.claim) as f64, 0.0],
    };
    let ban = terms
        .ban
        .as_ref()
        .map(|ban| [ticks(ban.first()), ban.factor().into(), ticks(ban.max()), ticks(ban.forget_after())]);
    let kind = match quota.algorithm() {
        Algorithm::FixedWindow => 0,
        Algorithm::Gcra => 1,
        Algorithm::SlidingLog => 2,
    };

    // The shortcuts take the cost and the room as one number each, so a level must stay within GCRA's short form.
    let unit = if quota.algorithm() == Algorithm::Gcra { quota.period_ticks() } else { 1 };
    let [short_cost, whole_room] =
        [terms.cost, quota.burst().saturating_sub(terms.claim)].map(|units| units.saturating_mul(unit) as f64);
    let short_room = whole_room.min((MANY_UNITS - 1) as f64 - short_cost);
    let shortcut_refuses = ban.is_none() && short_room == whole_room;

    let mut bytes = Vec::with_capacity(115);
    let grain = (quota.period_ticks() / 32).max(SECOND);
    bytes.extend([kind, shortcut_refuses.into()]);
    put(&mut bytes, &[quota.period_ticks() as f64, grain as f64, count as f64, short_cost, short_room]);
    bytes.push(terms.shadow.into());
    put(&mut bytes, &[terms.cost.min(MANY_UNITS) as f64]);
    put(&mut bytes, [level(terms.cost), room].as_flattened());
    if let Some(ban) = ban {
        put(&mut bytes, &ban.map(|number| number as f64));
    }
    bytes
}

fn put(bytes: &mut Vec<u8>, doubles: &[f64]) {
    doubles.iter().for_each(|double| bytes.extend(double.to_le_bytes()));
}

#[cfg(test)]
mod tests {
    use catraca_core::{Charge, Name, Quota, Refusals};

    use super::*;
    use crate::keys::Keys;

    /// So replicas whose clocks differ cannot disagree.
    #[test]
    fn a_call_carries_no_time_of_the_replica() {
        let name = Name::limiter("test");
        let charge = Charge::new(&name, "k".into(), Quota::gcra("4/s").unwrap(), 1);
        let request = Request::new(&Keys::new("p"), Operation::Decide(Mode::InOrder, Refusals::default()), &[charge]);
        let program = [&(-1.0_f64).to_le_bytes()[..], &[1, 0, RUN, 2, 0, 1, 0, 1, 0]].concat();
        let (key, terms) = &request.charges[0];
        let mut expected = redis::cmd("EVALSHA");
        expected.arg(&*DIGEST).arg(1).arg(&key[..]).arg(program).arg(encode(terms));
        assert_eq!(command([&request].into_iter(), None, true).get_packed_command(), expected.get_packed_command());
    }
}
