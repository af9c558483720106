use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

/// A type of key that every contender takes in its own best way.
pub(super) trait BenchKey: catraca::Key + Hash + Eq + Clone + Send + Sync + 'static {
    const KIND: &str;

    fn nth(index: usize) -> Self;
    fn check_rate_net(&self, limiter: &rate_net::RateLimiter) -> rate_net::Decision;

    fn many(count: usize) -> Arc<[Self]> {
        (0..count).map(Self::nth).collect()
    }
}

impl BenchKey for String {
    const KIND: &str = "strings";

    fn nth(index: usize) -> Self {
        let mut key = String::with_capacity(32);
        key.push_str(&format!("{:032x}", (index as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835)));
        key
    }

    fn check_rate_net(&self, limiter: &rate_net::RateLimiter) -> rate_net::Decision {
        limiter.check_bytes(self)
    }
}

impl BenchKey for IpAddr {
    const KIND: &str = "addresses";

    fn nth(index: usize) -> Self {
        Ipv4Addr::from((index as u32 + 1).wrapping_mul(2_654_435_761)).into()
    }

    fn check_rate_net(&self, limiter: &rate_net::RateLimiter) -> rate_net::Decision {
        limiter.check(*self)
    }
}
