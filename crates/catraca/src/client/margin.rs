//! From the server's quota to a stricter one, under which no delay within the margin leads to a refusal.
//!
//! Calls that are let go a span `t` apart reach the server at least `t - margin` apart. So it is enough that, over
//! every span `t`, the client admits no more than the server does over `t - margin`.

use std::time::Duration;

use catraca_core::{Algorithm, HORIZON, Quota};

/// Periods are longer by one part in this many, or a client whose clock runs fast would use up any margin.
const DRIFT: u64 = 1000;

/// `margin` is in ticks. The burst of the result is at least 1, unless that of `quota` is 0.
pub(super) fn stricter(quota: Quota, margin: u64) -> Quota {
    let (count, burst, period) = (quota.count(), quota.burst(), quota.period_ticks());
    let build = |algorithm, period: u128| {
        let period = u64::try_from(period + period.div_ceil(DRIFT.into())).map_or(HORIZON, |ticks| ticks.min(HORIZON));
        Quota::new(algorithm, count, Duration::from_micros(period)).unwrap_or(quota)
    };
    if quota.algorithm() != Algorithm::Gcra || count == 0 {
        // A window is one span of its period, so a log holds wherever the server's clock puts the edges.
        return build(Algorithm::SlidingLog, u128::from(period) + u128::from(margin));
    }
    let (period, burst) = match burst.saturating_sub(refill(quota, margin)) {
        // The burst cannot absorb the margin: `burst` gaps must make up for it, on top of one of the server's.
        0 => (u128::from(period).max((period as u128 + margin as u128 * count as u128).div_ceil(burst.into())), 1),
        smaller => (period.into(), smaller),
    };
    let slower = build(Algorithm::Gcra, period);
    slower.with_burst(burst).unwrap_or(slower)
}

/// The units that a GCRA quota regains in `span` ticks, rounded up.
pub(super) fn refill(quota: Quota, span: u64) -> u64 {
    let units = (u128::from(span) * u128::from(quota.count())).div_ceil(quota.period_ticks().into());
    u64::try_from(units).unwrap_or(u64::MAX)
}
