use std::borrow::Cow;

use catraca_policy::{Peer, Request};
use memchr::memchr;

pub(super) type Pairs<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

/// One recorded request, in either format.
pub(super) struct Record<'a> {
    pub(super) at_us: u64,
    pub(super) peer: Peer,
    pub(super) method: Cow<'a, str>,
    pub(super) target: Cow<'a, str>,
    pub(super) headers: Pairs<'a>,
    pub(super) attrs: Pairs<'a>,
    pub(super) body: Cow<'a, str>,
    pub(super) operation: Option<Cow<'a, str>>,
    pub(super) cost: u64,
    /// The status that the application answered with.
    pub(super) status: Option<u16>,
}

impl Record<'_> {
    pub(super) fn request(&self) -> Request<'_> {
        let request = Request::new(self.method.trim(), origin_form(self.target.trim()));
        let request = request.with_peer(self.peer).with_body(&*self.body).with_cost(self.cost);
        let request = self.headers.iter().fold(request, |request, (name, value)| request.with_header(name, value));
        let request = self.attrs.iter().fold(request, |request, (name, value)| request.with_attr(name, value));
        self.operation.iter().fold(request, |request, operation| request.with_operation(operation))
    }
}

/// The path and query that a server takes from a request's target, which may be a whole URL.
pub(crate) fn origin_form(target: &str) -> &str {
    let target = memchr(b'#', target.as_bytes()).map_or(target, |fragment| &target[..fragment]);
    if target.starts_with('/') {
        return target;
    }
    target.split_once("://").map_or(target, |(_, rest)| rest.find(['/', '?']).map_or("/", |path| &rest[path..]))
}

pub(crate) fn parse_peer(text: &str) -> Result<Peer, String> {
    match catraca_policy::parse_address(text) {
        Some(address) => Ok(address.into()),
        None if matches!(text.trim(), "unix" | "unix:") => Ok(Peer::Unix),
        None => Err("the peer is not an address; write one such as 203.0.113.7".to_owned()),
    }
}
