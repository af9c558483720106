//! Several rules on one request, limits that vary, and the response.

use std::time::Duration;

use catraca::policy::LimitSpec;
use catraca::{Gate, Subject};

use crate::support::{Remote, Rig, from, header, log_of, policy, request};

const CEILING_THEN_USER: &str = "[[rule]]\nname = 'account'\nkey = ['attr:account']\nlimit = '4/h'\n\
                                 [[rule]]\nname = 'user'\nkey = ['attr:user']\nlimit = '1/min'";

fn user(name: &str) -> catraca::Request<'_> {
    request("GET /").with_attr("account", "a").with_attr("user", name)
}

#[test]
fn all_or_nothing_spares_the_other_limits() {
    let rig = Rig::of(CEILING_THEN_USER);
    let allowed = ["x", "x", "x", "x", "y", "z", "w", "v"].map(|name| rig.allows(user(name)));
    assert_eq!(allowed, [true, false, false, false, true, true, true, false]);
}

#[test]
fn in_order_keeps_earlier_charges_and_waits_for_the_longest() {
    let rig = Rig::of(&format!("charging = 'In_Order'\n{CEILING_THEN_USER}"));
    let decisions = [(); 5].map(|()| rig.send(user("x")));
    let seen = decisions
        .each_ref()
        .map(|decision| (decision.rule().unwrap(), decision.retry_after().map(|wait| wait.as_secs())));
    assert_eq!(
        seen,
        [("user", None), ("user", Some(60)), ("user", Some(60)), ("user", Some(3600)), ("account", Some(3600))]
    );
}

#[test]
fn the_narrowest_limit_wins_and_the_ceiling_follows() {
    let rig = Rig::rule(
        "key = ['attr:user']\nlimit = '10/min'\nplans = { pro = '20/min' }\naccounts = { big = '30/min' }\nkeys = { vip = '40/min' }\n\
         [[rule]]\nname = 'ceiling'\nkey = ['attr:account']\nlimit = '2.5x r'\naccounts = { capped = '7/min' }",
    );
    let limits = |name, account, plan| {
        let explanation = rig.gate.policy().explain(&user(name).with_attr("account", account).with_attr("plan", plan));
        explanation.rules.into_iter().map(|claims| claims.unwrap()[0].quota.count()).collect::<Vec<_>>()
    };
    let log = log_of(|| {
        assert_eq!(limits("x", "a", ""), [10, 25]);
        assert_eq!(limits("x", "a", "gold"), [10, 25]);
        assert_eq!(limits("x", "a", "gold"), [10, 25]);
    });
    assert_eq!(log.lines().filter(|line| line.contains("gold") && line.contains("\"r\"")).count(), 1, "{log}");
    assert_eq!(limits("x", "a", "pro"), [20, 50]);
    assert_eq!(limits("x", "big", "pro"), [30, 75]);
    assert_eq!(limits("vip", "big", "pro"), [40, 75]);
    assert_eq!(limits("x", "capped", "pro"), [20, 7]);
}

