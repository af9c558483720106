use alloc::string::String;
use core::{fmt, str::FromStr, time::Duration};

use crate::period::{excerpt, largest_unit, parse_period};
use crate::time::{HORIZON, MAX_SPAN, ticks};

/// What "N per period" promises. There is no default, because the promises differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(u64)] // A quota without padding is copied in whole words.
pub enum Algorithm {
    /// At most N in each window. Windows align to the Unix epoch.
    FixedWindow,
    /// A new or rested key gets its burst at once, then one every period / N.
    Gcra,
    /// At most N in any span of one period.
    SlidingLog,
}

impl Algorithm {
    /// The name that a policy file uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::FixedWindow => "fixed-window",
            Self::Gcra => "gcra",
            Self::SlidingLog => "sliding-log",
        }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Algorithm {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        let name = text.trim().replace(['_', ' '], "-");
        [Self::FixedWindow, Self::Gcra, Self::SlidingLog]
            .into_iter()
            .find(|algorithm| algorithm.name().eq_ignore_ascii_case(&name))
            .ok_or_else(|| QuotaError::Algorithm(excerpt(text)))
    }
}

/// An algorithm, a count per period and, for GCRA, a burst.
///
/// Counts go up to 10^12, periods from 1 ms to 366 days, and a burst may take up to ten years to drain. A count
/// of 0 refuses everything.
///
/// ```
/// # use catraca_core::Quota;
/// let quota = Quota::gcra("100/s")?.with_burst(150)?;
/// assert_eq!((quota.count(), quota.burst()), (100, 150));
/// # Ok::<(), catraca_core::QuotaError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    algorithm: Algorithm,
    count: u64,
    period: u64,
    burst: u64,
}

impl Quota {
    /// The largest count.
    pub const MAX_COUNT: u64 = 1_000_000_000_000;
    const MAX_BURST: u64 = 1_000_000_000_000_000_000;

    /// At most N in each window, from text such as `100/min`.
    pub fn fixed_window(limit: &str) -> Result<Self, QuotaError> {
        Self::parse(Algorithm::FixedWindow, limit)
    }

    /// A burst of N and then an even N per period, from text such as `100/s`.
    pub fn gcra(limit: &str) -> Result<Self, QuotaError> {
        Self::parse(Algorithm::Gcra, limit)
    }

    /// At most N in any span of one period, from text such as `5/15min`.
    pub fn sliding_log(limit: &str) -> Result<Self, QuotaError> {
        Self::parse(Algorithm::SlidingLog, limit)
    }

    /// Reads `COUNT/PERIOD`: `100/s`, `5/5min`, `1_000 / day`, `1/250ms`.
    pub fn parse(algorithm: Algorithm, limit: &str) -> Result<Self, QuotaError> {
        let (count, period) = limit.split_once('/').ok_or_else(|| QuotaError::Syntax(excerpt(limit)))?;
        let digits = count.trim().replace('_', "");
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(QuotaError::Count(excerpt(count)));
        }
        Self::new(algorithm, digits.parse().map_err(|_| QuotaError::CountTooLarge)?, parse_period(period)?)
    }

    /// `count` per `period`. The period is rounded up to a whole microsecond.
    pub fn new(algorithm: Algorithm, count: u64, period: Duration) -> Result<Self, QuotaError> {
        match ticks(period) {
            0 => Err(QuotaError::ZeroPeriod),
            period if !(1000..=HORIZON).contains(&period) => Err(QuotaError::PeriodOutOfRange),
            _ if count > Self::MAX_COUNT => Err(QuotaError::CountTooLarge),
            period => Ok(Self { algorithm, count, period, burst: count }),
        }
    }

    /// Sets how many a rested GCRA key gets at once. With a count of 0 the burst stays 0.
    pub fn with_burst(self, burst: u64) -> Result<Self, QuotaError> {
        if self.algorithm != Algorithm::Gcra {
            return Err(QuotaError::BurstWithout(self.algorithm));
        }
        if self.count == 0 {
            return Ok(self);
        }
        let drained = u128::from(MAX_SPAN) * u128::from(self.count) / u128::from(self.period);
        let max = drained.min(Self::MAX_BURST.into()) as u64;
        if !(1..=max).contains(&burst) {
            return Err(QuotaError::BurstOutOfRange { max });
        }
        Ok(Self { burst, ..self })
    }

    /// The same algorithm and period with another count, which is also the new burst.
    pub fn with_count(self, count: u64) -> Result<Self, QuotaError> {
        Self::new(self.algorithm, count, self.period())
    }

    /// The algorithm.
    #[inline]
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// How many pass per period.
    #[inline]
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The period.
    pub fn period(&self) -> Duration {
        Duration::from_micros(self.period)
    }

    /// The period in microseconds.
    #[inline]
    pub fn period_ticks(&self) -> u64 {
        self.period
    }

    /// The most that passes at once: the count, unless [`with_burst`](Self::with_burst) set another.
    #[inline]
    pub fn burst(&self) -> u64 {
        self.burst
    }
}

/// Writes `COUNT/PERIOD`, as [`Quota::parse`] reads it.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match largest_unit(self.period) {
            (1, unit) => write!(f, "{}/{unit}", self.count),
            (number, unit) => write!(f, "{}/{number}{unit}", self.count),
        }
    }
}

/// Why a quota or a ban cannot be built. The message says how to mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QuotaError {
    /// The text is not `COUNT/PERIOD`.
    Syntax(String),
    /// The count is not a whole number.
    Count(String),
    /// The count is past [`Quota::MAX_COUNT`].
    CountTooLarge,
    /// The period cannot be read.
    Period(String),
    /// The period is zero.
    ZeroPeriod,
    /// The period is under 1 ms or over 366 days.
    PeriodOutOfRange,
    /// The burst is zero or too large.
    BurstOutOfRange {
        /// The largest burst at this rate.
        max: u64,
    },
    /// A burst was given to an algorithm that has none.
    BurstWithout(Algorithm),
    /// No algorithm has this name.
    Algorithm(String),
    /// A ban's lengths or factor are out of range.
    Ban,
}

impl fmt::Display for QuotaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(text) => write!(f, "{text:?} is not COUNT/PERIOD; write one such as \"10/min\""),
            Self::Count(text) => write!(f, "the count {text:?} is not a whole number; write digits, as in \"1000/h\""),
            Self::CountTooLarge => write!(f, "the count is too large; the most is {}", Quota::MAX_COUNT),
            Self::Period(text) => write!(
                f,
                "{text:?} is not a period; write ms, s, min, h, day, week or year, alone or after a whole number, \
                 as in \"15min\" or \"30day\""
            ),
            Self::ZeroPeriod => f.write_str("the period is zero; write one such as \"10/min\""),
            Self::PeriodOutOfRange => f.write_str("the period is out of range; write one from 1ms to 366day"),
            Self::BurstOutOfRange { max } => write!(f, "the burst is out of range; at this rate write 1 to {max}"),
            Self::BurstWithout(algorithm) => write!(f, "{algorithm} has no burst; remove the burst, or use gcra"),
            Self::Algorithm(text) => write!(f, "{text:?} is not an algorithm; write fixed-window, gcra or sliding-log"),
            Self::Ban => f.write_str(
                "the ban is out of range; it lasts from 1ms to 366day, its maximum is no shorter than its first \
                 length, and its factor is 1 to 1000",
            ),
        }
    }
}

impl core::error::Error for QuotaError {}
