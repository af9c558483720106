//! What the allocator sees. It counts for the whole process, so this is one test in a program of its own.

use std::alloc::System;
use std::net::IpAddr;
use std::time::Duration;

use catraca::store::{LocalStore, Store};
use catraca::{Limiter, ManualClock, MemoryStore, Quota, ShardedStore, StoreConfig};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn both_stores_allocate_only_what_they_need() {
    on(ShardedStore::with_config);
    on(MemoryStore::with_config);
}

fn on<S: LocalStore + Store>(make: fn(StoreConfig) -> S) {
    a_known_key_allocates_nothing(make);
    memory_comes_back_with_no_clean_up_call(make);
    a_flood_stays_under_the_cap(make);
    #[cfg(feature = "policy")]
    a_gate_that_nobody_observes_allocates_nothing(make);
}

fn held(region: &Region<'_, System>) -> usize {
    let change = region.change();
    change.bytes_allocated.saturating_sub(change.bytes_deallocated)
}

fn a_known_key_allocates_nothing<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let (long, address) = ("k".repeat(1000), IpAddr::from([192, 0, 2, 1]));
    for quota in [Quota::fixed_window("50/s"), Quota::gcra("50/s"), Quota::sliding_log("50/s")].map(Result::unwrap) {
        let clock = ManualClock::new();
        let limiter = Limiter::with_local_store("test", quota, make(StoreConfig::new().clock(&clock)));
        let traffic = || -> usize {
            let allowed = |_| {
                clock.advance(Duration::from_millis(5));
                let several = limiter.check_all(&[("a", quota), ("b", quota)], 1);
                let each = [limiter.check(&long), limiter.check(address), limiter.check((7, &long)), limiter.peek(7)];
                each.iter().chain([&*several]).filter(|decision| decision.is_allowed()).count()
            };
            (0..1000).map(allowed).sum()
        };
        traffic();
        let region = Region::new(ALLOCATOR);
        assert!((1500..4000).contains(&traffic()), "some pass and some are refused");
        assert_eq!((region.change().allocations, region.change().reallocations), (0, 0), "{quota:?}");
    }
}

fn memory_comes_back_with_no_clean_up_call<S: LocalStore>(make: fn(StoreConfig) -> S) {
    // The plain store is slow in a debug build.
    let keys = if std::any::type_name::<S>().contains("Sharded") { 1_000_000 } else { 100_000 };
    let (clock, region) = (ManualClock::new(), Region::new(ALLOCATOR));
    let limiter =
        Limiter::with_local_store("test", Quota::gcra("1/s").unwrap(), make(StoreConfig::new().clock(&clock)));
    assert!((0..keys).all(|key| limiter.check(key).is_allowed()));
    let (peak, stats) = (held(&region), limiter.store().stats());
    assert_eq!(stats.keys, keys);
    assert!((peak * 9 / 10..peak * 3 / 2).contains(&stats.bytes), "it counts {stats:?} and holds {peak}");

    for _ in 0..5000 {
        clock.advance(Duration::from_millis(100));
        _ = limiter.check("light traffic");
    }
    assert_eq!(limiter.store().stats().keys, 1);
    assert!(held(&region) < peak / 50, "{} of {peak} bytes are still held", held(&region));
}

fn a_flood_stays_under_the_cap<S: LocalStore>(make: fn(StoreConfig) -> S) {
    const CAP: usize = 4 << 20;
    for quota in [Quota::gcra("5/h"), Quota::sliding_log("5/h")].map(Result::unwrap) {
        let store = make(StoreConfig::new().clock(ManualClock::new()).memory_cap(CAP));
        let (limiter, region) = (Limiter::with_local_store("test", quota, store), Region::new(ALLOCATOR));
        let mut key = 0;
        while limiter.store().stats().evictions < 20_000 {
            assert!((key..key + 1000).all(|key| limiter.check(key).is_allowed()));
            key += 1000;
        }
        assert!((CAP / 2..=CAP).contains(&held(&region)), "{quota:?}: {} bytes", held(&region));
    }
}

#[cfg(feature = "policy")]
fn a_gate_that_nobody_observes_allocates_nothing<S: Store>(make: fn(StoreConfig) -> S) {
    let policy = "algorithm = 'gcra'\n[[rule]]\nname = 'trial'\nkey = ['attr:user']\nlimit = '2/h'\nshadow = true\n\
                  [[rule]]\nname = 'login'\nkey = ['ip']\nlimit = '9/h'\ncount_statuses = [401]";
    let store = make(StoreConfig::new().clock(ManualClock::new()));
    let gate = catraca::Gate::with_store("test", policy.parse().unwrap(), store);
    gate.reload(gate.policy()).unwrap();
    let request = catraca::Request::new("POST", "/").with_peer(IpAddr::from([192, 0, 2, 1])).with_attr("user", "ana");
    let allowed = |count| (0..count).filter(|_| gate.decide_now(&request).unwrap().is_allowed()).count();
    allowed(2);
    let region = Region::new(ALLOCATOR);
    assert_eq!((allowed(100), region.change().allocations), (7, 0));
}
