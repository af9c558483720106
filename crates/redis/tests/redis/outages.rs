//! Redis is down, slow, silent or changed. These are the only tests on real time, since deadlines are.

use std::net::TcpListener;
use std::time::Duration;

use catraca_core::Mode;
use catraca_redis::RedisStore;
use catraca_store::Unavailable;
use catraca_test_redis::{Proxy, Relay, Server};
use tokio::task::JoinSet;

use crate::support::*;

async fn connected(url: &str, deadline_millis: u64) -> RedisStore {
    let store = RedisStore::builder(url).deadline(Duration::from_millis(deadline_millis)).build().unwrap();
    within(30, "it connects", async || store.ready().await.is_ok()).await;
    store
}

async fn resumes(store: &RedisStore) {
    within(2, "limiting resumes", async || check(store, charge("probe", yearly(1000))).await.is_ok()).await;
}

fn waited_for_the_deadline(error: &Unavailable) -> bool {
    error.to_string().contains(" within ")
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_service_boots_with_redis_down_and_finds_it_later() {
    let mut server = Server::start();
    server.kill();
    let store = patient(&server.url()).build().unwrap();
    let error = check(&store, charge("k", yearly(1))).await.unwrap_err();
    assert!(error.to_string().contains(&format!("127.0.0.1:{}", server.port())), "{error}");
    assert!(store.ready().await.is_err());
    server.restart();
    resumes(&store).await;
    assert!(allows(&store, charge("k", yearly(1))).await, "what failed is not charged later");
}

#[tokio::test]
async fn a_server_that_accepts_and_never_answers_holds_up_only_the_first_requests() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let store = RedisStore::new(format!("redis://{}", silent.local_addr().unwrap())).unwrap();
    let mut waited = 0;
    for _ in 0..1000 {
        waited += u32::from(waited_for_the_deadline(&check(&store, charge("k", yearly(1))).await.unwrap_err()));
    }
    assert!(waited <= 3, "{waited} waited");
}

#[tokio::test]
async fn the_queue_is_bounded() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let store = patient(&format!("redis://{}", silent.local_addr().unwrap())).build().unwrap();
    let caller = |store| async move { decide(&store, &[charge("k", yearly(1))], Mode::Peek).await };
    let mut callers: JoinSet<_> = (0..66_000).map(|_| caller(store.clone())).collect();
    for _ in 65_536..66_000 {
        let error = callers.join_next().await.unwrap().unwrap().unwrap_err();
        assert!(error.to_string().contains("too many requests are waiting"), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_long_silence_holds_up_only_the_first_requests_and_charges_none_of_the_rest() {
    let server = Server::start();
    let store = connected(&server.url(), 100).await;
    let (charge, mut waited) = (charge("k", yearly(2000)), 0);
    server.freeze();
    // Long enough for attempts to connect to pile up and time out.
    for _ in 0..1000 {
        waited += u32::from(waited_for_the_deadline(&check(&store, charge).await.unwrap_err()));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert!((1..=3).contains(&waited), "{waited} waited");
    server.thaw();
    resumes(&store).await;
    let charged = 2000 - remaining(&patient(&server.url()).build().unwrap(), charge).await;
    assert!(charged <= 4, "{charged} were charged, though only those sent before the breaker opened may be");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn requests_that_were_still_queued_at_their_deadline_are_never_sent() {
    let server = Server::start();
    let store = connected(&server.url(), 500).await;
    server.freeze();
    let caller = |store| async move { check(&store, charge("k", yearly(5000))).await };
    let results = (0..2000).map(|_| caller(store.clone())).collect::<JoinSet<_>>().join_all().await;
    assert!(results.iter().all(Result::is_err));
    server.thaw();
    resumes(&store).await;
    let left = remaining(&patient(&server.url()).build().unwrap(), charge("k", yearly(5000))).await;
    assert!(5000 - left <= 512, "at most four calls are in flight");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn one_late_reply_fails_one_request_and_keeps_the_connection() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (store, charge) = (connected(&proxy.url(), 1000).await, charge("k", yearly(10)));
    let greetings = server.statistic("cmdstat_hello:calls=");
    proxy.relay(Relay::Hold);
    assert!(waited_for_the_deadline(&check(&store, charge).await.unwrap_err()));
    proxy.relay(Relay::Pass);
    assert_eq!(check(&store, charge).await.unwrap().remaining, 8, "the late reply goes to nobody else");
    assert_eq!(server.statistic("cmdstat_hello:calls="), greetings);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_call_whose_reply_is_lost_is_charged_once() {
    let server = Server::start();
    let proxy = Proxy::to(server.port());
    let (store, charge) = (connected(&proxy.url(), 30_000).await, charge("k", yearly(10)));
    proxy.relay(Relay::DropOne);
    assert!(check(&store, charge).await.is_err());
    assert_eq!(remaining(&store, charge).await, 9);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_flushed_script_costs_no_error_and_no_second_charge() {
    let server = Server::start();
    let (store, charge) = (patient(&server.url()).build().unwrap(), charge("k", yearly(3)));
    assert!(allows(&store, charge).await && allows(&store, charge).await);
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    assert!(allows(&store, charge).await);
    assert!(!allows(&store, charge).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn an_idle_connection_that_redis_closes_costs_no_request() {
    let server = Server::start();
    let store = connected(&server.url(), 30_000).await;
    server.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    within(30, "it reconnects unasked", async || server.statistic("cmdstat_hello:calls=") == 2).await;
    assert!(allows(&store, charge("k", yearly(1))).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn limiting_resumes_after_a_restart_under_load() {
    let mut server = Server::start();
    let store = connected(&server.url(), 1000).await;
    let load = Load::start(&store, &["k".into()], yearly(1_000_000));
    within(30, "the load runs", async || server.script_calls() > 20).await;
    server.kill();
    within(30, "the loss shows", async || store.ready().await.is_err()).await;
    server.restart();
    resumes(&store).await;
    assert!(load.stop().await.allowed > 0);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_demoted_primary_is_left_for_the_new_one() {
    let (old, new) = (Server::start(), Server::start());
    let name = Proxy::to(old.port());
    let store = connected(&name.url(), 30_000).await;
    name.point_at(new.port());
    old.query::<()>(&["REPLICAOF", "127.0.0.1", &new.port().to_string()]);
    resumes(&store).await;
    assert_eq!(new.query::<u64>(&["DBSIZE"]), 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_redis_that_is_out_of_memory_is_unavailable_until_it_is_not() {
    let server = Server::start();
    let (store, charge) = (connected(&server.url(), 30_000).await, charge("k", yearly(1)));
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = check(&store, charge).await.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    assert!(allows(&store, charge).await);
}
