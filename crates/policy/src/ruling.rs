//! From the store's verdicts to one answer for the request.

use std::time::Duration;

use catraca_core::{NEVER, Outcome, Quota, Verdict};

use crate::plan::Rejection;
use crate::rule::Rule;

/// One rule's counter, as it stands after a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gauge {
    /// An index into [`Policy::rules`](crate::Policy::rules).
    pub rule: usize,
    /// The largest cost that would pass now.
    pub remaining: u64,
    /// The count of the caller's quota.
    pub limit: u64,
    pub(crate) period: u64,
    pub(crate) reset: u64,
}

impl Gauge {
    #[inline(always)]
    pub(crate) fn new(rule: usize, quota: &Quota, verdict: &Verdict) -> Self {
        let (limit, period) = (quota.count(), quota.period_ticks());
        Self { rule, remaining: verdict.remaining, limit, period, reset: verdict.reset }
    }
}

/// Why a request does not pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A rule refused it.
    Limited {
        /// The first refusing rule's reason.
        outcome: Outcome,
        /// The ticks of the longest wait among all the request's limits, or [`NEVER`].
        wait: u64,
    },
    /// It was turned away before any limit was consulted.
    Rejected(Rejection),
}

/// The answer for one request, as plain data. The default allows it, under no rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling {
    /// Why the request does not pass, if it does not.
    pub refusal: Option<Refusal>,
    /// The first refusing rule, else the enforcing rule with the least left, and what it has left.
    pub tightest: Option<(usize, u64)>,
    /// The counter that the response describes.
    pub advertised: Option<Gauge>,
    /// The first shadow rule that would have refused.
    pub shadowed: Option<usize>,
}

impl From<Rejection> for Ruling {
    fn from(rejection: Rejection) -> Self {
        Self { refusal: Some(Refusal::Rejected(rejection)), ..Self::default() }
    }
}

impl Ruling {
    #[inline(always)]
    pub(crate) fn new<'a>(rules: &[Rule], verdicts: impl IntoIterator<Item = (usize, &'a Quota, &'a Verdict)>) -> Self {
        let mut ruling = Self::default();
        let (mut refused, mut longest) = (None, 0);
        for (index, quota, verdict) in verdicts {
            let rule = &rules[index];
            let refuses = !verdict.outcome.is_allowed();
            if rule.is_shadow {
                ruling.shadowed = ruling.shadowed.or(refuses.then_some(index));
                continue;
            }
            longest = verdict.wait.max(longest);
            if refused.is_some() {
                continue;
            }
            if refuses || ruling.tightest.is_none_or(|(_, least)| verdict.remaining < least) {
                ruling.tightest = Some((index, verdict.remaining));
            }
            if refuses
                || (rule.is_advertised && ruling.advertised.is_none_or(|least| verdict.remaining < least.remaining))
            {
                ruling.advertised = Some(Gauge::new(index, quota, verdict));
            }
            refused = refuses.then_some(verdict.outcome);
        }

        ruling.refusal = refused.map(|outcome| Refusal::Limited { outcome, wait: longest });
        ruling
    }

    /// How long to wait. `None` if the request passed, or if no wait will help.
    pub fn retry_after(&self) -> Option<Duration> {
        match self.refusal? {
            Refusal::Limited { wait, .. } => (wait != NEVER).then(|| Duration::from_micros(wait)),
            Refusal::Rejected(_) => None,
        }
    }

    /// The wait as `Retry-After` gives it: whole seconds, rounded up, at least 1.
    pub(crate) fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after().map(|wait| (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1))
    }
}
