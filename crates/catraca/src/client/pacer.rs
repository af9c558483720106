use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;
use std::{fmt, time::Duration};

use catraca_core::{Algorithm, HORIZON, KeyBuf, Name, Quota, ticks};
use catraca_policy::{Claim, Claims, Policy, RequestView, Scope};
use catraca_store::{ShardedStore, Store};
use smallvec::SmallVec;

use super::call::{Budget, Call};
use super::outgoing::Outgoing;
use super::outlook::{BudgetId, Outlooks};
use super::{Reply, margin};
use crate::{Attributes, Shared, queue::Queues};

/// Stands for a client whose own address is not known. It is from the discard prefix, which no policy exempts.
const SOME_ADDRESS: Ipv6Addr = Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1);

/// Holds the calls to one API back so that its [`Policy`] does not refuse them, and retries those that it refuses
/// anyway. Cheap to clone, and clones share their budgets.
///
/// ```
/// use catraca::{Attributes, Policy, client::Pacer};
///
/// let pacer = Pacer::new(Policy::preset("smsbat")?).with_attributes(Attributes::new().with("account", "acme"));
/// let client = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(pacer).build();
/// # Ok::<(), catraca::PolicyError>(())
/// ```
#[derive(Clone)]
pub struct Pacer {
    pub(super) shared: Arc<Common>,
    attributes: Attributes,
    address: IpAddr,
    /// In ticks.
    pub(super) margin: u64,
    pub(super) longest_wait: Option<Duration>,
    pub(super) max_waiters: usize,
}

/// What clones share.
pub(super) struct Common {
    pub(super) policy: Policy,
    pub(super) store: Shared,
    /// One for each rule, and a last for routes that have none.
    pub(super) names: Vec<Name>,
    /// Calls that wait, by all of their budgets together.
    pub(super) lines: Queues<Vec<BudgetId>>,
    /// The head of each line, by the one budget that holds it back.
    pub(super) queues: Queues<BudgetId>,
    pub(super) outlooks: Outlooks,
}

impl Pacer {
    /// A pacer with its own [`ShardedStore`].
    pub fn new(policy: Policy) -> Self {
        Self::with_store("default", policy, ShardedStore::new())
    }

    /// A pacer on any store. Pacers of the same name and margin on one store share their budgets and their pauses.
    /// While the store fails, each process paces itself.
    pub fn with_store(name: &str, policy: Policy, store: impl Store) -> Self {
        let owner = format!("client:{name}");
        let rules = policy.rules().iter().map(|rule| rule.name());
        // No rule has an empty name.
        let names = rules.chain([""]).map(|rule| Name::rule(&owner, rule)).collect();
        let store = Shared::new(&owner, store);
        Self {
            shared: Arc::new(Common {
                policy,
                store,
                names,
                lines: Queues::new(),
                queues: Queues::new(),
                outlooks: Outlooks::default(),
            }),
            attributes: Attributes::new(),
            address: SOME_ADDRESS.into(),
            margin: 250_000,
            longest_wait: None,
            max_waiters: 1_000_000,
        }
    }

    /// Sets what the server knows of this client, such as its account, key and plan. A request's own attributes
    /// come first.
    #[must_use]
    pub fn with_attributes(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    /// Sets the address that the server sees. Without it, all pacers that share a store count as one address.
    #[must_use]
    pub fn with_address(self, address: IpAddr) -> Self {
        Self { address, ..self }
    }

    /// Sets by how much the slowest call may take longer than the fastest to reach the server, connecting
    /// included. The default is 250 ms.
    #[must_use]
    pub fn with_margin(self, margin: Duration) -> Self {
        Self { margin: ticks(margin).min(HORIZON), ..self }
    }

    /// Sets the longest that one attempt is held back. By default it waits as long as it takes.
    #[must_use]
    pub fn with_longest_wait(self, longest_wait: Duration) -> Self {
        Self { longest_wait: Some(longest_wait), ..self }
    }

    /// Sets how many calls may be held back at once. The default is 1,000,000.
    #[must_use]
    pub fn with_max_waiters(self, max_waiters: usize) -> Self {
        Self { max_waiters, ..self }
    }

    /// Allows calls again on every budget that a profile with `on_give_up = "stop"` has stopped.
    pub fn resume(&self) {
        self.shared.outlooks.resume();
    }

    /// Starts a call, and gives it its place in line.
    pub fn call(&self, request: &impl RequestView) -> Call<'_> {
        let (policy, mut claims) = (&self.shared.policy, Claims::new());
        let request = Outgoing { request, peer: self.address.into(), attributes: &self.attributes };
        if policy.plan(&request, Scope::default(), &mut claims).is_err() {
            // The server will reject it and charge nothing. The caller should see that response.
            claims.clear();
        }
        let enforced = claims.into_iter().filter(|claim| !policy.rules()[claim.rule].is_shadow());
        let mut budgets: SmallVec<_> = enforced.map(|claim| self.budget(claim)).collect();
        if budgets.is_empty() {
            // It spends nothing, and gives a refusal of this route something to pause.
            let quota = Quota::new(Algorithm::Gcra, 10, Duration::from_secs(1)).expect("a valid quota");
            let id = (policy.rules().len(), KeyBuf::of(request.path()));
            budgets.push(Budget { id, stated: quota, paced: quota, cost: 0 });
        }
        Call::new(self, budgets)
    }

    /// Whether a response refuses its request, so that [`Call::report`] should be given its body too. That is a
    /// 429, or the policy's own status along with the `Retry-After` that the policy sends.
    pub fn is_refusal(&self, reply: &Reply<'_>) -> bool {
        use catraca_policy::ResponseView;
        let response = &self.shared.policy.spec().response;
        let is_marked = || response.retry_after == Some(false) || reply.header("retry-after").is_some();
        reply.status == 429 || (response.status == Some(reply.status) && is_marked())
    }

    fn budget(&self, Claim { rule, key, quota, cost, .. }: Claim) -> Budget {
        Budget { id: (rule, key), stated: quota, paced: margin::stricter(quota, self.margin), cost }
    }
}

impl fmt::Debug for Pacer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Common { policy, store, .. } = &*self.shared;
        let margin = Duration::from_micros(self.margin);
        f.debug_struct("Pacer").field("policy", policy).field("store", store).field("margin", &margin).finish()
    }
}
