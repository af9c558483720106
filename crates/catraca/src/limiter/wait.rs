//! Waiting for room, on any store.

use std::{error::Error, fmt, time::Duration};

use catraca_core::{Algorithm, Key, KeyBuf, Mode, ticks};

use futures_lite::{FutureExt, Stream, StreamExt, future};

use super::{AnyStore, Decision, Limiter, QueueKey, queue_key};
use crate::sleep::{sleep_until, within};

/// Why a wait ended without room. Nothing was spent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitError {
    /// The cost exceeds what the quota ever holds.
    NeverFits,
    /// Room will not come, or did not come, by the deadline.
    Deadline,
    /// Too many are waiting. See [`Limiter::with_max_waiters`].
    QueueFull,
}

impl fmt::Display for WaitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverFits => "the cost exceeds what the quota holds at once; lower it, or schedule it",
            Self::Deadline => "the rate limit has no room before the deadline",
            Self::QueueFull => "too many callers are waiting on this limiter; slow them, or raise with_max_waiters",
        })
    }
}

impl Error for WaitError {}

/// Waiting books nothing. A key's waiters in this process form a queue, first come, first served, whose head alone
/// tries again. So a large cost is not starved by other waiters, and one that is dropped spends nothing. A `check`
/// does not queue. These work on any async runtime.
///
/// On a shared store a key's waiters take one round trip each, in turn.
impl<S: AnyStore> Limiter<S> {
    /// Waits until 1 fits, and spends it.
    pub async fn wait(&self, key: impl Key) -> Result<Decision, WaitError> {
        self.wait_n(key, 1).await
    }

    /// Waits until `cost` fits, and spends it.
    pub async fn wait_n(&self, key: impl Key, cost: u64) -> Result<Decision, WaitError> {
        self.queue_up(&queue_key(key, &self.quota), cost, None, self.max_waiters).await
    }

    /// Waits no longer than `longest_wait`. It fails at once if the key's usage and the waiters ahead already
    /// make that impossible.
    pub async fn wait_within(&self, key: impl Key, cost: u64, longest_wait: Duration) -> Result<Decision, WaitError> {
        let deadline = self.store.any_clock().now().checked_add(ticks(longest_wait));
        self.queue_up(&queue_key(key, &self.quota), cost, deadline, self.max_waiters).await
    }

    /// Blocks this thread until `cost` fits or, if given, `longest_wait` rules it out. Not for async code.
    pub fn wait_blocking(
        &self,
        key: impl Key,
        cost: u64,
        longest_wait: Option<Duration>,
    ) -> Result<Decision, WaitError> {
        future::block_on(self.wait_within(key, cost, longest_wait.unwrap_or(Duration::MAX)))
    }

    /// Holds each item of `stream` back until the key has room for 1. No item is dropped.
    ///
    /// # Errors
    ///
    /// If the limit is 0.
    pub fn pace<K: Key, T: Stream>(
        &self,
        key: K,
        stream: T,
    ) -> Result<impl Stream<Item = T::Item> + use<S, K, T>, WaitError>
    where
        S: Clone,
    {
        self.ever_fits(1)?;
        let pacer = std::sync::Arc::new((self.clone(), queue_key(key, &self.quota)));
        Ok(stream.then(move |item| {
            let pacer = pacer.clone();
            async move {
                // It cannot fail: 1 fits, there is no deadline, and a stream, being one waiter, is outside the bound.
                _ = pacer.0.queue_up(&pacer.1, 1, None, usize::MAX).await;
                item
            }
        }))
    }

    fn ever_fits(&self, cost: u64) -> Result<(), WaitError> {
        if cost.max(1) <= self.quota.burst() { Ok(()) } else { Err(WaitError::NeverFits) }
    }

    async fn queue_up(
        &self,
        key: &QueueKey,
        cost: u64,
        deadline: Option<u64>,
        bound: usize,
    ) -> Result<Decision, WaitError> {
        self.ever_fits(cost)?;
        let ticket = self.queues.ticket();
        // A call that takes time needs a place first, or a smaller cost could pass while it is in flight.
        if self.store.answers_at_once() && !self.queues.has_waiters(key) {
            let decision = S::attempt(self, &key.2, cost, Mode::AllOrNothing).await;
            if decision.is_allowed() {
                return Ok(decision);
            }
        }

        let place = self.queues.join(key, ticket, cost, bound).ok_or(WaitError::QueueFull)?;
        let clock = self.store.any_clock();
        let meets =
            |time: u64| deadline.is_none_or(|deadline| time <= deadline).then_some(()).ok_or(WaitError::Deadline);
        if deadline.is_some() && place.ahead > 0 {
            let mut ahead = place.ahead;
            while meets(self.earliest(&key.2, ahead + u128::from(cost)).await).is_err() {
                // The answer counts twice whoever passed during the question.
                match place.still_ahead() {
                    fewer if fewer < ahead => ahead = fewer,
                    _ => return Err(WaitError::Deadline),
                }
            }
        }
        loop {
            within(clock, deadline, place.turn()).await.ok_or(WaitError::Deadline)?;
            let now = clock.now();
            let decision = S::attempt(self, &key.2, cost, Mode::AllOrNothing).await;
            let Some(wait) = decision.retry_after() else {
                return if decision.is_allowed() { Ok(decision) } else { Err(WaitError::NeverFits) };
            };
            meets(now + ticks(wait))?;
            sleep_until(clock, now + ticks(wait)).or(place.nudged()).await;
        }
    }

    /// The earliest time by which `units` can have passed, one waiter after another. 0 if they all fit now.
    async fn earliest(&self, key: &KeyBuf, units: u128) -> u64 {
        let (period, burst) = (u128::from(self.quota.period_ticks()), u128::from(self.quota.burst()));
        // Ask the store about what it can hold, and count the rest at the quota's rate.
        let asked = match self.quota.algorithm() {
            Algorithm::Gcra => units.min(burst),
            Algorithm::FixedWindow | Algorithm::SlidingLog => units.saturating_sub(1) % burst + units.min(1),
        };
        let now = self.store.any_clock().now();
        let wait = S::attempt(self, key, asked as u64, Mode::Peek).await.retry_after().map_or(0, ticks);
        if wait == 0 && units == asked {
            return 0;
        }
        let mut start = u128::from(now + wait);
        if self.quota.algorithm() == Algorithm::FixedWindow && units > asked {
            start -= start % period;
        }
        let rest = (units - asked).saturating_mul(period) / u128::from(self.quota.count());
        u64::try_from(start.saturating_add(rest)).unwrap_or(u64::MAX)
    }
}
