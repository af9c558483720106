use std::hash::{BuildHasher, Hasher};

use catraca_core::{Charge, KeyRef, Name, Quota};

/// Stands for a counter: 96 bits of a keyed hash, and the shard that it lives in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    /// First, so that sorted fingerprints are in the order that shards are locked in.
    pub(crate) shard: u8,
    pub(crate) tag: u32,
    /// Never 0.
    pub(crate) word: u64,
}

impl Fingerprint {
    /// `shards` is a power of two, up to 256.
    #[inline(always)]
    pub(crate) fn new(word: u64, tag: u32, shards: usize) -> Self {
        Self { shard: word as u8 & (shards - 1) as u8, tag, word }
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
    secrets: [ahash::RandomState; 2],
    shards: usize,
}

impl Fingerprinter {
    pub(crate) fn new(shards: usize) -> Self {
        Self { secrets: [secret(), secret()], shards }
    }

    #[inline(always)]
    pub(crate) fn of(&self, charge: &Charge<'_>) -> Fingerprint {
        self.salted(Salt::of(charge.name, &charge.quota), charge.key)
    }

    #[inline(always)]
    pub(crate) fn salted(&self, salt: Salt, key: KeyRef<'_>) -> Fingerprint {
        let bytes = key.bytes();
        let word = hash(&self.secrets[0], bytes);
        let tag = match bytes.try_into() {
            // An IPv4 address fits whole.
            Ok(whole) => u32::from_ne_bytes(whole),
            Err(_) => hash(&self.secrets[1], bytes) as u32 ^ bytes.len() as u32,
        };
        let kind = u64::from(key.kind()).wrapping_mul(0xc2b2_ae3d_27d4_eb4f);
        Fingerprint::new((word ^ (salt.word ^ kind)).max(1), tag ^ salt.tag, self.shards)
    }
}

/// Keys of different lengths may hash alike, so the caller adds the length.
#[inline(always)]
fn hash(secret: &ahash::RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = secret.build_hasher();
    match (bytes.first_chunk(), bytes.last_chunk()) {
        // What `write` does with these too, but there behind a call that costs more than the hashing.
        (Some(first), Some(last)) if bytes.len() <= 32 => {
            hasher.write_u128(u128::from_ne_bytes(*first));
            hasher.write_u128(u128::from_ne_bytes(*last));
        }
        _ => match *bytes {
            [a, b, c, d] => hasher.write_u32(u32::from_ne_bytes([a, b, c, d])),
            _ => hasher.write(bytes),
        },
    }
    hasher.finish()
}

/// A hash function keyed from the operating system's randomness.
pub(crate) fn secret() -> ahash::RandomState {
    let random = std::hash::RandomState::new();
    let [a, b, c, d] = [0_u8, 1, 2, 3].map(|part| random.hash_one(part));
    ahash::RandomState::with_seeds(a, b, c, d)
}
