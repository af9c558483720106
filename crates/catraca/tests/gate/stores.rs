//! Runs a test on each store. The Redis ones start a `redis-server`, so they run only with `--ignored`.

use std::time::Duration;

use catraca::store::Store;
use catraca::{Gate, GateDecision, ManualClock, MemoryStore, Request, ShardedStore, StoreConfig};

use crate::support::{START, policy};

/// Makes gates on one store, on a manual clock.
pub(crate) struct Site {
    clock: ManualClock,
    make: Box<dyn Fn(&str) -> Gate>,
}

impl Site {
    fn on<S: Store + Clone>(store: impl FnOnce(&ManualClock) -> S) -> Self {
        let clock = ManualClock::at(START);
        let store = store(&clock);
        Self { clock, make: Box::new(move |toml| Gate::with_store("test", policy(toml), store.clone())) }
    }

    pub(crate) fn sharded() -> Self {
        Self::on(|clock| ShardedStore::with_config(StoreConfig::new().clock(clock)))
    }

    pub(crate) fn memory() -> Self {
        Self::on(|clock| MemoryStore::with_config(StoreConfig::new().clock(clock)))
    }

    #[cfg(feature = "redis")]
    pub(crate) fn redis(url: &str) -> Self {
        Self::on(|clock| {
            catraca::RedisStore::builder(url).clock(clock).deadline(Duration::from_secs(30)).build().unwrap()
        })
    }

    pub(crate) fn gate(&self, toml: &str) -> Gate {
        (self.make)(toml)
    }

    pub(crate) fn at_second(&self, second: u64) {
        self.clock.set(START + Duration::from_secs(second).as_micros() as u64);
    }
}

/// How many such requests pass, and the refusal that follows.
pub(crate) async fn exhaust(gate: &Gate, request: &Request<'_>) -> (usize, GateDecision) {
    for passed in 0..1000 {
        let decision = gate.decide(request).await;
        assert!(!decision.is_degraded());
        if !decision.is_allowed() {
            return (passed, decision);
        }
    }
    panic!("no limit applies");
}

/// Makes a test for each store of each `async fn(Site)`.
macro_rules! on_every_store {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::stores::Site;

            #[tokio::test]
            async fn sharded() {
                super::$test(Site::sharded()).await;
            }

            #[tokio::test]
            async fn memory() {
                super::$test(Site::memory()).await;
            }

            #[cfg(feature = "redis")]
            #[tokio::test]
            #[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
            async fn redis() {
                let server = catraca_test_redis::Server::start();
                super::$test(Site::redis(&server.url())).await;
            }
        }
    )+};
}

pub(crate) use on_every_store;
