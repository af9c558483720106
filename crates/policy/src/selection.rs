//! The first look at a request: who sent it, and which rules its route selects. It reads no field.

use std::fmt;

use std::sync::atomic::{AtomicBool, Ordering};

use catraca_core::Key;

use crate::address::Address;
use crate::client::Client;
use crate::compile::Compiled;
use crate::matching::{Hit, Matches, Readings};
use crate::plan::{Claims, Halt, Planner, Rejection, Scope};
use crate::request::RequestView;
use crate::route::Route;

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
    pub(crate) address: Option<Address>,
    pub(crate) standing: Standing,
    pub(crate) hits: &'a [Hit],
    pub(crate) readings: &'a Readings<'a>,
}

impl<'a> Selection<'a> {
    #[inline(always)]
    pub(crate) fn new<'r: 'a>(
        policy: &'a Compiled,
        request: &'r impl RequestView,
        matches: &'a mut Matches<'r>,
    ) -> Self {
        let client = policy.clients.find(request);
        let standing = policy.standing(request, client);
        let (hits, readings) = if standing == Standing::Limited {
            policy.matcher.find(request, matches)
        } else {
            (&[][..], Readings::NONE)
        };
        Self { policy, address: client.map(|client| client.address), standing, hits, readings }
    }

    /// The index and the key of the only rule, if it counts by address, at its own quota and the request's cost.
    /// That is all that [`claim`](Self::claim) would find, in the default scope.
    #[inline(always)]
    pub fn only_rule_by_address(&self) -> Option<(usize, impl Key + use<>)> {
        let (&[only], Some(address)) = (self.hits, self.address) else {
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
                if client.address.ip().is_loopback() && is_first(&self.warned_of_loopback) {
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
        let is_it = |route: &Route| route.matches_exactly(request.method(), request.path());
        let is_exempt = !self.exempt_routes.is_empty() && self.exempt_routes.iter().any(is_it);
        if is_exempt { Standing::ExemptRoute } else { Standing::Limited }
    }
}
