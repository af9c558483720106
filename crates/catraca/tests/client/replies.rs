//! Reading `Retry-After` and the rate limit headers.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use catraca::client::Reply;

/// Wed, 15 Nov 2023 00:00:00 GMT
fn now() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_700_006_400)
}

fn reply(head: &str) -> Reply<'_> {
    let lines = head.lines().filter_map(|line| line.split_once(':'));
    lines.fold(Reply::new(429), |reply, (name, value)| reply.with_header(name, value))
}

#[test]
fn retry_after() {
    for (value, milliseconds) in [
        ("30", Some(30_000)),
        (" 1.2\t", Some(1200)),
        ("007", Some(7000)),
        ("5, 9", Some(9000)),
        ("5\nRETRY-AFTER: 9", Some(9000)),
        ("Wed, 15 Nov 2023 00:00:30 GMT", Some(30_000)),
        ("Wednesday, 15-Nov-23 00:00:30 GMT", Some(30_000)),
        ("Wed Nov 15 00:00:30 2023", Some(30_000)),
        ("Sun, 06 Nov 1994 08:49:37 GMT\nDate: Sun, 06 Nov 1994 08:49:07 GMT", Some(30_000)),
        ("99999999999999999999", Some(Duration::MAX.as_millis())),
    ]
    .into_iter()
    .chain(["", ".", "-5", "soon", "NaN", "inf", "1e3", "1.2.3", "Wed, 99 Nov 2023"].map(|value| (value, None)))
    {
        let read = reply(&format!("Retry-After:{value}")).retry_after(now());
        assert_eq!(read.map(|wait| wait.as_millis()), milliseconds, "{value}");
    }
}

#[test]
fn allowances() {
    let x = "X-RateLimit-Limit: 100\nX-RateLimit-Remaining: 5\nX-RateLimit-Reset:";
    for (head, name) in [
        (format!("{x} 30"), None),
        (format!("{x} 1700006430"), None),
        (format!("{x} 1700006430000"), None),
        (format!("{x} Wed, 15 Nov 2023 00:00:30 GMT"), None),
        ("RateLimit-Limit: 100, 100;w=60\nRateLimit-Remaining: 5\nRateLimit-Reset: 30".into(), None),
        ("RateLimit: limit=100, remaining=5, reset=30".into(), None),
        ("RateLimit: \"send\";r=5;t=30\nRateLimit-Policy: \"day\";q=9, \"send\";q=100;w=60".into(), Some("send")),
        (
            "RateLimit: \"a,\\\";r=0;b\"; a=5; w=30, \"bad\";r=-1\nRateLimit-Policy: \"a,\\\";r=0;b\";q=100".into(),
            Some("a,\\\";r=0;b"),
        ),
    ] {
        let read: Vec<_> =
            reply(&head).allowances(now()).iter().map(|a| (a.name, a.remaining, a.limit, a.reset)).collect();
        assert_eq!(read, [(name, 5, Some(100), Some(Duration::from_secs(30)))], "{head}");
    }
}

#[test]
fn no_header_causes_a_panic_or_an_unbounded_list() {
    let names = ["retry-after", "date", "ratelimit", "ratelimit-policy", "x-ratelimit-remaining", "x-ratelimit-reset"];
    let words =
        ["\"", "\\", ";", ",", ";r=", ";t=", "=", "0", "99999999999999999999", ".", "é", " ", "Wed, 15 Nov ", "GMT"];
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..5000 {
        let values = names.map(|_| String::from_iter((0..random.u8(0..9)).map(|_| words[random.usize(..words.len())])));
        let reply =
            names.iter().zip(&values).fold(Reply::new(429), |reply, (name, value)| reply.with_header(name, value));
        _ = reply.retry_after(now());
        assert!(reply.allowances(now()).len() <= 9);
    }
    let long = "a;r=1,".repeat(600);
    assert_eq!(Reply::new(200).with_header("ratelimit", &long).allowances(now()).len(), 32);
    assert_eq!(Reply::new(429).with_header("retry-after", b"\xff1").retry_after(now()), None);
}
