use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use catraca_policy::{Peer, PolicyError};

use super::{Checkpoint, Gate};

/// Puts a [`Gate`] in front of a service: a tower layer for axum, hyper and tonic, and middleware for actix-web.
/// However a gate's layers are stacked, a rule is charged once per request.
///
/// It takes the peer from [`with_peer`](Self::with_peer), from a [`Peer`] among the request's extensions, or from the
/// server: in axum, `ConnectInfo<SocketAddr>`. Without one, it answers 500 and logs why.
#[derive(Debug)]
pub struct GateLayer {
    pub(crate) checkpoint: Arc<Checkpoint>,
    pub(crate) peer: Option<Peer>,
}

impl Gate {
    /// The layer that takes every rule. It goes inside authentication, which supplies [`Attributes`](crate::Attributes).
    ///
    /// # Errors
    ///
    /// While the policy has operations that are not bound to a route, tagged with [`operation`](Self::operation),
    /// or [marked unused](Self::mark_unused). The error lists them.
    pub fn layer(&self) -> Result<GateLayer, PolicyError> {
        Checkpoint::full(self).map(GateLayer::new)
    }

    /// A layer for outside authentication. It takes the rules that are keyed on the address alone, so that failed
    /// authentication counts too.
    pub fn edge_layer(&self) -> GateLayer {
        GateLayer::new(Checkpoint::edge(self))
    }

    /// A layer that tags one route with an operation.
    ///
    /// # Errors
    ///
    /// If no rule lists the operation, or if one leaves it out through `except_routes_of`, which needs its routes.
    pub fn operation(&self, name: &str) -> Result<GateLayer, PolicyError> {
        Checkpoint::tagging(self, name).map(GateLayer::new)
    }
}

impl GateLayer {
    fn new(checkpoint: Checkpoint) -> Self {
        checkpoint.uses().add();
        Self { checkpoint: Arc::new(checkpoint), peer: None }
    }

    /// A copy for a service that is being cloned. That stacks nothing.
    #[inline]
    pub(crate) fn share(&self) -> Self {
        Self { checkpoint: Arc::clone(&self.checkpoint), peer: self.peer }
    }

    /// This layer for one connection, where you accept connections yourself, or for a Unix socket.
    #[must_use]
    pub fn with_peer(&self, peer: impl Into<Peer>) -> Self {
        Self { peer: Some(peer.into()), ..self.clone() }
    }
}

impl Clone for GateLayer {
    fn clone(&self) -> Self {
        self.checkpoint.uses().add();
        self.share()
    }
}

/// Counts the layers that a gate has made, and their clones, of which each service that is wrapped takes one.
#[derive(Default)]
pub(super) struct Uses(AtomicU64);

impl Uses {
    fn add(&self) {
        if !self.may_stack() {
            self.0.fetch_add(1, Relaxed);
        }
    }

    /// False while one layer wraps one service, so that no request can meet the gate twice.
    #[inline(always)]
    pub(super) fn may_stack(&self) -> bool {
        self.0.load(Relaxed) > 2
    }
}
