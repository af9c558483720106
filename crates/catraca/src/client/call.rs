//! Holding one call back until all of its budgets have room.

use std::{error::Error, fmt};

use catraca_core::{Amendment, Charge, FailureMode, HORIZON, Mode, Quota, SECOND, Verdict, ticks};
use futures_lite::FutureExt;
use smallvec::{SmallVec, smallvec};

use super::outlook::{BudgetId, Outlook};
use super::pacer::Common;
use super::{Pacer, margin};
use crate::queue::{Place, Ticket};
use crate::shared::Origin;
use crate::sleep::{sleep_until, within};

type PerBudget<T> = SmallVec<[T; 2]>;

/// Why a request was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaceError {
    /// It costs more than the server's limit ever allows.
    NeverFits,
    /// Room will not come, or did not come, within [`Pacer::with_longest_wait`].
    Deadline,
    /// Too many calls are held back. See [`Pacer::with_max_waiters`].
    QueueFull,
    /// An earlier call gave up, and its retry profile stops such calls until [`Pacer::resume`].
    Stopped,
}

impl fmt::Display for PaceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NeverFits => "not sent: the request costs more than the API's limit ever allows; split it",
            Self::Deadline => "not sent: the API's limit has no room within the longest wait",
            Self::QueueFull => "not sent: too many calls are waiting; slow them, or raise with_max_waiters",
            Self::Stopped => "not sent: the API kept refusing such calls, so they are stopped until Pacer::resume",
        })
    }
}

impl Error for PaceError {}

/// One of the server's counters that a call spends from.
pub(super) struct Budget {
    pub(super) id: BudgetId,
    /// The server's quota.
    pub(super) stated: Quota,
    /// The stricter one that calls are held to.
    pub(super) paced: Quota,
    pub(super) cost: u64,
}

impl Budget {
    /// The part of the cost that the server's burst holds and the paced one does not.
    fn excess(&self) -> u64 {
        self.cost.saturating_sub(self.paced.burst())
    }

    /// The gap between calls at the sustained rate, up to a second.
    pub(super) fn even_gap(&self) -> u64 {
        (self.paced.period_ticks() / self.paced.count().max(1)).saturating_mul(self.cost.max(1)).min(SECOND)
    }

    /// After a pause the server may have room for one call, while our own counter has rested. So they go evenly.
    pub(super) fn after_pause(&self, end: u64, as_of: Ticket) -> Outlook {
        let span = self.stated.period_ticks().clamp(SECOND, 60 * SECOND);
        Outlook { next: end, gap: self.even_gap(), until: end + span, as_of }
    }
}

/// One request, through all of its attempts. Before each, await [`ready`](Self::ready) and send at once; after
/// each, [`report`](Self::report) the response. Dropping it at any point blocks nobody.
#[must_use]
pub struct Call<'p> {
    pub(super) pacer: &'p Pacer,
    pub(super) budgets: PerBudget<Budget>,
    /// Kept through retries, so that a refused request goes before those that came after it.
    ticket: Ticket,
    pub(super) resent: u32,
    pub(super) attempt: Option<Attempt>,
}

/// What the store said when it let an attempt go.
pub(super) struct Attempt {
    pub(super) left_at: Ticket,
    pub(super) verdicts: PerBudget<Verdict>,
    pub(super) origin: Origin,
}

/// The index of a budget that holds a call back, and until when.
struct Hold(usize, u64);

impl<'p> Call<'p> {
    pub(super) fn new(pacer: &'p Pacer, budgets: PerBudget<Budget>) -> Self {
        Self { pacer, budgets, ticket: pacer.shared.queues.ticket(), resent: 0, attempt: None }
    }

    /// Waits until the request may be sent, and counts it. Calls that wait on one budget go in order of arrival.
    pub async fn ready(&mut self) -> Result<(), PaceError> {
        if self.budgets.iter().any(|budget| budget.cost.max(1) > budget.stated.burst()) {
            return Err(PaceError::NeverFits);
        }
        self.attempt = Some(self.queue_up().await?);
        Ok(())
    }

