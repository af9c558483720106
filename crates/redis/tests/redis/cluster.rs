use std::time::Duration;

use catraca_core::{Charge, Mode, Outcome, State, Verdict};
use catraca_redis::RedisStore;
use catraca_store::ManualClock;
use catraca_test_redis::{Cluster, Server};
use tokio::task::{JoinSet, block_in_place};

use crate::support::*;

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|index| format!("{{user}}{index}")).collect()
}

fn stored(node: &Server) -> Vec<String> {
    node.query(&["KEYS", "*"])
}

/// The URL is a plain one, as from somebody who does not know that it is a cluster.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn keys_under_a_ceiling_are_limited_across_slots() {
    let cluster = Cluster::start();
    let store = patient(&cluster.nodes[0].url()).build().unwrap();
    let caller = |key: String| {
        let store = store.clone();
        async move {
            let (charges, mut admitted) = ([charge("account", yearly(50)), charge(&key, yearly(2))], 0);
            for _ in 0..4 {
                admitted += u64::from(decide(&store, &charges, Mode::AllOrNothing).await.unwrap()[1].charged);
            }
            admitted
        }
    };
    let admitted = keys(20).into_iter().map(caller).collect::<JoinSet<_>>().join_all().await;
    assert!(admitted.iter().all(|count| *count <= 2));
    let total: u64 = admitted.iter().sum();
    assert_eq!(remaining(&store, charge("account", yearly(50))).await, 50 - total, "refusals are refunded");
    let mut total = total;
    for key in keys(40) {
        total += caller(key).await;
    }
    assert_eq!(total, 50);
    assert!(cluster.nodes.iter().all(|node| !stored(node).is_empty()), "braces in a key are no hash tag");
    assert!(store.clear().await.unwrap() > 25);
    assert!(cluster.nodes.iter().all(|node| stored(node).is_empty()));
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn one_caller_gets_the_answers_of_core() {
    let (cluster, clock, mut rng) = (Cluster::start(), ManualClock::new(), fastrand::Rng::with_seed(1));
    let store = patient(&cluster.url()).clock(&clock).build().unwrap();
    let quotas = of_each_algorithm("5/s");
    let counters: Vec<_> = ["a", "b"].into_iter().flat_map(|key| quotas.map(|quota| charge(key, quota))).collect();
    let mut states: Vec<_> = counters.iter().map(|counter| State::new(counter.quota.algorithm())).collect();
    for step in 0..1500 {
        clock.advance(Duration::from_millis(rng.u64(..200)));
        let mode = [Mode::AllOrNothing, Mode::InOrder, Mode::Peek][rng.usize(..3)];
        let picks: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(..counters.len())).collect();
        let charge = |pick: &usize| Charge { cost: rng.u64(..3), shadow: rng.u8(..6) == 0, ..counters[*pick] };
        let charges: Vec<_> = picks.iter().map(charge).collect();

        let is_picked = |(index, _): &(usize, _)| picks.contains(index);
        let (seated, mut picked): (Vec<_>, Vec<_>) = states.iter_mut().enumerate().filter(is_picked).unzip();
        let seats: Vec<_> = picks.iter().map(|pick| seated.binary_search(pick).ok()).collect();
        let mut expected = vec![Verdict::default(); picks.len()];
        catraca_core::decide::<catraca_core::AnyUsage>(&mut picked, &seats, &charges, mode, clock.now(), &mut expected);
        assert_eq!(decide(&store, &charges, mode).await.unwrap(), expected, "step {step}: {mode:?} {charges:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn resharding_under_load_loses_no_request_and_no_charge() {
    let (cluster, keys, quota) = (Cluster::start(), keys(12), yearly(1_000_000));
    let store = patient(&cluster.url()).build().unwrap();
    let load = Load::start(&store, &keys, quota);
    within(30, "every key exists", async || cluster.nodes.iter().flat_map(stored).count() == keys.len()).await;
    for key in stored(&cluster.nodes[0]) {
        let (source, slot) = (&cluster.nodes[0], cluster.nodes[0].query(&["CLUSTER", "KEYSLOT", &key]));
        let asks = source.statistic("errorstat_ASK:count=");
        let is_asked = || source.statistic("errorstat_ASK:count=") > asks;
        cluster.nodes[1].query::<()>(&["SCRIPT", "FLUSH"]);
        block_in_place(|| cluster.move_slot(slot, 0, 1, || catraca_test_redis::wait_until("an ASK", is_asked)));
    }
    let tally = load.stop().await;
    let mut charged = 0;
    for key in &keys {
        charged += quota.count() - remaining(&store, charge(key, quota)).await;
    }
    assert_eq!((tally.failed, tally.allowed), (0, charged));
    assert!(stored(&cluster.nodes[0]).is_empty());
    within(30, "the store learns the new layout", async || {
        let moved = cluster.nodes[0].statistic("errorstat_MOVED:count=");
        decide(&store, &keys.iter().map(|key| charge(key, quota)).collect::<Vec<_>>(), Mode::Peek).await.unwrap();
        cluster.nodes[0].statistic("errorstat_MOVED:count=") == moved
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_refusal_stands_when_the_node_of_a_later_limit_is_down() {
    let (mut cluster, keys) = (Cluster::start(), keys(12));
    let store = patient(&cluster.url()).build().unwrap();
    let charges: Vec<_> = keys.iter().map(|key| charge(key, yearly(1))).collect();
    assert!(allows(&store, charges[0]).await);
    cluster.nodes.iter_mut().filter(|node| stored(node).is_empty()).for_each(Server::kill);
    assert!(decide(&store, &charges[1..], Mode::Peek).await.is_err());
    for mode in [Mode::AllOrNothing, Mode::InOrder] {
        let verdicts = decide(&store, &charges, mode).await.unwrap();
        assert!(verdicts[0].outcome == Outcome::Limited && verdicts.iter().all(|verdict| !verdict.charged));
    }
}

/// Some managed services are a cluster behind one address. This one has all the slots and does not say what it is.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_cluster_that_passes_for_one_server_limits_all_the_same() {
    let server = Server::with("cluster-enabled yes\ncluster-port {spare}\nrename-command HELLO \"\"");
    server.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    within(30, "it serves", async || server.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")).await;
    let store = patient(&server.url()).build().unwrap();
    let caller = |key: String| {
        let store = store.clone();
        async move {
            let charges = [charge(&key, yearly(1)), charge("account", yearly(5))];
            decide(&store, &charges, Mode::AllOrNothing).await.unwrap()[1].charged
        }
    };
    let admitted = keys(300).into_iter().map(caller).collect::<JoinSet<_>>().join_all().await;
    assert_eq!(admitted.into_iter().filter(|is_admitted| *is_admitted).count(), 5);
    assert!(server.statistic("errorstat_CROSSSLOT:count=") > 0);
}

async fn survives_the_loss_of_a_primary(lose: impl FnOnce(&mut Server)) {
    let (mut cluster, keys) = (Cluster::start(), keys(12));
    cluster.add_replica(0);
    // The only node in the URL is the one that is lost.
    let store = RedisStore::builder(cluster.nodes[0].url()).deadline(Duration::from_millis(500)).build().unwrap();
    let spent: Vec<_> = keys.iter().map(|key| charge(key, of_each_algorithm("1/year")[1])).collect();
    for charge in &spent {
        within(30, "the key is spent", async || check(&store, *charge).await.is_ok()).await;
    }
    let size = |node: &Server| node.query::<u64>(&["DBSIZE"]);
    within(30, "the keys are replicated", async || size(&cluster.nodes[3]) == size(&cluster.nodes[0])).await;

    let load = Load::start(&store, &keys, yearly(1_000_000));
    lose(&mut cluster.nodes[0]);
    let serves = |node: &Server| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
    within(60, "the replica takes over", async || {
        cluster.nodes[3].query::<String>(&["INFO"]).contains("role:master") && cluster.nodes[1..].iter().all(serves)
    })
    .await;
    within(2, "limiting resumes", async || decide(&store, &spent, Mode::Peek).await.is_ok()).await;
    assert!(load.stop().await.failed > 0);
    within(30, "every key is still spent", async || {
        let verdicts = decide(&store, &spent, Mode::Peek).await;
        verdicts.is_ok_and(|verdicts| verdicts.iter().all(|verdict| verdict.remaining == 0))
    })
    .await;
    within(30, "it is ready", async || store.ready().await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_primary_that_dies_under_load_is_left_for_its_replica() {
    survives_the_loss_of_a_primary(Server::kill).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_primary_that_falls_silent_under_load_is_left_for_its_replica() {
    survives_the_loss_of_a_primary(|primary| primary.freeze()).await;
}
