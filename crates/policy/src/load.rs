//! From text to a spec: the syntax, the names and types of settings, and `extends`.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, DeValue, Deserializer};
use toml::{Spanned, Table, Value};

use crate::bounds::{self, MAX_FILE_BYTES};
use crate::findings::{MAX_PROBLEMS, Origin};
use crate::problem::{PolicyError, Problem, quoted, suggest};
use crate::spec::PolicySpec;

pub(crate) const PRESETS: [(&str, &str); 4] = [
    ("chatwoot", include_str!("../presets/chatwoot.toml")),
    ("joinotify", include_str!("../presets/joinotify.toml")),
    ("notti", include_str!("../presets/notti.toml")),
    ("smsbat", include_str!("../presets/smsbat.toml")),
];

pub(crate) fn preset(name: &str) -> Result<Origin, String> {
    let (name, text) = PRESETS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
        format!("there is no preset {}; {}", quoted(name), suggest(name, PRESETS.map(|(name, _)| name)))
    })?;
    text_named(format!("preset {name}"), text).map_err(|error| error.to_string())
}

pub(crate) fn file(path: &Path) -> Result<Origin, PolicyError> {
    let name = path.display().to_string();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{name}: cannot read the policy: {error}"))?;
    contents(name, &bytes)
}

pub(crate) fn contents(name: String, bytes: &[u8]) -> Result<Origin, PolicyError> {
    check_size(&name, bytes.len())?;
    let text = std::str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        format!("{name}:{line}: this is not UTF-8; save the policy as UTF-8")
    })?;
    text_named(name, text)
}

pub(crate) fn text_named(file: String, text: &str) -> Result<Origin, PolicyError> {
    check_size(&file, text.len())?;
    // The parser would keep a CR inside a string of several lines.
    let lines = text.trim_start_matches('\u{feff}').split('\n').map(|line| line.trim_end_matches('\r'));
    Ok(Origin { file, text: lines.collect::<Vec<_>>().join("\n"), damaged: Vec::new() })
}

fn check_size(file: &str, bytes: usize) -> Result<(), String> {
    if bytes > MAX_FILE_BYTES {
        return Err(format!("{file}: a policy may be at most {} MiB", MAX_FILE_BYTES >> 20));
    }
    Ok(())
}

/// Reads a spec. Settings of an unknown name or the wrong type are left out of it and returned as problems.
pub(crate) fn parse(origin: &mut Origin) -> Result<(PolicySpec, Vec<Problem>), PolicyError> {
    let fail = |span, message: &str| PolicyError::new(vec![origin.problem(span, message)]);
    bounds::check_text(&origin.text).map_err(|(span, message)| fail(Some(span), &message))?;
    let read = || DeTable::parse(&origin.text).map_err(|error| fail(error.span(), error.message()));
    match PolicySpec::deserialize(Deserializer::from(read()?)) {
        Ok(spec) if spec.extends.is_none() => return Ok((spec, Vec::new())),
        _ => {}
    }

    let (mut document, mut problems, mut damaged) = (read()?, Vec::new(), Vec::new());
    // serde stops at its first error, so each one costs a pass over the file.
    let passes = (MAX_FILE_BYTES / origin.text.len().max(1)).clamp(1, MAX_PROBLEMS);
    while let Err(error) = PolicySpec::deserialize(Deserializer::from(document.clone())) {
        problems.push(origin.problem(error.span(), &reword(error.message())));
        match error.span().and_then(|span| remove(document.get_mut(), None, &span)) {
            Some(table) if problems.len() < passes => damaged.push(table),
            _ => return Err(PolicyError::new(problems)),
        }
    }
    let span = document.get_ref().get("extends").map(Spanned::span);
    let changes = Table::deserialize(Deserializer::from(document)).map_err(|error| reword(error.message()));
    match changes.and_then(extend) {
        Ok(spec) => {
            origin.damaged = damaged;
            Ok((spec, problems))
        }
        Err(message) => {
            problems.push(origin.problem(span, &message));
            Err(PolicyError::new(problems))
        }
    }
}

/// Removes the innermost setting that holds `span`, and gives the span of its table. `own` is that of `table`.
fn remove(table: &mut DeTable<'_>, own: Option<Range<usize>>, span: &Range<usize>) -> Option<Option<Range<usize>>> {
    let holds = |outer: Range<usize>| outer.start <= span.start && span.end <= outer.end;
    let within = |value: &mut Spanned<DeValue<'_>>| match (value.span(), value.get_mut()) {
        (own, DeValue::Table(inner)) => remove(inner, Some(own), span),
        _ => None,
    };
    let (deeper, key) = table.iter_mut().find_map(|(key, value)| {
        let (deeper, is_here) = match value.get_mut() {
            DeValue::Array(items) => (items.iter_mut().find_map(within), items.iter().any(|item| holds(item.span()))),
            _ => (within(value), false),
        };
        (deeper.is_some() || is_here || holds(key.span()) || holds(value.span())).then(|| (deeper, key.clone()))
    })?;
    deeper.or_else(|| table.remove(&key).map(|_| own))
}

/// Puts serde's messages in the words of the file.
fn reword(message: &str) -> String {
    if let Some((name, known)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, expected"))
    {
        return format!("unknown setting {}; {}", quoted(name), suggest(name, known.split('`').skip(1).step_by(2)));
    }
    let Some((found, expected)) = message.rsplit_once(", expected ").filter(|_| message.starts_with("invalid ")) else {
        return format!("{message:.300}");
    };
    let mend = match expected {
        "a sequence" if found.ends_with("map") => "a list: a rule starts with [[rule]], in double brackets",
        "a sequence" => r#"a list in brackets, such as ["ip"]"#,
        "a string" => r#"text in quotes, as in limit = "10/min""#,
        "a boolean" => "true or false, without quotes",
        "a map" => "a table",
        "u8" | "u16" | "u32" | "u64" => "a whole number within the setting's range, without quotes",
        other => other,
    };
    format!("{found:.120}; write {mend}")
}

/// Lays `changes` over the preset that it extends, if any.
pub(crate) fn extend(mut changes: Table) -> Result<PolicySpec, String> {
    let mut merged = match changes.remove("extends") {
        Some(name) => preset(name.as_str().unwrap_or_default())?.text.parse().map_err(|error| format!("{error}"))?,
        None => Table::new(),
    };
    merge(&mut merged, changes);
    merged.try_into().map_err(|error: toml::de::Error| reword(error.message()))
}

fn merge(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(base)), Value::Table(changes)) => merge(base, changes),
            (Some(Value::Array(rules)), Value::Array(changes)) if key == "rule" => merge_rules(rules, changes),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}

fn merge_rules(rules: &mut Vec<Value>, changes: Vec<Value>) {
    // A rule is changed once. A second of that name is appended, and so reported as a duplicate.
    let mut unchanged: Vec<usize> = (0..rules.len()).collect();
    for change in changes {
        let same = unchanged.iter().position(|&index| rules[index].get("name") == change.get("name"));
        match (same.map(|at| &mut rules[unchanged.swap_remove(at)]), change) {
            (Some(Value::Table(rule)), Value::Table(change)) => merge(rule, change),
            (_, change) => rules.push(change),
        }
    }
}
