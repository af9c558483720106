use std::collections::HashMap;
use std::hash::Hash;

const CAPACITY: usize = 28_000;

/// Finds the most frequent items of a stream in fixed memory, by the Misra-Gries method.
pub(super) struct Ranking<T> {
    /// The times seen since the item came in, and its weight, which every purge lowers. Items go by their secret hash,
    /// so that the table fits in the cache.
    counts: HashMap<u64, (u64, u64, Box<T>), ahash::RandomState>,
    pub(super) is_exact: bool,
}

impl<T: Hash> Ranking<T> {
    pub(super) fn new() -> Self {
        Self { counts: HashMap::default(), is_exact: true }
    }

    pub(super) fn add(&mut self, item: T) {
        let hash = self.counts.hasher().hash_one(&item);
        let (seen, weight, _) = self.counts.entry(hash).or_insert_with(|| (0, 0, Box::new(item)));
        (*seen, *weight) = (*seen + 1, *weight + 1);
        if self.counts.len() == CAPACITY {
            let mut weights: Vec<u64> = self.counts.values().map(|&(_, weight, _)| weight).collect();
            let median = *weights.select_nth_unstable(CAPACITY / 2).1;
            self.counts.retain(|_, (_, weight, _)| {
                *weight = weight.saturating_sub(median);
                *weight > 0
            });
            self.is_exact = false;
        }
    }

    /// The most frequent first. Unless the ranking is exact, a count is a lower bound.
    pub(super) fn top<L: Ord>(&self, count: usize, label: impl Fn(&T) -> L) -> Vec<(u64, L)> {
        let mut all: Vec<_> = self.counts.values().map(|(seen, _, item)| (*seen, label(item))).collect();
        all.sort_unstable_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        all.truncate(count);
        all
    }
}

#[test]
fn a_frequent_item_outlasts_a_flood_of_new_ones() {
    let mut ranking = Ranking::new();
    for item in 1..5 * CAPACITY {
        ranking.add(if item % 1000 == 0 { 0 } else { item });
    }
    assert_eq!(ranking.top(1, |&item| item), [(139, 0)]);
    assert!(ranking.counts.len() < CAPACITY && !ranking.is_exact);
}
