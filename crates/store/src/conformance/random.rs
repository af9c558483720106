//! Seeded lists of operations, played on the store and on `catraca_core` side by side.

use std::time::Duration;

use catraca_core::{Algorithm, Amendment, Ban, Booking, Charge, Mode, Quota, Stamp, State, Verdict, decide};
use fastrand::Rng;

use super::Subject;

const KEYS: [(&str, Algorithm); 6] = [
    ("a", Algorithm::FixedWindow),
    ("a", Algorithm::Gcra),
    ("a", Algorithm::SlidingLog),
    ("b", Algorithm::FixedWindow),
    ("b", Algorithm::Gcra),
    ("b", Algorithm::SlidingLog),
];

pub(super) async fn agrees_with_core(subject: &Subject, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let period = [1000, 1_000_000, 100_000_000, 86_400_000_000][seed as usize % 4];
    let scale = [1, 1, 100_000_000][seed as usize % 3];
    let [first, max] = [period, 4 * period].map(Duration::from_micros);
    let ban = Ban::new(first, 2, max, max).expect("a valid ban");
    let mut states = KEYS.map(|(_, algorithm)| State::new(algorithm));
    let mut receipts: Vec<(usize, Charge<'_>, Stamp)> = Vec::new();

    for step in 0..250 {
        let longest = [0, 0, 2, period / 8, period / 8, 3 * period][rng.usize(..6)];
        subject.clock.set(subject.clock.now() + rng.u64(..=longest));
        let now = subject.clock.now();
        let mut draw = || {
            let counter = rng.usize(..KEYS.len());
            let count = [7, 7, 7, 7, 7, 3, 12, 0][rng.usize(..8)] * scale;
            let quota = Quota::new(KEYS[counter].1, count, Duration::from_micros(period)).expect("a valid quota");
            let quota = quota.with_burst(5 * scale).unwrap_or(quota);
            let cost = [1, 1, 1, scale, 2 * scale, 4 * scale, 0, 20 * scale][rng.usize(..8)];
            let ban = (seed.is_multiple_of(5) && counter >= 3).then_some(&ban);
            (counter, Charge { cost, shadow: rng.u8(..8) == 0, ban, ..subject.charge(KEYS[counter].0, quota) })
        };
        let drawn = [draw(), draw(), draw()];
        let (counter, charge) = drawn[0];
        let place = format!("seed {seed}, step {step}");

        let (counter, charge, amendment) = match rng.u8(..32) {
            0 => (counter, charge, Amendment::Reset),
            1 => (counter, charge, Amendment::Pause(rng.u64(..period))),
            2 => (counter, charge, Amendment::Debt),
            3..=6 if !receipts.is_empty() => {
                let (counter, charge, stamp) =
                    receipts.remove(rng.usize(receipts.len().saturating_sub(4)..receipts.len()));
                (counter, charge, Amendment::Refund(stamp))
            }
            7 => {
                let booking = Booking { split: rng.bool(), within: 3 * period };
                let charge = Charge { cost: charge.cost.min(40), ..charge };
                let booked = subject.store.book(&charge, booking).await.expect("the store is available");
                assert_eq!(booked, states[counter].book(&charge, booking, now), "{place}: {booking:?} of {charge:?}");
                continue;
            }
            _ => {
                let drawn = &drawn[..[1, 1, 2, 3][rng.usize(..4)]];
                let mode = [Mode::AllOrNothing, Mode::AllOrNothing, Mode::InOrder, Mode::Peek][rng.usize(..4)];
                let charges: Vec<_> = drawn.iter().map(|(_, charge)| *charge).collect();
                let expected = decide_on(&mut states, drawn, &charges, mode, now);
                assert_eq!(subject.decide(&charges, mode).await, expected, "{place}: {mode:?} of {charges:?}");
                let charged = drawn.iter().zip(expected).filter(|(_, verdict)| verdict.charged);
                receipts.extend(charged.map(|((counter, charge), verdict)| (*counter, *charge, verdict.stamp)));
                continue;
            }
        };
        states[counter].amend(&charge, amendment, now);
        subject.amend(charge, amendment).await;
    }
}

fn decide_on(
    states: &mut [State],
    drawn: &[(usize, Charge<'_>)],
    charges: &[Charge<'_>],
    mode: Mode,
    now: u64,
) -> Vec<Verdict> {
    let named = |counter: &usize| drawn.iter().any(|(named, _)| named == counter);
    let seats: Vec<_> = drawn.iter().map(|(counter, _)| Some((0..*counter).filter(named).count())).collect();
    let mut seated: Vec<_> = (0..).zip(states).filter(|(counter, _)| named(counter)).map(|(_, state)| state).collect();
    let mut verdicts = vec![Verdict::default(); charges.len()];
    decide::<catraca_core::AnyUsage>(&mut seated, &seats, charges, mode, now, &mut verdicts);
    verdicts
}
