//! Both in-process stores, through their public interface.

mod accounting;
mod manual_clock;
mod memory_bounds;
mod threads;

use std::sync::LazyLock;

use catraca_core::{Algorithm, Amendment, Charge, Key, Mode, Name, Quota, Verdict};
use catraca_store::{LocalStore, ManualClock, MemoryStore, Store, StoreConfig, conformance};

const ALGORITHMS: [Algorithm; 3] = [Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog];
static NAME: LazyLock<Name> = LazyLock::new(|| Name::limiter("test"));

/// Makes a test on each store from each `fn(fn(StoreConfig) -> S)`.
macro_rules! on_both_stores {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn sharded() {
                super::$test(catraca_store::ShardedStore::with_config);
            }

            #[test]
            fn memory() {
                super::$test(catraca_store::MemoryStore::with_config);
            }
        }
    )+};
}
use on_both_stores;

fn check(store: &impl LocalStore, key: impl Key, quota: Quota, cost: u64) -> Verdict {
    let mut verdicts = [Verdict::default()];
    key.with_key(|key| store.decide_now(&[Charge::new(&NAME, key, quota, cost)], Mode::AllOrNothing, &mut verdicts));
    verdicts[0]
}

on_both_stores!(
    conforms,
    thousands_of_quotas_keep_their_own_counts,
    keys_of_every_length_are_told_apart,
    a_retry_passes_at_its_wait_and_not_a_tick_sooner
);

fn conforms<S: LocalStore>(make: fn(StoreConfig) -> S) {
    futures_lite::future::block_on(conformance::run(|clock| make(StoreConfig::new().clock(clock))));
}

fn thousands_of_quotas_keep_their_own_counts<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let store = make(StoreConfig::new().clock(ManualClock::new()));
    for spent in 1..=3 {
        for count in 3..3000 {
            let quota = Quota::parse(ALGORITHMS[count as usize % 2], &format!("{count}/h")).unwrap();
            assert_eq!(check(&store, count, quota, 1).remaining, count - spent);
        }
    }
}

fn keys_of_every_length_are_told_apart<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let (store, quota) = (make(StoreConfig::new().clock(ManualClock::new())), Quota::gcra("1/h").unwrap());
    for allowed in [true, false] {
        for (len, marked) in (0..80).flat_map(|len| (0..=len).map(move |marked| (len, marked))) {
            let key: Vec<u8> = (0..len).map(|index| u8::from(index == marked)).collect();
            assert_eq!(check(&store, &key, quota, 1).charged, allowed, "{key:?}");
        }
    }
}

fn a_retry_passes_at_its_wait_and_not_a_tick_sooner<S: LocalStore>(make: fn(StoreConfig) -> S) {
    for (algorithm, count) in ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, 1), (algorithm, 3)]) {
        // Shorter than the pause between sweeps, which take another path.
        let (clock, quota) = (ManualClock::new(), Quota::parse(algorithm, &format!("{count}/3ms")).unwrap());
        let store = make(StoreConfig::new().clock(&clock));
        assert_eq!(store.as_local().unwrap().local_clock().now(), clock.now());
        for _ in 0..20 {
            let wait = (0..4).map(|_| check(&store, "key", quota, 1).wait).max().unwrap();
            clock.set(clock.now() + wait - 1);
            assert_eq!(check(&store, "key", quota, 1).wait, 1, "{algorithm}");
            clock.set(clock.now() + 1);
            assert!(check(&store, "key", quota, 1).charged, "{algorithm}");
        }
    }
}

#[test]
fn a_counter_is_judged_by_the_quota_of_its_last_write() {
    let store = MemoryStore::with_config(StoreConfig::new().clock(ManualClock::new()));
    let quota = |count| Quota::fixed_window("1/h").unwrap().with_count(count).unwrap();
    let amend =
        |count, amendment| store.amend_now(&Charge::new(&NAME, "key".into(), quota(count), 1), amendment).unwrap();
    let judged_by = || store.usage()[0].quota.count();
    let stamp = check(&store, "key", quota(9), 5).stamp;
    check(&store, "key", quota(2), 1);
    check(&store, "key", quota(20), 0);
    amend(30, Amendment::Refund(stamp));
    amend(0, Amendment::Debt);
    assert_eq!(judged_by(), 9);
    amend(40, Amendment::Debt);
    assert_eq!(judged_by(), 40);
    check(&store, "key", quota(50), 1);
    assert_eq!(judged_by(), 50);
}

#[test]
fn the_memory_store_lists_its_keys() {
    let clock = ManualClock::new();
    let store = MemoryStore::with_config(StoreConfig::new().clock(&clock));
    check(&store, "rested", Quota::gcra("5/ms").unwrap(), 1);
    check(&store, ("alice", 7), Quota::sliding_log("5/h").unwrap(), 2);
    clock.advance(std::time::Duration::from_millis(1));
    let usage: Vec<_> = store
        .usage()
        .iter()
        .map(|usage| format!("{} {} {} {}", usage.name, usage.key.as_key(), usage.quota, usage.remaining))
        .collect();
    assert_eq!(usage, [r#"limiter "test" ("alice", 7) 5/h 3"#]);
}
