//! Unix time at the price of the CPU's counter.
//!
//! The counter drifts from real time by up to 80 ppm, so every 10 ms one caller sets it against the operating
//! system's monotonic clock, which keeps it within a tick. That clock in turn follows the wall clock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

/// Ticks between two settings of the counter.
const TRUSTED_FOR: u64 = 10_000;
/// A setting that took more ticks than this was interrupted, and is thrown away.
const LONGEST_SETTING: u64 = 5;
/// A wall clock that went back is followed by one tick in this many.
const SLEW: u64 = 10_000;

#[derive(Debug)]
pub(super) struct SystemClock {
    counter: Option<Counter>,
    /// Added to the counter's ticks, it gives Unix time.
    offset: AtomicU64,
    /// The counter's ticks at which `offset` runs out.
    trusted_until: AtomicU64,
    started: Instant,
    anchor: Anchor,
}

impl SystemClock {
    /// The process's one clock, so that the counter is calibrated once.
    pub(super) fn get() -> &'static Self {
        static CLOCK: OnceLock<SystemClock> = OnceLock::new();
        CLOCK.get_or_init(|| {
            let source = std::fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
            Self::new(source.ok().as_deref())
        })
    }

    /// Counters can differ between cores. Linux checks that, and only then takes the counter as its own clock source.
    fn new(kernel_clock_source: Option<&str>) -> Self {
        let agrees_across_cores = matches!(kernel_clock_source.map(str::trim), Some("tsc" | "arch_sys_counter"));
        Self {
            counter: agrees_across_cores.then(Counter::new),
            offset: AtomicU64::new(0),
            trusted_until: AtomicU64::new(0),
            started: Instant::now(),
            anchor: Anchor::default(),
        }
    }

    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        if let Some(counter) = &self.counter {
            let ticks = counter.ticks();
            if ticks < self.trusted_until.load(Acquire) {
                return ticks.wrapping_add(self.offset.load(Relaxed));
            }
        }
        self.ask_the_system()
    }

    #[cold]
    #[inline(never)]
    fn ask_the_system(&self) -> u64 {
        let before = self.counter.as_ref().map(Counter::ticks);
        let elapsed = self.elapsed();
        let after = self.counter.as_ref().map(Counter::ticks);
        let now = (elapsed + self.anchor.at(elapsed, || wall_time().saturating_sub(self.elapsed())))
            .min(catraca_core::MAX_TIME);
        if let Some((_, after)) = before.zip(after).filter(|(before, after)| after.abs_diff(*before) <= LONGEST_SETTING)
        {
            self.offset.store(now.wrapping_sub(after), Relaxed);
            self.trusted_until.store(after + TRUSTED_FOR, Release);
        }
        now
    }

    fn elapsed(&self) -> u64 {
        let elapsed = self.started.elapsed();
        elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
    }
}

#[derive(Debug)]
struct Counter {
    clock: quanta::Clock,
    /// Ticks per count, in parts of 2^64: one multiplication where quanta's nanoseconds would need three.
    scale: u64,
}

impl Counter {
    fn new() -> Self {
        let clock = quanta::Clock::new();
        let scale = (u128::from(clock.delta_as_nanos(0, 1 << 40)) << 24) / 1000;
        Self { clock, scale: u64::try_from(scale).unwrap_or(u64::MAX) }
    }

    #[inline(always)]
    fn ticks(&self) -> u64 {
        ((u128::from(self.clock.raw()) * u128::from(self.scale)) >> 64) as u64
    }
}

fn wall_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as u64)
}

/// The Unix time at which the monotonic clock started.
///
/// It follows the wall clock forward at once, as after a suspend. It follows it back only slowly, because a step
/// back would refuse every exhausted key for the length of the step.
#[derive(Debug, Default)]
struct Anchor {
    time: AtomicU64,
    /// When to look at the wall clock again, on the monotonic one.
    due: AtomicU64,
}

impl Anchor {
    #[inline]
    fn at(&self, elapsed: u64, by_the_wall: impl FnOnce() -> u64) -> u64 {
        let due = self.due.load(Acquire);
        if elapsed >= due {
            let slack = (elapsed - due + SLEW) / SLEW;
            self.time.store(by_the_wall().max(self.time.load(Relaxed).saturating_sub(slack)), Relaxed);
            self.due.store(elapsed + SLEW, Release);
        }
        self.time.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_counter_that_the_kernel_does_not_use_is_not_used() {
        for source in [Some("kvm-clock\n"), Some("hpet\n"), None] {
            assert!(SystemClock::new(source).counter.is_none());
        }
        assert!(SystemClock::new(Some("tsc\n")).counter.is_some());
    }

    #[test]
    fn every_store_shares_one_calibration() {
        assert!(std::ptr::eq(SystemClock::get(), SystemClock::get()));
    }

    #[test]
    fn it_tells_unix_time_with_and_without_the_counter() {
        for clock in [SystemClock::get(), &SystemClock::new(None)] {
            let (before, now, after) = (wall_time(), [clock.now(), clock.now()], wall_time());
            assert!(now.iter().all(|now| (before - 1_000_000..after + 1_000_000).contains(now)));
        }
    }

    #[test]
    fn it_keeps_up_between_two_settings_of_the_counter() {
        let clock = SystemClock::get();
        let (first, from) = (clock.now(), Instant::now());
        while from.elapsed() < Duration::from_millis(2) {}
        assert!(clock.now() >= first + 1900);
    }

    #[test]
    fn it_counts_in_microseconds() {
        let started = Instant::now() - Duration::from_millis(3500);
        let elapsed = SystemClock { started, ..SystemClock::new(None) }.elapsed();
        assert!((3_500_000..=started.elapsed().as_micros() as u64).contains(&elapsed));
    }

    #[test]
    fn the_wall_clock_is_followed_forward_at_once_and_back_slowly() {
        let anchor = Anchor::default();
        assert_eq!(anchor.at(0, || 5_000_000), 5_000_000);
        assert_eq!(anchor.at(1_000_000, || 9_000_000), 9_000_000);
        assert_eq!(anchor.at(2_000_000, || 1_000_000), 9_000_000 - 100);
    }
}
