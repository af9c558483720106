//! Loading and saving a policy, and its three steps: plan, rule, respond.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use catraca_core::{Charging, Key, KeyBuf, Quota, Verdict};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::compile::Compiled;
use crate::environment::Environment;
use crate::figures::FigureSet;
use crate::findings::Origin;
use crate::limits::Caller;
use crate::load;
use crate::matching::Matches;
use crate::overrides::Overrides;
use crate::plan::{Claim, Claims, Halt, Scope};
use crate::problem::{PolicyError, no_such_rule, quoted, suggest};
use crate::request::RequestView;
use crate::retry::RetryProfile;
use crate::rule::Rule;
use crate::ruling::Ruling;
use crate::selection::{Selection, Standing};
use crate::spec::PolicySpec;
use crate::template::HeaderText;

/// A service's limits, checked and ready to use. Cheap to clone.
///
/// Every constructor reads the environment variables that the policy names, once, and reports all the problems
/// that it finds. Parse TOML text with [`str::parse`], and any other format through serde.
#[derive(Clone)]
pub struct Policy(pub(crate) Arc<Compiled>);

impl Policy {
    /// The names of the presets.
    pub const PRESETS: [&str; 4] = [load::PRESETS[0].0, load::PRESETS[1].0, load::PRESETS[2].0, load::PRESETS[3].0];

    /// Loads a TOML file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::read(load::file(path.as_ref())?)
    }

    /// Loads one of [`PRESETS`](Self::PRESETS).
    pub fn preset(name: &str) -> Result<Self, PolicyError> {
        Self::read(load::preset(name)?)
    }

    /// Checks a policy that was built in code.
    pub fn from_spec(spec: PolicySpec) -> Result<Self, PolicyError> {
        Self::compile(spec, None, Environment::of_process)
    }

    fn read(mut origin: Origin) -> Result<Self, PolicyError> {
        let (spec, mut problems) = load::parse(&mut origin)?;
        let policy = Self::compile(spec, Some(Arc::new(origin)), Environment::of_process);
        if problems.is_empty() {
            return policy;
        }
        problems.extend(policy.err().iter().flat_map(PolicyError::problems).cloned());
        Err(PolicyError::new(problems))
    }

    fn compile(
        mut spec: PolicySpec,
        origin: Option<Arc<Origin>>,
        lookup: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, PolicyError> {
        if spec.extends.is_some() {
            spec = load::extend(toml::Table::try_from(spec).map_err(|error| error.to_string())?)?;
        }
        let environment = Environment::capture(&spec, lookup);
        Ok(Self(Arc::new(Compiled::new(spec, origin, environment)?)))
    }

    /// The same policy with changes made in code.
    pub fn edit(&self, change: impl FnOnce(&mut PolicySpec)) -> Result<Self, PolicyError> {
        let mut spec = self.0.spec.clone();
        change(&mut spec);
        Self::compile(spec, None, |name| self.0.environment.get(name))
    }

    /// The same policy behind these proxies: addresses, networks, or `"unix"` for a Unix socket.
    pub fn with_trusted_proxies(&self, proxies: impl IntoIterator<Item = impl ToString>) -> Result<Self, PolicyError> {
        self.edit(|spec| spec.client_ip.trusted_proxies = proxies.into_iter().map(|proxy| proxy.to_string()).collect())
    }

    /// The same policy with all its routes mounted under a path, such as `/api`.
    pub fn with_prefix(&self, prefix: &str) -> Result<Self, PolicyError> {
        self.edit(|spec| spec.prefix = Some(prefix.to_owned()))
    }

    /// The same policy with its environment variables taken from `lookup`, and not from the process.
    pub fn with_env(&self, lookup: impl Fn(&str) -> Option<String>) -> Result<Self, PolicyError> {
        Self::compile(self.0.spec.clone(), self.0.origin.clone(), lookup)
    }

    /// The policy as it is written, with any preset that it extends merged in.
    pub fn spec(&self) -> &PolicySpec {
        &self.0.spec
    }

    /// The rules, in file order.
    #[inline]
    pub fn rules(&self) -> &[Rule] {
        &self.0.rules
    }

    /// Whether it limits anything. A setting or an environment variable can switch it off.
    pub fn is_enabled(&self) -> bool {
        self.0.is_enabled
    }

    /// A key of a rule, for a log or a report. Values that may be credentials appear as their SHA-256.
    pub fn show_key(&self, rule: usize, key: &KeyBuf) -> String {
        self.0.key_shape(&self.rules()[rule]).show(key.as_key())
    }
}

/// What the catraca crate builds its gate and its client from. It may change in any release.
#[doc(hidden)]
impl Policy {
    /// What a refusal leaves charged.
    #[inline]
    pub fn charging(&self) -> Charging {
        self.0.charging
    }

    /// The size of the largest file that is loaded.
    pub const MAX_FILE_BYTES: usize = crate::bounds::MAX_FILE_BYTES;

