//! Which quota a rule holds a request to: its own, a plan's, an account's, a key's, or a multiple of another rule's.

use std::collections::HashMap;
use std::time::Duration;

use catraca_core::{Algorithm, KeyBuf, Quota};

use crate::overrides::Overrides;
use crate::problem::{no_such_rule, quoted};
use crate::rule::Rule;
use crate::spec::{Amount, LimitSpec};

/// How many multiples may lean on each other.
const MAX_CHAIN: usize = 6;

/// A factor is kept in thousandths, so that 1.5x is exact.
const UNIT: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiple {
    thousandths: u64,
    pub(crate) rule: usize,
    of_burst: bool,
}

impl Multiple {
    /// Reads `3x NAME` or `3x NAME burst`. Without a name it is a multiple of `own`.
    fn parse(text: &str, own: usize, rules: &HashMap<&str, usize>) -> Option<Result<Self, String>> {
        let (factor, name) = text.split_once(['x', 'X', '×'])?;
        let (whole, fraction) = factor.trim().split_once('.').unwrap_or((factor.trim(), ""));
        let digits = format!("{whole}{fraction:0<3}").parse::<u64>().ok()?;
        if fraction.len() > 3 || digits == 0 {
            return Some(Err(r#"write a factor above 0 with at most three decimals, such as "1.5x""#.to_owned()));
        }
        let name = name.trim();
        let of_count = if name.is_empty() { Some(&own) } else { rules.get(name) }.map(|&rule| (rule, false));
        let of_burst = || rules.get(name.strip_suffix(" burst")?.trim()).map(|&rule| (rule, true));
        Some(match of_count.or_else(of_burst) {
            Some((rule, of_burst)) => Ok(Self { thousandths: digits, rule, of_burst }),
            None => Err(no_such_rule(name, rules.keys().copied())),
        })
    }

    /// Rounded down, but never to nothing.
    fn of(self, base: u64) -> u64 {
        let product = u128::from(base) * u128::from(self.thousandths) / u128::from(UNIT);
        u64::try_from(product).unwrap_or(u64::MAX).max(base.min(1))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Rate {
    Fixed(u64, Duration),
    Multiple(Multiple),
}

impl Rate {
    pub(crate) fn parse(text: &str, own: usize, rules: &HashMap<&str, usize>) -> Result<Self, String> {
        match Multiple::parse(text, own, rules) {
            Some(multiple) => multiple.map(Self::Multiple),
            None => Custom::parse(&text.into()).map(|custom| Self::Fixed(custom.count, custom.period)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Burst {
    Fixed(u64),
    Multiple(Multiple),
}

impl Burst {
    pub(crate) fn parse(amount: &Amount, own: usize, rules: &HashMap<&str, usize>) -> Result<Self, String> {
        match amount {
            Amount::Number(burst) => Ok(Self::Fixed(*burst)),
            Amount::Text(text) => match Multiple::parse(text, own, rules) {
                Some(multiple) => multiple.map(Self::Multiple),
                None => text.trim().parse().map(Self::Fixed).map_err(|_| {
                    format!(r#"{} is not a burst; write a number, or a multiple such as "1.5x""#, quoted(text))
                }),
            },
        }
    }
}

/// The limit of one plan, account or key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Custom {
    count: u64,
    period: Duration,
    burst: Option<u64>,
}

impl Custom {
    pub(crate) fn parse(spec: &LimitSpec) -> Result<Self, String> {
        let (limit, burst) = match spec {
            LimitSpec::Rate(limit) => (limit, None),
            LimitSpec::WithBurst { limit, burst } => (limit, *burst),
        };
        let quota = Quota::parse(Algorithm::Gcra, limit).map_err(|error| error.to_string())?;
        Ok(Self { count: quota.count(), period: quota.period(), burst })
    }
}

/// One rule's limits for single accounts and keys.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contracts {
    pub(crate) accounts: HashMap<Box<[u8]>, Custom>,
    pub(crate) keys: HashMap<KeyBuf, Custom>,
}

impl Contracts {
    /// `anybody`, as each of these accounts and keys.
    pub(crate) fn callers<'a>(&'a self, anybody: Caller<'a>) -> impl Iterator<Item = Caller<'a>> {
        let accounts = self.accounts.keys().map(move |name| Caller { account: Some(name), ..anybody });
        accounts.chain(self.keys.keys().map(move |key| Caller { key: Some(key), ..anybody }))
    }
}

#[derive(Debug)]
pub(crate) struct Limits {
    pub(crate) algorithm: Algorithm,
    pub(crate) rate: Rate,
    /// The count that the environment gives.
    pub(crate) count: Option<u64>,
    pub(crate) burst: Option<Burst>,
    pub(crate) plans: HashMap<Box<[u8]>, Custom>,
    pub(crate) contracts: Contracts,
}

impl Limits {
    /// The rules that these limits are a multiple of.
    pub(crate) fn parents(&self) -> impl Iterator<Item = usize> {
        let of_rate = if let Rate::Multiple(multiple) = self.rate { Some(multiple.rule) } else { None };
        let of_burst = if let Some(Burst::Multiple(multiple)) = self.burst { Some(multiple.rule) } else { None };
        of_rate.into_iter().chain(of_burst)
    }
}

/// Finds quotas for one caller.
#[derive(Clone, Copy, Default)]
pub(crate) struct Caller<'a> {
    pub(crate) rules: &'a [Rule],
    pub(crate) overrides: Option<&'a Overrides>,
    pub(crate) plan: Option<&'a [u8]>,
    pub(crate) account: Option<&'a [u8]>,
    pub(crate) key: Option<&'a KeyBuf>,
    pub(crate) depth: usize,
}

impl Caller<'_> {
    pub(crate) fn quota(self, rule: usize) -> Result<Quota, String> {
        let custom = self.custom(rule);
        let (count, period) = self.rate(rule, custom)?;
        let quota = Quota::new(self.rules[rule].limits.algorithm, count, period);
        let burst = self.burst(rule, custom)?;
        quota
            .and_then(|quota| burst.map_or(Ok(quota), |burst| quota.with_burst(burst)))
            .map_err(|error| error.to_string())
    }

    /// The narrowest limit wins: a key's, then an account's, then a plan's. At each, run time wins over the file.
    fn custom(self, rule: usize) -> Option<Custom> {
        let Rule { name, limits, .. } = &self.rules[rule];
        let contracts = || self.overrides.and_then(|set| set.0.get(name)).into_iter().chain([&limits.contracts]);
        let of_key = contracts().find_map(|contracts| contracts.keys.get(self.key?));
        let of_account = || contracts().find_map(|contracts| contracts.accounts.get(self.account?));
        of_key.or_else(of_account).or_else(|| limits.plans.get(self.plan?)).copied()
    }

    fn rate(self, rule: usize, custom: Option<Custom>) -> Result<(u64, Duration), String> {
        let limits = &self.rules[rule].limits;
        let (count, period) = match (custom, limits.rate) {
            (Some(custom), _) => return Ok((custom.count, custom.period)),
            (None, Rate::Fixed(count, period)) => (count, period),
            (None, Rate::Multiple(multiple)) => self.multiply(rule, multiple)?,
        };
        Ok((limits.count.unwrap_or(count), period))
    }

    fn burst(self, rule: usize, custom: Option<Custom>) -> Result<Option<u64>, String> {
        match custom.and_then(|custom| custom.burst.map(Burst::Fixed)).or(self.rules[rule].limits.burst) {
            None => Ok(None),
            Some(Burst::Fixed(burst)) => Ok(Some(burst)),
            Some(Burst::Multiple(multiple)) => Ok(Some(self.multiply(rule, multiple)?.0.max(1))),
        }
    }

    fn multiply(self, child: usize, multiple: Multiple) -> Result<(u64, Duration), String> {
        if self.depth == MAX_CHAIN {
            return Err(format!(
                r#"its multiples go round in a circle, or more than {MAX_CHAIN} deep; give one a rate such as "10/min""#
            ));
        }
        // A ceiling over many keys does not follow the limit of one of them.
        let key = self.key.filter(|_| self.rules[child].key == self.rules[multiple.rule].key);
        let parent = Self { key, depth: self.depth + 1, ..self };
        let custom = parent.custom(multiple.rule);
        let (count, period) = parent.rate(multiple.rule, custom)?;
        let burst = if multiple.of_burst && count > 0 { parent.burst(multiple.rule, custom)? } else { None };
        Ok((multiple.of(burst.unwrap_or(count)), period))
    }
}
