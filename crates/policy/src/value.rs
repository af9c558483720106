//! The value of a field, and how its spellings are made equal.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'r> {
    Absent,
    /// The client's address.
    Address,
    Text(Cow<'r, [u8]>),
    /// From a body whose content type may make the handler ignore it: good for a key, not for `unless`.
    Doubtful(Cow<'r, [u8]>),
    /// Something is there, but it is not one plain value.
    Unreadable,
    /// Two different values.
    Conflict,
}

impl<'r> Value<'r> {
    #[inline]
    pub(crate) fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) | Self::Doubtful(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Absent => Value::Absent,
            Self::Address => Value::Address,
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Doubtful(text) => Value::Doubtful(text.into_owned().into()),
            Self::Unreadable => Value::Unreadable,
            Self::Conflict => Value::Conflict,
        }
    }

    /// What a field holds that was given both this and `other`.
    pub(crate) fn and(self, other: Value<'r>) -> Value<'r> {
        match (self, other) {
            (Self::Absent, value) | (value, Self::Absent) => value,
            (first, second) if first.text() == second.text() && second != Self::Conflict => first,
            _ => Self::Conflict,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Normalizer {
    #[default]
    None,
    Email,
    Integer,
    Lowercase,
}

impl Normalizer {
    /// Whether `raw` is a value as it stands. Most are.
    #[inline(always)]
    pub(crate) fn keeps(self, raw: &[u8]) -> bool {
        let Some(first) = raw.first() else { return false };
        match self {
            Self::None => first.is_ascii_graphic(),
            Self::Integer => *first != b'0' && raw.iter().all(u8::is_ascii_digit),
            Self::Email | Self::Lowercase => {
                raw.iter().all(|byte| byte.is_ascii_graphic() && !byte.is_ascii_uppercase())
            }
        }
    }

    #[inline(always)]
    pub(crate) fn read(self, raw: Cow<'_, [u8]>) -> Value<'_> {
        if self.keeps(&raw) { Value::Text(raw) } else { self.normalize(raw) }
    }

    fn normalize(self, raw: Cow<'_, [u8]>) -> Value<'_> {
        if is_blank(&raw) {
            return Value::Absent;
        }
        match self {
            Self::None => Value::Text(raw),
            Self::Integer => integer(&raw),
            Self::Email | Self::Lowercase => {
                let mut text = String::from_utf8_lossy(&raw).into_owned();
                text.retain(|letter| self == Self::Lowercase || !letter.is_whitespace());
                Value::Text(text.to_lowercase().into_bytes().into())
            }
        }
    }
}

#[inline]
fn is_blank(raw: &[u8]) -> bool {
    !raw.first().is_some_and(u8::is_ascii_graphic) && std::str::from_utf8(raw).is_ok_and(|text| text.trim().is_empty())
}

/// Reads the leading integer, as lenient frameworks do: for them `007`, `+7`, `0_7` and `7-acme` all name account 7.
fn integer(raw: &[u8]) -> Value<'static> {
    let (sign, unsigned): (&[u8], _) = match raw.trim_ascii() {
        [b'-', unsigned @ ..] => (b"-", unsigned),
        [b'+', unsigned @ ..] | unsigned => (b"", unsigned),
    };
    let is_digit = |at: usize| unsigned.get(at).is_some_and(u8::is_ascii_digit);
    let belongs = |&at: &usize| is_digit(at) || (at > 0 && unsigned[at] == b'_' && is_digit(at + 1));
    let digits: Vec<u8> =
        (0..unsigned.len()).take_while(belongs).map(|at| unsigned[at]).filter(u8::is_ascii_digit).collect();
    match digits.iter().position(|&digit| digit != b'0') {
        Some(first) => Value::Text([sign, &digits[first..]].concat().into()),
        None if digits.is_empty() => Value::Unreadable,
        None => Value::Text(Cow::Borrowed(b"0")),
    }
}

/// Gathers the values that one name is given.
#[derive(Debug)]
pub(crate) struct Found<'r> {
    pub(crate) normalizer: Normalizer,
    pub(crate) value: Value<'r>,
}

impl<'r> Found<'r> {
    #[inline]
    pub(crate) fn new(normalizer: Normalizer) -> Self {
        Self { normalizer, value: Value::Absent }
    }

    #[inline]
    pub(crate) fn add(&mut self, raw: Cow<'r, [u8]>) {
        self.merge(self.normalizer.read(raw));
    }

    pub(crate) fn add_text(&mut self, text: Cow<'r, str>) {
        self.add(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        });
    }

    pub(crate) fn add_unreadable(&mut self) {
        self.merge(Value::Unreadable);
    }

    #[inline]
    pub(crate) fn merge(&mut self, value: Value<'r>) {
        self.value = std::mem::replace(&mut self.value, Value::Absent).and(value);
    }

    /// Notes that the handler may not see what was found here, or may see what was not.
    pub(crate) fn doubt(&mut self) {
        self.value = match std::mem::replace(&mut self.value, Value::Absent) {
            Value::Absent => Value::Unreadable,
            Value::Text(text) => Value::Doubtful(text),
            other => other,
        };
    }
}
