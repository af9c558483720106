//! Splits a path eight bytes at a time, and digests each segment on the way.

const ONES: u64 = u64::from_le_bytes([1; 8]);
const HIGH_BITS: u64 = ONES << 7;

/// One segment of a path. Segments that differ only in ASCII case are equal.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub(crate) bytes: &'a [u8],
    /// Up to eight bytes, the bytes themselves in lower case.
    pub(crate) digest: u64,
}

impl<'a> Segment<'a> {
    /// All of `bytes`, even if they were decoded to hold a slash.
    pub(crate) fn whole(bytes: &'a [u8]) -> Self {
        let digest = (0..bytes.len()).step_by(8).fold(0, |digest, at| absorb(digest, word_at(bytes, at)));
        Self { bytes, digest }
    }

    #[inline(always)]
    pub(crate) fn is(self, other: Self) -> bool {
        self.digest == other.digest
            && self.bytes.len() == other.bytes.len()
            && (self.bytes.len() <= 8 || self.bytes == other.bytes || self.bytes.eq_ignore_ascii_case(other.bytes))
    }
}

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
}

impl<'a> Iterator for Segments<'a> {
    type Item = Segment<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Segment<'a>> {
        while *self.path.get(self.at)? == b'/' {
            self.at += 1;
        }
        let (start, mut digest) = (self.at, 0);
        let end = loop {
            let word = word_at(self.path, self.at);
            let others = word ^ (ONES * u64::from(b'/'));
            // The lowest bit that is set marks the first slash.
            let slashes = others.wrapping_sub(ONES) & !others & HIGH_BITS;
            if slashes != 0 {
                let bits = slashes.trailing_zeros() - 7;
                digest = if bits == 0 { digest } else { absorb(digest, word & ((1 << bits) - 1)) };
                break self.at + bits as usize / 8;
            }
            digest = absorb(digest, word);
            self.at += 8;
            if self.at >= self.path.len() {
                break self.path.len();
            }
        };
        self.at = end + 1;
        Some(Segment { bytes: &self.path[start..end], digest })
    }
}

/// The eight bytes from `at`, which is inside `bytes`, with zeros past the end.
#[inline(always)]
fn word_at(bytes: &[u8], at: usize) -> u64 {
    let Some(last) = bytes.len().checked_sub(8) else {
        return bytes[at..].iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
    };
    let from = at.min(last);
    bytes[from..].first_chunk().map_or(0, |chunk| u64::from_le_bytes(*chunk) >> (8 * (at - from)))
}

#[inline(always)]
fn absorb(digest: u64, word: u64) -> u64 {
    let at_least = |byte: u8| (word & !HIGH_BITS) + ONES * u64::from(0x80 - byte);
    let capitals = at_least(b'A') & !at_least(b'Z' + 1) & !word & HIGH_BITS;
    digest.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29) ^ (word | capitals >> 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_splits_and_digests_as_a_plain_loop_would() {
        let text = b"/a//Bc/\xc1\0.0@Z[`/abcdefgh/ABCDEFGHI/0123456789abcdef/0123456789abcdefG//x/";
        for path in (0..text.len()).flat_map(|start| (start..=text.len()).map(move |end| &text[start..end])) {
            let expected: Vec<_> = path.split(|&byte| byte == b'/').filter(|part| !part.is_empty()).collect();
            assert_eq!(Segments::of(path).map(|segment| segment.bytes).collect::<Vec<_>>(), expected);
            assert!(Segments::of(path).all(|segment| segment.is(Segment::whole(&segment.bytes.to_ascii_lowercase()))));
        }
    }

    #[test]
    fn only_the_case_of_ascii_letters_is_ignored() {
        for (a, b) in (0..=255_u8).flat_map(|a| (0..=255).map(move |b| (a, b))) {
            assert_eq!(Segment::whole(&[b'x', a]).is(Segment::whole(&[b'X', b])), a.eq_ignore_ascii_case(&b));
        }
    }
}
