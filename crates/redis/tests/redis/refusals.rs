//! The cache of refusals. That it changes no answer is also part of the differential test.

use std::time::Duration;

use catraca_core::{Amendment, Ban, Charge, Mode, Outcome, Quota};
use catraca_redis::RedisStore;
use catraca_store::{ManualClock, Store};
use catraca_test_redis::Server;

use crate::support::*;

fn set_up() -> (Server, ManualClock, RedisStore) {
    let (server, clock) = (Server::start(), ManualClock::new());
    let store = patient(&server.url()).clock(&clock).build().unwrap();
    (server, clock, store)
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_flood_asks_redis_once_a_second_and_its_wait_counts_down() {
    let (server, clock, store) = set_up();
    for quota in of_each_algorithm("1/min") {
        let (flood, start, before) = (charge("k", quota), clock.now(), server.script_calls());
        assert!(allows(&store, flood).await);
        for millis in 0..3000 {
            clock.set(start + millis * 1000);
            assert_eq!(check(&store, flood).await.unwrap().wait, 60_000_000 - millis * 1000);
        }
        assert_eq!(server.script_calls() - before, 1 + 3);
        clock.set(start + 60_000_000);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_refusal_ends_with_its_wait() {
    let (_server, clock, store) = set_up();
    let (charge, start) = (charge("k", Quota::gcra("1/300ms").unwrap()), clock.now());
    for (ticks, allowed) in [(0, true), (0, false), (299_999, false), (300_000, true)] {
        clock.set(start + ticks);
        assert_eq!(allows(&store, charge).await, allowed);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_refund_or_a_reset_by_this_process_shows_at_once_and_by_another_within_a_second() {
    let (server, clock, store) = set_up();
    let charge = charge("k", yearly(1));
    let stamp = check(&store, charge).await.unwrap().stamp;
    for amendment in [Amendment::Refund(stamp), Amendment::Reset] {
        assert!(!allows(&store, charge).await);
        store.clone().amend(&charge, amendment).await.unwrap();
        assert!(allows(&store, charge).await);
    }
    assert!(!allows(&store, charge).await);
    patient(&server.url()).clock(&clock).build().unwrap().amend(&charge, Amendment::Reset).await.unwrap();
    clock.advance(Duration::from_secs(1));
    assert!(allows(&store, charge).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn only_the_identical_request_is_answered() {
    let (_server, _clock, store) = set_up();
    let big = Charge { cost: 2, ..charge("k", yearly(3)) };
    assert!(allows(&store, big).await);
    assert_eq!(check(&store, big).await.unwrap().remaining, 1);
    assert!(allows(&store, Charge { cost: 1, ..big }).await);
    assert_eq!(check(&store, big).await.unwrap().remaining, 0);
    assert!(allows(&store, Charge { quota: yearly(5), ..big }).await);
    assert!(allows(&store, Charge { key: "other".into(), ..big }).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_refusal_that_writes_always_reaches_redis() {
    let (_server, clock, store) = set_up();
    let (wide, narrow) = (charge("wide", yearly(100)), charge("narrow", yearly(1)));
    for _ in 0..10 {
        decide(&store, &[wide, narrow], Mode::InOrder).await.unwrap();
    }
    assert_eq!(remaining(&store, wide).await, 90);

    let [short, long] = [100, 10_000].map(Duration::from_millis);
    let ban = Ban::new(short, 2, long, long).unwrap();
    for (millis, struck) in [(0, true), (50, false), (49, false), (1, true)] {
        clock.advance(Duration::from_millis(millis));
        let verdict = check(&store, Charge { ban: Some(&ban), ..narrow }).await.unwrap();
        assert_eq!((verdict.outcome, verdict.struck), (Outcome::Banned, struck));
    }
}
