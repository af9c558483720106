//! What a layer tells its adapter to do with a request.

use catraca_policy::Figures;

use super::ledger::Ledger;
use super::{GateDecision, GateReceipt};

pub(crate) enum Passage {
    /// Call the inner service.
    Allowed {
        /// To put in the request, in place of any that is there.
        ledger: Option<Ledger>,
        headers: Headers,
        /// To settle by the response's status. If no response comes, the request stays charged.
        awaits_status: Option<GateReceipt>,
    },
    /// Answer with this.
    Refused(GateDecision),
}

/// What to add to a response, but for the headers that it has already.
#[derive(Debug)]
pub(crate) enum Headers {
    None,
    Figures(Figures),
    Of(GateDecision),
}

impl From<Option<Figures>> for Headers {
    #[inline(always)]
    fn from(figures: Option<Figures>) -> Self {
        figures.map_or(Self::None, Self::Figures)
    }
}
