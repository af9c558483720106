//! What is wrong with a policy, and where.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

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
        Self::new(vec![Problem::new(&message, None, None)])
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

impl Problem {
    /// The message may hold the policy's own text, which must not break its line or steer a terminal.
    pub(crate) fn new(message: &str, file: Option<&str>, position: Option<Position>) -> Self {
        Self { message: message.replace(char::is_control, " "), file: file.map(str::to_owned), position }
    }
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

/// Somebody's text, made short and safe for a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The mend for a word that is not one of `known`.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = BTreeSet::from_iter(known);
    did_you_mean(word, known.iter().copied()).unwrap_or_else(|| match Vec::from_iter(known.into_iter().take(30)) {
        some if some.is_empty() => "there are none".to_owned(),
        some => format!("use one of: {}", some.join(", ")),
    })
}

/// The mend for a word that is close to one of `known`.
pub(crate) fn did_you_mean<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    const MAX_COMPARED: usize = 1000;
    let word = format!("{word:.80}").to_lowercase();
    let scored = known.take(MAX_COMPARED).map(|name| (strsim::jaro_winkler(&word, &name.to_lowercase()), name));
    let (score, name) = scored.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (score > 0.8).then(|| format!("did you mean {}?", quoted(name)))
}

/// The error for a name that no rule has.
pub(crate) fn no_such_rule<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    format!("there is no rule {}; {}", quoted(name), suggest(name, known))
}
