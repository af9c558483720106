use std::hash::{BuildHasher, Hasher};

use catraca_core::Charge;

/// Stands for a counter: 96 bits of a keyed hash, and the shard that it lives in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Fingerprint {
    /// First, so that sorted fingerprints are in the order that shards are locked in.
    pub(crate) shard: u32,
    pub(crate) tag: u32,
    /// Never 0.
    pub(crate) word: u64,
}

/// Makes fingerprints with a secret of its own, so that nobody can choose keys that collide.
pub(crate) struct Fingerprinter {
    secrets: [ahash::RandomState; 2],
    shard_mask: u32,
}

impl Fingerprinter {
    /// `shards` is a power of two.
    pub(crate) fn new(shards: usize) -> Self {
        Self { secrets: [secret(), secret()], shard_mask: shards as u32 - 1 }
    }

    #[inline(always)]
    pub(crate) fn of(&self, charge: &Charge<'_>) -> Fingerprint {
        let (first, second) = (hash(&self.secrets[0], charge.key.bytes()), hash(&self.secrets[1], charge.key.bytes()));
        // Only the key's bytes come from strangers. The rest moves their secret hash by a distinct, fixed amount.
        let kind = charge.quota.period_ticks() << 16 | (charge.quota.algorithm() as u64) << 8;
        let kind = (kind | u64::from(charge.key.kind())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let name = charge.name.digest();
        let (first, second) = (first ^ name as u64 ^ kind, second ^ (name >> 64) as u64);
        Fingerprint { shard: second as u32 & self.shard_mask, tag: (second >> 32) as u32, word: first.max(1) }
    }
}

#[inline(always)]
fn hash(secret: &ahash::RandomState, bytes: &[u8]) -> u64 {
    let mut hasher = secret.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

/// A hash function keyed from the operating system's randomness.
pub(crate) fn secret() -> ahash::RandomState {
    let random = std::hash::RandomState::new();
    let [a, b, c, d] = [0_u8, 1, 2, 3].map(|part| random.hash_one(part));
    ahash::RandomState::with_seeds(a, b, c, d)
}
