use crate::{assert_shows, catraca};

const TWO_A_MINUTE: &str = "[[rule]]\nname = 'r'\nalgorithm = 'sliding-log'\nkey = ['ip']\nlimit = '2/min'\n";

const TRACE: &str = r#"{"at_us": 1700006400000000, "peer": "192.0.2.1:5000", "cost": 2}

{"at_us": 1700006448500000, "peer": "192.0.2.1", "method": "POST", "path": "/a?b", "headers": [["a", "b"]], "attrs": {"n": 1}, "body": null}
"#;

const ANSWERS: &str = r#"{"allowed":true,"rule":"r","remaining":0,"retry_after_us":null,"status":null,"headers":{},"body":null}
{"allowed":false,"rule":"r","remaining":0,"retry_after_us":11500000,"status":429,"headers":{"content-type":"text/plain","retry-after":"12"},"body":"no"}
"#;

fn answers(store: &str, trace: &str) -> String {
    catraca(
        &format!("replay --policy POLICY --store {store} --json -"),
        &format!("{TWO_A_MINUTE}[response]\nbody = 'no'"),
        trace,
    )
    .out
}

#[test]
fn each_request_gets_one_line_of_json() {
    assert_eq!(answers("sharded", TRACE), ANSWERS);
    assert_eq!(answers("memory", &format!("\u{feff}{}", TRACE.trim_end().replace('\n', " \r\n"))), ANSWERS);
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn redis_gives_the_same_answers_and_keeps_nothing() {
    let server = catraca_test_redis::Server::start();
    server.query::<()>(&["SET", "other", "1"]);
    assert_eq!(answers(&server.url(), TRACE), ANSWERS);
    assert_eq!(answers(&server.url(), &format!("{TRACE}junk")), ANSWERS);
    assert_eq!(server.query::<u64>(&["DBSIZE"]), 1);
}

#[test]
fn a_store_that_is_down_is_an_error_that_keeps_its_password() {
    let port = catraca_test_redis::free_port();
    for store in [format!("redis://:hunter2@127.0.0.1:{port}"), "hunter2@host".to_owned()] {
        let run = catraca(&format!("replay --preset notti --store {store} --json -"), "", TRACE);
        assert!(!run.is_ok && run.out.is_empty() && !run.err.contains("hunter2"), "{}", run.err);
    }
}

#[test]
fn a_shadow_is_reported() {
    let policy = format!("{TWO_A_MINUTE}shadow = true");
    assert_shows(&catraca("replay --policy POLICY --json -", &policy, TRACE).out, &[r#""body":null,"shadow":"r"}"#]);
    let summary = catraca("replay --policy POLICY -", &policy, TRACE).out;
    assert_shows(&summary, &["2 allowed, 0 refused", "would have refused 1 more", "r (shadow) 2/min 2 1"]);
}

#[test]
fn every_shadow_is_counted_and_so_is_a_shadowed_block() {
    let second = TWO_A_MINUTE.replace("'r'", "'s'");
    let policy = format!("shadow = true\nblock.ips = ['::1']\n{TWO_A_MINUTE}{second}");
    let summary = catraca("replay --policy POLICY -", &policy, format!(r#"{TRACE}{{"at_us": 1, "peer": "::1"}}"#)).out;
    assert_shows(&summary, &["would have refused 2 more", "r (shadow) 2/min 3 1", "s (shadow) 2/min 3 1"]);
}

#[test]
fn a_rule_that_counts_failures_gets_the_recorded_status() {
    let line = |status| format!("::1 - - [15/Nov/2023:00:00:00 +0000] \"POST /login HTTP/1.1\" {status} 5\n");
    let log = [200, 200, 401, 200, 401, 200].map(line).concat();
    let summary = catraca("replay --policy POLICY -", &format!("{TWO_A_MINUTE}count_statuses = [401]"), log).out;
    assert_shows(&summary, &["5 allowed, 1 refused"]);
}

#[test]
fn an_operation_that_no_rule_lists_is_named_once() {
    let line = "{\"at_us\": 1, \"peer\": \"::1\", \"operation\": \"logn\"}\n";
    let run = catraca("replay --preset notti -", "", line.repeat(3));
    assert_eq!(run.err, "warning: stdin:1: no rule lists the operation \"logn\"; did you mean \"login\"?\n");
    assert_shows(&run.out, &["3 allowed"]);
}

#[test]
fn a_log_gives_the_client_its_whole_user_name_and_the_path_as_sent() {
    let log = r#"10.0.0.1:443 192.0.2.1 - ana [x] maria [15/Nov/2023:00:00:00 +0000] "GET /a\"\\x41 HTTP/1.1" 200 5"#;
    let policy = TWO_A_MINUTE.replace("'ip'", "'ip', 'attr:user', 'path:p'") + "routes = ['/{p}']";
    assert_shows(
        &catraca("replay --policy POLICY -", &policy, log).out,
        &[r#"ip=192.0.2.1 attr:user="ana [x] maria" path:p="a\"\\x41""#],
    );
}

#[test]
fn access_logs_are_summed_up() {
    let log = r#"192.0.2.1 - - [15/Nov/2023:00:00:00 +0000] "GET /a HTTP/1.1" 200 5
192.0.2.1 - "" [14/Nov/2023:21:00:10 -0300] "GET http://example.com/\x61?q=\"x\" HTTP/1.1" 200 - "-" "a \"quoted\" agent"
192.0.2.9 - - [15/Nov/2023:00:00:11 +0000] "\x16\x03\x01" 400 157 "-" "-"
example.com:443 192.0.2.1 - ana [15/Nov/2023:00:00:20 +0000] "HEAD /A/ HTTP/2.0" 200 5 "-" "curl"
10.0.0.1 - - [2023-11-15T00:00:30+00:00] "GET /a HTTP/1.1" 200 5 "-" "curl" "192.0.2.1"
2001:db8::1 - - [15/Nov/2023:00:01:40 +0000] "GET /a" 200 5
"#;
    let policy = format!("client_ip.trusted_proxies = ['10.0.0.1']\n{TWO_A_MINUTE}routes = ['GET /a']");
    let run = catraca("replay --policy POLICY -", &policy, log);
    assert_shows(
        &run.out,
        &[
            "5 requests: 3 allowed, 2 refused (40.0%)",
            "1 line skipped",
            "r 2/min 5 2",
            "2 r ip=192.0.2.1",
            "1 r ip=2001:db8::/64",
            "2023-11-15 00:00:20 1 1 #",
        ],
    );
    assert_shows(&run.err, &["stdin:3: skipped: not an HTTP request"]);
}

#[test]
fn a_line_that_cannot_be_read_is_named() {
    let long = "x".repeat((16 << 20) + 1);
    let deep = format!(r#"{{"at_us": 1, "peer": "::1", "attrs": {{"a": {}"#, "[".repeat(100_000));
    for (line, cause) in [
        (&br#"{"peer": "::1"}"#[..], "missing field `at_us`"),
        (br#"{"at_us": "hunter2", "peer": "::1"}"#, "column 19: expected a whole number"),
        (br#"{"at_us": 1700006400000000000, "peer": "::1"}"#, "counts microseconds"),
        (br#"{"at_us": 1, "peer": "localhost"}"#, "the peer is not an address"),
        (br#"::1 - - [31/Feb/2023:00:00:00 +0000] "GET / HTTP/1.1" 200 5"#, "the time cannot be read"),
        (b"::1 - - [15/Nov/2023:00:00:00 +0000] \"GET / HTTP/1.1\" 200 5\r::1 - -", "a bare CR"),
        (b"[{}]", "no list around them"),
        (b"hello", "neither a JSON object nor a log line"),
        (b"\x1f\x8b", "not UTF-8"),
        (deep.as_bytes(), "column"),
        (long.as_bytes(), "at most 16 MiB"),
    ] {
        let run = catraca("replay --policy POLICY -", TWO_A_MINUTE, [TRACE.as_bytes(), line].concat());
        assert!(!run.is_ok && !run.err.contains("hunter2"));
        assert_shows(&run.err, &["error: stdin:4: ", cause]);
    }
    let run = catraca(
        "replay --policy POLICY --skip-unreadable -",
        TWO_A_MINUTE,
        format!("junk\n{}", TRACE.replace("cost", "cots")),
    );
    assert_shows(&run.out, &["2 requests", "1 line skipped"]);
    assert_shows(&run.err, &["stdin:1: skipped", r#"stdin:2: a request has no "cots""#]);
}
