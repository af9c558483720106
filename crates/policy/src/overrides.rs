//! Limits that the application sets at run time.

use std::collections::HashMap;

use catraca_core::KeyBuf;

use crate::limits::{Caller, Contracts, Custom};
use crate::policy::Policy;
use crate::problem::{PolicyError, quoted};
use crate::spec::LimitSpec;

/// Limits that the application set at run time. They are kept by the rule's name, so they outlive a reload.
#[derive(Clone, Debug, Default)]
pub struct Overrides(pub(crate) HashMap<String, Contracts>);

/// Whom a limit is set for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// Every request of one account, as the policy's `account_from` names it.
    Account(&'a str),
    /// One key of the rule: a value for each of its parts.
    Key(&'a [&'a str]),
}

// A key may be a secret.
impl std::fmt::Debug for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if matches!(self, Self::Account(_)) { "Account(..)" } else { "Key(..)" })
    }
}

impl Overrides {
    /// Sets the limit of one account or key under one rule, or with `None` removes it. An error changes nothing.
    pub fn set(
        &mut self,
        policy: &Policy,
        rule: &str,
        subject: Subject<'_>,
        limit: Option<&LimitSpec>,
    ) -> Result<(), PolicyError> {
        let index = policy.find_rule(rule)?;
        let blame = |cause: String| PolicyError::from(format!("rule {}: {cause}", quoted(rule)));
        let custom = limit.map(Custom::parse).transpose().map_err(blame)?;
        let (account, key) = match subject {
            Subject::Account(name) => {
                let value = policy.0.fields[policy.0.account].normalizer.read(name.as_bytes().into());
                (Some(Box::<[u8]>::from(value.text().ok_or_else(|| blame("name the account".into()))?)), None)
            }
            Subject::Key(values) => (None, Some(policy.key(index, values)?)),
        };
        let before = self.replace(rule, &account, &key, custom);
        let (rules, overrides) = (policy.rules(), Some(&*self));
        let caller = Caller { rules, overrides, plan: None, account: account.as_deref(), key: key.as_ref(), depth: 0 };
        let mut followers = (0..rules.len()).filter(|&other| rules[other].lineage.contains(&index));
        let checked = followers.try_for_each(|follower| caller.quota(follower).map(drop)).map_err(blame);
        if checked.is_err() {
            self.replace(rule, &account, &key, before);
        }
        checked
    }

    fn replace(
        &mut self,
        rule: &str,
        account: &Option<Box<[u8]>>,
        key: &Option<KeyBuf>,
        custom: Option<Custom>,
    ) -> Option<Custom> {
        let contracts = self.0.entry(rule.to_owned()).or_default();
        let before = match (account, key, custom) {
            (Some(account), _, Some(custom)) => contracts.accounts.insert(account.clone(), custom),
            (Some(account), _, None) => contracts.accounts.remove(account),
            (None, key, Some(custom)) => contracts.keys.insert(key.clone()?, custom),
            (None, key, None) => contracts.keys.remove(key.as_ref()?),
        };
        if contracts.accounts.is_empty() && contracts.keys.is_empty() {
            self.0.remove(rule);
        }
        before
    }

    /// Fails if one of these limits cannot hold under another policy. Those of rules that it lacks lie dormant.
    pub fn check(&self, policy: &Policy) -> Result<(), PolicyError> {
        let rules = policy.rules();
        let anybody = Caller { rules, overrides: Some(self), ..Caller::default() };
        for (index, rule) in rules.iter().enumerate() {
            for contracts in rule.lineage.iter().filter_map(|&parent| self.0.get(&rules[parent].name)) {
                contracts.callers(anybody).try_for_each(|caller| caller.quota(index).map(drop)).map_err(|cause| {
                    format!("rule {}: for a limit set at run time, {cause}; clear that limit first", quoted(&rule.name))
                })?;
            }
        }
        Ok(())
    }

    /// Whether no limit is set.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
