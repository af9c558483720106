//! The first look at a request: who sent it, and which rules its route selects. It reads no field.

use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};

use catraca_core::Key;

use crate::client::Client;
use crate::compile::Compiled;
use crate::matching::{Hit, Matches};
use crate::plan::{Claims, Halt, Planner, Rejection, Scope};
use crate::request::RequestView;

/// What the exemptions and the blocked networks say of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Limited,
    SwitchedOff,
    ExemptAddress,
    ExemptRoute,
    Blocked,
}

/// The rules that may apply to one request.
pub struct Selection<'a> {
    pub(crate) policy: &'a Compiled,
    pub(crate) address: Option<IpAddr>,
    pub(crate) standing: Standing,
    /// `None` if only the rules for every route match.
    pub(crate) matches: Option<Matches<'a>>,
}

impl<'a> Selection<'a> {
    #[inline(always)]
    pub(crate) fn new(policy: &'a Compiled, request: &'a impl RequestView) -> Self {
        let client = policy.clients.find(request);
        let standing = policy.standing(request, client);
        let matches = if standing == Standing::Limited { policy.matcher.find(request) } else { None };
        Self { policy, address: client.map(|client| client.address), standing, matches }
    }

    #[inline(always)]
    pub(crate) fn hits(&self) -> &[Hit] {
        self.matches.as_ref().map_or(self.policy.matcher.everywhere(), |matches| &matches.hits)
    }

    /// The index and the key of the only rule, if it counts by address, at its own quota and the request's cost.
    /// That is all that [`claim`](Self::claim) would find, in the default scope.
    #[inline(always)]
    pub fn only_rule_by_address(&self) -> Option<(usize, impl Key + use<>)> {
        let (&[only], Standing::Limited, Some(address)) = (self.hits(), self.standing, self.address) else {
            return None;
        };
        self.policy.rules[only.rule()].is_plain.then_some((only.rule(), self.policy.clients.key(address)))
    }

    /// Adds to `claims`, which starts empty, what the rules ask of the request. An exempt one has no claims.
    #[inline]
    pub fn claim(&self, request: &impl RequestView, scope: Scope<'_>, claims: &mut Claims) -> Result<(), Halt> {
        match self.standing {
            Standing::Limited => Planner::new(self, request, scope).claim_all(claims),
            Standing::Blocked => Err(Rejection::Blocked.into()),
            Standing::SwitchedOff | Standing::ExemptAddress | Standing::ExemptRoute => Ok(()),
        }
    }
}

impl fmt::Debug for Selection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection").field("standing", &self.standing).finish_non_exhaustive()
    }
}

/// True for the first caller only.
pub(crate) fn is_first(flag: &AtomicBool) -> bool {
    !flag.load(Ordering::Relaxed) && !flag.swap(true, Ordering::Relaxed)
}

impl Compiled {
    #[inline(always)]
    pub(crate) fn standing(&self, request: &impl RequestView, client: Option<Client>) -> Standing {
        if !self.is_enabled {
            return Standing::SwitchedOff;
        }
        if let Some(client) = client {
            if self.exempt_ips.contains(client.address) && self.clients.is_certain(client, request) {
                if client.address.is_loopback() && is_first(&self.warned_of_loopback) {
                    tracing::warn!(
                        "a loopback client is exempt from every limit; if it is a proxy, make it send \
                         X-Forwarded-For and add it to client_ip.trusted_proxies"
                    );
                }
                return Standing::ExemptAddress;
            }
            if self.blocked_ips.contains(client.address) && !self.spec.shadow {
                return Standing::Blocked;
            }
        }
        let is_exempt = self.exempt_routes.iter().any(|route| route.matches_exactly(request.method(), request.path()));
        if is_exempt { Standing::ExemptRoute } else { Standing::Limited }
    }
}
