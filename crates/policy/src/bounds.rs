//! The limits on a policy's size. Within them, loading it takes time and memory in proportion to its text.

use std::collections::BTreeMap;
use std::ops::Range;

use toml_parser::lexer::TokenKind;

use crate::findings::{Findings, Place};
use crate::spec::{PolicySpec, RetrySpec};

pub(crate) const MAX_FILE_BYTES: usize = 4 << 20;
/// A TOML table takes a kilobyte of memory, and as little as two bytes of text.
const MAX_TABLES: usize = 200_000;
pub(crate) const MAX_NESTING: usize = 8;
const MAX_RULES: usize = 25_000;
pub(crate) const MAX_NAME_BYTES: usize = 128;
/// For lists of values, sources, labels and headers.
const MAX_LIST: usize = 32;
/// For lists of routes, rules and operations that are searched one by one.
const MAX_LONG_LIST: usize = 1000;
const MAX_TEXT_BYTES: usize = 1024;
const MAX_BODY_TEMPLATE_BYTES: usize = 64 << 10;
/// In all. An operation's routes count once for each rule that lists it.
const MAX_SEGMENTS: usize = 250_000;
/// In all. The limit of a plan, account or key counts once for each rule that follows it.
pub(crate) const MAX_CUSTOM_LIMITS: usize = 1_000_000;

/// Runs before the parser builds anything.
pub(crate) fn check_text(text: &str) -> Result<(), (Range<usize>, String)> {
    let (mut tables, mut brackets, mut dots) = (0, 0usize, 0);
    for token in toml_parser::Source::new(text).lex() {
        match token.kind() {
            TokenKind::LeftCurlyBracket | TokenKind::LeftSquareBracket => {
                (tables, brackets) = (tables + 1, brackets + 1)
            }
            TokenKind::RightCurlyBracket | TokenKind::RightSquareBracket => brackets = brackets.saturating_sub(1),
            TokenKind::Dot => (tables, dots) = (tables + 1, dots + 1),
            TokenKind::Equals | TokenKind::Comma | TokenKind::Newline => dots = 0,
            _ => continue,
        }
        let span = token.span().start()..token.span().end();
        if brackets + dots > MAX_NESTING {
            return Err((span, format!("a policy may nest at most {MAX_NESTING} deep; close the brackets above")));
        }
        if tables > MAX_TABLES {
            return Err((span, format!("a policy may have at most {MAX_TABLES} tables and lists")));
        }
    }
    Ok(())
}

pub(crate) fn check_spec(spec: &PolicySpec, findings: &mut Findings<'_>) {
    let top = Place::default();
    if spec.rules.len() > MAX_RULES {
        return findings.add(top.key("rule"), format!("a policy may have at most {MAX_RULES} rules"));
    }
    let mut bounds = Bounds(findings);
    bounds.bytes(top, "prefix", spec.prefix.as_deref(), MAX_NAME_BYTES);
    bounds.items(top.key("exempt"), "routes", spec.exempt.routes.len(), MAX_LONG_LIST);
    bounds.retry(top.key("retry"), &spec.retry);
    bounds.names(top, "operations", &spec.operations);
    bounds.names(top, "fields", &spec.fields);
    for (name, field) in &spec.fields {
        bounds.lists(top.key("fields").key(name), [("from", &field.from), ("unless", &field.unless)]);
    }
    let (place, response) = (top.key("response"), &spec.response);
    bounds.bytes(place, "body", response.body.as_deref(), MAX_BODY_TEMPLATE_BYTES);
    bounds.bytes(place, "body_for_good", response.body_for_good.as_deref(), MAX_BODY_TEMPLATE_BYTES);
    bounds.bytes(place, "content_type", response.content_type.as_deref(), MAX_TEXT_BYTES);
    bounds.texts(place, "headers", &response.headers);

    let under_prefix = |route: &str| spec.prefix.iter().map(String::as_str).chain([route]).map(slashes).sum::<usize>();
    let segments_of = |routes: &Vec<String>| routes.iter().map(|route| under_prefix(route)).sum::<usize>();
    let bound: BTreeMap<&str, usize> =
        spec.operations.iter().map(|(name, routes)| (name.as_str(), segments_of(routes))).collect();
    let mut segments = segments_of(&spec.exempt.routes) + bound.values().sum::<usize>();
    for (index, rule) in spec.rules.iter().enumerate() {
        let place = Place::rule(index, &rule.name);
        bounds.bytes(place, "name", Some(&rule.name), MAX_NAME_BYTES);
        bounds.lists(place, [("when", &rule.when), ("unless", &rule.unless)]);
        bounds.lists(place, rule.key.iter().map(|key| ("key", key)));
        bounds.items(place, "except", rule.except.len(), MAX_LONG_LIST);
        bounds.items(place, "except_routes_of", rule.except_routes_of.len(), MAX_LONG_LIST);
        bounds.items(place, "operations", rule.operations.len(), MAX_LONG_LIST);
        rule.operations.iter().for_each(|name| bounds.bytes(place, "operations", Some(name), MAX_NAME_BYTES));
        bounds.names(place, "plans", &rule.plans);
        bounds.texts(place, "labels", &rule.labels);
        bounds.retry(place.key("retry"), &rule.retry);
        // A rule with no routes gets one that is the prefix.
        segments += segments_of(&rule.routes).max(under_prefix("")) + segments_of(&rule.except);
        segments += rule.operations.iter().filter_map(|name| bound.get(name.trim())).sum::<usize>();
        if segments > MAX_SEGMENTS {
            return findings.add(place, format!("a policy's routes may have at most {MAX_SEGMENTS} segments in all"));
        }
    }
}

fn slashes(text: &str) -> usize {
    text.bytes().filter(|&byte| byte == b'/').count()
}

struct Bounds<'a, 'o>(&'a mut Findings<'o>);

impl Bounds<'_, '_> {
    fn items(&mut self, table: Place<'_>, key: &str, count: usize, most: usize) {
        if count > most {
            self.0.add(table.key(key), format!("{key} may have at most {most} items"));
        }
    }

    fn bytes(&mut self, table: Place<'_>, key: &str, text: Option<&str>, most: usize) {
        if text.is_some_and(|text| text.len() > most) {
            self.0.add(table.key(key), format!("this may be at most {most} bytes long"));
        }
    }

    fn lists<'l>(&mut self, table: Place<'_>, lists: impl IntoIterator<Item = (&'l str, &'l Vec<String>)>) {
        lists.into_iter().for_each(|(key, list)| self.items(table, key, list.len(), MAX_LIST));
    }

    fn names<T>(&mut self, table: Place<'_>, key: &str, map: &BTreeMap<String, T>) {
        map.keys().for_each(|name| self.bytes(table.key(key), name, Some(name), MAX_NAME_BYTES));
    }

    fn texts(&mut self, table: Place<'_>, key: &str, map: &BTreeMap<String, String>) {
        self.items(table, key, map.len(), MAX_LIST);
        self.names(table, key, map);
        map.iter().for_each(|(name, text)| self.bytes(table.key(key), name, Some(text), MAX_TEXT_BYTES));
    }

    fn retry(&mut self, table: Place<'_>, spec: &RetrySpec) {
        self.lists(table, [("scope_from", &spec.scope_from)]);
        self.texts(table, "except", &spec.except);
    }
}
