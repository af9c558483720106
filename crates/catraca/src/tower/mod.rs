//! A [`Gate`] as a tower layer, for axum and for plain hyper.
//!
//! The inner service gets, and the caller gets back, axum's [`Body`], which wraps any other.

mod body;
mod future;
mod service;
mod view;

use std::sync::Arc;

pub use axum::body::Body;
use catraca_policy::{Peer, PolicyError};

pub use self::future::ResponseFuture;
pub(crate) use self::future::header_name;
pub use self::service::GateService;
use crate::gate::{Checkpoint, Gate};

/// Puts a [`Gate`] in front of a service. However a gate's layers are stacked, a rule is charged once per request.
///
/// It finds the peer in axum's `ConnectInfo<SocketAddr>`, or in a [`Peer`] among the request's extensions, unless
/// [`with_peer`](Self::with_peer) gives it. Without one, it answers 500 and logs why.
#[derive(Clone, Debug)]
pub struct GateLayer {
    checkpoint: Arc<Checkpoint>,
    peer: Option<Peer>,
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
    /// If no rule lists the operation.
    pub fn operation(&self, name: &str) -> Result<GateLayer, PolicyError> {
        Checkpoint::tagging(self, name).map(GateLayer::new)
    }
}

impl GateLayer {
    fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint: Arc::new(checkpoint), peer: None }
    }

    /// This layer for one connection, where you accept connections yourself, or for a Unix socket.
    #[must_use]
    pub fn with_peer(&self, peer: impl Into<Peer>) -> Self {
        Self { peer: Some(peer.into()), ..self.clone() }
    }
}

impl<S> tower_layer::Layer<S> for GateLayer {
    type Service = GateService<S>;

    fn layer(&self, inner: S) -> GateService<S> {
        GateService { inner, layer: self.clone() }
    }
}
