//! Faults that other limiters have shipped: in time, in the client's address, and in routes.

use std::time::Duration;

use catraca::{Peer, Request};

use crate::support::{Rig, from, header, log_of, request};

fn by_address(algorithm: &str, limit: &str) -> Rig {
    Rig::rule(&format!("key = ['ip']\nalgorithm = '{algorithm}'\nlimit = '{limit}'"))
}

/// Microseconds, cost, and then what is left or the wait in microseconds.
type Step = (u64, u64, Result<u64, Option<u128>>);

#[track_caller]
fn timeline(rig: Rig, steps: &[Step]) {
    for &(at, cost, expected) in steps {
        let decision = rig.at(Duration::from_micros(at)).send(request("GET /").with_cost(cost));
        let wait = decision.retry_after().map(|wait| wait.as_micros());
        assert_eq!(
            if decision.is_allowed() { Ok(decision.remaining().unwrap()) } else { Err(wait) },
            expected,
            "at {at}"
        );
    }
}

const S: u64 = 1_000_000;

#[test]
fn a_rested_key_gets_its_burst_and_no_more() {
    let steps = [(0, 1, Ok(2)), (60 * S, 3, Ok(0)), (60 * S, 1, Err(Some(333_334))), (60 * S + 333_334, 1, Ok(0))];
    timeline(by_address("gcra", "3/s"), &steps);
}

#[test]
fn time_that_is_seen_twice_earns_credit_once() {
    let rig = by_address("gcra", "1/2s");
    let allowed = [20, 17, 20, 21, 22].map(|second| rig.at(Duration::from_secs(second)).allows(request("GET /")));
    assert_eq!(allowed, [true, false, false, false, true]);
}

#[test]
fn a_cost_that_never_fits_is_refused_for_good_and_spends_nothing() {
    let rig = by_address("sliding-log", "6/min");
    assert_eq!(header(&rig.send(request("GET /").with_cost(7)), "retry-after"), None);
    timeline(rig, &[(0, 4, Ok(2)), (S, 3, Err(Some(59_000_000))), (S, u64::MAX, Err(None)), (S, 2, Ok(0))]);
}

#[test]
fn intervals_under_a_millisecond_are_kept() {
    let rig = Rig::rule("key = ['ip']\nalgorithm = 'gcra'\nlimit = '4000/s'\nburst = 1");
    timeline(rig, &[(0, 1, Ok(0)), (249, 1, Err(Some(1))), (250, 1, Ok(0))]);
}

#[test]
fn a_logs_wait_comes_from_the_hits_that_must_leave() {
    let steps = [(0, 1, Ok(1)), (6 * S, 1, Ok(0)), (7 * S, 1, Err(Some(3_000_000))), (7 * S, 2, Err(Some(9_000_000)))];
    timeline(by_address("sliding-log", "2/10s"), &steps);
}

#[test]
fn hits_at_one_instant_all_count() {
    assert_eq!(by_address("sliding-log", "7/min").exhaust(request("GET /")).0, 7);
}

#[test]
fn retry_after_rounds_up_and_is_never_zero() {
    let rig = by_address("gcra", "1/5s");
    assert!(rig.allows(request("GET /")));
    let wait = |ms| header(&rig.at(Duration::from_millis(ms)).send(request("GET /")), "retry-after").unwrap();
    assert_eq!([1, 1000, 4999].map(wait), ["5", "4", "1"]);
}

fn behind_proxies(settings: &str) -> Rig {
    Rig::rule(&format!(
        "key = ['ip']\nlimit = '9/min'\n[exempt]\nips = ['127.0.0.1', '10.9.9.9', '198.51.100.44']\n\
         [client_ip]\ntrusted_proxies = ['10.0.0.0/8', '::ffff:192.0.2.0/120', 'unix']\n{settings}"
    ))
}

fn client_of(rig: &Rig, request: Request<'_>) -> String {
    rig.gate.policy().explain(&request).client.unwrap().0.to_string()
}

#[test]
fn only_what_a_trusted_proxy_wrote_is_believed() {
    let rig = behind_proxies("");
    for (peer, lines, client) in [
        ("10.0.0.1", &["6.6.6.6, 203.0.113.9"][..], "203.0.113.9"),
        ("10.0.0.1", &["6.6.6.6", "203.0.113.9, 192.0.2.8", "10.0.0.2"], "203.0.113.9"),
        ("::ffff:10.0.0.1", &["::ffff:203.0.113.9"], "203.0.113.9"),
        ("10.0.0.1", &["203.0.113.9:50001"], "203.0.113.9"),
        ("10.0.0.1", &["[2001:db8::1]:443"], "2001:db8::1"),
        ("10.0.0.1", &["6.6.6.6, unknown, 10.0.0.2"], "10.0.0.2"),
        ("10.0.0.1", &[], "10.0.0.1"),
        ("203.0.113.5", &["6.6.6.6"], "203.0.113.5"),
    ] {
        let request = lines.iter().fold(from(peer), |request, line| request.with_header("X-Forwarded-For", line));
        assert_eq!(client_of(&rig, request), client, "{lines:?}");
    }
    let unix = request("GET /").with_peer(Peer::Unix).with_header("x-forwarded-for", "203.0.113.9");
    assert_eq!([rig.left(unix.clone()), rig.left(from("203.0.113.9"))], [Some(8), Some(7)]);
    assert_eq!(by_address("gcra", "1/s").send(unix).status(), Some(500), "an untrusted socket has no address");
}

