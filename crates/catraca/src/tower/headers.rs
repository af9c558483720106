//! A decision's headers in the types of the `http` crate, with as few allocations as those allow.

use std::sync::LazyLock;

use catraca_policy::HeaderText;
use http::{HeaderMap, HeaderValue};

use crate::gate::GateDecision;

/// Adds those that the response does not have.
pub(super) fn add_headers(GateDecision { active, answer }: &GateDecision, headers: &mut HeaderMap) {
    let own = headers.keys_len();
    active.policy.headers(
        &answer.ruling,
        #[inline(always)]
        |name, text| {
            let name = &active.header_names[name];
            // For the few headers of a response, this is quicker than hashing the name.
            if own > 0 && headers.keys().any(|known| known == name) {
                return;
            }
            let value = match text {
                HeaderText::Number(number) => number_value(number),
                HeaderText::Text(text) => {
                    HeaderValue::from_str(&text).expect("a policy escapes what it puts in a header")
                }
            };
            // Only a map that is full refuses, and the response matters more than this header.
            _ = headers.try_insert(name.clone(), value);
        },
    );
}

/// A number below 10,000 allocates nothing, and a larger one once, where `HeaderValue::from` does twice.
#[inline(always)]
fn number_value(number: u64) -> HeaderValue {
    static SMALL: LazyLock<String> = LazyLock::new(|| (0..10_000).map(|number| format!("{number:04}")).collect());
    if number < 10_000 {
        let (end, digits) = (number as usize * 4 + 4, number.max(1).ilog10() as usize + 1);
        HeaderValue::from_static(&SMALL[end - digits..end])
    } else {
        HeaderValue::from_str(itoa::Buffer::new().format(number)).expect("digits are valid in a header")
    }
}

#[test]
fn numbers_are_written_in_decimal() {
    for number in (0..10_002).chain([u64::MAX]) {
        assert_eq!(number_value(number), number.to_string());
    }
}
