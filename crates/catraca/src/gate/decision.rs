use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::Active;
use super::engine::{Answer, Health};
use super::lease::Lease;

/// A gate's answer for one request, and the response that goes with it.
#[derive(Clone)]
#[must_use = "a request is limited only if something acts on its decision"]
pub struct GateDecision {
    pub(crate) active: Lease,
    pub(crate) answer: Answer,
}

impl GateDecision {
    #[inline(always)]
    pub(super) fn new(active: &Arc<Active>, answer: Answer) -> Self {
        Self { active: Lease::of(active), answer }
    }

    /// Whether the request may go ahead.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.answer.ruling.refusal.is_none()
    }

    /// The first rule that refused, else the matching rule with the least left.
    pub fn rule(&self) -> Option<&str> {
        self.answer.ruling.tightest.map(|(rule, _)| self.active.policy.rules()[rule].name())
    }

    /// What [`rule`](Self::rule) has left.
    #[inline]
    pub fn remaining(&self) -> Option<u64> {
        self.answer.ruling.tightest.map(|(_, remaining)| remaining)
    }

    /// The longest wait among the request's limits. `None` when it was allowed, or when no wait will help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.answer.ruling.retry_after()
    }

    /// The first shadow rule that would have refused.
    pub fn shadow_rule(&self) -> Option<&str> {
        self.answer.ruling.shadowed.map(|rule| self.active.policy.rules()[rule].name())
    }

    /// Whether something other than the counters answered: a failure mode, or the memory cap of a full store.
    #[inline]
    pub fn is_degraded(&self) -> bool {
        self.answer.health == Health::Degraded
    }

    /// The status of the refusal.
    pub fn status(&self) -> Option<u16> {
        self.active.policy.status(&self.answer.ruling)
    }

    /// The headers to add to the response, allowed or not. Names are in lower case.
    pub fn headers(&self) -> Vec<(&str, String)> {
        let (policy, mut headers) = (&self.active.policy, Vec::new());
        policy.headers(&self.answer.ruling, |name, value| {
            headers.push((&*policy.header_names()[name], value.to_string()))
        });
        headers
    }

    /// The body of the refusal.
    pub fn body(&self) -> Option<String> {
        self.active.policy.body(&self.answer.ruling)
    }
}

impl fmt::Debug for GateDecision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateDecision")
            .field("status", &self.status())
            .field("rule", &self.rule())
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .field("shadow_rule", &self.shadow_rule())
            .field("is_degraded", &self.is_degraded())
            .finish()
    }
}
