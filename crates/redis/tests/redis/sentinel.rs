use std::time::Duration;

use catraca_redis::RedisStore;
use catraca_test_redis::{Sentinels, Server, free_port};

use crate::support::*;

fn is_named_primary(group: &Sentinels, server: &Server) -> bool {
    group.sentinels.iter().all(|sentinel| {
        sentinel.query::<(String, u16)>(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"]).1 == server.port()
    })
}

async fn exhaust_and_replicate(store: &RedisStore, group: &Sentinels) {
    within(30, "it connects", async || check(store, charge("spent", yearly(1))).await.is_ok()).await;
    within(30, "the key is replicated", async || group.replica.query::<u64>(&["DBSIZE"]) == 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn the_loss_of_the_primary_under_load_ends_on_its_replica() {
    let mut group = Sentinels::start();
    let store = RedisStore::builder(group.url()).deadline(Duration::from_secs(1)).build().unwrap();
    exhaust_and_replicate(&store, &group).await;
    let load = Load::start(&store, &["k".into()], yearly(1_000_000));
    group.primary.kill();
    within(60, "the sentinels fail over", async || is_named_primary(&group, &group.replica)).await;
    within(2, "limiting resumes", async || check(&store, charge("probe", yearly(1000))).await.is_ok()).await;
    assert!(!allows(&store, charge("spent", yearly(1))).await);
    assert!(load.stop().await.failed > 0);
    assert!(store.clear().await.unwrap() >= 2);
}

/// The old primary gives no error: it stays up and takes writes for some seconds.
#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_planned_failover_is_followed_even_after_the_first_sentinel_is_lost() {
    let mut group = Sentinels::start();
    let store = patient(&group.url()).build().unwrap();
    exhaust_and_replicate(&store, &group).await;
    drop(group.sentinels.remove(0));
    let fail_over = ["SENTINEL", "FAILOVER", "main"];
    within(30, "a failover starts", async || group.sentinels[0].try_query::<()>(&fail_over).is_ok()).await;
    within(60, "the sentinels fail over", async || is_named_primary(&group, &group.replica)).await;
    within(2, "the store follows", async || store.ready().await.is_ok() && group.replica.script_calls() > 0).await;
    assert!(!allows(&store, charge("spent", yearly(1))).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn sentinels_have_their_own_password_and_may_be_down_or_misnamed() {
    let group = Sentinels::start();
    let (sentinel, dead) = (&group.sentinels[0], free_port());
    let fault = async |url: String| patient(&url).build().unwrap().ready().await.unwrap_err().to_string();
    assert!(fault(sentinel.url()).await.contains("use redis+sentinel://"));
    assert!(fault(group.url().replace("/main", "/mian")).await.contains("no primary named \"mian\""));

    sentinel.query::<()>(&["ACL", "SETUSER", "default", "resetpass", ">watch"]);
    group.primary.query::<()>(&["ACL", "SETUSER", "app", "on", ">data", "~*", "+@all"]);
    group.sentinels[1].freeze();
    let hosts = [dead, group.sentinels[1].port(), sentinel.port()].map(|port| format!("127.0.0.1:{port}")).join(",");
    let url = format!("redis+sentinel://app:data@{hosts}/main/1");
    for builder in
        [patient(&format!("{url}?sentinel_password=watch")), patient(&url).sentinel_login("default", "watch")]
    {
        assert!(allows(&builder.build().unwrap(), charge("k", yearly(2))).await);
    }
    assert_eq!(group.primary.statistic("db1:keys="), 1);
}
