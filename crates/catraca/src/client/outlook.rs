//! What responses have taught this process about budgets that others spend too. Nearly always it is empty.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use catraca_core::KeyBuf;
use parking_lot::Mutex;

use crate::queue::Ticket;

/// A rule's index, or one past the last for a route that has no rule, and a key.
pub(super) type BudgetId = (usize, KeyBuf);

/// For a while, the calls on one budget go one at a time. Times are in ticks.
#[derive(Clone, Copy)]
pub(super) struct Outlook {
    /// When the next may go.
    pub(super) next: u64,
    /// The gap after each.
    pub(super) gap: u64,
    /// When it is forgotten.
    pub(super) until: u64,
    /// Replies to calls that left before this are older news.
    pub(super) as_of: Ticket,
}

impl Outlook {
    /// Lasts until the application resumes.
    pub(super) fn stopped(as_of: Ticket) -> Self {
        Self { next: u64::MAX, gap: 0, until: u64::MAX, as_of }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.until == u64::MAX
    }
}

#[derive(Default)]
pub(super) struct Outlooks {
    table: Mutex<Table>,
    /// Spares calls the lock while the table is empty.
    in_use: AtomicBool,
}

#[derive(Default)]
struct Table {
    outlooks: HashMap<BudgetId, Outlook>,
    /// Expired ones are swept when it reaches this length.
    sweep_at: usize,
}

impl Outlooks {
    pub(super) fn get(&self, budget: &BudgetId, now: u64) -> Option<Outlook> {
        self.in_use().then(|| self.change(budget, now, |outlook| outlook))?
    }

    pub(super) fn in_use(&self) -> bool {
        self.in_use.load(Ordering::Acquire)
    }

    /// Replaces the budget's outlook, unless it is stopped, and returns the one in force.
    pub(super) fn change(
        &self,
        budget: &BudgetId,
        now: u64,
        to: impl FnOnce(Option<Outlook>) -> Option<Outlook>,
    ) -> Option<Outlook> {
        let Table { outlooks, sweep_at } = &mut *self.table.lock();
        let old = outlooks.get(budget).copied().filter(|outlook| now < outlook.until);
        let new = old.filter(Outlook::is_stopped).or_else(|| to(old));
        match new {
            Some(outlook) => outlooks.insert(budget.clone(), outlook),
            None => outlooks.remove(budget),
        };
        if outlooks.len() > *sweep_at {
            outlooks.retain(|_, outlook| now < outlook.until);
            *sweep_at = 2 * outlooks.len();
            outlooks.shrink_to(*sweep_at);
        }
        self.in_use.store(!outlooks.is_empty(), Ordering::Release);
        new
    }

    pub(super) fn resume(&self) {
        self.table.lock().outlooks.retain(|_, outlook| !outlook.is_stopped());
    }
}
