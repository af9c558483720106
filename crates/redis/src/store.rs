use std::sync::{Arc, Once, OnceLock};
use std::{fmt, slice, time::Duration};

use catraca_core::{Amendment, BookError, Booking, Charge, Mode, Name, Outcome, Quota, Refusals, Schedule, Verdict};
use catraca_store::{Clock, ShardedStore, Store, StoreConfig, Unavailable, async_trait};
use tokio::time::Instant;

use crate::connection::Settings;
use crate::keys::Keys;
use crate::link::Links;
use crate::refusal_cache::RefusalCache;
use crate::script::{Answer, Operation, Request};
use crate::spread::{Decided, Spread};
use crate::{RedisConfigError, RedisStoreBuilder};

const FULL_LOG: &str = "a sliding log on Redis holds 1,000,000 hits, or 100,000 once one costs more than 1; use gcra";

/// Keeps counters in Redis or Valkey, so that replicas share them. Cheap to clone.
///
/// It connects and reconnects on its own, inside a tokio runtime or outside one. A call that has no answer by the
/// deadline gives [`Unavailable`], and a server that has stopped answering is not waited for at all.
///
/// ```
/// # use catraca_redis::RedisStore;
/// # fn connect() -> Result<RedisStore, catraca_redis::RedisConfigError> {
/// let store = RedisStore::new("redis://127.0.0.1")?;
/// # Ok(store) }
/// ```
#[derive(Clone)]
pub struct RedisStore(Arc<Inner>);

struct Inner {
    settings: Arc<Settings>,
    keys: Keys,
    links: Links,
    refusals: RefusalCache,
    fallback: OnceLock<ShardedStore>,
    full_log_warning: Once,
}

impl RedisStore {
    /// A store with default settings. The URL is one of these, with `rediss` in place of `redis` for TLS:
    ///
    /// - `redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE]`
    /// - `redis+sentinel://[USER:PASSWORD@]HOST[:PORT],.../NAME[/DATABASE][?sentinel_password=...]`
    /// - `redis+cluster://[USER:PASSWORD@]HOST[:PORT],...`
    /// - `redis+unix://[USER:PASSWORD@]/PATH[?db=DATABASE]`
    ///
    /// # Errors
    ///
    /// If the URL is invalid. A server that is down is no error: see [`ready`](Self::ready).
    pub fn new(url: impl AsRef<str>) -> Result<Self, RedisConfigError> {
        Self::builder(url).build()
    }

    /// Sets up a store with another deadline, prefix, clock, password or certificates.
    pub fn builder(url: impl AsRef<str>) -> RedisStoreBuilder {
        RedisStoreBuilder::new(url.as_ref())
    }

    pub(crate) fn start(settings: Settings, keys: Keys) -> Self {
        let settings = Arc::new(settings);
        let links = Links::new(settings.clone());
        // Connects now, so that a wrong password shows at boot. A failure comes back with the first call.
        _ = links.current();
        let (refusals, fallback, full_log_warning) = (RefusalCache::new(), OnceLock::new(), Once::new());
        Self(Arc::new(Inner { settings, keys, links, refusals, fallback, full_log_warning }))
    }

    /// Checks that Redis can decide now, by running the script on every primary and reading a key under the prefix. It
    /// waits for a connection that is being made, for up to 5 s or the deadline.
    ///
    /// # Errors
    ///
    /// Says what is in the way, such as a refused connection or a wrong password.
    pub async fn ready(&self) -> Result<(), Unavailable> {
        self.0.links.current()?.probe().await?;
        let (name, quota) = (Name::limiter("ready"), Quota::gcra("1/s").map_err(Unavailable::new)?);
        let charge = Charge::new(&name, "".into(), quota, 1);
        self.ask(&[charge], Mode::Peek, self.0.settings.patience(), &mut [Verdict::default()]).await.map(drop)
    }

    /// Deletes every counter under this store's prefix, and says how many there were. It scans the whole database.
    ///
    /// # Errors
    ///
    /// If Redis cannot be reached. Some counters may be gone by then.
    pub async fn clear(&self) -> Result<u64, Unavailable> {
        let deleted = self.0.links.current()?.delete(self.0.keys.pattern()).await;
        self.0.refusals.clear();
        deleted
    }

