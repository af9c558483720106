//! The names of keys: `PREFIX:v1:l:LIMITER:ALGORITHM:PERIOD:DIGEST`, or `g:GATE:RULE` in place of `l:LIMITER`.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use catraca_core::{Algorithm, Charge};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;

/// The name of a key in Redis.
pub(crate) type Key = SmallVec<[u8; 96]>;

/// What is escaped in a name, so that it can hold no separator, hash tag or pattern.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Names the keys under one prefix.
#[derive(Debug)]
pub(crate) struct Keys {
    /// The prefix and the format's version.
    start: String,
}

impl Keys {
    pub(crate) fn new(prefix: &str) -> Self {
        Self { start: format!("{prefix}:v1:") }
    }

    pub(crate) fn of(&self, charge: &Charge<'_>) -> Key {
        let mut key = Key::from_slice(self.start.as_bytes());
        key.push(if charge.name.rule_name().is_some() { b'g' } else { b'l' });
        for name in [Some(charge.name.owner()), charge.name.rule_name()].into_iter().flatten() {
            key.push(b':');
            utf8_percent_encode(name, ESCAPED).for_each(|text| key.extend_from_slice(text.as_bytes()));
        }
        key.extend_from_slice(match charge.quota.algorithm() {
            Algorithm::FixedWindow => b":w:",
            Algorithm::Gcra => b":g:",
            Algorithm::SlidingLog => b":s:",
        });
        key.extend_from_slice(itoa::Buffer::new().format(charge.quota.period_ticks()).as_bytes());
        key.push(b':');

        let digest = Sha256::new().chain_update([charge.key.kind()]).chain_update(charge.key.bytes()).finalize();
        let mut text = [0; 22];
        URL_SAFE_NO_PAD.encode_slice(&digest[..16], &mut text).expect("16 bytes take 22 characters");
        key.extend_from_slice(&text);
        key
    }

    /// A `SCAN` pattern for every key under the prefix.
    pub(crate) fn pattern(&self) -> String {
        self.start.chars().flat_map(|character| ['\\', character]).chain("[gl]:*".chars()).collect()
    }
}

pub(crate) const SLOTS: u16 = 16_384;

/// The cluster slot of a key: a checksum of its hash tag if it has one, else of all of it.
pub(crate) fn slot(key: &[u8]) -> u16 {
    let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
        let rest = &key[open + 1..];
        rest.iter().position(|byte| *byte == b'}').filter(|len| *len > 0).map(|len| &rest[..len])
    });
    crc16::State::<crc16::XMODEM>::calculate(tag.unwrap_or(key)) % SLOTS
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use catraca_core::{KeyBuf, Name, Quota};

    use super::*;

    fn key(name: &Name, key: &str) -> String {
        let charge = Charge::new(name, key.into(), Quota::gcra("1/min").unwrap(), 1);
        String::from_utf8(Keys::new("catraca").of(&charge).to_vec()).unwrap()
    }

    #[test]
    fn names_stay_text_and_values_stay_out() {
        let key = key(&Name::rule("a:{b}*", "é"), "{alice}");
        assert!(key.starts_with("catraca:v1:g:a%3A%7Bb%7D%2A:%C3%A9:g:60000000:"), "{key}");
        assert!(!key.contains("alice"));
    }

    /// A change here needs a new version in the keys.
    #[test]
    fn each_type_of_key_is_digested_as_in_version_1() {
        let address = |text: &str| KeyBuf::of(text.parse::<IpAddr>().unwrap());
        let long = "x".repeat(255);
        for (key, bytes) in [
            (KeyBuf::of("alice"), b"salice".to_vec()),
            (KeyBuf::of(258), b"u\x02\x01\0\0\0\0\0\0".to_vec()),
            (KeyBuf::of(-258), b"n\x02\x01\0\0\0\0\0\0".to_vec()),
            (KeyBuf::of(u128::MAX), [&b"u"[..], &[0xff; 16]].concat()),
            (address("::ffff:1.2.3.4"), b"a\x01\x02\x03\x04".to_vec()),
            (address("102:304:506:708::9"), b"a\x01\x02\x03\x04\x05\x06\x07\x08".to_vec()),
            (KeyBuf::of(("ab", "c")), b"ps\x02abs\x01c".to_vec()),
            (KeyBuf::of(("", &long)), [&b"ps\0s\xff\xff\0\0\0\0\0\0\0"[..], long.as_bytes()].concat()),
            (KeyBuf::new(), b"p".to_vec()),
        ] {
            let name = Name::limiter("l");
            let stored = Keys::new("catraca").of(&Charge::new(&name, key.as_key(), Quota::gcra("1/s").unwrap(), 1));
            let digest = URL_SAFE_NO_PAD.encode(&Sha256::digest(&bytes)[..16]);
            assert_eq!(String::from_utf8_lossy(&stored), format!("catraca:v1:l:l:g:1000000:{digest}"), "{bytes:?}");
        }
    }

    #[test]
    fn no_two_owners_share_a_key() {
        let names = [Name::limiter("a:b"), Name::rule("a", "b"), Name::rule("a:b", ""), Name::rule("", "a:b")];
        let keys: std::collections::HashSet<_> = names.iter().map(|name| key(name, "k")).collect();
        assert_eq!(keys.len(), names.len());
    }

    #[test]
    fn slots_are_those_of_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}b{c}"), 0x31c3);
        assert_ne!(slot(b"{}{123456789}"), 0x31c3);
    }
}
