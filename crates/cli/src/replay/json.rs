//! One request as a line of JSON.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::record::{Pairs, Record, parse_peer};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    at_us: u64,
    peer: Text<'a>,
    method: Option<Text<'a>>,
    path: Option<Text<'a>>,
    headers: Option<Named<'a>>,
    attrs: Option<Named<'a>>,
    body: Option<Text<'a>>,
    operation: Option<Text<'a>>,
    cost: Option<u64>,
    status: Option<u16>,
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object or a list of pairs. A number is its text, and null is left out.
struct Named<'a>(Pairs<'a>);

impl<'de: 'a, 'a> Deserialize<'de> for Named<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Named(Vec::new()))
    }
}

impl<'a> Named<'a> {
    fn add<E: Error>(&mut self, (Text(name), value): (Text<'a>, &'a RawValue)) -> Result<(), E> {
        match value.get() {
            "null" => {}
            json if json.starts_with(['[', '{']) => {
                return Err(E::custom("a header or attribute must be text or a number"));
            }
            json if json.starts_with('"') => {
                self.0.push((name, serde_json::from_str::<Text<'a>>(json).map_err(E::custom)?.0))
            }
            json => self.0.push((name, json.into())),
        }
        Ok(())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Named<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or a list of [name, value] pairs")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut pairs: A) -> Result<Self, A::Error> {
        while let Some(pair) = pairs.next_element()? {
            self.add(pair)?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some(pair) = object.next_entry()? {
            self.add(pair)?;
        }
        Ok(self)
    }
}

/// `unknown` is told of each name that a request does not have.
pub(super) fn read<'a>(line: &'a str, mut unknown: impl FnMut(String)) -> Result<Record<'a>, String> {
    let mut reader = serde_json::Deserializer::from_str(line);
    let parsed = serde_ignored::deserialize(&mut reader, |name| unknown(name.to_string()));
    let line: Line<'a> = parsed.and_then(|line| reader.end().map(|()| line)).map_err(describe)?;
    let text = |given: Option<Text<'a>>, default: &'static str| given.map_or(default.into(), |Text(text)| text);
    Ok(Record {
        at_us: line.at_us,
        peer: parse_peer(&line.peer.0)?,
        method: text(line.method, "GET"),
        target: text(line.path, "/"),
        headers: line.headers.map_or_else(Vec::new, |named| named.0),
        attrs: line.attrs.map_or_else(Vec::new, |named| named.0),
        body: text(line.body, ""),
        operation: line.operation.map(|Text(name)| name),
        cost: line.cost.unwrap_or(1),
        status: line.status,
    })
}

fn describe(error: serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    // serde repeats the value that it did not expect, which may be a secret.
    let cause = match cause.rsplit_once(", expected ") {
        Some((_, "u16" | "u64")) => "expected a whole number that is not negative".to_owned(),
        Some((_, expected)) => format!("expected {expected}"),
        None => cause.to_owned(),
    };
    format!(
        r#"column {}: {cause}; write one object a line, as in {{"at_us": 1700000040000000, "peer": "203.0.113.7"}}"#,
        error.column()
    )
}
