use std::time::Duration;

use catraca_core::{Algorithm, Ban, Quota, QuotaError, format_period, parse_period};

#[test]
fn limits_read_as_people_write_them_and_print_back() {
    for (text, printed) in [
        ("100/s", "100/s"),
        (" 100 / Minute ", "100/min"),
        ("5/5min", "5/5min"),
        ("6/12 hours", "6/12h"),
        ("1_000/DAY", "1000/day"),
        ("1/250ms", "1/250ms"),
        ("3/1h 30m", "3/90min"),
        ("0/1500us", "0/1500us"),
        ("1000000000/year", "1000000000/year"),
        ("1/14d", "1/2week"),
        ("1/365d", "1/year"),
    ] {
        let quota = Quota::gcra(text).unwrap();
        assert_eq!((quota.to_string().as_str(), Quota::gcra(printed)), (printed, Ok(quota)));
        assert_eq!(parse_period(&format_period(quota.period())), Ok(quota.period()));
    }
    assert_eq!(" Sliding_Log".parse(), Ok(Algorithm::SlidingLog));
}

#[test]
fn a_bad_limit_says_how_to_mend_it() {
    for (text, message) in [
        ("100", "\"100\" is not COUNT/PERIOD; write one such as \"10/min\""),
        ("1,000/s", "the count \"1,000\" is not a whole number; write digits, as in \"1000/h\""),
        ("-1/s", "the count \"-1\" is not"),
        ("/s", "the count \"\" is not"),
        ("99999999999999999999/s", "the count is too large; the most is 1000000000000"),
        ("1000000000001/s", "the count is too large"),
        ("10/0s", "the period is zero; write one such as \"10/min\""),
        ("1/10000000000s", "the period is out of range; write one from 1ms to 366day"),
        ("1/99999999999999999999999day", "the period is out of range"),
        ("1/999us", "the period is out of range"),
        ("10/60", "\"60\" is not a period; write ms, s, min"),
        ("10/", "\"\" is not a period"),
        ("10/M", "\"M\" is not a period"),
        ("10/month", "\"month\" is not a period"),
        ("10/1.5s", "\"1.5s\" is not a period"),
        ("10/h min", "\"h min\" is not a period"),
    ] {
        let error = Quota::fixed_window(text).unwrap_err().to_string();
        assert!(error.starts_with(message), "{text}: {error}");
    }
    let error = "leaky".parse::<Algorithm>().unwrap_err();
    assert_eq!(error.to_string(), "\"leaky\" is not an algorithm; write fixed-window, gcra or sliding-log");
}

#[test]
fn a_burst_is_for_gcra_and_may_be_worth_years() {
    let fastest = Quota::gcra("1000000000/s").unwrap();
    assert_eq!(fastest.with_burst(31_622_400_000_000_000).unwrap().burst(), 31_622_400_000_000_000);
    let daily = Quota::gcra("1/day").unwrap();
    for burst in [0, 3661] {
        assert_eq!(daily.with_burst(burst), Err(QuotaError::BurstOutOfRange { max: 3660 }));
    }
    assert_eq!(Quota::gcra("0/s").unwrap().with_burst(5).unwrap().burst(), 0);
    let error = Quota::sliding_log("1/s").unwrap().with_burst(2).unwrap_err();
    assert_eq!(error.to_string(), "sliding-log has no burst; remove the burst, or use gcra");
}

#[test]
fn a_ban_out_of_range_is_refused() {
    let ban = |first, factor, max| {
        Ban::new(Duration::from_secs(first), factor, Duration::from_secs(max), Duration::from_secs(9))
    };
    for bad in [ban(0, 2, 5), ban(6, 2, 5), ban(1, 0, 5), ban(1, 1001, 5), ban(1, 2, 367 * 86_400)] {
        assert_eq!(bad, Err(QuotaError::Ban));
    }
    let good = ban(1, 3, 5).unwrap();
    assert_eq!(
        (good.first().as_secs(), good.factor(), good.max().as_secs(), good.forget_after().as_secs()),
        (1, 3, 5, 9)
    );
}
