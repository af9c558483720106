//! A [`Gate`](crate::Gate) as a tower layer, for axum, plain hyper and (with the feature `tonic`) tonic.

mod body;
mod future;
#[cfg(feature = "tonic")]
mod grpc;
mod headers;
mod service;
mod view;

pub use axum::body::Body;

pub use self::future::ResponseFuture;
pub use self::service::GateService;
use crate::gate::GateLayer;

impl<S> tower_layer::Layer<S> for GateLayer {
    type Service = GateService<S>;

    fn layer(&self, inner: S) -> GateService<S> {
        GateService { inner, layer: self.clone() }
    }
}
