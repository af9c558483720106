//! One route of a policy, such as `POST /users/{id}`.

use std::fmt;

use crate::method::Method;
use crate::path;
use crate::problem::quoted;

const MAX_SEGMENTS: usize = 32;
const MAX_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Segment {
    /// Decoded, and in lower case.
    Literal(Box<[u8]>),
    One(Box<str>),
    Rest(Box<str>),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub(crate) method: Method,
    pub(crate) segments: Vec<Segment>,
    /// The path as written, under its prefix.
    written: String,
    /// The segments and the bytes of `written` before its first capture, if it has one.
    stem: Option<(usize, usize)>,
}

impl Route {
    pub(crate) fn parse(text: &str, prefix: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a route may be at most {MAX_BYTES} bytes long"));
        }
        let (method, path) = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [path] if path.starts_with('/') => (Method::ANY, path),
            [method, path] if path.starts_with('/') => (Method::parse(method)?, path),
            _ => return Err(format!(r#"{} is not a route; write one such as "POST /users/{{id}}""#, quoted(text))),
        };
        if path.contains(['?', '#']) {
            return Err(format!(r#"{} has a query; leave it out, and use when = ["query:NAME"]"#, quoted(text)));
        }
        let written = format!("{prefix}{path}");
        let parts = || written.split('/').filter(|part| !part.is_empty());
        if parts().count() > MAX_SEGMENTS {
            return Err(format!("a route may have at most {MAX_SEGMENTS} segments; end it with {{*rest}}"));
        }
        let segments = parts().map(parse_segment).collect::<Result<Vec<_>, _>>()?;
        if segments.iter().rev().skip(1).any(|segment| matches!(segment, Segment::Rest(_))) {
            return Err(format!("in {}, {{*name}} takes the rest of the path, so put it last", quoted(text)));
        }
        let stem = written
            .find('{')
            .map(|bytes| (segments.iter().take_while(|segment| segment.name().is_none()).count(), bytes));
        let route = Self { method, segments, stem, written };
        let mut captures = route.segments.iter().enumerate().filter_map(|(at, segment)| Some((at, segment.name()?)));
        match captures.find(|&(at, name)| route.capture(name).is_some_and(|(first, _)| first != at)) {
            Some((_, name)) => Err(format!("{} captures {} twice; rename one", quoted(text), quoted(name))),
            None => Ok(route),
        }
    }

    /// The index of the segment captured as `name`, and whether it takes the rest.
    #[inline]
    pub(crate) fn capture(&self, name: &str) -> Option<(usize, bool)> {
        let index = self.segments.iter().position(|segment| segment.name() == Some(name))?;
        Some((index, matches!(self.segments[index], Segment::Rest(_))))
    }

    /// How many segments were skipped, and the rest of `path`. Those before the first capture are, if it spells them as
    /// the route does.
    #[inline(always)]
    pub(crate) fn skip_stem<'p>(&self, path: &'p [u8]) -> (usize, &'p [u8]) {
        let (segments, bytes) = self.stem.unwrap_or_default();
        path.strip_prefix(&self.written.as_bytes()[..bytes]).map_or((0, path), |rest| (segments, rest))
    }

    /// Matches the path as sent. An exemption must not be wider than the handler that it was meant for.
    #[inline(always)]
    pub(crate) fn matches_exactly(&self, method: &str, path: &str) -> bool {
        (self.stem.is_some() || self.written.len() == path.len()) && self.compare(method, path)
    }

    #[inline(never)]
    fn compare(&self, method: &str, path: &str) -> bool {
        (if self.stem.is_some() { self.fills_captures(path) } else { self.written == path })
            && self.method.includes(Method::of_request(method))
    }

    fn fills_captures(&self, path: &str) -> bool {
        let mut sent = path.split('/');
        let stays = |segment: &str| !path::may_traverse(segment.as_bytes());
        for part in self.written.split('/') {
            if part.starts_with("{*") {
                return sent.all(stays);
            }
            let fits = |segment: &str| {
                if part.starts_with('{') { !segment.is_empty() && stays(segment) } else { segment == part }
            };
            if !sent.next().is_some_and(fits) {
                return false;
            }
        }
        sent.next().is_none()
    }

    /// The method and path of one request that it matches.
    pub(crate) fn example(&self) -> (&'static str, String) {
        (self.method.name().unwrap_or("GET"), self.written.clone())
    }

    /// Whether every request that `other` matches is matched by this route too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        if !self.method.includes(other.method) {
            return false;
        }
        let mut theirs = other.segments.iter();
        for own in &self.segments {
            match (own, theirs.next()) {
                (Segment::Rest(_), _) => return true,
                (Segment::One(_), Some(Segment::One(_) | Segment::Literal(_))) => {}
                (Segment::Literal(_), Some(literal)) if own == literal => {}
                _ => return false,
            }
        }
        theirs.next().is_none()
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.method.name() {
            Some(method) => write!(f, "{method} {}", self.written),
            None => f.write_str(&self.written),
        }
    }
}

impl Segment {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Literal(_) => None,
            Self::One(name) | Self::Rest(name) => Some(name),
        }
    }
}

fn parse_segment(text: &str) -> Result<Segment, String> {
    let is_name = |name: &&str| !name.is_empty() && !name.contains(['{', '}', '*']);
    let inner = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}'));
    if let Some(name) = inner.and_then(|inner| inner.strip_prefix('*')).filter(is_name) {
        Ok(Segment::Rest(name.into()))
    } else if let Some(name) = inner.filter(is_name) {
        Ok(Segment::One(name.into()))
    } else if text.contains(['{', '}', '*']) || text.starts_with(':') {
        Err(format!(
            "{} is not a segment; write {{name}} for one whole segment, or {{*name}} for the rest",
            quoted(text)
        ))
    } else if matches!(&*path::decode(text.as_bytes()), b"." | b"..") {
        Err("a route has no dot segments; write the path that they lead to".to_owned())
    } else {
        Ok(Segment::Literal(path::decode(text.as_bytes()).to_ascii_lowercase().into()))
    }
}
