//! Looking up and resetting one client's usage.

use std::time::Duration;

use catraca::{Gate, Subject};

use crate::stores::{Site, exhaust, on_every_store};
use crate::support::{CLIENT, Remote, Rig, policy, request};

on_every_store!(
    a_look_spends_nothing_and_a_reset_frees_one_key,
    a_reset_lifts_a_ban_and_forgets_it,
    usage_follows_the_contract_and_a_reset_needs_no_plan,
);

const BY_EMAIL: &str = "[fields.email]\nfrom = ['query:email']\nnormalize = 'email'\n\
                        [[rule]]\nname = 'r'\nkey = ['email']\nlimit = '2/min'\n";

async fn a_look_spends_nothing_and_a_reset_frees_one_key(site: Site) {
    let (gate, support) = (site.gate(BY_EMAIL), site.gate(BY_EMAIL));
    let (ana, bia, nobody) = (request("GET /?email=ana@x"), request("GET /?email=bia@x"), request("GET /"));
    let counter = support.counter("r", &[" Ana@X"]).unwrap();
    assert!(gate.decide(&ana).await.is_allowed());
    site.at_second(10);
    for _ in 0..3 {
        let usage = counter.usage().await.unwrap();
        assert_eq!((usage.used, usage.remaining, usage.reset_after.as_secs(), usage.retry_after), (1, 1, 50, None));
    }
    for request in [&ana, &bia, &nobody] {
        _ = exhaust(&gate, request).await;
    }
    assert_eq!(counter.usage().await.unwrap().retry_after, Some(Duration::from_secs(50)));
    counter.reset().await.unwrap();
    assert_eq!((exhaust(&gate, &ana).await.0, exhaust(&gate, &bia).await.0), (2, 0));
    assert_eq!(support.counter("r", &[format!("ip:{CLIENT}")]).unwrap().usage().await.unwrap().used, 2);
    assert!(!format!("{counter:?}").contains("ana"));
}

async fn a_reset_lifts_a_ban_and_forgets_it(site: Site) {
    let gate = site.gate("[[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '2/min'\nban = { duration = '1h', max = '8h' }");
    let counter = gate.counter("r", &[CLIENT]).unwrap();
    _ = exhaust(&gate, &request("GET /")).await;
    site.at_second(600);
    let usage = counter.usage().await.unwrap();
    assert_eq!((usage.is_banned, usage.used, usage.remaining), (true, 0, 0));
    assert_eq!(usage.retry_after, Some(Duration::from_secs(3000)));
    counter.reset().await.unwrap();
    let (passed, refusal) = exhaust(&gate, &request("GET /")).await;
    assert_eq!((passed, refusal.retry_after()), (2, Some(Duration::from_secs(3600))));
}

async fn usage_follows_the_contract_and_a_reset_needs_no_plan(site: Site) {
    let gate = site.gate("[[rule]]\nname = 'r'\nkey = ['attr:account']\nlimit = '1/min'\nplans = { pro = '3/h' }");
    gate.set_limit("r", Subject::Account("big"), "9/day").unwrap();
    assert_eq!(gate.counter("r", &["big"]).unwrap().usage().await.unwrap().remaining, 9);

    let pro = request("GET /").with_attr("account", "acme").with_attr("plan", "pro");
    _ = exhaust(&gate, &pro).await;
    let counter = gate.counter("r", &["acme"]).unwrap();
    assert_eq!(counter.clone().with_plan("pro").usage().await.unwrap().used, 3);
    counter.reset().await.unwrap();
    assert_eq!(exhaust(&gate, &pro).await.0, 3);
}

#[test]
fn a_wrong_rule_or_key_is_an_error() {
    let gate = Rig::of(BY_EMAIL).gate;
    assert!(gate.counter("s", &["a"]).unwrap_err().to_string().contains(r#"there is no rule "s""#));
    assert!(gate.counter("r", &["a", "b"]).unwrap_err().to_string().contains("the key is (email)"));
}

#[tokio::test]
async fn no_failure_mode_answers_for_a_store_that_is_down() {
    let counter = Gate::with_store("test", policy(BY_EMAIL), Remote::down()).counter("r", &["a"]).unwrap();
    assert!(counter.usage().await.unwrap_err().to_string().contains("it is down"));
    assert!(counter.reset().await.is_err());
}
