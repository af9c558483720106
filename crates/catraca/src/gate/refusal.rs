use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use catraca_core::{Outcome, Verdict};
use catraca_policy::{Claim, Policy, Rejection, RequestView};

/// A request that was refused, or that a shadow would have refused. See [`Gate::on_refusal`](super::Gate::on_refusal).
#[derive(Clone, Copy)]
pub struct Refusal<'a> {
    policy: &'a Policy,
    reason: Reason,
    is_shadow: bool,
    limit: Option<(&'a Claim, &'a Verdict)>,
    retry_after: Option<Duration>,
    method: &'a str,
    path: &'a str,
    client: Option<IpAddr>,
}

/// Why a request was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The key is over its limit.
    Limited,
    /// The request costs more than the limit ever holds.
    TooCostly,
    /// The key is banned.
    Banned,
    /// The store is at its memory cap, and no key may be evicted.
    StoreFull,
    /// The store failed, and the failure mode is to deny.
    StoreUnavailable,
    /// The client is in a blocked network.
    Blocked,
    /// A value that a rule needs is ambiguous or unreadable, or the body is broken or too large.
    BadRequest,
    /// The server did not say who the peer is.
    NoPeer,
}

impl Reason {
    /// Its label in metrics, such as `too_costly`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Limited => "limited",
            Self::TooCostly => "too_costly",
            Self::Banned => "banned",
            Self::StoreFull => "store_full",
            Self::StoreUnavailable => "store_unavailable",
            Self::Blocked => "blocked",
            Self::BadRequest => "bad_request",
            Self::NoPeer => "no_peer",
        }
    }

    pub(super) fn of_verdict(claim: &Claim, verdict: &Verdict) -> Option<Self> {
        match verdict.outcome {
            _ if claim.is_unreadable => Some(Self::BadRequest),
            Outcome::Allowed => None,
            Outcome::Limited => Some(Self::Limited),
            Outcome::Never => Some(Self::TooCostly),
            Outcome::Banned => Some(Self::Banned),
            Outcome::Full => Some(Self::StoreFull),
            Outcome::Unavailable => Some(Self::StoreUnavailable),
        }
    }

    pub(super) fn of_rejection(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Blocked => Self::Blocked,
            Rejection::NoPeer => Self::NoPeer,
            _ => Self::BadRequest,
        }
    }
}

impl<'a> Refusal<'a> {
    /// A refusal that no rule made.
    pub(super) fn new(policy: &'a Policy, request: &'a impl RequestView, reason: Reason, is_shadow: bool) -> Self {
        let (method, path, client) = (request.method(), request.path(), policy.client_address(request));
        Self { policy, reason, is_shadow, limit: None, retry_after: None, method, path, client }
    }

    pub(super) fn by_rule(self, claim: &'a Claim, verdict: &'a Verdict, retry_after: Option<Duration>) -> Self {
        Self { limit: Some((claim, verdict)), retry_after, ..self }
    }

    /// Why.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Whether it is only what a shadow rule or policy would have done.
    pub fn is_shadow(&self) -> bool {
        self.is_shadow
    }

    /// The rule that refused, unless the request was turned away before any was consulted.
    pub fn rule(&self) -> Option<&'a str> {
        self.limit.map(|(claim, _)| self.policy.rules()[claim.rule].name())
    }

    /// The rule's key, as one line that is safe to log. Values that may be credentials appear as their SHA-256.
    pub fn key(&self) -> Option<String> {
        self.limit.map(|(claim, _)| self.policy.show_key(claim.rule, &claim.key))
    }

    /// Whether this very request began a ban under the rule.
    pub fn began_ban(&self) -> bool {
        self.limit.is_some_and(|(_, verdict)| verdict.struck)
    }

    /// The wait that the client is told, or for a shadow the rule's own. `None` if no wait will help.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The client's address, behind any trusted proxies.
    pub fn client(&self) -> Option<IpAddr> {
        self.client
    }

    /// The request's method.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The request's path as sent, without the query.
    pub fn path(&self) -> &'a str {
        self.path
    }
}

// The path may hold a secret.
impl fmt::Debug for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("reason", &self.reason)
            .field("is_shadow", &self.is_shadow)
            .field("rule", &self.rule())
            .field("key", &self.key())
            .field("retry_after", &self.retry_after)
            .field("client", &self.client)
            .finish_non_exhaustive()
    }
}
