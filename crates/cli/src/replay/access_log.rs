//! The common and combined formats of nginx and Apache.

use std::borrow::Cow;

use jiff::Timestamp;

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
        let (before, request, mut rest) = next_quoted(line)
            .and_then(|(before, request, rest)| {
                // Apache writes an empty user name as two quotes.
                let later = || {
                    next_quoted(rest)
                        .map(|(between, request, rest)| (&line[..before.len() + 2 + between.len()], request, rest))
                };
                if request.is_empty() && !before.contains(']') { later() } else { Some((before, request, rest)) }
            })
            .ok_or(SHAPE)?;
        let (who, time) =
            before.trim_end().strip_suffix(']').and_then(|before| before.rsplit_once('[')).ok_or(SHAPE)?;
        let mut who = who.split_ascii_whitespace();
        // Apache's vhost_combined puts the virtual host first.
        let peer = who.by_ref().take(2).find_map(|word| parse_peer(word).ok());
        let peer = peer.ok_or("the line does not start with an address; log addresses, not host names")?;
        let at_us = self.time(time)?;

        let mut words = request.split_ascii_whitespace();
        let (Some(method), Some(target)) = (words.next(), words.next()) else { return Ok(None) };
        if !method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') {
            return Ok(None);
        }
        let mut headers = Vec::new();
        for name in HEADERS {
            let Some((_, value, after)) = next_quoted(rest) else { break };
            rest = after;
            headers.extend((value != "-").then(|| (name.into(), value.into())));
        }
        let user = who.nth(1).filter(|&user| user != "-" && user != "\"\"");
        Ok(Some(Record {
            at_us,
            peer,
            method: method.into(),
            // The server wrote a raw byte as \xNN, which reads the same as %NN.
            target: if target.contains('\\') { target.replace("\\x", "%").into() } else { target.into() },
            headers,
            attrs: user.map(|user| ("user".into(), user.into())).into_iter().collect(),
            body: Cow::Borrowed(""),
            operation: None,
            cost: 1,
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

/// What comes before, inside and after the next pair of quotes. A backslash escapes a quote.
fn next_quoted(text: &str) -> Option<(&str, &str, &str)> {
    let open = unescaped_quote(text)?;
    let inside = &text[open + 1..];
    let close = unescaped_quote(inside)?;
    Some((&text[..open], &inside[..close], &inside[close + 1..]))
}

fn unescaped_quote(text: &str) -> Option<usize> {
    let backslashes_before = |at: usize| text[..at].bytes().rev().take_while(|&byte| byte == b'\\').count();
    text.match_indices('"').map(|(at, _)| at).find(|&at| backslashes_before(at) % 2 == 0)
}
