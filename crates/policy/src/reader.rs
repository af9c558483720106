//! Reads fields from one request: only when asked, and the costly ones only once.

use std::borrow::Cow;

use crate::field::{Field, FieldId, Fields, Source};
use crate::matching::{Hit, Readings};
use crate::plan::{Halt, Rejection};
use crate::request::{Payload, RequestView};
use crate::route::Route;
use crate::value::{Found, Normalizer, Value};
use crate::{body, path};

/// Where a rule matched, which is what its `path:` values depend on.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub(crate) hit: Hit,
    pub(crate) route: Option<&'a Route>,
}

pub(crate) struct Reader<'r, R> {
    pub(crate) request: &'r R,
    pub(crate) readings: &'r Readings<'r>,
    fields: &'r Fields,
    max_body_bytes: usize,
    /// The latest values that cost a pass over the body.
    remembered: [Option<(FieldId, Value<'r>)>; 2],
}

impl<'r, R: RequestView> Reader<'r, R> {
    #[inline]
    pub(crate) fn new(request: &'r R, readings: &'r Readings<'r>, fields: &'r Fields, max_body_bytes: usize) -> Self {
        Self { request, readings, fields, max_body_bytes, remembered: [None, None] }
    }

    /// The field's value, if it is an attribute or one segment of the path and needs no change. Unlike a `Value`, it stays
    /// in registers.
    #[inline(always)]
    pub(crate) fn verbatim(&self, field: &Field, site: Site<'_>) -> Option<&'r [u8]> {
        let raw = match (&field.from[..], &field.unless[..]) {
            ([Source::Attr(name)], []) => self.request.attr(name)?.as_bytes(),
            ([Source::Path(name)], []) => {
                let route = site.route?;
                let (index, false) = route.capture(name)? else { return None };
                let (skipped, rest) = route.skip_stem(self.readings.path(site.hit));
                path::unescaped_segment(rest, index - skipped)?
            }
            _ => return None,
        };
        field.normalizer.keeps(raw).then_some(raw)
    }

    #[inline(always)]
    pub(crate) fn value(&mut self, id: FieldId, site: Site<'_>) -> Result<Value<'r>, Halt> {
        let field = &self.fields[id];
        match (&field.from[..], &field.unless[..]) {
            ([Source::Attr(name)], []) => Ok(self.attr(name, field.normalizer)),
            _ => self.read_once(id, field, site),
        }
    }

    #[inline(always)]
    fn attr(&self, name: &str, normalizer: Normalizer) -> Value<'r> {
        self.request.attr(name).map_or(Value::Absent, |value| normalizer.read(value.as_bytes().into()))
    }

    fn capture(&self, name: &str, normalizer: Normalizer, site: Site<'_>) -> Value<'r> {
        let Some((index, rest)) = site.route.and_then(|route| route.capture(name)) else { return Value::Absent };
        normalizer.read(path::capture(self.readings.path(site.hit), index, rest))
    }

    fn read_once(&mut self, id: FieldId, field: &Field, site: Site<'_>) -> Result<Value<'r>, Halt> {
        if !field.reads_body || field.reads_path {
            return self.read(field, site);
        }
        if let Some((_, value)) = self.remembered.iter().flatten().find(|(known, _)| *known == id) {
            return Ok(value.clone());
        }
        let value = self.read(field, site)?;
        self.remembered.swap(0, 1);
        self.remembered[0] = Some((id, value.clone()));
        Ok(value)
    }

    fn read(&self, field: &Field, site: Site<'_>) -> Result<Value<'r>, Halt> {
        for source in &field.unless {
            if matches!(self.search(source, Normalizer::None, site)?, Value::Text(_) | Value::Address) {
                return Ok(Value::Absent);
            }
        }
        for (index, source) in field.from.iter().enumerate() {
            match self.search(source, field.normalizer, site)? {
                Value::Absent => {}
                value => return self.cross_check(value, source, &field.from[index + 1..], field.normalizer, site),
            }
        }
        Ok(Value::Absent)
    }

    /// A handler may prefer either of the query and the body, so they must not disagree.
    fn cross_check(
        &self,
        value: Value<'r>,
        source: &Source,
        later: &[Source],
        normalizer: Normalizer,
        site: Site<'_>,
    ) -> Result<Value<'r>, Halt> {
        for rival in later {
            if let (Source::Query(_), Source::Body(_)) | (Source::Body(_), Source::Query(_)) = (source, rival) {
                match (&value, self.search(rival, normalizer, site)?) {
                    (_, Value::Absent) => {}
                    (_, Value::Conflict) => return Ok(Value::Conflict),
                    // Otherwise junk beside a real value would move the request off that value's budget.
                    (_, Value::Unreadable) | (Value::Unreadable, _) => break,
                    (_, other) => return Ok(value.and(other)),
                }
            }
        }
        Ok(value)
    }

    fn search(&self, source: &Source, normalizer: Normalizer, site: Site<'_>) -> Result<Value<'r>, Halt> {
        let request = self.request;
        let mut found = Found::new(normalizer);
        match source {
            Source::Ip => return Ok(Value::Address),
            Source::Attr(name) => return Ok(self.attr(name, normalizer)),
            Source::Path(name) => return Ok(self.capture(name, normalizer, site)),
            Source::Header(name) => request.header(name).for_each(|line| found.add(Cow::Borrowed(line.trim_ascii()))),
            Source::Query(name) => body::search_form(request.query().as_bytes(), name, &mut found),
            Source::Body(name) => match request.payload() {
                Payload::Unread => return Err(Halt::NeedsBody),
                Payload::Complete(bytes) if bytes.len() <= self.max_body_bytes => {
                    body::search_body(request, bytes, name, &mut found);
                }
                Payload::Complete(_) | Payload::TooLarge => return Err(Rejection::BodyTooLarge.into()),
                Payload::Broken => return Err(Rejection::BrokenBody.into()),
            },
        }
        Ok(found.value)
    }
}
