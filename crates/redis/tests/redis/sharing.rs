//! Replicas and callers that share one Redis.

use std::collections::HashMap;
use std::process::{Command, Stdio};
use std::task::{Context, Waker};
use std::time::Duration;

use catraca_core::{Amendment, BookError, Booking, Charge, Mode, Quota, SECOND, State, Verdict};
use catraca_store::{ManualClock, MemoryStore, Store, StoreConfig};
use catraca_test_redis::Server;
use tokio::task::JoinSet;

use crate::support::*;

const SPLIT: Booking = Booking { split: true, within: u64::MAX };

/// It runs itself four times over, as the replicas.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn four_processes_admit_exactly_the_limit_between_them() {
    let quotas = of_each_algorithm("1000/year");
    if let Ok(url) = std::env::var("REPLICA_OF") {
        let store = patient(&url).build().unwrap();
        for quota in quotas {
            let callers =
                (0..500).map(|_| store.clone()).map(|store| async move { allows(&store, charge("k", quota)).await });
            let admitted =
                callers.collect::<JoinSet<_>>().join_all().await.into_iter().filter(|allowed| *allowed).count();
            println!("\nadmitted {} {admitted}", quota.algorithm());
        }
        return;
    }
    let server = Server::start();
    let mut replica = Command::new(std::env::current_exe().unwrap());
    replica.args(["four_processes", "--ignored", "--nocapture"]).env("REPLICA_OF", server.url()).stdout(Stdio::piped());
    let replicas = [(); 4].map(|()| replica.spawn().unwrap());
    let output =
        replicas.map(|replica| String::from_utf8(replica.wait_with_output().unwrap().stdout).unwrap()).concat();
    for quota in quotas {
        let label = format!("admitted {} ", quota.algorithm());
        let counts: Vec<u64> = output.lines().filter_map(|line| line.strip_prefix(&label)?.parse().ok()).collect();
        assert_eq!((counts.len(), counts.iter().sum()), (4, 1000), "{output}");
    }
}

