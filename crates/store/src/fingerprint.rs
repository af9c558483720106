use std::hash::{BuildHasher, Hasher};

use catraca_core::{Charge, KeyRef, Name, Quota};

/// Stands for a counter: 96 bits of a keyed hash, and the shard that it lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    /// First, so that sorted fingerprints are in the order that shards are locked in.
    pub(crate) shard: u8,
    pub(crate) tag: u32,
    /// Never 0 in a table.
    pub(crate) word: u64,
}

impl Fingerprint {
    /// `last_shard` is one less than a power of two.
    #[inline(always)]
    pub(crate) fn new(word: u64, tag: u32, last_shard: u8) -> Self {
        Self { shard: word as u8 & last_shard, tag, word }
    }
}

/// All of a counter but its key. Only the key comes from strangers, so this just moves the key's secret hash by a
/// distinct, fixed amount.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Salt {
    word: u64,
    tag: u32,
}

impl Salt {
    #[inline(always)]
    pub(crate) fn of(name: &Name, quota: &Quota) -> Self {
        let kind = (quota.period_ticks() << 2 | quota.algorithm() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Self { word: name.digest() as u64 ^ kind, tag: (name.digest() >> 64) as u32 }
    }
}

/// Makes fingerprints with a secret of its own, so that nobody can choose keys that collide.
pub(crate) struct Fingerprinter {
    hasher: ahash::AHasher,
    last_shard: u8,
}

impl Fingerprinter {
    /// `shards` is a power of two, up to 256.
    pub(crate) fn new(shards: usize) -> Self {
        Self { hasher: secret().build_hasher(), last_shard: (shards - 1) as u8 }
    }

    #[inline(always)]
    pub(crate) fn of(&self, charge: &Charge<'_>) -> Fingerprint {
        self.salted(Salt::of(charge.name, &charge.quota), charge.key)
    }

    #[inline(always)]
    pub(crate) fn salted(&self, salt: Salt, key: KeyRef<'_>) -> Fingerprint {
        let Fingerprint { word, tag, .. } = self.for_look_up(salt, key);
        Fingerprint::new(word.max(1), tag, self.last_shard)
    }

    /// The same, but that once in 2^64 its word is 0, and finds nothing.
    #[inline(always)]
    pub(crate) fn for_look_up(&self, salt: Salt, key: KeyRef<'_>) -> Fingerprint {
        let (word, tag) = hash(self.hasher.clone(), key.bytes());
        Fingerprint::new(word ^ (salt.word ^ u64::from(key.kind())), tag ^ salt.tag, self.last_shard)
    }
}

#[inline(always)]
fn hash(mut hasher: ahash::AHasher, bytes: &[u8]) -> (u64, u32) {
    // The hasher's state has at least 128 bits, and one more write mixes them into a second, different result.
    let finish = |mut hasher: ahash::AHasher| {
        let word = hasher.finish();
        hasher.write_u8(0);
        (word, hasher.finish() as u32 ^ bytes.len() as u32)
    };
    if let Ok(whole) = bytes.try_into().map(u32::from_ne_bytes) {
        // An IPv4 address fits in the tag.
        hasher.write_u32(whole);
        (hasher.finish(), whole)
    } else if let (Some(first), Some(last), ..=32) = (bytes.first_chunk(), bytes.last_chunk(), bytes.len()) {
        // What `write` does with these too, but there behind a call that costs more than the hashing.
        hasher.write_u128(u128::from_ne_bytes(*first));
        hasher.write_u128(u128::from_ne_bytes(*last));
        finish(hasher)
    } else {
        hasher.write(bytes);
        finish(hasher)
    }
}

/// A hash function keyed from the operating system's randomness.
pub(crate) fn secret() -> ahash::RandomState {
    let random = std::hash::RandomState::new();
    let [a, b, c, d] = [0_u8, 1, 2, 3].map(|part| random.hash_one(part));
    ahash::RandomState::with_seeds(a, b, c, d)
}

#[test]
fn a_word_and_its_tag_collide_only_by_chance() {
    use std::collections::HashSet;
    let hasher = secret().build_hasher();
    for length in [3, 8, 16, 17, 32, 33, 100] {
        for at in [0, length - 2] {
            let hashes = (0..=u16::MAX).map(|number| {
                let mut key = vec![b'a'; length];
                key[at..at + 2].copy_from_slice(&number.to_le_bytes());
                hash(hasher.clone(), &key)
            });
            let (words, mixed): (HashSet<_>, HashSet<_>) = hashes.map(|(word, tag)| (word, word as u32 ^ tag)).unzip();
            assert!(words.len() == 1 << 16 && mixed.len() > (1 << 16) - 16, "{length} bytes, at {at}");
        }
    }
    assert_ne!(hash(hasher.clone(), &[0; 16]), hash(hasher, &[0; 17]));
}

#[test]
fn a_name_and_a_kind_of_key_take_no_bit_from_a_fingerprint() {
    use catraca_core::Key;
    let (fingerprinter, quota) = (Fingerprinter::new(1), Quota::gcra("1/s").unwrap());
    let bits = |name: &str, key: u64| {
        let id = key.with_key(|key| fingerprinter.of(&Charge::new(&Name::limiter(name), key, quota, 1)));
        u128::from(id.word) << 32 | u128::from(id.tag)
    };
    let varied = |of: &dyn Fn(u64) -> u128| (1..100).fold(0, |varied, number| varied | (of(number) ^ of(0)));
    assert_eq!(varied(&|key| bits("name", key)), (1 << 96) - 1);
    assert_eq!(varied(&|name| bits(&name.to_string(), 7)), (1 << 96) - 1);
}
