//! Expiry and the memory cap.

use std::time::Duration;

use catraca_core::{Amendment, Ban, BookError, Booking, Charge, KeyBuf, Mode, Outcome, Quota, SECOND, Verdict};
use catraca_store::{LocalStore, ManualClock, StoreConfig};

use crate::{ALGORITHMS, NAME, check, on_both_stores};

const CAP: usize = 64 << 10;

on_both_stores!(
    a_flood_evicts_the_least_used_and_never_the_protected,
    a_store_of_exhausted_keys_refuses_newcomers_until_one_has_room,
    several_shards_fill_before_anybody_is_turned_away,
    newcomers_at_the_cap_are_counted,
    logs_and_bans_that_grow_stay_under_the_cap,
    logs_that_grow_together_stay_under_the_cap,
    a_key_that_has_grown_heavy_since_a_scan_stays,
    a_peek_evicts_nothing,
    keys_that_come_and_go_in_a_small_table_lose_no_others,
    one_request_may_bring_many_new_keys,
    newcomers_that_are_turned_away_leave_each_known_key_its_own_verdict,
    sweeping_keeps_every_live_key,
    a_swept_key_earns_nothing_from_a_clock_that_steps_back,
);

fn capped<S>(make: fn(StoreConfig) -> S, cap: usize) -> (S, ManualClock) {
    let clock = ManualClock::new();
    (make(StoreConfig::new().clock(&clock).memory_cap(cap)), clock)
}

/// Exhausts new keys until one is turned away, and returns how many got in.
fn fill(store: &impl LocalStore, quota: Quota) -> u64 {
    (0..).find(|key| check(store, key, quota, quota.burst()).outcome == Outcome::Full).unwrap()
}

fn a_flood_evicts_the_least_used_and_never_the_protected<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let [second, hour] = [1, 3600].map(Duration::from_secs);
    let ban = Ban::new(hour, 1, hour, hour).unwrap();
    for algorithm in ALGORITHMS {
        let ((store, clock), quota) = (capped(make, CAP), Quota::parse(algorithm, "5/h").unwrap());
        let charge = |key: &'static str, cost| Charge::new(&NAME, key.into(), quota, cost);
        let banned =
            [Charge { ban: Some(&ban), quota: Quota::parse(algorithm, "1/s").unwrap(), ..charge("banned", 1) }];
        let mut verdicts = [Verdict::default()];
        (0..2).for_each(|_| store.decide_now(&banned, Mode::InOrder, &mut verdicts));
        check(&store, "exhausted", quota, 5);
        check(&store, "heavy", quota, 4);
        store.amend_now(&charge("paused", 0), Amendment::Pause(3600 * SECOND)).unwrap();
        store.book_now(&charge("booked", 6), Booking { split: true, within: u64::MAX }).unwrap();
        clock.advance(2 * second);

        for key in 0..20_000 {
            assert!(check(&store, key, quota, 1).charged, "{algorithm}: newcomer {key}");
            assert!(key % 64 != 0 || store.stats().bytes <= CAP);
        }
        let stats = store.stats();
        assert_eq!(stats.evictions + stats.keys as u64, 20_005);
        assert!((100..2000).contains(&stats.keys), "{stats:?}");
        for key in ["exhausted", "paused", "booked"] {
            assert_eq!(check(&store, key, quota, 1).outcome, Outcome::Limited, "{algorithm}: {key}");
        }
        assert_eq!(check(&store, "heavy", quota, 1).remaining, 0, "{algorithm}");
        store.decide_now(&banned, Mode::InOrder, &mut verdicts);
        assert_eq!(verdicts[0].outcome, Outcome::Banned, "{algorithm}");
    }
}

