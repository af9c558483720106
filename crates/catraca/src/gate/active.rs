use std::collections::HashMap;

use catraca_core::{Charge, Key, Mode, Name, Quota};
use catraca_policy::{Claim, Policy, Rule};
use catraca_store::{Answer, Lane, LocalStore, ShardedStore};

/// A policy, with all that a gate works out from it ahead of requests.
#[repr(align(128))] // Apart from the count of its `Arc`, which every decision writes to.
pub(crate) struct Active {
    pub(crate) policy: Policy,
    counters: Vec<Counters>,
    /// Tells this gate's rules from those of another gate of the same name.
    pub(super) gate_id: u64,
    #[cfg(any(feature = "tower", feature = "actix"))]
    pub(super) sole: Option<super::sole::Sole>,
    by_id: HashMap<u64, usize>,
    #[cfg(feature = "metrics")]
    pub(super) meters: std::sync::OnceLock<Box<[super::meters::RuleMeters]>>,
    #[cfg(feature = "tower")]
    pub(crate) header_names: Vec<http::HeaderName>,
    #[cfg(feature = "actix")]
    pub(crate) actix_header_names: Vec<actix_web::http::header::HeaderName>,
}

/// How the store knows one rule.
#[derive(Clone)]
pub(super) struct Counters {
    name: Name,
    /// The rule's own.
    pub(super) quota: Quota,
    /// On the default store, if the rule's verdict is all that a request needs.
    lane: Option<Lane>,
}

impl Counters {
    /// Charges one key at the rule's own quota.
    #[inline(always)]
    pub(super) fn decide(&self, store: &ShardedStore, lane: &Lane, key: impl Key, cost: u64) -> Answer {
        key.with_key(
            #[inline(always)]
            |key| store.decide_one(lane, &Charge::new(&self.name, key, self.quota, cost), Mode::AllOrNothing),
        )
    }
}

impl Active {
    pub(super) fn new(gate: &str, gate_id: u64, sharded: Option<&ShardedStore>, policy: Policy) -> Self {
        if !policy.is_enabled() {
            let variable = policy.spec().enabled_env.as_deref();
            tracing::warn!(gate, variable, "the policy is switched off, so nothing is limited");
        }
        let counters = |rule: &Rule| {
            let (name, quota) = (Name::rule(gate, rule.name()), rule.quota());
            let is_bare = !rule.is_shadow() && rule.ban().is_none() && !rule.counts_by_status();
            Counters { lane: sharded.filter(|_| is_bare).map(|store| store.lane(&name, &quota)), name, quota }
        };
        let mut active = Self {
            counters: policy.rules().iter().map(counters).collect(),
            gate_id,
            by_id: HashMap::new(),
            #[cfg(any(feature = "tower", feature = "actix"))]
            sole: None,
            #[cfg(feature = "metrics")]
            meters: std::sync::OnceLock::new(),
            #[cfg(feature = "tower")]
            header_names: header_names(&policy, http::HeaderName::from_static),
            #[cfg(feature = "actix")]
            actix_header_names: header_names(&policy, actix_web::http::header::HeaderName::from_static),
            policy,
        };
        active.by_id = (0..active.counters.len()).map(|rule| (active.rule_id(rule), rule)).collect();
        #[cfg(any(feature = "tower", feature = "actix"))]
        {
            active.sole = super::sole::Sole::of(&active);
        }
        active
    }

    #[inline(always)]
    pub(super) fn charge<'a>(&'a self, claim: &'a Claim) -> Charge<'a> {
        let rule = &self.policy.rules()[claim.rule];
        let charge = Charge::new(&self.counters[claim.rule].name, claim.key.as_key(), claim.quota, claim.cost);
        Charge { shadow: rule.is_shadow(), ban: rule.ban(), ..charge }
    }

    #[inline(always)]
    pub(super) fn lane(&self, rule: usize) -> Option<(&Counters, &Lane)> {
        let counters = &self.counters[rule];
        Some((counters, counters.lane.as_ref()?))
    }

    /// Stands for a rule of this gate by its name, wherever the rule is in the file.
    #[inline]
    pub(super) fn rule_id(&self, rule: usize) -> u64 {
        self.counters[rule].name.digest() as u64 ^ self.gate_id
    }

    #[cfg(any(feature = "tower", feature = "actix"))]
    pub(super) fn rule_with_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }
}

/// In a framework's own type. A static name is cloned without touching a reference count that all threads share.
#[cfg(any(feature = "tower", feature = "actix"))]
fn header_names<N: std::str::FromStr<Err: std::fmt::Debug>>(
    policy: &Policy,
    from_static: fn(&'static str) -> N,
) -> Vec<N> {
    let convert = |name: &String| match catraca_policy::Figures::NAMES
        .into_iter()
        .chain(["ratelimit", "ratelimit-policy"])
        .find(|usual| usual == name)
    {
        Some(usual) => from_static(usual),
        None => name.parse().expect("a policy checks its header names"),
    };
    policy.header_names().iter().map(convert).collect()
}
