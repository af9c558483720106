//! Checks whose right answers are written out.

use std::task::Poll;
use std::time::Duration;

use catraca_core::{Algorithm, Amendment, Ban, Booking, Charge, KeyBuf, Mode, Name, Outcome, Quota, SECOND};

use super::Subject;

const ALGORITHMS: [Algorithm; 3] = [Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog];

fn quota(algorithm: Algorithm, limit: &str) -> Quota {
    Quota::parse(algorithm, limit).expect("a valid limit")
}

pub(super) async fn counters_are_told_apart(subject: &Subject) {
    let names =
        [Name::limiter("a"), Name::limiter("a:b"), Name::rule("a", "b"), Name::rule("a:b", ""), Name::rule("a", "")];
    let keys = [
        KeyBuf::of(1),
        KeyBuf::of(-1),
        KeyBuf::of(1_u64.to_le_bytes()),
        KeyBuf::of((1, 23)),
        KeyBuf::of((12, 3)),
        KeyBuf::of("{1}"),
    ];
    let quotas = ALGORITHMS.into_iter().flat_map(|algorithm| ["1/min", "1/h"].map(|limit| quota(algorithm, limit)));
    for allowed in [true, false] {
        for (name, quota) in names.iter().flat_map(|name| quotas.clone().map(move |quota| (name, quota))) {
            for key in &keys {
                let verdict = subject.check(Charge::new(name, key.as_key(), quota, 1)).await;
                assert_eq!(verdict.outcome.is_allowed(), allowed, "{name}, {quota:?}, key {}", key.as_key());
            }
        }
    }
}

pub(super) async fn several_charges_are_one_step(subject: &Subject) {
    for algorithm in ALGORITHMS {
        let [wide, narrow, last] = [("wide", "9/min"), ("narrow", "1/min"), ("last", "9/min")]
            .map(|(key, limit)| subject.charge(key, quota(algorithm, limit)));
        for (mode, left) in
            [(Mode::AllOrNothing, [8, 0, 8]), (Mode::AllOrNothing, [8, 0, 8]), (Mode::InOrder, [7, 0, 8])]
        {
            let verdicts = subject.decide(&[wide, narrow, last], mode).await;
            assert_eq!(
                verdicts.iter().map(|verdict| verdict.remaining).collect::<Vec<_>>(),
                left,
                "{algorithm}, {mode:?}"
            );
        }
        let twice = [subject.charge("twice", quota(algorithm, "3/min")); 2];
        assert_eq!(subject.decide(&twice, Mode::AllOrNothing).await[1].remaining, 1, "{algorithm}: one counter, twice");
        assert_eq!(subject.decide(&twice, Mode::AllOrNothing).await[1].outcome, Outcome::Limited, "{algorithm}");
        assert_eq!(subject.remaining(twice[0]).await, 1, "{algorithm}: a refusal spends nothing");
    }
}

pub(super) async fn a_shadow_changes_nothing_for_the_others(subject: &Subject) {
    for (algorithm, mode) in ALGORITHMS.into_iter().zip([Mode::AllOrNothing, Mode::InOrder, Mode::InOrder]) {
        let shadow = Charge { shadow: true, ..subject.charge("shadow", quota(algorithm, "1/min")) };
        let charges = [shadow, subject.charge("real", quota(algorithm, "5/min"))];
        subject.decide(&charges, mode).await;
        let verdicts = subject.decide(&charges, mode).await;
        assert_eq!(verdicts[0].outcome, Outcome::Limited, "{algorithm}: the shadow counts");
        assert_eq!((verdicts[1].charged, verdicts[1].remaining, verdicts[1].wait), (true, 3, 0), "{algorithm}");
    }
}

pub(super) async fn usage_carries_over_to_a_new_limit(subject: &Subject) {
    for algorithm in ALGORITHMS {
        for (key, used, before, after, left) in
            [("up", 5, "5/min", "10/min", 5), ("down", 500, "1000/min", "10/min", 0)]
        {
            subject.check(Charge { cost: used, ..subject.charge(key, quota(algorithm, before)) }).await;
            let remaining = subject.remaining(subject.charge(key, quota(algorithm, after))).await;
            assert_eq!(remaining, left, "{algorithm}: {used} used of {before}, then {after}");
        }
    }
    for pause in [10_000, 10_000, 10_000, 10_000, 5000] {
        subject.check(subject.charge("log", quota(Algorithm::SlidingLog, "5/min"))).await;
        subject.advance(pause);
    }
    assert_eq!(subject.check(subject.charge("log", quota(Algorithm::SlidingLog, "2/min"))).await.wait, 45 * SECOND);
}