fn a_store_of_exhausted_keys_refuses_newcomers_until_one_has_room<S: LocalStore>(make: fn(StoreConfig) -> S) {
    for algorithm in ALGORITHMS {
        let ((store, clock), quota) = (capped(make, CAP), Quota::parse(algorithm, "5/h").unwrap());
        let kept = fill(&store, quota);
        assert!((0..kept).all(|key| check(&store, key, quota, 1).outcome == Outcome::Limited));
        assert!(store.stats().bytes <= CAP && store.stats().evictions == 0);

        let newcomer = Charge::new(&NAME, "newcomer".into(), quota, 5);
        assert!(store.amend_now(&newcomer, Amendment::Debt).unwrap_err().to_string().contains("memory cap"));
        assert_eq!(store.book_now(&newcomer, Booking { split: false, within: 0 }), Err(BookError::Unavailable));
        let mut verdicts = [Verdict::default(); 2];
        catraca_core::Key::with_key(&0, |known| {
            store.decide_now(&[newcomer, Charge { key: known, ..newcomer }], Mode::InOrder, &mut verdicts);
            assert_eq!(verdicts.map(|verdict| verdict.outcome), [Outcome::Full, Outcome::Limited]);
            store.amend_now(&Charge { key: known, ..newcomer }, Amendment::Reset).unwrap();
        });
        assert!(check(&store, u64::MAX, quota, 5).charged, "{algorithm}: a key that was reset may go");
        clock.advance(Duration::from_secs(3600));
        assert!(
            (kept..2 * kept - 2).all(|key| check(&store, key, quota, 1).charged),
            "{algorithm}: so may rested keys"
        );
    }
}

fn several_shards_fill_before_anybody_is_turned_away<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), quota) = (capped(make, 4 << 20), Quota::fixed_window("5/h").unwrap());
    (0..200).for_each(|key| _ = check(&store, ("light", key), quota, 1));
    fill(&store, quota);
    assert_eq!(store.stats().evictions, 200);
    assert!((3 << 20..=4 << 20).contains(&store.stats().bytes));
}

fn newcomers_at_the_cap_are_counted<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), quota) = (capped(make, CAP), Quota::fixed_window("5/h").unwrap());
    (0..5000).for_each(|key| _ = check(&store, key, quota, 1));
    let rounds = (5000..5020).map(|key| (check(&store, "returning", quota, 1).charged, check(&store, key, quota, 1)));
    // A scan can rank it with the older keys of its share once, but it then comes back as the newest.
    assert!((5..=6).contains(&rounds.filter(|(charged, _)| *charged).count()));
}

fn logs_and_bans_that_grow_stay_under_the_cap<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), log) = (capped(make, CAP), Quota::sliding_log("1000000/h").unwrap());
    for hit in 0..30_000 {
        check(&store, hit % 3, log, 1);
        assert!(hit % 16 != 0 || store.stats().bytes <= CAP);
    }
    let hour = Duration::from_secs(3600);
    let ((store, _), quota, ban) =
        (capped(make, CAP), Quota::gcra("1/h").unwrap(), Ban::new(hour, 1, hour, hour).unwrap());
    for key in 0..fill(&store, quota) {
        let mut verdicts = [Verdict::default()];
        catraca_core::Key::with_key(&key, |key| {
            store.decide_now(
                &[Charge { ban: Some(&ban), ..Charge::new(&NAME, key, quota, 1) }],
                Mode::InOrder,
                &mut verdicts,
            );
        });
        assert!(!verdicts[0].charged && store.stats().bytes <= CAP);
    }
}

fn logs_that_grow_together_stay_under_the_cap<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), log) = (capped(make, CAP), Quota::sliding_log("1000000/h").unwrap());
    let charges = ["a", "b", "c"].map(|key| Charge::new(&NAME, key.into(), log, 1));
    for _ in 0..5000 {
        store.decide_now(&charges, Mode::InOrder, &mut [Verdict::default(); 3]);
        assert!(store.stats().bytes <= CAP);
    }
}

/// Adds keys that have each spent 2, up to the first eviction, and returns how many.
fn fill_with_light_keys(store: &impl LocalStore, quota: Quota) -> u64 {
    (0..).find(|key| check(store, key, quota, 2).charged && store.stats().evictions > 0).unwrap()
}

fn a_key_that_has_grown_heavy_since_a_scan_stays<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), quota) = (capped(make, CAP), Quota::fixed_window("10/h").unwrap());
    let next = fill_with_light_keys(&store, quota) + 1;
    check(&store, "riser", quota, 1);
    check(&store, "riser", quota, 7);
    (next..next + 5).for_each(|key| _ = check(&store, key, quota, 2));
    assert_eq!(check(&store, "riser", quota, 0).remaining, 2);
}

