//! A request on its way out, as the server's policy will see it.

use catraca_policy::{Payload, Peer, RequestView};

use crate::Attributes;

/// A request, with what the pacer knows for all of its requests filled in.
pub(super) struct Outgoing<'a, R> {
    pub(super) request: &'a R,
    pub(super) peer: Peer,
    pub(super) attributes: &'a Attributes,
}

impl<R: RequestView> RequestView for Outgoing<'_, R> {
    fn method(&self) -> &str {
        self.request.method()
    }

    fn path(&self) -> &str {
        self.request.path()
    }

    fn query(&self) -> &str {
        self.request.query()
    }

    fn peer(&self) -> Option<Peer> {
        self.request.peer().or(Some(self.peer))
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.request.header(name)
    }

    fn attr(&self, name: &str) -> Option<&str> {
        self.request.attr(name).or_else(|| self.attributes.get(name))
    }

    /// A streamed body cannot be read without being used up. As one that makes no sense, it skips no rule.
    fn payload(&self) -> Payload<'_> {
        match self.request.payload() {
            Payload::Complete(body) => Payload::Complete(body),
            _ => Payload::Complete(b"\xff"),
        }
    }

    fn operation(&self) -> Option<&str> {
        self.request.operation()
    }

    fn cost(&self) -> u64 {
        self.request.cost()
    }
}
