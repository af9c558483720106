//! A gate's figures, for the `metrics` facade. No label ever holds a key.
//!
//! Each series is registered when it is first used, so the recorder may be installed after the gate is made.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use catraca_core::SECOND;
use metrics::{
    Counter, Histogram, Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};

use super::engine::Decided;
use super::{Active, Gate, Reason};
use crate::shared::Shared;

const DECISIONS: &str = "catraca_decisions_total";
const REJECTIONS: &str = "catraca_rejections_total";
const DEGRADED: &str = "catraca_degraded_total";
const RELOADS: &str = "catraca_reloads_total";
const LATENCY: &str = "catraca_store_duration_seconds";
const KEYS: &str = "catraca_store_keys";
const BYTES: &str = "catraca_store_bytes";
const EVICTIONS: &str = "catraca_store_evictions_total";

/// One rule's counters, for what it allows and then by [`Reason`].
pub(super) type RuleMeters = [OnceLock<Counter>; 2 + Reason::NoPeer as usize];

pub(super) struct Meters {
    gate: Arc<str>,
    latency: OnceLock<Histogram>,
    degraded: OnceLock<Counter>,
    sampled_at: AtomicU64,
}

impl Gate {
    /// Reports decisions, store latency and memory through the `metrics` facade, labelled with the gate's name.
    pub fn enable_metrics(&self) {
        self.0.observers.meters.get_or_init(|| Meters {
            gate: Arc::from(&*self.0.name),
            latency: OnceLock::new(),
            degraded: OnceLock::new(),
            sampled_at: AtomicU64::new(0),
        });
        self.0.observers.switch_on();
    }
}

impl Meters {
    pub(super) fn count_decision(&self, active: &Active, decided: Decided<'_>, is_degraded: bool) {
        let rules = active.policy.rules();
        let meters = active.meters.get_or_init(|| rules.iter().map(|_| RuleMeters::default()).collect());
        let any_refused = decided.verdicts.iter().any(|verdict| !verdict.outcome.is_allowed());
        for (claim, verdict) in decided.claims.iter().zip(decided.verdicts) {
            // A limit that had room for a request which another refused has decided nothing.
            if verdict.outcome.is_allowed() && !verdict.charged && any_refused {
                continue;
            }
            let reason = Reason::of_verdict(claim, verdict);
            let register = || {
                let rule = &rules[claim.rule];
                counter!(
                    DECISIONS,
                    "gate" => self.gate(),
                    "rule" => rule.name().to_owned(),
                    "outcome" => reason.map_or("allowed", Reason::as_str),
                    "shadow" => rule.is_shadow().to_string(),
                )
            };
            let slot = reason.map_or(0, |reason| 1 + reason as usize);
            meters[claim.rule][slot].get_or_init(register).increment(1);
        }
        // Registered by the first decision, so that an alert sees it rise from 0.
        let degraded = self.degraded.get_or_init(|| counter!(DEGRADED, "gate" => self.gate()));
        if is_degraded {
            degraded.increment(1);
        }
    }

    pub(super) fn count_rejection(&self, reason: Reason, is_shadow: bool) {
        let shadow = if is_shadow { "true" } else { "false" };
        counter!(REJECTIONS, "gate" => self.gate(), "reason" => reason.as_str(), "shadow" => shadow).increment(1);
    }

    pub(super) fn count_reload(&self, succeeded: bool) {
        let outcome = if succeeded { "applied" } else { "failed" };
        counter!(RELOADS, "gate" => self.gate(), "outcome" => outcome).increment(1);
    }

    /// Records one call's time, and once a second what the store holds. That changes only when it is called.
    pub(super) fn measure_store(&self, store: &Shared, took: Duration) {
        let register = || {
            describe();
            histogram!(LATENCY, "gate" => self.gate())
        };
        self.latency.get_or_init(register).record(took);
        let (now, last) = (store.clock().now(), self.sampled_at.load(Relaxed));
        if now.abs_diff(last) >= SECOND
            && self.sampled_at.compare_exchange(last, now, Relaxed, Relaxed).is_ok()
            && let Some(stats) = store.stats()
        {
            gauge!(KEYS, "gate" => self.gate()).set(stats.keys as f64);
            gauge!(BYTES, "gate" => self.gate()).set(stats.bytes as f64);
            counter!(EVICTIONS, "gate" => self.gate()).absolute(stats.evictions);
        }
    }

    fn gate(&self) -> Arc<str> {
        Arc::clone(&self.gate)
    }
}

fn describe() {
    describe_counter!(DECISIONS, "What each rule said of the requests that it applied to.");
    describe_counter!(REJECTIONS, "Requests turned away before any limit was consulted.");
    describe_counter!(DEGRADED, "Decisions made by a failure mode or by the memory cap.");
    describe_counter!(RELOADS, "New policies, applied or turned down.");
    describe_histogram!(LATENCY, Unit::Seconds, "The time that the store took for a decision.");
    describe_gauge!(KEYS, "Counters held in this process.");
    describe_gauge!(BYTES, Unit::Bytes, "Memory allocated for counters in this process.");
    describe_counter!(EVICTIONS, "Counters dropped to stay under the memory cap.");
}
