//! Real threads, more of them than cores.

use std::time::Duration;

use catraca_core::{Algorithm, Charge, Mode, Quota, Verdict};
use catraca_store::{LocalStore, ManualClock, StoreConfig};

use crate::{ALGORITHMS, NAME, check, on_both_stores};

on_both_stores!(
    opposite_orders_neither_deadlock_nor_miscount,
    growth_loses_no_charge,
    the_real_clock_never_lets_too_many_in
);

fn on_threads<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || work(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn opposite_orders_neither_deadlock_nor_miscount<S: LocalStore>(make: fn(StoreConfig) -> S) {
    // The small cap gives one shard.
    for (algorithm, cap) in ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, 1 << 20), (algorithm, 512 << 20)])
    {
        let store = make(StoreConfig::new().clock(ManualClock::new()).memory_cap(cap));
        let quota = Quota::parse(algorithm, "100000/h").unwrap();
        on_threads(|thread| {
            let charges = [["a", "b"], ["b", "a"], ["a", "a"], ["b", "b"]][thread % 4]
                .map(|key| Charge::new(&NAME, key.into(), quota, 1));
            for _ in 0..1000 {
                store.decide_now(&charges, Mode::AllOrNothing, &mut [Verdict::default(); 2]);
                check(&store, "a", quota, 1);
            }
        });
        assert_eq!(["a", "b"].map(|key| check(&store, key, quota, 0).remaining), [84_000, 92_000]);
    }
}

fn growth_loses_no_charge<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let store = make(StoreConfig::new().clock(ManualClock::new()).memory_cap(16 << 20));
    let quota = |key: usize| Quota::parse(ALGORITHMS[key % 3], "5/h").unwrap();
    let admitted = on_threads(|_| (0..10_000).filter(|key| check(&store, key, quota(*key), 1).charged).count());
    assert_eq!(admitted.iter().sum::<usize>(), 5 * 10_000);
}

/// A thread can read the time, be preempted, and commit after a later one. A frozen clock would hide that.
fn the_real_clock_never_lets_too_many_in<S: LocalStore>(make: fn(StoreConfig) -> S) {
    for algorithm in ALGORITHMS {
        let (store, quota) = (make(StoreConfig::new()), Quota::new(algorithm, 20, Duration::from_millis(1)).unwrap());
        let start = store.local_clock().now();
        let stamps = on_threads(|_| -> Vec<u64> {
            (0..10_000)
                .map(|_| check(&store, "key", quota, 1))
                .filter(|verdict| verdict.charged)
                .map(|verdict| verdict.stamp.at)
                .collect()
        });
        let (mut stamps, end) = (stamps.concat(), store.local_clock().now());
        stamps.sort_unstable();
        assert!(stamps.len() >= 20 && stamps[0] + 1000 > start && stamps[stamps.len() - 1] < end + 1000);
        let kept = match algorithm {
            Algorithm::FixedWindow => stamps.windows(21).all(|hits| hits[0] / 1000 < hits[20] / 1000),
            Algorithm::SlidingLog => stamps.windows(21).all(|hits| hits[20] - hits[0] >= 1000),
            Algorithm::Gcra => stamps.windows(61).all(|hits| hits[60] - hits[0] >= 41 * 50),
        };
        assert!(kept, "{algorithm}");
    }
}
