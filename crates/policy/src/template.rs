//! Text with `${name}` holes, filled with values that are escaped for their place.

use std::borrow::Cow;
use std::fmt::{self, Write};

use catraca_core::SECOND;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::problem::{quoted, suggest};
use crate::rule::Rule;
use crate::ruling::Gauge;

/// A header's value may be placed inside a quoted string.
const UNSAFE_IN_HEADER: &AsciiSet = &CONTROLS.add(b'"').add(b'\\');

const VARIABLES: [(&str, Piece); 6] = [
    ("rule", Piece::Rule),
    ("limit", Piece::Limit),
    ("period", Piece::Period),
    ("remaining", Piece::Remaining),
    ("reset", Piece::Reset),
    ("retry_after", Piece::RetryAfter),
];

/// A header's value, in the form that is cheapest to send. Text is always visible ASCII.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HeaderText<'a> {
    /// A whole number.
    Number(u64),
    /// Anything else.
    Text(Cow<'a, str>),
}

impl fmt::Display for HeaderText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Escape {
    Header,
    Json,
    Markup,
    None,
}

impl Escape {
    pub(crate) fn for_body(content_type: &str) -> Self {
        let media_type = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        if media_type.ends_with("json") {
            Self::Json
        } else if media_type.ends_with("html") || media_type.ends_with("xml") {
            Self::Markup
        } else {
            Self::None
        }
    }

    fn apply(self, text: &str) -> Cow<'_, str> {
        match self {
            Self::Header => utf8_percent_encode(text, UNSAFE_IN_HEADER).into(),
            Self::Json if text.contains(|letter| matches!(letter, '"' | '\\' | ..' ')) => {
                let string = serde_json::Value::from(text).to_string();
                string[1..string.len() - 1].to_owned().into()
            }
            Self::Markup => {
                let entity = |text: String, letter: char| text.replace(letter, &format!("&#{};", u32::from(letter)));
                "&<>\"'".chars().fold(text.to_owned(), entity).into()
            }
            Self::Json | Self::None => text.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Piece {
    Literal(String),
    Label(String),
    Rule,
    Limit,
    Period,
    Remaining,
    Reset,
    RetryAfter,
}

/// What fills the holes.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub(crate) rule: &'a Rule,
    pub(crate) gauge: &'a Gauge,
    pub(crate) retry_after: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Template {
    pieces: Vec<Piece>,
    escape: Escape,
}

impl Template {
    /// `labels` are the names that some rule gives a label, in order.
    pub(crate) fn parse(mut text: &str, escape: Escape, labels: &[&str]) -> Result<Self, String> {
        let mut pieces = Vec::new();
        while let Some((before, after)) = text.split_once("${") {
            let (name, rest) = after.split_once('}').ok_or("a ${ is not closed; end it with }")?;
            let name = name.trim();
            pieces.push(Piece::Literal(before.to_owned()));
            pieces.push(match VARIABLES.into_iter().find(|(known, _)| *known == name) {
                Some((_, piece)) => piece,
                None if labels.binary_search(&name).is_ok() => Piece::Label(name.to_owned()),
                None => {
                    let known = VARIABLES.iter().map(|(known, _)| *known).chain(labels.iter().copied());
                    return Err(format!("there is no variable or label {}; {}", quoted(name), suggest(name, known)));
                }
            });
            text = rest;
        }
        pieces.push(Piece::Literal(text.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Literal(text) if text.is_empty()));
        Ok(Self { pieces, escape })
    }

    pub(crate) fn is_only(&self, piece: &Piece) -> bool {
        self.pieces == std::slice::from_ref(piece)
    }

    #[inline(always)]
    fn fill<'a>(&self, piece: &'a Piece, facts: Facts<'a>) -> Option<HeaderText<'a>> {
        Some(match piece {
            Piece::Literal(text) => HeaderText::Text(text.into()),
            Piece::Label(name) => HeaderText::Text(self.escape.apply(facts.rule.labels.get(name)?)),
            Piece::Rule => HeaderText::Text(self.escape.apply(&facts.rule.name)),
            Piece::Limit => HeaderText::Number(facts.gauge.limit),
            Piece::Period => HeaderText::Number(facts.gauge.period.div_ceil(SECOND)),
            Piece::Remaining => HeaderText::Number(facts.gauge.remaining),
            Piece::Reset => HeaderText::Number(facts.gauge.reset.div_ceil(SECOND)),
            Piece::RetryAfter => HeaderText::Number(facts.retry_after?),
        })
    }

    /// `None` if a hole has nothing to fill it, in which case the header is left out.
    #[inline(always)]
    pub(crate) fn header<'a>(&'a self, facts: Facts<'a>) -> Option<HeaderText<'a>> {
        match &self.pieces[..] {
            [only] => self.fill(only, facts),
            _ => self.join(facts).map(|text| HeaderText::Text(text.into())),
        }
    }

    fn join(&self, facts: Facts<'_>) -> Option<String> {
        let mut text = String::with_capacity(48);
        for piece in &self.pieces {
            let _ = write!(text, "{}", self.fill(piece, facts)?);
        }
        Some(text)
    }

    /// A hole with nothing to fill it stays empty, but for a missing wait in JSON, which is `null`.
    pub(crate) fn body(&self, facts: Facts<'_>) -> String {
        let mut text = String::with_capacity(160);
        for piece in &self.pieces {
            match (self.fill(piece, facts), piece) {
                (Some(value), _) => write!(text, "{value}").unwrap_or_default(),
                (None, Piece::RetryAfter) if self.escape == Escape::Json => text.push_str("null"),
                (None, _) => {}
            }
        }
        text
    }
}
