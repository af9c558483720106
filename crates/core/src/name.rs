use alloc::{boxed::Box, sync::Arc};
use core::{fmt, hash::Hash, hash::Hasher};

use siphasher::sip128::{Hasher128, SipHasher13};

/// Whose counter a charge is for: a limiter's, or one rule's of a gate. Cheap to clone.
///
/// A counter is (name, algorithm, period, key). Its count and burst may change under it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    digest: u128,
    parts: Arc<Parts>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Parts {
    owner: Box<str>,
    rule: Option<Box<str>>,
}

impl Name {
    /// The name of a limiter's counters.
    pub fn limiter(limiter: &str) -> Self {
        Self::new(Parts { owner: limiter.into(), rule: None })
    }

    /// The name of the counters of one rule of a gate.
    pub fn rule(gate: &str, rule: &str) -> Self {
        Self::new(Parts { owner: gate.into(), rule: Some(rule.into()) })
    }

    fn new(parts: Parts) -> Self {
        let mut hasher = SipHasher13::new();
        parts.hash(&mut hasher);
        Self { digest: hasher.finish128().as_u128(), parts: Arc::new(parts) }
    }

    /// The limiter's or the gate's own name.
    pub fn owner(&self) -> &str {
        &self.parts.owner
    }

    /// The rule's name, if the owner is a gate.
    pub fn rule_name(&self) -> Option<&str> {
        self.parts.rule.as_deref()
    }

    /// A digest made once, so that a store need not hash the name on each decision. It may differ between builds:
    /// never store it outside the process.
    #[inline]
    pub fn digest(&self) -> u128 {
        self.digest
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.digest.hash(state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule_name() {
            Some(rule) => write!(f, "gate {:?}, rule {rule:?}", self.owner()),
            None => write!(f, "limiter {:?}", self.owner()),
        }
    }
}
