//! What holds in every framework.

use std::time::Duration;

use catraca::Body;

use crate::servers::{Framework, PATH, Server};

macro_rules! suite {
    ($($module:ident: $framework:ident $($extra:ident)*;)+) => {$(
        mod $module {
            suite!(@tests $framework $($extra)*
                connections_share_a_budget_and_the_wait_is_true
                the_edge_counts_failed_authentication_and_each_rule_is_charged_once
                routes_match_the_full_path_and_a_tag_selects_its_rules
                only_a_trusted_proxy_names_the_client
                only_failures_are_counted
                the_handler_reads_the_decision_and_settles
                blocks_and_bans_and_bad_requests_are_told_apart
                a_reload_takes_a_rule_out_of_the_shadow
            );
        }
    )+};
    (@tests $framework:ident $($test:ident)+) => {$(
        #[tokio::test]
        async fn $test() {
            super::$test(super::Framework::$framework).await;
        }
    )+};
}

// A gRPC message is neither JSON nor a form, so no rule reads it.
suite! {
    axum: Axum a_body_is_read_for_a_rule_and_reaches_the_handler;
    hyper: Hyper a_body_is_read_for_a_rule_and_reaches_the_handler;
    actix: Actix a_body_is_read_for_a_rule_and_reaches_the_handler;
    tonic: Tonic;
}

const HEADERS: &str = "response.rate_limit_headers = 'x-ratelimit'\n";

pub(crate) fn rule(name: &str, key: &str, limit: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nkey = ['{key}']\nalgorithm = 'sliding-log'\nlimit = '{limit}'\n")
}

async fn connections_share_a_budget_and_the_wait_is_true(framework: Framework) {
    let server = Server::start(framework, &(HEADERS.to_owned() + &rule("r", "ip", "3/min"))).await;
    assert_eq!(server.visit("user", &["a"; 4]).await, "200:2 200:1 200:0 429:0+60");
    server.clock.advance(Duration::from_millis(58_500));
    assert!(server.call(&[]).await.body.contains("Try again in 2 s."));
    assert_eq!(server.visit("user", &["a"]).await, "429:0+2");
    server.clock.advance(Duration::from_millis(1500));
    assert_eq!(server.visit("user", &["a"]).await, "200:2");
}

async fn the_edge_counts_failed_authentication_and_each_rule_is_charged_once(framework: Framework) {
    let toml = HEADERS.to_owned() + &rule("address", "ip", "6/min") + &rule("user", "attr:user", "2/min");
    let server = Server::start(framework, &toml).await;
    let seen = server.visit("user", &["mallory", "a", "a", "a", "mallory", "b", "c"]).await;
    assert_eq!(seen, "401:5 200:1 200:0 429:0+60 401:1 200:0 429:0+60");
}

async fn routes_match_the_full_path_and_a_tag_selects_its_rules(framework: Framework) {
    for (selector, expected) in [
        (format!("routes = ['POST {PATH}']"), "200 429+60"),
        ("routes = ['/Check']".into(), "200 200"),
        ("operations = ['tagged']".into(), "200 429+60"),
    ] {
        let server = Server::start(framework, &(rule("r", "attr:user", "1/min") + &selector)).await;
        assert_eq!(server.visit("user", &["a"; 2]).await, expected, "{selector}");
    }
}

async fn only_a_trusted_proxy_names_the_client(framework: Framework) {
    for (proxies, expected) in [("", "200 429+60 429+60"), ("'127.0.0.1'", "200 200 429+60")] {
        let toml = format!("client_ip.trusted_proxies = [{proxies}]\n{}", rule("r", "ip", "1/min"));
        let server = Server::start(framework, &toml).await;
        let seen = server.visit("x-forwarded-for", &["192.0.2.1", "192.0.2.2", "192.0.2.9, 192.0.2.1"]).await;
        assert_eq!(seen, expected);
        let two_lines = [("x-forwarded-for", "192.0.2.9"), ("x-forwarded-for", "192.0.2.1")];
        assert_eq!(server.call(&two_lines).await.status, 429);
    }
}

async fn only_failures_are_counted(framework: Framework) {
    let server = Server::start(framework, &(rule("r", "ip", "2/min") + "count_statuses = [401]")).await;
    assert_eq!(server.visit("status", &["200", "404", "401", "200", "404"]).await, "200 404 401 200 404");
    assert_eq!(server.visit("user", &["mallory", "a"]).await, "401 429+60");
}

async fn the_handler_reads_the_decision_and_settles(framework: Framework) {
    let server = Server::start(framework, &rule("r", "ip", "10/min")).await;
    assert_eq!(server.call(&[]).await.headers["seen"], "None");
    server.gate.expose_decisions();
    for (cost, seen) in [("0", "Some(8)"), ("5", "Some(8)"), ("99", "Some(3)")] {
        assert_eq!(server.call(&[("settle", cost)]).await.headers["seen"], seen);
    }
    assert_eq!(server.call(&[]).await.status, 429);
}

async fn blocks_and_bans_and_bad_requests_are_told_apart(framework: Framework) {
    let toml = "client_ip.trusted_proxies = ['127.0.0.1']\nblock.ips = ['192.0.2.0/24']\n".to_owned()
        + &rule("r", "header:key", "1/min")
        + "ban = { duration = '1h' }";
    let server = Server::start(framework, &toml).await;
    assert_eq!(server.visit("x-forwarded-for", &["192.0.2.1"]).await, "403");
    assert_eq!(server.visit("key", &["a", "a", "b"]).await, "200 429+3600 200");
    assert_eq!(server.call(&[("key", "c"), ("key", "d")]).await.status, 400);
}

async fn a_reload_takes_a_rule_out_of_the_shadow(framework: Framework) {
    let server = Server::start(framework, &(rule("r", "ip", "1/min") + "shadow = true")).await;
    assert_eq!(server.visit("user", &["a"; 2]).await, "200 200");
    server.gate.reload(rule("r", "ip", "2/min").parse().unwrap()).unwrap();
    assert_eq!(server.visit("user", &["a"; 2]).await, "200 429+60");
}

async fn a_body_is_read_for_a_rule_and_reaches_the_handler(framework: Framework) {
    let toml = format!("max_body_bytes = 12\n{}", rule("r", "body:k", "1/min"));
    let server = Server::start(framework, &toml).await;
    let chunked = |parts: [&'static str; 3]| Body::from_stream(futures_lite::stream::iter(parts.map(Ok::<_, String>)));
    assert_eq!(server.post(&[], chunked([r#"{"k":"#, " 12345", "}"])).await.body, r#"{"k": 12345}"#);
    assert_eq!(server.post(&[], r#"{"k":12345}"#).await.status, 429);
    assert_eq!(server.post(&[], r#"{"k": 2}"#).await.status, 200);
    assert_eq!(server.post(&[], r#"{"k": 123456}"#).await.status, 413);

    server.gate.reload(format!("{toml}shadow = true").parse().unwrap()).unwrap();
    assert_eq!(server.post(&[], chunked(["12345678"; 3])).await.body, "12345678".repeat(3));
}
