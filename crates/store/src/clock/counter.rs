//! Unix time at the price of the CPU's counter.
//!
//! The counter drifts from real time by up to 80 ppm, so every 10 ms one caller sets it against the operating
//! system's clock, which keeps it within a tick.

use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};

use crate::raw;

/// Ticks between two settings of the counter.
const TRUSTED_FOR: u64 = 10_000;
/// A setting that took more ticks than this was interrupted, and is thrown away.
const LONGEST_SETTING: u64 = 5;

#[derive(Debug)]
pub(super) struct Counter {
    /// Ticks per count, in parts of 2^64: one multiplication where quanta's nanoseconds would need three. 0 if there
    /// is no counter to read.
    scale: u64,
    /// Added to the counter's ticks, it gives Unix time.
    offset: AtomicU64,
    /// The counter's ticks at which `offset` runs out.
    trusted_until: AtomicU64,
    quanta: Option<quanta::Clock>,
}

impl Counter {
    pub(super) const fn none() -> Self {
        Self { scale: 0, offset: AtomicU64::new(0), trusted_until: AtomicU64::new(0), quanta: None }
    }

    pub(super) fn calibrated() -> Self {
        let quanta = quanta::Clock::new();
        // On a CPU whose counter it does not trust, quanta reads and scales another clock.
        if let (Some(before), read, Some(after)) = (raw::counter(), quanta.raw(), raw::counter())
            && !(before..=after).contains(&read)
        {
            return Self::none();
        }
        let scale = (u128::from(quanta.delta_as_nanos(0, 1 << 40)) << 24) / 1000;
        Self { scale: u64::try_from(scale).unwrap_or(0), quanta: Some(quanta), ..Self::none() }
    }

    /// `None` if it has to be set first.
    #[inline(always)]
    pub(super) fn now(&self) -> Option<u64> {
        let ticks = self.ticks()?;
        (ticks < self.trusted_until.load(Acquire)).then(|| ticks.wrapping_add(self.offset.load(Relaxed)))
    }

    #[inline(always)]
    pub(super) fn ticks(&self) -> Option<u64> {
        if self.scale == 0 {
            return None;
        }
        let count = raw::counter().or_else(|| self.quanta.as_ref().map(quanta::Clock::raw))?;
        Some(((u128::from(count) * u128::from(self.scale)) >> 64) as u64)
    }

    /// Takes `now` as the Unix time between two of its own readings.
    pub(super) fn set(&self, before: u64, now: u64, after: u64) {
        if after.abs_diff(before) <= LONGEST_SETTING {
            self.offset.store(now.wrapping_sub(after), Relaxed);
            self.trusted_until.store(after + TRUSTED_FOR, Release);
        }
    }
}
