//! Reads what a response says about limits. A server is a stranger: what cannot be read counts as not sent.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use catraca_policy::ResponseView;
use smallvec::SmallVec;

/// A longer header line is not read.
const MAX_LINE_BYTES: usize = 4096;
/// Further items of a list are not read.
const MAX_ITEMS: usize = 32;
/// A reset of this many seconds or more, 31 years, is a Unix time and not a wait.
const UNIX_SECONDS: Duration = Duration::from_secs(1_000_000_000);

/// A response, from any HTTP client.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// let reply = catraca::client::Reply::new(429).with_header("Retry-After", "1.5");
/// assert_eq!(reply.retry_after(SystemTime::now()), Some(Duration::from_millis(1500)));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Reply<'a> {
    pub(super) status: u16,
    headers: SmallVec<[(&'a str, &'a [u8]); 16]>,
    body: &'a [u8],
}

/// What a response says is left of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowance<'a> {
    /// The limit's name, in the IETF fields.
    pub name: Option<&'a str>,
    /// How much is left.
    pub remaining: u64,
    /// Out of how much.
    pub limit: Option<u64>,
    /// How long until there is more.
    pub reset: Option<Duration>,
}

impl<'a> Reply<'a> {
    /// A response with this status.
    pub fn new(status: u16) -> Self {
        Self { status, headers: SmallVec::new(), body: &[] }
    }

    /// Adds a header line.
    pub fn with_header(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.headers.push((name, value.as_ref()));
        self
    }

    /// Sets the body. Only that of a refusal is looked at.
    pub fn with_body(mut self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.body = body.as_ref();
        self
    }

    /// The longest wait that `Retry-After` names, in seconds or as a date. A date counts from the response's own
    /// `Date`, so that clocks need not agree, or else from `now`.
    pub fn retry_after(&self, now: SystemTime) -> Option<Duration> {
        let read = |line: &str| self.until_date(line, now).or_else(|| line.split(',').map(seconds).max()?);
        self.lines("retry-after").filter_map(read).max()
    }

    /// What is left of each limit that the headers describe: `X-RateLimit-*`, and the IETF's `RateLimit` as
    /// `"name";r=5;t=30`, as `"name";a=5;w=30`, as `limit=10, remaining=5, reset=30`, or as `RateLimit-*`.
    pub fn allowances(&self, now: SystemTime) -> Vec<Allowance<'a>> {
        let mut found = Vec::new();
        let mut add = |name, [remaining, limit, reset]: [Option<&str>; 3]| {
            let (limit, reset) = (limit.and_then(count), reset.and_then(|reset| self.reset(reset, now)));
            found.extend(remaining.and_then(count).map(|remaining| Allowance { name, remaining, limit, reset }));
        };
        for names in [
            ["x-ratelimit-remaining", "x-ratelimit-limit", "x-ratelimit-reset"],
            ["ratelimit-remaining", "ratelimit-limit", "ratelimit-reset"],
        ] {
            if self.lines(names[0]).next().is_some() {
                add(None, names.map(|name| self.lines(name).next()));
            }
        }
        add(None, ["remaining", "limit", "reset"].map(|key| value_of(self.items("ratelimit"), &[key])));
        for item in self.items("ratelimit") {
            let policy = self.items("ratelimit-policy").find(|policy| name_of(policy) == name_of(item));
            let parameter = |item, keys: &[&str]| value_of(split(item, ';').skip(1), keys);
            let limit = policy.and_then(|policy| parameter(policy, &["q"]));
            add(Some(name_of(item)), [parameter(item, &["r", "a"]), limit, parameter(item, &["t", "w"])]);
        }
        found
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        self.headers.iter().filter(move |(sent, _)| sent.eq_ignore_ascii_case(name)).map(|(_, value)| *value)
    }

    fn lines(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let lines = self.values(name).filter(|line| line.len() <= MAX_LINE_BYTES).take(MAX_ITEMS);
        lines.filter_map(|line| str::from_utf8(line).ok()).map(str::trim)
    }

    fn items(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.lines(name).flat_map(|line| split(line, ',')).take(MAX_ITEMS)
    }

    fn reset(&self, text: &str, now: SystemTime) -> Option<Duration> {
        let since_epoch = match seconds(text) {
            None => return self.until_date(text, now),
            Some(wait) if wait < UNIX_SECONDS => return Some(wait),
            Some(milliseconds) if milliseconds >= UNIX_SECONDS * 1000 => milliseconds / 1000,
            Some(seconds) => seconds,
        };
        Some(since_epoch.saturating_sub(self.sent_at(now).duration_since(UNIX_EPOCH).unwrap_or_default()))
    }

    fn until_date(&self, text: &str, now: SystemTime) -> Option<Duration> {
        Some(httpdate::parse_http_date(text).ok()?.duration_since(self.sent_at(now)).unwrap_or_default())
    }

    fn sent_at(&self, now: SystemTime) -> SystemTime {
        self.lines("date").find_map(|date| httpdate::parse_http_date(date).ok()).unwrap_or(now)
    }
}

impl ResponseView for Reply<'_> {
    fn header(&self, name: &str) -> Option<&[u8]> {
        self.values(name).next()
    }

    fn body(&self) -> &[u8] {
        self.body
    }
}

// Any other part may hold a secret.
impl fmt::Debug for Reply<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}

/// Splits a structured field (RFC 9651) outside its quoted strings.
fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let separates = move |letter: char| {
        is_quoted ^= letter == '"' && !is_escaped;
        is_escaped = is_quoted && letter == '\\' && !is_escaped;
        letter == separator && !is_quoted
    };
    text.split(separates).map(str::trim)
}

fn name_of(item: &str) -> &str {
    split(item, ';').next().unwrap_or_default().trim_matches('"')
}

/// The value of the first `key=value` with one of these keys.
fn value_of<'a>(pairs: impl Iterator<Item = &'a str>, keys: &[&str]) -> Option<&'a str> {
    let is_wanted = |key: &str| keys.iter().any(|wanted| wanted.eq_ignore_ascii_case(key.trim()));
    pairs.filter_map(|pair| pair.split_once('=')).find(|(key, _)| is_wanted(key)).map(|(_, value)| value)
}

/// Digits with at most one point. Too many saturate.
fn decimal(text: &str) -> Option<f64> {
    let text = text.trim();
    text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| text.parse().ok())?
}

fn seconds(text: &str) -> Option<Duration> {
    decimal(text).map(|seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Early drafts follow the number with policies: `100, 100;w=60`.
fn count(text: &str) -> Option<u64> {
    decimal(text.split([',', ';']).next()?).map(|count| count as u64)
}
