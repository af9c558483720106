//! What a recorder gets.

use std::collections::BTreeMap;
use std::time::Duration;

use catraca::{Gate, ManualClock, Request, ShardedStore, StoreConfig};
use futures_lite::future::block_on;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::support::{Remote, Rig, START, from, log_of, policy, request};

/// Each series as its name and label values. A histogram gives its number of samples.
fn record(work: impl FnOnce()) -> BTreeMap<String, u64> {
    let recorder = DebuggingRecorder::new();
    metrics::with_local_recorder(&recorder, work);
    let series = recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
        let words: Vec<&str> =
            [key.key().name()].into_iter().chain(key.key().labels().map(|label| label.value())).collect();
        let value = match value {
            DebugValue::Counter(count) => count,
            DebugValue::Gauge(level) => level.0 as u64,
            DebugValue::Histogram(samples) => samples.len() as u64,
        };
        (words.join(" "), value)
    });
    series.collect()
}

const RULES: &str = "block.ips = ['192.0.2.1']\n[[rule]]\nname = 'wide'\nkey = []\nlimit = '9/min'\n\
                     [[rule]]\nname = 'r'\nkey = ['ip']\nlimit = '2/min'\n\
                     [[rule]]\nname = 'trial'\nkey = ['ip']\nlimit = '1/min'\nshadow = true";

#[test]
fn decisions_are_counted_by_rule_and_outcome_across_a_reload() {
    let rig = Rig::of(RULES);
    assert!(record(|| _ = rig.allows(from("192.0.2.1"))).is_empty());
    rig.gate.enable_metrics();
    let mut seen = record(|| {
        rig.allows(request("GET /"));
        rig.gate.reload(policy(RULES)).unwrap();
        _ = rig.exhaust(request("GET /"));
        rig.allows(from("192.0.2.1"));
    });
    assert!(seen.remove("catraca_store_bytes test").unwrap() > 0);
    let expected = [
        ("catraca_decisions_total test r allowed false", 2),
        ("catraca_decisions_total test r limited false", 1),
        ("catraca_decisions_total test trial allowed true", 1),
        ("catraca_decisions_total test trial limited true", 2),
        ("catraca_decisions_total test wide allowed false", 2),
        ("catraca_degraded_total test", 0),
        ("catraca_rejections_total test blocked false", 1),
        ("catraca_reloads_total test applied", 1),
        ("catraca_store_duration_seconds test", 3),
        ("catraca_store_evictions_total test", 0),
        ("catraca_store_keys test", 3),
    ];
    assert_eq!(Vec::from_iter(seen.iter().map(|(name, value)| (&**name, *value))), expected);
}

#[test]
fn an_outage_is_counted() {
    let gate = Gate::with_store("test", policy(RULES), Remote::down());
    gate.enable_metrics();
    let seen = record(|| (0..4).for_each(|_| _ = block_on(gate.decide(&request("GET /")))));
    assert_eq!((seen["catraca_degraded_total test"], seen["catraca_store_duration_seconds test"]), (4, 4));
}

#[test]
fn evictions_and_a_full_store_show() {
    let clock = ManualClock::at(START);
    let store = ShardedStore::with_config(StoreConfig::new().clock(&clock).memory_cap(1 << 20));
    let gate = Gate::with_store("test", policy("[[rule]]\nname = 'r'\nkey = ['attr:id']\nlimit = '2/h'"), store);
    gate.enable_metrics();
    let mut log = String::new();
    let seen = record(|| {
        log = log_of(|| {
            for id in 0..60_000 {
                let cost = if id < 2000 { 1 } else { 2 };
                _ = gate.decide_now(&Request::new("GET", "/").with_attr("id", &id.to_string()).with_cost(cost));
                clock.advance(Duration::from_millis(1));
            }
        });
    });
    assert!(seen["catraca_store_evictions_total test"] > 0 && seen["catraca_store_bytes test"] <= 1 << 20, "{seen:?}");
    assert_eq!(seen["catraca_degraded_total test"], seen["catraca_decisions_total test r store_full false"]);
    assert_eq!(log.matches("the store is full").count(), 1, "{log}");
}
