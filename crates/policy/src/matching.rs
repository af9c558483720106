//! Which rules a request's route and operation select.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::path;
use crate::request::{Request, RequestView};
use crate::route::Route;
use crate::rule::Rule;
use crate::trie::{Target, Trie};

/// A rule that a request selects, and how. Hits sort in file order, and then by which is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hit(u64);

pub(crate) type Hits = SmallVec<[Hit; 8]>;

/// The reading of the path as it was sent. Lower ones have their dot segments resolved.
const AS_SENT: u8 = 2;
/// Keeps the search for likely mistakes linear in the number of rules.
const MAX_RIVALS: usize = 200;
const NO_ROUTE: u32 = (1 << 24) - 1;
const KEEPS_SUFFIX: u64 = 1 << 24;

impl Hit {
    #[inline]
    fn new(Target { rule, route }: Target, reading: u8, keeps_suffix: bool) -> Self {
        let suffix = if keeps_suffix { KEEPS_SUFFIX } else { 0 };
        Self(u64::from(rule) << 32 | u64::from(reading) << 25 | suffix | u64::from(route))
    }

    fn without_route(rule: usize) -> Self {
        Self::new(Target { rule: rule as u32, route: NO_ROUTE }, AS_SENT, true)
    }

    #[inline]
    pub(crate) fn rule(self) -> usize {
        (self.0 >> 32) as usize
    }

    /// An index into the rule's routes, or past their end if no route was matched.
    #[inline]
    pub(crate) fn route(self) -> usize {
        (self.0 as u32 & NO_ROUTE) as usize
    }

    #[inline]
    fn reading(self) -> u8 {
        (self.0 >> 25) as u8 & 3
    }
}

/// The forms of one request's path that were matched.
pub(crate) struct Readings<'r> {
    sent: &'r [u8],
    resolved: Option<Box<[Vec<u8>; AS_SENT as usize]>>,
}

impl Readings<'_> {
    #[inline]
    pub(crate) fn is_single(&self) -> bool {
        self.resolved.is_none()
    }

    fn get(&self, reading: u8) -> &[u8] {
        self.resolved.as_ref().and_then(|resolved| resolved.get(usize::from(reading))).map_or(self.sent, |path| path)
    }

    pub(crate) fn path(&self, hit: Hit) -> &[u8] {
        let path = self.get(hit.reading());
        if hit.0 & KEEPS_SUFFIX == 0 { &path[..path::without_suffix(path).unwrap_or(path.len())] } else { path }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Matcher {
    everywhere: Vec<Hit>,
    trie: Option<Trie>,
    by_operation: HashMap<String, Vec<Hit>>,
    format_suffix: bool,
}

impl Matcher {
    pub(crate) fn new(rules: &[Rule], format_suffix: bool) -> Self {
        let mut matcher = Self { format_suffix, ..Self::default() };
        for (index, rule) in rules.iter().enumerate() {
            if rule.takes_every_route() {
                matcher.everywhere.push(Hit::without_route(index));
            }
            for (number, route) in rule.routes.iter().enumerate() {
                matcher.trie.get_or_insert_default().insert(route, Target { rule: index as u32, route: number as u32 });
            }
            for operation in &rule.operations {
                matcher.by_operation.entry(operation.clone()).or_default().push(Hit::without_route(index));
            }
        }
        matcher
    }

    pub(crate) fn knows(&self, operation: &str) -> bool {
        self.by_operation.contains_key(operation)
    }

    /// The rules that may apply wherever `rule` does: all that match one request of its own.
    pub(crate) fn rivals(&self, rule: &Rule) -> Vec<usize> {
        let (method, path) = rule.routes.first().map_or(("GET", "/".to_owned()), Route::example);
        let request = Request::new(method, &path).with_operation(rule.operations.first().map_or("", |name| name));
        self.find(&request, &mut Hits::new()).0.iter().map(|hit| hit.rule()).take(MAX_RIVALS).collect()
    }

    /// The hits in order: one for each rule, and for each reading of the path under which it matches.
    #[inline(always)]
    pub(crate) fn find<'r, 'h>(
        &'h self,
        request: &'r impl RequestView,
        hits: &'h mut Hits,
    ) -> (&'h [Hit], Readings<'r>) {
        let mut readings = Readings { sent: &[], resolved: None };
        if self.trie.is_some() || request.operation().is_some() {
            self.search(request, &mut readings, hits);
        }
        (if hits.is_empty() { &self.everywhere } else { hits }, readings)
    }

    /// Leaves `hits` empty if only the rules for every route match.
    fn search<'r>(&self, request: &'r impl RequestView, readings: &mut Readings<'r>, hits: &mut Hits) {
        if let Some(trie) = &self.trie {
            readings.sent = request.path().as_bytes();
            if path::is_plain(readings.sent) {
                let found = &mut |target| hits.push(Hit::new(target, AS_SENT, true));
                trie.visit::<false>(request.method(), readings.sent, found);
            } else {
                self.find_every_way(trie, request.method(), readings, hits);
            }
        }
        if let Some(tagged) = request.operation().and_then(|operation| self.by_operation.get(operation)) {
            hits.extend_from_slice(tagged);
        }
        if hits.is_empty() {
            return;
        }
        self.everywhere.iter().for_each(|&hit| hits.push(hit));
        hits.sort_unstable();
        hits.dedup_by(|later, first| {
            later.rule() == first.rule() && (later.reading() == first.reading() || later.route() == NO_ROUTE as usize)
        });
    }

    fn find_every_way(&self, trie: &Trie, method: &str, readings: &mut Readings<'_>, hits: &mut Hits) {
        let resolved = |keep_empty| path::resolved(readings.sent, keep_empty);
        readings.resolved = resolved(false).and_then(|merged| Some(Box::new([merged, resolved(true)?])));
        for reading in if readings.resolved.is_some() { 0 } else { AS_SENT }..=AS_SENT {
            let path = readings.get(reading);
            let mut visit = |path, keeps_suffix| {
                trie.visit::<true>(method, path, &mut |target| hits.push(Hit::new(target, reading, keeps_suffix)));
            };
            if let Some(end) = path::without_suffix(path).filter(|_| self.format_suffix) {
                visit(&path[..end], false);
            }
            visit(path, true);
        }
    }
}
