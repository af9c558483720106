use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use catraca_core::{Charge, Mode, Name, Quota, Verdict};
use catraca_redis::{RedisStore, RedisStoreBuilder};
use catraca_store::{Store, Unavailable};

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
