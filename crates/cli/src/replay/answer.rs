//! One decision as a line of JSON.

use std::io::{self, Write};

use catraca::GateDecision;
use serde::{Serialize, Serializer};

#[derive(Serialize)]
struct Answer<'a> {
    allowed: bool,
    rule: Option<&'a str>,
    remaining: Option<u64>,
    retry_after_us: Option<u128>,
    status: Option<u16>,
    #[serde(serialize_with = "as_object")]
    headers: Vec<(&'a str, String)>,
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shadow: Option<&'a str>,
}

fn as_object<S: Serializer>(headers: &[(&str, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(headers.iter().map(|(name, value)| (name, value)))
}

pub(super) fn write_answer(out: &mut impl Write, decision: &GateDecision) -> io::Result<()> {
    let answer = Answer {
        allowed: decision.is_allowed(),
        rule: decision.rule(),
        remaining: decision.remaining(),
        retry_after_us: decision.retry_after().map(|wait| wait.as_micros()),
        status: decision.status(),
        headers: decision.headers(),
        body: decision.body(),
        shadow: decision.shadow_rule(),
    };
    serde_json::to_writer(&mut *out, &answer)?;
    out.write_all(b"\n")
}
