//! The words of the format, read in any letter case.

use catraca_core::{Algorithm, Charging, FailureMode};

use crate::problem::{quoted, suggest};
use crate::value::Normalizer;

pub(crate) const ALGORITHMS: [(&str, Algorithm); 3] =
    [("fixed-window", Algorithm::FixedWindow), ("gcra", Algorithm::Gcra), ("sliding-log", Algorithm::SlidingLog)];

pub(crate) const CHARGING: [(&str, Charging); 2] =
    [("all-or-nothing", Charging::AllOrNothing), ("in-order", Charging::InOrder)];

pub(crate) const FAILURE_MODES: [(&str, FailureMode); 3] =
    [("local", FailureMode::Local), ("allow", FailureMode::Allow), ("deny", FailureMode::Deny)];

pub(crate) const NORMALIZERS: [(&str, Normalizer); 3] =
    [("email", Normalizer::Email), ("integer", Normalizer::Integer), ("lowercase", Normalizer::Lowercase)];

pub(crate) const ORIGINS: [(&str, ()); 3] = [("stated", ()), ("upstream", ()), ("assumed", ())];

pub(crate) const HEADER_SETS: [(&str, &[(&str, &str)]); 3] = [
    ("none", &[]),
    (
        "x-ratelimit",
        &[
            ("x-ratelimit-limit", "${limit}"),
            ("x-ratelimit-remaining", "${remaining}"),
            ("x-ratelimit-reset", "${reset}"),
        ],
    ),
    // Draft 10 of draft-ietf-httpapi-ratelimit-headers.
    (
        "ietf",
        &[
            ("ratelimit-policy", r#""${rule}";q=${limit};w=${period}"#),
            ("ratelimit", r#""${rule}";r=${remaining};t=${reset}"#),
        ],
    ),
];

/// The meaning of a setting's word, if it is set.
pub(crate) fn choose<T: Copy>(text: &Option<String>, choices: &[(&str, T)]) -> Result<Option<T>, String> {
    let Some(text) = text else { return Ok(None) };
    let word = text.trim().replace(['_', ' '], "-");
    match choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(&word)) {
        Some(&(_, choice)) => Ok(Some(choice)),
        None => {
            Err(format!("{} is not known; {}", quoted(text), suggest(&word, choices.iter().map(|(known, _)| *known))))
        }
    }
}

pub(crate) fn header_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if !(1..=128).contains(&name.len()) || !name.bytes().all(is_token) {
        return Err(format!(r#"{} is not a header name; write one such as "x-api-key""#, quoted(text)));
    }
    Ok(name.to_ascii_lowercase())
}
