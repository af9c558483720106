//! The `X-RateLimit` headers as bare numbers. A response that gets no others needs neither its policy nor a template.

use catraca_core::SECOND;

use crate::ruling::Gauge;
use crate::template::{Piece, Template};

/// What the headers of an allowed response say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Figures {
    set: FigureSet,
    numbers: [u64; 3],
}

impl Figures {
    /// The names of the headers.
    pub const NAMES: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];

    /// The value of each of [`NAMES`](Self::NAMES) that is sent.
    #[inline(always)]
    pub fn values(&self) -> [Option<u64>; 3] {
        [0, 1, 2].map(|index| self.set.has(index).then_some(self.numbers[index]))
    }
}

/// Which of [`Figures::NAMES`] a policy sends: a bit for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FigureSet(u64);

impl FigureSet {
    /// `None` if there is any other header, or one of these with another meaning.
    pub(crate) fn of<'a>(mut headers: impl Iterator<Item = (&'a String, &'a Template)>) -> Option<Self> {
        const MEANINGS: [Piece; 3] = [Piece::Limit, Piece::Remaining, Piece::Reset];
        headers.try_fold(Self(0), |set, (name, template)| {
            let index = Figures::NAMES.iter().position(|usual| usual == name)?;
            template.is_only(&MEANINGS[index]).then_some(Self(set.0 | 1 << index))
        })
    }

    /// Whether it sends none.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    fn has(self, index: usize) -> bool {
        self.0 & 1 << index != 0
    }

    /// The figures of a counter. `reset` gives ticks, and is called only if they are sent.
    #[inline(always)]
    pub fn figures(self, limit: u64, remaining: u64, reset: impl FnOnce() -> u64) -> Figures {
        Figures { set: self, numbers: [limit, remaining, if self.has(2) { reset().div_ceil(SECOND) } else { 0 }] }
    }

    /// The same from a gauge.
    #[inline(always)]
    pub fn read(self, gauge: &Gauge) -> Figures {
        self.figures(gauge.limit, gauge.remaining, || gauge.reset)
    }
}
