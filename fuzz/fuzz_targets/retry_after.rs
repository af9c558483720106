//! Whatever a server sends, a client waits at least what it asked for, within the bounds of its profile.
#![no_main]

#[allow(dead_code, unexpected_cfgs)]
#[path = "../../crates/catraca/src/client/reply.rs"]
mod reply;

use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use catraca_policy::Policy;
use reply::Reply;

static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy::preset("joinotify").unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let now = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let wait = |value: &str| Reply::new(429).with_header("retry-after", value).retry_after(now);
    // A longer header is not read.
    if text.len() > 4000 {
        return;
    }

    let asked = wait(text);
    assert_eq!(asked, wait(&format!(" {text}\t")));
    assert!(asked.is_none() || text.contains(|letter: char| letter.is_ascii_digit()));
    if let Ok(date) = httpdate::parse_http_date(text) {
        assert_eq!(asked, Some(date.duration_since(now).unwrap_or_default()));
    } else if let (Ok(seconds), false) = (text.parse::<u32>(), text.starts_with('+')) {
        assert_eq!(asked, Some(Duration::from_secs(seconds.into())));
    } else if text.starts_with('-') && !text.contains(',') {
        assert_eq!(asked, None);
    }
    let twice = Reply::new(429).with_header("Retry-After", text).with_header("retry-after", "7");
    assert_eq!(twice.retry_after(now), asked.max(Some(Duration::from_secs(7))));

    // The same text as a whole response.
    let headers = text.lines().filter_map(|line| line.split_once(':'));
    let reply = headers.fold(Reply::new(429), |reply, (name, value)| reply.with_header(name, value)).with_body(text);
    let resets = reply.allowances(now).into_iter().map(|allowance| allowance.reset);
    let profile = POLICY.retry();
    for asked in resets.chain([asked, reply.retry_after(now)]) {
        let step = profile.step(0, asked);
        assert!((Duration::from_secs(1)..=profile.max_wait()).contains(&step.wait));
        assert!(!step.resends || Some(step.wait) >= asked);
    }
    assert!(!profile.is_exception(&reply) || text.contains("meta_error") || text.contains("\\u"));
});
