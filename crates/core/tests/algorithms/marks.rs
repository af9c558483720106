//! Bans and resets, and what stores ask of a state.

use std::time::Duration;

use catraca_core::{
    Algorithm, Amendment, AnyUsage, Ban, BookError, Booking, Charge, MAX_DEBT, Mode, NEVER, Outcome, Quota, Refusals,
    SECOND, State, Verdict, decide,
};

use crate::{ALGORITHMS, charge};

const HOUR: u64 = 3600 * SECOND;

fn check(state: &mut State, charge: &Charge<'_>, now: u64) -> Verdict {
    state.decide(charge, Mode::AllOrNothing, now)
}

#[test]
fn a_ban_grows_to_its_maximum_and_is_forgotten() {
    let [first, max, forget_after] = [10, 50, 100].map(Duration::from_secs);
    let ban = Ban::new(first, 3, max, forget_after).unwrap();
    for algorithm in ALGORITHMS {
        let (mut state, lenient) = (State::new(algorithm), charge(Quota::parse(algorithm, "1/s").unwrap(), 1));
        let strict = Charge { ban: Some(&ban), ..lenient };
        for (at, length) in [(0, 10), (10, 30), (40, 50), (189, 50), (339, 10)].map(|(a, b)| (a * SECOND, b * SECOND)) {
            assert!(check(&mut state, &strict, at).charged);
            assert!(!state.decide(&strict, Mode::Peek, at).struck);
            let (first, again) = (check(&mut state, &strict, at), check(&mut state, &strict, at + length - 1));
            assert_eq!((first.outcome, first.struck, first.wait, first.reset), (Outcome::Banned, true, length, length));
            assert_eq!((again.outcome, again.struck, again.wait, again.remaining), (Outcome::Banned, false, 1, 0));
            assert_eq!(state.rests_at(&strict.quota), at + length + 100 * SECOND);
            assert!(state.admits(&lenient, at + SECOND) && !state.admits(&strict, at + SECOND));
            assert_eq!([1, 0].map(|early| state.remaining(&strict.quota, at + length - early)), [0, 1]);
        }
        // A pause is no ban, even on a key that has had one.
        state.amend(&lenient, Amendment::Pause(20 * SECOND), 339 * SECOND);
        assert_eq!(check(&mut state, &lenient, 340 * SECOND).outcome, Outcome::Limited);
        assert_eq!(check(&mut state, &strict, 349 * SECOND).outcome, Outcome::Limited);
    }
}

#[test]
fn a_receipt_from_before_a_reset_refunds_nothing() {
    for algorithm in ALGORITHMS {
        let (mut state, all) = (State::new(algorithm), charge(Quota::parse(algorithm, "5/h").unwrap(), 5));
        let mut receipts = Vec::new();
        for _ in 0..3 {
            state.amend(&all, Amendment::Reset, 0);
            receipts.push(check(&mut state, &all, 0).stamp);
        }
        let refunded = |stamp| {
            state.amend(&all, Amendment::Refund(stamp), 0);
            state.remaining(&all.quota, 0)
        };
        assert_eq!(receipts.into_iter().map(refunded).collect::<Vec<_>>(), [0, 0, 5], "{algorithm}");
    }
}

#[test]
fn a_reset_leaves_no_mark_on_a_rested_key_and_a_limit_of_zero_takes_no_debt() {
    for algorithm in ALGORITHMS {
        let (mut state, all) = (State::new(algorithm), charge(Quota::parse(algorithm, "5/h").unwrap(), 5));
        state.amend(&charge(all.quota.with_count(0).unwrap(), 5), Amendment::Debt, 0);
        assert_eq!(state, State::new(algorithm));
        check(&mut state, &all, 0);
        assert_eq!([1, HOUR].map(|now| state.exhausted_for(&all.quota, now) % (HOUR / 5)), [HOUR / 5 - 1, 0]);
        state.amend(&all, Amendment::Reset, HOUR);
        assert!(state.plain_usage().is_some());
    }
}

#[test]
fn charges_to_one_counter_add_up() {
    let quota = Quota::fixed_window("5/h").unwrap();
    for (costs, remaining) in [([2, 3], 0), ([3, 3], 5)] {
        let (mut states, mut verdicts) = ([State::new(quota.algorithm())], [Verdict::default(); 2]);
        let charges = costs.map(|cost| charge(quota, cost));
        decide::<AnyUsage>(&mut states, &[Some(0); 2], &charges, Mode::AllOrNothing, 0, &mut verdicts);
        assert_eq!(verdicts[1].remaining, remaining);
    }
}

