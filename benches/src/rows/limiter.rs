//! The rest of `Limiter`, small and large, with no peer.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use catraca::store::LocalStore;
use catraca::{Limiter, ManualClock, MemoryStore, Quota, ShardedStore, StoreConfig};
use futures_lite::future::block_on;

use super::keys::BenchKey;
use crate::{Cell, Operation, Row};

pub(super) fn rows() -> Vec<Row> {
    let mut cells = Vec::new();
    let mut add =
        |name: String, threads, set_up: Box<dyn Fn() -> Operation>| cells.push(Cell::alone(name, threads, set_up));
    for keys in [10_000, 100_000, 1_000_000, 10_000_000] {
        add(format!("check, {keys} integers"), 1, Box::new(move || uniform(ShardedStore::new(), keys)));
    }
    for keys in [10_000, 100_000, 1_000_000] {
        add(format!("MemoryStore, {keys} integers"), 1, Box::new(move || uniform(MemoryStore::new(), keys)));
    }
    for threads in [1, 2, 16] {
        add(format!("check, Zipf over 1000000 integers, {threads} thread"), threads, Box::new(zipf));
    }
    for bytes in [100, 1000, 10_000] {
        add(format!("check, keys of {bytes} bytes"), 1, Box::new(move || long_keys(bytes)));
    }
    for (cap, quota) in [(16, Quota::gcra("5/h")), (512, Quota::gcra("5/h")), (512, Quota::sliding_log("5/h"))] {
        let quota = quota.expect("a valid quota");
        add(
            format!("new {} keys at a cap of {cap} MiB", quota.algorithm()),
            1,
            Box::new(move || flood(quota, cap << 20)),
        );
    }
    for limits in [2, 4, 40] {
        add(format!("check_all, {limits} limits"), 1, Box::new(move || several(limits)));
    }
    add("peek".into(), 1, Box::new(|| on_warm_keys(|limiter, key| limiter.peek(key).remaining() > 0)));
    add("wait, with room".into(), 1, Box::new(|| on_warm_keys(|limiter, key| block_on(limiter.wait(key)).is_ok())));
    for runs in [4, 4000] {
        add(format!("schedule, {runs} runs"), 1, Box::new(move || schedule(runs)));
    }
    vec![Row { id: "limiter", work: "Limiter", peers: Vec::new(), cells }]
}

fn plenty() -> Quota {
    Quota::gcra("10/s").and_then(|quota| quota.with_burst(3_000_000_000)).expect("a valid quota")
}

/// A limiter whose keys, from 0 to `keys`, stay live.
fn warm<S: LocalStore>(store: S, keys: u64) -> Limiter<S> {
    let limiter = Limiter::with_local_store("bench", plenty(), store);
    assert!((0..keys).all(|key| limiter.check_n(key, 100_000).is_allowed()));
    assert_eq!(limiter.store().stats().evictions, 0);
    limiter
}

fn uniform(store: impl LocalStore, keys: u64) -> Operation {
    let limiter = warm(store, keys);
    Box::new(move |rng| assert!(black_box(limiter.check(rng.u64(..keys))).is_allowed()))
}

fn on_warm_keys(call: impl Fn(&Limiter, u64) -> bool + Send + Sync + 'static) -> Operation {
    let limiter = warm(ShardedStore::new(), 10_000);
    Box::new(move |rng| assert!(call(&limiter, rng.u64(..10_000))))
}

/// A key's chance is inversely proportional to its rank.
fn zipf() -> Operation {
    let limiter = warm(ShardedStore::new(), 1_000_000);
    Box::new(move |rng| assert!(black_box(limiter.check((rng.f64() * 1e6_f64.ln()).exp() as u64 - 1)).is_allowed()))
}

fn long_keys(bytes: usize) -> Operation {
    let limiter = Limiter::new(plenty());
    let keys: Vec<String> = (0..100).map(|index| format!("{:x<bytes$}", String::nth(index))).collect();
    Box::new(move |rng| assert!(black_box(limiter.check(&keys[rng.usize(..100)])).is_allowed()))
}

fn flood(quota: Quota, cap: usize) -> Operation {
    let limiter =
        Limiter::with_local_store("bench", quota, ShardedStore::with_config(StoreConfig::new().memory_cap(cap)));
    let (store, next) = (limiter.store().clone(), AtomicU64::new(0));
    let newcomer = move || assert!(limiter.check(next.fetch_add(1, Relaxed)).is_allowed());
    while store.stats().evictions < store.stats().keys as u64 / 8 + 1 {
        (0..10_000).for_each(|_| newcomer());
    }
    Box::new(move |_| newcomer())
}

fn several(count: usize) -> Operation {
    let limiter = warm(ShardedStore::new(), 10_000);
    let limits: Vec<(u64, Quota)> = (0..10_000).map(|key| (key, plenty())).collect();
    Box::new(move |rng| {
        assert!(black_box(limiter.check_all(&limits[rng.usize(..10_000 - count)..][..count], 1)).is_allowed())
    })
}

fn schedule(runs: u64) -> Operation {
    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(Quota::fixed_window("250/ms").expect("a valid quota"), &clock);
    Box::new(move |_| {
        assert_eq!(limiter.schedule("app", 250 * runs).expect("within the horizon").len() as u64, runs);
        clock.advance(Duration::from_millis(runs));
    })
}