    /// Loads a TOML file that has been read already. Errors name `path`.
    pub fn from_file_contents(path: &Path, bytes: &[u8]) -> Result<Self, PolicyError> {
        Self::read(load::contents(path.display().to_string(), bytes)?)
    }

    /// The largest body that is read for a field.
    pub fn max_body_bytes(&self) -> usize {
        self.0.max_body_bytes
    }

    /// What a client does when it is refused, unless [the rule](Rule::retry) says otherwise.
    pub fn retry(&self) -> &RetryProfile {
        &self.0.retry
    }

    /// The index of the rule with this name.
    pub fn find_rule(&self, name: &str) -> Result<usize, PolicyError> {
        let unknown = || no_such_rule(name, self.rules().iter().map(Rule::name)).into();
        self.0.rule_index.get(name).copied().ok_or_else(unknown)
    }

    /// Fails unless some rule lists the operation.
    pub fn check_operation(&self, name: &str) -> Result<(), PolicyError> {
        if self.0.matcher.knows(name) {
            return Ok(());
        }
        let known = self.rules().iter().flat_map(|rule| &rule.operations).map(String::as_str);
        Err(format!("no rule lists the operation {}; {}", quoted(name), suggest(name, known)).into())
    }

    /// Fails if a rule leaves the operation to another, and the policy does not say which routes it has. A layer
    /// that does not see the tag would charge that rule all the same.
    pub fn check_tag(&self, name: &str) -> Result<(), PolicyError> {
        let rules = self.rules();
        let leaves_it = |rule: &&Rule| rule.except_routes_of.iter().any(|&other| rules[other].lists_operation(name));
        match rules.iter().find(leaves_it).filter(|_| !self.0.spec.operations.contains_key(name)) {
            None => Ok(()),
            Some(rule) => Err(format!(
                "rule {} leaves the operation {} to another rule, so a tag is not enough; list its routes under [operations]",
                quoted(&rule.name),
                quoted(name)
            )
            .into()),
        }
    }

    /// The operations that the policy neither binds to routes nor marks as unused, once for each rule that lists one.
    pub fn unbound_operations(&self) -> impl Iterator<Item = &str> {
        let listed = self.rules().iter().filter(|rule| rule.is_enabled).flat_map(|rule| &rule.operations);
        listed.filter(|&name| !self.0.spec.operations.contains_key(name)).map(String::as_str)
    }

    /// Adds to `claims`, which starts empty, what the rules ask of a request. An exempt one has no claims.
    #[inline(always)]
    pub fn plan(&self, request: &impl RequestView, scope: Scope<'_>, claims: &mut Claims) -> Result<(), Halt> {
        self.select(request, |selection| selection.claim(request, scope, claims))
    }

