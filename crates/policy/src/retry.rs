//! What a client does when it is refused.

use std::fmt;
use std::time::Duration;

use catraca_core::{HORIZON, format_period, parse_period};

use crate::body;
use crate::field::Source;
use crate::findings::{Findings, Place};
use crate::page::code;
use crate::problem::quoted;
use crate::spec::{Amount, RetrySpec};
use crate::value::{Found, Normalizer};
use crate::words;

pub(crate) const OVER_MAX: [(&str, bool); 2] = [("give-up", false), ("clamp", true)];
pub(crate) const ON_GIVE_UP: [(&str, bool); 2] = [("return", false), ("stop", true)];

/// What a client does when it is refused: a policy's `[retry]`, or a rule's laid over it.
#[derive(Clone, Debug, PartialEq)]
pub struct RetryProfile {
    /// `None` for no end.
    retries: Option<u64>,
    backoff: Duration,
    factor: u32,
    jitter: Duration,
    min_wait: Duration,
    max_wait: Duration,
    clamps: bool,
    stops: bool,
    scope_from: Vec<Source>,
    except: Vec<(Source, String)>,
}

/// What a [`RetryProfile`] makes of one refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RetryStep {
    /// How long to leave the refused budget alone.
    pub wait: Duration,
    /// The most to add to that at random.
    pub jitter: Duration,
    /// Whether to send the request again.
    pub resends: bool,
    /// Whether to make no more calls on that budget until the application says so.
    pub stops: bool,
}

/// A response, as far as a [`RetryProfile`] looks at it.
pub trait ResponseView {
    /// The first value of a header. `name` is in lower case.
    fn header(&self, name: &str) -> Option<&[u8]>;
    /// The body.
    fn body(&self) -> &[u8];
}

impl Default for RetryProfile {
    fn default() -> Self {
        let second = Duration::from_secs(1);
        Self {
            retries: Some(3),
            backoff: second,
            factor: 2,
            jitter: second,
            min_wait: second,
            max_wait: 300 * second,
            clamps: false,
            stops: false,
            scope_from: Vec::new(),
            except: Vec::new(),
        }
    }
}

impl RetryProfile {
    /// The step after a refusal of a request that has been resent `resent` times. `asked` is the wait that the
    /// server named, if it did.
    pub fn step(&self, resent: u32, asked: Option<Duration>) -> RetryStep {
        let backoff = || self.backoff.saturating_mul(self.factor.saturating_pow(resent));
        let wait = asked.map_or_else(backoff, |asked| asked.max(self.min_wait)).min(self.max_wait);
        let is_too_long = !self.clamps && asked.is_some_and(|asked| asked > self.max_wait);
        let resends = !is_too_long && self.retries.is_none_or(|retries| u64::from(resent) < retries);
        RetryStep { wait, jitter: self.jitter.min(wait / 2), resends, stops: self.stops && !resends }
    }

    /// The longest that a response may hold a client back.
    pub fn max_wait(&self) -> Duration {
        self.max_wait
    }

    /// Whether a refusal is not this policy's, and so is not retried.
    pub fn is_exception(&self, response: &impl ResponseView) -> bool {
        self.except.iter().any(|(source, value)| read(source, response).is_some_and(|found| found == value.as_bytes()))
    }

    /// The `scope` label of the rule that a response speaks of.
    pub fn scope(&self, response: &impl ResponseView) -> Option<Vec<u8>> {
        self.scope_from.iter().find_map(|source| read(source, response))
    }

