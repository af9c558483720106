//! Checks a spec, and turns it into what requests are matched against.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use catraca_core::Charging;

use crate::bounds::{self, MAX_CUSTOM_LIMITS};
use crate::client::ClientFinder;
use crate::environment::Environment;
use crate::field::{FieldId, Fields};
use crate::findings::{Findings, Origin, Place};
use crate::key::KeyShape;
use crate::limits::Caller;
use crate::matching::Matcher;
use crate::network::{self, Networks};
use crate::problem::{PolicyError, quoted, suggest};
use crate::response::Responses;
use crate::retry::RetryProfile;
use crate::route::Route;
use crate::rule::{Cost, Rule, RuleReader};
use crate::spec::PolicySpec;
use crate::words;

const DEFAULT_MAX_BODY_BYTES: u64 = 2 << 20;

pub(crate) struct Compiled {
    pub(crate) spec: PolicySpec,
    pub(crate) origin: Option<Arc<Origin>>,
    pub(crate) environment: Environment,
    pub(crate) is_enabled: bool,
    pub(crate) charging: Charging,
    pub(crate) max_body_bytes: usize,
    pub(crate) clients: ClientFinder,
    pub(crate) exempt_routes: Vec<Route>,
    pub(crate) exempt_ips: Networks,
    pub(crate) blocked_ips: Networks,
    pub(crate) fields: Fields,
    pub(crate) plan: FieldId,
    pub(crate) account: FieldId,
    pub(crate) known_plans: HashSet<Box<[u8]>>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) rule_index: HashMap<String, usize>,
    pub(crate) matcher: Matcher,
    pub(crate) responses: Responses,
    pub(crate) retry: RetryProfile,
    pub(crate) warned_of_loopback: AtomicBool,
}

impl Compiled {
    pub(crate) fn new(
        spec: PolicySpec,
        origin: Option<Arc<Origin>>,
        environment: Environment,
    ) -> Result<Self, PolicyError> {
        let mut findings = Findings::new(origin.as_deref());
        bounds::check_spec(&spec, &mut findings);
        findings.check()?;
        if spec.rules.is_empty() && spec.block == Default::default() {
            findings.add_missing(Place::default(), "the policy has no rules; start one with [[rule]]");
        }
        let prefix = findings.take(Place::top("prefix"), parse_prefix(spec.prefix.as_deref())).unwrap_or_default();
        let clients = ClientFinder::new(&spec.client_ip, &mut findings);
        let mut fields = Fields::new(&spec.fields, &mut findings);
        let mut field = |key: &str, name: &Option<String>, default: &str| {
            let named = findings.take(Place::top(key), fields.resolve(name.as_deref().unwrap_or(default)));
            named.unwrap_or_else(|| fields.resolve(default).expect("the default is a source"))
        };
        let plan = field("plan_from", &spec.plan_from, "attr:plan");
        let account = field("account_from", &spec.account_from, "attr:account");

        let algorithm = words::choose(&spec.algorithm, &words::ALGORITHMS);
        let failure_mode = words::choose(&spec.failure_mode, &words::FAILURE_MODES);
        let retry = RetryProfile::default().with(&spec.retry, Place::top("retry"), &mut findings);
        let mut reader = RuleReader {
            retry: &retry,
            policy: &spec,
            environment: &environment,
            prefix,
            names: spec.rules.iter().enumerate().rev().map(|(index, rule)| (rule.name.trim(), index)).collect(),
            bound: bind_operations(&spec, prefix, &mut findings),
            algorithm: findings.take(Place::top("algorithm"), algorithm).flatten(),
            failure_mode: findings.take(Place::top("failure_mode"), failure_mode).flatten().unwrap_or_default(),
            plan,
            account,
            clients: &clients,
            fields: &mut fields,
            findings: &mut findings,
        };
        let mut rules = Vec::with_capacity(spec.rules.len());
        for (index, rule) in spec.rules.iter().enumerate() {
            if reader.findings.is_full() {
                reader.findings.check()?;
            }
            rules.push(reader.read(index, rule));
        }
        settle_quotas(&mut rules, &spec, &mut findings);

        let mut networks = |table: &str, ips: &[String], variable: &Option<String>| {
            let mut all = findings.each(Place::top(table).key("ips"), ips, |text| network::parse(text));
            let more = findings.take(Place::top(table).key("ips_env"), environment.networks(variable));
            all.extend(more.flatten().unwrap_or_default());
            Networks::new(&all)
        };
        let exempt_ips = networks("exempt", &spec.exempt.ips, &spec.exempt.ips_env);
        let blocked_ips = networks("block", &spec.block.ips, &spec.block.ips_env);
        let exempt_routes =
            findings.each(Place::top("exempt").key("routes"), &spec.exempt.routes, |text| Route::parse(text, prefix));
        let switch = findings.take(Place::top("enabled_env"), environment.switch(&spec.enabled_env)).flatten();
        let charging = findings.take(Place::top("charging"), words::choose(&spec.charging, &words::CHARGING)).flatten();
        let responses = Responses::new(&spec.response, &rules, &mut findings);

        findings.check()?;
        drop(findings);
        Ok(Self {
            is_enabled: switch.or(spec.enabled).unwrap_or(true),
            charging: charging.unwrap_or_default(),
            max_body_bytes: spec.max_body_bytes.unwrap_or(DEFAULT_MAX_BODY_BYTES).try_into().unwrap_or(usize::MAX),
            known_plans: rules.iter().flat_map(|rule| rule.limits.plans.keys().cloned()).collect(),
            rule_index: rules.iter().enumerate().map(|(index, rule)| (rule.name.clone(), index)).collect(),
            matcher: Matcher::new(&rules, spec.format_suffix),
            warned_of_loopback: AtomicBool::new(false),
            spec,
            origin,
            environment,
            clients,
            exempt_routes,
            exempt_ips,
            blocked_ips,
            fields,
            plan,
            account,
            rules,
            responses,
            retry,
        })
    }

