use crate::problem::{quoted, suggest};

#[rustfmt::skip]
const NAMES: [&str; 19] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "CONNECT", "QUERY",
    "PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT", "PURGE",
];

/// A set of HTTP methods: a bit for each of `NAMES`, and one more for all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Method(u32);

impl Method {
    pub(crate) const ANY: Self = Self(u32::MAX);

    /// What a route that names `text` takes. GET includes HEAD.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match position(text) {
            Some(0) => Ok(Self(0b11)),
            Some(index) => Ok(Self(1 << index)),
            None => Err(format!("{} is not an HTTP method; {}", quoted(text), suggest(text, NAMES))),
        }
    }

    #[inline]
    pub(crate) fn of_request(sent: &str) -> Self {
        let usual = NAMES[..6].iter().position(|&name| name == sent);
        Self(1 << usual.or_else(|| position(sent)).unwrap_or(NAMES.len()))
    }

    #[inline]
    pub(crate) fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// As a route writes it. `None` for any.
    pub(crate) fn name(self) -> Option<&'static str> {
        (self != Self::ANY).then(|| NAMES[self.0.trailing_zeros() as usize])
    }
}

fn position(text: &str) -> Option<usize> {
    NAMES.iter().position(|name| name.eq_ignore_ascii_case(text))
}