    async fn ask(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
        within: Duration,
        verdicts: &mut [Verdict],
    ) -> Result<Decided, Unavailable> {
        let Inner { keys, links, .. } = &*self.0;
        if charges.len() > Request::MAX_CHARGES {
            return Err(Unavailable::new(format_args!(
                "Redis takes at most {} limits per request",
                Request::MAX_CHARGES
            )));
        }
        let (link, deadline) = (links.current()?, Instant::now() + within);
        let request = || Request::new(keys, Operation::Decide(mode, Refusals::default()), charges);
        let decided = match link.call_primary(request, deadline).await? {
            Some(answer) => {
                answer.verdicts(charges, Refusals::default(), verdicts);
                Decided { now: answer.now, next_opening: answer.next_opening(), is_whole: true }
            }
            // Boxed, so that a single primary's callers do not carry its size.
            None => Box::pin(Spread { cluster: &link.cluster, keys, deadline }.decide(charges, mode, verdicts)).await?,
        };
        if verdicts.iter().any(|verdict| verdict.outcome == Outcome::Full) {
            self.0.full_log_warning.call_once(|| tracing::warn!("requests are being refused: {FULL_LOG}"));
        }
        Ok(decided)
    }

    /// Runs an operation that may write to one counter.
    async fn change(&self, charge: &Charge<'_>, operation: Operation) -> Result<Answer, Unavailable> {
        let Inner { settings, keys, links, refusals, .. } = &*self.0;
        let _voids_refusals_when_done = refusals.visit(slice::from_ref(charge), None);
        let (link, deadline) = (links.current()?, Instant::now() + settings.deadline);
        let request = || Request::new(keys, operation, slice::from_ref(charge));
        match link.call_primary(request, deadline).await? {
            Some(answer) => Ok(answer),
            None => link.cluster.call(request(), deadline).await,
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable> {
        if charges.is_empty() {
            return Ok(());
        }
        let deadline = self.0.settings.deadline;
        if mode == Mode::Peek {
            return self.ask(charges, mode, deadline, verdicts).await.map(drop);
        }
        let (clock, mut visit) = (self.clock(), self.0.refusals.visit(charges, Some(mode)));
        let asked_at = clock.now();
        if visit.recall(asked_at, verdicts) {
            // A flood that never waits would starve the task that answers everybody else.
            tokio::task::coop::consume_budget().await;
            return Ok(());
        }
        let Decided { now, next_opening, is_whole } = self.ask(charges, mode, deadline, verdicts).await?;
        if is_whole {
            let span = || if clock.as_manual().is_some() { [now; 2] } else { [asked_at, clock.now()] };
            visit.record(verdicts, span, next_opening);
        }
        Ok(())
    }

    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        let answer = self.change(charge, Operation::Amend(amendment)).await?;
        if answer.found_full_log() { Err(Unavailable::new(FULL_LOG)) } else { Ok(()) }
    }

    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        if charge.quota.burst() < if booking.split { 1 } else { charge.cost.max(1) } {
            return Ok(Err(BookError::NeverFits));
        }
        if charge.cost == 0 {
            let Decided { now, .. } = self
                .ask(slice::from_ref(charge), Mode::Peek, self.0.settings.deadline, &mut [Verdict::default()])
                .await?;
            return Ok(Ok(Schedule { now, runs: Vec::new() }));
        }
        Ok(self.change(charge, Operation::Book(booking)).await?.schedule(charge, booking))
    }

    fn clock(&self) -> &Clock {
        &self.0.settings.clock
    }

    fn fallback(&self) -> ShardedStore {
        self.0
            .fallback
            .get_or_init(|| ShardedStore::with_config(StoreConfig::new().clock(self.clock().clone())))
            .clone()
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Inner { settings, keys, .. } = &*self.0;
        f.debug_struct("RedisStore")
            .field("address", &settings.address)
            .field("keys", keys)
            .field("deadline", &settings.deadline)
            .finish_non_exhaustive()
    }
}
