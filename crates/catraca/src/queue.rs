//! First come, first served among the waiters of one process. Only the head of a queue is ever awake.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Poll, Waker};

use futures_lite::future::poll_fn;
use parking_lot::Mutex;

/// A queue for each `K` that somebody waits on.
pub(crate) struct Queues<K> {
    queues: Mutex<HashMap<K, Queue>>,
    waiting: AtomicUsize,
    tickets: AtomicU64,
}

#[derive(Default)]
struct Queue {
    waiters: BTreeMap<Ticket, Option<Waker>>,
    /// The sum of their costs.
    cost: u128,
    /// The cost that has left from the head.
    served: u128,
    /// The head's cost while it is asking the store, and 0 while it sleeps.
    asking: u64,
    /// Room may have come early, and the head has not looked yet.
    nudged: bool,
}

/// A waiter's order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// A place in a queue. Dropping it lets the next waiter on.
pub(crate) struct Place<'a, K: Hash + Eq> {
    queues: &'a Queues<K>,
    key: &'a K,
    ticket: Ticket,
    cost: u64,
    /// The cost that was queued when it joined.
    pub(crate) ahead: u128,
    served_before: u128,
}

impl<K: Hash + Eq + Clone> Queues<K> {
    pub(crate) fn new() -> Self {
        Self { queues: Mutex::default(), waiting: AtomicUsize::new(0), tickets: AtomicU64::new(0) }
    }

    /// Taken before a first attempt on a shared store, so that a slow reply does not cost a waiter its turn.
    pub(crate) fn ticket(&self) -> Ticket {
        Ticket(self.tickets.fetch_add(1, Relaxed))
    }

    /// Whether anybody waits, on any key.
    #[inline]
    pub(crate) fn in_use(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub(crate) fn has_waiters(&self, key: &K) -> bool {
        self.in_use() && self.queues.lock().contains_key(key)
    }

    /// Whether somebody who came before `ticket` waits on `key`.
    #[cfg(feature = "client")]
    pub(crate) fn has_earlier(&self, key: &K, ticket: Ticket) -> bool {
        let is_earlier = |queue: &Queue| queue.waiters.range(..ticket).next().is_some();
        self.in_use() && self.queues.lock().get(key).is_some_and(is_earlier)
    }

    /// `None` if `bound` are already waiting, on all keys together.
    pub(crate) fn join<'a>(&'a self, key: &'a K, ticket: Ticket, cost: u64, bound: usize) -> Option<Place<'a, K>> {
        let mut queues = self.queues.lock();
        if self.waiting.load(Relaxed) >= bound {
            return None;
        }
        self.waiting.fetch_add(1, Relaxed);
        let queue = queues.entry(key.clone()).or_default();
        let (ahead, served_before) = (queue.cost, queue.served);
        queue.cost += u128::from(cost);
        queue.waiters.insert(ticket, None);
        Some(Place { queues: self, key, ticket, cost, ahead, served_before })
    }

    /// Has the head of `key`'s queue try again now.
    pub(crate) fn nudge(&self, key: &K) {
        let head = self.queues.lock().get_mut(key).and_then(|queue| {
            queue.nudged = true;
            queue.take_head_waker()
        });
        head.into_iter().for_each(Waker::wake);
    }
}

impl Queue {
    fn take_head_waker(&mut self) -> Option<Waker> {
        self.waiters.first_entry()?.get_mut().take()
    }
}

impl<K: Hash + Eq> Place<'_, K> {
    /// The part of [`ahead`](Self::ahead) that the store cannot have counted yet.
    pub(crate) fn still_ahead(&self) -> u128 {
        let gone = |queue: &Queue| queue.served - self.served_before + u128::from(queue.asking);
        self.ahead.saturating_sub(self.queues.queues.lock().get(self.key).map_or(0, gone))
    }

    /// Completes when it is the head.
    pub(crate) async fn turn(&self) {
        self.until_head(false).await;
    }

    /// Completes when it is the head and has been nudged since its turn.
    pub(crate) async fn nudged(&self) {
        self.until_head(true).await;
    }

    fn until_head(&self, needs_nudge: bool) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            let mut queues = self.queues.queues.lock();
            let Some(queue) = queues.get_mut(self.key) else { return Poll::Ready(()) };
            let is_head = queue.waiters.first_key_value().is_some_and(|(head, _)| *head == self.ticket);
            if is_head {
                queue.asking = if needs_nudge { 0 } else { self.cost };
                if std::mem::take(&mut queue.nudged) || !needs_nudge {
                    return Poll::Ready(());
                }
            }
            let stale = queue.waiters.insert(self.ticket, Some(context.waker().clone()));
            // Dropping a waker can drop its task, and with it another place.
            drop(queues);
            drop(stale);
            Poll::Pending
        })
    }
}

impl<K: Hash + Eq> Drop for Place<'_, K> {
    fn drop(&mut self) {
        let mut queues = self.queues.queues.lock();
        self.queues.waiting.fetch_sub(1, Relaxed);
        let Some(queue) = queues.get_mut(self.key) else { return };
        let _waker = queue.waiters.remove(&self.ticket);
        queue.cost -= u128::from(self.cost);
        let was_head = queue.waiters.first_key_value().is_none_or(|(head, _)| *head > self.ticket);
        if was_head {
            (queue.served, queue.asking) = (queue.served + u128::from(self.cost), 0);
        }
        let next = was_head.then(|| queue.take_head_waker()).flatten();
        if queue.waiters.is_empty() {
            queues.remove(self.key);
            if queues.capacity() > 1024 && queues.len() < queues.capacity() / 8 {
                queues.shrink_to_fit();
            }
        }
        drop(queues);
        next.into_iter().for_each(Waker::wake);
    }
}
