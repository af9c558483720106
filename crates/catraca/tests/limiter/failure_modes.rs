//! A store written as a user would write one, with a switch that makes it fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use catraca::store::{Amendment, Booking, Charge, Mode, Schedule, Store, Verdict, async_trait};
use catraca::{
    BookError, Clock, FailureMode, Limiter, ManualClock, MemoryStore, Quota, Shared, StoreConfig, Unavailable,
};

struct Switched {
    inner: MemoryStore,
    down: Arc<AtomicBool>,
}

impl Switched {
    fn up(&self) -> Result<&MemoryStore, Unavailable> {
        if self.down.load(Relaxed) { Err(Unavailable::new("switched off")) } else { Ok(&self.inner) }
    }
}

#[async_trait]
impl Store for Switched {
    async fn decide(&self, charges: &[Charge<'_>], mode: Mode, verdicts: &mut [Verdict]) -> Result<(), Unavailable> {
        self.up()?.decide(charges, mode, verdicts).await
    }

    async fn amend(&self, charge: &Charge<'_>, amendment: Amendment) -> Result<(), Unavailable> {
        self.up()?.amend(charge, amendment).await
    }

    async fn book(&self, charge: &Charge<'_>, booking: Booking) -> Result<Result<Schedule, BookError>, Unavailable> {
        self.up()?.book(charge, booking).await
    }

    fn clock(&self) -> &Clock {
        self.inner.clock()
    }
}

fn limiter(mode: FailureMode) -> (Limiter<Shared>, Arc<AtomicBool>) {
    let (inner, down) = (MemoryStore::with_config(StoreConfig::new().clock(ManualClock::new())), Arc::default());
    let store = Switched { inner, down: Arc::clone(&down) };
    (Limiter::with_store("test", Quota::fixed_window("2/min").unwrap(), store).with_failure_mode(mode), down)
}

#[tokio::test]
async fn the_failure_mode_answers_until_the_store_does() {
    for (mode, admitted, runs) in [
        (FailureMode::Local, 2, Ok(2)),
        (FailureMode::Allow, 4, Ok(1)),
        (FailureMode::Deny, 0, Err(BookError::Unavailable)),
    ] {
        let (limiter, down) = limiter(mode);
        assert!(!limiter.check("key").await.is_degraded());
        down.store(true, Relaxed);
        for index in 0..4 {
            let decision = limiter.check("key").await;
            assert_eq!((decision.is_allowed(), decision.is_degraded()), (index < admitted, true), "{mode:?}");
        }
        let scheduled = limiter.schedule("job", 3).await;
        assert_eq!(scheduled.map(|runs| runs.iter().filter(|run| run.degraded).count()), runs);
        down.store(false, Relaxed);
        let decision = limiter.check("key").await;
        assert_eq!((decision.is_allowed(), decision.remaining(), decision.is_degraded()), (true, 0, false));
    }
}

#[tokio::test]
async fn a_refund_goes_to_whoever_charged() {
    let (limiter, down) = limiter(FailureMode::Local);
    assert!(limiter.check_n("key", 2).await.is_allowed());
    down.store(true, Relaxed);
    let receipt = limiter.check_n("key", 2).await.into_receipt().unwrap();
    down.store(false, Relaxed);
    limiter.refund("key", receipt).await.unwrap();
    assert_eq!(limiter.peek("key").await.remaining(), 0);
    down.store(true, Relaxed);
    assert_eq!(limiter.peek("key").await.remaining(), 2);
}

#[tokio::test]
async fn a_pause_during_an_outage_fails_and_still_holds_here() {
    let (limiter, down) = limiter(FailureMode::Local);
    down.store(true, Relaxed);
    let error = limiter.pause("key", Duration::from_secs(9)).await.unwrap_err();
    assert_eq!(error.to_string(), "the rate limit store is unavailable: switched off");
    assert_eq!(limiter.check("key").await.retry_after(), Some(Duration::from_secs(9)));
    down.store(false, Relaxed);
    limiter.reset("key").await.unwrap();
    down.store(true, Relaxed);
    assert!(limiter.check("key").await.is_allowed());
}
