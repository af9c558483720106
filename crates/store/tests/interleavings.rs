//! The in-process stores under shuttle, which chooses the thread that runs at each atomic operation and lock.
//!
//! The stores' own source is compiled here, against shuttle's primitives.
#![allow(
    dead_code,
    unused_imports,
    unreachable_pub,
    missing_debug_implementations,
    reason = "the included source serves a library"
)]

#[path = "../src"]
mod source {
    pub mod answer;
    pub mod budget;
    pub mod config;
    pub mod fingerprint;
    pub mod lane;
    pub mod locks;
    pub mod memory;
    pub mod meter;
    pub mod packed;
    pub mod raw;
    pub mod sharded;
    pub mod step;
    pub mod store;
    pub mod sweep;
    pub mod victims;
}

mod sync {
    pub(crate) use shuttle::sync::MutexGuard;
    pub(crate) use shuttle::sync::atomic::{AtomicU32, AtomicU64, fence};
    pub(crate) use shuttle::thread::yield_now;

    /// Readers outlive a run, which shuttle's atomics cannot. loom checks them.
    pub(crate) type ReaderWord = std::sync::atomic::AtomicU64;

    pub(crate) fn spin_loop() {}

    pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(shuttle::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use catraca_core::{Algorithm, Amendment, Charge, KeyBuf, Mode, Name, Quota, SECOND, Verdict};
use catraca_store::{Clock, ManualClock};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use source::store::{LocalStore, Stats, Unavailable};
use source::{answer::Answer, config::StoreConfig, lane::Lane, *};

const SCHEDULES: usize = 60;
static NAME: LazyLock<Name> = LazyLock::new(|| Name::limiter("test"));

#[derive(Clone)]
struct World {
    store: Arc<dyn LocalStore>,
    clock: ManualClock,
    algorithm: Algorithm,
}

impl World {
    fn quota(&self, limit: &str) -> Quota {
        Quota::parse(self.algorithm, limit).unwrap()
    }

    /// One step over `keys`. The verdict is the first key's.
    fn decide(&self, keys: &[u32], limit: &str, cost: u64) -> Verdict {
        let keys: Vec<_> = keys.iter().map(KeyBuf::of).collect();
        let charges: Vec<_> =
            keys.iter().map(|key| Charge::new(&NAME, key.as_key(), self.quota(limit), cost)).collect();
        let mut verdicts = vec![Verdict::default(); keys.len()];
        self.store.decide_now(&charges, Mode::AllOrNothing, &mut verdicts);
        verdicts[0]
    }

    fn admits(&self, keys: &[u32], limit: &str) -> u64 {
        self.decide(keys, limit, 1).charged.into()
    }

    fn remaining(&self, key: u32, limit: &str) -> u64 {
        self.decide(&[key], limit, 0).remaining
    }

    /// Runs each on a thread of its own, and returns what they return.
    fn race<const N: usize>(&self, threads: [fn(&World) -> u64; N]) -> [u64; N] {
        let spawn = |work: fn(&World) -> u64| {
            let world = self.clone();
            shuttle::thread::spawn(move || work(&world))
        };
        threads.map(spawn).map(|thread| thread.join().unwrap())
    }
}

/// Explores `scenario` on both stores and all algorithms, with random schedules and with few, well-placed switches.
fn explore(shards: usize, cap: usize, scenario: fn(&World)) {
    for algorithm in [Algorithm::FixedWindow, Algorithm::Gcra, Algorithm::SlidingLog] {
        for plain in [false, true] {
            let run = move || {
                let clock = ManualClock::new();
                let config = StoreConfig::new().clock(&clock).memory_cap(cap);
                let store: Arc<dyn LocalStore> = match plain {
                    true => Arc::new(memory::MemoryStore::with_stripes(shards, config)),
                    false => Arc::new(sharded::ShardedStore::with_shards(shards, config)),
                };
                scenario(&World { store, clock, algorithm });
            };
            let mut config = shuttle::Config::new();
            (config.stack_size, config.silence_warnings) = (1 << 20, true);
            shuttle::Runner::new(RandomScheduler::new_from_seed(1, SCHEDULES), config.clone()).run(run);
            shuttle::Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), config).run(run);
        }
    }
}

