//! Shadows, bans and blocked networks, as the client, the hook and the log see them.

use std::sync::{Arc, Mutex};

use catraca::{Gate, Subject};

use crate::layer::{echo, visit};
use crate::stores::{Site, exhaust, on_every_store};
use crate::support::{CLIENT, Rig, from, header, log_of, request};

on_every_store!(
    a_shadow_rule_is_reported_and_changes_nothing,
    a_shadow_policy_refuses_nothing_and_reports_once,
    a_shadow_reports_what_it_would_have_turned_away_unread,
    a_short_ban_does_not_hide_a_longer_wait,
    a_ban_grows_to_its_maximum_and_retry_after_is_true,
    a_blocked_network_is_refused_and_charged_nothing,
);

/// Gives what the hook has seen since it was last asked.
fn listen(gate: &Gate) -> impl Fn() -> Vec<String> + use<> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let sink = heard.clone();
    gate.on_refusal(move |refusal| {
        let words = [
            Some(refusal.reason().as_str().to_owned()),
            refusal.rule().map(str::to_owned),
            refusal.retry_after().map(|wait| format!("{wait:?}")),
            refusal.is_shadow().then(|| "shadow".to_owned()),
            refusal.began_ban().then(|| "began".to_owned()),
        ];
        sink.lock().unwrap().push(words.into_iter().flatten().collect::<Vec<_>>().join(" "));
    });
    move || std::mem::take(&mut *heard.lock().unwrap())
}

async fn a_shadow_rule_is_reported_and_changes_nothing(site: Site) {
    for charging in ["in-order", "all-or-nothing"] {
        let gate = site.gate(&format!(
            "charging = '{charging}'\n[[rule]]\nname = 'trial'\nkey = ['ip']\nlimit = '2/h'\nshadow = true\n\
             [[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '3/min'"
        ));
        let heard = listen(&gate);
        let (passed, refusal) = exhaust(&gate, &from(if charging == "in-order" { CLIENT } else { "192.0.2.1" })).await;
        assert_eq!((passed, refusal.rule(), header(&refusal, "retry-after").unwrap()), (3, Some("r"), "60".into()));
        assert_eq!(heard(), ["limited trial 3600s shadow", "limited trial 3600s shadow", "limited r 60s"]);
    }
}

async fn a_shadow_policy_refuses_nothing_and_reports_once(site: Site) {
    let gate = site.gate(&format!(
        "shadow = true\nblock.ips = ['{CLIENT}']\n[[rule]]\nname = 'r'\nroutes = ['/a']\nkey = ['ip']\nlimit = '1/min'"
    ));
    let (heard, app) = (listen(&gate), echo().layer(gate.layer().unwrap()).layer(gate.edge_layer()));
    assert_eq!(visit(&app, &["/b", "/a", "/a"]).await, "200 200 200");
    assert_eq!(heard(), ["blocked shadow", "blocked shadow", "blocked shadow", "limited r 60s shadow"]);
}

async fn a_shadow_reports_what_it_would_have_turned_away_unread(site: Site) {
    let gate = site.gate(
        "[[rule]]\nname = 'trial'\nkey = ['query:k']\nlimit = '1/min'\ncost = 'query:n'\nshadow = true\n\
         ban = { duration = '1h' }\n[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '4/min'",
    );
    let (heard, layer) = (listen(&gate), gate.layer().unwrap());
    let app = echo().layer(layer.clone()).layer(layer);
    assert_eq!(visit(&app, &["/a?k=1&k=2&n=1", "/a?n=many", "/a?n=1"]).await, "200 200 200");
    assert_eq!(heard(), ["bad_request trial shadow"; 2]);
    let decision = gate.decide(&request("GET /")).await;
    assert_eq!((decision.shadow_rule(), decision.remaining()), (Some("trial"), Some(0)));
}

async fn a_short_ban_does_not_hide_a_longer_wait(site: Site) {
    let gate = site.gate("[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '2/min'\nban = { duration = '10s' }");
    assert_eq!(header(&exhaust(&gate, &request("GET /")).await.1, "retry-after").unwrap(), "60");
    site.at_second(60);
    assert!(gate.decide(&request("GET /")).await.is_allowed());
}

const BANS: &str = "[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '2/s'\nban = { duration = '10s', max = '30s' }";

async fn a_ban_grows_to_its_maximum_and_retry_after_is_true(site: Site) {
    let gate = site.gate(BANS);
    let (heard, mut now) = (listen(&gate), 0);
    for length in [10, 20, 30, 30] {
        let (passed, refusal) = exhaust(&gate, &request("GET /")).await;
        assert_eq!((passed, header(&refusal, "retry-after")), (2, Some(length.to_string())));
        now += length;
        site.at_second(now - 1);
        assert_eq!(header(&gate.decide(&request("GET /")).await, "retry-after").unwrap(), "1");
        assert_eq!(heard(), [format!("banned r {length}s began"), "banned r 1s".into()]);
        site.at_second(now);
    }
}

async fn a_blocked_network_is_refused_and_charged_nothing(site: Site) {
    let gate = site.gate("block.ips = ['203.0.113.0/24']\n[[rule]]\nname = 'r'\nkey = []\nlimit = '1/min'");
    let heard = listen(&gate);
    assert_eq!(visit(&echo().layer(gate.layer().unwrap()), &["/a"]).await, "403");
    assert_eq!(heard(), ["blocked"]);
    assert!(gate.decide(&from("192.0.2.1")).await.is_allowed());
}

#[test]
fn the_hook_knows_the_client_sees_no_secret_and_may_use_the_gate() {
    let rig = Rig::rule("key = ['header:key']\nlimit = '0/min'\n[client_ip]\ntrusted_proxies = ['203.0.113.7']");
    rig.gate.set_limit("r", Subject::Account("other"), "1/s").unwrap();
    let gate = rig.gate.clone();
    rig.gate.on_refusal(move |refusal| {
        assert_eq!((refusal.method(), refusal.path()), ("PUT", "/hunter2"));
        assert_eq!(refusal.client().unwrap().to_string(), "192.0.2.9");
        assert!(!format!("{refusal:?}").contains("hunter2"));
        gate.set_limit("r", Subject::Key(&["hunter2"]), "1/min").unwrap();
    });
    let heard = listen(&rig.gate);
    let sent = request("PUT /hunter2").with_header("key", "hunter2").with_header("x-forwarded-for", "192.0.2.9");
    assert_eq!([rig.allows(sent.clone()), rig.allows(sent.clone())], [false, true]);
    assert!(!rig.allows(sent.with_header("key", "another")));
    assert_eq!(heard(), ["too_costly r", "bad_request"]);
}

#[test]
fn the_log_has_a_line_for_a_ban_and_none_for_a_refusal() {
    let rig = Rig::of(BANS);
    let log = log_of(|| (0..50).for_each(|_| _ = rig.allows(request("GET /"))));
    assert!(log.lines().count() == 1 && log.contains("a key is banned") && log.contains(CLIENT), "{log}");
}
