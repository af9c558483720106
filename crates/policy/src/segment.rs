//! Reads a path eight bytes at a time.

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;
/// The bit by which an ASCII letter's cases differ, in each byte.
const CASE_BITS: u64 = ONES << 5;

/// The segments of a path that are not empty.
#[derive(Clone, Copy)]
pub(crate) struct Segments<'a>(&'a [u8]);

impl<'a> Segments<'a> {
    #[inline(always)]
    pub(crate) fn of(path: &'a [u8]) -> Self {
        Self(path.strip_prefix(b"/").unwrap_or(path))
    }

    /// Moves to the start of the next segment, and gives the eight bytes from there.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u64> {
        if *self.0.first()? == b'/' {
            self.0 = without_slashes(self.0)?;
        }
        Some(first_word(self.0))
    }

    /// The segments after this one, if this one is `literal`. `peeked` is its start. The end need not be searched for.
    #[inline(always)]
    pub(crate) fn after(self, literal: &Literal, peeked: u64) -> Option<Self> {
        if !literal.first.matches(peeked) {
            return None;
        }
        match self.0.split_at_checked(literal.len)? {
            (segment, [b'/', rest @ ..] | rest @ []) if !literal.has_slash && literal.goes_on(segment) => {
                Some(Self(rest))
            }
            _ => None,
        }
    }
}

impl<'a> Iterator for Segments<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (mut word, mut end) = (self.peek()?, 0);
        loop {
            let others = word ^ (ONES * u64::from(b'/'));
            // The lowest bit that is set marks the first slash.
            let slashes = others.wrapping_sub(ONES) & !others & HIGH_BITS;
            end += slashes.trailing_zeros() as usize / 8;
            let Some((segment, unread @ [_, rest @ ..])) = self.0.split_at_checked(end) else {
                return Some(std::mem::take(&mut self.0));
            };
            if slashes != 0 {
                self.0 = rest;
                return Some(segment);
            }
            word = first_word(unread);
        }
    }
}

/// `None` if there is nothing else.
#[cold]
#[inline(never)]
fn without_slashes(path: &[u8]) -> Option<&[u8]> {
    path.iter().position(|&byte| byte != b'/').map(|start| &path[start..])
}

/// A route's segment, which matches in any ASCII case. It is not empty.
#[derive(Debug)]
pub(crate) struct Literal {
    first: Word,
    len: usize,
    /// The words that follow, of which the last ends where the literal does.
    rest: Box<[Word]>,
    /// Then only a decoded segment can be it.
    has_slash: bool,
}

/// Up to eight of a literal's bytes.
#[derive(Debug)]
struct Word {
    used: u64,
    letters: u64,
    lower_case: u64,
}

impl Word {
    fn new(bytes: &[u8]) -> Self {
        let of = |byte: fn(&u8) -> u8| bytes.iter().rfold(0, |word, next| word << 8 | u64::from(byte(next)));
        let letters = of(|byte| u8::from(byte.is_ascii_alphabetic()) << 5);
        Self { used: of(|_| u8::MAX), letters, lower_case: of(u8::to_ascii_lowercase) }
    }

    #[inline(always)]
    fn matches(&self, word: u64) -> bool {
        word & self.used | self.letters == self.lower_case
    }
}

impl Literal {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let (first, last) = (&bytes[..bytes.len().min(8)], bytes.len().saturating_sub(8));
        let rest = (8..bytes.len()).step_by(8).map(|at| Word::new(&bytes[at.min(last)..][..8])).collect();
        Self { first: Word::new(first), len: bytes.len(), rest, has_slash: bytes.contains(&b'/') }
    }

    #[inline(always)]
    pub(crate) fn is(&self, segment: &[u8]) -> bool {
        segment.len() == self.len && self.first.matches(first_word(segment)) && self.goes_on(segment)
    }

    /// Whether all but its first word match a segment of its length.
    #[inline(always)]
    fn goes_on(&self, segment: &[u8]) -> bool {
        match &*self.rest {
            [] => true,
            [between @ .., last] => {
                segment.last_chunk().is_some_and(|chunk| last.matches(u64::from_le_bytes(*chunk)))
                    && (between.is_empty() || matches_from_the_second(between, segment))
            }
        }
    }
}

#[inline(never)]
fn matches_from_the_second(words: &[Word], segment: &[u8]) -> bool {
    words.iter().zip(segment.chunks(8).skip(1)).all(|(word, chunk)| word.matches(first_word(chunk)))
}

/// The same for segments that differ only in ASCII case.
#[inline(always)]
pub(crate) fn hash(segment: &[u8]) -> u64 {
    segment.chunks(8).fold(0, |hash, chunk| {
        let product = u128::from(hash ^ (first_word(chunk) | CASE_BITS)) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

/// The first eight bytes, with zeros past the end.
#[inline(always)]
fn first_word(bytes: &[u8]) -> u64 {
    if let Some(whole) = bytes.first_chunk() {
        return u64::from_le_bytes(*whole);
    }
    let last = bytes.len().saturating_sub(1);
    match (bytes.first_chunk(), bytes.last_chunk(), bytes) {
        (Some(low), Some(high), _) => {
            u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << (8 * (last - 3))
        }
        (.., []) => 0,
        _ => [0, last / 2, last].into_iter().fold(0, |word, at| word | u64::from(bytes[at]) << (8 * at)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_splits_and_matches_as_a_plain_loop_would() {
        let text = b"/a//Bc/\xc1\0.0@Z[`/abcdefgh/ABCDEFGHI/0123456789abcdef/0123456789abcdefG//x/";
        let slices = || (0..text.len()).flat_map(|start| (start..=text.len()).map(move |end| &text[start..end]));
        let literals: Vec<_> = slices().filter(|bytes| (1..28).contains(&bytes.len())).collect();
        let literals: Vec<_> =
            literals.iter().map(|bytes| (bytes, Literal::new(&bytes.to_ascii_uppercase()))).collect();
        for path in slices() {
            let expected: Vec<_> = path.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
            let mut segments = Segments::of(path);
            assert_eq!(segments.collect::<Vec<_>>(), expected);
            let Some(peeked) = segments.peek() else { continue };
            for (bytes, literal) in &literals {
                let is_first = expected[0].eq_ignore_ascii_case(bytes);
                assert_eq!(segments.after(literal, peeked).map(Vec::from_iter), is_first.then(|| expected[1..].into()));
                assert_eq!(literal.is(path), path.eq_ignore_ascii_case(bytes));
            }
        }
    }

    #[test]
    fn only_the_case_of_ascii_letters_is_ignored() {
        for (a, b) in (0..=255_u8).flat_map(|a| (0..=255).map(move |b| (a, b))) {
            assert_eq!(Literal::new(&[b'x', a]).is(&[b'X', b]), a.eq_ignore_ascii_case(&b));
            assert!(!a.eq_ignore_ascii_case(&b) || hash(&[b'x', a]) == hash(&[b'X', b]));
        }
    }
}