#[test]
fn a_booking_that_fails_says_how_far_ahead_one_may_go() {
    let quota = Quota::gcra("1/year").unwrap();
    let error = State::new(quota.algorithm()).book(&charge(quota, 3), Booking { split: true, within: u64::MAX }, 0);
    assert_eq!(error, Err(BookError::PastHorizon));
    assert!(error.unwrap_err().to_string().ends_with("more than 366 days ahead"));
}

#[test]
fn a_refund_from_a_log_takes_no_more_than_its_tick_holds() {
    for first in [1, 2] {
        let one = charge(Quota::sliding_log(&format!("{}/h", 8 + first)).unwrap(), 1);
        let mut state = State::new(Algorithm::SlidingLog);
        check(&mut state, &Charge { cost: first, ..one }, 0);
        let stamps = [1, 1, 2, 2].map(|now| check(&mut state, &one, now).stamp);
        state.amend(&Charge { cost: 5, ..one }, Amendment::Refund(stamps[0]), 2);
        let remaining = [2, HOUR, HOUR + 1, HOUR + 2].map(|now| state.remaining(&one.quota, now));
        assert_eq!(remaining, [6, 6 + first, 6 + first, 8 + first]);
    }
}

#[test]
fn a_charge_with_no_room_in_the_store_refuses_the_request_for_a_second() {
    let charges = [charge(Quota::gcra("5/h").unwrap(), 1); 2];
    let (mut states, mut verdicts) = ([State::new(Algorithm::Gcra)], [Verdict::default(); 2]);
    decide::<AnyUsage>(&mut states, &[Some(0), None], &charges, Mode::AllOrNothing, 0, &mut verdicts);
    let [known, full] = verdicts;
    assert_eq!((known.charged, full.outcome, full.reset), (false, Outcome::Full, SECOND));
    assert_eq!(full.wait_duration(), Some(Duration::from_secs(1)));
    assert_eq!(Verdict { wait: NEVER, ..full }.wait_duration(), None);
    assert_eq!(
        [1, 2].map(|seen| Refusals::default().and(&charges, &verdicts[..seen]).stop(&charges[0])),
        [false, true]
    );
}

#[test]
fn a_debt_of_whole_windows_ends_with_the_last_of_them() {
    for (debt, windows) in [(20, 2), (21, 3), (30, 3), (31, 4)] {
        let (mut state, quota) = (State::new(Algorithm::FixedWindow), Quota::fixed_window("10/h").unwrap());
        state.amend(&charge(quota, debt), Amendment::Debt, 0);
        assert_eq!(state.rests_at(&quota), windows * HOUR, "{debt}");
    }
}

#[test]
fn a_charge_from_a_stalled_thread_counts_from_the_start_of_the_later_window() {
    let (mut state, one) = (State::new(Algorithm::FixedWindow), charge(Quota::fixed_window("9/h").unwrap(), 1));
    check(&mut state, &one, 5 * HOUR + 1);
    assert_eq!(check(&mut state, &one, 4 * HOUR).stamp.at, 5 * HOUR);
}

#[test]
fn a_pause_of_no_time_leaves_no_mark() {
    let (mut state, none) = (State::new(Algorithm::Gcra), charge(Quota::gcra("9/h").unwrap(), 0));
    state.amend(&none, Amendment::Pause(0), HOUR);
    assert!(state.plain_usage().is_some());
}

#[test]
fn a_log_keeps_its_memory_until_most_of_it_is_idle_and_caps_its_debt() {
    let (mut state, one) = (State::new(Algorithm::SlidingLog), charge(Quota::sliding_log("9999/h").unwrap(), 1));
    (0..2048).for_each(|now| _ = check(&mut state, &one, now));
    // Each adds a hit, and leaves 1000, 256 and then 200 others.
    let bytes = [1047, 1792, 1849].map(|expired| (check(&mut state, &one, HOUR + expired), state.heap_bytes()).1);
    assert_eq!(bytes, [2048, 2048, 400].map(|hits| hits * 6));

    let stamp = check(&mut state, &one, 3 * HOUR).stamp;
    (0..2).for_each(|_| state.amend(&Charge { cost: u64::MAX, ..one }, Amendment::Debt, 3 * HOUR));
    state.amend(&Charge { cost: MAX_DEBT - 9, ..one }, Amendment::Refund(stamp), 3 * HOUR);
    assert_eq!(state.remaining(&one.quota, 3 * HOUR), 9990);
}
