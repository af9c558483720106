//! Finds every route that a path matches, in time that does not depend on how many routes there are.

use hashbrown::HashTable;

use crate::method::Method;
use crate::path;
use crate::route::{self, Route};
use crate::segment::{self, Literal, Segments};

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
    literals: Vec<(Literal, Box<Trie>)>,
    /// The hash of each of `literals`, and its index. They all come from the policy, so a client cannot make them collide.
    by_hash: HashTable<(u64, usize)>,
    any: Option<Box<Trie>>,
    ends: Vec<(Method, Target)>,
    rests: Vec<(Method, Target)>,
}

impl Trie {
    pub(crate) fn insert(&mut self, route: &Route, target: Target) {
        let mut node = self;
        for segment in &route.segments {
            node = match segment {
                route::Segment::Literal(literal) => node.child(literal),
                route::Segment::One(_) => node.any.get_or_insert_default(),
                route::Segment::Rest(_) => return node.rests.push((route.method, target)),
            };
        }
        node.ends.push((route.method, target));
    }

    fn child(&mut self, literal: &[u8]) -> &mut Self {
        let index = self.look_up(literal).unwrap_or_else(|| {
            let (hash, index) = (segment::hash(literal), self.literals.len());
            self.literals.push((Literal::new(literal), Box::default()));
            self.by_hash.insert_unique(hash, (hash, index), |&(hash, _)| hash);
            index
        });
        &mut self.literals[index].1
    }

    #[inline(never)]
    fn look_up(&self, segment: &[u8]) -> Option<usize> {
        let found = self.by_hash.find(segment::hash(segment), |&(_, index)| self.literals[index].0.is(segment));
        found.map(|&(_, index)| index)
    }

    /// The node of the literal that `path` goes on with, and the rest of it.
    #[inline(always)]
    fn after<'p, const ENCODED: bool>(&self, mut path: Segments<'p>, peeked: u64) -> Option<(&Self, Segments<'p>)> {
        if ENCODED || self.literals.len() > FEW {
            let segment = path.next()?;
            let index = if ENCODED { self.look_up(&path::decode(segment)) } else { self.look_up(segment) };
            return Some((&self.literals[index?].1, path));
        }
        for (literal, next) in &self.literals {
            if let Some(rest) = path.after(literal, peeked) {
                return Some((next, rest));
            }
        }
        None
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
            let Some(peeked) = path.peek() else { return report(&node.ends, method, found) };
            (node, path) = match (node.after::<ENCODED>(path, peeked), &node.any) {
                (Some(literal), Some(any)) => {
                    any.visit::<ENCODED>(method, literal.1, found);
                    literal
                }
                (Some(literal), None) => literal,
                (None, Some(any)) => {
                    path.next();
                    (&**any, path)
                }
                (None, None) => return,
            };
        }
    }
}

#[inline(always)]
fn report(routes: &[(Method, Target)], sent: Method, found: &mut impl FnMut(Target)) {
    routes.iter().filter(|(method, _)| method.includes(sent)).for_each(|&(_, target)| found(target));
}
