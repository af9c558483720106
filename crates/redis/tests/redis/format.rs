//! Pins what is stored. A change here needs a new version in the keys, and a change to docs/redis.md.

use std::time::Duration;

use catraca_core::{Algorithm, Amendment, Ban, Booking, Charge, Mode, Name, Quota};
use catraca_store::{ManualClock, Store};
use catraca_test_redis::Server;

use crate::support::*;

/// The first 16 bytes of the SHA-256 of `salice`: the key's type, and then its value.
const ALICE: &str = "Xg8hetp6elfM4fHv8j3Low";

fn doubles(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| (*number as f64).to_le_bytes()).collect()
}

fn integers(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|(number, bytes)| number.to_le_bytes().into_iter().take(*bytes)).collect()
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn keys_and_values_are_those_of_version_1() {
    let (server, clock) = (Server::start(), ManualClock::new());
    let (store, now) = (patient(&server.url()).clock(&clock).build().unwrap(), clock.now());
    let value = |key: &str| server.query::<Vec<u8>>(&["GET", &format!("catraca:v1:{key}:60000000:{ALICE}")]);
    let (limiter, rule) = (Name::limiter("log in"), Name::rule("api", "send"));
    let [window, gcra, log] = of_each_algorithm("7/min");

    let window = Charge::new(&limiter, "alice".into(), window, 2);
    check(&store, window).await.unwrap();
    let usage = doubles(&[now + 60_000_000, 2, 7]);
    assert_eq!(value("l:log%20in:w"), [&[0], &usage[..]].concat());
    store.amend(&window, Amendment::Pause(5)).await.unwrap();
    assert_eq!(value("l:log%20in:w"), [vec![1], doubles(&[now + 5, 0, 0, 0, 0, 0]), usage].concat());

    check(&store, Charge::new(&rule, "alice".into(), gcra, 1)).await.unwrap();
    assert_eq!(value("g:api:send:g"), [vec![0], doubles(&[now, 60_000_000, 7])].concat());
    check(&store, Charge::new(&rule, "alice".into(), Quota::gcra("3/min").unwrap(), 1)).await.unwrap();
    assert_eq!(value("g:api:send:g"), [vec![0], doubles(&[now, 120_000_000 / 3, 0, 3, 7])].concat());

    check(&store, Charge::new(&rule, "alice".into(), log, 1)).await.unwrap();
    clock.set(now + 9);
    check(&store, Charge::new(&rule, "alice".into(), log, 3)).await.unwrap();
    let header = integers(&[(now + 9, 7), (2, 3), (now, 7), (0, 3), (36, 3), (1, 3), (2, 7), (3, 7)]);
    let hits = integers(&[(now, 4), (now + 9, 4), (0, 7)]);
    assert_eq!(value("g:api:send:s"), [vec![0], header, hits, vec![0; 21]].concat());
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn bans_resets_and_long_logs_are_those_of_version_1() {
    let (server, clock) = (Server::start(), ManualClock::new());
    let (store, now) = (patient(&server.url()).clock(&clock).build().unwrap(), clock.now());
    let take = || server.query::<Vec<u8>>(&["GETDEL", &server.query::<String>(&["RANDOMKEY"])]);
    let [first, max, forget] = [7, 100, 11].map(Duration::from_secs);
    let ban = Ban::new(first, 2, max, forget).unwrap();
    let window = Charge { ban: Some(&ban), ..charge("k", Quota::fixed_window("1/min").unwrap()) };

    while allows(&store, window).await {}
    let marks = doubles(&[0, now + 7_000_000, 7_000_000, now + 18_000_000, 0, 0]);
    assert_eq!(take(), [vec![1], marks, doubles(&[now + 60_000_000, 1, 1])].concat());

    let gcra = charge("k", Quota::gcra("1/min").unwrap());
    check(&store, gcra).await.unwrap();
    store.amend(&gcra, Amendment::Reset).await.unwrap();
    assert_eq!(take(), [vec![1], doubles(&[0, 0, 0, 0, now, now + 60_000_000]), doubles(&[0; 5])].concat());

    for (period, width) in [(1 << 32, 4), ((1 << 32) + 1, 5), (1 << 40, 5), ((1 << 40) + 1, 6)] {
        let log = charge("k", Quota::new(Algorithm::SlidingLog, 2, Duration::from_micros(period)).unwrap());
        check(&store, log).await.unwrap();
        store.amend(&log, Amendment::Pause(5)).await.unwrap();
        let header = integers(&[(now, 7), (1, 3), (now, 7), (0, 3), (width as u64 + 32, 3), (0, 3), (0, 7), (0, 7)]);
        let marks = doubles(&[now + 5, 0, 0, 0, 0, 0]);
        assert_eq!(take(), [vec![1], marks, header, integers(&[(now, width)]), vec![0; 32]].concat(), "{period}");
    }
}

fn lifetimes(server: &Server) -> Vec<i64> {
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    keys.iter().map(|key| server.query(&["PTTL", key])).collect()
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_drained_burst_expires_when_it_is_back() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let charge = charge("k", Quota::gcra("1/15s").unwrap().with_burst(3).unwrap());
    while allows(&store, charge).await {}
    assert!(matches!(lifetimes(&server)[..], [40_000..=47_000]), "{:?}", lifetimes(&server));
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn every_key_expires_under_parallel_callers_across_window_ends() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let keys = ["a", "b", "c"].map(String::from);
    let loads = of_each_algorithm("3/5ms").map(|quota| Load::start(&store, &keys, quota));
    within(30, "many windows end", async || {
        // -2 is a key that has expired since it was listed, and -1 one that never will.
        assert!(lifetimes(&server).iter().all(|millis| *millis != -1 && *millis <= 2100));
        server.script_calls() > 200
    })
    .await;
    for load in loads {
        assert_eq!(load.stop().await.failed, 0);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_key_outlives_whatever_it_holds() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let hour = Duration::from_secs(3600);
    let ban = Ban::new(hour, 1, hour, hour).unwrap();
    let lives = |seconds: i64| {
        let range = (seconds - 120) * 1000..(seconds + 120) * 1000;
        assert!(matches!(lifetimes(&server)[..], [millis] if range.contains(&millis)), "{:?}", lifetimes(&server));
        server.query::<()>(&["FLUSHALL"]);
    };
    for quota in of_each_algorithm("1/min") {
        let charge = charge("k", quota);
        check(&store, charge).await.unwrap();
        store.amend(&charge, Amendment::Pause(1)).await.unwrap();
        store.amend(&charge, Amendment::Pause(3_600_000_000)).await.unwrap();
        lives(3600);
        store.book(&Charge { cost: 100, ..charge }, Booking { split: true, within: u64::MAX }).await.unwrap().unwrap();
        lives(6000);
        while allows(&store, Charge { ban: Some(&ban), ..charge }).await {}
        lives(7200);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_log_in_use_never_expires_before_its_newest_hit() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    let charge = charge("k", Quota::sliding_log("100/10s").unwrap());
    // Few enough hits to stay in the log's first allocation, over more than the slack of its expiry.
    for _ in 0..7 {
        let counts_until = check(&store, charge).await.unwrap().stamp.at / 1000 + 10_000;
        let key = server.query::<Vec<String>>(&["KEYS", "*"]).remove(0);
        assert!(server.query::<u64>(&["PEXPIRETIME", &key]) > counts_until);
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn round_numbers_reach_redis_as_digits() {
    let server = Server::start();
    let store = patient(&server.url()).build().unwrap();
    for limit in ["1/100s", "100000000/100s", "1000000000000/10000000s"] {
        let charges = of_each_algorithm(limit).map(|quota| Charge { cost: quota.count(), ..charge(limit, quota) });
        assert!(decide(&store, &charges, Mode::AllOrNothing).await.unwrap().iter().all(|verdict| verdict.charged));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_value_that_somebody_else_wrote_causes_no_panic_and_no_hang() {
    let server = Server::start();
    let store = patient(&server.url()).clock(ManualClock::new()).build().unwrap();
    for quota in of_each_algorithm("5/min") {
        for junk in ["x", &"\u{1}".repeat(25), &"\u{7f}".repeat(25), &"\u{7f}".repeat(41), &"z".repeat(300)] {
            server.query::<()>(&["FLUSHALL"]);
            check(&store, charge("bad", quota)).await.unwrap();
            server.query::<()>(&["SET", &server.query::<Vec<String>>(&["KEYS", "*"])[0], junk]);
            for mode in [Mode::Peek, Mode::InOrder] {
                _ = decide(&store, &[charge("bad", quota)], mode).await;
            }
            assert_eq!(check(&store, charge("good", quota)).await.unwrap().remaining, 4);
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn clear_deletes_its_own_prefix_and_nothing_else() {
    let server = Server::start();
    let [glob, plain, longer] =
        ["a*", "ab", "a*:v1"].map(|prefix| patient(&server.url()).prefix(prefix).build().unwrap());
    let keys: Vec<_> = (0..2500).map(|index| index.to_string()).collect();
    let charges: Vec<_> = keys.iter().map(|key| charge(key, yearly(1))).collect();
    for store in [&glob, &plain, &longer] {
        decide(store, &charges, Mode::InOrder).await.unwrap();
    }
    assert!(!allows(&glob, charges[0]).await);
    assert_eq!(glob.clear().await, Ok(2500));
    assert_eq!(server.query::<u64>(&["DBSIZE"]), 5000);
    assert!(allows(&glob, charges[0]).await);
}
