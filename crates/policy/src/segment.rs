//! Reads a path eight bytes at a time.

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;
/// The bit by which an ASCII letter's cases differ, in each byte.
const CASE_BITS: u64 = ONES << 5;

/// The segments of a path that are not empty.
#[derive(Clone, Copy)]
pub(crate) struct Segments<'a> {
    path: &'a [u8],
    at: usize,
}

impl<'a> Segments<'a> {
    #[inline(always)]
    pub(crate) fn of(path: &'a [u8]) -> Self {
        Self { path, at: 0 }
    }

    /// Moves to the start of the next segment, and gives the eight bytes from there.
    #[inline(always)]
    pub(crate) fn peek(&mut self) -> Option<u64> {
        while *self.path.get(self.at)? == b'/' {
            self.at += 1;
        }
        Some(word_at(self.path, self.at))
    }

    /// The segments after this one, if this one is `literal`. `peeked` is its start. The end need not be searched for.
    #[inline(always)]
    pub(crate) fn after(self, literal: &Literal, peeked: u64) -> Option<Self> {
        let end = self.at + literal.len;
        (literal.first.matches(peeked)
            && self.path.get(end).map_or(end == self.path.len(), |&byte| byte == b'/')
            && !literal.has_slash
            && literal.goes_on(self.path, self.at))
        .then_some(Self { at: end + 1, ..self })
    }
}

impl<'a> Iterator for Segments<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (mut word, start) = (self.peek()?, self.at);
        let end = loop {
            let others = word ^ (ONES * u64::from(b'/'));
            // The lowest bit that is set marks the first slash.
            let slashes = others.wrapping_sub(ONES) & !others & HIGH_BITS;
            if slashes != 0 {
                break self.at + slashes.trailing_zeros() as usize / 8;
            }
            self.at += 8;
            if self.at >= self.path.len() {
                break self.path.len();
            }
            word = word_at(self.path, self.at);
        };
        self.at = end + 1;
        Some(&self.path[start..end])
    }
}

/// A route's segment, which matches in any ASCII case. It is not empty.
#[derive(Debug)]
pub(crate) struct Literal {
    first: Word,
    len: usize,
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
        let (first, rest) = bytes.split_at(bytes.len().min(8));
        let rest = rest.chunks(8).map(Word::new).collect();
        Self { first: Word::new(first), len: bytes.len(), rest, has_slash: bytes.contains(&b'/') }
    }

    #[inline(always)]
    pub(crate) fn is(&self, segment: &[u8]) -> bool {
        segment.len() == self.len && self.first.matches(word_at(segment, 0)) && self.goes_on(segment, 0)
    }

    /// Whether all but its first word match what starts at `start`, where `bytes` has room for it.
    #[inline(always)]
    fn goes_on(&self, bytes: &[u8], mut start: usize) -> bool {
        self.rest.iter().all(|word| {
            start += 8;
            word.matches(word_at(bytes, start))
        })
    }
}

/// The same for segments that differ only in ASCII case.
#[inline(always)]
pub(crate) fn hash(segment: &[u8]) -> u64 {
    (0..segment.len()).step_by(8).fold(0, |hash, at| {
        let product = u128::from(hash ^ (word_at(segment, at) | CASE_BITS)) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    })
}

/// The eight bytes from `at`, which is inside `bytes`, with zeros past the end.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    match (bytes[at..].first_chunk(), bytes.last_chunk()) {
        (Some(whole), _) => u64::from_le_bytes(*whole),
        (None, Some(last)) => u64::from_le_bytes(*last) >> (8 * (at + 8 - bytes.len())),
        (None, None) => bytes[at..].iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_splits_and_matches_as_a_plain_loop_would() {
        let text = b"/a//Bc/\xc1\0.0@Z[`/abcdefgh/ABCDEFGHI/0123456789abcdef/0123456789abcdefG//x/";
        let slices = || (0..text.len()).flat_map(|start| (start..=text.len()).map(move |end| &text[start..end]));
        let literals: Vec<_> = slices().filter(|bytes| (1..20).contains(&bytes.len())).collect();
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
