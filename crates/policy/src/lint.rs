//! Things that a policy may say, and probably does not mean.

use catraca_core::{Algorithm, Charging, Quota};

use crate::compile::Compiled;
use crate::field::{FieldId, Source};
use crate::findings::{Findings, Place};
use crate::policy::Policy;
use crate::problem::{Problem, quoted};
use crate::rule::{Cost, Rule};

/// Bounds the search in a policy whose rules overlap by the thousand.
const MAX_COMPARISONS: usize = 10_000_000;

impl Policy {
    /// Likely mistakes: a rule that can never match or never bind, a ceiling below its child, and a key that the
    /// caller chooses with no address rule behind it, or a client address that it chooses.
    pub fn warnings(&self) -> Vec<Problem> {
        let policy = &*self.0;
        let (mut findings, mut comparisons) = (Findings::new(policy.origin.as_deref()), 0);
        if policy.spec.client_ip.trusted_proxies.iter().any(|proxies| proxies.trim().ends_with("/0")) {
            let message = "every address is a trusted proxy, so a client can choose its own; list your proxies alone";
            findings.add(Place::top("client_ip").key("trusted_proxies"), message);
        }
        for (index, rule) in policy.rules.iter().enumerate().filter(|(_, rule)| rule.is_enabled) {
            let place = Place::rule(index, &policy.spec.rules[index].name);
            let mut rivals = policy.matcher.rivals(rule);
            rivals.retain(|&other| other != index);
            comparisons += policy.comparisons(rule, &rivals);
            if comparisons > MAX_COMPARISONS || findings.is_full() {
                findings.add(
                    place,
                    "too many rules overlap, so this one and those after it were not searched for mistakes",
                );
                break;
            }
            if let Some(cause) = policy.never_matches(rule) {
                findings.add(place.key("name"), format!("it can never match: {cause}"));
                continue;
            }
            let wider: Vec<(usize, &Rule)> = policy.wider_rules(rule, &rivals);
            if let Some(message) = wider.iter().find_map(|&(other, _)| policy.never_binds(index, other)) {
                findings.add(place.key("limit"), message);
            }
            if let Some(message) = policy.low_ceiling(rule, &rivals) {
                findings.add(place.key("limit"), message);
            }
            let is_backed = wider.iter().any(|(_, other)| !other.key.iter().any(|&part| policy.is_chosen(part)));
            if let Some(&part) = rule.key.iter().find(|&&part| !is_backed && policy.is_chosen(part)) {
                let name = &policy.fields[part].name;
                let mend = r#"add a rule with key = ["ip"] over the same routes"#;
                findings.add(
                    place.key("key"),
                    format!("the caller chooses {name}, and each new value is a new budget; {mend}"),
                );
            }
        }
        findings.problems
    }
}

impl Compiled {
    /// The most that the search makes for one rule.
    fn comparisons(&self, rule: &Rule, rivals: &[usize]) -> usize {
        let size = |rule: &Rule| {
            (rule.routes.len() + rule.operations.len() + rule.except.len() + rule.except_routes_of.len()).max(1)
        };
        let others: usize = rivals.iter().chain(&rule.except_routes_of).map(|&other| size(&self.rules[other])).sum();
        size(rule).saturating_mul(others + self.exempt_routes.len() + rule.except.len()).min(MAX_COMPARISONS + 1)
    }

    fn is_chosen(&self, field: FieldId) -> bool {
        self.fields[field].from.iter().any(|source| !matches!(source, Source::Ip | Source::Attr(_)))
    }

    fn never_matches(&self, rule: &Rule) -> Option<String> {
        for unless in rule.conditions.iter().filter(|condition| !condition.wants_value) {
            let field = &self.fields[unless.field];
            if field.is_address() || rule.conditions.iter().any(|when| when.wants_value && when.field == unless.field) {
                return Some(format!(
                    "it needs {} to have a value and to have none; remove it from unless",
                    field.name
                ));
            }
        }
        if let Some(&other) = rule.except_routes_of.iter().find(|&&other| routes_cover(&self.rules[other], rule)) {
            return Some(format!(
                "it leaves all its routes to {}; narrow one of them",
                quoted(&self.rules[other].name)
            ));
        }
        let is_left_out = |route| self.exempt_routes.iter().chain(&rule.except).any(|exempt| exempt.covers(route));
        (!rule.routes.is_empty() && rule.operations.is_empty() && rule.routes.iter().all(is_left_out))
            .then(|| "all its routes are exempt or excepted; remove the rule or the exemption".to_owned())
    }

