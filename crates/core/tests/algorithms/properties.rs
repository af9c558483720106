use std::time::Duration;

use catraca_core::{
    Algorithm, Amendment, BookError, Booking, HORIZON, MAX_SPAN, MAX_TIME, Mode, NEVER, Outcome, Quota, State, Verdict,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{ALGORITHMS, charge, model::Model};

const START: u64 = 1_700_000_000_123_456;

/// A gap in 64ths of the period plus a few ticks, and a cost in 8ths of the burst plus a few units.
type Request = ((u64, u64), (u64, u64));

fn quotas() -> impl Strategy<Value = Quota> {
    let counts = prop_oneof![4 => 0..12_u64, 1 => 1..=Quota::MAX_COUNT, 1 => Just(600_000)];
    let periods = prop_oneof![Just(1000), Just(1_000_000), 1000..100_000_000_u64, 1000..=HORIZON];
    let bursts = prop_oneof![Just(0), 1..20_u64, 1..1_u64 << 56];
    (prop::sample::select(&ALGORITHMS[..]), counts, periods, bursts).prop_map(|(algorithm, count, period, burst)| {
        let quota = Quota::new(algorithm, count, Duration::from_micros(period)).unwrap();
        quota.with_burst(burst).unwrap_or(quota)
    })
}

fn requests() -> impl Strategy<Value = Vec<Request>> {
    let gaps = (prop_oneof![5 => Just(0), 4 => 0..16_u64, 1 => Just(64), 1 => 0..130_u64], 0..3_u64);
    let costs = prop_oneof![3 => Just((0, 1)), 2 => (0..9_u64, 1..3_u64)];
    prop::collection::vec((gaps, costs), 1..60)
}

/// (time, cost) of each request.
fn play(quota: Quota, requests: &[Request]) -> impl Iterator<Item = (u64, u64)> {
    requests.iter().scan(START, move |now, ((gap, ticks), (eighths, units))| {
        *now += quota.period_ticks() * gap / 64 + ticks;
        Some((*now, quota.burst() / 8 * eighths + units))
    })
}

fn check(state: &mut State, quota: Quota, now: u64, cost: u64) -> Verdict {
    state.decide(&charge(quota, cost), Mode::AllOrNothing, now)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 768, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_admits_exactly_what_keeps_the_promise_and_tells_the_truth(quota in quotas(), requests in requests()) {
        let (mut state, mut model) = (State::new(quota.algorithm()), Model::new(quota));
        for (now, cost) in play(quota, &requests) {
            let before = state.clone();
            let peeked = state.decide(&charge(quota, cost), Mode::Peek, now);
            prop_assert_eq!(&state, &before, "a peek spends nothing");
            prop_assert_eq!(peeked.remaining, model.remaining(now));

            let verdict = check(&mut state, quota, now, cost);
            prop_assert_eq!((verdict.outcome, verdict.wait), (peeked.outcome, peeked.wait));
            prop_assert_eq!(verdict.charged, model.admits(now, cost));
            match verdict.outcome {
                Outcome::Allowed => model.hits.push((now, cost)),
                Outcome::Limited => prop_assert!(model.waits_exactly(now, cost, verdict.wait)),
                outcome => prop_assert!(outcome == Outcome::Never && cost > quota.burst() && verdict.wait == NEVER),
            }
            prop_assert!(verdict.charged || state == before, "a refusal spends nothing");
            prop_assert_eq!(verdict.remaining, model.remaining(now));
            if verdict.remaining == quota.burst() {
                prop_assert_eq!(verdict.reset, 0);
            } else {
                prop_assert!(model.waits_exactly(now, verdict.remaining + 1, verdict.reset));
                prop_assert!(model.waits_exactly(now, quota.burst(), state.rests_at(&quota) - now));
            }
        }
    }

    #[test]
    fn a_clock_that_steps_back_earns_nothing(quota in quotas(), requests in requests(), lags in prop::collection::vec(0..200_u64, 60)) {
        let (mut state, mut model) = (State::new(quota.algorithm()), Model::new(quota));
        for ((now, cost), lag) in play(quota, &requests).zip(lags) {
            let read = now - quota.period_ticks() * lag.saturating_sub(100) / 64;
            let verdict = check(&mut state, quota, read, cost);
            // It is counted no later than it really came, and the promise holds for the times it is counted at.
            let counted = model.hits.last().map_or(read, |(last, _)| read.max(*last));
            prop_assert_eq!(verdict.charged, model.admits(counted, cost));
            if verdict.charged {
                model.hits.push((counted, cost));
            } else if verdict.outcome == Outcome::Limited {
                prop_assert!(model.waits_exactly(read, cost, verdict.wait));
            }
        }
    }

    #[test]
    fn a_refund_never_leaves_more_room_than_if_the_request_had_not_come(
        quota in quotas(), requests in requests(), picks in prop::collection::vec((0..12_usize, 1..=2_u64), 60),
    ) {
        let (mut state, mut model, mut receipts) = (State::new(quota.algorithm()), Model::new(quota), Vec::new());
        for ((now, cost), (back, halves)) in play(quota, &requests).zip(picks) {
            let verdict = check(&mut state, quota, now, cost);
            if verdict.charged {
                receipts.push((model.hits.len(), verdict.stamp));
                model.hits.push((now, cost));
            }
            if back < 5 && back < receipts.len() {
                let (hit, stamp) = receipts.remove(receipts.len() - 1 - back);
                let (at, returned) = (model.hits[hit].0, model.hits[hit].1 * halves / 2);
                let before = state.remaining(&quota, now);
                state.amend(&charge(quota, returned), Amendment::Refund(stamp), now);
                model.hits[hit].1 -= returned;
                let drained = (u128::from(now - at) * u128::from(quota.count())).div_ceil(quota.period_ticks().into());
                let owed = if quota.algorithm() == Algorithm::Gcra { u128::from(returned).saturating_sub(drained) as u64 } else { 0 };
                prop_assert!(state.remaining(&quota, now) >= quota.burst().min(before + owed));
            }
            prop_assert!(state.remaining(&quota, now) <= model.remaining(now));
            prop_assert!(quota.algorithm() == Algorithm::Gcra || state.remaining(&quota, now) == model.remaining(now));
        }
    }

    #[test]
    fn usage_carries_over_and_waits_stay_exact_as_the_quota_changes(
        quota in quotas(), requests in requests(), counts in prop::collection::vec(1..20_u64, 60),
    ) {
        let mut state = State::new(quota.algorithm());
        for ((now, cost), count) in play(quota.with_count(10).unwrap(), &requests).zip(counts) {
            let (quota, roomy) = (quota.with_count(count).unwrap(), quota.with_count(1000).unwrap());
            let used = 1000 - state.remaining(&roomy, now);
            prop_assert_eq!(state.remaining(&quota, now), count.saturating_sub(used));
            let verdict = check(&mut state, quota, now, cost);
            prop_assert_eq!(verdict.charged, used + cost <= count);
            if verdict.outcome == Outcome::Limited {
                prop_assert!(!check(&mut state.clone(), quota, now + verdict.wait - 1, cost).charged);
                prop_assert!(check(&mut state.clone(), quota, now + verdict.wait, cost).charged);
            }
        }
    }

    #[test]
    fn bookings_keep_the_promise_and_start_as_early_as_they_can(
        quota in quotas(), requests in requests(), kinds in prop::collection::vec(0..3_u8, 60),
    ) {
        let (mut state, mut model) = (State::new(quota.algorithm()), Model::new(quota));
        for ((now, cost), kind) in play(quota, &requests).zip(kinds).take(20) {
            let mut from = model.hits.last().map_or(now, |(last, _)| now.max(*last));
            if kind == 0 {
                let charged = check(&mut state, quota, now, cost).charged;
                prop_assert_eq!(charged, from == now && model.admits(now, cost), "nothing passes before the last booking");
                model.hits.extend(charged.then_some((now, cost)));
                continue;
            }
            let (split, before) = (kind == 1, state.clone());
            let cost = if split { cost.min(6) * 2 } else { cost };
            let schedule = match state.book(&charge(quota, cost), Booking { split, within: u64::MAX }, now) {
                Ok(schedule) => schedule,
                Err(error) => {
                    prop_assert_eq!(&state, &before, "an error books nothing");
                    prop_assert_eq!(error == BookError::NeverFits, quota.burst() < if split { 1 } else { cost });
                    continue;
                }
            };
            prop_assert_eq!(schedule.runs.iter().map(|run| run.count).sum::<u64>(), cost);
            for run in schedule.runs {
                prop_assert!((from..=now + HORIZON).contains(&run.start) && model.admits(run.start, run.count));
                prop_assert!(run.start == from || !model.admits(run.start - 1, if split { 1 } else { cost }), "it could start sooner");
                model.hits.push((run.start, run.count));
                from = run.start;
            }
        }
    }

    #[test]
    fn extreme_values_do_not_overflow(
        quota in quotas(),
        steps in prop::collection::vec((0..6_u8, extremes(), extremes(), extremes()), 1..30),
    ) {
        let mut state = State::new(quota.algorithm());
        for (kind, now, cost, count) in steps {
            let charge = charge(if count % 2 == 0 { quota } else { quota.with_count(count).unwrap_or(quota) }, cost);
            match kind {
                0 => state.amend(&charge, Amendment::Debt, now),
                1 => state.amend(&charge, Amendment::Pause(cost), now),
                2 => state.amend(&charge, Amendment::Refund(catraca_core::Stamp { at: count, epoch: u64::MAX }), now),
                3 => _ = state.book(&charge, Booking { split: false, within: count }, now),
                _ => prop_assert!(state.decide(&charge, Mode::InOrder, now).remaining <= charge.quota.burst()),
            }
            prop_assert!(state.rests_at(&quota) <= MAX_TIME + MAX_SPAN + 3 * HORIZON, "every time stays below 2^53");
            _ = state.used_share(&quota, now.min(MAX_TIME));
        }
    }
}

fn extremes() -> impl Strategy<Value = u64> {
    prop_oneof![0..3_u64, Just(Quota::MAX_COUNT - 1), Just(MAX_TIME), Just(u64::MAX), any::<u64>(), 0..MAX_TIME]
}
