use crate::{Ban, KeyRef, Name, Quota, Stamp};

/// A request to spend `cost` from one counter.
#[derive(Clone, Copy, Debug)]
pub struct Charge<'a> {
    /// Whose counter it is.
    pub name: &'a Name,
    /// Whom it counts.
    pub key: KeyRef<'a>,
    /// The limit to hold it to.
    pub quota: Quota,
    /// The units to spend. 0 spends nothing, and passes unless the key is in debt, held or banned.
    pub cost: u64,
    /// Count and report as if every charge enforced, but change nothing for those that do.
    pub shadow: bool,
    /// Ban the key when it exceeds the quota. Without a schedule, a standing ban is ignored.
    pub ban: Option<&'a Ban>,
}

impl<'a> Charge<'a> {
    /// A charge that enforces and does not ban.
    #[inline]
    pub fn new(name: &'a Name, key: KeyRef<'a>, quota: Quota, cost: u64) -> Self {
        Self { name, key, quota, cost, shadow: false, ban: None }
    }
}

/// What a refusal by one of a request's limits does to the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Charging {
    /// If any limit refuses, none is charged.
    #[default]
    AllOrNothing,
    /// Limits are charged in order up to the first that refuses, and the earlier ones stay charged.
    InOrder,
}

/// How a store applies a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// See [`Charging::AllOrNothing`].
    AllOrNothing,
    /// See [`Charging::InOrder`].
    InOrder,
    /// Answer as for all-or-nothing, and write nothing.
    Peek,
}

impl From<Charging> for Mode {
    #[inline]
    fn from(charging: Charging) -> Self {
        match charging {
            Charging::AllOrNothing => Self::AllOrNothing,
            Charging::InOrder => Self::InOrder,
        }
    }
}

/// A change to one counter that needs no decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Amendment {
    /// Return the charge's cost, as far as it still counts, to the decision that made this stamp.
    Refund(Stamp),
    /// Spend the charge's cost whether or not it fits. A window carries the excess into the next ones, GCRA drains
    /// it at its rate, and a log counts it for one period.
    Debt,
    /// Admit nothing for this many ticks, up to [`HORIZON`](crate::HORIZON). It never shortens a pause.
    Pause(u64),
    /// Forget usage, bookings, pauses and bans. Earlier stamps refund nothing afterwards.
    Reset,
}

/// What answers when a shared store cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FailureMode {
    /// The same limits, enforced by each process on its own.
    #[default]
    Local,
    /// Let everything pass.
    Allow,
    /// Refuse everything.
    Deny,
}
