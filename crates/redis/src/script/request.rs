use ahash::AHashMap;
use catraca_core::{Amendment, Ban, Booking, Charge, Mode, Quota, Refusals};
use smallvec::SmallVec;

use crate::keys::{Key, Keys};

/// One call of the [`Store`](catraca_store::Store) trait, with nothing borrowed.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(crate) operation: Operation,
    pub(crate) charges: SmallVec<[(Key, Terms); 1]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation {
    /// Also who has refused this request already, on other nodes of a cluster.
    Decide(Mode, Refusals),
    Amend(Amendment),
    Book(Booking),
}

/// A charge without its key. Most charges of a batch have the same terms, which then travel once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub(super) quota: Quota,
    pub(super) cost: u64,
    /// What must fit: the cost plus that of the request's earlier charges to the same counter, or a booking's least run.
    pub(super) claim: u64,
    pub(super) shadow: bool,
    pub(super) ban: Option<Ban>,
}

impl Terms {
    pub(crate) fn never_fits(&self) -> bool {
        self.claim.max(1) > self.quota.burst()
    }
}

impl Request {
    /// The most charges in a request. Lua passes only a few thousand keys to one command.
    pub(crate) const MAX_CHARGES: usize = 4096;

    pub(crate) fn new(keys: &Keys, operation: Operation, charges: &[Charge<'_>]) -> Self {
        let mut request = Self { operation, charges: SmallVec::with_capacity(charges.len()) };
        for charge @ &Charge { quota, cost, shadow, ban, .. } in charges {
            let claim = if matches!(operation, Operation::Book(Booking { split: true, .. })) { 1 } else { cost };
            request.charges.push((keys.of(charge), Terms { quota, cost, claim, shadow, ban: ban.copied() }));
        }
        if charges.len() > 1 {
            let mut claims = AHashMap::<&Key, u64>::with_capacity(charges.len());
            for (key, terms) in &mut request.charges {
                let claimed = claims.entry(key).or_default();
                terms.claim = claimed.saturating_add(terms.cost);
                *claimed = terms.claim;
            }
        }
        request
    }

    /// Whether it is a decision that spends every charge if each fits by itself.
    pub(super) fn suits_shortcuts(&self) -> bool {
        let stands_alone =
            |(_, terms): &(Key, Terms)| terms.cost > 0 && terms.claim == terms.cost && !terms.never_fits();
        matches!(self.operation, Operation::Decide(mode, refusals) if mode != Mode::Peek && !refusals.any)
            && !self.charges.is_empty()
            && self.charges.iter().all(stands_alone)
    }

    /// A request that runs the script and touches no key.
    pub(crate) fn probe() -> Self {
        Self { operation: Operation::Decide(Mode::Peek, Refusals::default()), charges: SmallVec::new() }
    }
}
