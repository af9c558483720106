//! From a ruling to the status, headers and body that the client gets.

use std::collections::BTreeSet;

use catraca_core::Outcome;

use crate::compile::Compiled;
use crate::figures::FigureSet;
use crate::findings::{Findings, Place};
use crate::plan::Rejection;
use crate::problem::quoted;
use crate::rule::Rule;
use crate::ruling::{Gauge, Refusal, Ruling};
use crate::spec::ResponseSpec;
use crate::template::{Escape, Facts, HeaderText, Template};
use crate::words;

const PROBLEM: &str = "application/problem+json";

/// The headers of a refusal. Those from templates follow them.
const FIXED_HEADERS: [&str; 2] = ["content-type", "retry-after"];

#[derive(Debug)]
pub(crate) struct Responses {
    status: u16,
    sends_retry_after: bool,
    content_type: String,
    body: Option<Template>,
    body_for_good: Option<Template>,
    pub(crate) header_names: Vec<String>,
    pub(crate) headers: Vec<Template>,
    /// Present if `headers` are all bare figures.
    pub(crate) figures: Option<FigureSet>,
}

impl Responses {
    pub(crate) fn new(spec: &ResponseSpec, rules: &[Rule], findings: &mut Findings<'_>) -> Self {
        let place = Place::top("response");
        let labels: BTreeSet<&str> = rules.iter().flat_map(|rule| rule.labels.keys()).map(String::as_str).collect();
        let labels: Vec<&str> = labels.into_iter().collect();
        let status = spec.status.unwrap_or(429);
        if !(400..=599).contains(&status) {
            findings.add(place.key("status"), "write a status from 400 to 599, such as 429");
        }
        let content_type = match (&spec.content_type, &spec.body) {
            (Some(content_type), _) => content_type.trim(),
            (None, Some(body)) if body.trim_start().starts_with('{') => "application/json",
            (None, Some(_)) => "text/plain",
            (None, None) => PROBLEM,
        };
        findings.take(place.key("content_type"), header_text(content_type));
        let mut body = |key: &str, text: &Option<String>| {
            let template = body_template(text.as_ref()?, Escape::for_body(content_type), &labels, rules);
            findings.take(place.key(key), template)
        };
        let mut responses = Self {
            status,
            sends_retry_after: spec.retry_after.unwrap_or(true),
            content_type: content_type.to_owned(),
            body: body("body", &spec.body),
            body_for_good: body("body_for_good", &spec.body_for_good),
            header_names: FIXED_HEADERS.map(String::from).into(),
            headers: Vec::new(),
            figures: None,
        };
        let set = words::choose(&spec.rate_limit_headers, &words::HEADER_SETS);
        let set = findings.take(place.key("rate_limit_headers"), set).flatten().unwrap_or_default();
        for (name, text) in set.iter().copied().chain(spec.headers.iter().map(|(name, text)| (&**name, &**text))) {
            findings.take(place.key("headers").key(name), responses.set_header(name, text, &labels));
        }
        responses.figures = FigureSet::of(responses.header_names[FIXED_HEADERS.len()..].iter().zip(&responses.headers));
        responses
    }

    fn set_header(&mut self, name: &str, text: &str, labels: &[&str]) -> Result<(), String> {
        let name = words::header_name(name)?;
        if FIXED_HEADERS.contains(&&*name) || ["content-length", "transfer-encoding"].contains(&&*name) {
            return Err(format!("{name} cannot be set here; use content_type or retry_after under [response]"));
        }
        let template = Template::parse(header_text(text.trim())?, Escape::Header, labels)?;
        match self.header_names.iter().position(|known| *known == name) {
            Some(index) => self.headers[index - FIXED_HEADERS.len()] = template,
            None => {
                self.header_names.push(name);
                self.headers.push(template);
            }
        }
        Ok(())
    }
}

fn header_text(text: &str) -> Result<&str, String> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Ok(text);
    }
    Err(format!("{} cannot be sent in a header; write one line of ASCII", quoted(text)))
}

fn body_template(text: &str, escape: Escape, labels: &[&str], rules: &[Rule]) -> Result<Template, String> {
    let template = Template::parse(text, escape, labels)?;
    if let Some(rule) = rules.first().filter(|_| escape == Escape::Json) {
        let gauge = Gauge { rule: 0, remaining: 0, limit: 1, period: 1, reset: 1 };
        let sample = template.body(Facts { rule, gauge: &gauge, retry_after: Some(1) });
        serde_json::from_str::<serde::de::IgnoredAny>(&sample)
            .map_err(|error| format!("this is not JSON ({error} of the body); mend it, or set content_type"))?;
    }
    Ok(template)
}

