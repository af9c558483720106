//! A request as a policy sees it, whatever framework it came through.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use smallvec::SmallVec;

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// A TCP or UDP peer.
    Ip(IpAddr),
    /// A Unix socket. It has no address, so it must be a trusted proxy that names the client.
    Unix,
}

impl From<IpAddr> for Peer {
    fn from(address: IpAddr) -> Self {
        Self::Ip(address)
    }
}

impl From<SocketAddr> for Peer {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address.ip())
    }
}

/// How much of a request's body is at hand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// Not read yet. If a rule needs it, a layer reads it, and `Gate::decide` answers 400.
    Unread,
    /// All of it, which may be nothing.
    Complete(&'a [u8]),
    /// Longer than the policy reads.
    TooLarge,
    /// It could not be received.
    Broken,
}

/// What a policy may ask about a request. It asks only for what a rule needs, so answer lazily.
pub trait RequestView {
    /// The HTTP method.
    fn method(&self) -> &str;
    /// The full path as sent, without the query.
    fn path(&self) -> &str;
    /// The query as sent, without its `?`.
    fn query(&self) -> &str;
    /// The other end of the connection.
    fn peer(&self) -> Option<Peer>;
    /// Every value of a header, in order. `name` is in lower case.
    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]>;
    /// A value that the application vouches for, such as the authenticated account.
    fn attr(&self, name: &str) -> Option<&str>;
    /// The body.
    fn payload(&self) -> Payload<'_>;
    /// The operation that the application tagged the request with.
    fn operation(&self) -> Option<&str>;
    /// The cost, for rules that name none of their own.
    fn cost(&self) -> u64;
}

/// A request or a job, described by hand.
#[derive(Clone)]
#[must_use]
pub struct Request<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    peer: Option<Peer>,
    headers: SmallVec<[(&'a str, &'a str); 4]>,
    attrs: SmallVec<[(&'a str, &'a str); 4]>,
    body: &'a [u8],
    operation: Option<&'a str>,
    cost: u64,
}

impl<'a> Request<'a> {
    /// A request for `target`: a path, with or without a query.
    #[inline(always)]
    pub fn new(method: &'a str, target: &'a str) -> Self {
        let has_query = crate::path::has_any(target.as_bytes(), |byte| byte == b'?');
        let (path, query) = if has_query { split_query(target) } else { (target, "") };
        let (headers, attrs) = (SmallVec::new(), SmallVec::new());
        Self { method, path, query, peer: None, headers, attrs, body: &[], operation: None, cost: 1 }
    }

    /// Work that has a name and no route. It counts as `GET /`.
    pub fn job(operation: &'a str) -> Self {
        Self::new("GET", "/").with_operation(operation)
    }

    /// Sets the other end of the connection.
    #[inline(always)]
    pub fn with_peer(mut self, peer: impl Into<Peer>) -> Self {
        self.peer = Some(peer.into());
        self
    }

    /// Adds a header line.
    #[inline(always)]
    pub fn with_header(mut self, name: &'a str, value: &'a str) -> Self {
        self.headers.push((name, value));
        self
    }

    /// Sets a value that the application vouches for.
    #[inline(always)]
    pub fn with_attr(mut self, name: &'a str, value: &'a str) -> Self {
        self.attrs.push((name, value));
        self
    }

    /// Sets the body.
    #[inline(always)]
    pub fn with_body(mut self, body: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.body = body.as_ref();
        self
    }

    /// Tags the request with an operation.
    #[inline(always)]
    pub fn with_operation(mut self, operation: &'a str) -> Self {
        self.operation = Some(operation);
        self
    }

    /// Sets the cost, for rules that name none of their own.
    #[inline(always)]
    pub fn with_cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self
    }
}

fn split_query(target: &str) -> (&str, &str) {
    memchr::memchr(b'?', target.as_bytes()).map_or((target, ""), |mark| (&target[..mark], &target[mark + 1..]))
}

impl RequestView for Request<'_> {
    #[inline]
    fn method(&self) -> &str {
        self.method
    }

    #[inline]
    fn path(&self) -> &str {
        self.path
    }

    fn query(&self) -> &str {
        self.query
    }

    #[inline]
    fn peer(&self) -> Option<Peer> {
        self.peer
    }

    fn header<'a>(&'a self, name: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        self.headers.iter().filter(move |(sent, _)| sent.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_bytes())
    }

    #[inline]
    fn attr(&self, name: &str) -> Option<&str> {
        self.attrs.iter().rfind(|(given, _)| *given == name).map(|&(_, value)| value)
    }

    fn payload(&self) -> Payload<'_> {
        Payload::Complete(self.body)
    }

    #[inline]
    fn operation(&self) -> Option<&str> {
        self.operation
    }

    #[inline]
    fn cost(&self) -> u64 {
        self.cost
    }
}

// Any other part may hold a secret.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.method).field("peer", &self.peer).finish_non_exhaustive()
    }
}
