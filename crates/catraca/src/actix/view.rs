use actix_web::dev::{Extensions, RequestHead};
use actix_web::http::header::HeaderValue;
use catraca_policy::{Payload, Peer, RequestView};

use crate::gate::{Attributes, GateLayer};

/// The head of a request, and what a policy reads in its extensions.
pub(super) struct View<'a> {
    head: &'a RequestHead,
    peer: Option<Peer>,
    attributes: Option<&'a Attributes>,
    operation: Option<&'a str>,
    payload: Payload<'a>,
    /// Whether `Content-Encoding` no longer describes the payload.
    pub(super) is_decompressed: bool,
}

pub(super) fn peer(layer: &GateLayer, head: &RequestHead, extensions: &Extensions) -> Option<Peer> {
    layer.peer.or_else(|| extensions.get().copied()).or_else(|| head.peer_addr.map(Peer::from))
}

impl<'a> View<'a> {
    pub(super) fn new(
        layer: &'a GateLayer,
        head: &'a RequestHead,
        peer: Option<Peer>,
        attributes: Option<&'a Attributes>,
        payload: Payload<'a>,
    ) -> Self {
        Self { head, peer, attributes, operation: layer.checkpoint.operation(), payload, is_decompressed: false }
    }
}

impl RequestView for View<'_> {
    fn method(&self) -> &str {
        self.head.method.as_str()
    }

    fn path(&self) -> &str {
        self.head.uri.path()
    }

    fn query(&self) -> &str {
        self.head.uri.query().unwrap_or_default()
    }

    fn peer(&self) -> Option<Peer> {
        self.peer
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let is_stale = self.is_decompressed && name == "content-encoding";
        self.head.headers.get_all(name).filter(move |_| !is_stale).map(HeaderValue::as_bytes)
    }

    fn attr(&self, name: &str) -> Option<&str> {
        self.attributes?.get(name)
    }

    fn payload(&self) -> Payload<'_> {
        self.payload
    }

    fn operation(&self) -> Option<&str> {
        self.operation
    }

    fn cost(&self) -> u64 {
        self.attributes.map_or(1, Attributes::cost)
    }
}
