//! One rule, checked and ready to match.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use catraca_core::{Algorithm, Ban, FailureMode, Quota, parse_period};

use crate::client::ClientFinder;
use crate::environment::Environment;
use crate::field::{FieldId, Fields, Source};
use crate::findings::{Findings, Place};
use crate::key::KeyShape;
use crate::limits::{Burst, Contracts, Custom, Limits, Rate};
use crate::problem::{no_such_rule, quoted};
use crate::retry::RetryProfile;
use crate::route::Route;
use crate::spec::{Amount, BanSpec, LimitSpec, PolicySpec, RuleSpec};
use crate::words;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Condition {
    pub(crate) field: FieldId,
    /// True for `when`, false for `unless`.
    pub(crate) wants_value: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cost {
    OfRequest,
    Fixed(u64),
    From(FieldId),
}

/// One rule of a [`Policy`](crate::Policy).
#[derive(Debug)]
pub struct Rule {
    pub(crate) name: String,
    /// Its own routes, and those bound to its operations.
    pub(crate) routes: Vec<Route>,
    pub(crate) operations: Vec<String>,
    pub(crate) except: Vec<Route>,
    pub(crate) except_routes_of: Vec<usize>,
    /// Those that need no body come first.
    pub(crate) conditions: Vec<Condition>,
    pub(crate) key: Vec<FieldId>,
    pub(crate) is_keyed_by_address: bool,
    /// Whether it takes all that it matches, by address and at one quota, so that nothing else need be read.
    pub(crate) is_plain: bool,
    pub(crate) reads_attrs: bool,
    pub(crate) cost: Cost,
    pub(crate) limits: Limits,
    pub(crate) quota: Quota,
    /// This rule and those that its limits are multiples of.
    pub(crate) lineage: Vec<usize>,
    /// Whether the file gives some plan, account or key another quota.
    pub(crate) varies: bool,
    pub(crate) is_enabled: bool,
    pub(crate) is_shadow: bool,
    pub(crate) is_advertised: bool,
    pub(crate) labels: BTreeMap<String, String>,
    failure_mode: FailureMode,
    ban: Option<Ban>,
    retry: Option<Box<RetryProfile>>,
    pub(crate) statuses: Vec<RangeInclusive<u16>>,
    pub(crate) warned_of_attr: AtomicBool,
    pub(crate) warned_of_plan: AtomicBool,
}

impl Rule {
    /// Its name, which no other rule of the policy has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The quota of a caller with no plan or limit of their own.
    #[inline]
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// Whether it only reports what it would refuse.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// What answers for it when the store fails.
    #[inline]
    pub fn failure_mode(&self) -> FailureMode {
        self.failure_mode
    }
}

/// What the catraca crate builds its gate and its client from. It may change in any release.
#[doc(hidden)]
impl Rule {
    /// How it bans a key that exceeds the limit, if it does.
    #[inline]
    pub fn ban(&self) -> Option<&Ban> {
        self.ban.as_ref()
    }

    /// What a client does when it refuses, if that differs from [`Policy::retry`](crate::Policy::retry).
    pub fn retry(&self) -> Option<&RetryProfile> {
        self.retry.as_deref()
    }

    /// The value of one of its labels.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// Whether it lists this operation.
    pub fn lists_operation(&self, name: &str) -> bool {
        self.operations.iter().any(|listed| listed == name)
    }

    /// Whether it counts only some response statuses.
    #[inline]
    pub fn counts_by_status(&self) -> bool {
        !self.statuses.is_empty()
    }

    /// Whether a request that ended with this status stays charged.
    pub fn counts_status(&self, status: u16) -> bool {
        !self.counts_by_status() || self.statuses.iter().any(|counted| counted.contains(&status))
    }

    pub(crate) fn takes_every_route(&self) -> bool {
        self.routes.is_empty() && self.operations.is_empty()
    }
}

/// What the rules of one policy are read against.
pub(crate) struct RuleReader<'a, 'o> {
    pub(crate) policy: &'a PolicySpec,
    pub(crate) environment: &'a Environment,
    pub(crate) prefix: &'a str,
    pub(crate) names: HashMap<&'a str, usize>,
    pub(crate) bound: BTreeMap<&'a str, Vec<Route>>,
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) failure_mode: FailureMode,
    pub(crate) retry: &'a RetryProfile,
    pub(crate) plan: FieldId,
    pub(crate) account: FieldId,
    pub(crate) clients: &'a ClientFinder,
    pub(crate) fields: &'a mut Fields,
    pub(crate) findings: &'a mut Findings<'o>,
}