    /// The first half of [`plan`](Self::plan), after which a caller may take a short cut. The result is lent, since it is
    /// large to move.
    #[inline(always)]
    pub fn select<T>(&self, request: &impl RequestView, then: impl FnOnce(&Selection<'_>) -> T) -> T {
        let mut matches = Matches::default();
        then(&Selection::new(&self.0, request, &mut matches))
    }

    /// The only rule and its headers, if every request without an operation meets it, it counts by address at its own quota
    /// and the request's cost, and it needs no template.
    pub fn sole_rule(&self) -> Option<(usize, FigureSet)> {
        let index = self.0.matcher.sole_rule()?;
        let (rule, set) = (&self.0.rules[index], self.figure_set()?);
        (rule.is_plain && (rule.is_advertised || set.is_empty())).then_some((index, set))
    }

    /// The key of a request under a rule that counts by address. `None` if it is exempt or blocked, or has no address.
    #[inline(always)]
    pub fn address_key<R: RequestView>(&self, request: &R) -> Option<impl Key + use<R>> {
        let client = self.0.clients.find(request)?;
        if self.0.standing(request, Some(client)) == Standing::Limited {
            Some(self.0.clients.key(client.address))
        } else {
            None
        }
    }

    /// Sums up the store's verdicts, one for each claim.
    #[inline(always)]
    pub fn ruling(&self, claims: &[Claim], verdicts: &[Verdict]) -> Ruling {
        Ruling::new(
            self.rules(),
            claims.iter().zip(verdicts).map(|(claim, verdict)| (claim.rule, &claim.quota, verdict)),
        )
    }

    /// The same for a request that met one rule, at the rule's own quota.
    #[inline(always)]
    pub fn ruling_of(&self, rule: usize, verdict: &Verdict) -> Ruling {
        Ruling::new(self.rules(), [(rule, &self.rules()[rule].quota, verdict)])
    }

    /// The status of the response, if the ruling refuses.
    pub fn status(&self, ruling: &Ruling) -> Option<u16> {
        ruling.refusal.map(|refusal| self.0.status(refusal))
    }

    /// The body of the response, if the ruling refuses.
    pub fn body(&self, ruling: &Ruling) -> Option<String> {
        ruling.refusal.map(|refusal| self.0.body(ruling, refusal))
    }

    /// Why the ruling refuses, in a sentence for the client.
    pub fn detail(&self, ruling: &Ruling) -> Option<String> {
        ruling.refusal.map(|refusal| self.0.detail(ruling, refusal))
    }

    /// The client's address, behind any trusted proxies.
    pub fn client_address(&self, request: &impl RequestView) -> Option<IpAddr> {
        self.0.clients.find(request).map(|client| client.address.ip())
    }

    /// Whether the client is in a blocked network and not exempt, even if the policy only shadows.
    pub fn lists_as_blocked(&self, request: &impl RequestView) -> bool {
        let client = self.0.clients.find(request);
        client.is_some_and(|client| self.0.blocked_ips.contains(client.address))
            && !matches!(self.0.standing(request, client), Standing::SwitchedOff | Standing::ExemptAddress)
    }

    /// Gives `add` each header of the response, with its name as an index into [`header_names`](Self::header_names).
    #[inline]
    pub fn headers<'a>(&'a self, ruling: &'a Ruling, add: impl FnMut(usize, HeaderText<'a>)) {
        self.0.headers(ruling, add);
    }

    /// The headers of an allowed response, if they are nothing but figures.
    #[inline(always)]
    pub fn figure_set(&self) -> Option<FigureSet> {
        self.0.responses.figures
    }

    /// The name of every header that a response may get, in lower case.
    pub fn header_names(&self) -> &[String] {
        &self.0.responses.header_names
    }

    /// Whether allowed responses get headers too.
    #[inline]
    pub fn advertises(&self) -> bool {
        !self.0.responses.headers.is_empty()
    }

    /// The key of a rule for these values, one for each part. A secret may be given as `sha256:` and its digest, and
    /// `ip:ADDRESS` alone is the key of a request that lacked the values.
    pub fn key(&self, rule: usize, values: &[&str]) -> Result<KeyBuf, PolicyError> {
        let rule = &self.rules()[rule];
        Ok(self.0.key_shape(rule).build(values).map_err(|cause| format!("rule {}: {cause}", quoted(&rule.name)))?)
    }

    /// The quota that a rule holds one key to, for a caller with this plan and account.
    pub fn quota(
        &self,
        rule: usize,
        key: &KeyBuf,
        plan: Option<&str>,
        account: Option<&str>,
        overrides: &Overrides,
    ) -> Quota {
        let read = |field, text: Option<&str>| {
            self.0.fields[field].normalizer.read(text.unwrap_or("").as_bytes().into()).text().map(<[u8]>::to_vec)
        };
        let (plan, account) = (read(self.0.plan, plan), read(self.0.account, account));
        let (plan, account, rules) = (plan.as_deref(), account.as_deref(), self.rules());
        let caller = Caller { rules, overrides: Some(overrides), plan, account, key: Some(key), depth: 0 };
        caller.quota(rule).unwrap_or(rules[rule].quota)
    }

    /// Each quota that a rule may hold one key to, under some plan or account.
    pub fn quotas(&self, rule: usize, key: &KeyBuf, overrides: &Overrides) -> Vec<Quota> {
        let rules = self.rules();
        let anybody = Caller { rules, overrides: Some(overrides), key: Some(key), ..Caller::default() };
        let mut callers = vec![anybody];
        for Rule { name, limits, .. } in rules[rule].lineage.iter().map(|&parent| &rules[parent]) {
            let accounts = overrides.0.get(name).into_iter().chain([&limits.contracts]).flat_map(|set| &set.accounts);
            callers.extend(accounts.map(|(name, _)| Caller { account: Some(name), ..anybody }));
            callers.extend(limits.plans.keys().map(|plan| Caller { plan: Some(plan), ..anybody }));
        }
        callers.into_iter().filter_map(|caller| caller.quota(rule).ok()).collect()
    }

    /// The one of a key's values that names the account, if the rule is keyed on it.
    pub fn account_among<'v>(&self, rule: usize, values: &[&'v str]) -> Option<&'v str> {
        let (fields, parts) = (&self.0.fields, &self.rules()[rule].key);
        let part = parts.iter().position(|&part| fields[part].from == fields[self.0.account].from)?;
        values.get(part).copied()
    }
}

impl FromStr for Policy {
    type Err = PolicyError;

    /// Reads TOML.
    fn from_str(text: &str) -> Result<Self, PolicyError> {
        Self::read(load::text_named("policy".to_owned(), text)?)
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.spec().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Policy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Through a table, so that a setting given its default value still overrides a preset's.
        let spec = load::extend(toml::Table::deserialize(deserializer)?).map_err(PolicyError::from);
        spec.and_then(Self::from_spec).map_err(serde::de::Error::custom)
    }
}

// The spec may name secret keys.
impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules: Vec<&str> = self.rules().iter().map(Rule::name).collect();
        f.debug_struct("Policy").field("rules", &rules).finish_non_exhaustive()
    }
}