fn a_peek_evicts_nothing<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), quota) = (capped(make, CAP), Quota::fixed_window("10/h").unwrap());
    fill_with_light_keys(&store, quota);
    let (before, mut verdicts) = (store.stats(), [Verdict::default()]);
    store.decide_now(&[Charge::new(&NAME, "new".into(), quota, 1)], Mode::Peek, &mut verdicts);
    assert_eq!((verdicts[0].remaining, store.stats()), (10, before));
}

fn keys_that_come_and_go_in_a_small_table_lose_no_others<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, clock), quota) = (capped(make, 8192), Quota::gcra("1/s").unwrap());
    let live = fill(&capped(make, 8192).0, quota) * 3 / 4;
    for newest in 0..1500_u64 {
        clock.advance(Duration::from_micros(SECOND / live));
        assert!(check(&store, newest, quota, 1).charged);
        assert!((newest.saturating_sub(live - 1)..newest).all(|key| !check(&store, key, quota, 1).charged));
    }
}

/// Charges 1 to each key, in order.
fn decide_all(store: &impl LocalStore, keys: &[u64], quota: Quota) -> Vec<Verdict> {
    let (keys, mut verdicts) = (Vec::from_iter(keys.iter().map(KeyBuf::of)), vec![Verdict::default(); keys.len()]);
    let charges: Vec<_> = keys.iter().map(|key| Charge::new(&NAME, key.as_key(), quota, 1)).collect();
    store.decide_now(&charges, Mode::InOrder, &mut verdicts);
    verdicts
}

fn one_request_may_bring_many_new_keys<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, _), quota) = (capped(make, 2 << 20), Quota::gcra("1/h").unwrap());
    for allowed in [true, false] {
        let verdicts = decide_all(&store, &Vec::from_iter(0..300), quota);
        assert!(verdicts.iter().all(|verdict| verdict.outcome.is_allowed() == allowed));
    }
}

fn newcomers_that_are_turned_away_leave_each_known_key_its_own_verdict<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let ((store, clock), quota) = (capped(make, CAP), Quota::gcra("1/h").unwrap());
    for key in 0..8 {
        check(&store, key, quota, 1);
        clock.advance(Duration::from_secs(1));
    }
    fill(&store, quota);
    let verdicts = decide_all(&store, &Vec::from_iter((0..8).flat_map(|key| [key, u64::MAX - key])), quota);
    let waits = (3592..3600).flat_map(|wait| [(Outcome::Limited, wait), (Outcome::Full, 1)]);
    assert!(verdicts.iter().map(|verdict| (verdict.outcome, verdict.wait / SECOND)).eq(waits), "{verdicts:?}");
}

fn sweeping_keeps_every_live_key<S: LocalStore>(make: fn(StoreConfig) -> S) {
    let (store, clock) = capped(make, 16 << 20);
    let quota = |key: u64| {
        Quota::parse(ALGORITHMS[key as usize % 3], if key.is_multiple_of(10) { "1/day" } else { "1/s" }).unwrap()
    };
    assert!((0..20_000).all(|key| check(&store, key, quota(key), 1).charged));
    let full = store.stats().bytes;
    for key in (0..20_000).step_by(10).cycle().take(8000) {
        clock.advance(Duration::from_millis(1));
        assert!(!check(&store, key, quota(key), 1).charged, "key {key}");
    }
    let stats = store.stats();
    assert!(stats.keys == 2000 && stats.bytes < full / 3 && stats.evictions == 0, "{stats:?}");
}

fn a_swept_key_earns_nothing_from_a_clock_that_steps_back<S: LocalStore>(make: fn(StoreConfig) -> S) {
    for algorithm in ALGORITHMS {
        let ((store, clock), quota) = (capped(make, CAP), Quota::parse(algorithm, "1/min").unwrap());
        let start = clock.now();
        check(&store, "key", quota, 1);
        clock.advance(Duration::from_secs(61));
        check(&store, "other", quota, 0);
        assert_eq!(store.stats().keys, 0, "{algorithm}: swept");
        // Two requests in the first minute would be one too many, so this one counts for the second.
        clock.set(start + SECOND);
        check(&store, "key", quota, 1);
        clock.set(start + 119 * SECOND);
        assert_eq!(check(&store, "key", quota, 1).wait, SECOND, "{algorithm}");
    }
}
