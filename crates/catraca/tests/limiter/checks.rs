use std::time::Duration;

use catraca::{Limiter, ManualClock, MemoryStore, Quota, ShardedStore, Shared, StoreConfig};

const SECOND: Duration = Duration::from_secs(1);

fn quotas(limit: &str) -> [Quota; 3] {
    [Quota::fixed_window(limit), Quota::gcra(limit), Quota::sliding_log(limit)].map(Result::unwrap)
}

#[test]
fn a_refusal_says_exactly_when_to_come_back() {
    for quota in quotas("1/min") {
        let clock = ManualClock::new();
        let limiter = Limiter::with_clock(quota, &clock);
        let first = limiter.check("alice");
        assert_eq!((first.is_allowed(), first.remaining(), first.retry_after()), (true, 0, None));
        assert_eq!((first.reset_after(), first.quota(), first.is_degraded()), (60 * SECOND, quota, false));
        clock.advance(20 * SECOND);
        assert_eq!(limiter.clone().check("alice").retry_after(), Some(40 * SECOND));
        clock.advance(40 * SECOND - Duration::from_micros(1));
        assert_eq!(limiter.check("alice").retry_after(), Some(Duration::from_micros(1)));
        clock.advance(Duration::from_micros(1));
        assert!(limiter.peek("alice").is_allowed() && limiter.check("alice").is_allowed());
    }
}

#[test]
fn what_never_fits_is_refused_for_good() {
    for quota in quotas("5/min") {
        let limiter = Limiter::with_clock(quota, ManualClock::new());
        assert_eq!(limiter.check_n("key", 2).remaining(), 3);
        for never in [
            limiter.check_n("key", 6),
            limiter.check_n("key", u64::MAX),
            limiter.check_with("key", quota.with_count(0).unwrap(), 0),
        ] {
            assert_eq!((never.is_allowed(), never.is_refused_for_good(), never.retry_after()), (false, true, None));
        }
        assert!(!limiter.check_n("key", 4).is_refused_for_good());
        assert_eq!(limiter.peek("key").remaining(), 3);
    }
}

#[test]
fn a_quota_given_per_call_keeps_the_usage() {
    for quota in quotas("5/min") {
        let (limiter, larger) = (Limiter::with_clock(quota, ManualClock::new()), quota.with_count(10).unwrap());
        assert!(limiter.check_n("key", 5).is_allowed() && !limiter.check("key").is_allowed());
        assert_eq!(limiter.check_with("key", larger, 1).remaining(), 4);
        assert_eq!(limiter.with_quota(larger).check("key").remaining(), 3);
        assert!(!limiter.check("key").is_allowed());
    }
}

#[test]
fn refunds_settlements_and_resets() {
    for quota in quotas("10/min") {
        let limiter = Limiter::with_clock(quota, ManualClock::new());
        let charge = |cost| limiter.check_n("key", cost).into_receipt().unwrap();
        let (first, second, third) = (charge(4), charge(4), charge(2));
        assert!(limiter.check("key").into_receipt().is_none() && limiter.peek("other").into_receipt().is_none());
        limiter.refund("key", first);
        assert_eq!(limiter.check("key").remaining(), 3);
        limiter.settle("key", second, 1).unwrap();
        assert_eq!(limiter.peek("key").remaining(), 6);
        limiter.settle("key", third, 50).unwrap();
        assert!(!limiter.check("key").is_allowed());
        limiter.reset("key");
        assert_eq!(limiter.check("key").remaining(), 9);
    }
}

#[test]
fn several_limits_name_the_first_refusal_and_the_longest_wait() {
    let limits = [("a", "9/s"), ("b", "1/s"), ("c", "1/h")].map(|(key, limit)| (key, Quota::gcra(limit).unwrap()));
    let limiter = Limiter::with_clock(limits[0].1, ManualClock::new());
    let allowed = limiter.check_all(&limits, 1);
    assert_eq!((allowed.is_allowed(), allowed.refused_by(), allowed.remaining()), (true, None, 0));
    let refused = limiter.check_all(&limits, 1);
    assert_eq!((refused.refused_by(), refused.retry_after()), (Some(1), Some(3600 * SECOND)));
    assert_eq!((refused.each()[0].remaining(), refused.into_receipts().count()), (8, 0));
    limits.iter().zip(allowed.into_receipts()).for_each(|((key, _), receipt)| limiter.refund(key, receipt));
    assert!(limiter.check_all(&limits, 1).is_allowed() && limiter.check_all(&limits[..0], 1).is_allowed());
}

#[test]
fn a_full_store_refuses_a_new_key_and_says_so() {
    let store = ShardedStore::with_config(StoreConfig::new().clock(ManualClock::new()).memory_cap(4096));
    let limiter = Limiter::with_local_store("test", Quota::gcra("1/h").unwrap(), store);
    let refused = (0..).map(|key| limiter.check(key)).find(|decision| !decision.is_allowed()).unwrap();
    assert!(refused.is_degraded() && !limiter.check(0).is_degraded());
}

#[tokio::test]
async fn only_limiters_of_one_name_share_counters() {
    fn shareable(_: &(impl Clone + Send + Sync)) {}
    let (store, quota) =
        (MemoryStore::with_config(StoreConfig::new().clock(ManualClock::new())), Quota::gcra("2/h").unwrap());
    let (local, erased): (_, Limiter<Shared>) =
        (Limiter::with_local_store("login", quota, store.clone()), Limiter::with_store("login", quota, store.clone()));
    shareable(&(local.clone(), erased.clone()));
    assert_eq!(local.check("key").remaining(), 1);
    assert_eq!(tokio::spawn(async move { erased.check("key").await }).await.unwrap().remaining(), 0);
    assert_eq!(Limiter::with_store("signup", quota, store).check("key").await.remaining(), 1);
}