/// Whether the policy's own status and templates answer, and not a problem of ours.
fn is_rate_limit(refusal: Refusal) -> bool {
    matches!(refusal, Refusal::Limited { outcome, .. } if outcome != Outcome::Unavailable)
}

impl Compiled {
    #[inline]
    fn facts<'a>(&'a self, ruling: &'a Ruling) -> Option<Facts<'a>> {
        let gauge = ruling.advertised.as_ref().filter(|_| ruling.refusal.is_none_or(is_rate_limit))?;
        Some(Facts { rule: &self.rules[gauge.rule], gauge, retry_after: ruling.retry_after_seconds() })
    }

    pub(crate) fn status(&self, refusal: Refusal) -> u16 {
        match refusal {
            Refusal::Limited { outcome: Outcome::Unavailable, .. } => 503,
            Refusal::Limited { .. } => self.responses.status,
            Refusal::Rejected(Rejection::Conflict(_) | Rejection::UnreadableCost(_) | Rejection::BrokenBody) => 400,
            Refusal::Rejected(Rejection::Blocked) => 403,
            Refusal::Rejected(Rejection::BodyTooLarge) => 413,
            Refusal::Rejected(Rejection::NoPeer) => 500,
        }
    }

    #[inline]
    pub(crate) fn headers<'a>(&'a self, ruling: &'a Ruling, mut add: impl FnMut(usize, HeaderText<'a>)) {
        let responses = &self.responses;
        if let Some(refusal) = ruling.refusal {
            add(0, HeaderText::Text(if is_rate_limit(refusal) { &responses.content_type } else { PROBLEM }.into()));
            if let Some(seconds) = ruling.retry_after_seconds().filter(|_| responses.sends_retry_after) {
                add(1, HeaderText::Number(seconds));
            }
        }
        let Some(facts) = self.facts(ruling) else { return };
        for (index, template) in responses.headers.iter().enumerate() {
            if let Some(text) = template.header(facts) {
                add(FIXED_HEADERS.len() + index, text);
            }
        }
    }

    pub(crate) fn body(&self, ruling: &Ruling, refusal: Refusal) -> String {
        let Responses { body, body_for_good, .. } = &self.responses;
        let template = body_for_good.as_ref().filter(|_| ruling.retry_after().is_none()).or(body.as_ref());
        if let Some((template, facts)) = template.zip(self.facts(ruling)) {
            return template.body(facts);
        }
        let status = self.status(refusal);
        let title = match status {
            400 => "Bad Request",
            403 => "Forbidden",
            413 => "Content Too Large",
            500 => "Internal Server Error",
            503 => "Service Unavailable",
            _ => "Too Many Requests",
        };
        let detail = serde_json::Value::from(self.detail(ruling, refusal));
        format!(r#"{{"type":"about:blank","title":"{title}","status":{status},"detail":{detail}}}"#)
    }

    pub(crate) fn detail(&self, ruling: &Ruling, refusal: Refusal) -> String {
        match refusal {
            Refusal::Limited { outcome: Outcome::Unavailable, .. } => "The rate limit cannot be checked now.".into(),
            Refusal::Limited { .. } => match ruling.retry_after_seconds() {
                Some(seconds) => format!("Rate limit exceeded. Try again in {seconds} s."),
                None if ruling.advertised.is_some_and(|gauge| gauge.limit == 0) => {
                    "Such requests are not allowed.".into()
                }
                None => "The request costs more than the rate limit ever allows.".into(),
            },
            Refusal::Rejected(Rejection::Blocked) => "Requests from this address are blocked.".into(),
            Refusal::Rejected(Rejection::Conflict(field)) => {
                format!("The request gives {} two different values. Send it once.", self.fields[field].name)
            }
            Refusal::Rejected(Rejection::UnreadableCost(field)) => {
                format!("The request's cost cannot be read: {} must be a whole number.", self.fields[field].name)
            }
            Refusal::Rejected(Rejection::BrokenBody) => "The request's body could not be received.".into(),
            Refusal::Rejected(Rejection::BodyTooLarge) => {
                format!("The request's body may be at most {} bytes.", self.max_body_bytes)
            }
            Refusal::Rejected(Rejection::NoPeer) => {
                "The server does not give its rate limiter the client's address. Its log says how to mend this.".into()
            }
        }
    }
}
