//! Finds the values of one name in a query, a form or a JSON object.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::request::RequestView;
use crate::value::{Found, Normalizer, Value};

/// The name of a query or body field. Dots step into nested objects: `user.email` is also `user[email]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FieldName {
    pub(crate) dotted: String,
    bracketed: String,
}

impl FieldName {
    pub(crate) fn new(dotted: &str) -> Self {
        let mut steps = dotted.split('.');
        let first = steps.next().unwrap_or_default().to_owned();
        Self { dotted: dotted.to_owned(), bracketed: steps.fold(first, |outer, step| format!("{outer}[{step}]")) }
    }
}

pub(crate) fn search_form<'r>(form: &'r [u8], name: &FieldName, found: &mut Found<'r>) {
    // Decoding a pair costs far more than seeing that it starts with another letter.
    let starts = [name.dotted.as_bytes().first(), name.bracketed.as_bytes().first(), Some(&b'%'), Some(&b'+')];
    let may_be_it = |pair: &&[u8]| starts.contains(&pair.first()) || !pair.first().is_some_and(u8::is_ascii);
    let mut start = 0;
    let ends = memchr::memchr_iter(b'&', form).chain([form.len()]);
    let pairs = ends.map(|end| &form[std::mem::replace(&mut start, end + 1)..end]);
    for (sent, value) in pairs.filter(may_be_it).filter_map(|pair| form_urlencoded::parse(pair).next()) {
        if sent == name.dotted || sent == name.bracketed {
            found.add_text(value);
        } else if sent.strip_prefix(&name.bracketed).is_some_and(|rest| rest.starts_with('[')) {
            found.add_unreadable();
        }
    }
}

#[derive(PartialEq)]
enum Declared {
    Json,
    Form,
    Nothing,
    Other,
}

fn declared(request: &impl RequestView) -> Declared {
    let mut types = request.header("content-type");
    let (first, second) = (types.next(), types.next());
    if second.is_some() || request.header("content-encoding").any(|coding| !coding.eq_ignore_ascii_case(b"identity")) {
        return Declared::Other;
    }
    let Some(media_type) = first.and_then(|line| line.split(|&byte| byte == b';').next()).map(<[u8]>::trim_ascii)
    else {
        return Declared::Nothing;
    };
    let suffix = &media_type[media_type.len().saturating_sub(5)..];
    if media_type.eq_ignore_ascii_case(b"application/json") || suffix.eq_ignore_ascii_case(b"+json") {
        Declared::Json
    } else if media_type.eq_ignore_ascii_case(b"application/x-www-form-urlencoded") {
        Declared::Form
    } else {
        Declared::Other
    }
}

/// A handler may heed the content type or ignore it. So a value counts however the body is labelled, but only a
/// body that is what its label says can show that a value is absent, or excuse the request from a rule.
pub(crate) fn search_body<'r>(request: &impl RequestView, body: &'r [u8], name: &FieldName, found: &mut Found<'r>) {
    if body.trim_ascii().is_empty() {
        return;
    }
    let declared = declared(request);
    let text = std::str::from_utf8(body).ok();
    let is_json = match text {
        Some(text) => object_value(text, name, found.normalizer).map(|value| found.merge(value)).is_some(),
        // A handler's parser may skip a string that is not UTF-8, and read the rest.
        None => {
            let mended = String::from_utf8_lossy(body);
            object_value(&mended, name, found.normalizer).into_iter().for_each(|value| found.merge(value.into_owned()));
            false
        }
    };
    if declared == Declared::Form || (declared == Declared::Nothing && !is_json) {
        search_form(body, name, found);
    }
    let is_as_declared = match declared {
        Declared::Json | Declared::Nothing => is_json,
        Declared::Form => text.is_some_and(|text| !text.trim_start().starts_with('{')),
        Declared::Other => false,
    };
    if !is_as_declared {
        found.doubt();
    }
}

fn object_value<'r>(text: &'r str, name: &FieldName, normalizer: Normalizer) -> Option<Value<'r>> {
    // A form would only make the parser build an error.
    let text = Some(text).filter(|text| text.trim_ascii_start().starts_with('{'))?;
    let mut found = Found::new(normalizer);
    search_json(text, &name.dotted, &mut found).ok().map(|()| found.value)
}

/// Keeps nothing but the values of `name`, and sees each of them when the name is repeated.
pub(crate) fn search_json<'r>(text: &'r str, name: &str, found: &mut Found<'r>) -> serde_json::Result<()> {
    let mut reader = serde_json::Deserializer::from_str(text);
    reader.deserialize_map(Search { name, found })?;
    reader.end()
}

#[derive(Deserialize)]
struct Text<'r>(#[serde(borrow)] Cow<'r, str>);

struct Search<'a, 'r> {
    name: &'a str,
    found: &'a mut Found<'r>,
}

impl<'r> Visitor<'r> for Search<'_, 'r> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'r>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some((Text(key), value)) = object.next_entry::<Text<'r>, &'r RawValue>()? {
            let json = value.get();
            let is_readable = match self.name.strip_prefix(&*key) {
                Some(_) if json == "null" => true,
                Some("") if json.starts_with(|first: char| first == '-' || first.is_ascii_digit()) => {
                    self.found.add_text(json.into());
                    true
                }
                Some("") => serde_json::from_str(json).map(|Text(text)| self.found.add_text(text)).is_ok(),
                Some(inner) if inner.starts_with('.') => search_json(json, &inner[1..], self.found).is_ok(),
                _ => true,
            };
            if !is_readable {
                self.found.add_unreadable();
            }
        }
        Ok(())
    }
}