#[test]
fn several_keys_are_charged_together_or_not_at_all() {
    explore(2, 1 << 20, |world| {
        world.admits(&[1], "4/h");
        let [both, reversed, one, twice] = world.race([
            |world| world.admits(&[1, 2], "4/h") + world.admits(&[1, 2], "4/h"),
            |world| world.admits(&[2, 1], "4/h"),
            |world| world.admits(&[1], "4/h"),
            |world| world.admits(&[2, 2], "4/h"),
        ]);
        assert_eq!(both + reversed + one, 3 - world.remaining(1, "4/h"));
        assert_eq!(both + reversed + 2 * twice, 4 - world.remaining(2, "4/h"));
    });
}

#[test]
fn a_table_that_grows_loses_and_doubles_nothing() {
    explore(1, 1 << 20, |world| {
        world.admits(&[1, 2], "5/h");
        let [single, pair, new, same_new] = world.race([
            |world| (0..3).map(|_| world.admits(&[1], "5/h")).sum(),
            |world| (0..2).map(|_| world.admits(&[1, 2], "5/h")).sum(),
            |world| (10..16).map(|key| world.admits(&[key], "1/h")).sum(),
            |world| (10..16).map(|key| world.admits(&[key], "1/h")).sum(),
        ]);
        assert_eq!((single + pair, new + same_new, world.store.stats().keys), (4, 6, 8));
        assert_eq!(world.remaining(2, "5/h"), 4 - pair);
    });
}

#[test]
fn nothing_is_evicted_while_the_table_can_grow() {
    explore(1, 1 << 20, |world| {
        let admitted = world.race([
            |world| world.admits(&[1], "9/h"),
            |world| world.admits(&[2], "9/h"),
            |world| world.admits(&[3, 4], "9/h"),
            |world| (10..13).map(|key| world.admits(&[key], "9/h")).sum(),
        ]);
        assert_eq!((admitted, world.store.stats().keys, world.store.stats().evictions), ([1, 1, 1, 3], 7, 0));
    });
}

#[test]
fn eviction_never_takes_a_key_that_has_just_been_exhausted() {
    // A few buckets of shuttle's atomics, which are many times the size of real ones.
    const CAP: usize = 5120;
    explore(1, CAP, |world| {
        world.decide(&[1], "10/h", 1);
        // Heavier than key 1, until the store is full.
        (100..).find(|key| world.decide(&[*key], "10/h", 5).charged && world.store.stats().evictions > 0);
        world.decide(&[2], "10/h", 1);
        let [exhausted, newcomers] = world.race([
            |world| u64::from(world.decide(&[2], "10/h", 9).remaining == 0),
            |world| (10..13).map(|key| u64::from(world.decide(&[key, key + 10], "10/h", 5).charged)).sum(),
        ]);
        assert_eq!(newcomers, 3);
        assert!(exhausted == 0 || world.remaining(2, "10/h") == 0);
        assert!(world.store.stats().bytes <= CAP);
    });
}

#[test]
fn a_thread_that_stalls_past_a_sweep_earns_nothing() {
    explore(1, 1 << 20, |world| {
        let start = world.clock.now();
        (1..8).for_each(|key| _ = world.admits(&[key], if key == 7 { "3/h" } else { "1/s" }));
        let [stalled_at, _, live] = world.race([
            |world| world.decide(&[1], "1/s", 1).stamp.at,
            |world| {
                world.clock.advance(Duration::from_secs(2));
                world.admits(&[9], "1/s")
            },
            |world| (0..3).map(|_| world.admits(&[7], "3/h")).sum(),
        ]);
        assert!(stalled_at == 0 || stalled_at >= start + SECOND, "a second request in the first second");
        assert_eq!(live, 2);
    });
}

#[test]
fn a_reload_that_changes_the_limit_loses_no_charge() {
    explore(1, 1 << 20, |world| {
        world.admits(&[1], "9/h");
        let admitted = world.race([
            |world| world.admits(&[1], "9/h") + world.admits(&[1], "9/h"),
            |world| world.admits(&[1], "20/h") + world.admits(&[1, 2], "3/h"),
            |world| {
                let (key, verdict) = (KeyBuf::of(1_u32), world.decide(&[1], "9/h", 1));
                let charge = Charge::new(&NAME, key.as_key(), world.quota("9/h"), 1);
                world.store.amend_now(&charge, Amendment::Refund(verdict.stamp)).unwrap();
                0
            },
        ]);
        assert_eq!(world.remaining(1, "20/h"), 19 - admitted.iter().sum::<u64>());
    });
}
