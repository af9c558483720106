use catraca_core::{Amendment, AnyUsage, BookError, Booking, HORIZON, Mode, Outcome, Quota, SECOND, State, decide};

use self::Expect::{Allow, Wait};
use crate::{ALGORITHMS, charge};

#[derive(Debug, PartialEq)]
enum Expect {
    Allow,
    /// Milliseconds.
    Wait(u64),
}

/// Plays one request at each time, in milliseconds.
#[track_caller]
fn timeline(state: &mut State, quota: Quota, steps: &[(u64, Expect)]) {
    for (millis, expected) in steps {
        let verdict = state.decide(&charge(quota, 1), Mode::AllOrNothing, millis * 1000);
        assert_eq!(&if verdict.charged { Allow } else { Wait(verdict.wait / 1000) }, expected, "at {millis} ms");
    }
}

fn fresh(quota: Result<Quota, catraca_core::QuotaError>) -> (State, Quota) {
    quota.map(|quota| (State::new(quota.algorithm()), quota)).unwrap()
}

#[test]
fn a_window_aligns_to_the_epoch() {
    let (mut state, quota) = fresh(Quota::fixed_window("2/s"));
    timeline(
        &mut state,
        quota,
        &[(900, Allow), (900, Allow), (950, Wait(50)), (1000, Allow), (1000, Allow), (1000, Wait(1000))],
    );
}

#[test]
fn gcra_gives_its_burst_and_then_its_rate() {
    let (mut state, quota) = fresh(Quota::gcra("2/s"));
    timeline(
        &mut state,
        quota,
        &[(0, Allow), (0, Allow), (0, Wait(500)), (500, Allow), (9000, Allow), (9000, Allow), (9000, Wait(500))],
    );
}

#[test]
fn a_hit_leaves_the_log_after_exactly_one_period() {
    let (mut state, quota) = fresh(Quota::sliding_log("2/s"));
    timeline(&mut state, quota, &[(0, Allow), (700, Allow), (999, Wait(1)), (1000, Allow), (1000, Wait(700))]);
}

#[test]
fn a_long_silence_at_a_high_rate_leaves_a_full_burst() {
    for algorithm in ALGORITHMS {
        let (mut state, quota) = fresh(Quota::parse(algorithm, "1000000/s"));
        for now in [0, 12 * 3600 * SECOND] {
            assert_eq!(state.decide(&charge(quota, 1), Mode::AllOrNothing, now).remaining, 999_999);
        }
    }
}

#[test]
fn the_long_run_rate_is_exact_when_the_interval_is_no_whole_tick() {
    for (rate, seconds) in [(3, 10_000), (600_000, 1)] {
        let (mut state, quota) = fresh(Quota::gcra(&format!("{rate}/s")).unwrap().with_burst(2));
        let (mut now, mut admitted) = (0, 0);
        while now <= seconds * SECOND {
            let verdict = state.decide(&charge(quota, 1), Mode::AllOrNothing, now);
            (now, admitted) = (now + verdict.wait, admitted + u64::from(verdict.charged));
        }
        assert_eq!(admitted, 2 + rate * seconds);
    }
}

#[test]
fn a_debt_is_paid_off_at_the_quotas_pace() {
    for (algorithm, wait) in ALGORITHMS.into_iter().zip([2000, 1600, 1000]) {
        let (mut state, quota) = fresh(Quota::parse(algorithm, "10/s"));
        state.amend(&charge(quota, 25), Amendment::Debt, 0);
        assert_eq!(state.decide(&charge(quota, 0), Mode::AllOrNothing, 0).outcome, Outcome::Limited);
        timeline(&mut state, quota, &[(0, Wait(wait)), (wait, Allow)]);
    }
}

#[test]
fn what_a_higher_limit_admitted_is_no_debt() {
    let (mut state, quota) = fresh(Quota::fixed_window("1000/s"));
    state.decide(&charge(quota, 500), Mode::AllOrNothing, 0);
    let lowered = quota.with_count(10).unwrap();
    state.amend(&charge(lowered, 3), Amendment::Debt, 0);
    assert_eq!(state.remaining(&lowered, SECOND), 7);
}

#[test]
fn a_refund_counts_what_drained_under_a_higher_rate_meanwhile() {
    let (mut state, slow) = fresh(Quota::gcra("10/10s"));
    let first = state.decide(&charge(slow, 5), Mode::AllOrNothing, 0);
    state.decide(&charge(slow.with_count(50).unwrap(), 5), Mode::AllOrNothing, 0);
    state.decide(&charge(slow, 1), Mode::AllOrNothing, SECOND);
    state.amend(&charge(slow, 5), Amendment::Refund(first.stamp), SECOND);
    assert_eq!(state.remaining(&slow, SECOND), 4);
}