/// That a call carries no time of the replica's is tested where calls are written.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn replicas_share_a_burst_on_the_clock_of_redis() {
    let server = Server::start();
    let replicas = [(); 2].map(|()| patient(&server.url()).build().unwrap());
    let quota = Quota::gcra("1/h").unwrap().with_burst(4).unwrap();
    let time = || {
        let (seconds, micros): (u64, u64) = server.query(&["TIME"]);
        seconds * SECOND + micros
    };
    for turn in 0..8 {
        let (before, verdict) = (time(), check(&replicas[turn % 2], charge("k", quota)).await.unwrap());
        assert_eq!(verdict.charged, turn < 4);
        assert!(!verdict.charged || (before..=time()).contains(&verdict.stamp.at));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_request_takes_one_round_trip_whatever_it_does() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let charges = of_each_algorithm("5/year").map(|quota| charge("k", quota));
    let verdicts = decide(&store, &charges, Mode::AllOrNothing).await.unwrap();
    assert_eq!(server.script_calls(), 1);
    for (charge, verdict) in charges.iter().zip(verdicts) {
        store.amend(charge, Amendment::Refund(verdict.stamp)).await.unwrap();
        store.book(&Charge { cost: 7, ..*charge }, SPLIT).await.unwrap().unwrap();
        store.amend(charge, Amendment::Reset).await.unwrap();
    }
    assert_eq!(server.script_calls(), 10);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn concurrent_requests_share_calls_of_bounded_size_and_keep_their_own_answers() {
    let server = Server::start();
    let store = patient(&server.url()).clock(ManualClock::new()).build().unwrap();
    store.ready().await.unwrap();
    let before = server.script_calls();
    let caller = |index: u64| {
        let store = store.clone();
        async move {
            let (key, quota) = (index.to_string(), of_each_algorithm(&format!("{}/h", index + 5))[index as usize % 3]);
            let charges = vec![Charge { cost: 2, ..charge(&key, quota) }; 1 + index as usize % 2];
            let verdicts = decide(&store, &charges, Mode::InOrder).await.unwrap();
            assert_eq!(verdicts[0].remaining, index + 5 - 2 * charges.len() as u64);
        }
    };
    (0..2000).map(caller).collect::<JoinSet<_>>().join_all().await;
    let calls = server.script_calls() - before;
    assert!((3000 / 129..100).contains(&calls), "{calls} calls");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn the_most_limits_in_a_request_pass_and_one_more_is_an_error() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let keys: Vec<_> = (0..4097).map(|index| index.to_string()).collect();
    let quota = |index| Quota::gcra(&format!("{index}/year")).unwrap();
    let charges: Vec<_> = keys.iter().zip(1..).map(|(key, index)| charge(key, quota(index))).collect();
    let verdicts = decide(&store, &charges[..4096], Mode::AllOrNothing).await.unwrap();
    assert!(verdicts.iter().zip(0..).all(|(verdict, index)| verdict.charged && verdict.remaining == index));
    let error = decide(&store, &charges, Mode::AllOrNothing).await.unwrap_err();
    assert!(error.to_string().contains("at most 4096 limits"), "{error}");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_batch_equals_its_requests_one_by_one() {
    let (server, clock, mut rng) = (Server::start(), ManualClock::new(), fastrand::Rng::with_seed(1));
    let store = patient(&server.url()).clock(&clock).build().unwrap();
    let (keys, mut states) = (Vec::from_iter((0..12).map(|key| key.to_string())), HashMap::new());
    for round in 0..100 {
        clock.advance(Duration::from_millis(rng.u64(..700)));
        // Stretches of neighbours, some of which come again, are paused or change their limit.
        let (mut calls, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..4 {
            let quota = of_each_algorithm(["4/s", "4/s", "6/s"][rng.usize(..3)])[rng.usize(..3)];
            for key in &keys[rng.usize(..keys.len())..] {
                let (store, charge, is_pause) = (&store, charge(key, quota), rng.u8(..20) == 0);
                let state = states.entry((key, quota.algorithm())).or_insert_with(|| State::new(quota.algorithm()));
                let pause = is_pause.then_some(Amendment::Pause(100_000));
                pause.inspect(|pause| state.amend(&charge, *pause, clock.now()));
                expected.push((!is_pause).then(|| state.decide(&charge, Mode::AllOrNothing, clock.now())));
                calls.push(Box::pin(async move {
                    match pause {
                        Some(pause) => store.amend(&charge, pause).await.map(|()| None),
                        None => check(store, charge).await.map(Some),
                    }
                }));
            }
        }
        // A write of its own voids the refusals that the store remembers, so every call goes to Redis, in order.
        for (key, algorithm) in states.keys() {
            let quota = Quota::parse(*algorithm, "4/s").unwrap();
            store.amend(&charge(key, quota), Amendment::Pause(0)).await.unwrap();
        }
        assert!(calls.iter_mut().all(|call| call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()));
        for (call, expected) in calls.into_iter().zip(expected) {
            assert_eq!(call.await.unwrap(), expected, "round {round}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_batch_of_requests_with_several_limits_equals_them_one_by_one() {
    let (server, clock, mut rng) = (Server::start(), ManualClock::new(), fastrand::Rng::with_seed(1));
    let store = patient(&server.url()).clock(&clock).build().unwrap();
    let plain = MemoryStore::with_config(StoreConfig::new().clock(&clock));
    let (keys, quotas) = (["a", "b", "c", "d"], of_each_algorithm("6/s"));
    let mut by_outcome = [0; 2];
    for round in 0..200 {
        clock.advance(Duration::from_millis(rng.u64(..1200)));
        let (mut calls, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..16 {
            let mode = [Mode::AllOrNothing, Mode::InOrder][rng.usize(..2)];
            let count = rng.usize(1..5);
            let charges = Vec::from_iter((0..count).map(|_| charge(keys[rng.usize(..4)], quotas[rng.usize(..3)])));
            let mut verdicts = vec![Verdict::default(); count];
            plain.decide(&charges, mode, &mut verdicts).await.unwrap();
            by_outcome[usize::from(verdicts.iter().all(|verdict| verdict.charged))] += usize::from(count > 1);
            expected.push(verdicts);
            let store = &store;
            calls.push(Box::pin(async move { decide(store, &charges, mode).await }));
        }
        // As above, so that no call is answered from memory.
        for charge in keys.iter().flat_map(|key| quotas.map(|quota| charge(key, quota))) {
            store.amend(&charge, Amendment::Pause(0)).await.unwrap();
        }
        assert!(calls.iter_mut().all(|call| call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending()));
        for (call, expected) in calls.into_iter().zip(expected) {
            assert_eq!(call.await.unwrap(), expected, "round {round}");
        }
    }
    assert!(by_outcome.iter().all(|&requests| requests > 200), "{by_outcome:?}");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn long_schedules_equal_those_of_core_or_book_nothing() {
    let (server, clock) = (Server::start(), ManualClock::new());
    let gcra = |limit, burst| Quota::gcra(limit).unwrap().with_burst(burst).unwrap();
    for (quota, cost, books) in [
        (gcra("7/s", 1), 1_000_000, true),
        (gcra("7/s", 1), 1_000_001, false),
        (gcra("7/s", 30), 1_000_029, true),
        (gcra("7/s", 30), 1_000_030, false),
        (gcra("2500000/s", 3), 20_000, true),
        (gcra("2500000/s", 3), 40_000, false),
        (Quota::fixed_window("3/s").unwrap(), 3_000_000, true),
        (Quota::fixed_window("3/s").unwrap(), 3_000_001, false),
        (Quota::sliding_log("3/s").unwrap(), 30_000, true),
        (Quota::sliding_log("3/s").unwrap(), 30_001, false),
    ] {
        let store = patient(&server.url()).prefix(fresh_prefix()).clock(&clock).build().unwrap();
        let (one, mut state) = (charge("k", quota), State::new(quota.algorithm()));
        let all = Charge { cost, ..one };
        let expected =
            if books { Ok(state.book(&all, SPLIT, clock.now()).unwrap()) } else { Err(BookError::TooManyRuns) };
        assert!(store.book(&all, SPLIT).await.unwrap() == expected, "{cost} on {quota:?}");
        assert_eq!(check(&store, one).await.unwrap(), state.decide(&one, Mode::AllOrNothing, clock.now()));
    }
}
