//! Each row of the four APIs' tables.

use std::time::Duration;

use catraca::policy::LimitSpec;
use catraca::{FailureMode, GateDecision, Policy, Request, Subject};

use crate::support::{Rig, from, header, ip, json, log_of, request};

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;

fn names(decision: &GateDecision) -> Vec<&str> {
    decision.headers().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn notti_limits_each_operation() {
    let (by_address, by_user, by_both) = ([true, false, false], [false, true, false], [false, true, true]);
    let rig = Rig::preset("notti");
    for (operation, limit, is_key) in [
        ("test-push", 10, by_both),
        ("segment-preview", 60, by_both),
        ("billing-plan-refresh", 30, by_user),
        ("billing-checkout-confirm", 5, by_user),
        ("media-upload", 30, by_address),
        ("media-storage-test", 10, by_address),
        ("login", 10, by_address),
        ("refresh", 30, by_address),
        ("accept-invite", 10, by_address),
        ("forgot-password", 5, by_address),
        ("reset-password", 10, by_address),
        ("verify-reset-token", 10, by_address),
        ("verify-email", 10, by_address),
        ("set-password", 10, by_address),
        ("oauth-start", 20, by_address),
        ("oauth-callback", 30, by_address),
        ("oauth-signup", 5, by_address),
        ("company-onboarding", 5, by_address),
    ] {
        let base = || request("POST /").with_operation(operation).with_attr("user", "u").with_attr("app", "a");
        let (passed, refusal) = rig.exhaust(base());
        assert_eq!((passed, header(&refusal, "retry-after").unwrap().as_str()), (limit, "60"), "{operation}");
        let others =
            [base().with_peer(ip("198.51.100.1")), base().with_attr("user", "v"), base().with_attr("app", "b")];
        assert_eq!(others.map(|other| rig.allows(other)), is_key, "{operation}");
    }
    assert!(!rig.allows(request("POST /").with_operation("reauthenticate")), "one budget with login");
    assert_eq!(rig.left(request("POST /v1/apps/a/notifications")), None);
}

#[test]
fn notti_counts_devices_and_answers_as_published() {
    let rig = Rig::preset("notti");
    for (line, limit) in
        [("POST /v1/apps/a/in-app-messages/eligible", 30), ("POST /v1/apps/a/in-app-messages/m/events", 120)]
    {
        let (passed, refusal) = rig.exhaust(json(line, r#"{"device_id": "d"}"#));
        assert_eq!((passed, names(&refusal)), (limit, vec!["content-type", "retry-after"]));
        assert_eq!(
            refusal.body().unwrap(),
            r#"{"error":{"code":"rate_limited","message":"too many requests, try again later"}}"#
        );
        assert!(!rig.allows(request(line).with_attr("device", "d")));
        assert!(rig.allows(json(line, r#"{"device_id": "d"}"#).with_attr("device", "e")));
    }
}

#[test]
fn notti_paces_android_by_plan_even_in_an_outage() {
    let rig = Rig::preset("notti");
    let passes = |plan| rig.exhaust(Request::job("android-delivery").with_attr("app", plan).with_attr("plan", plan)).0;
    assert_eq!(["free", "start", "pro", "business", "other"].map(passes), [100, 250, 500, 1000, 100]);
    for rule in rig.gate.policy().rules() {
        let expected = if rule.name() == "android-delivery" { FailureMode::Local } else { FailureMode::Allow };
        assert_eq!(rule.failure_mode(), expected);
    }
}

/// (rule, request, count, period, whether a new address gets a new budget)
const CHATWOOT: [(&str, &str, usize, u64, bool); 24] = [
    ("global", "GET /app", 3000, MINUTE, true),
    ("super-admin-login-ip", "POST /super_admin/sign_in", 5, 5 * MINUTE, true),
    ("super-admin-login-email", "POST /super_admin/sign_in?email=a@x", 5, 15 * MINUTE, false),
    ("login-ip", "POST /auth/sign_in.json", 5, 5 * MINUTE, true),
    ("login-email", "POST /auth/sign_in?email=a@x", 10, 15 * MINUTE, false),
    ("reset-password-ip", "POST /auth/password", 5, 30 * MINUTE, true),
    ("reset-password-email", "POST /auth/password?email=a@x", 5, HOUR, false),
    ("resend-confirmation-ip", "POST /resend_confirmation", 5, 30 * MINUTE, true),
    ("resend-confirmation-email", "POST /resend_confirmation?email=a@x", 5, HOUR, false),
    ("resend-confirmation-profile", "POST /api/v1/profile/resend_confirmation", 5, 30 * MINUTE, true),
    ("mfa-verification", "DELETE /api/v1/profile/mfa", 5, MINUTE, true),
    ("mfa-login-ip", "POST /auth/sign_in?mfa_token=t&email=a@x", 10, MINUTE, true),
    ("mfa-login-token", "POST /auth/sign_in?mfa_token=t", 10, MINUTE, false),
    ("signup", "POST /api/v1/accounts", 5, 30 * MINUTE, true),
    ("widget-conversations", "POST /api/v1/widget/conversations", 6, 12 * HOUR, true),
    ("widget-contacts", "PATCH /api/v1/widget/contact", 60, HOUR, true),
    ("widget-load", "GET /widget?cw_conversation=", 5, HOUR, true),
    ("transcript", "POST /api/v1/accounts/7/conversations/1/transcript", 1000, HOUR, false),
    ("upload", "POST /api/v1/accounts/7/upload/x", 60, HOUR, false),
    ("contact-search", "GET /api/v1/accounts/7/contacts/search", 100, MINUTE, false),
    ("reports-user", "GET /api/v2/accounts/7/reports/summary", 100, MINUTE, false),
    ("reports-account", "GET /api/v2/accounts/7/reports", 1000, MINUTE, false),
    ("conversations-meta", "GET /api/v1/accounts/7/conversations/meta", 30, MINUTE, false),
    ("pipeline-webhook", "POST /api/v1/pipeline_automation_webhooks/t", 60, MINUTE, false),
];

#[test]
fn chatwoot_enforces_each_rule() {
    for (index, (rule, line, count, period, is_by_address)) in CHATWOOT.into_iter().enumerate() {
        let rig = Rig::preset("chatwoot");
        let uid = if rule == "reports-account" { "" } else { "ana" };
        let send = |sent: usize| {
            let peer = std::net::IpAddr::from([198, 18, (sent / 256) as u8, sent as u8]);
            rig.send(request(line).with_header("uid", uid).with_peer(if is_by_address {
                ip("198.18.0.0")
            } else {
                peer
            }))
        };
        assert!((0..count).all(|sent| send(sent).is_allowed()), "{rule}");
        let refusal = send(count);
        assert_eq!((refusal.rule(), refusal.retry_after()), (Some(rule), Some(Duration::from_secs(period))));
        assert_eq!(refusal.headers(), [("content-type", "text/plain".into())]);
        assert_eq!((refusal.status(), refusal.body().unwrap().as_str()), (Some(429), "Retry later\n"));
        assert_eq!(rig.gate.policy().rules()[index].name(), rule);
    }
}

#[test]
fn chatwoot_shares_budgets_between_spellings() {
    let rig = Rig::preset("chatwoot");
    let hook = "POST /api/v1/pipeline_automation_webhooks";
    let (in_path, in_query) = (format!("{hook}/t.json"), format!("{hook}?token=t"));
    assert_eq!(
        [request(&in_path), request(&in_query), json(hook, r#"{"token": "t"}"#)].map(|sent| rig.left(sent).unwrap()),
        [59, 58, 57]
    );
    let left = |line| rig.left(request(line)).unwrap();
    assert_eq!(["POST /api/v1/accounts/7/upload", "PUT /api/v1/accounts/007/upload"].map(left), [59, 58]);
    assert_eq!(["POST /api/v1/profile/mfa/verify", "POST /api/v1/profile/mfa/backup_codes"].map(left), [4, 3]);
    assert_eq!(
        ["PUT /api/v1/widget/contact", "PUT /api/v1/widget/contacts", "PATCH /api/v1/widget/contacts"].map(left),
        [59, 58, 57]
    );
    let meta = "GET /api/v1/accounts/7/conversations/meta";
    assert_eq!(rig.left(request(meta).with_header("api_access_token", "t")), Some(29));
    for line in [hook, meta, "GET /widget?cw_conversation=c"] {
        assert_eq!(rig.send(request(line)).rule(), Some("global"), "{line}");
    }
    assert_eq!([request("GET /health"), from("127.0.0.1"), from("::1")].map(|sent| rig.left(sent)), [None; 3]);
}

fn chatwoot_with(variable: &str, value: &str) -> Result<Rig, String> {
    let policy = Policy::preset("chatwoot").unwrap().with_env(|name| (name == variable).then(|| value.to_owned()));
    policy.map(Rig::new).map_err(|error| error.to_string())
}

#[test]
fn chatwoot_follows_its_environment() {
    for (rule, variable) in [
        ("global", "RACK_ATTACK_LIMIT"),
        ("transcript", "RATE_LIMIT_CONVERSATION_TRANSCRIPT"),
        ("contact-search", "RATE_LIMIT_CONTACT_SEARCH"),
        ("reports-user", "RATE_LIMIT_REPORTS_API_USER_LEVEL"),
        ("reports-account", "RATE_LIMIT_REPORTS_API_ACCOUNT_LEVEL"),
        ("conversations-meta", "RATE_LIMIT_CONVERSATIONS_META"),
        ("pipeline-webhook", "RATE_LIMIT_PIPELINE_WEBHOOK"),
    ] {
        let line = CHATWOOT.iter().find(|row| row.0 == rule).unwrap().1;
        let (passed, refusal) = chatwoot_with(variable, " 3 ").unwrap().exhaust(request(line).with_header("uid", "u"));
        assert_eq!((passed, refusal.rule()), (3, Some(rule)));
        assert!(chatwoot_with(variable, "3k").err().unwrap().contains(variable));
    }
    let rig = chatwoot_with("RACK_ATTACK_ALLOWED_IPS", "192.0.2.1, 192.0.2.2").unwrap();
    assert_eq!(["192.0.2.2", "::1", "192.0.2.3"].map(|peer| rig.left(from(peer))), [None, None, Some(2999)]);
    let rig = chatwoot_with("ENABLE_RACK_ATTACK_WIDGET_API", "False").unwrap();
    assert!(CHATWOOT[14..17].iter().all(|row| rig.send(request(row.1)).rule() == Some("global")));
    let log = log_of(|| assert_eq!(chatwoot_with("ENABLE_RACK_ATTACK", "false").unwrap().left(request("GET /")), None));
    assert!(log.contains("switched off") && log.contains("ENABLE_RACK_ATTACK"), "{log}");
    for variable in ["ENABLE_RACK_ATTACK", "ENABLE_RACK_ATTACK_WIDGET_API", "RACK_ATTACK_ALLOWED_IPS"] {
        assert!(chatwoot_with(variable, "flase").err().unwrap().contains(variable));
    }
}

#[test]
fn smsbat_holds_both_its_rate_and_its_burst() {
    for (line, rate, burst) in [
        ("POST /bat/messagelist", 100, 150),
        ("POST /api/CascadeMessage/send_message/async", 100, 150),
        ("GET /bat/messagelist", 50, 75),
    ] {
        let rig = Rig::preset("smsbat");
        let passes = |ms| rig.at(Duration::from_millis(ms)).exhaust(request(line).with_attr("account", "a")).0;
        assert_eq!([0, 999, 1000, 2000].map(passes), [burst, 0, rate, rate], "{line}");
    }
    let (_, refusal) = Rig::preset("smsbat").exhaust(request("GET /").with_attr("account", "a"));
    assert_eq!(refusal.headers(), [("content-type", "application/json".into())]);
    assert_eq!(
        refusal.body().unwrap(),
        r#"{"error":"Too Many Requests","message":"Rate limit exceeded. Please wait before sending more requests.","status":429}"#
    );
}

#[test]
fn smsbat_contracts_move_the_burst() {
    let rig = Rig::preset("smsbat");
    rig.gate.set_limit("messages", Subject::Account("a"), "500/s").unwrap();
    rig.gate
        .set_limit("messages", Subject::Account("b"), LimitSpec::WithBurst { limit: "500/s".into(), burst: Some(900) })
        .unwrap();
    let passes = |account| rig.exhaust(request("POST /bat/messagelist").with_attr("account", account)).0;
    assert_eq!(["a", "b", "c"].map(passes), [750, 900, 150]);
}

fn bucket(decision: &GateDecision) -> String {
    ["category", "scope", "limit", "remaining"]
        .map(|name| header(decision, &format!("x-ratelimit-{name}")).unwrap())
        .join(" ")
}

#[test]
fn joinotify_has_a_bucket_per_credential_under_a_ceiling() {
    for (line, category, limit) in [
        ("POST /messages", "send", 500),
        ("POST /V1/55/messages/", "send", 500),
        ("POST /v1/55/media", "media", 60),
        ("GET /v1/55/messages", "default", 60),
    ] {
        let rig = Rig::preset("joinotify");
        let with = |name, value| request(line).with_attr("account", "a").with_attr(name, value);
        for key in ["k1", "k2"] {
            let (passed, refusal) = rig.exhaust(with("api_key", key));
            assert_eq!((passed, bucket(&refusal)), (limit, format!("{category} key {limit} 0")));
        }
        assert!(rig.allows(with("api_key", "k3").with_cost(limit as u64 - 1)));
        let last = rig.send(with("api_key", "k4").with_attr("session", "s"));
        assert_eq!(bucket(&last), format!("{category} key {limit} {}", limit - 1), "not the tighter ceiling");
        assert_eq!(bucket(&rig.send(with("api_key", "k4"))), format!("{category} account {} 0", 3 * limit));
        assert_eq!(bucket(&rig.send(with("session", "k1"))), format!("{category} session {limit} {}", limit - 1));
        assert_eq!(bucket(&rig.send(request(line))), format!("{category} key {limit} {}", limit - 1));
    }
}

#[test]
fn joinotify_answers_as_published() {
    let rig = Rig::preset("joinotify");
    rig.gate.set_limit("send", Subject::Account("a"), "2/min").unwrap();
    let with = |name, value| request("POST /messages").with_attr("account", "a").with_attr(name, value);
    assert_eq!(["k1", "k2", "k3", "k4"].map(|key| rig.exhaust(with("api_key", key)).0), [2, 2, 2, 0]);
    assert_eq!(rig.exhaust(with("session", "s")).0, 2);
    let refusal = rig.at(Duration::from_secs(48)).send(with("api_key", "k1"));
    assert_eq!(header(&refusal, "retry-after").unwrap(), "12");
    assert_eq!(
        refusal.body().unwrap(),
        r#"{"error":{"message":"Rate limit exceeded for send requests with this credential. Try again in 12s.","type":"rate_limit","scope":"key"}}"#
    );
    assert!(["GET /plans", "GET /health"].iter().all(|line| rig.send(request(line)).headers().is_empty()));
}
