use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use catraca_core::{MAX_TIME, ticks};
use parking_lot::Mutex;

/// A clock that moves only when told to, for tests. Clones share one time, and moving it wakes whoever waits on it.
///
/// ```
/// # use std::time::Duration;
/// let clock = catraca_store::ManualClock::new();
/// let before = clock.now();
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(clock.now() - before, 1_000_000);
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    now: AtomicU64,
    /// By wake-up time and then by order of arrival.
    sleepers: Mutex<BTreeMap<(u64, u64), Waker>>,
    arrivals: AtomicU64,
}

impl ManualClock {
    /// A clock at a midnight UTC, where every window that divides a day begins.
    pub fn new() -> Self {
        Self::at(1_700_006_400_000_000)
    }

    /// A clock at these microseconds since the Unix epoch.
    pub fn at(time: u64) -> Self {
        Self(Arc::new(Shared { now: time.min(MAX_TIME).into(), ..Shared::default() }))
    }

    /// Microseconds since the Unix epoch.
    #[inline]
    pub fn now(&self) -> u64 {
        self.0.now.load(Ordering::Acquire)
    }

    /// Moves the clock forward.
    pub fn advance(&self, by: Duration) {
        self.change(|now| now.saturating_add(ticks(by)));
    }

    /// Sets the clock, forward or back, to these microseconds since the Unix epoch.
    pub fn set(&self, time: u64) {
        self.change(|_| time);
    }

    /// The earliest time that anybody waits for, so that a simulation can jump to it.
    pub fn next_wake(&self) -> Option<u64> {
        self.0.sleepers.lock().first_key_value().map(|((time, _), _)| *time)
    }

    /// Completes once the clock has reached `time`. It needs no runtime.
    pub fn sleep_until(&self, time: u64) -> impl Future<Output = ()> + Send + Sync + Unpin + use<> {
        Sleep { clock: self.clone(), turn: (time, self.0.arrivals.fetch_add(1, Ordering::Relaxed)) }
    }

    fn change(&self, to: impl FnOnce(u64) -> u64) {
        let mut sleepers = self.0.sleepers.lock();
        let now = to(self.now()).min(MAX_TIME);
        self.0.now.store(now, Ordering::Release);
        let later = sleepers.split_off(&(now + 1, 0));
        let due = std::mem::replace(&mut *sleepers, later);
        drop(sleepers);
        due.into_values().for_each(Waker::wake);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

struct Sleep {
    clock: ManualClock,
    turn: (u64, u64),
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut sleepers = self.clock.0.sleepers.lock();
        if self.clock.now() >= self.turn.0 {
            return Poll::Ready(());
        }
        sleepers.insert(self.turn, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        let _waker = self.clock.0.sleepers.lock().remove(&self.turn);
    }
}
