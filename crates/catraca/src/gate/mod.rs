mod active;
mod attributes;
#[cfg(any(feature = "tower", feature = "actix"))]
mod checkpoint;
mod counter;
mod current;
mod decision;
mod engine;
#[cfg(any(feature = "tower", feature = "actix"))]
mod layer;
mod lease;
#[cfg(any(feature = "tower", feature = "actix"))]
mod ledger;
#[cfg(feature = "metrics")]
mod meters;
#[cfg(any(feature = "tower", feature = "actix"))]
mod passage;
mod plain;
mod receipt;
mod refusal;
mod reload;
mod report;
mod schedule;
mod settling;
#[cfg(any(feature = "tower", feature = "actix"))]
mod sole;
mod watch;

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use catraca_policy::{LimitSpec, Overrides, Policy, PolicyError, RequestView, Subject};
use catraca_store::{ShardedStore, Store};
use parking_lot::{Mutex, RwLock};

pub(crate) use self::active::Active;
pub use self::attributes::Attributes;
pub use self::counter::{Counter, Usage};
use self::current::{Current, Snapshot};
pub use self::decision::GateDecision;
use self::engine::{Answer, Reach};
#[cfg(any(feature = "tower", feature = "actix"))]
pub use self::layer::GateLayer;
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) use self::ledger::Ledger;
pub use self::receipt::GateReceipt;
pub use self::refusal::{Reason, Refusal};
use self::reload::Operations;
use self::report::Observers;
pub use self::schedule::ScheduleError;
pub use self::settling::Settling;
pub use self::watch::Watch;
#[cfg(any(feature = "tower", feature = "actix"))]
pub(crate) use self::{checkpoint::Checkpoint, passage::Headers, passage::Passage, sole::Admission};
use crate::shared::Shared;

/// Holds requests to a [`Policy`]. Cheap to clone, and clones share their counters.
///
/// A server adds it as a layer. Anything else describes a [`Request`](crate::Request) and asks:
///
/// ```
/// use catraca::{Gate, Policy, Request};
///
/// let gate = Gate::new(Policy::preset("joinotify")?);
/// let request = Request::new("POST", "/messages").with_attr("account", "acme").with_attr("api_key", "k1");
/// let decision = gate.decide_now(&request).expect("the store is in this process");
/// assert_eq!((decision.rule(), decision.remaining()), (Some("send"), Some(499)));
/// # Ok::<(), catraca::PolicyError>(())
/// ```
#[derive(Clone)]
pub struct Gate(Arc<Inner>);

struct Inner {
    name: Box<str>,
    store: Shared,
    is_local: bool,
    /// The store, if it is the default one. A call through its own type can be inlined.
    sharded: Option<ShardedStore>,
    current: Current,
    overrides: RwLock<Overrides>,
    /// Spares requests the lock while no limit is set at run time.
    has_overrides: AtomicBool,
    /// Also taken by whatever changes the policy or the overrides. Requests never take it.
    operations: Mutex<Operations>,
    observers: Observers,
    exposes_decisions: AtomicBool,
    #[cfg(any(feature = "tower", feature = "actix"))]
    layer_uses: layer::Uses,
    warned_of_peer: AtomicBool,
}

impl Gate {
    /// A gate with its own [`ShardedStore`].
    pub fn new(policy: Policy) -> Self {
        Self::with_store("default", policy, ShardedStore::new())
    }

    /// A gate on any store. Gates of the same name on one store share their counters.
    pub fn with_store(name: &str, policy: Policy, store: impl Store) -> Self {
        static GATES: AtomicU64 = AtomicU64::new(0);
        let sharded: Option<ShardedStore> = (&store as &dyn Any).downcast_ref().cloned();
        Self(Arc::new(Inner {
            name: name.into(),
            is_local: store.as_local().is_some(),
            store: Shared::new(name, store),
            current: Current::new(Active::new(name, GATES.fetch_add(1, Ordering::Relaxed), sharded.as_ref(), policy)),
            sharded,
            overrides: RwLock::default(),
            has_overrides: AtomicBool::new(false),
            operations: Mutex::default(),
            observers: Observers::default(),
            exposes_decisions: AtomicBool::new(false),
            #[cfg(any(feature = "tower", feature = "actix"))]
            layer_uses: layer::Uses::default(),
            warned_of_peer: AtomicBool::new(false),
        }))
    }

