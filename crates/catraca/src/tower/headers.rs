//! A decision's headers in the types of the `http` crate, with as few allocations as those allow.

use std::sync::{LazyLock, OnceLock};

use catraca_policy::{Figures, HeaderText};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::gate::{GateDecision, Headers};

/// Adds those that the response does not have.
#[inline(always)]
pub(super) fn add_headers(added: &Headers, headers: &mut HeaderMap) {
    match added {
        Headers::None => {}
        Headers::Figures(figures) => add_figures(figures, headers),
        Headers::Of(decision) => add_any(decision, headers),
    }
}

fn add_figures(figures: &Figures, headers: &mut HeaderMap) {
    const LIMIT: HeaderName = HeaderName::from_static(Figures::NAMES[0]);
    const REMAINING: HeaderName = HeaderName::from_static(Figures::NAMES[1]);
    const RESET: HeaderName = HeaderName::from_static(Figures::NAMES[2]);
    let ([limit, remaining, reset], own) = (figures.values(), headers.keys_len());
    if let Some(limit) = limit {
        add(headers, own, LIMIT, limit_value(limit));
    }
    if let Some(remaining) = remaining {
        add(headers, own, REMAINING, number_value(remaining));
    }
    if let Some(reset) = reset {
        add(headers, own, RESET, number_value(reset));
    }
}

fn add_any(GateDecision { active, answer }: &GateDecision, headers: &mut HeaderMap) {
    let own = headers.keys_len();
    active.policy.headers(
        &answer.ruling,
        #[inline(always)]
        |name, text| {
            let value = match text {
                HeaderText::Number(number) => number_value(number),
                HeaderText::Text(text) => {
                    HeaderValue::from_str(&text).expect("a policy escapes what it puts in a header")
                }
            };
            add(headers, own, active.header_names[name].clone(), value);
        },
    );
}

/// Adds a header unless it is among the response's `own`.
#[inline(always)]
fn add(headers: &mut HeaderMap, own: usize, name: HeaderName, value: HeaderValue) {
    // For the few headers of a response, this is quicker than hashing the name.
    if own == 0 || !headers.keys().any(|known| *known == name) {
        // Only a map that is full refuses, and the response matters more than this header.
        _ = headers.try_insert(name, value);
    }
}

/// A process has few limits, so the first to come to each of these places keeps its text there for good.
#[inline(always)]
fn limit_value(limit: u64) -> HeaderValue {
    const PLACES: u64 = 61;
    static VALUES: [OnceLock<(u64, HeaderValue)>; PLACES as usize] = [const { OnceLock::new() }; _];
    match VALUES[(limit % PLACES) as usize].get_or_init(|| (limit, HeaderValue::from_static(limit.to_string().leak())))
    {
        (known, value) if *known == limit => value.clone(),
        _ => number_value(limit),
    }
}

/// A number below 10,000 allocates nothing.
#[inline(always)]
fn number_value(number: u64) -> HeaderValue {
    static SMALL: LazyLock<String> = LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    if number < 10_000 {
        let (end, digits) = (number as usize * 4 + 4, number.max(1).ilog10() as usize + 1);
        HeaderValue::from_static(&SMALL[end - digits..end])
    } else {
        number.into()
    }
}

#[test]
fn numbers_are_written_in_decimal() {
    for number in (0..10_002).chain([u64::MAX]) {
        assert_eq!([number_value(number), limit_value(number)], [number.to_string(), number.to_string()]);
    }
}
