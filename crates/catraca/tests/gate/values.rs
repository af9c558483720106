//! Keys, conditions and costs, from whatever a client sends.

use catraca::Request;

use crate::support::{CLIENT, Rig, form, from, ip, json, log_of, request};

const LOGIN: &str = "key = ['email']\nwhen = ['email']\nunless = ['body:mfa']\nlimit = '20/min'\n\
                     [fields.email]\nfrom = ['query:email', 'body:email']\nnormalize = 'email'\nsecret = false";

/// The key that the one rule counts the request under, or why it does not.
fn key(rig: &Rig, request: Request<'_>) -> String {
    let policy = rig.gate.policy();
    policy.explain(&request).rules[0].clone().map_or_else(|why| why, |claims| policy.show_key(0, &claims[0].key))
}

#[test]
fn spellings_of_one_email_share_a_budget() {
    let rig = Rig::rule(LOGIN);
    let spellings = [
        json("POST /", r#"{"email": "zoé@example.com"}"#),
        json("POST /", r#"{"\u0065mail": " ZOÉ@example.com\u00a0", "other": [{"email": "x"}]}"#),
        request("POST /?%65mail=zo%C3%A9%40Example.com"),
        form("POST /?email=", "a=1&email=+zo%C3%A9+%40example.com"),
        json("POST /?email=ZOÉ@example.com", r#"{"email": "zoé@example.com"}"#),
        form("POST /", r#"{"email": "zoé@example.com"}"#),
        request("POST /").with_header("content-type", "text/plain").with_body(r#"{"email": "zoé@example.com"}"#),
        request("POST /").with_body("email=zoé@example.com"),
        json("POST /?email=zoé@example.com", "junk"),
        json("POST /", "").with_body(b"{\"pad\": \"\xff\", \"email\": \"zo\xc3\xa9@example.com\"}"),
    ];
    for (sent, request) in spellings.into_iter().enumerate() {
        assert_eq!(rig.left(request), Some(19 - sent as u64), "spelling {sent}");
    }
    for body in [r#"{"email": " "}"#, r#"{"email": null}"#, "{}", ""] {
        assert_eq!(rig.left(json("POST /", body)), None, "{body}");
    }
}

#[test]
fn two_values_for_one_field_get_400_and_spend_nothing() {
    let rig = Rig::rule(&format!("key = ['ip']\nlimit = '5/min'\n[[rule]]\nname = 'login'\n{LOGIN}"));
    for request in [
        json("POST /?email=a@x", r#"{"email": "b@x"}"#),
        request("POST /?email=a@x&email=b@x"),
        json("POST /", r#"{"email": "a@x", "email": "b@x"}"#),
        json("POST /", r#"{"email": "a@x", "email": ["b@x"]}"#),
        form("POST /", "email=a@x&email=b@x"),
    ] {
        let decision = rig.send(request);
        assert_eq!((decision.status(), decision.rule()), (Some(400), None));
        assert!(!decision.body().unwrap().contains("@x"));
    }
    assert_eq!(rig.left(request("GET /")), Some(4));
    let twice = request("GET /").with_header("k", "a").with_header("K", "b");
    assert_eq!(Rig::rule("key = ['header:k']\nlimit = '1/s'").send(twice).status(), Some(400));
}

#[test]
fn a_body_that_cannot_be_read_never_skips_a_rule() {
    let rig = Rig::rule(LOGIN);
    let deep = format!(r#"{{"email": {}{}}}"#, "[".repeat(200_000), "]".repeat(200_000));
    for request in [
        json("POST /", r#"{"mfa": "1", "email": "a@x""#),
        json("POST /", r#"[{"mfa": "1"}]"#),
        json("POST /", r#"{"mfa": false, "email": {"a": 1}}"#),
        json("POST /", &deep),
        form("POST /", "mfa[]=1&email[]=a@x"),
        form("POST /", "x").with_header("content-encoding", "gzip"),
        request("POST /").with_header("content-type", "multipart/form-data; boundary=b").with_body("--b"),
        request("POST /").with_header("content-type", "text/plain").with_body(r#"{"mfa": "1"}"#),
    ] {
        assert_eq!(key(&rig, request), format!("ip={CLIENT}"));
    }
    assert_eq!(key(&rig, json("POST /", r#"{"mfa": "1", "email": "a@x"}"#)), "body:mfa has a value");
}

#[test]
fn numbers_and_nested_names_read_the_same_in_json_and_forms() {
    let rig = Rig::rule("key = ['body:user.id']\nlimit = '9/min'");
    let requests = [
        json("POST /", r#"{"user": {"id": 70}}"#),
        json("POST /", r#"{"user": {"id": "70"}}"#),
        form("POST /", "user%5Bid%5D=70"),
    ];
    assert_eq!(requests.map(|request| rig.left(request).unwrap()), [8, 7, 6]);
}

#[test]
fn a_body_is_read_only_when_needed_and_up_to_its_limit() {
    let rig = Rig::of(
        "max_body_bytes = 10\n[[rule]]\nname = 'r'\nkey = ['k']\nlimit = '9/min'\n[fields.k]\nfrom = ['attr:k', 'body:k']",
    );
    assert_eq!(rig.send(form("POST /", "k=34567890")).status(), None);
    assert_eq!(rig.send(form("POST /", "k=345678901")).status(), Some(413));
    assert_eq!(rig.send(form("POST /", "k=345678901").with_attr("k", "1")).status(), None);
}

#[test]
fn key_parts_do_not_run_together() {
    let rig = Rig::rule("key = ['attr:a', 'attr:b']\nlimit = '1/min'");
    let allows = |(a, b)| rig.allows(request("GET /").with_attr("a", a).with_attr("b", b));
    assert_eq!(
        [("4", "56"), ("45", "6"), ("x:y", "z"), ("x", "y:z"), ("X", "y:z"), ("45", "6")].map(allows),
        [true, true, true, true, true, false]
    );
}

#[test]
fn a_request_without_its_key_is_counted_by_address() {
    let rig = Rig::rule("key = ['attr:user']\nlimit = '1/min'");
    let log = log_of(|| {
        let requests = [
            from(CLIENT),
            from(CLIENT).with_attr("user", " "),
            from("198.51.100.2"),
            from(CLIENT).with_attr("user", CLIENT),
        ];
        assert_eq!(requests.map(|request| rig.allows(request)), [true, false, true, true]);
    });
    assert_eq!(log.matches("lacks an attribute").count(), 1, "{log}");
    assert_eq!(rig.send(Request::new("GET", "/")).status(), Some(500), "and never as loopback");
}

#[test]
fn what_may_be_a_credential_is_shown_only_as_a_digest() {
    const ABC: &str = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let rig = Rig::rule(
        "key = ['header:k', 'attr:token', 'attr:user', 'ip']\nlimit = '1/s'\n[fields.t]\nfrom = ['attr:token']\nsecret = true",
    );
    let request = from("2001:db8::1").with_header("k", "abc").with_attr("token", "abc").with_attr("user", "a\nb");
    assert_eq!(
        key(&rig, request.clone()),
        format!(r#"header:k={ABC} attr:token={ABC} attr:user="a\nb" ip=2001:db8::/64"#)
    );
    assert!(!format!("{request:?} {:?}", rig.send(request.clone())).contains("abc"));

    let rig = Rig::rule(&format!(
        "key = ['t']\nlimit = '1/s'\nkeys = {{ '{ABC}' = '7/s' }}\n[fields.t]\nfrom = ['header:t']\nsecret = true"
    ));
    assert_eq!(rig.left(from(CLIENT).with_header("t", "abc")), Some(6));
    assert_eq!(rig.left(from(CLIENT).with_header("t", ABC)), Some(0), "the digest is not the secret");
    let stored = rig.gate.policy().key(0, &["abc"]).unwrap();
    assert!(!stored.as_key().to_string().contains("abc"));
}

#[test]
fn a_long_value_makes_a_short_key() {
    let rig = Rig::rule("key = ['query:q']\nlimit = '1/s'");
    let [a, b] = ["a", "b"].map(|end| format!("GET /?q={}{end}", "x".repeat(50_000)));
    assert_eq!([&a, &b, &a].map(|line| rig.allows(request(line))), [true, true, false]);
    let claims = rig.gate.policy().explain(&request(&a)).rules.remove(0).unwrap();
    assert!(claims[0].key.as_key().bytes().len() < 64);
}

#[test]
fn a_cost_that_cannot_be_read_is_an_error() {
    let rig = Rig::rule("key = ['ip']\nlimit = '100/min'\ncost = 'body:n'");
    for body in ["{}", r#"{"n": -1}"#, r#"{"n": 1.5}"#, r#"{"n": "many"}"#, r#"{"n": [1]}"#, "junk"] {
        assert_eq!(rig.send(json("POST /", body)).status(), Some(400), "{body}");
    }
    assert_eq!(rig.send(json("POST /", r#"{"n": 99999999999999999999999}"#)).status(), Some(429));
    assert_eq!(rig.left(json("POST /", r#"{"n": 30}"#).with_cost(2)), Some(70));
    assert_eq!(Rig::rule("key = []\nlimit = '9/s'\ncost = 4").left(Request::job("x").with_peer(ip("::1"))), Some(5));
}
