use alloc::{boxed::Box, collections::VecDeque};
use core::ops::Range;

use crate::time::MAX_DEBT;
use crate::{Quota, Usage};

/// The low 48 bits of a hit's time. Every hit is within one period (45 bits) of the last, which supplies the rest.
type ShortTime = [u8; 6];

/// The usage of a sliding log: one entry per hit, whatever its cost. Every question is a binary search at most.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// The time of the last charge.
    at: u64,
    /// The time of the first of `times`, so that most decisions read nothing of that list.
    oldest: u64,
    /// Oldest first.
    times: VecDeque<ShortTime>,
    /// Absent until a hit costs more than 1.
    costs: Option<Box<Costs>>,
}

/// Running totals of cost, which wrap: only their differences are used.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Costs {
    before_hit: VecDeque<u64>,
    total: u64,
}

impl Log {
    const FIRST_CAPACITY: usize = 4;

    /// Bytes held on the heap.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let costs = self.costs.as_ref().map_or(0, |costs| size_of::<Costs>() + 8 * costs.before_hit.capacity());
        self.times.capacity() * size_of::<ShortTime>() + costs
    }

    /// The most that [`heap_bytes`](Self::heap_bytes) grows by if `cost` is charged at `now`.
    #[inline]
    pub fn growth(&self, quota: &Quota, now: u64, cost: u64) -> usize {
        let grows = self.times.len() == self.times.capacity() && self.first_live(quota, now) == 0;
        let added = if grows { self.times.capacity().max(Self::FIRST_CAPACITY) } else { 0 };
        let costs = match self.costs {
            Some(_) => 8 * added,
            None if cost > 1 => size_of::<Costs>() + 8 * (self.times.capacity() + added),
            None => 0,
        };
        added * size_of::<ShortTime>() + costs
    }

    #[inline(always)]
    fn time_of(&self, [a, b, c, d, e, f]: ShortTime) -> u64 {
        let age = self.at.wrapping_sub(u64::from_le_bytes([a, b, c, d, e, f, 0, 0])) & ((1 << 48) - 1);
        self.at - age
    }

    /// The index of the oldest hit that still counts.
    #[inline(always)]
    fn first_live(&self, quota: &Quota, now: u64) -> usize {
        if self.oldest + quota.period_ticks() > now { 0 } else { self.expired_by(now - quota.period_ticks()) }
    }

    /// How many hits came no later than `time`. It gallops, since that is usually a hit or two.
    fn expired_by(&self, time: u64) -> usize {
        let expired = |hit: &ShortTime| self.time_of(*hit) <= time;
        let mut bound = 1;
        while self.times.get(bound).is_some_and(expired) {
            bound *= 2;
        }
        first_failing(bound / 2..bound.min(self.times.len()), |index| expired(&self.times[index]))
    }

    /// The cost of the hits from `index` on.
    #[inline(always)]
    fn cost_from(&self, index: usize) -> u64 {
        match &self.costs {
            None => (self.times.len() - index) as u64,
            Some(costs) => costs.before_hit.get(index).map_or(0, |before| costs.total.wrapping_sub(*before)),
        }
    }

    #[inline(always)]
    fn used(&self, quota: &Quota, now: u64) -> u64 {
        self.cost_from(self.first_live(quota, now))
    }

    fn remove(&mut self, hits: Range<usize>) {
        if let Some(costs) = &mut self.costs {
            costs.before_hit.drain(hits.clone());
        }
        if hits == (0..1) {
            self.times.pop_front();
        } else {
            self.times.drain(hits);
        }
        self.oldest = self.times.front().map_or(0, |oldest| self.time_of(*oldest));
        // A burst long past must not hold its memory while the key stays alive.
        if self.times.capacity() > 1024 && self.times.len() < self.times.capacity() / 8 {
            self.times.shrink_to(self.times.len() * 2);
            if let Some(costs) = &mut self.costs {
                costs.before_hit.shrink_to(self.times.capacity());
            }
        }
    }

    fn push_cost(&mut self, cost: u64) {
        let (hits, capacity) = (self.times.len(), self.times.capacity());
        let costs = self.costs.get_or_insert_with(|| {
            let mut before_hit = VecDeque::with_capacity(capacity);
            before_hit.extend(0..hits as u64);
            Box::new(Costs { before_hit, total: hits as u64 })
        });
        costs.before_hit.reserve_exact(capacity - hits);
        costs.before_hit.push_back(costs.total);
        costs.total = costs.total.wrapping_add(cost);
    }
}

impl Usage for Log {
    #[inline(always)]
    fn fits(&self, quota: &Quota, now: u64, cost: u64) -> bool {
        self.cost_from(0) + cost <= quota.count() || self.used(quota, now) + cost <= quota.count()
    }

    #[inline(always)]
    fn fits_at(&self, quota: &Quota, _now: u64, cost: u64) -> u64 {
        let may_stay = quota.count() - cost;
        let last_to_leave = match self.costs {
            None => self.times.len() - 1 - may_stay as usize,
            Some(_) => first_failing(0..self.times.len(), |index| self.cost_from(index + 1) > may_stay),
        };
        quota.period_ticks() + if last_to_leave == 0 { self.oldest } else { self.time_of(self.times[last_to_leave]) }
    }

    #[inline(always)]
    fn remaining(&self, quota: &Quota, now: u64) -> u64 {
        quota.count().saturating_sub(self.used(quota, now))
    }

    #[inline(always)]
    fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> u64 {
        let expired = self.first_live(quota, now);
        if expired > 0 {
            self.remove(0..expired);
        }
        self.at = self.at.max(now);
        let cost = cost.min(MAX_DEBT - self.cost_from(0));
        if cost == 0 {
            return self.at;
        }
        if self.times.len() == self.times.capacity() {
            self.times.reserve_exact(self.times.len().max(Self::FIRST_CAPACITY));
        }
        if cost > 1 || self.costs.is_some() {
            self.push_cost(cost);
        }
        if self.times.is_empty() {
            self.oldest = self.at;
        }
        let [a, b, c, d, e, f, ..] = self.at.to_le_bytes();
        self.times.push_back([a, b, c, d, e, f]);
        self.at
    }

    fn refund(&mut self, quota: &Quota, now: u64, cost: u64, spent_at: u64) {
        if spent_at.saturating_add(quota.period_ticks()) <= now {
            return;
        }
        // Hits of one tick leave together, so it does not matter which of them gives the cost back.
        let start = self.times.partition_point(|hit| self.time_of(*hit) < spent_at);
        let end = self.times.partition_point(|hit| self.time_of(*hit) <= spent_at);
        let later = self.cost_from(end);
        let returned = cost.min(self.cost_from(start) - later);
        let emptied = first_failing(start..end, |index| self.cost_from(index) - later > returned);
        if let Some(costs) = &mut self.costs {
            for total in costs.before_hit.range_mut(end..).chain([&mut costs.total]) {
                *total = total.wrapping_sub(returned);
            }
        }
        self.remove(emptied..end);
    }

    #[inline]
    fn rests_at(&self, quota: &Quota) -> u64 {
        self.times.back().map_or(self.at, |newest| self.at.max(self.time_of(*newest) + quota.period_ticks()))
    }
}

/// The first index for which `holds` is false, given that it is true only on a prefix; else the range's end.
fn first_failing(Range { mut start, mut end }: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while start < end {
        let middle = start.midpoint(end);
        if holds(middle) {
            start = middle + 1;
        } else {
            end = middle;
        }
    }
    start
}
