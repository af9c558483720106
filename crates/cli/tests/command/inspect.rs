use catraca::{Gate, Policy, RedisStore, Request};
use futures_lite::future::block_on;

use crate::{assert_shows, catraca};

#[test]
fn check_shows_each_error_with_its_line() {
    let run = catraca(
        "check POLICY",
        "algoritm = 'gcra'\r\n[[rule]]\r\nname = 'é'\r\nkey = ['ip']\r\nlimit = '1/0s'\r\n",
        "",
    );
    assert!(!run.is_ok);
    assert_shows(
        &run.err,
        &[r#"POLICY:1:1: unknown setting "algoritm"; did you mean "algorithm"?"#, "POLICY:5:9:", "5 | limit = '1/0s'"],
    );
    assert_shows(&catraca("check POLICY.missing", "", "").err, &["POLICY.missing: cannot read the policy"]);
}

#[test]
fn warnings_fail_only_a_strict_check() {
    let run = catraca("check --preset notti", "", "");
    assert_eq!((run.is_ok, &*run.out), (true, "ok: 21 rules, 2 warnings\n"));
    assert_shows(&run.err, &["warning: preset notti:", "the caller chooses device"]);
    assert_eq!(
        ["notti", "smsbat"].map(|name| catraca(&format!("check --strict --preset {name}"), "", "").is_ok),
        [false, true]
    );
}

#[test]
fn explain_gives_keys_and_reasons_and_no_secret() {
    let policy = "extends = 'chatwoot'\nclient_ip.trusted_proxies = ['10.0.0.1']";
    let run = catraca(
        "explain --policy POLICY post /auth/sign_in --peer 10.0.0.1 -H X-Forwarded-For:192.0.2.9 --body mfa_token=abc",
        policy,
        "",
    );
    assert_shows(
        &run.out,
        &[
            "Client: 192.0.2.9 (named by a trusted proxy)",
            "mfa-login-ip 10/min fixed-window ip=192.0.2.9",
            "mfa-login-token 10/min fixed-window mfa_token=sha256:ba7816bf",
            "login-ip mfa_token has a value",
            "signup only for POST /api/v1/accounts",
        ],
    );
    assert_shows(&catraca("explain --preset chatwoot /health", "", "").out, &["the route is exempt"]);
    assert_shows(
        &catraca("explain --preset chatwoot POST /auth/password?email=a&email=b", "", "").out,
        &["turned away with 400"],
    );
    assert_shows(
        &catraca("explain --preset notti --operation android-delivery --attr app=a --attr plan=pro", "", "").out,
        &["500/min"],
    );
}

#[test]
fn docs_prints_the_limits_page() {
    assert_shows(&catraca("docs --preset smsbat", "", "").out, &["# SMSBAT: rate limits", "100/s, burst 150"]);
}

#[test]
fn the_published_schema_is_current() {
    let published = concat!(env!("CARGO_MANIFEST_DIR"), "/policy.schema.json");
    let is_current = std::fs::read_to_string(published).unwrap().replace('\r', "") == catraca("schema", "", "").out;
    assert!(is_current, "run: cargo run -p catraca-cli -- schema > {published}");
}

#[test]
#[ignore = "needs redis-server: run with --include-ignored"]
fn usage_and_reset_reach_a_services_counters() {
    let server = catraca_test_redis::Server::start();
    let store = RedisStore::builder(server.url()).deadline(std::time::Duration::from_secs(5)).build().unwrap();
    let gate = Gate::with_store("api", Policy::preset("joinotify").unwrap(), store);
    let request = Request::new("POST", "/messages").with_attr("account", "a").with_attr("api_key", "hunter2");
    assert_eq!(block_on(gate.decide(&request.with_cost(7))).remaining(), Some(493));

    let run = |command| {
        catraca(&format!("{command} --preset joinotify --store {} --gate api send hunter2", server.url()), "", "").out
    };
    assert_shows(&run("usage"), &["used 7\n", "remaining 493", "api_key=sha256:"]);
    assert!(!run("reset").contains("hunter2"));
    assert_shows(&run("usage"), &["used 0\n"]);
}
