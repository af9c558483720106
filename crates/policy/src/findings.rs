//! Gathers a policy's problems, and finds the place of each in its file.

use std::cell::OnceCell;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::problem::{PolicyError, Position, Problem, quoted};

/// Later problems are dropped, so that a hopeless file is refused quickly.
pub(crate) const MAX_PROBLEMS: usize = 50;

/// How many characters of a long line are kept on each side of a problem.
const MAX_CONTEXT: usize = 200;

#[derive(Clone, Copy)]
enum Step<'a> {
    Key(&'a str),
    Index(usize),
    /// Found by name, since a rule's index changes when it is merged into a preset.
    Rule {
        name: &'a str,
        index: usize,
    },
}

/// The way from the top of a policy to one setting.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place<'a>([Option<Step<'a>>; 5]);

impl<'a> Place<'a> {
    pub(crate) fn top(key: &'a str) -> Self {
        Self::default().key(key)
    }

    pub(crate) fn rule(index: usize, name: &'a str) -> Self {
        Self::top("rule").then(Step::Rule { name, index })
    }

    pub(crate) fn key(self, key: &'a str) -> Self {
        self.then(Step::Key(key))
    }

    fn then(mut self, step: Step<'a>) -> Self {
        if let Some(free) = self.0.iter_mut().find(|step| step.is_none()) {
            *free = Some(step);
        }
        self
    }

    fn subject(self) -> String {
        match self.0 {
            [_, Some(Step::Rule { name: "", index }), ..] => format!("rule {}: ", index + 1),
            [_, Some(Step::Rule { name, .. }), ..] => format!("rule {}: ", quoted(name)),
            [Some(Step::Key(table)), Some(Step::Key(key)), ..] => format!("{table}.{key:.80}: "),
            [Some(Step::Key(key)), ..] => format!("{key}: "),
            _ => String::new(),
        }
    }

    /// The span of the setting, or of the nearest table around it that the file has.
    fn span(self, document: &DeValue<'_>) -> Option<Range<usize>> {
        let (mut value, mut span) = (document, None);
        for step in self.0.into_iter().flatten() {
            let next = match step {
                Step::Key(key) => value.get(key),
                Step::Index(index) => value.get(index),
                Step::Rule { name, index } => {
                    let rules = value.as_array()?;
                    let named = |rule: &&Spanned<DeValue<'_>>| {
                        rule.get_ref().get("name").and_then(|name| name.get_ref().as_str()).unwrap_or("") == name
                    };
                    Some(rules.get(index).filter(named).or_else(|| rules.iter().rfind(named))?)
                }
            };
            let Some(next) = next else { break };
            (value, span) = (next.get_ref(), Some(next.span()));
        }
        span
    }
}

/// The text that a policy was read from.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) file: String,
    pub(crate) text: String,
    /// The tables that have a setting of an unknown name or the wrong type. `None` is the top of the file.
    pub(crate) damaged: Vec<Option<Range<usize>>>,
}

impl Origin {
    pub(crate) fn problem(&self, span: Option<Range<usize>>, message: &str) -> Problem {
        Problem::new(message, Some(&self.file), span.and_then(|span| self.position(span)))
    }

    fn position(&self, span: Range<usize>) -> Option<Position> {
        let before = self.text.get(..span.start)?;
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        let start =
            before[line_start..].char_indices().nth_back(MAX_CONTEXT).map_or(line_start, |(at, _)| line_start + at);
        let line = self.text[start..].lines().next().unwrap_or("");
        let text = line.char_indices().nth(2 * MAX_CONTEXT).map_or(line, |(end, _)| &line[..end]);
        let within = |offset: usize| offset.saturating_sub(start).min(text.len());
        Some(Position {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            text: text.to_owned(),
            span: within(span.start)..within(span.end),
        })
    }
}

/// Gathers problems, so that one run reports them all.
pub(crate) struct Findings<'o> {
    origin: Option<&'o Origin>,
    /// Parsed again, when the first problem needs its place.
    document: OnceCell<Option<DeValue<'o>>>,
    pub(crate) problems: Vec<Problem>,
}

impl<'o> Findings<'o> {
    pub(crate) fn new(origin: Option<&'o Origin>) -> Self {
        Self { origin, document: OnceCell::new(), problems: Vec::new() }
    }

    fn span(&self, place: Place<'_>) -> Option<Range<usize>> {
        let parse = || Some(DeValue::Table(DeTable::parse(&self.origin?.text).ok()?.into_inner()));
        place.span(self.document.get_or_init(parse).as_ref()?)
    }

    pub(crate) fn add(&mut self, place: Place<'_>, message: impl AsRef<str>) {
        if !self.is_full() {
            let message = place.subject() + message.as_ref();
            self.problems.push(match self.origin {
                Some(origin) => origin.problem(self.span(place), &message),
                None => Problem::new(&message, None, None),
            });
        }
    }

    /// Whether a setting that `table` seems to lack may be there, misspelt.
    pub(crate) fn is_damaged(&self, table: Place<'_>) -> bool {
        self.origin.is_some_and(|origin| !origin.damaged.is_empty() && origin.damaged.contains(&self.span(table)))
    }

    /// Notes that a table lacks a setting, unless that would only repeat an earlier problem.
    pub(crate) fn add_missing(&mut self, table: Place<'_>, message: &str) {
        if !self.is_damaged(table) {
            self.add(table, message);
        }
    }

    /// Notes the error, if there is one, and carries on.
    pub(crate) fn take<T>(&mut self, place: Place<'_>, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.add(place, error.to_string())).ok()
    }

    /// Reads each item of a list, and keeps those that could be read.
    pub(crate) fn each<I, T>(
        &mut self,
        place: Place<'_>,
        items: &[I],
        mut read: impl FnMut(&I) -> Result<T, String>,
    ) -> Vec<T> {
        let mut all = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            if !self.is_full() {
                all.extend(self.take(place.then(Step::Index(index)), read(item)));
            }
        }
        all
    }

    pub(crate) fn is_full(&self) -> bool {
        self.problems.len() == MAX_PROBLEMS
    }

    /// Fails if anything has been found.
    pub(crate) fn check(&mut self) -> Result<(), PolicyError> {
        if self.problems.is_empty() { Ok(()) } else { Err(PolicyError::new(std::mem::take(&mut self.problems))) }
    }
}