    /// The other enforcing rules that apply wherever this one does.
    fn wider_rules(&self, rule: &Rule, rivals: &[usize]) -> Vec<(usize, &Rule)> {
        let is_wider = |(_, other): &(usize, &Rule)| {
            other.is_enabled
                && !other.is_shadow
                && routes_cover(other, rule)
                && other.conditions.iter().all(|condition| rule.conditions.contains(condition))
                && other.except.iter().all(|route| rule.except.contains(route))
                && other.except_routes_of.iter().all(|left_to| rule.except_routes_of.contains(left_to))
        };
        rivals.iter().map(|&other| (other, &self.rules[other])).filter(is_wider).collect()
    }

    fn never_binds(&self, index: usize, other_index: usize) -> Option<String> {
        let (rule, other) = (&self.rules[index], &self.rules[other_index]);
        // Charged in order, an earlier rule also counts what a later one refuses.
        let sees_the_same = self.charging == Charging::AllOrNothing || other_index < index;
        let is_comparable = sees_the_same
            && other.key.iter().all(|part| rule.key.contains(part))
            && rule.cost == other.cost
            && !(rule.varies || other.varies || other.counts_by_status() || rule.ban().is_some());
        let is_twin = other_index > index && other.quota == rule.quota && other.key == rule.key;
        (is_comparable && !is_twin && is_within(other.quota, rule.quota)).then(|| {
            format!(
                "it can never bind: {} stops the same requests at {}; lower this limit or raise that one",
                quoted(&other.name),
                other.quota
            )
        })
    }

    /// A ceiling counts a wider group than its child does: an account, say, where the child counts each key.
    fn low_ceiling(&self, rule: &Rule, rivals: &[usize]) -> Option<String> {
        let is_over_accounts = rule.key == [self.account];
        let is_child = |(index, child): &(usize, &Rule)| {
            let is_narrower = child.key != rule.key
                && (rule.lineage.contains(index) || (is_over_accounts && !child.is_keyed_by_address));
            is_narrower
                && child.is_enabled
                && child.cost == rule.cost
                && routes_cover(rule, child)
                && routes_cover(child, rule)
        };
        let mut children = rivals.iter().map(|&index| (index, &self.rules[index])).filter(is_child);
        let is_above = |child: &Rule| is_within(rule.quota, child.quota) && !is_within(child.quota, rule.quota);
        let (_, child) = children.find(|(_, child)| is_above(child) && !matches!(child.cost, Cost::From(_)))?;
        Some(format!(
            "this ceiling of {} is below the {} of its child {}; raise it",
            rule.quota,
            child.quota,
            quoted(&child.name)
        ))
    }
}

fn routes_cover(wide: &Rule, narrow: &Rule) -> bool {
    wide.takes_every_route()
        || (!narrow.takes_every_route()
            && narrow.operations.iter().all(|operation| wide.operations.contains(operation))
            && narrow.routes.iter().all(|route| wide.routes.iter().any(|own| own.covers(route))))
}

/// Whether all traffic that `tight` admits would pass `loose` too.
fn is_within(tight: Quota, loose: Quota) -> bool {
    let (count, period) = (u128::from(tight.count()), u128::from(tight.period_ticks()));
    let (loose_count, span) = (u128::from(loose.count()), u128::from(loose.period_ticks()));
    // The most that `tight` admits in one period of `loose`.
    let most = match (tight.algorithm(), loose.algorithm()) {
        (Algorithm::Gcra, Algorithm::Gcra) => {
            return tight.burst() <= loose.burst() && count * span <= loose_count * period;
        }
        (Algorithm::Gcra, _) => (u128::from(tight.burst()) + (count * span).div_ceil(period)).saturating_sub(1),
        (Algorithm::FixedWindow, Algorithm::FixedWindow) if span % period == 0 || period % span == 0 => {
            count * span.div_ceil(period)
        }
        (Algorithm::FixedWindow, _) => count * (span.div_ceil(period) + 1),
        (Algorithm::SlidingLog, _) => count * span.div_ceil(period),
    };
    most <= loose_count.min(loose.burst().into())
}
