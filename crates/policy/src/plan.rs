//! From a request to the limits that it is held to.

use catraca_core::{KeyBuf, Quota};
use smallvec::SmallVec;

use crate::address::Address;
use crate::compile::Compiled;
use crate::field::FieldId;
use crate::key;
use crate::limits::Caller;
use crate::matching::Hit;
use crate::overrides::Overrides;
use crate::reader::{Reader, Site};
use crate::request::RequestView;
use crate::rule::{Condition, Cost, Rule};
use crate::selection::{Selection, is_first};
use crate::value::Value;

/// What one rule asks of one request.
#[derive(Clone, Debug)]
pub struct Claim {
    /// An index into [`Policy::rules`](crate::Policy::rules).
    pub rule: usize,
    /// Whom it counts.
    pub key: KeyBuf,
    /// The limit for this caller.
    pub quota: Quota,
    /// The units to spend.
    pub cost: u64,
    /// What an outer layer has already spent of the request's cost under this rule.
    pub paid: u64,
    /// Set for a shadow rule that would have turned the request away unread. Such a claim never fits.
    pub is_unreadable: bool,
}

/// A request's claims, in file order. Up to four allocate nothing.
pub type Claims = SmallVec<[Claim; 4]>;

/// Which rules to consider, and under which limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope<'a> {
    /// Only rules that are keyed on the address alone and need nothing from authentication.
    pub address_only: bool,
    /// Rules that the request has been charged for, by ascending index, each with what the request cost then. They
    /// are passed over, unless its cost has risen since: then they claim the rest.
    pub charged: &'a [(usize, u64)],
    /// Limits set at run time.
    pub overrides: Option<&'a Overrides>,
}

/// Why a request has no claims yet, or never will.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// A rule needs a field of the body. Read it, up to [`max_body_bytes`](crate::Policy::max_body_bytes), and ask again.
    NeedsBody,
    /// The request is turned away and nothing is charged.
    Rejected(Rejection),
}

/// Why a request is turned away before any limit is consulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// The client is in a blocked network: 403.
    Blocked,
    /// A field was given two different values: 400.
    Conflict(FieldId),
    /// The value that holds a rule's cost is missing or is not a whole number: 400.
    UnreadableCost(FieldId),
    /// The body could not be received: 400.
    BrokenBody,
    /// A rule needs a field of a body that is too large to read: 413.
    BodyTooLarge,
    /// The server does not say who the peer is: 500.
    NoPeer,
}

impl From<Rejection> for Halt {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

/// Why a rule whose route or operation matched does not apply.
#[derive(Clone, Copy)]
pub(crate) enum Skip {
    Disabled,
    Excepted,
    LeftTo(usize),
    Unmet(Condition),
}

impl Compiled {
    /// A rule whose limit depends on the plan or the account must wait for authentication.
    fn is_for_edge(&self, rule: &Rule, scope: Scope<'_>) -> bool {
        let needs_caller = |&index: &usize| {
            let Rule { name, limits, .. } = &self.rules[index];
            let at_run_time = scope.overrides.and_then(|overrides| overrides.0.get(name));
            let has_accounts = at_run_time.into_iter().chain([&limits.contracts]).any(|set| !set.accounts.is_empty());
            (has_accounts && self.fields[self.account].reads_attr)
                || (!limits.plans.is_empty() && self.fields[self.plan].reads_attr)
        };
        rule.is_keyed_by_address && !rule.reads_attrs && !rule.lineage.iter().any(needs_caller)
    }
}

pub(crate) struct Planner<'a, R> {
    policy: &'a Compiled,
    reader: Reader<'a, R>,
    address: Option<Address>,
    hits: &'a [Hit],
    scope: Scope<'a>,
}

/// The key is left to be built in place, since it is large to move.
#[inline(always)]
fn push_claim<'c>(claims: &'c mut Claims, index: usize, rule: &Rule, cost: u64) -> &'c mut Claim {
    let last = claims.len();
    claims.push(Claim { rule: index, key: KeyBuf::new(), quota: rule.quota, cost, paid: 0, is_unreadable: false });
    &mut claims[last]
}

impl<'a, R: RequestView> Planner<'a, R> {
    #[inline(always)]
    pub(crate) fn new(selection: &'a Selection<'a>, request: &'a R, scope: Scope<'a>) -> Self {
        let Selection { policy, address, hits, readings, .. } = *selection;
        let reader = Reader::new(request, readings, &policy.fields, policy.max_body_bytes);
        Self { policy, reader, address, hits, scope }
    }