#[test]
fn a_pause_holds_a_key_and_is_never_shortened() {
    for algorithm in ALGORITHMS {
        let (mut state, quota) = fresh(Quota::parse(algorithm, "5/s"));
        for span in [3 * SECOND, SECOND] {
            state.amend(&charge(quota, 0), Amendment::Pause(span), 0);
        }
        assert_eq!((state.used_share(&quota, 0), state.rests_at(&quota)), (None, 3 * SECOND));
        timeline(&mut state, quota, &[(0, Wait(3000)), (2999, Wait(1)), (3000, Allow)]);
        assert!(state.plain_usage().is_some(), "a pause that is over leaves no mark");
    }
}

#[test]
fn a_booking_past_the_horizon_or_with_too_many_runs_books_nothing() {
    let (mut state, quota) = fresh(Quota::fixed_window("1/day"));
    let split = Booking { split: true, within: u64::MAX };
    assert_eq!(state.book(&charge(quota, 368), split, 0), Err(BookError::PastHorizon));
    assert_eq!(state.book(&charge(quota, 367), split, 0).unwrap().runs.last().unwrap().start, HORIZON);
    let (mut state, quota) = fresh(Quota::gcra("1/ms"));
    assert_eq!(state.book(&charge(quota, 1_000_001), split, 0), Err(BookError::TooManyRuns));
    assert_eq!(state, State::new(quota.algorithm()));
}

#[test]
fn the_share_of_a_key_orders_eviction() {
    for algorithm in ALGORITHMS {
        let (mut state, quota) = fresh(Quota::parse(algorithm, "4/s"));
        for share in [Some(1 << 30), Some(2 << 30), Some(3 << 30), None] {
            state.decide(&charge(quota, 1), Mode::AllOrNothing, 0);
            assert_eq!(state.used_share(&quota, 0), share);
        }
        assert_eq!(state.used_share(&quota, SECOND), Some(0));
    }
}

#[test]
fn a_log_grows_as_foretold_and_gives_its_memory_back() {
    let (mut state, quota) = fresh(Quota::sliding_log("100000/s"));
    for (hit, cost) in (0..5000).map(|hit| (hit, 1 + u64::from(hit == 600))) {
        let foretold = state.heap_bytes() + state.growth(&charge(quota, cost), 0);
        state.decide(&charge(quota, cost), Mode::AllOrNothing, 0);
        assert_eq!(state.heap_bytes(), foretold, "hit {hit}");
        assert!(hit != 499 || foretold == 512 * 6);
    }
    state.decide(&charge(quota, 1), Mode::AllOrNothing, SECOND);
    assert!(state.heap_bytes() < 128);
}

#[test]
fn a_refused_request_reports_each_wait_as_it_stands_afterwards() {
    let quotas = ["1/h", "1/s", "1/day"].map(|limit| Quota::gcra(limit).unwrap());
    for (mode, waits) in [(Mode::InOrder, [3600, 1, 0]), (Mode::AllOrNothing, [0, 1, 0])] {
        let mut states = quotas.map(|quota| State::new(quota.algorithm()));
        states[1].decide(&charge(quotas[1], 1), mode, 0);
        let mut verdicts = [Default::default(); 3];
        decide::<AnyUsage>(
            &mut states,
            &[0, 1, 2].map(Some),
            &quotas.map(|quota| charge(quota, 1)),
            mode,
            0,
            &mut verdicts,
        );
        assert_eq!(verdicts.map(|verdict| verdict.wait / SECOND), waits);
    }
}

#[test]
fn a_shadow_is_not_charged_for_what_another_shadow_would_refuse() {
    let quotas = ["0/s", "5/s", "5/s"].map(|limit| Quota::gcra(limit).unwrap());
    let mut charges = quotas.map(|quota| charge(quota, 1));
    (charges[0].shadow, charges[1].shadow) = (true, true);
    let (mut states, mut verdicts) = (quotas.map(|quota| State::new(quota.algorithm())), [Default::default(); 3]);
    decide::<AnyUsage>(&mut states, &[0, 1, 2].map(Some), &charges, Mode::AllOrNothing, 0, &mut verdicts);
    assert_eq!(verdicts.map(|verdict| verdict.charged), [false, false, true]);
}
