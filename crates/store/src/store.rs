use std::{error::Error, fmt, sync::Arc};

use async_trait::async_trait;
use catraca_core::{Amendment, BookError, Booking, Charge, Mode, Name, Quota, Schedule, Verdict};

use crate::{Answer, Clock, Lane, config::StoreConfig, sharded::ShardedStore};

/// Keeps counters and applies `catraca_core`'s steps to them atomically.
///
/// A store receives data, never a closure, so that it can run the step somewhere else. It either answers or says
/// that it is [`Unavailable`]; what happens then is the caller's business. The `conformance` feature has the suite
/// that every store passes. A store that lives in the process implements [`LocalStore`] and gets this for free.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Decides all of a request's charges in one atomic step, as [`catraca_core::decide`] does, and writes one
    /// verdict for each. `verdicts` is as long as `charges`.
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable>;

    /// Changes one counter, as [`State::amend`](catraca_core::State::amend) does.
    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable>;

    /// Books capacity on one counter, as [`State::book`](catraca_core::State::book) does.
    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable>;

    /// The clock that this process waits on for this store, and decides on when the store fails.
    fn clock(&self) -> &Clock;

    /// Where the `local` failure mode counts while this store fails. Each limiter and gate asks once. A store that
    /// gives clones of one has them share their counters during an outage, as they do outside it.
    fn fallback(&self) -> ShardedStore {
        ShardedStore::with_config(StoreConfig::new().clock(self.clock().clone()))
    }

    /// This store's synchronous side, if it has one.
    fn as_local(&self) -> Option<&dyn LocalStore> {
        None
    }
}

/// A store that answers at once, with no runtime. Its methods mean the same as those of [`Store`].
pub trait LocalStore: Send + Sync + 'static {
    /// Decides several charges in one atomic step. One that there is no room for is refused as
    /// [`Outcome::Full`](catraca_core::Outcome::Full).
    fn decide_now(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]);

    /// Prepares for many calls of [`decide_one`](Self::decide_one) with this name and quota.
    fn lane(&self, name: &Name, quota: &Quota) -> Lane {
        Lane::new(name, quota)
    }

    /// Decides one charge, given the lane of its name and quota. A store overrides this only to be faster.
    #[inline]
    fn decide_one(&self, _lane: &Lane, charge: &Charge<'_>, mode: Mode) -> Answer {
        let mut verdicts = [Verdict::default()];
        self.decide_now(std::slice::from_ref(charge), mode, &mut verdicts);
        verdicts[0].into()
    }

    /// Changes one counter.
    ///
    /// # Errors
    ///
    /// If a debt or a pause needs memory and the store has no room.
    fn amend_now(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable>;

    /// Books capacity on one counter.
    fn book_now(&self, charge: &Charge<'_>, booking: Booking) -> Result<Schedule, BookError>;

    /// The clock that it decides on.
    fn local_clock(&self) -> &Clock;

    /// What it holds.
    fn stats(&self) -> Stats;
}

#[async_trait]
impl<S: LocalStore> Store for S {
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable> {
        self.decide_now(charges, mode, verdicts);
        Ok(())
    }

    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        self.amend_now(charge, amendment)
    }

    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        Ok(self.book_now(charge, booking))
    }

    fn clock(&self) -> &Clock {
        self.local_clock()
    }

    fn as_local(&self) -> Option<&dyn LocalStore> {
        Some(self)
    }
}

/// What an in-process store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Counters, including expired ones that have not been swept yet.
    pub keys: usize,
    /// Bytes allocated for them.
    pub bytes: usize,
    /// Counters dropped so far to stay under the memory cap.
    pub evictions: u64,
}

/// A store could not answer. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable(Arc<str>);

impl Unavailable {
    /// Says why. The reason is logged, so it must hold no secret.
    pub fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string().into())
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rate limit store is unavailable: {}", self.0)
    }
}

impl Error for Unavailable {}
