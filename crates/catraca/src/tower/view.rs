use std::net::SocketAddr;

use axum::extract::{ConnectInfo, OriginalUri, connect_info::MockConnectInfo};
use catraca_policy::{Payload, Peer, RequestView};
use http::{Extensions, HeaderMap, HeaderValue, Method, Request, Uri};

use super::GateLayer;
use crate::gate::{Attributes, Ledger};

/// The head of a request, without the body, which need not be `Sync`.
pub(super) struct View<'a> {
    method: &'a Method,
    uri: &'a Uri,
    headers: &'a HeaderMap,
    extensions: &'a Extensions,
    layer: &'a GateLayer,
    payload: Payload<'a>,
}

impl<'a> View<'a> {
    #[inline]
    pub(super) fn new<B>(layer: &'a GateLayer, request: &'a Request<B>, payload: Payload<'a>) -> Self {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        Self { method, uri, headers, extensions: request.extensions(), layer, payload }
    }

    #[inline(never)]
    fn unusual_peer(&self) -> Option<Peer> {
        let peer = self.extensions.get().map(|&MockConnectInfo::<SocketAddr>(address)| address.into());
        #[cfg(feature = "tonic")]
        let peer = peer.or_else(|| super::grpc::peer(self.extensions));
        peer
    }

    #[inline]
    pub(super) fn ledger(&self) -> Option<&'a Ledger> {
        self.extensions.get()
    }
}

impl RequestView for View<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.method.as_str()
    }

    /// Under `nest`, the request's own path has lost its prefix.
    #[inline]
    fn path(&self) -> &str {
        self.extensions.get().map_or(self.uri, |OriginalUri(uri)| uri).path()
    }

    fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    #[inline(always)]
    fn peer(&self) -> Option<Peer> {
        if let Some(given) = self.layer.peer.as_ref().or_else(|| self.extensions.get()) {
            return Some(*given);
        }
        match self.extensions.get() {
            Some(ConnectInfo::<SocketAddr>(address)) => Some(Peer::Ip(address.ip())),
            None => self.unusual_peer(),
        }
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    #[inline]
    fn attr(&self, name: &str) -> Option<&str> {
        self.extensions.get::<Attributes>()?.get(name)
    }

    fn payload(&self) -> Payload<'_> {
        self.payload
    }

    #[inline]
    fn operation(&self) -> Option<&str> {
        self.layer.checkpoint.operation()
    }

    #[inline]
    fn cost(&self) -> u64 {
        self.extensions.get().map_or(1, Attributes::cost)
    }
}