    /// This profile with the settings that `spec` gives.
    pub(crate) fn with(&self, spec: &RetrySpec, place: Place<'_>, findings: &mut Findings<'_>) -> Self {
        let mut span = |key: &str, text: &Option<String>, default| {
            text.as_ref().and_then(|text| findings.take(place.key(key), parse_span(text))).unwrap_or(default)
        };
        let backoff = span("backoff", &spec.backoff, self.backoff);
        let jitter = span("jitter", &spec.jitter, self.jitter);
        let max_wait = span("max_wait", &spec.max_wait, self.max_wait);
        let min_wait = span("min_wait", &spec.min_wait, self.min_wait.min(max_wait));
        for (key, span) in [("backoff", backoff), ("max_wait", max_wait), ("min_wait", min_wait)] {
            if span.is_zero() {
                findings.add(place.key(key), r#"a wait of zero retries in a tight loop; write one such as "1s""#);
                break;
            }
        }
        if min_wait > max_wait {
            findings.add(place.key("min_wait"), format!("it exceeds max_wait, {}; lower it", format_period(max_wait)));
        }
        if spec.factor.is_some_and(|factor| !(1..=1000).contains(&factor)) {
            findings.add(place.key("factor"), "write a factor from 1 to 1000, such as 2");
        }
        let mut switch = |key: &str, text, choices: &[(&str, bool)], default| {
            findings.take(place.key(key), words::choose(text, choices)).flatten().unwrap_or(default)
        };
        let clamps = switch("over_max", &spec.over_max, &OVER_MAX, self.clamps);
        let stops = switch("on_give_up", &spec.on_give_up, &ON_GIVE_UP, self.stops);
        let retries = spec.retries.as_ref().and_then(|text| findings.take(place.key("retries"), parse_retries(text)));
        let mut scope_from = findings.each(place.key("scope_from"), &spec.scope_from, |text| parse_source(text));
        scope_from.extend_from_slice(&self.scope_from);
        let exception = |(source, value): (&String, &String)| {
            Some((findings.take(place.key("except").key(source), parse_source(source))?, value.trim().to_owned()))
        };
        Self {
            retries: retries.unwrap_or(self.retries),
            factor: spec.factor.unwrap_or(self.factor),
            except: spec.except.iter().filter_map(exception).chain(self.except.iter().cloned()).collect(),
            backoff,
            jitter,
            min_wait,
            max_wait,
            clamps,
            stops,
            scope_from,
        }
    }
}

fn read(source: &Source, response: &impl ResponseView) -> Option<Vec<u8>> {
    let mut found = Found::new(Normalizer::None);
    match source {
        Source::Header(name) => found.add(response.header(name)?.trim_ascii().into()),
        Source::Body(name) => {
            body::search_json(std::str::from_utf8(response.body()).ok()?, &name.dotted, &mut found).ok()?;
        }
        _ => {}
    }
    found.value.text().map(<[u8]>::to_vec)
}

fn parse_span(text: &str) -> Result<Duration, String> {
    match parse_period(text).map_err(|error| error.to_string())? {
        span if span > Duration::from_micros(HORIZON) => Err("the wait is too long; the most is 366day".into()),
        span => Ok(span),
    }
}

fn parse_retries(amount: &Amount) -> Result<Option<u64>, String> {
    match amount {
        Amount::Number(retries) => Ok(Some(*retries)),
        Amount::Text(text) if text.trim().eq_ignore_ascii_case("forever") => Ok(None),
        Amount::Text(text) => (text.trim().parse().map(Some))
            .map_err(|_| format!(r#"{} is not a number of retries; write one such as 3, or "forever""#, quoted(text))),
    }
}

fn parse_source(text: &str) -> Result<Source, String> {
    match Source::parse(text) {
        Ok(source @ (Source::Header(_) | Source::Body(_))) => Ok(source),
        _ => Err(format!("{} is not a part of a response; write header:NAME or body:NAME", quoted(text))),
    }
}

/// The profile as advice in Markdown, for the limits page.
pub(crate) struct Advice<'a>(pub(crate) &'a RetryProfile);

impl fmt::Display for Advice<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let profile = self.0;
        let [backoff, min, max] = [profile.backoff, profile.min_wait, profile.max_wait].map(format_period);
        if profile.clamps {
            write!(f, "Wait for any `Retry-After`, but at least {min} and at most {max}.")?;
        } else {
            write!(f, "Wait for any `Retry-After` up to {max}, and give up on a longer one.")?;
        }
        match profile.factor {
            1 => write!(f, " Without one, wait {backoff}.")?,
            factor => write!(f, " Without one, wait {backoff}, and {factor} times longer after each refusal.")?,
        }
        match profile.retries {
            None => f.write_str(" Send the same request until it passes.")?,
            Some(0) => f.write_str(" Do not send the request again.")?,
            Some(1) => f.write_str(" Send the same request once more.")?,
            Some(retries) => write!(f, " Send the same request at most {retries} more times.")?,
        }
        if profile.stops {
            f.write_str(" After giving up, make no more such calls until the application resumes them.")?;
        }
        for (source, value) in &profile.except {
            let place = match source {
                Source::Header(name) => format!("whose {} header is", code(name)),
                Source::Body(name) => format!("whose body has {} set to", code(&name.dotted)),
                _ => continue,
            };
            write!(f, " A refusal {place} {} comes from another limit: do not retry it.", code(value))?;
        }
        Ok(())
    }
}
