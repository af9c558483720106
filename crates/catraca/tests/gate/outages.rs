//! The failure modes, with a real Redis that is killed and restarted.

use std::time::Duration;

use catraca::store::{LocalStore, Store};
use catraca::{FailureMode, Gate, Limiter, ManualClock, Quota, RedisStore};
use catraca_test_redis::{Server, free_port, wait_until};
use futures_lite::future::block_on;

use crate::support::{START, log_of, policy, request};

fn store(url: &str, clock: &ManualClock) -> RedisStore {
    RedisStore::builder(url).clock(clock).deadline(Duration::from_secs(30)).build().unwrap()
}

fn unreachable(clock: &ManualClock) -> RedisStore {
    store(&format!("redis://127.0.0.1:{}", free_port()), clock)
}

/// Each status in turn, with a `!` if the decision was degraded.
fn answers(gate: &Gate, line: &str, count: usize) -> String {
    let answer = |_| {
        let decision = block_on(gate.decide(&request(line)));
        format!("{}{}", decision.status().unwrap_or(200), if decision.is_degraded() { "!" } else { "" })
    };
    (0..count).map(answer).collect::<Vec<_>>().join(" ")
}

fn rule(name: &str, settings: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nroutes = ['/{name}', '/all']\nkey = ['ip']\nlimit = '2/min'\n{settings}\n")
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn a_rule_overrides_the_failure_mode_of_its_policy_until_redis_is_back() {
    let (mut server, clock) = (Server::start(), ManualClock::at(START));
    let rules = [rule("local", "failure_mode = 'local'"), rule("allow", "failure_mode = 'allow'"), rule("deny", "")];
    let toml = format!("failure_mode = 'deny'\n{}", rules.concat());
    let stores = [(); 2].map(|()| store(&server.url(), &clock));
    let replicas = stores.clone().map(|store| Gate::with_store("test", policy(&toml), store));
    assert_eq!(replicas.each_ref().map(|gate| answers(gate, "GET /all", 1)), ["200", "200"]);

    server.kill();
    for gate in &replicas {
        assert_eq!(answers(gate, "GET /all", 3), "503! 503! 503!");
        assert_eq!(answers(gate, "GET /local", 3), "200! 200! 429!", "a 503 spends nothing");
        assert_eq!(answers(gate, "GET /allow", 3), "200! 200! 200!");
        assert_eq!(answers(gate, "GET /deny", 1), "503!");
    }

    server.restart();
    wait_until("Redis is back", || stores.iter().all(|store| block_on(store.ready()).is_ok()));
    assert_eq!(replicas.each_ref().map(|gate| answers(gate, "GET /all", 2)), ["200 200", "429 429"]);
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn an_outage_is_logged_once_and_so_is_its_end() {
    let (mut server, clock) = (Server::start(), ManualClock::at(START));
    let store = store(&server.url(), &clock);
    let limiter = Limiter::with_store("login", Quota::gcra("5/min").unwrap(), store.clone());
    let limiter = limiter.with_failure_mode(FailureMode::Deny);
    let log = log_of(|| {
        for _ in 0..2 {
            server.kill();
            assert!((0..50).all(|_| block_on(limiter.check("alice")).is_degraded()));
            server.restart();
            wait_until("Redis is back", || block_on(store.ready()).is_ok());
            clock.advance(Duration::from_secs(1));
            assert!((0..5).all(|_| block_on(limiter.check("alice")).is_allowed()));
        }
    });
    let is_warning: Vec<_> = log.lines().map(|line| line.contains("WARN")).collect();
    assert_eq!(is_warning, [true, false, true, false], "{log}");
    assert!(!log.contains("alice"), "{log}");
}

#[test]
fn limiters_of_one_name_on_one_store_share_their_counters_in_an_outage_too() {
    let store = unreachable(&ManualClock::new());
    let limiter = |name| Limiter::with_store(name, Quota::gcra("2/min").unwrap(), store.clone());
    let allows = |name| block_on(limiter(name).check("alice")).is_allowed();
    assert_eq!(["login", "login", "login", "search"].map(allows), [true, true, false, true]);
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn the_memory_of_an_outage_comes_back_after_it() {
    let (mut server, clock) = (Server::start(), ManualClock::new());
    server.kill();
    let store = store(&server.url(), &clock);
    let limiter = Limiter::with_store("login", Quota::gcra("1/s").unwrap(), store.clone());
    assert!((0..2000).all(|key| block_on(limiter.check(key)).is_allowed()));
    assert_eq!(store.fallback().stats().keys, 2000);

    server.restart();
    wait_until("Redis is back", || block_on(store.ready()).is_ok());
    for _ in 0..200 {
        clock.advance(Duration::from_secs(1));
        assert!(!block_on(limiter.check("alice")).is_degraded());
    }
    assert_eq!(store.fallback().stats().keys, 0);
}