impl RuleReader<'_, '_> {
    /// Always gives a rule, with stand-ins for what is wrong, so that later problems are found in the same run.
    pub(crate) fn read(&mut self, index: usize, spec: &RuleSpec) -> Rule {
        let place = Place::rule(index, &spec.name);
        let name = spec.name.trim();
        if name.is_empty() {
            self.findings.add_missing(place, r#"it has no name; add one such as name = "login""#);
        } else if name.contains(char::is_control) {
            self.findings.add(place.key("name"), "write a name of one line");
        } else if self.names[name] != index {
            self.findings.add(place.key("name"), "an earlier rule has this name; rename one of them");
        }
        let routes = self.routes(place, spec);
        let mut values = |key: &str, names: &[String]| {
            self.findings.each(place.key(key), names, |name| resolve(self.fields, name, &routes))
        };
        let (when, unless) = (values("when", &spec.when), values("unless", &spec.unless));
        let key = values("key", spec.key.as_deref().unwrap_or_default());
        if spec.key.is_none() {
            self.findings.add_missing(place, r#"it has no key; add one such as key = ["ip"]"#);
        }
        let mut conditions: Vec<_> = (when.into_iter().map(|field| Condition { field, wants_value: true }))
            .chain(unless.into_iter().map(|field| Condition { field, wants_value: false }))
            .collect();
        conditions.sort_by_key(|condition| self.fields[condition.field].reads_body);
        let cost = match &spec.cost {
            None => Ok(Cost::OfRequest),
            Some(Amount::Number(cost)) => Ok(Cost::Fixed(*cost)),
            Some(Amount::Text(text)) => {
                text.trim().parse().map(Cost::Fixed).or_else(|_| resolve(self.fields, text, &routes).map(Cost::From))
            }
        };
        let cost = self.findings.take(place.key("cost"), cost).unwrap_or(Cost::OfRequest);
        let limits = self.limits(index, place, spec, &key);

        let findings = &mut *self.findings;
        let switch = findings.take(place.key("enabled_env"), self.environment.switch(&spec.enabled_env)).flatten();
        let failure_mode = words::choose(&spec.failure_mode, &words::FAILURE_MODES);
        findings.take(place.key("origin"), words::choose(&spec.origin, &words::ORIGINS));
        Rule {
            name: name.to_owned(),
            operations: findings.each(place.key("operations"), &spec.operations, |name| match name.trim() {
                "" => Err(r#"an operation needs a name, such as "login""#.to_owned()),
                name => Ok(name.to_owned()),
            }),
            except: findings.each(place.key("except"), &spec.except, |text| Route::parse(text, self.prefix)),
            except_routes_of: findings.each(place.key("except_routes_of"), &spec.except_routes_of, |other| {
                self.names.get(other.trim()).copied().ok_or_else(|| no_such_rule(other, self.names.keys().copied()))
            }),
            is_keyed_by_address: matches!(key[..], [only] if self.fields[only].is_address()),
            reads_attrs: conditions.iter().any(|condition| self.fields[condition.field].reads_attr)
                || matches!(cost, Cost::From(field) if self.fields[field].reads_attr),
            quota: Quota::new(limits.algorithm, 0, Duration::from_secs(1)).expect("a second is a valid period"),
            lineage: Vec::new(),
            varies: false,
            is_plain: false,
            is_enabled: switch.or(spec.enabled).unwrap_or(true),
            is_shadow: spec.shadow || self.policy.shadow,
            is_advertised: spec.advertise.unwrap_or(true),
            labels: spec.labels.clone(),
            failure_mode: findings.take(place.key("failure_mode"), failure_mode).flatten().unwrap_or(self.failure_mode),
            ban: spec.ban.as_ref().and_then(|ban| read_ban(ban, place.key("ban"), findings)),
            retry: (spec.retry != Default::default())
                .then(|| Box::new(self.retry.with(&spec.retry, place.key("retry"), findings))),
            statuses: findings.each(place.key("count_statuses"), &spec.count_statuses, parse_statuses),
            warned_of_attr: AtomicBool::new(false),
            warned_of_plan: AtomicBool::new(false),
            routes: routes.unwrap_or_default(),
            conditions,
            key,
            cost,
            limits,
        }
    }

    fn routes(&mut self, place: Place<'_>, spec: &RuleSpec) -> Option<Vec<Route>> {
        let mut routes = self.findings.each(place.key("routes"), &spec.routes, |text| Route::parse(text, self.prefix));
        let is_complete = routes.len() == spec.routes.len();
        routes
            .extend(spec.operations.iter().filter_map(|operation| self.bound.get(operation.trim())).flatten().cloned());
        if spec.routes.is_empty() && spec.operations.is_empty() && !self.prefix.is_empty() {
            routes.extend(self.findings.take(place, Route::parse("/{*rest}", self.prefix)));
        }
        is_complete.then_some(routes)
    }

    fn limits(&mut self, index: usize, place: Place<'_>, spec: &RuleSpec, key: &[FieldId]) -> Limits {
        let findings = &mut *self.findings;
        let own = findings.take(place.key("algorithm"), words::choose(&spec.algorithm, &words::ALGORITHMS));
        if spec.algorithm.is_none() && self.policy.algorithm.is_none() && !findings.is_damaged(Place::default()) {
            findings.add_missing(
                place,
                r#"it has no algorithm; add algorithm = "sliding-log", "fixed-window" or "gcra", here or at the top"#,
            );
        }
        if spec.limit.is_none() {
            findings.add_missing(place, r#"it has no limit; add one such as limit = "10/min""#);
        }
        let rate = spec
            .limit
            .as_ref()
            .and_then(|limit| findings.take(place.key("limit"), Rate::parse(limit, index, &self.names)));
        let burst = spec.burst.as_ref().map(|burst| Burst::parse(burst, index, &self.names));
        let shape = KeyShape { parts: key, fields: self.fields, clients: self.clients };
        let value_of = |field: FieldId, text: &str| {
            let value = shape.fields[field].normalizer.read(text.as_bytes().into());
            value.text().map(Box::from).ok_or_else(|| format!("no request has the value {}; remove it", quoted(text)))
        };
        Limits {
            algorithm: own.and_then(|own| own.or(self.algorithm)).unwrap_or(Algorithm::Gcra),
            rate: rate.unwrap_or(Rate::Fixed(1000, Duration::from_secs(1))),
            count: findings.take(place.key("limit_env"), self.environment.count(&spec.limit_env)).flatten(),
            burst: findings.take(place.key("burst"), burst.transpose()).flatten(),
            plans: customs(findings, place.key("plans"), &spec.plans, |plan| value_of(self.plan, plan)),
            contracts: Contracts {
                accounts: customs(findings, place.key("accounts"), &spec.accounts, |name| value_of(self.account, name)),
                keys: customs(findings, place.key("keys"), &spec.keys, |value| shape.build(&[value])),
            },
        }
    }
}

/// `routes` is `None` when some could not be read, and so nothing is known of their captures.
fn resolve(fields: &mut Fields, name: &str, routes: &Option<Vec<Route>>) -> Result<FieldId, String> {
    let id = fields.resolve(name)?;
    let is_never_captured = |source: &Source| match (source, routes) {
        (Source::Path(name), Some(routes)) => routes.iter().all(|route| route.capture(name).is_none()),
        _ => false,
    };
    match &fields[id].from[..] {
        all @ [Source::Path(name), ..] if all.iter().all(is_never_captured) => {
            Err(format!("none of its routes captures {}; write {{{name}}} in one", quoted(name)))
        }
        _ => Ok(id),
    }
}

fn customs<K: Eq + std::hash::Hash>(
    findings: &mut Findings<'_>,
    place: Place<'_>,
    specs: &BTreeMap<String, LimitSpec>,
    read_name: impl Fn(&str) -> Result<K, String>,
) -> HashMap<K, Custom> {
    let mut customs = HashMap::with_capacity(specs.len());
    for (name, spec) in specs {
        let read = read_name(name).and_then(|name| Ok((name, Custom::parse(spec)?)));
        let Some((value, custom)) = findings.take(place.key(name), read) else { continue };
        if customs.insert(value, custom).is_some() {
            findings.add(place.key(name), "another entry names the same client or plan; remove one of them");
        }
    }
    customs
}

fn read_ban(spec: &BanSpec, place: Place<'_>, findings: &mut Findings<'_>) -> Option<Ban> {
    if spec.duration.is_empty() {
        findings.add_missing(place, r#"the ban has no duration; write ban = { duration = "10min" }"#);
        return None;
    }
    let build = || {
        let first = parse_period(&spec.duration)?;
        let max = spec.max.as_deref().map_or(Ok(first), parse_period)?;
        let forget_after =
            spec.forget_after.as_deref().map_or(Ok(max.max(Duration::from_secs(86_400))), parse_period)?;
        Ban::new(first, spec.factor.unwrap_or(2), max, forget_after)
    };
    findings.take(place, build())
}

fn parse_statuses(amount: &Amount) -> Result<RangeInclusive<u16>, String> {
    let text = match amount {
        Amount::Number(status) => status.to_string(),
        Amount::Text(text) => text.trim().to_ascii_lowercase(),
    };
    match (text.strip_suffix("xx").map(str::parse::<u16>), text.parse()) {
        (Some(Ok(class @ 1..=5)), _) => Ok(class * 100..=class * 100 + 99),
        (None, Ok(status @ 100..=599)) => Ok(status..=status),
        _ => Err(format!(r#"{} is not a status; write one such as 401, or a class such as "4xx""#, quoted(&text))),
    }
}