    /// Calls with the same budgets form a line. Its head stands in the queue of whichever budget holds it back, so
    /// lines take fair turns at a budget that they share, and never wait for one that they do not.
    async fn queue_up(&self) -> Result<Attempt, PaceError> {
        let Common { store, lines, queues, .. } = &*self.pacer.shared;
        let clock = store.clock();
        let deadline = self.pacer.longest_wait.and_then(|wait| clock.now().checked_add(ticks(wait)));
        let line = || self.budgets.iter().map(|budget| budget.id.clone()).collect::<Vec<_>>();
        let (now, mut rested_at) = (clock.now(), None);
        if self.local_hold(now, false)?.is_none()
            && !(lines.in_use() && lines.has_earlier(&line(), self.ticket))
            && let Ok(attempt) = self.ask_store(now, &mut rested_at).await
        {
            return Ok(attempt);
        }

        let line = line();
        let in_line = lines.join(&line, self.ticket, 0, self.pacer.max_waiters).ok_or(PaceError::QueueFull)?;
        within(clock, deadline, in_line.turn()).await.ok_or(PaceError::Deadline)?;
        let mut standing: Option<(usize, Place<'_, BudgetId>)> = None;
        rested_at = None;
        loop {
            let now = clock.now();
            let Hold(index, until) = match self.local_hold(now, standing.is_some())? {
                Some(hold) => hold,
                None => match self.ask_store(now, &mut rested_at).await {
                    Ok(attempt) => return Ok(attempt),
                    Err(hold) => hold,
                },
            };
            if until > now && deadline.is_some_and(|deadline| until > deadline) {
                return Err(PaceError::Deadline);
            }
            standing.take_if(|(standing_at, _)| *standing_at != index);
            let (_, place) = match &standing {
                Some(standing) => standing,
                None => {
                    let place = queues.join(&self.budgets[index].id, self.ticket, 0, usize::MAX);
                    &*standing.insert((index, place.ok_or(PaceError::QueueFull)?))
                }
            };
            if until > now && !queues.has_earlier(&self.budgets[index].id, self.ticket) {
                sleep_until(clock, until).or(place.nudged()).await;
            }
            within(clock, deadline, place.turn()).await.ok_or(PaceError::Deadline)?;
        }
    }

    /// What holds the call back in this process: earlier calls, or what responses have said.
    fn local_hold(&self, now: u64, is_queued: bool) -> Result<Option<Hold>, PaceError> {
        let Common { queues, outlooks, .. } = &*self.pacer.shared;
        let mut longest: Option<Hold> = None;
        for (index, budget) in self.budgets.iter().enumerate() {
            let until = match outlooks.get(&budget.id, now) {
                Some(outlook) if outlook.is_stopped() => return Err(PaceError::Stopped),
                // Even when it is due, only the head of a queue may take the one slot.
                Some(outlook) if outlook.next > now || !is_queued => outlook.next.clamp(now, outlook.until),
                _ if queues.has_earlier(&budget.id, self.ticket) => now,
                _ => continue,
            };
            longest = longest.filter(|Hold(_, longest)| *longest >= until).or(Some(Hold(index, until)));
        }
        Ok(longest)
    }

    /// A cost with an excess goes only when its budget has been at rest for the margin, which `rested_at` tracks.
    async fn ask_store(&self, now: u64, rested_at: &mut Option<u64>) -> Result<Attempt, Hold> {
        let Common { store, queues, outlooks, .. } = &*self.pacer.shared;
        let oversized = self.budgets.iter().position(|budget| budget.excess() > 0);
        let resting = oversized.filter(|_| rested_at.is_none_or(|since| now < since + self.pacer.margin));
        let mode = if resting.is_some() { Mode::Peek } else { Mode::AllOrNothing };
        let (verdicts, origin) = self.decide(mode, |budget| budget.cost - budget.excess()).await;

        let refusals = verdicts.iter().enumerate().filter(|(_, verdict)| !verdict.outcome.is_allowed());
        if let Some((index, verdict)) = refusals.max_by_key(|(_, verdict)| verdict.wait) {
            *rested_at = None;
            if verdict.wait > self.budgets[index].even_gap() {
                self.notice_pauses(now).await;
            }
            return Err(Hold(index, now.saturating_add(verdict.wait)));
        }
        if let Some(index) = resting {
            return Err(Hold(index, *rested_at.get_or_insert(now) + self.pacer.margin));
        }
        for budget in &self.budgets {
            if budget.excess() > 0 {
                // It was counted as `paced.burst()`, and the server may see it as late as a margin from now.
                let debt = budget.excess().saturating_add(margin::refill(budget.paced, self.pacer.margin));
                _ = store.amend(&self.charge(budget, debt), Amendment::Debt).await;
            }
            if outlooks.in_use() {
                outlooks.change(&budget.id, now, |outlook| outlook.map(|old| Outlook { next: now + old.gap, ..old }));
            }
        }
        Ok(Attempt { left_at: queues.ticket(), verdicts, origin })
    }

    /// Another replica may have paused a budget, which then does not pass even a cost of 0.
    async fn notice_pauses(&self, now: u64) {
        let Common { queues, outlooks, .. } = &*self.pacer.shared;
        for (budget, verdict) in self.budgets.iter().zip(self.decide(Mode::Peek, |_| 0).await.0) {
            if !verdict.outcome.is_allowed() {
                let end = now + verdict.wait.min(HORIZON);
                outlooks.change(&budget.id, now, |_| Some(budget.after_pause(end, queues.ticket())));
            }
        }
    }

    pub(super) async fn decide(&self, mode: Mode, cost: impl Fn(&Budget) -> u64) -> (PerBudget<Verdict>, Origin) {
        let charges: PerBudget<_> = self.budgets.iter().map(|budget| self.charge(budget, cost(budget))).collect();
        let mut verdicts = smallvec![Verdict::default(); charges.len()];
        let origin = self.pacer.shared.store.decide(&charges, mode, |_| FailureMode::Local, &mut verdicts).await;
        (verdicts, origin)
    }

    pub(super) fn charge<'a>(&'a self, budget: &'a Budget, cost: u64) -> Charge<'a> {
        Charge::new(&self.pacer.shared.names[budget.id.0], budget.id.1.as_key(), budget.paced, cost)
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resent", &self.resent).finish_non_exhaustive()
    }
}
