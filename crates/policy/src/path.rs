//! The ways in which a router might read one path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::segment::Segments;

#[inline]
pub(crate) fn decode(segment: &[u8]) -> Cow<'_, [u8]> {
    if segment.contains(&b'%') { percent_decode(segment).into() } else { segment.into() }
}

/// How many readings a path may have.
pub(crate) enum Shape {
    /// No escape and no dot: one.
    Plain,
    /// Dots, of which none starts a segment: with and without a suffix.
    Dotted,
    /// Escapes, or what may be a dot segment.
    Ambiguous,
}

impl Shape {
    #[inline]
    pub(crate) fn of(path: &[u8]) -> Self {
        let mut shape = Self::Plain;
        for at in memchr::memchr2_iter(b'%', b'.', path) {
            if path[at] == b'%' || at == 0 || path[at - 1] == b'/' {
                return Self::Ambiguous;
            }
            shape = Self::Dotted;
        }
        shape
    }
}

/// The path with its dot segments resolved, if it has any. An empty segment may or may not absorb a `..`.
pub(crate) fn resolved(path: &[u8], keep_empty: bool) -> Option<Vec<u8>> {
    let segments = || path.split(|&byte| byte == b'/').filter(|segment| keep_empty || !segment.is_empty());
    segments().find(|segment| matches!(&*decode(segment), b"." | b".."))?;
    let mut kept = Vec::new();
    for segment in segments() {
        match &*decode(segment) {
            b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    Some(kept.join(&b'/'))
}

/// The length of the path without the format suffix of its last segment, if that has one.
pub(crate) fn without_suffix(path: &[u8]) -> Option<usize> {
    let end = path.iter().rposition(|&byte| byte != b'/')? + 1;
    let start = path[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let is_dot = |&at: &usize| path[at] == b'.' || path.get(at..at + 3).is_some_and(|x| x.eq_ignore_ascii_case(b"%2e"));
    (start + 1..end).rfind(is_dot)
}

/// The decoded segment at `index`, or with `rest` all from there on.
pub(crate) fn capture(path: &[u8], index: usize, rest: bool) -> Cow<'_, [u8]> {
    let mut segments = Segments::of(path).map(|segment| segment.bytes);
    let mut value = decode(segments.nth(index).unwrap_or_default());
    while rest && let Some(segment) = segments.next() {
        value.to_mut().push(b'/');
        value.to_mut().extend_from_slice(&decode(segment));
    }
    value
}

/// Whether some server could read the segment as a step to another directory.
pub(crate) fn may_traverse(segment: &[u8]) -> bool {
    decode(segment).split(|byte| matches!(byte, b'/' | b'\\' | b';')).any(|part| matches!(part, b"." | b".."))
}
