//! The ways in which a router might read one path.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::segment::Segments;

/// Whether some byte is wanted. On text as short as a path, a call to `memchr` costs more than this search.
#[inline(always)]
pub(crate) fn has_any(bytes: &[u8], is_wanted: impl Fn(u8) -> bool) -> bool {
    // With no early exit, the compiler tests a chunk in one step.
    let in_chunk = |chunk: &[u8; 16]| chunk.iter().fold(false, |found, &byte| found | is_wanted(byte));
    match bytes.last_chunk() {
        Some(last) => in_chunk(last) || bytes.as_chunks().0.iter().any(in_chunk),
        None => bytes.iter().any(|&byte| is_wanted(byte)),
    }
}

#[inline]
pub(crate) fn decode(segment: &[u8]) -> Cow<'_, [u8]> {
    if has_any(segment, |byte| byte == b'%') { percent_decode(segment).into() } else { segment.into() }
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
        if !has_any(path, |byte| byte == b'%' || byte == b'.') {
            return shape;
        }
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
    let is_dot = |at: usize| matches!(path[at..], [b'.', ..] | [b'%', b'2', b'e' | b'E', ..]);
    let mut at = end - 1;
    while at > 0 && path[at - 1] != b'/' {
        if is_dot(at) {
            return Some(at);
        }
        at -= 1;
    }
    None
}

/// The segment at `index`, if there is nothing in it to decode.
#[inline]
pub(crate) fn unescaped_segment(path: &[u8], index: usize) -> Option<&[u8]> {
    let mut segments = Segments::of(path);
    for _ in 0..index {
        segments.next();
    }
    segments.next().filter(|segment| !has_any(segment, |byte| byte == b'%'))
}

/// The decoded segment at `index`, or with `rest` all from there on.
pub(crate) fn capture(path: &[u8], index: usize, rest: bool) -> Cow<'_, [u8]> {
    let mut segments = Segments::of(path);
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