    #[inline(always)]
    pub(crate) fn claim_all(&mut self, claims: &mut Claims) -> Result<(), Halt> {
        let (policy, scope) = (self.policy, self.scope);
        for &hit in self.hits {
            let rule = &policy.rules[hit.rule()];
            if let Ok(found) = scope.charged.binary_search_by_key(&hit.rule(), |&(rule, _)| rule) {
                self.claim_the_rest(hit, scope.charged[found].1, claims)?;
                continue;
            }
            if let (true, Some(address), None) = (rule.is_plain, self.address, scope.overrides) {
                // Several readings of the path may select it.
                if claims.last().is_none_or(|last| last.rule != hit.rule()) {
                    let claim = push_claim(claims, hit.rule(), rule, self.reader.request.cost());
                    claim.key.push(policy.clients.key(address));
                }
                continue;
            }
            if scope.address_only && !policy.is_for_edge(rule, scope) {
                continue;
            }
            match self.claim(hit, claims) {
                Err(Halt::Rejected(_)) if rule.is_shadow => self.claim_unreadable(hit.rule(), claims),
                Err(halt) => return Err(halt),
                Ok(_) => {}
            }
        }
        Ok(())
    }

    /// A layer outside authentication charges before the application has said what the request costs.
    #[inline(never)]
    fn claim_the_rest(&mut self, hit: Hit, paid: u64, claims: &mut Claims) -> Result<(), Halt> {
        let (rule, cost, before) = (&self.policy.rules[hit.rule()], self.reader.request.cost(), claims.len());
        if rule.cost != Cost::OfRequest || cost <= paid {
            return Ok(());
        }
        match self.claim(hit, claims) {
            Err(Halt::Rejected(_)) if rule.is_shadow => {}
            claimed => _ = claimed?,
        }
        claims[before..].iter_mut().for_each(|claim| (claim.cost, claim.paid) = (cost - paid, paid));
        Ok(())
    }

    /// Adds the claim of a rule that matched, or says why it has none.
    #[inline(never)]
    pub(crate) fn claim(&mut self, hit: Hit, claims: &mut Claims) -> Result<Option<Skip>, Halt> {
        let rule = &self.policy.rules[hit.rule()];
        let site = Site { hit, route: rule.routes.get(hit.route()) };
        if let Some(skip) = self.skip(rule, site)? {
            return Ok(Some(skip));
        }
        let cost = match rule.cost {
            Cost::OfRequest => self.reader.request.cost(),
            Cost::Fixed(cost) => cost,
            Cost::From(field) => self.cost(field, site)?,
        };
        let filled = self.fill(rule, site, push_claim(claims, hit.rule(), rule, cost));
        let (earlier, claim) = claims.split_at(claims.len() - 1);
        // A path with dot segments has several readings. Where they give different keys, either may be the real one.
        let mut same_rule = earlier.iter().rev().take_while(|earlier| earlier.rule == hit.rule());
        if filled.is_err() || same_rule.any(|earlier| earlier.key == claim[0].key) {
            claims.pop();
        }
        filled.map(|()| None)
    }

    #[inline]
    fn skip(&mut self, rule: &Rule, site: Site<'_>) -> Result<Option<Skip>, Halt> {
        let request = self.reader.request;
        if !rule.is_enabled {
            return Ok(Some(Skip::Disabled));
        }
        if rule.except.iter().any(|route| route.matches_exactly(request.method(), request.path())) {
            return Ok(Some(Skip::Excepted));
        }
        let takes_it = |&&other: &&usize| self.reader.readings.always_select(other, self.hits);
        if let Some(&other) = rule.except_routes_of.iter().find(takes_it) {
            return Ok(Some(Skip::LeftTo(other)));
        }
        let mut conflict = None;
        for &condition in &rule.conditions {
            match (self.reader.value(condition.field, site)?, condition.wants_value) {
                (Value::Absent, true) | (Value::Text(_) | Value::Address, false) => {
                    return Ok(Some(Skip::Unmet(condition)));
                }
                (Value::Conflict, _) => conflict = Some(condition.field),
                _ => {}
            }
        }
        conflict.map_or(Ok(None), |field| Err(Rejection::Conflict(field).into()))
    }

