//! Finds every route that a path matches, in time that does not depend on how many routes there are.

use hashbrown::HashTable;

use crate::path;
use crate::route::{Method, Route, Segment};

/// Up to this many literals are compared one by one, which is quicker than hashing the segment.
const FEW: usize = 6;

/// A route, as an index into the policy's rules and then into that rule's routes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) rule: u32,
    pub(crate) route: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Trie {
    literals: Vec<(Box<[u8]>, Trie)>,
    /// Indexes into `literals`. They all come from the policy, so a client cannot make them collide.
    by_hash: HashTable<u32>,
    any: Option<Box<Trie>>,
    ends: Vec<(Method, Target)>,
    rests: Vec<(Method, Target)>,
}

impl Trie {
    pub(crate) fn insert(&mut self, route: &Route, target: Target) {
        let mut node = self;
        for segment in &route.segments {
            node = match segment {
                Segment::Literal(literal) => node.child(literal),
                Segment::One(_) => node.any.get_or_insert_default(),
                Segment::Rest(_) => return node.rests.push((route.method, target)),
            };
        }
        node.ends.push((route.method, target));
    }

    fn child(&mut self, literal: &[u8]) -> &mut Self {
        let index = self.position(literal).unwrap_or_else(|| {
            let index = self.literals.len();
            self.literals.push((literal.into(), Self::default()));
            self.by_hash.insert_unique(hash(literal), index as u32, |&index| hash(&self.literals[index as usize].0));
            index
        });
        &mut self.literals[index].1
    }

    #[inline(always)]
    fn position(&self, segment: &[u8]) -> Option<usize> {
        let is_same = |literal: &[u8]| {
            literal.len() == segment.len() && literal.iter().zip(segment).all(|(a, b)| *a == b.to_ascii_lowercase())
        };
        if self.literals.len() <= FEW {
            return self.literals.iter().position(|(literal, _)| is_same(literal));
        }
        self.by_hash
            .find(hash(segment), |&index| is_same(&self.literals[index as usize].0))
            .map(|&index| index as usize)
    }

    /// Calls `found` for each route that matches. `ENCODED` says whether the path may hold percent escapes.
    pub(crate) fn visit<const ENCODED: bool>(&self, method: &str, mut path: &[u8], found: &mut impl FnMut(Target)) {
        let mut node = self;
        loop {
            report(&node.rests, method, found);
            let Some((segment, rest)) = path::next_segment(path) else { return report(&node.ends, method, found) };
            let literal = if ENCODED { node.position(&path::decode(segment)) } else { node.position(segment) };
            path = rest;
            node = match (literal, &node.any) {
                (Some(index), Some(any)) => {
                    any.visit::<ENCODED>(method, path, found);
                    &node.literals[index].1
                }
                (Some(index), None) => &node.literals[index].1,
                (None, Some(any)) => any,
                (None, None) => return,
            };
        }
    }
}

#[inline]
fn report(routes: &[(Method, Target)], sent: &str, found: &mut impl FnMut(Target)) {
    routes.iter().filter(|(method, _)| method.includes(sent)).for_each(|&(_, target)| found(target));
}

/// The same for either case of a letter.
#[inline]
fn hash(segment: &[u8]) -> u64 {
    let sum = segment.iter().fold(0u64, |sum, byte| sum.wrapping_mul(33).wrapping_add(u64::from(byte | 0x20)));
    let mixed = sum.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 32)
}
