//! What a store counts against its cap, beside what the allocator gives it.

use std::time::Duration;

use catraca_core::{Amendment, Charge, Key, Mode, Quota, SECOND, Verdict};
use catraca_store::{LocalStore, ManualClock, StoreConfig};

use crate::{ALGORITHMS, NAME, check, on_both_stores};

on_both_stores!(
    it_counts_what_it_holds_and_gives_it_back,
    a_flood_is_given_back_under_requests_of_any_number_of_limits,
    a_store_that_is_dropped_leaves_nothing
);

/// The bytes that `work` leaves allocated on this thread.
fn held_by(work: impl FnOnce()) -> i64 {
    allocation_counter::measure(work).bytes_current
}

fn it_counts_what_it_holds_and_gives_it_back<S: LocalStore>(make: fn(StoreConfig) -> S) {
    for (algorithm, pauses) in ALGORITHMS.into_iter().zip([false, true, false]) {
        let (clock, quota) = (ManualClock::new(), Quota::parse(algorithm, "50/min").unwrap());
        let store = make(StoreConfig::new().clock(&clock).memory_cap(4 << 20));
        let mut held = held_by(|| {
            for key in (0..3000).map(|number| (number, "x".repeat(100))) {
                assert!([1, 2, 1, 1, 1].into_iter().all(|cost| check(&store, &key, quota, cost).charged));
                if pauses {
                    let pause = Amendment::Pause(SECOND);
                    key.with_key(|key| store.amend_now(&Charge::new(&NAME, key, quota, 0), pause)).unwrap();
                }
            }
        });
        // An old table waits for other tests' threads too, so a slow one may need more calls.
        let mut call_until = |step, is_done: &dyn Fn(i64, i64) -> bool| {
            let done = (0..5000).any(|_| {
                std::thread::yield_now();
                clock.advance(step);
                held += held_by(|| _ = check(&store, "idle", quota, 0));
                is_done(held, store.stats().bytes as i64)
            });
            assert!(done, "{algorithm}: it holds {held} bytes and counts {:?}", store.stats());
        };
        call_until(Duration::from_micros(100), &|held, counted| (held * 9 / 10..held * 5 / 3).contains(&counted));
        call_until(Duration::from_secs(1), &|held, counted| held < 4096 && counted < 4096);
        assert_eq!((store.stats().keys, store.stats().evictions), (0, 0));
    }
}

fn a_flood_is_given_back_under_requests_of_any_number_of_limits<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let (brief, lasting) = (Quota::gcra("1/s").unwrap(), Quota::gcra("1000000/day").unwrap());
    for limits in 1..=3 {
        let clock = ManualClock::new();
        let store = make(StoreConfig::new().clock(&clock).memory_cap(16 << 20));
        let charges = ["a", "b", "c"].map(|key| Charge::new(&NAME, key.into(), lasting, 50));
        let request = || {
            let mut verdicts = [Verdict::default(); 3];
            store.decide_now(&charges[..limits], Mode::AllOrNothing, &mut verdicts[..limits]);
            assert!(verdicts[0].charged);
        };
        request();
        let mut held = held_by(|| (0..10_000).for_each(|key| assert!(check(&store, key, brief, 1).charged)));
        let is_given_back = (0..5000).any(|_| {
            std::thread::yield_now();
            clock.advance(Duration::from_secs(1));
            held += held_by(request);
            held < 16_384
        });
        assert!(is_given_back, "{limits} limits: it holds {held} bytes");
    }
}

fn a_store_that_is_dropped_leaves_nothing<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let use_one = || {
        let store = make(StoreConfig::new().clock(ManualClock::new()).memory_cap(2 << 20));
        (0..900).for_each(|key| _ = check(&store, key, Quota::parse(ALGORITHMS[key % 3], "5/h").unwrap(), 1));
    };
    // The first use sets up what a process and a thread keep.
    use_one();
    assert!(held_by(use_one) < 2048);
}