#[test]
fn a_limit_set_at_run_time_keeps_the_usage() {
    let rig = Rig::rule("key = ['attr:user']\nlimit = '5/min'");
    assert_eq!(rig.exhaust(user("x")).0, 5);
    rig.gate.set_limit("r", Subject::Account("a"), "8/min").unwrap();
    assert_eq!(rig.exhaust(user("x")).0, 3);
    rig.gate.set_limit("r", Subject::Key(&["x"]), "9/min").unwrap();
    let with_burst = LimitSpec::WithBurst { limit: "99/min".into(), burst: Some(1) };
    let error = rig.gate.set_limit("r", Subject::Key(&["x"]), with_burst).unwrap_err();
    assert_eq!(error.to_string(), r#"rule "r": fixed-window has no burst; remove the burst, or use gcra"#);
    assert_eq!([rig.exhaust(user("x")).0, rig.exhaust(user("y")).0], [1, 8]);
    rig.gate.clear_limit("r", Subject::Account("a")).unwrap();
    assert_eq!(rig.exhaust(user("z")).0, 5);
    assert!(rig.gate.set_limit("q", Subject::Account("a"), "1/s").is_err());
}

#[test]
fn a_shadow_reports_and_changes_nothing() {
    let rig = Rig::rule(
        "key = ['query:q']\nlimit = '1/h'\nshadow = true\n[[rule]]\nname = 'real'\nkey = ['ip']\nlimit = '3/min'\n\
         [response]\nrate_limit_headers = 'x-ratelimit'",
    );
    assert_eq!(rig.send(request("GET /")).shadow_rule(), None);
    let second = rig.send(request("GET /"));
    assert_eq!((second.is_allowed(), second.shadow_rule(), second.rule()), (true, Some("r"), Some("real")));
    assert_eq!(header(&second, "x-ratelimit-remaining").unwrap(), "1");
    assert!(rig.allows(request("GET /?q=1&q=2")));
    assert_eq!(rig.send(request("GET /")).retry_after(), Some(Duration::from_secs(60)));

    let rig = Rig::of("shadow = true\n[block]\nips = ['0.0.0.0/0']\n[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '0/s'");
    let decision = rig.send(request("GET /"));
    assert_eq!((decision.is_allowed(), decision.shadow_rule()), (true, Some("r")));
}

#[test]
fn a_ban_grows_and_its_wait_is_true() {
    let rig = Rig::rule("key = ['ip']\nlimit = '1/s'\nban = { duration = '10s', factor = 3, max = '1min' }");
    let ban_at =
        |second| rig.at(Duration::from_secs(second)).exhaust(request("GET /")).1.retry_after().unwrap().as_secs();
    assert_eq!([0, 4, 10, 40].map(ban_at), [10, 6, 30, 60]);
}

#[test]
fn a_blocked_network_gets_403() {
    let rig = Rig::of(
        "[block]\nips = ['198.51.0.0/16', '198.51.100.0/24', '2001:db8::/32']\n[exempt]\nips = ['198.51.100.1']",
    );
    let status = |peer| rig.send(from(peer)).status();
    assert_eq!(["198.51.255.255", "::ffff:198.51.0.0", "2001:db8::1"].map(status), [Some(403); 3]);
    assert_eq!(["198.51.100.1", "198.52.0.0", "::198.51.0.1"].map(status), [None; 3]);
}

#[tokio::test]
async fn each_rule_has_its_failure_mode() {
    let rule = |mode| {
        format!(
            "[[rule]]\nname = '{mode}'\nroutes = ['/{mode}']\nkey = ['ip']\nlimit = '1/min'\nfailure_mode = '{mode}'\n"
        )
    };
    let gate = Gate::with_store("test", policy(&["local", "allow", "deny"].map(rule).concat()), Remote::down());
    assert!(gate.decide_now(&request("GET /local")).is_none());
    for (line, status) in [
        ("GET /local", None),
        ("GET /local", Some(429)),
        ("GET /allow", None),
        ("GET /allow", None),
        ("GET /deny", Some(503)),
    ] {
        let decision = gate.decide(&request(line)).await;
        assert_eq!((decision.status(), decision.is_degraded()), (status, true), "{line}");
    }
    assert!(!gate.decide(&request("GET /free")).await.is_degraded());
}

#[test]
fn the_default_refusal_is_a_problem_with_retry_after() {
    let rig = Rig::rule("key = ['ip']\nlimit = '1/min'");
    assert_eq!(rig.send(request("GET /")).headers(), []);
    let refusal = rig.at(Duration::from_secs(48)).send(request("GET /"));
    assert_eq!(refusal.headers(), [("content-type", "application/problem+json".into()), ("retry-after", "12".into())]);
    assert_eq!(
        refusal.body().unwrap(),
        r#"{"type":"about:blank","title":"Too Many Requests","status":429,"detail":"Rate limit exceeded. Try again in 12 s."}"#
    );
}

#[test]
fn templates_are_escaped_for_their_place() {
    let rig = |response: &str| {
        Rig::of(&format!(
            "[[rule]]\nname = 'é\"<'\nkey = ['ip']\nlimit = '0/min'\nlabels = {{ note = \"a\\r\\nb\" }}\n[response]\n{response}"
        ))
    };
    let refusal = rig("rate_limit_headers = 'IETF'\nheaders = { X-Note = '${note}' }\nbody = '{\"a\":\"${rule}${note}\",\"b\":${retry_after}}'")
        .send(request("GET /"));
    assert_eq!(refusal.body().unwrap(), r#"{"a":"é\"<a\r\nb","b":null}"#);
    assert_eq!(header(&refusal, "ratelimit-policy").unwrap(), r#""%C3%A9%22<";q=0;w=60"#);
    assert_eq!(header(&refusal, "x-note").unwrap(), "a%0D%0Ab");
    let page = rig("status = 503\ncontent_type = 'text/html'\nbody = '<p>${rule}</p>'").send(request("GET /"));
    assert_eq!((page.status(), page.body().unwrap().as_str()), (Some(503), "<p>é&#34;&#60;</p>"));
}

#[test]
fn a_preset_can_be_mounted_and_changed() {
    let rig = Rig::new(
        "extends = 'joinotify'\nprefix = '/wa/'\n[[rule]]\nname = 'send'\nlimit = '2/min'\n\
         [[rule]]\nname = 'export'\nroutes = ['/export']\nkey = ['ip']\nlimit = '1/h'"
            .parse()
            .unwrap(),
    );
    let passes = |line| rig.exhaust(request(line).with_attr("account", "a").with_attr("api_key", "k")).0;
    assert_eq!(
        ["POST /wa/messages", "GET /wa/export", "GET /wa"].map(passes),
        [2, 1, 58],
        "both exports spent the default too"
    );
    assert_eq!(rig.gate.policy().rules()[2].quota().count(), 6, "the ceiling follows");
    assert_eq!(["POST /messages", "GET /wa/health"].map(|line| rig.left(request(line))), [None, None]);
}
