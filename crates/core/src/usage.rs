use crate::{Algorithm, Gcra, Log, Quota, Window};

/// One algorithm's record of what a key has spent.
///
/// A usage never moves back: asked about a time before its last charge, it answers for the time of that charge. So
/// a clock that steps back, or a thread that stalled after reading it, earns nothing.
pub trait Usage: Clone {
    /// Whether `cost`, which is at most the burst, fits at `now`.
    fn fits(&self, quota: &Quota, now: u64, cost: u64) -> bool;

    /// The first time at which `cost` fits, given that it does not at `now` and is at most the burst.
    fn fits_at(&self, quota: &Quota, now: u64, cost: u64) -> u64;

    /// The largest cost that fits at `now`.
    fn remaining(&self, quota: &Quota, now: u64) -> u64;

    /// Spends `cost`, whether or not it fits, and returns the time that it is counted at. Neither the cost nor the
    /// quota's count is 0.
    fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> u64;

    /// Forgives the part of a debt that is past the range of the arithmetic.
    fn cap_debt(&mut self, _quota: &Quota) {}

    /// Returns as much as still counts of `cost` that was spent at `spent_at` under `quota`.
    fn refund(&mut self, quota: &Quota, now: u64, cost: u64, spent_at: u64);

    /// The time from which this is the same as a new key.
    fn rests_at(&self, quota: &Quota) -> u64;
}

/// The usage of whichever algorithm a quota names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AnyUsage {
    /// A fixed window's.
    Window(Window),
    /// GCRA's.
    Gcra(Gcra),
    /// A sliding log's.
    Log(Log),
}

impl AnyUsage {
    /// The usage of a new key.
    #[inline]
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::FixedWindow => Self::Window(Window::default()),
            Algorithm::Gcra => Self::Gcra(Gcra::default()),
            Algorithm::SlidingLog => Self::Log(Log::default()),
        }
    }
}

macro_rules! dispatch {
    ($any:ident.$method:ident($($argument:ident),*)) => {
        match $any {
            Self::Window(usage) => usage.$method($($argument),*),
            Self::Gcra(usage) => usage.$method($($argument),*),
            Self::Log(usage) => usage.$method($($argument),*),
        }
    };
}

impl Usage for AnyUsage {
    #[inline]
    fn fits(&self, quota: &Quota, now: u64, cost: u64) -> bool {
        dispatch!(self.fits(quota, now, cost))
    }

    #[inline]
    fn fits_at(&self, quota: &Quota, now: u64, cost: u64) -> u64 {
        dispatch!(self.fits_at(quota, now, cost))
    }

    #[inline]
    fn remaining(&self, quota: &Quota, now: u64) -> u64 {
        dispatch!(self.remaining(quota, now))
    }

    #[inline]
    fn spend(&mut self, quota: &Quota, now: u64, cost: u64) -> u64 {
        dispatch!(self.spend(quota, now, cost))
    }

    fn cap_debt(&mut self, quota: &Quota) {
        dispatch!(self.cap_debt(quota));
    }

    fn refund(&mut self, quota: &Quota, now: u64, cost: u64, spent_at: u64) {
        dispatch!(self.refund(quota, now, cost, spent_at));
    }

    #[inline]
    fn rests_at(&self, quota: &Quota) -> u64 {
        dispatch!(self.rests_at(quota))
    }
}
