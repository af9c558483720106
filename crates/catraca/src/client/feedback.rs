//! What a response changes: a refusal pauses its budget, and a low allowance slows it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use catraca_core::{Amendment, Mode, SECOND, ticks};
use catraca_policy::{RetryProfile, Rule};
use smallvec::SmallVec;

use super::call::{Attempt, Budget};
use super::outlook::Outlook;
use super::pacer::Common;
use super::{Allowance, Call, Reply};

/// Calls slow down once no more than this fraction of a limit is left.
const LOW: u64 = 4;
/// The limit to assume when neither the response nor the policy gives one.
const UNKNOWN_LIMIT: u64 = 40;

/// What to do with a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Next {
    /// Give it to the caller. It may be a refusal that is not to be retried.
    Deliver,
    /// Await [`Call::ready`] again, and send the identical request.
    Resend,
}

/// Indexes into a call's budgets.
type Indexes = SmallVec<[usize; 4]>;

impl Call<'_> {
    /// Takes in the response to the latest attempt. It never waits out a pause: [`ready`](Self::ready) does.
    pub async fn report(&mut self, reply: &Reply<'_>) -> Next {
        let now = self.pacer.shared.store.clock().now();
        let (allowances, attempt) = (reply.allowances(system_time(now)), self.attempt.take());
        if self.pacer.is_refusal(reply) {
            return self.back_off(reply, &allowances, now).await;
        }
        if let Some(attempt) = &attempt {
            self.refund_uncounted(reply.status, attempt).await;
            if !allowances.is_empty() {
                self.heed(reply, &allowances, attempt, now).await;
            }
        }
        Next::Deliver
    }

    async fn back_off(&mut self, reply: &Reply<'_>, allowances: &[Allowance<'_>], now: u64) -> Next {
        let Common { store, queues, outlooks, .. } = &*self.pacer.shared;
        let exhausted = allowances.iter().filter(|allowance| allowance.remaining == 0);
        let named = exhausted.clone().flat_map(|allowance| self.named(allowance)).collect();
        // When nothing says which budget refused, it could be any.
        let refused = first_of([self.in_scope(reply), named]).unwrap_or_else(|| (0..self.budgets.len()).collect());
        let profile = self.profile(refused.iter().copied());
        if profile.is_exception(reply) {
            return Next::Deliver;
        }
        let asked = reply.retry_after(system_time(now)).or_else(|| exhausted.filter_map(|each| each.reset).max());
        let step = profile.step(self.resent, asked);
        let pause = ticks(step.wait) + fastrand::u64(0..=ticks(step.jitter));
        for budget in refused.iter().map(|&index| &self.budgets[index]) {
            let as_of = queues.ticket();
            outlooks.change(&budget.id, now, |_| {
                Some(if step.stops { Outlook::stopped(as_of) } else { budget.after_pause(now + pause, as_of) })
            });
            // If the store fails, the outlook still holds this process back.
            _ = store.amend(&self.charge(budget, 0), Amendment::Pause(pause)).await;
            queues.nudge(&budget.id);
        }
        self.resent = self.resent.saturating_add(1);
        if step.resends { Next::Resend } else { Next::Deliver }
    }

    /// Spreads what is left of a budget over the time until there is more, if somebody else is spending it too.
    async fn heed(&self, reply: &Reply<'_>, allowances: &[Allowance<'_>], attempt: &Attempt, now: u64) {
        let Common { queues, outlooks, .. } = &*self.pacer.shared;
        let mut gaps: SmallVec<[Option<Option<u64>>; 4]> = SmallVec::from_elem(None, self.budgets.len());
        for allowance in allowances {
            let index = self.described(reply, allowance, attempt);
            let gap = self.gap(index, allowance, attempt).await;
            gaps[index] = gaps[index].max(Some(gap));
        }
        for (budget, gap) in self.budgets.iter().zip(gaps) {
            let Some(gap) = gap.filter(|gap| gap.is_some() || outlooks.in_use()) else { continue };
            // It outlasts its first gap, so that one call finds out what is left before all the others go.
            let new =
                gap.map(|gap| Outlook { next: now + gap, gap, until: now + 2 * gap + SECOND, as_of: attempt.left_at });
            outlooks.change(&budget.id, now, |old| old.filter(|old| old.as_of > attempt.left_at).or(new));
            queues.nudge(&budget.id);
        }
    }

    /// The ticks to leave between calls, or `None` if our own pacing is enough.
    async fn gap(&self, index: usize, allowance: &Allowance<'_>, attempt: &Attempt) -> Option<u64> {
        let (budget, remaining) = (&self.budgets[index], allowance.remaining);
        let rule = self.rule(budget);
        let limit = allowance.limit.unwrap_or(rule.map_or(UNKNOWN_LIMIT, |_| budget.stated.burst()));
        if remaining > limit / LOW {
            return None;
        }
        // Later calls of ours may have reached the server first, so ask what we have left now, too.
        if rule.is_some()
            && (remaining >= attempt.verdicts[index].remaining
                || remaining >= self.decide(Mode::Peek, |_| 0).await.0[index].remaining)
        {
            return None;
        }
        let reset = allowance.reset.unwrap_or(budget.stated.period()).min(self.profile([index]).max_wait());
        Some((ticks(reset) / (remaining / budget.cost.max(1) + 1)).max(budget.even_gap()))
    }

    /// The server gives back the charge of a response that its rule does not count, so we do too.
    async fn refund_uncounted(&self, status: u16, attempt: &Attempt) {
        let Common { store, queues, .. } = &*self.pacer.shared;
        for (budget, verdict) in self.budgets.iter().zip(&attempt.verdicts) {
            if self.rule(budget).is_some_and(|rule| !rule.counts_status(status)) {
                _ = store.refund(&self.charge(budget, budget.cost), verdict.stamp, attempt.origin).await;
                queues.nudge(&budget.id);
            }
        }
    }

    /// The budget that an allowance speaks of: by its name, by the response's scope, or else our tightest.
    fn described(&self, reply: &Reply<'_>, allowance: &Allowance<'_>, attempt: &Attempt) -> usize {
        let candidates = first_of([self.named(allowance), self.in_scope(reply)]);
        let candidates = candidates.unwrap_or_else(|| (0..self.budgets.len()).collect());
        candidates.into_iter().min_by_key(|&index| attempt.verdicts[index].remaining).unwrap_or(0)
    }

    fn named(&self, allowance: &Allowance<'_>) -> Indexes {
        self.whose_rule(|rule| allowance.name == Some(rule.name()))
    }

    fn in_scope(&self, reply: &Reply<'_>) -> Indexes {
        self.whose_rule(|rule| {
            let profile = rule.retry().unwrap_or(self.pacer.shared.policy.retry());
            rule.label("scope")
                .is_some_and(|own| profile.scope(reply).is_some_and(|scope| scope.eq_ignore_ascii_case(own.as_bytes())))
        })
    }

    fn whose_rule(&self, holds: impl Fn(&Rule) -> bool) -> Indexes {
        (0..self.budgets.len()).filter(|&index| self.rule(&self.budgets[index]).is_some_and(&holds)).collect()
    }

    /// The first profile that one of these budgets' rules has, or else the policy's.
    fn profile(&self, indexes: impl IntoIterator<Item = usize>) -> &RetryProfile {
        let own = indexes.into_iter().find_map(|index| self.rule(&self.budgets[index])?.retry());
        own.unwrap_or(self.pacer.shared.policy.retry())
    }

    fn rule(&self, budget: &Budget) -> Option<&Rule> {
        self.pacer.shared.policy.rules().get(budget.id.0)
    }
}

fn first_of(choices: [Indexes; 2]) -> Option<Indexes> {
    choices.into_iter().find(|indexes| !indexes.is_empty())
}

fn system_time(now: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(now)
}
