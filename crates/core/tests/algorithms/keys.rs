use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use catraca_core::{Key, KeyBuf, Name};

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn encoded(key: impl Key) -> (char, Vec<u8>) {
    key.with_key(|key| (key.kind().into(), key.bytes().to_vec()))
}

#[test]
fn one_client_is_one_key_however_it_is_typed() {
    assert_eq!(encoded("alice"), encoded(b"alice".to_vec()));
    assert_eq!(encoded(String::from("alice")), encoded(("alice",)));
    assert_eq!(encoded(7_u8), encoded(7_i128));
    assert_eq!(encoded(address("::ffff:192.0.2.1")), encoded(address("192.0.2.1")));
    assert_eq!(encoded(address("2001:db8::1")), encoded(address("2001:db8::ffff:2")));
    assert_eq!(encoded((1, "a")), encoded(KeyBuf::of((1, "a"))));
}

#[test]
fn parts_do_not_run_together() {
    let long = "x".repeat(255);
    let mut keys = vec![
        encoded((1, 23)),
        encoded((12, 3)),
        encoded(("a:b", "c")),
        encoded(("a", "b:c")),
        encoded((("a", "b"), "c")),
        encoded(("a", ("b", "c"))),
        encoded((&long, "")),
        encoded((&long[1..], "x")),
        encoded(address("2001:db8:0:1::")),
        encoded(address("2001:db8:0:2::")),
        encoded(u128::from(u64::MAX) + 1),
        encoded(0),
    ];
    keys.sort();
    keys.dedup();
    assert_eq!(keys.len(), 12);
}

/// Shared stores digest these bytes, so a change would reset every stored counter.
#[test]
fn the_encoding_is_pinned() {
    assert_eq!(encoded("ab"), ('s', b"ab".into()));
    assert_eq!(encoded(258), ('u', vec![2, 1, 0, 0, 0, 0, 0, 0]));
    assert_eq!(encoded(u64::MAX), ('u', vec![255; 8]));
    assert_eq!(encoded(-1), ('n', vec![1, 0, 0, 0, 0, 0, 0, 0]));
    assert_eq!(encoded(("ab", address("192.0.2.1"))), ('p', b"s\x02aba\x04\xc0\x00\x02\x01".into()));
    assert_eq!(encoded(("x".repeat(256), "")).1[..11], *b"s\xff\x00\x01\0\0\0\0\0\0x");
}

#[test]
fn display_shows_a_key_and_debug_does_not() {
    let key = KeyBuf::of(("se\ncret", -5, 7, address("192.0.2.1"), address("2001:db8::1")));
    assert_eq!(key.as_key().to_string(), r#"("se\ncret", -5, 7, 192.0.2.1, 2001:db8::/64)"#);
    assert_eq!(format!("{:?}", KeyBuf::of("secret")), "Key(6 bytes)");
}

#[test]
fn a_key_gives_back_its_parts_at_any_length() {
    for (first, second) in [0, 1, 84, 85, 86, 87, 254, 255, 2040, 3000].into_iter().flat_map(|n| [(n, 2), (2, n)]) {
        let parts = ["a".repeat(first), "b".repeat(second)];
        let mut key = KeyBuf::of("x".repeat(first));
        assert_eq!(key.as_key().parts().count(), 1);
        key.clear();
        parts.iter().for_each(|part| key.push(part));
        assert!(key.as_key().parts().map(|part| part.bytes()).eq(parts.iter().map(String::as_bytes)));
        assert_eq!(encoded(&key), encoded((&parts[0], &parts[1])));
        let keys = HashSet::from([key.clone(), key, KeyBuf::of(&parts[0]), KeyBuf::of(parts[0].as_bytes())]);
        assert_eq!(keys.len(), 2);
    }
}

#[test]
fn names_are_told_apart_and_shown_as_text() {
    let names = [Name::limiter("a"), Name::limiter("b"), Name::rule("a", ""), Name::rule("a", "b\n")];
    assert_eq!(names.iter().map(Name::digest).collect::<HashSet<_>>().len(), 4);
    let hasher = RandomState::new();
    assert_eq!(names.iter().map(|name| hasher.hash_one(name)).collect::<HashSet<_>>().len(), 4);
    assert_eq!([&names[0], &names[3]].map(Name::to_string), [r#"limiter "a""#, r#"gate "a", rule "b\n""#]);
}
