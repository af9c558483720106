use std::net::IpAddr;
use std::time::Duration;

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
fn the_manual_shows_what_the_command_prints() {
    let manual = include_str!("../../../../docs/cli.md").replace('\r', "");
    let policy = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let line = |peer, second, request| format!("{peer} - - [10/Oct/2024:13:55:{second} +0000] \"{request}\" 200 5\n");
    let log = [36, 36, 36, 36, 36, 37, 37].map(|second| line("203.0.113.7", second, "POST /login")).concat()
        + &line("2001:db8::1", 37, "GET /").repeat(2);
    for printed in [
        catraca("check POLICY", policy, "").out,
        catraca("check POLICY", &policy.replace("limit = \"5", "limt = \"5"), "").err.replace("POLICY", "limits.toml"),
        catraca("explain --policy POLICY GET /login --peer 10.0.0.1 -H X-Forwarded-For:203.0.113.7", policy, "").out,
        catraca("replay --policy POLICY -", policy, log).out,
    ] {
        assert!(manual.contains(&format!("\n{}\n```", printed.trim_end())), "{printed}");
    }
}

#[test]
fn the_readmes_policy_has_no_mistakes() {
    let readme = include_str!("../../../../README.md").replace('\r', "");
    let policy = readme.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let policy: catraca::Policy = policy.parse().unwrap();
    assert_eq!((policy.rules().len(), policy.warnings().len()), (2, 0));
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
fn the_reference_has_every_setting_of_the_schema() {
    let reference = include_str!("../../../../docs/policy.md");
    let schema: serde_json::Value = serde_json::from_str(&catraca("schema", "", "").out).unwrap();
    let tables = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    for setting in tables.filter_map(|table| table["properties"].as_object()).flat_map(|table| table.keys()) {
        let forms = [format!("`{setting}`"), format!("[{setting}]"), format!("[{setting}.")];
        assert!(forms.iter().any(|form| reference.contains(form)), "{setting}");
    }
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn reset_lifts_a_ban_under_the_services_prefix_and_plan() {
    let server = catraca_test_redis::Server::start();
    let policy = "[[rule]]\nname = 'r'\nalgorithm = 'sliding-log'\nkey = ['ip', 'attr:user']\nlimit = '1/day'\n\
                  plans.pro = '2/day'\nban = { duration = '2day' }";
    let store = RedisStore::builder(server.url()).prefix("shop").deadline(Duration::from_secs(5)).build().unwrap();
    let gate = Gate::with_store("api", policy.parse().unwrap(), store);
    let request = Request::new("GET", "/").with_peer(IpAddr::from([192, 0, 2, 1])).with_attr("plan", "pro");
    let allows = |user| block_on(gate.decide(&request.clone().with_attr("user", user))).is_allowed();
    assert_eq!(["ana", "ana", "ana", "bob"].map(allows), [true, true, false, true]);

    let run = |command, key| {
        let service = format!("--policy POLICY --store {} --gate api --prefix shop --plan pro", server.url());
        catraca(&format!("{command} {service} {key}"), policy, "")
    };
    assert_shows(&run("usage", "r 192.0.2.1 ana").out, &["limit 2/day", "used 2\n", "banned for"]);
    assert_shows(&run("reset", "r 192.0.2.1").err, &["the key is (ip, attr:user), so give 2 values"]);
    assert_shows(&run("reset", "r 192.0.2.1 ana").out, &["which had used 2"]);
    assert_shows(&run("usage", "r 192.0.2.1 ana").out, &["used 0\n remaining 2\n"]);
    assert_shows(&run("usage", "r 192.0.2.1 bob").out, &["used 1\n"]);
    assert!(!run("usage", "r 192.0.2.1 ana").out.contains("banned"));
}

#[test]
fn usage_fails_when_redis_is_down() {
    let store = format!("redis://:hunter2@127.0.0.1:{}", catraca_test_redis::free_port());
    for command in ["usage", "reset"] {
        let run = catraca(&format!("{command} --preset notti --store {store} --gate api login ::1"), "", "");
        assert!(!run.is_ok && run.out.is_empty() && !run.err.contains("hunter2"), "{}", run.err);
    }
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn usage_and_reset_reach_a_services_counters() {
    let server = catraca_test_redis::Server::start();
    let store = RedisStore::builder(server.url()).deadline(Duration::from_secs(5)).build().unwrap();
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
