//! Keyed decisions: 1, 10,000 and 1,000,000 keys, allowed and refused, 1 and 2 threads, strings and addresses.
//!
//! Keys are drawn at random, every key stays live, and every verdict is asserted.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use catraca::store::LocalStore;
use catraca::{Algorithm, Limiter, Quota};

use super::keys::BenchKey;
use crate::{Cell, Peer, Row, Side, on_threads};

const YEAR: Duration = Duration::from_secs(365 * 86_400);
const PLENTY: u32 = 3_000_000_000;
/// What each GCRA key spends beforehand, so that it does not drain to rest during the run.
const HEAD_START: u32 = 100_000;

#[derive(Clone, Copy)]
struct Case {
    algorithm: Algorithm,
    keys: usize,
    allowed: bool,
    threads: usize,
}

pub(super) fn rows() -> Vec<Row> {
    let governors = vec![Peer { floor: 1.25, ..Peer::new("governor", 2.0) }, Peer::new("governor with ahash", 1.8)];
    let rate_net = || vec![Peer::new("rate-net", 2.0)];
    vec![
        Row { id: "gcra", work: "Keyed GCRA", peers: governors, cells: cells(Algorithm::Gcra) },
        Row { id: "window", work: "Keyed fixed window", peers: rate_net(), cells: cells(Algorithm::FixedWindow) },
        Row { id: "log", work: "Keyed sliding log", peers: rate_net(), cells: cells(Algorithm::SlidingLog) },
    ]
}

fn cells(algorithm: Algorithm) -> Vec<Cell> {
    let mut cells = Vec::new();
    for keys in [1, 10_000, 1_000_000] {
        for (allowed, threads) in [(true, 1), (true, 2), (false, 1), (false, 2)] {
            let case = Case { algorithm, keys, allowed, threads };
            cells.extend([case.cell::<String>(), case.cell::<IpAddr>()]);
        }
    }
    cells
}

impl Case {
    fn cell<K: BenchKey>(self) -> Cell {
        let verdict = if self.allowed { "allowed" } else { "refused" };
        Cell::timed(format!("{} {}, {verdict}, {} thread", self.keys, K::KIND, self.threads), move || {
            let keys = K::many(self.keys);
            match self.algorithm {
                Algorithm::Gcra => vec![
                    self.catraca(&keys),
                    self.governor(&keys, std::hash::RandomState::new()),
                    self.governor(&keys, ahash::RandomState::new()),
                ],
                _ => vec![self.catraca(&keys), self.rate_net(&keys)],
            }
        })
    }

    /// (count, period, burst, the cost that each key spends beforehand)
    fn quota(self) -> (u32, Duration, u32, u32) {
        match (self.allowed, self.algorithm) {
            (true, Algorithm::Gcra) => (1, Duration::from_millis(100), PLENTY, HEAD_START),
            // One key's log would otherwise hold every hit of the run.
            (true, Algorithm::SlidingLog) if self.keys == 1 => (10_000_000, Duration::from_millis(10), 10_000_000, 1),
            (true, Algorithm::SlidingLog) => (1_000_000, YEAR, 1_000_000, 1),
            (true, Algorithm::FixedWindow) => (PLENTY, YEAR, PLENTY, 1),
            (false, _) => (1, YEAR, 1, 1),
        }
    }

    fn side<K: BenchKey>(self, keys: &Arc<[K]>, check: impl Fn(&K) -> bool + Sync + 'static) -> Side {
        let keys = keys.clone();
        on_threads(self.threads, move |rng| assert_eq!(check(&keys[rng.usize(..keys.len())]), self.allowed))
    }

    fn catraca<K: BenchKey>(self, keys: &Arc<[K]>) -> Side {
        let (count, period, burst, spent) = self.quota();
        let quota = Quota::new(self.algorithm, count.into(), period).expect("a valid quota");
        let limiter = Limiter::new(quota.with_burst(burst.into()).unwrap_or(quota));
        assert!(keys.iter().all(|key| limiter.check_n(key, spent.into()).is_allowed()));
        let store = limiter.store().clone();
        let mut side = self.side(keys, move |key| {
            let decision = black_box(limiter.check(key));
            assert!(!decision.is_degraded());
            decision.is_allowed()
        });
        Box::new(move |operations| {
            let took = side(operations);
            assert_eq!(store.stats().evictions, 0);
            took
        })
    }

    fn governor<K: BenchKey, H: BuildHasher + Default + Clone + Send + Sync + 'static>(
        self,
        keys: &Arc<[K]>,
        hasher: H,
    ) -> Side {
        let (_, period, burst, spent) = self.quota();
        let [burst, spent] = [burst, spent].map(|number| NonZeroU32::new(number).expect("not zero"));
        let quota = governor::Quota::with_period(period).expect("a period").allow_burst(burst);
        let limiter = governor::RateLimiter::dashmap_with_hasher(quota, hasher);
        assert!(keys.iter().all(|key| limiter.check_key_n(key, spent) == Ok(Ok(()))));
        self.side(keys, move |key| black_box(limiter.check_key(key)).is_ok())
    }

    fn rate_net<K: BenchKey>(self, keys: &Arc<[K]>) -> Side {
        let (count, period, ..) = self.quota();
        let limiter = rate_net_limiter(self.algorithm, count, period);
        assert!(keys.iter().all(|key| key.check_rate_net(&limiter).is_allow()));
        self.side(keys, move |key| black_box(key.check_rate_net(&limiter)).is_allow())
    }
}

/// Unbounded, since its default cap would evict from a million keys.
pub(super) fn rate_net_limiter(algorithm: Algorithm, count: u32, period: Duration) -> rate_net::RateLimiter {
    let algorithm = match algorithm {
        Algorithm::FixedWindow => rate_net::Algorithm::FixedWindow,
        _ => rate_net::Algorithm::SlidingWindowLog,
    };
    rate_net::RateLimiter::builder()
        .algorithm(algorithm)
        .quota(count, period)
        .eviction(rate_net::Eviction::unbounded())
        .build()
}
