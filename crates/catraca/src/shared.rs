use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, sync::Arc};

use catraca_core::{Amendment, BookError, Booking, Charge, FailureMode, Mode, Outcome, Run, SECOND, Schedule, Verdict};
use catraca_store::{Clock, LocalStore, ShardedStore, Store, Unavailable};
use smallvec::{SmallVec, smallvec};

/// Any store, with its type erased and with what happens when it fails. See [`Limiter::with_store`].
///
/// [`Limiter::with_store`]: crate::Limiter::with_store
#[derive(Clone)]
pub struct Shared(Arc<Inner>);

struct Inner {
    /// For the log.
    owner: Box<str>,
    store: Box<dyn Store>,
    /// Keeps the limits of [`FailureMode::Local`]. Asked for at the first failure.
    fallback: std::sync::OnceLock<ShardedStore>,
    /// The time of the last failure, or 0 outside an outage.
    failed_at: AtomicU64,
}

/// Who made a decision, and so who takes its refund.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Store,
    FailureMode,
}

impl Shared {
    pub(crate) fn new(owner: &str, store: impl Store) -> Self {
        let (owner, store) = (owner.into(), Box::new(store));
        Self(Arc::new(Inner { owner, store, fallback: Default::default(), failed_at: AtomicU64::new(0) }))
    }

    /// The store's synchronous side. It cannot fail, so a caller may use it directly.
    #[inline]
    pub(crate) fn local(&self) -> Option<&dyn LocalStore> {
        self.0.store.as_local()
    }

    pub(crate) fn clock(&self) -> &Clock {
        self.0.store.clock()
    }

    /// What this process holds: the store's own counters, or those that the failure mode has kept.
    #[cfg(feature = "metrics")]
    pub(crate) fn stats(&self) -> Option<catraca_store::Stats> {
        self.local().map(|store| store.stats()).or_else(|| self.0.fallback.get().map(LocalStore::stats))
    }

    /// Decides on the store, or else by `on_failure`, which gives the failure mode of the charge at an index.
    pub(crate) async fn decide(
        &self,
        charges: &[Charge<'_>],
        mode: Mode,
        on_failure: impl Fn(usize) -> FailureMode,
        verdicts: &mut [Verdict],
    ) -> Origin {
        if let Some(local) = self.local() {
            local.decide_now(charges, mode, verdicts);
        } else if self.note(self.0.store.decide(charges, mode, verdicts).await).is_err() {
            self.decide_without_store(charges, mode, on_failure, verdicts);
            return Origin::FailureMode;
        } else if let (Some(fallback), [first, ..]) = (self.0.fallback.get(), charges) {
            // It sweeps only when it is called, so it would keep an outage's keys until the next outage.
            fallback.decide_now(&[*first], Mode::Peek, &mut [Verdict::default()]);
        }
        Origin::Store
    }

    fn decide_without_store(
        &self,
        charges: &[Charge<'_>],
        mut mode: Mode,
        on_failure: impl Fn(usize) -> FailureMode,
        verdicts: &mut [Verdict],
    ) {
        let mut local = SmallVec::<[usize; 8]>::new();
        for (index, charge) in charges.iter().enumerate() {
            match on_failure(index) {
                FailureMode::Local => local.push(index),
                FailureMode::Allow => {
                    verdicts[index] = Verdict { remaining: charge.quota.burst(), ..Verdict::default() }
                }
                FailureMode::Deny => {
                    verdicts[index] = Verdict::degraded(Outcome::Unavailable);
                    // Our own outage must not spend the client's other budgets.
                    mode = if charge.shadow { mode } else { Mode::Peek };
                }
            }
        }
        if !local.is_empty() {
            let charges: SmallVec<[Charge<'_>; 4]> = local.iter().map(|index| charges[*index]).collect();
            let mut answers: SmallVec<[Verdict; 4]> = smallvec![Verdict::default(); local.len()];
            self.fallback().decide_now(&charges, mode, &mut answers);
            local.into_iter().zip(answers).for_each(|(index, answer)| verdicts[index] = answer);
        }
    }

    /// What the store itself says of a charge. It spends nothing, and no failure mode answers.
    #[cfg(feature = "policy")]
    pub(crate) async fn peek(&self, charge: &Charge<'_>) -> Result<Verdict, Unavailable> {
        let mut verdicts = [Verdict::default()];
        self.note(self.0.store.decide(std::slice::from_ref(charge), Mode::Peek, &mut verdicts).await)?;
        Ok(verdicts[0])
    }

    /// Gives back the charge's cost to whoever took it.
    pub(crate) async fn refund(
        &self,
        charge: &Charge<'_>,
        stamp: catraca_core::Stamp,
        origin: Origin,
    ) -> Result<(), Unavailable> {
        match origin {
            Origin::Store => self.note(self.0.store.amend(charge, Amendment::Refund(stamp)).await),
            Origin::FailureMode => self.fallback().amend_now(charge, Amendment::Refund(stamp)),
        }
    }

    /// Applies a debt, a pause or a reset. If the store fails, it still holds for this process during the outage.
    pub(crate) async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        if let Some(local) = self.local() {
            return local.amend_now(charge, amendment);
        }
        let result = self.note(self.0.store.amend(charge, amendment).await);
        if result.is_err() || amendment == Amendment::Reset {
            self.fallback().amend_now(charge, amendment)?;
        }
        result
    }

    pub(crate) async fn book(
        &self,
        charge: &Charge<'_>,
        booking: Booking,
        on_failure: FailureMode,
    ) -> Result<(Schedule, Origin), BookError> {
        let schedule = match (self.note(self.0.store.book(charge, booking).await), on_failure) {
            (Ok(answer), _) => return Ok((answer?, Origin::Store)),
            (Err(_), FailureMode::Local) => self.fallback().book_now(charge, booking)?,
            (Err(_), FailureMode::Deny) => return Err(BookError::Unavailable),
            (Err(_), FailureMode::Allow) => self.unpaced(charge.cost),
        };
        Ok((schedule, Origin::FailureMode))
    }

    /// The schedule of work that no limit holds back.
    pub(crate) fn unpaced(&self, count: u64) -> Schedule {
        let now = self.clock().now();
        Schedule { now, runs: (count > 0).then_some(Run { start: now, count }).into_iter().collect() }
    }

    fn fallback(&self) -> &ShardedStore {
        self.0.fallback.get_or_init(|| self.0.store.fallback())
    }

    /// Logs the start and the end of an outage. It ends after a second without failures, so that a store which
    /// answers only some calls is one outage and not thousands.
    fn note<T>(&self, result: Result<T, Unavailable>) -> Result<T, Unavailable> {
        let Inner { owner, failed_at, .. } = &*self.0;
        match (&result, failed_at.load(Relaxed)) {
            (Err(error), _) => {
                if failed_at.swap(self.clock().now().max(1), Relaxed) == 0 {
                    tracing::warn!(?owner, %error, "the failure mode decides until the store answers again");
                }
            }
            (Ok(_), 0) => {}
            (Ok(_), last) => {
                if self.clock().now() >= last + SECOND && failed_at.compare_exchange(last, 0, Relaxed, Relaxed).is_ok()
                {
                    tracing::info!(?owner, "the rate limit store answers again");
                }
            }
        }
        result
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shared").field("failing", &(self.0.failed_at.load(Relaxed) != 0)).finish_non_exhaustive()
    }
}
