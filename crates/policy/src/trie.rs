//! Finds every route that a path matches, in time that does not depend on how many routes there are.

use hashbrown::HashTable;

use crate::method::Method;
use crate::path;
use crate::route::{self, Route};
use crate::segment::{Segment, Segments};

/// Up to this many literals are compared one by one, which is quicker than a table.
const FEW: usize = 12;

/// A route, as an index into the policy's rules and then into that rule's routes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) rule: u32,
    pub(crate) route: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Trie {
    literals: Vec<Literal>,
    /// Indexes into `literals`. They all come from the policy, so a client cannot make them collide.
    by_hash: HashTable<usize>,
    any: Option<Box<Trie>>,
    ends: Vec<(Method, Target)>,
    rests: Vec<(Method, Target)>,
}

#[derive(Debug)]
struct Literal {
    bytes: Box<[u8]>,
    digest: u64,
    next: Box<Trie>,
}

impl Literal {
    #[inline(always)]
    fn is(&self, segment: Segment<'_>) -> bool {
        segment.is(Segment { bytes: &self.bytes, digest: self.digest })
    }
}

impl Trie {
    pub(crate) fn insert(&mut self, route: &Route, target: Target) {
        let mut node = self;
        for segment in &route.segments {
            node = match segment {
                route::Segment::Literal(literal) => node.child(Segment::whole(literal)),
                route::Segment::One(_) => node.any.get_or_insert_default(),
                route::Segment::Rest(_) => return node.rests.push((route.method, target)),
            };
        }
        node.ends.push((route.method, target));
    }

    fn child(&mut self, segment: Segment<'_>) -> &mut Self {
        let index = self.look_up(segment).unwrap_or_else(|| {
            let index = self.literals.len();
            self.literals.push(Literal { bytes: segment.bytes.into(), digest: segment.digest, next: Box::default() });
            self.by_hash.insert_unique(hash(segment.digest), index, |&index| hash(self.literals[index].digest));
            index
        });
        &mut self.literals[index].next
    }

    #[inline(always)]
    fn after(&self, segment: Segment<'_>) -> Option<&Self> {
        if self.literals.len() > FEW {
            return self.look_up(segment).map(|index| &*self.literals[index].next);
        }
        for literal in &self.literals {
            if literal.is(segment) {
                return Some(&literal.next);
            }
        }
        None
    }

    #[inline(never)]
    fn look_up(&self, segment: Segment<'_>) -> Option<usize> {
        self.by_hash.find(hash(segment.digest), |&index| self.literals[index].is(segment)).copied()
    }

    /// Calls `found` for each route that matches. `ENCODED` says whether the path may hold percent escapes.
    pub(crate) fn visit<const ENCODED: bool>(
        &self,
        method: Method,
        mut path: Segments<'_>,
        found: &mut impl FnMut(Target),
    ) {
        let mut node = self;
        loop {
            report(&node.rests, method, found);
            let Some(segment) = path.next() else { return report(&node.ends, method, found) };
            let literal =
                if ENCODED { node.after(Segment::whole(&path::decode(segment.bytes))) } else { node.after(segment) };
            node = match (literal, &node.any) {
                (Some(literal), Some(any)) => {
                    any.visit::<ENCODED>(method, path, found);
                    literal
                }
                (Some(literal), None) => literal,
                (None, Some(any)) => any,
                (None, None) => return,
            };
        }
    }
}

#[inline(always)]
fn report(routes: &[(Method, Target)], sent: Method, found: &mut impl FnMut(Target)) {
    routes.iter().filter(|(method, _)| method.includes(sent)).for_each(|&(_, target)| found(target));
}

#[inline(always)]
fn hash(digest: u64) -> u64 {
    let product = u128::from(digest) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}
