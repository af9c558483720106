//! Unix time from the operating system's monotonic clock, which in turn follows the wall clock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Relaxed, Ordering::Release};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use super::Counter;

/// A wall clock that went back is followed by one tick in this many.
const SLEW: u64 = 10_000;

#[derive(Debug)]
pub(super) struct SystemClock {
    pub(super) counter: Counter,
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
            counter: if agrees_across_cores { Counter::calibrated() } else { Counter::none() },
            started: Instant::now(),
            anchor: Anchor::default(),
        }
    }

    /// Also sets the counter.
    pub(super) fn ask_the_system(&self) -> u64 {
        let before = self.counter.ticks();
        let elapsed = self.elapsed();
        let after = self.counter.ticks();
        let now = (elapsed + self.anchor.at(elapsed, || wall_time().saturating_sub(self.elapsed())))
            .min(catraca_core::MAX_TIME);
        if let (Some(before), Some(after)) = (before, after) {
            self.counter.set(before, now, after);
        }
        now
    }

    fn elapsed(&self) -> u64 {
        let elapsed = self.started.elapsed();
        elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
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
    use crate::Clock;

    #[test]
    fn a_counter_that_the_kernel_does_not_use_is_not_used() {
        for source in [Some("kvm-clock\n"), Some("hpet\n"), None] {
            assert!(SystemClock::new(source).counter.ticks().is_none());
        }
        assert_eq!(SystemClock::new(Some("tsc\n")).counter.ticks().is_some(), Counter::calibrated().ticks().is_some());
    }

    #[test]
    fn every_store_shares_one_calibration() {
        assert!(std::ptr::eq(SystemClock::get(), SystemClock::get()));
    }

    #[test]
    fn it_tells_unix_time_with_and_without_the_counter() {
        for clock in [SystemClock::get(), Box::leak(Box::new(SystemClock::new(None)))].map(Clock::of_system) {
            let (before, now, after) = (wall_time(), [clock.now(), clock.now()], wall_time());
            assert!(now.iter().all(|now| (before - 1_000_000..after + 1_000_000).contains(now)));
        }
    }

    #[test]
    fn it_keeps_up_between_two_settings_of_the_counter() {
        let clock = Clock::default();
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
