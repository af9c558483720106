//! What is wrong with a policy, and where.

use std::fmt;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Later problems are dropped, so that a hopeless file is refused quickly.
pub(crate) const MAX_PROBLEMS: usize = 50;

/// How many characters of a long line are kept on each side of a problem.
const MAX_CONTEXT: usize = 200;

/// Everything that is wrong with a policy, one problem a line.
#[derive(Clone, PartialEq, Eq)]
pub struct PolicyError {
    problems: Vec<Problem>,
}

impl PolicyError {
    pub(crate) fn new(mut problems: Vec<Problem>) -> Self {
        problems.sort_by_key(|problem| problem.position.as_ref().map(|at| (at.line, at.column)));
        Self { problems }
    }

    /// The problems, in the order of the file. There is at least one.
    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }
}

impl From<String> for PolicyError {
    fn from(message: String) -> Self {
        Self::new(vec![Problem { message, file: None, position: None }])
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.problems.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

// `main` and `unwrap` print with `Debug`, and their reader needs the same words.
impl fmt::Debug for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PolicyError {}

/// One error or warning.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong, and how to mend it.
    pub message: String,
    /// The file, unless the policy was built in code.
    pub file: Option<String>,
    /// The place in the file, if the problem has one.
    pub position: Option<Position>,
}

/// A place in a policy file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// The line, from 1.
    pub line: usize,
    /// The column in characters, from 1.
    pub column: usize,
    /// The text of that line, or of the part around the problem if it is very long.
    pub text: String,
    /// The bytes of `text` that are at fault.
    pub span: Range<usize>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, &self.position) {
            (Some(file), Some(at)) => write!(f, "{file}:{}:{}: {}", at.line, at.column, self.message),
            (Some(file), None) => write!(f, "{file}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(String),
    Index(usize),
    /// Found by name, since a rule's index changes when it is merged into a preset.
    Rule {
        name: String,
        index: usize,
    },
}

/// The way from the top of a policy to one setting.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Place(Vec<Step>);

impl Place {
    pub(crate) fn top(key: &str) -> Self {
        Self::default().key(key)
    }

    pub(crate) fn rule(index: usize, name: &str) -> Self {
        Self::top("rule").then(Step::Rule { name: name.to_owned(), index })
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    pub(crate) fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    fn subject(&self) -> String {
        match self.0.as_slice() {
            [_, Step::Rule { name, index }, ..] if name.is_empty() => format!("rule {}: ", index + 1),
            [_, Step::Rule { name, .. }, ..] => format!("rule {}: ", quoted(name)),
            [Step::Key(table), Step::Key(key), ..] => format!("{table}.{}: ", key.escape_debug()),
            [Step::Key(key), ..] => format!("{key}: "),
            _ => String::new(),
        }
    }

    /// The span of the setting, or of the nearest table around it that the file has.
    fn span(&self, document: &Spanned<DeValue<'_>>) -> Option<Range<usize>> {
        let mut span = None;
        let mut value = document;
        for step in &self.0 {
            let next = match step {
                Step::Key(key) => value.get_ref().get(key),
                Step::Index(index) => value.get_ref().get(*index),
                Step::Rule { name, index } => {
                    let rules = value.get_ref().as_array()?;
                    let named = |rule: &&Spanned<DeValue<'_>>| {
                        rule.get_ref().get("name").and_then(|name| name.get_ref().as_str()).unwrap_or("") == name
                    };
                    Some(rules.get(*index).filter(named).or_else(|| rules.iter().rfind(named))?)
                }
            };
            let Some(next) = next else { break };
            (value, span) = (next, Some(next.span()));
        }
        span
    }
}

/// The text that a policy was read from.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) file: String,
    pub(crate) text: String,
}

impl Origin {
    pub(crate) fn problem(&self, span: Option<Range<usize>>, message: String) -> Problem {
        Problem { message, file: Some(self.file.clone()), position: span.and_then(|span| self.position(span)) }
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
#[derive(Debug, Default)]
pub(crate) struct Findings(Vec<(Place, String)>);

impl Findings {
    pub(crate) fn add(&mut self, place: Place, message: impl Into<String>) {
        if !self.is_full() {
            self.0.push((place, message.into()));
        }
    }

    /// Notes the error, if there is one, and carries on.
    pub(crate) fn take<T>(&mut self, place: Place, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.add(place, error.to_string())).ok()
    }

    /// Reads each item of a list, and keeps those that could be read.
    pub(crate) fn each<I, T>(
        &mut self,
        place: Place,
        items: &[I],
        mut read: impl FnMut(&I) -> Result<T, String>,
    ) -> Vec<T> {
        let take = |(index, item)| if self.is_full() { None } else { self.take(place.index(index), read(item)) };
        items.iter().enumerate().filter_map(take).collect()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() == MAX_PROBLEMS
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn into_problems(self, origin: Option<&Origin>) -> Vec<Problem> {
        let document = origin.filter(|_| !self.is_empty()).and_then(|origin| DeTable::parse(&origin.text).ok());
        let document = document.map(|table| Spanned::new(table.span(), DeValue::Table(table.into_inner())));
        let locate = |(place, message): (Place, String)| {
            let message = place.subject() + &message;
            match origin {
                Some(origin) => origin.problem(document.as_ref().and_then(|document| place.span(document)), message),
                None => Problem { message, file: None, position: None },
            }
        };
        self.0.into_iter().map(locate).collect()
    }
}

/// Somebody's text, made short and safe for a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The mend for a word that is not one of `known`.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let word: String = word.chars().take(80).flat_map(char::to_lowercase).collect();
    let known: Vec<&str> = known.into_iter().take(1000).collect();
    let scored = known.iter().map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.8 => format!("did you mean {}?", quoted(name)),
        Some(_) => format!("use one of: {}", known[..known.len().min(30)].join(", ")),
        None => "there are none".to_owned(),
    }
}
