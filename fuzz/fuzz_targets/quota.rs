//! A quota that is accepted means what it says, in any spelling, and reads back from its own text.
#![no_main]

use std::time::Duration;

use catraca::{Algorithm, Limiter, ManualClock, Quota};
use catraca_core::{format_period, parse_period};

const DAY: u64 = 86_400;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let quota = match Quota::parse(Algorithm::Gcra, text) {
        Ok(quota) => quota,
        Err(error) => {
            let message = error.to_string();
            return assert!(message.len() < 600 && !message.contains(char::is_control), "{message:?}");
        }
    };
    let (count, period) = text.split_once('/').unwrap();
    let digits = count.chars().filter_map(|digit| digit.to_digit(10));
    assert_eq!(quota.count(), digits.fold(0, |count, digit| count * 10 + u64::from(digit)));
    assert!((Duration::from_millis(1)..=Duration::from_secs(366 * DAY)).contains(&quota.period()));
    for (unit, seconds) in [("s", 1), ("min", 60), ("h", 3600), ("day", DAY)] {
        if let Some(Ok(number)) = period.strip_suffix(unit).map(str::parse::<u64>) {
            assert_eq!(quota.period(), Duration::from_secs(number * seconds));
        }
    }

    assert_eq!(Quota::gcra(&quota.to_string()), Ok(quota));
    assert_eq!(Quota::gcra(&format!(" {count} / {} ", period.to_lowercase())), Ok(quota));
    assert_eq!(parse_period(&format_period(quota.period())), Ok(quota.period()));

    let clock = ManualClock::new();
    let limiter = Limiter::with_clock(quota, clock.clone());
    for _ in 0..2 {
        assert_eq!(limiter.check_n("key", quota.count()).is_allowed(), quota.count() > 0);
        assert!(!limiter.check("key").is_allowed());
        clock.advance(quota.period());
    }
});
