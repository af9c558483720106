//! The `X-RateLimit` headers as bare numbers. A response that gets no others needs neither its policy nor a template.

use crate::ruling::Gauge;
use crate::template::{Piece, Template};

/// What the headers of an allowed response say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figures {
    sent: Sent,
    numbers: [u64; 3],
}

impl Figures {
    /// The names of the headers.
    pub const NAMES: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];

    /// The value of each of [`NAMES`](Self::NAMES) that is sent.
    #[inline(always)]
    pub fn values(&self) -> [Option<u64>; 3] {
        [0, 1, 2].map(|index| self.sent.has(index).then_some(self.numbers[index]))
    }
}

/// A bit for each of [`Figures::NAMES`] that a policy sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Sent(u64);

impl Sent {
    /// `None` if there is any other header, or one of these with another meaning.
    pub(crate) fn among<'a>(mut headers: impl Iterator<Item = (&'a String, &'a Template)>) -> Option<Self> {
        const MEANINGS: [Piece; 3] = [Piece::Limit, Piece::Remaining, Piece::Reset];
        headers.try_fold(Self(0), |sent, (name, template)| {
            let index = Figures::NAMES.iter().position(|usual| usual == name)?;
            template.is_only(&MEANINGS[index]).then_some(Self(sent.0 | 1 << index))
        })
    }

    #[inline(always)]
    fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    #[inline(always)]
    pub(crate) fn figures(self, gauge: &Gauge) -> Figures {
        Figures { sent: self, numbers: [gauge.limit, gauge.remaining, gauge.reset_seconds()] }
    }
}
