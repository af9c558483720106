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
    connection: Option<&'a ConnectInfo<SocketAddr>>,
    /// False in front of a whole service, where the server has added the only one.
    has_other_extensions: bool,
    layer: &'a GateLayer,
    payload: Payload<'a>,
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(super) fn new<B>(layer: &'a GateLayer, request: &'a Request<B>, payload: Payload<'a>) -> Self {
        let (method, uri, headers) = (request.method(), request.uri(), request.headers());
        let (extensions, connection) = (request.extensions(), request.extensions().get());
        let has_other_extensions = extensions.len() > usize::from(connection.is_some());
        Self { method, uri, headers, extensions, connection, has_other_extensions, layer, payload }
    }

    #[inline(always)]
    fn extension<T: Send + Sync + 'static>(&self) -> Option<&'a T> {
        if self.has_other_extensions { self.extensions.get() } else { None }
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
        self.extension()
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
        self.extension().map_or(self.uri, |OriginalUri(uri)| uri).path()
    }

    fn query(&self) -> &str {
        self.uri.query().unwrap_or_default()
    }

    #[inline(always)]
    fn peer(&self) -> Option<Peer> {
        if let Some(given) = self.layer.peer.as_ref().or_else(|| self.extension()) {
            return Some(*given);
        }
        match self.connection {
            Some(ConnectInfo(address)) => Some(Peer::Ip(address.ip())),
            None => self.unusual_peer(),
        }
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    #[inline]
    fn attr(&self, name: &str) -> Option<&str> {
        self.extension::<Attributes>()?.get(name)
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
        self.extension().map_or(1, Attributes::cost)
    }
}
