//! The common and combined formats of nginx and Apache.

use std::borrow::Cow;
use std::net::IpAddr;

use catraca_policy::Peer;
use jiff::Timestamp;
use memchr::{memchr, memchr_iter, memchr2, memrchr};

use super::record::{Record, parse_peer};

const SHAPE: &str = r#"this is neither a JSON object nor a log line such as 203.0.113.7 - - [10/Oct/2024:13:55:36 +0000] "GET / HTTP/1.1" 200 5"#;

/// The quoted fields after the size. The third is in the format that nginx's own packages configure.
const HEADERS: [&str; 3] = ["referer", "user-agent", "x-forwarded-for"];

#[derive(Default)]
pub(super) struct AccessLog {
    /// The last time that was read, which most lines repeat.
    last: Option<(String, u64)>,
}

impl AccessLog {
    /// `None` for what the server logged and no application saw, such as a TLS handshake on a plain port.
    pub(super) fn read<'a>(&mut self, line: &'a str) -> Result<Option<Record<'a>>, String> {
        let (mut before, mut request, mut rest) = next_quoted(line).ok_or(SHAPE)?;
        // Apache writes an empty user name as two quotes.
        if request.is_empty() && !before.contains(']') {
            let between;
            (between, request, rest) = next_quoted(rest).ok_or(SHAPE)?;
            before = &line[..before.len() + 2 + between.len()];
        }
        let before = before.trim_ascii_end().strip_suffix(']').ok_or(SHAPE)?;
        let (who, time) = before.split_at(memrchr(b'[', before.as_bytes()).ok_or(SHAPE)?);
        let (peer, user) =
            client(who).ok_or("the line does not start with an address; log addresses, not host names")?;
        let at_us = self.time(&time[1..])?;

        let (method, after) = next_word(request);
        let (target, _) = next_word(after);
        if target.is_empty() || !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
            return Ok(None);
        }
        let status = next_word(rest).0.parse().ok();
        let mut headers = Vec::new();
        for name in HEADERS {
            let Some((_, value, after)) = next_quoted(rest) else { break };
            rest = after;
            headers.extend((value != "-").then(|| (name.into(), value.into())));
        }
        Ok(Some(Record {
            at_us,
            peer,
            method: method.into(),
            target: unescape(target),
            headers,
            attrs: user.map(|user| ("user".into(), user.into())).into_iter().collect(),
            body: Cow::Borrowed(""),
            operation: None,
            cost: 1,
            status,
        }))
    }

    fn time(&mut self, text: &str) -> Result<u64, String> {
        if let Some((_, at_us)) = self.last.as_ref().filter(|(last, _)| last == text) {
            return Ok(*at_us);
        }
        let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).or_else(|_| text.parse::<Timestamp>());
        let at_us = time.ok().and_then(|time| u64::try_from(time.as_microsecond()).ok());
        let at_us = at_us.ok_or("the time cannot be read; write one such as [10/Oct/2024:13:55:36 +0000]")?;
        self.last = Some((text.to_owned(), at_us));
        Ok(at_us)
    }
}

/// The peer and the user, from what comes before the time.
fn client(who: &str) -> Option<(Peer, Option<&str>)> {
    let (first, after_first) = next_word(who);
    // Apache's vhost_combined puts HOST:PORT first, and that host may be an address too.
    let after_host = || {
        let (second, after) = next_word(after_first);
        Some((parse_peer(second).ok()?, after))
    };
    let (peer, after) = match first.parse::<IpAddr>() {
        Ok(address) => (address.into(), after_first),
        Err(_) => after_host().or_else(|| Some((parse_peer(first).ok()?, after_first)))?,
    };
    let (_identity, user) = next_word(after);
    Some((peer, Some(user.trim_ascii()).filter(|user| !matches!(*user, "" | "-" | "\"\""))))
}

fn next_word(text: &str) -> (&str, &str) {
    let text = text.trim_ascii_start();
    text.split_at(memchr2(b' ', b'\t', text.as_bytes()).unwrap_or(text.len()))
}

/// The server wrote a raw byte as `\xNN`, which reads the same as `%NN`. Apache also writes `\"` and `\\`.
fn unescape(target: &str) -> Cow<'_, str> {
    if memchr(b'\\', target.as_bytes()).is_none() {
        return target.into();
    }
    target.replace(r"\\", "%5C").replace(r#"\""#, "%22").replace(r"\x", "%").into()
}

/// What comes before, inside and after the next pair of quotes. A backslash escapes a quote.
fn next_quoted(text: &str) -> Option<(&str, &str, &str)> {
    let open = unescaped_quote(text)?;
    let inside = &text[open + 1..];
    let close = unescaped_quote(inside)?;
    Some((&text[..open], &inside[..close], &inside[close + 1..]))
}

fn unescaped_quote(text: &str) -> Option<usize> {
    let backslashes_before = |at: usize| text[..at].bytes().rev().take_while(|&byte| byte == b'\\').count();
    memchr_iter(b'"', text.as_bytes()).find(|&at| backslashes_before(at) % 2 == 0)
}
