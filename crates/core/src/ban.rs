use core::time::Duration;

use crate::QuotaError;
use crate::time::{HORIZON, ticks};

/// How long a key is shut out once it exceeds its limit: a first length, multiplied on each repeat up to a maximum.
///
/// Requests during a ban do not lengthen it. A key that stays within its limit for
/// [`forget_after`](Self::forget_after) once a ban has ended starts again from the first length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ban {
    first: u64,
    factor: u32,
    max: u64,
    forget_after: u64,
}

impl Ban {
    /// A ban schedule. Each span is from 1 ms to 366 days, `first` is at most `max`, and `factor` is 1 to 1000.
    pub fn new(first: Duration, factor: u32, max: Duration, forget_after: Duration) -> Result<Self, QuotaError> {
        let [first, max, forget_after] = [first, max, forget_after].map(ticks);
        let in_range = [first, max, forget_after].iter().all(|span| (1000..=HORIZON).contains(span));
        if in_range && first <= max && (1..=1000).contains(&factor) {
            Ok(Self { first, factor, max, forget_after })
        } else {
            Err(QuotaError::Ban)
        }
    }

    /// The length of a first ban.
    pub fn first(&self) -> Duration {
        Duration::from_micros(self.first)
    }

    /// How many times longer each repeat is.
    pub fn factor(&self) -> u32 {
        self.factor
    }

    /// The longest ban.
    pub fn max(&self) -> Duration {
        Duration::from_micros(self.max)
    }

    /// How long after its end a ban still makes the next one longer.
    pub fn forget_after(&self) -> Duration {
        Duration::from_micros(self.forget_after)
    }

    /// The ticks of the ban that follows one of `previous` ticks, which is 0 if none is remembered.
    pub(crate) fn after(&self, previous: u64) -> u64 {
        previous.saturating_mul(self.factor.into()).clamp(self.first, self.max)
    }
}