pub(super) async fn a_late_refund_earns_nothing(subject: &Subject) {
    let charge = subject.charge("window", quota(Algorithm::FixedWindow, "5/min"));
    subject.advance(59_900);
    let first = subject.check(charge).await;
    subject.advance(200);
    subject.check(Charge { cost: 5, ..charge }).await;
    subject.amend(charge, Amendment::Refund(first.stamp)).await;
    assert_eq!(subject.remaining(charge).await, 0, "a refund after its window");

    for algorithm in ALGORITHMS {
        let charge = subject.charge("reset", quota(algorithm, "1/min"));
        let before = subject.check(charge).await;
        subject.amend(charge, Amendment::Reset).await;
        let after = subject.check(charge).await;
        subject.amend(charge, Amendment::Refund(before.stamp)).await;
        assert_eq!((after.charged, subject.remaining(charge).await), (true, 0), "{algorithm}: a refund after a reset");
        subject.amend(charge, Amendment::Refund(after.stamp)).await;
        assert_eq!(subject.remaining(charge).await, 1, "{algorithm}: a prompt refund");
    }
}

pub(super) async fn a_clock_that_steps_back_earns_nothing(subject: &Subject) {
    let start = subject.clock.now() + 10 * SECOND;
    for algorithm in ALGORITHMS {
        for (at, wait) in [(start, 0), (start - SECOND, 2 * SECOND), (start, SECOND), (start + SECOND, 0)] {
            subject.clock.set(at);
            assert_eq!(
                subject.check(subject.charge("key", quota(algorithm, "1/s"))).await.wait,
                wait,
                "{algorithm} at {at}"
            );
        }
    }
}

pub(super) async fn bans_grow_and_are_forgotten(subject: &Subject) {
    let [first, max, forget_after] = [10, 30, 60].map(Duration::from_secs);
    let ban = Ban::new(first, 2, max, forget_after).expect("a valid ban");
    for algorithm in ALGORITHMS {
        let charge = Charge { ban: Some(&ban), ..subject.charge("key", quota(algorithm, "1/s")) };
        for (rest, length) in [(0, 10), (0, 20), (0, 30), (59, 30), (60, 10)] {
            subject.advance(rest * 1000);
            assert!(subject.check(charge).await.charged, "{algorithm}: the ban has ended");
            let struck = subject.check(charge).await;
            assert_eq!(
                (struck.outcome, struck.struck, struck.wait),
                (Outcome::Banned, true, length * SECOND),
                "{algorithm}"
            );
            subject.advance(length * 1000 - 1);
            let later = subject.check(charge).await;
            assert_eq!((later.outcome, later.struck, later.wait), (Outcome::Banned, false, 1000), "{algorithm}");
            subject.advance(1);
        }
    }
}

pub(super) async fn bookings_queue_behind_each_other(subject: &Subject) {
    for algorithm in [Algorithm::FixedWindow, Algorithm::SlidingLog] {
        let charge = subject.charge("app", quota(algorithm, "250/min"));
        let plans: [(u64, &[(u64, u64)]); 2] =
            [(1050, &[(0, 250), (60, 250), (120, 250), (180, 250), (240, 50)]), (300, &[(240, 200), (300, 100)])];
        for (cost, expected) in plans {
            let booked =
                subject.store.book(&Charge { cost, ..charge }, Booking { split: true, within: u64::MAX }).await;
            let schedule = booked.expect("the store is available").expect("it fits the horizon");
            let runs: Vec<_> =
                schedule.runs.iter().map(|run| ((run.start - schedule.now) / SECOND, run.count)).collect();
            assert_eq!(runs, expected, "{algorithm}");
        }
        assert_eq!(
            subject.check(charge).await.wait,
            300 * SECOND,
            "{algorithm}: nothing passes before the last booking"
        );
    }
}

pub(super) async fn concurrent_callers_get_exactly_the_limit(subject: &Subject) {
    for algorithm in ALGORITHMS {
        let charge = subject.charge("key", quota(algorithm, "25/min"));
        let mut calls: Vec<_> = (0..64).map(|_| Box::pin(subject.check(charge))).collect();
        let mut allowed = 0;
        std::future::poll_fn(|context| {
            calls.retain_mut(|call| {
                call.as_mut().poll(context).map(|verdict| allowed += u64::from(verdict.charged)).is_pending()
            });
            if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        assert_eq!(allowed, 25, "{algorithm}");
    }
}
