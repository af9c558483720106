use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use catraca_core::{Charge, Mode, Name, Quota, Verdict};
use catraca_redis::{RedisStore, RedisStoreBuilder};
use catraca_store::{Store, Unavailable};
use tokio::task::JoinSet;

pub(crate) static NAME: LazyLock<Name> = LazyLock::new(|| Name::limiter("test"));

/// A builder whose deadline a busy machine cannot miss.
pub(crate) fn patient(url: &str) -> RedisStoreBuilder {
    RedisStore::builder(url).deadline(Duration::from_secs(30))
}

pub(crate) fn fresh_prefix() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("test{}", COUNT.fetch_add(1, Relaxed))
}

pub(crate) fn charge(key: &str, quota: Quota) -> Charge<'_> {
    Charge::new(&NAME, key.into(), quota, 1)
}

pub(crate) async fn decide(
    store: &RedisStore,
    charges: &[Charge<'_>],
    mode: Mode,
) -> Result<Vec<Verdict>, Unavailable> {
    let mut verdicts = vec![Verdict::default(); charges.len()];
    store.decide(charges, mode, &mut verdicts).await.map(|()| verdicts)
}

pub(crate) async fn check(store: &RedisStore, charge: Charge<'_>) -> Result<Verdict, Unavailable> {
    Ok(decide(store, &[charge], Mode::AllOrNothing).await?[0])
}

pub(crate) async fn allows(store: &RedisStore, charge: Charge<'_>) -> bool {
    check(store, charge).await.unwrap().outcome.is_allowed()
}

pub(crate) async fn remaining(store: &RedisStore, charge: Charge<'_>) -> u64 {
    decide(store, &[charge], Mode::Peek).await.unwrap()[0].remaining
}

/// A quota from which nothing drains while a test runs.
pub(crate) fn yearly(count: u64) -> Quota {
    Quota::sliding_log(&format!("{count}/year")).unwrap()
}

pub(crate) fn of_each_algorithm(limit: &str) -> [Quota; 3] {
    [Quota::fixed_window(limit), Quota::gcra(limit), Quota::sliding_log(limit)].map(Result::unwrap)
}

/// Polls until `holds`, and fails if that takes more than `seconds`.
pub(crate) async fn within(seconds: u64, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let limit = Duration::from_secs(seconds);
    tokio::time::timeout(limit, poll).await.unwrap_or_else(|_| panic!("not within {seconds} s: {what}"));
}

/// Tasks that charge some keys in turn until they are stopped.
pub(crate) struct Load {
    stop: Arc<AtomicBool>,
    tasks: JoinSet<Tally>,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) allowed: u64,
    pub(crate) failed: u64,
}

impl Load {
    pub(crate) fn start(store: &RedisStore, keys: &[String], quota: Quota) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let task = |first| {
            let (store, keys, stop) = (store.clone(), keys.to_vec(), stop.clone());
            async move {
                let mut tally = Tally::default();
                for key in keys.iter().cycle().skip(first).take_while(|_| !stop.load(Relaxed)) {
                    match check(&store, charge(key, quota)).await {
                        Ok(verdict) => tally.allowed += u64::from(verdict.charged),
                        Err(_) => tally.failed += 1,
                    }
                    tokio::time::sleep(Duration::from_millis(2)).await;
                }
                tally
            }
        };
        Self { tasks: (0..8).map(task).collect(), stop }
    }

    pub(crate) async fn stop(self) -> Tally {
        self.stop.store(true, Relaxed);
        let add = |a: Tally, b: Tally| Tally { allowed: a.allowed + b.allowed, failed: a.failed + b.failed };
        self.tasks.join_all().await.into_iter().fold(Tally::default(), add)
    }
}