    pub(crate) fn key_shape<'p>(&'p self, rule: &'p Rule) -> KeyShape<'p> {
        KeyShape { parts: &rule.key, fields: &self.fields, clients: &self.clients }
    }
}

fn parse_prefix(prefix: Option<&str>) -> Result<&str, String> {
    let prefix = prefix.unwrap_or_default().trim().trim_end_matches('/');
    if !prefix.is_empty()
        && (!prefix.starts_with('/') || Route::parse("/x", prefix).is_err() || prefix.contains([' ', '?']))
    {
        return Err(format!(r#"{} is not a prefix; write a path such as "/api""#, quoted(prefix)));
    }
    Ok(prefix)
}

fn bind_operations<'a>(
    spec: &'a PolicySpec,
    prefix: &str,
    findings: &mut Findings<'_>,
) -> BTreeMap<&'a str, Vec<Route>> {
    let listed: BTreeSet<&str> = spec.rules.iter().flat_map(|rule| &rule.operations).map(|name| name.trim()).collect();
    let bind = |(name, routes): (&'a String, &Vec<String>)| {
        let place = Place::top("operations").key(name);
        if !listed.contains(name.as_str()) && !findings.is_full() {
            findings.add(place, format!("no rule lists this operation; {}", suggest(name, listed.iter().copied())));
        }
        (name.as_str(), findings.each(place, routes, |text| Route::parse(text, prefix)))
    };
    spec.operations.iter().map(bind).collect()
}

/// Works out each rule's default quota, and checks the quota of each plan, account and key that can change it.
fn settle_quotas(rules: &mut [Rule], spec: &PolicySpec, findings: &mut Findings<'_>) {
    let mut checked = 0;
    for (index, written) in spec.rules.iter().enumerate() {
        let place = Place::rule(index, &written.name);
        let anybody = Caller { rules, ..Caller::default() };
        let blamed = if written.burst.is_some() { "burst" } else { "limit" };
        let Some(quota) = findings.take(place.key(blamed), anybody.quota(index)) else { continue };
        let lineage = lineage(rules, index);
        let mut varies = false;
        for limits in lineage.iter().map(|&rule| &rules[rule].limits) {
            let plans = limits.plans.keys().map(|plan| ("plans", Caller { plan: Some(plan), ..anybody }));
            let table = |caller: Caller<'_>| if caller.key.is_some() { "keys" } else { "accounts" };
            let contracts = limits.contracts.callers(anybody).map(|caller| (table(caller), caller));
            for (table, caller) in plans.chain(contracts) {
                varies = true;
                checked += 1;
                if checked > MAX_CUSTOM_LIMITS {
                    let message =
                        format!("a policy may have at most {MAX_CUSTOM_LIMITS} limits for plans, accounts and keys");
                    return findings.add(place, message + ", counted once for each rule that follows them");
                }
                if let Err(cause) = caller.quota(index) {
                    findings.add(place.key(table), format!("for one of its {table}, {cause}"));
                }
            }
        }
        let rule = &mut rules[index];
        (rule.quota, rule.lineage, rule.varies) = (quota, lineage, varies);
        let takes_all =
            rule.is_enabled && rule.conditions.is_empty() && rule.except.is_empty() && rule.except_routes_of.is_empty();
        rule.is_plain = takes_all && rule.is_keyed_by_address && rule.cost == Cost::OfRequest && !varies;
    }
}

fn lineage(rules: &[Rule], rule: usize) -> Vec<usize> {
    /// More rules than the longest chain of multiples can reach.
    const ENOUGH: usize = 256;
    let mut found = vec![rule];
    for next in 0..ENOUGH {
        let Some(&child) = found.get(next) else { break };
        for parent in rules[child].limits.parents() {
            if !found.contains(&parent) {
                found.push(parent);
            }
        }
    }
    found
}
