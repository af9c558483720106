//! Support work: one client's standing under one rule.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use catraca_core::{Amendment, Charge, KeyBuf, Outcome, Quota};
use catraca_policy::{Claim, PolicyError};
use catraca_store::Unavailable;

use super::{Active, Gate};

/// One key's counter under one rule. See [`Gate::counter`].
#[derive(Clone)]
#[must_use]
pub struct Counter {
    gate: Gate,
    active: Arc<Active>,
    rule: usize,
    key: KeyBuf,
    plan: Option<String>,
    account: Option<String>,
}

/// How a [`Counter`] stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The limit that the key is held to.
    pub quota: Quota,
    /// How much of the burst is used. A debt beyond it shows in `retry_after`.
    pub used: u64,
    /// The largest cost that would pass now: 0 during a ban.
    pub remaining: u64,
    /// How long until `remaining` next grows. Zero when nothing is used.
    pub reset_after: Duration,
    /// How long until a request passes. `None` if one would now, or if the limit is 0.
    pub retry_after: Option<Duration>,
    /// Whether the key is banned.
    pub is_banned: bool,
}

impl Gate {
    /// One client's counter, to look up or reset. `key` has a value for each part of the rule's key, as a request
    /// would give it. A secret may be given as `sha256:` and its digest, and `ip:ADDRESS` alone names the counter of
    /// requests that lacked the values.
    ///
    /// ```
    /// # use catraca::{Gate, Policy};
    /// # futures_lite::future::block_on(async {
    /// let policy = "[[rule]]\nname = 'send'\nkey = ['attr:user']\nalgorithm = 'gcra'\nlimit = '5/h'";
    /// let gate = Gate::new(policy.parse()?);
    /// let counter = gate.counter("send", &["alice"])?;
    /// assert_eq!(counter.usage().await?.remaining, 5);
    /// counter.reset().await?;
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If there is no such rule, or the values do not suit its key.
    pub fn counter(&self, rule: &str, key: &[impl AsRef<str>]) -> Result<Counter, PolicyError> {
        let (active, values) = (Arc::clone(&self.active()), Vec::from_iter(key.iter().map(AsRef::as_ref)));
        let rule = active.policy.find_rule(rule)?;
        let key = active.policy.key(rule, &values)?;
        let account = active.policy.account_among(rule, &values).map(str::to_owned);
        Ok(Counter { gate: self.clone(), active, rule, key, plan: None, account })
    }
}

impl Counter {
    /// Says which plan the client is on. The store does not know, and the limit may depend on it.
    pub fn with_plan(self, plan: &str) -> Self {
        Self { plan: Some(plan.to_owned()), ..self }
    }

    /// Says which account the client belongs to, where that has a limit of its own and is no part of the key.
    pub fn with_account(self, account: &str) -> Self {
        Self { account: Some(account.to_owned()), ..self }
    }

    /// The key, for a log or a report. Values that may be credentials appear as their SHA-256.
    pub fn key(&self) -> String {
        self.active.policy.show_key(self.rule, &self.key)
    }

    /// Looks, and spends nothing.
    ///
    /// # Errors
    ///
    /// If the store does not answer. No failure mode answers in its place.
    pub async fn usage(&self) -> Result<Usage, Unavailable> {
        let (claim, store) = (self.claim(self.quota()), &self.gate.0.store);
        let charge = self.active.charge(&claim);
        let verdict = store.peek(&charge).await?;
        let is_banned = verdict.outcome == Outcome::Banned;
        let unbanned = if is_banned { store.peek(&Charge { ban: None, ..charge }).await? } else { verdict };
        Ok(Usage {
            quota: claim.quota,
            used: claim.quota.burst().saturating_sub(unbanned.remaining),
            remaining: verdict.remaining,
            reset_after: Duration::from_micros(verdict.reset),
            retry_after: verdict.wait_duration().filter(|_| !verdict.outcome.is_allowed()),
            is_banned,
        })
    }

    /// Forgets the key's usage, its ban and its past bans, whatever its plan or account.
    ///
    /// # Errors
    ///
    /// If the store does not answer.
    pub async fn reset(&self) -> Result<(), Unavailable> {
        // Each period has a counter of its own.
        let mut quotas = vec![self.quota()];
        for quota in self.active.policy.quotas(self.rule, &self.key, &self.gate.0.overrides.read()) {
            if quotas.iter().all(|known| known.period() != quota.period()) {
                quotas.push(quota);
            }
        }
        for quota in quotas {
            self.gate.0.store.amend(&self.active.charge(&self.claim(quota)), Amendment::Reset).await?;
        }
        Ok(())
    }

    fn quota(&self) -> Quota {
        let (plan, account) = (self.plan.as_deref(), self.account.as_deref());
        self.active.policy.quota(self.rule, &self.key, plan, account, &self.gate.0.overrides.read())
    }

    fn claim(&self, quota: Quota) -> Claim {
        Claim { rule: self.rule, key: self.key.clone(), quota, cost: 1, paid: 0, is_unreadable: false }
    }
}

impl fmt::Debug for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = self.active.policy.rules()[self.rule].name();
        f.debug_struct("Counter").field("rule", &rule).field("key", &self.key()).finish_non_exhaustive()
    }
}
