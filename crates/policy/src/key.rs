//! From values to the parts of a key, and back to something that may be shown.

use std::fmt::Write;

use catraca_core::{KeyBuf, KeyRef};
use sha2::{Digest, Sha256};

use crate::client::{ClientFinder, parse_address};
use crate::field::{Field, FieldId, Fields, Source};
use crate::problem::quoted;

/// A longer value is kept as its digest, so that a client cannot choose how much memory its key takes.
const MAX_PLAIN_BYTES: usize = 64;

/// Starts a part that is a digest. A value that starts with it, which no UTF-8 does, is digested too.
const DIGEST: u8 = 0xff;

#[inline(always)]
pub(crate) fn push_text(field: &Field, text: &[u8], key: &mut KeyBuf) {
    if field.is_secret || text.len() > MAX_PLAIN_BYTES || text.first() == Some(&DIGEST) {
        push_digest(Sha256::digest(text).into(), key);
    } else {
        key.push(text);
    }
}

fn push_digest(digest: [u8; 32], key: &mut KeyBuf) {
    let mut part = [DIGEST; 33];
    part[1..].copy_from_slice(&digest);
    key.push(part);
}

fn show_digest(digest: &[u8]) -> String {
    digest.iter().fold("sha256:".to_owned(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

fn parse_digest(text: &str) -> Option<[u8; 32]> {
    let hex = text.strip_prefix("sha256:").filter(|hex| hex.len() == 64)?;
    let bytes = (0..64).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
    bytes.collect::<Option<Vec<u8>>>()?.try_into().ok()
}

/// The keys of one rule.
#[derive(Clone, Copy)]
pub(crate) struct KeyShape<'p> {
    pub(crate) parts: &'p [FieldId],
    pub(crate) fields: &'p Fields,
    pub(crate) clients: &'p ClientFinder,
}

impl KeyShape<'_> {
    /// The key of a request with these values. `ip:ADDRESS` alone is the key of one that lacked them.
    pub(crate) fn build(self, values: &[&str]) -> Result<KeyBuf, String> {
        let mut key = KeyBuf::new();
        if let [only] = values
            && let Some(address) = only.strip_prefix("ip:").and_then(parse_address)
        {
            key.push(self.clients.key(address));
            return Ok(key);
        }
        if values.len() != self.parts.len() {
            return Err(format!("the key is ({}), so give {} values", self.names().join(", "), self.parts.len()));
        }
        for (&id, &value) in self.parts.iter().zip(values) {
            let field = &self.fields[id];
            if field.from == [Source::Ip] {
                let address = parse_address(value.split('/').next().unwrap_or(value));
                key.push(self.clients.key(address.ok_or_else(|| format!("{} is not an address", quoted(value)))?));
            } else if let Some(digest) = parse_digest(value) {
                if !field.is_secret {
                    return Err(format!("{} is not stored as a digest; give the value itself", field.name));
                }
                push_digest(digest, &mut key);
            } else {
                let value = field.normalizer.read(value.as_bytes().into());
                push_text(field, value.text().ok_or_else(|| format!("give a value for {}", field.name))?, &mut key);
            }
        }
        Ok(key)
    }

    pub(crate) fn names(&self) -> Vec<&str> {
        self.parts.iter().map(|&id| self.fields[id].name.as_str()).collect()
    }

    /// One line of text, with digests in place of values that may be credentials.
    pub(crate) fn show(self, key: KeyRef<'_>) -> String {
        let show = |(part, &id): (KeyRef<'_>, &FieldId)| {
            let field = &self.fields[id];
            let value = match part.bytes() {
                _ if part.kind() != KeyRef::from("").kind() => return format!("ip={}", self.clients.show_key(part)),
                [DIGEST, digest @ ..] => show_digest(digest),
                text if field.is_hidden => show_digest(&Sha256::digest(text)),
                _ => part.to_string(),
            };
            format!("{}={value}", field.name)
        };
        match key.parts().zip(self.parts).map(show).collect::<Vec<_>>() {
            parts if parts.is_empty() => "everybody".to_owned(),
            parts => parts.join(" "),
        }
    }
}
