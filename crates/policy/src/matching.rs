//! Which rules a request's route and operation select.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::method::Method;
use crate::path;
use crate::request::{Request, RequestView};
use crate::route::Route;
use crate::rule::Rule;
use crate::segment::Segments;
use crate::trie::{Target, Trie};

/// A rule that a request selects, and how. Hits sort in file order, and then by which is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hit(u64);

type Hits = SmallVec<[Hit; 8]>;

/// Room for what a request's route and operation select.
#[derive(Default)]
pub(crate) struct Matches<'r> {
    hits: Hits,
    readings: Readings<'r>,
}

/// The reading of the path as it was sent. Lower ones have their dot segments resolved.
const AS_SENT: u8 = 2;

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
#[derive(Default)]
pub(crate) struct Readings<'r> {
    sent: &'r [u8],
    resolved: Option<Box<[Vec<u8>; AS_SENT as usize]>>,
}

impl Readings<'_> {
    pub(crate) const NONE: &'static Readings<'static> = &Readings { sent: &[], resolved: None };

    fn get(&self, reading: u8) -> &[u8] {
        self.resolved.as_ref().and_then(|resolved| resolved.get(usize::from(reading))).map_or(self.sent, |path| path)
    }

    /// Whether the rule is among `hits` however the path is read, so that no router sends the request elsewhere.
    pub(crate) fn always_select(&self, rule: usize, hits: &[Hit]) -> bool {
        let mut own = hits[hits.partition_point(|hit| hit.rule() < rule)..].iter().take_while(|hit| hit.rule() == rule);
        let is_enough = |hit: &Hit| self.resolved.is_none() || hit.route() == NO_ROUTE as usize;
        own.next().is_some_and(|first| is_enough(first) || own.count() == usize::from(AS_SENT))
    }

    #[inline]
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

    /// The rule that every request without an operation selects, if it selects no other.
    pub(crate) fn sole_rule(&self) -> Option<usize> {
        if let ([only], None) = (&self.everywhere[..], &self.trie) { Some(only.rule()) } else { None }
    }

    pub(crate) fn knows(&self, operation: &str) -> bool {
        self.by_operation.contains_key(operation)
    }

    /// The rules that may apply wherever `rule` does: all that match one request of its own.
    pub(crate) fn rivals(&self, rule: &Rule) -> Vec<usize> {
        let (method, path) = rule.routes.first().map_or(("GET", "/".to_owned()), Route::example);
        let request = Request::new(method, &path).with_operation(rule.operations.first().map_or("", |name| name));
        self.find(&request, &mut Matches::default()).0.iter().map(|hit| hit.rule()).collect()
    }

    /// The hits in order: one for each rule, and for each reading of the path under which it matches.
    #[inline(always)]
    pub(crate) fn find<'a, 'r>(
        &'a self,
        request: &'r impl RequestView,
        matches: &'a mut Matches<'r>,
    ) -> (&'a [Hit], &'a Readings<'r>) {
        if self.trie.is_none() && request.operation().is_none() {
            return (&self.everywhere, Readings::NONE);
        }
        self.search(request.method(), request.path().as_bytes(), request.operation(), matches);
        (&matches.hits, &matches.readings)
    }

    fn search<'r>(
        &self,
        method: &str,
        path: &'r [u8],
        operation: Option<&str>,
        Matches { hits, readings }: &mut Matches<'r>,
    ) {
        readings.sent = path;
        // These tend to come first in a file, so the hits tend to be in order as they are.
        self.everywhere.iter().for_each(|&hit| hits.push(hit));
        if let Some(trie) = &self.trie {
            let method = Method::of_request(method);
            match path::Shape::of(path) {
                path::Shape::Plain => visit::<false>(trie, method, path, AS_SENT, true, hits),
                path::Shape::Dotted => self.visit_suffixes::<false>(trie, method, path, AS_SENT, hits),
                path::Shape::Ambiguous => self.find_every_way(trie, method, readings, hits),
            }
        }
        if let Some(tagged) = operation.and_then(|operation| self.by_operation.get(operation)) {
            tagged.iter().for_each(|&hit| hits.push(hit));
        }
        if hits.is_sorted_by(|first, next| first.rule() < next.rule()) {
            return;
        }
        hits.sort_unstable();
        hits.dedup_by(|later, first| {
            later.rule() == first.rule() && (later.reading() == first.reading() || later.route() == NO_ROUTE as usize)
        });
    }

    fn find_every_way(&self, trie: &Trie, method: Method, readings: &mut Readings<'_>, hits: &mut Hits) {
        let resolved = |keep_empty| path::resolved(readings.sent, keep_empty);
        readings.resolved = resolved(false).and_then(|merged| Some(Box::new([merged, resolved(true)?])));
        for reading in if readings.resolved.is_some() { 0 } else { AS_SENT }..=AS_SENT {
            self.visit_suffixes::<true>(trie, method, readings.get(reading), reading, hits);
        }
    }

    fn visit_suffixes<const ENCODED: bool>(
        &self,
        trie: &Trie,
        method: Method,
        path: &[u8],
        reading: u8,
        hits: &mut Hits,
    ) {
        if let Some(end) = self.format_suffix.then(|| path::without_suffix(path)).flatten() {
            visit::<ENCODED>(trie, method, &path[..end], reading, false, hits);
        }
        visit::<ENCODED>(trie, method, path, reading, true, hits);
    }
}

#[inline(always)]
fn visit<const ENCODED: bool>(
    trie: &Trie,
    method: Method,
    path: &[u8],
    reading: u8,
    keeps_suffix: bool,
    hits: &mut Hits,
) {
    trie.visit::<ENCODED>(method, Segments::of(path), &mut |target| hits.push(Hit::new(target, reading, keeps_suffix)));
}
