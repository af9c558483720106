//! Pins the Redis keys that a policy's rules come to. A change here needs a new version in the keys.

use std::time::Duration;

use catraca::{Gate, RedisStore, Request};
use catraca_test_redis::Server;

use crate::support::{from, policy, request};

const SETTINGS: &str = "[client_ip]\nipv6_prefix = 48\n[fields.secret]\nfrom = ['attr:token']\nsecret = true\n";

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_rules_keys_are_those_of_version_1() {
    let server = Server::start();
    let store = RedisStore::builder(server.url()).deadline(Duration::from_secs(30)).build().unwrap();
    let pin = async |key: &str, request: &Request<'_>, digest: &str| {
        let toml = format!("{SETTINGS}[[rule]]\nname = 'send'\nalgorithm = 'gcra'\nlimit = '5/min'\nkey = {key}");
        assert!(Gate::with_store("api", policy(&toml), store.clone()).decide(request).await.is_allowed());
        let stored: Vec<String> = server.query(&["KEYS", "*"]);
        assert_eq!(stored, [format!("catraca:v1:g:api:send:g:60000000:{digest}")], "{key}");
        server.query::<()>(&["FLUSHALL"]);
    };

    let long = "x".repeat(65);
    let ana = request("GET /")
        .with_attr("user", "ana")
        .with_attr("token", "ana")
        .with_attr("long", &long)
        .with_attr("short", &long[1..]);
    for (key, digest) in [
        ("[]", "FI3pxaekTRnlbNmuGlVL9g"),
        ("['ip']", "Wck5YMMG34zXV4wl62dpEA"),
        ("['attr:missing']", "Wck5YMMG34zXV4wl62dpEA"),
        ("['attr:user']", "e1CUPas_f5L0EgypoDHXdw"),
        ("['attr:user', 'ip']", "mX5bBWejgkzCmBGTBUzvmw"),
        ("['secret']", "4Hb_h4iL48cx0vZ70oe90A"),
        ("['attr:long']", "u13bc2xBjUH32Lhyd8wcJg"),
        ("['attr:short']", "cml952cnpOmBxLrUbCyhgg"),
    ] {
        pin(key, &ana, digest).await;
    }
    pin("['ip']", &from("2001:db8:1:2::3"), "zH2HshXGG3Q5PURy3X0GUg").await;
}
