//! Where the values that rules use come from.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::body::FieldName;
use crate::bounds::{MAX_NAME_BYTES, MAX_NESTING};
use crate::findings::{Findings, Place};
use crate::problem::{did_you_mean, quoted};
use crate::spec::FieldSpec;
use crate::value::Normalizer;
use crate::words;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Ip,
    Path(String),
    Header(String),
    Query(FieldName),
    Body(FieldName),
    Attr(String),
}

impl Source {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').map_or((text, ""), |(kind, name)| (kind, name.trim()));
        if text.len() > MAX_NAME_BYTES || name.split('.').count() > MAX_NESTING {
            return Err(format!("a source may have at most {MAX_NAME_BYTES} bytes and {MAX_NESTING} dotted steps"));
        }
        match (kind.trim().to_ascii_lowercase().as_str(), name.is_empty()) {
            ("ip", true) => Ok(Self::Ip),
            ("path", false) => Ok(Self::Path(name.to_owned())),
            ("header", false) => words::header_name(name).map(Self::Header),
            ("query", false) => Ok(Self::Query(FieldName::new(name))),
            ("body", false) => Ok(Self::Body(FieldName::new(name))),
            ("attr", false) => Ok(Self::Attr(name.to_owned())),
            _ => Err(format!(
                "{} is not a source; write ip, path:NAME, header:NAME, query:NAME, body:NAME or attr:NAME",
                quoted(text)
            )),
        }
    }

    /// Whether the client writes the value outside the path, where credentials travel.
    fn may_be_credential(&self) -> bool {
        matches!(self, Self::Header(_) | Self::Query(_) | Self::Body(_))
    }
}

/// Stands for one field of one policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FieldId(u32);

#[derive(Debug)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) from: Vec<Source>,
    pub(crate) unless: Vec<Source>,
    pub(crate) normalizer: Normalizer,
    /// Stored only as a digest.
    pub(crate) is_secret: bool,
    /// Shown only as a digest.
    pub(crate) is_hidden: bool,
    pub(crate) reads_body: bool,
    pub(crate) reads_path: bool,
    pub(crate) reads_attr: bool,
}

impl Field {
    fn new(name: &str, from: Vec<Source>, unless: Vec<Source>, normalizer: Normalizer, secret: Option<bool>) -> Self {
        let reads = |is_kind: fn(&Source) -> bool| from.iter().chain(&unless).any(is_kind);
        Self {
            name: name.to_owned(),
            normalizer,
            is_secret: secret == Some(true),
            is_hidden: secret.unwrap_or_else(|| from.iter().any(Source::may_be_credential)),
            reads_body: reads(|source| matches!(source, Source::Body(_))),
            reads_path: reads(|source| matches!(source, Source::Path(_))),
            reads_attr: reads(|source| matches!(source, Source::Attr(_))),
            from,
            unless,
        }
    }

    pub(crate) fn is_address(&self) -> bool {
        self.from == [Source::Ip] && self.unless.is_empty()
    }
}

/// The fields that the policy names, and one for each source that a rule uses directly.
#[derive(Debug, Default)]
pub(crate) struct Fields {
    all: Vec<Field>,
    named: BTreeMap<String, FieldId>,
    direct: HashMap<Source, FieldId>,
    /// A source that one field calls secret is secret wherever it is used.
    secret: HashSet<Source>,
}

impl Fields {
    pub(crate) fn new(specs: &BTreeMap<String, FieldSpec>, findings: &mut Findings<'_>) -> Self {
        let mut fields = Self::default();
        for (name, spec) in specs {
            let place = Place::top("fields").key(name);
            if name.contains(':') || name.trim().eq_ignore_ascii_case("ip") {
                findings.add(place, "this name would read as a source; choose one without a colon, and not ip");
            }
            if spec.from.is_empty() {
                findings.add_missing(place, r#"say where the value comes from, as in from = ["query:email"]"#);
            }
            let from = findings.each(place.key("from"), &spec.from, |text| Source::parse(text));
            let unless = findings.each(place.key("unless"), &spec.unless, |text| Source::parse(text));
            let normalizer = findings.take(place.key("normalize"), words::choose(&spec.normalize, &words::NORMALIZERS));
            if spec.secret == Some(true) {
                fields.secret.extend(from.iter().filter(|&source| *source != Source::Ip).cloned());
            }
            let id = fields.push(Field::new(name, from, unless, normalizer.flatten().unwrap_or_default(), spec.secret));
            fields.named.insert(name.clone(), id);
        }
        for (field, spec) in fields.all.iter_mut().zip(specs.values()) {
            if spec.secret.is_none() && field.from.iter().any(|source| fields.secret.contains(source)) {
                (field.is_secret, field.is_hidden) = (true, true);
            }
        }
        fields
    }

    fn push(&mut self, field: Field) -> FieldId {
        self.all.push(field);
        FieldId(self.all.len() as u32 - 1)
    }

    /// The field that a rule means by `text`.
    pub(crate) fn resolve(&mut self, text: &str) -> Result<FieldId, String> {
        let text = text.trim();
        if let Some(&id) = self.named.get(text) {
            return Ok(id);
        }
        if !text.contains(':') && !text.eq_ignore_ascii_case("ip") {
            let mend = did_you_mean(text, self.named.keys().map(String::as_str)).unwrap_or_else(|| {
                format!("define it under [fields], or write a source such as {}", quoted(&format!("attr:{text}")))
            });
            return Err(format!("there is no field {}; {mend}", quoted(text)));
        }
        let source = Source::parse(text)?;
        if let Some(&id) = self.direct.get(&source) {
            return Ok(id);
        }
        let secret = self.secret.contains(&source).then_some(true);
        let id = self.push(Field::new(text, vec![source.clone()], Vec::new(), Normalizer::None, secret));
        self.direct.insert(source, id);
        Ok(id)
    }
}

impl std::ops::Index<FieldId> for Fields {
    type Output = Field;

    #[inline]
    fn index(&self, id: FieldId) -> &Field {
        &self.all[id.0 as usize]
    }
}