    /// As a refusal by the store, it is reported wherever any other is.
    #[cold]
    fn claim_unreadable(&self, index: usize, claims: &mut Claims) {
        let mut key = KeyBuf::new();
        if self.push_address(&mut key).is_ok() && claims.last().is_none_or(|last| last.rule != index) {
            let quota = self.policy.rules[index].quota;
            claims.push(Claim { rule: index, key, quota, cost: u64::MAX, paid: 0, is_unreadable: true });
        }
    }

    #[inline(always)]
    fn value(&mut self, field: FieldId, site: Site<'_>) -> Result<Value<'a>, Halt> {
        match self.reader.value(field, site)? {
            Value::Conflict => Err(Rejection::Conflict(field).into()),
            value => Ok(value),
        }
    }

    fn cost(&mut self, field: FieldId, site: Site<'_>) -> Result<u64, Halt> {
        let value = self.value(field, site)?;
        let digits = value.text().map(<[u8]>::trim_ascii).filter(|text| text.iter().all(u8::is_ascii_digit));
        let digits = digits.ok_or(Rejection::UnreadableCost(field))?;
        Ok(digits.iter().fold(0, |cost: u64, digit| cost.saturating_mul(10).saturating_add((digit - b'0').into())))
    }

    #[inline]
    fn fill(&mut self, rule: &Rule, site: Site<'_>, claim: &mut Claim) -> Result<(), Halt> {
        if rule.is_keyed_by_address || !self.push_values(rule, site, &mut claim.key)? {
            claim.key.clear();
            self.push_address(&mut claim.key)?;
        }
        if rule.varies || self.scope.overrides.is_some() {
            self.choose_quota(rule, site, claim)?;
        }
        Ok(())
    }

    #[inline]
    fn push_address(&self, key: &mut KeyBuf) -> Result<(), Halt> {
        key.push(self.policy.clients.key(self.address.ok_or(Rejection::NoPeer)?));
        Ok(())
    }

    /// False if some part has no value.
    fn push_values(&mut self, rule: &Rule, site: Site<'_>, key: &mut KeyBuf) -> Result<bool, Halt> {
        let mut is_whole = true;
        for &id in &rule.key {
            let field = &self.policy.fields[id];
            if let Some(text) = self.reader.verbatim(field, site) {
                key::push_text(field, text, key);
                continue;
            }
            match self.value(id, site)? {
                Value::Text(text) | Value::Doubtful(text) => key::push_text(field, &text, key),
                Value::Address => self.push_address(key)?,
                missing => {
                    is_whole = false;
                    if missing == Value::Absent && field.reads_attr && is_first(&rule.warned_of_attr) {
                        tracing::warn!(
                            rule = rule.name,
                            field = field.name,
                            "a request lacks an attribute, so it is counted by its address; \
                             check that the layer is inside authentication"
                        );
                    }
                }
            }
        }
        Ok(is_whole)
    }

    fn choose_quota(&mut self, rule: &Rule, site: Site<'_>, claim: &mut Claim) -> Result<(), Halt> {
        let Compiled { rules, known_plans, .. } = self.policy;
        let overrides = self.scope.overrides;
        let is_overridden = |set: &Overrides| rule.lineage.iter().any(|&index| set.0.contains_key(&rules[index].name));
        if !rule.varies && !overrides.is_some_and(is_overridden) {
            return Ok(());
        }
        let has_plans = rule.lineage.iter().any(|&index| !rules[index].limits.plans.is_empty());
        let plan = if has_plans { self.value(self.policy.plan, site)? } else { Value::Absent };
        if let Some(plan) = plan.text().filter(|&plan| !known_plans.contains(plan) && is_first(&rule.warned_of_plan)) {
            let (field, mut shown) = (self.policy.plan, KeyBuf::new());
            key::push_text(&self.policy.fields[field], plan, &mut shown);
            let shown = key::KeyShape { parts: &[field], ..self.policy.key_shape(rule) }.show(shown.as_key());
            tracing::warn!(rule = rule.name, "the policy has no such plan, so the default limit applies: {shown}");
        }
        let account = self.value(self.policy.account, site)?;
        let caller =
            Caller { rules, overrides, plan: plan.text(), account: account.text(), key: Some(&claim.key), depth: 0 };
        // Each limit was checked when it was set. Only some mix of them could be out of range.
        claim.quota = caller.quota(claim.rule).unwrap_or(rule.quota);
        Ok(())
    }
}