#[test]
fn only_the_named_forwarding_header_is_read() {
    let request = from("10.0.0.1")
        .with_header("x-forwarded-for", "6.6.6.6")
        .with_header("forwarded", r#"for=6.6.6.6, proto=https;For="[2001:db8::7]:80", for=10.0.0.2"#);
    assert_eq!(client_of(&behind_proxies("header = 'Forwarded'"), request), "2001:db8::7");
}

#[test]
fn an_address_is_exempt_only_when_it_is_known_to_be_the_clients() {
    let rig = behind_proxies("");
    let log = log_of(|| {
        for name in ["x-forwarded-for", "forwarded", "x-real-ip"] {
            assert!(rig.left(from("127.0.0.1").with_header(name, "203.0.113.9")).is_some(), "{name} was ignored");
        }
        assert!(rig.left(from("10.9.9.9")).is_some(), "the proxy named no client");
        assert!(rig.left(from("10.9.9.9").with_header("x-forwarded-for", "junk")).is_some());
        assert!(rig.left(from("10.0.0.1").with_header("x-forwarded-for", "198.51.100.44")).is_none());
        assert!(rig.left(from("127.0.0.1")).is_none() && rig.left(from("::ffff:127.0.0.1")).is_none());
    });
    assert_eq!(log.matches("ignoring a forwarding header").count(), 1, "{log}");
    assert_eq!(log.matches("loopback client is exempt").count(), 1, "{log}");
}

#[test]
fn one_ipv6_network_is_one_client() {
    let left = |rig: Rig| {
        ["2001:db8:0:1::1", "2001:db8:0:1:f::2", "2001:db8:0:2::1"].map(|peer| rig.left(from(peer)).unwrap())
    };
    assert_eq!(left(behind_proxies("")), [8, 7, 8]);
    assert_eq!(left(behind_proxies("ipv6_prefix = 56")), [8, 7, 6]);
    assert_eq!(left(behind_proxies("ipv6_prefix = 128")), [8, 8, 8]);
}

#[test]
fn other_spellings_of_a_path_reach_the_same_rule() {
    let rig = Rig::of(
        "format_suffix = true\n[[rule]]\nname = 'r'\nroutes = ['get /V2.1/Search']\nkey = ['ip']\nlimit = '99/min'",
    );
    let same = "/v2.1/search /v2.1/search/ //v2.1///search /V2.1/SEARCH /v2.1/%53earch /v2.1/search?a=b /v2.1/search.json \
                /v2.1/search%2Exml/ /v2.1/./search /x/../v2.1/search /../v2.1/x/%2e%2E/search /v2.1//../search /v2.1/x//../search";
    for (sent, path) in same.split(' ').enumerate() {
        assert_eq!(rig.left(request(&format!("GET {path}"))), Some(98 - sent as u64), "{path}");
    }
    assert!(rig.left(request("HEAD /v2.1/search")).is_some());
    for line in
        ["POST /v2.1/search", "GET /v2.1/searches", "GET /v2.1%2Fsearch", "GET /v2.1/%2573earch", "GET /v2/search"]
    {
        assert_eq!(rig.left(request(line)), None, "{line}");
    }
}

#[test]
fn captures_are_decoded_and_lose_their_suffix() {
    let rig = Rig::of(
        "format_suffix = true\n[[rule]]\nname = 'r'\nroutes = ['/a/{id}/{*rest}', '/{x}/{id}']\nkey = ['path:id']\nlimit = '9/min'",
    );
    let left = |path: &str| rig.left(request(&format!("GET {path}"))).unwrap();
    assert_eq!(["/a/k", "/a/%6b/x/y", "/a/k.json", "/a/K", "/a/k%2Fx"].map(left), [8, 7, 6, 8, 8]);
    // One router sends this to k and another to j, so neither budget is dodged.
    assert_eq!(["/a/k/../j", "/a/k", "/a/j"].map(left), [5, 4, 7]);
}

#[test]
fn exemptions_match_only_the_path_as_sent() {
    let rig =
        Rig::rule("key = ['ip']\nlimit = '99/min'\nexcept = ['GET /open/{*rest}']\n[exempt]\nroutes = ['/health']");
    for line in ["GET /health", "POST /health?x=1", "GET /open/a/b.css", "HEAD /open"] {
        assert_eq!(rig.left(request(line)), None, "{line}");
    }
    for path in
        ["/Health", "/health/", "//health", "/%68ealth", "/x/../health", "/open/../admin", "/open/%2e%2e%2Fadmin"]
    {
        assert!(rig.left(request(&format!("GET {path}"))).is_some(), "{path}");
    }
    assert!(rig.left(request("POST /open/a")).is_some());
}

#[test]
fn each_of_many_routes_finds_its_own_rule() {
    let rule =
        |n| format!("[[rule]]\nname = 'r{n}'\nroutes = ['/api/thing{n}/{{id}}']\nkey = ['ip']\nlimit = '9/min'\n");
    let rig = Rig::of(&(0..300).map(rule).collect::<String>());
    for n in 0..300 {
        assert_eq!(rig.send(request(&format!("GET /api/THING{n}/1"))).rule(), Some(&*format!("r{n}")));
    }
}