    #[inline]
    fn active(&self) -> Snapshot<'_> {
        self.0.current.get()
    }

    /// Whether a rule's verdict is all that a decision needs: nothing observes the gate, and no limit is set at run time.
    #[inline(always)]
    fn takes_short_cuts(&self) -> bool {
        !self.0.observers.is_on() && !self.0.has_overrides.load(Ordering::Acquire)
    }

    /// Whether the store is in this process.
    #[inline]
    fn is_local(&self) -> bool {
        self.0.is_local
    }

    /// The policy in force.
    pub fn policy(&self) -> Policy {
        self.active().policy.clone()
    }

    /// Decides a request, and charges it if it passes.
    pub async fn decide(&self, request: &impl RequestView) -> GateDecision {
        if let Some(decision) = self.decide_now(request) {
            return decision;
        }
        let active = Arc::clone(&self.active());
        let answer = self.answer(&active, request, Reach::default(), |_| {}).await;
        GateDecision::new(&active, answer.unwrap_or_else(Answer::from))
    }

    /// Decides a request with no runtime, and as a rule with no allocation.
    ///
    /// `None` if the store is not in this process: nothing was charged, so [`decide`](Self::decide) instead.
    #[inline]
    pub fn decide_now(&self, request: &impl RequestView) -> Option<GateDecision> {
        if !self.is_local() {
            return None;
        }
        let active = &*self.active();
        let answer = active.policy.select(
            request,
            #[inline(always)]
            |selection| {
                if let Some((rule, key)) = selection.only_rule_by_address()
                    && let Some(plain) = self.decide_plain(active, rule, key, request.cost())
                {
                    return Some(plain.answer(active, &plain.verdict()));
                }
                let answer =
                    self.answer_now(self.0.store.local()?, active, request, selection, Reach::default(), |_| {});
                Some(answer.unwrap_or_else(Answer::from))
            },
        )?;
        Some(GateDecision::new(active, answer))
    }

    /// Gives one account or key its own limit under a rule, in this process. Multiples of the rule follow, and usage
    /// carries over if the period is the same.
    ///
    /// ```
    /// # use catraca::{Gate, Policy, Subject};
    /// let gate = Gate::new(Policy::preset("smsbat")?);
    /// gate.set_limit("messages", Subject::Account("acme"), "500/s")?;
    /// # Ok::<(), catraca::PolicyError>(())
    /// ```
    pub fn set_limit(&self, rule: &str, subject: Subject<'_>, limit: impl Into<LimitSpec>) -> Result<(), PolicyError> {
        self.override_limit(rule, subject, Some(&limit.into()))
    }

    /// Takes back what [`set_limit`](Self::set_limit) gave.
    pub fn clear_limit(&self, rule: &str, subject: Subject<'_>) -> Result<(), PolicyError> {
        self.override_limit(rule, subject, None)
    }

    fn override_limit(&self, rule: &str, subject: Subject<'_>, limit: Option<&LimitSpec>) -> Result<(), PolicyError> {
        let _no_reload = self.0.operations.lock();
        let mut overrides = self.0.overrides.write();
        overrides.set(&self.active().policy, rule, subject, limit)?;
        self.0.has_overrides.store(!overrides.is_empty(), Ordering::Release);
        Ok(())
    }

    /// Says that no route of this service has these operations, so that the layer does not wait for them.
    pub fn mark_unused(&self, operations: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), PolicyError> {
        for operation in operations {
            self.active().policy.check_operation(operation.as_ref())?;
            self.0.operations.lock().unused.insert(operation.as_ref().to_owned());
        }
        Ok(())
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { name, store, .. } = &*self.0;
        f.debug_struct("Gate").field("name", name).field("policy", &self.active().policy).field("store", store).finish()
    }
}
