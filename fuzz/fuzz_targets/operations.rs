//! A list of operations gets the naive model's answers from both in-process stores.
#![no_main]

#[path = "../../crates/core/tests/algorithms/model.rs"]
mod model;

use std::time::{Duration, UNIX_EPOCH};

use catraca::store::LocalStore;
use catraca::{Algorithm, Decision, Limiter, ManualClock, MemoryStore, Quota, Receipt, ShardedStore, StoreConfig};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use model::Model;

const KEYS: usize = 3;
/// The model's time grows with the square of this.
const MAX_OPERATIONS: usize = 64;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = play(bytes, ShardedStore::with_config);
    _ = play(bytes, MemoryStore::with_config);
});

fn play<S: LocalStore>(bytes: &[u8], store: fn(StoreConfig) -> S) -> Result<()> {
    let mut input = Unstructured::new(bytes);
    let (quota, clock) = (quota(&mut input)?, ManualClock::new());
    let store = store(StoreConfig::new().clock(clock.clone()).memory_cap(1 << 20));
    let limiter = Limiter::with_local_store("fuzz", quota, store);
    let mut keys = [(); KEYS].map(|()| Key::new(quota));

    for _ in 0..MAX_OPERATIONS.min(input.len() / 4) {
        let [kind, id, small, share] = input.arbitrary::<[u8; 4]>()?.map(u64::from);
        let (id, now) = (id as usize % KEYS, clock.now());
        let cost = (quota.burst() / 128 * share.saturating_sub(120) + small % 8).max(1);
        let key = &mut keys[id];
        match kind % 8 {
            0 => clock.set(now + quota.period_ticks() * share / 128 + small % 3),
            1 => key.verify(&limiter.peek(id), now, 1),
            2 => {
                limiter.reset(id);
                *key = Key::new(quota);
            }
            3 if !key.receipts.is_empty() => {
                let (hit, receipt) = key.receipts.remove(small as usize % key.receipts.len());
                limiter.refund(id, receipt);
                key.model.hits[hit].1 = 0;
                key.is_exact &= quota.algorithm() != Algorithm::Gcra;
            }
            4 => {
                let Ok(run) = limiter.reserve(id, cost) else { continue };
                let (start, from) = (run.start.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64, key.opens(now));
                assert!(start >= from && key.model.admits(start, cost));
                assert!(!key.is_exact || start == from || !key.model.admits(start - 1, cost), "it could start sooner");
                key.model.hits.push((start, cost));
            }
            5 => {
                let ids = [id, (id + 1) % KEYS];
                let decisions = limiter.check_all(&ids.map(|id| (id, quota)), cost);
                let fits = ids.iter().all(|&id| keys[id].admits(now, cost));
                assert!(decisions.is_allowed() == fits || (fits && ids.iter().any(|&id| !keys[id].is_exact)));
                ids.into_iter().zip(decisions.into_receipts()).for_each(|(id, receipt)| keys[id].add(now, receipt));
            }
            _ => {
                let decision = limiter.check_n(id, cost);
                key.verify(&decision, now, cost);
                let left = decision.remaining();
                decision.into_receipt().into_iter().for_each(|receipt| key.add(now, receipt));
                assert!(!key.is_exact || key.opens(now) > now || left == key.model.remaining(now));
            }
        }
    }
    Ok(())
}

fn quota(input: &mut Unstructured<'_>) -> Result<Quota> {
    let algorithm = *input.choose(&[Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog])?;
    // Every order of magnitude is as likely as the next.
    let mut number = |most: u64| Ok((input.arbitrary::<u64>()? >> input.int_in_range(0..=63)?) % (most + 1));
    let (count, period) = (number(Quota::MAX_COUNT)?, 1000 + number(catraca_core::HORIZON - 1000)?);
    let quota = Quota::new(algorithm, count, Duration::from_micros(period)).unwrap();
    Ok(quota.with_burst(number(1 << 56)?).unwrap_or(quota))
}

struct Key {
    model: Model,
    /// Each with the index of its hit.
    receipts: Vec<(usize, Receipt)>,
    /// A GCRA refund may return less than the model does.
    is_exact: bool,
}

impl Key {
    fn new(quota: Quota) -> Self {
        Self { model: Model::new(quota), receipts: Vec::new(), is_exact: true }
    }

    /// Nothing is admitted before the last booking.
    fn opens(&self, now: u64) -> u64 {
        self.model.hits.last().map_or(now, |&(last, _)| last.max(now))
    }

    fn admits(&self, now: u64, cost: u64) -> bool {
        self.opens(now) == now && self.model.admits(now, cost)
    }

    fn add(&mut self, now: u64, receipt: Receipt) {
        self.model.hits.push((now, receipt.cost()));
        self.receipts.push((self.model.hits.len() - 1, receipt));
    }

    fn verify(&self, decision: &Decision, now: u64, cost: u64) {
        assert!(!decision.is_degraded());
        assert_eq!(decision.is_refused_for_good(), cost > self.model.quota.burst());
        let Some(wait) = decision.retry_after().map(|wait| wait.as_micros() as u64) else {
            return assert_eq!(decision.is_allowed(), self.admits(now, cost));
        };
        assert!(self.admits(now + wait, cost));
        if self.is_exact {
            assert!(self.opens(now) == now + wait || self.model.waits_exactly(now, cost, wait));
        }
    }
}
