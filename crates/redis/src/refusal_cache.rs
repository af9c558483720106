//! Answers a repeat of a refused request without asking Redis.
//!
//! Other replicas can only use more of a budget, short of a refund or a reset, so a refusal holds until its wait is
//! over. An entry lasts while none of its figures changes except by counting down, and a second at most.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::AcqRel, Ordering::Acquire, Ordering::Relaxed};

use ahash::RandomState;
use catraca_core::{Charge, Mode, NEVER, Outcome, SECOND, Verdict};
use parking_lot::Mutex;
use smallvec::SmallVec;

const SLOTS: usize = 4096;
const STRIPES: usize = 16_384;
/// Longer requests are not kept, which bounds the memory.
const MAX_CHARGES: usize = 32;

pub(crate) struct RefusalCache {
    hashers: [RandomState; 2],
    /// A request has one place, and takes it from whoever was there.
    slots: Box<[Mutex<Option<Box<Entry>>>]>,
    /// The latest end of any entry. While nothing is refused, it spares each request a lock on a cold cache line.
    ends_at: AtomicU64,
    /// Counts this process's writes to the counters that hash to each stripe.
    writes: Box<[AtomicU32]>,
}

struct Entry {
    fingerprint: u128,
    writes: u32,
    /// The time that the waits count down from.
    answered_at: u64,
    ends_at: u64,
    verdicts: Box<[Verdict]>,
}

/// A request's place in the cache, taken before it is sent. Unless it is known to have written nothing, dropping it
/// voids the entries on its counters: also when it failed or was cancelled, since it may have run all the same.
pub(crate) struct Visit<'a> {
    cache: &'a RefusalCache,
    fingerprint: u128,
    /// Those that it may write to.
    stripes: SmallVec<[u16; 8]>,
    writes: u32,
}

impl RefusalCache {
    pub(crate) fn new() -> Self {
        Self {
            hashers: std::array::from_fn(|_| {
                let [a, b, c, d] = std::array::from_fn(|word| std::hash::RandomState::new().hash_one(word));
                RandomState::with_seeds(a, b, c, d)
            }),
            slots: (0..SLOTS).map(|_| Mutex::default()).collect(),
            ends_at: AtomicU64::new(0),
            writes: (0..STRIPES).map(|_| AtomicU32::default()).collect(),
        }
    }

    /// Starts a decision, or with no mode an amendment or a booking.
    pub(crate) fn visit(&self, charges: &[Charge<'_>], mode: Option<Mode>) -> Visit<'_> {
        let mut visit = Visit { cache: self, fingerprint: 0, stripes: SmallVec::new(), writes: 0 };
        let mut hashers = self.hashers.each_ref().map(RandomState::build_hasher);
        for Charge { name, key, quota, cost, shadow, ban } in charges {
            let counter = (name.digest(), quota.algorithm(), quota.period_ticks(), key);
            let digests = self.hashers.each_ref().map(|hasher| hasher.hash_one(counter));
            for (hasher, digest) in hashers.iter_mut().zip(digests) {
                (digest, quota.count(), quota.burst(), cost, shadow, ban, mode).hash(hasher);
            }
            let stripe = digests[0] as usize % STRIPES;
            visit.stripes.push(stripe as u16);
            visit.writes = visit.writes.wrapping_add(self.writes[stripe].load(Acquire));
        }
        visit.fingerprint = u128::from(hashers[0].finish()) << 64 | u128::from(hashers[1].finish());
        visit
    }

    pub(crate) fn clear(&self) {
        self.writes.iter().for_each(|writes| _ = writes.fetch_add(1, AcqRel));
    }
}

impl Visit<'_> {
    /// Writes the verdicts, if the same request was refused and that still holds at `now`.
    pub(crate) fn recall(&mut self, now: u64, verdicts: &mut [Verdict]) -> bool {
        if now >= self.cache.ends_at.load(Relaxed) {
            return false;
        }
        let slot = self.slot().lock();
        let Some(entry) = slot.as_deref().filter(|entry| {
            (entry.fingerprint, entry.writes) == (self.fingerprint, self.writes)
                && (entry.answered_at..entry.ends_at).contains(&now)
        }) else {
            return false;
        };
        let count_down = |span: u64| if span == NEVER { span } else { span.saturating_sub(now - entry.answered_at) };
        for (verdict, kept) in verdicts.iter_mut().zip(&entry.verdicts) {
            *verdict = Verdict { wait: count_down(kept.wait), reset: count_down(kept.reset), ..*kept };
        }
        drop(slot);
        self.stripes.clear();
        true
    }

    /// Ends a decision that Redis made between the two times of `span`, on this process's clock. The entry ends
    /// by the first and counts down from the second, so it neither refuses too long nor names too short a wait.
    pub(crate) fn record(mut self, verdicts: &[Verdict], span: impl FnOnce() -> [u64; 2], next_opening: u64) {
        let mut wrote = verdicts.iter().map(|verdict| verdict.charged || verdict.struck);
        self.stripes.retain(|_| wrote.next().unwrap_or(true));
        let is_refused = verdicts.iter().any(|verdict| !verdict.outcome.is_allowed());
        let is_degraded = verdicts.iter().any(|verdict| verdict.outcome == Outcome::Full);
        if is_refused && !is_degraded && self.stripes.is_empty() && verdicts.len() <= MAX_CHARGES {
            let [asked_at, answered_at] = span();
            let changes = verdicts.iter().flat_map(|verdict| [verdict.wait, verdict.reset]).filter(|span| *span > 0);
            let ends_at = asked_at + changes.fold(next_opening.min(SECOND), u64::min);
            let (fingerprint, writes) = (self.fingerprint, self.writes);
            self.cache.ends_at.fetch_max(ends_at, Relaxed);
            *self.slot().lock() =
                Some(Box::new(Entry { fingerprint, writes, answered_at, ends_at, verdicts: verdicts.into() }));
        }
    }

    fn slot(&self) -> &Mutex<Option<Box<Entry>>> {
        &self.cache.slots[self.fingerprint as usize % SLOTS]
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.stripes.iter().for_each(|stripe| _ = self.cache.writes[usize::from(*stripe)].fetch_add(1, AcqRel));
    }
}
