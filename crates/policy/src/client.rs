//! Who the client is, given the peer and what trusted proxies wrote.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};

use catraca_core::{Key, KeyRef};

use crate::address::Address;
use crate::findings::{Findings, Place};
use crate::network::{self, Networks};
use crate::request::{Peer, RequestView};
use crate::spec::ClientIpSpec;
use crate::words;

const FORWARDING_HEADERS: [&str; 3] = ["x-forwarded-for", "forwarded", "x-real-ip"];

/// A proxy that was left untrusted shows in the first requests, so later ones do not pay for the search.
const PROBES: u32 = 1000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    pub(crate) address: Address,
    evidence: Evidence,
}

#[derive(Clone, Copy, Debug)]
enum Evidence {
    /// The peer, which is not a trusted proxy.
    Peer,
    /// Named by a trusted proxy.
    Forwarded,
    /// The last trusted proxy, which named no client that could be read.
    Proxy,
}

#[derive(Debug)]
pub(crate) struct ClientFinder {
    trusted: Networks,
    trusts_unix: bool,
    header: String,
    ipv6_prefix: u8,
    probes: AtomicU32,
}

impl ClientFinder {
    pub(crate) fn new(spec: &ClientIpSpec, findings: &mut Findings<'_>) -> Self {
        let place = Place::top("client_ip");
        let proxies = findings.each(place.key("trusted_proxies"), &spec.trusted_proxies, |text| {
            if text.trim().eq_ignore_ascii_case("unix") { Ok(None) } else { network::parse(text).map(Some) }
        });
        let header = words::header_name(spec.header.as_deref().unwrap_or(FORWARDING_HEADERS[0]));
        let prefix = spec.ipv6_prefix.unwrap_or(64);
        if !(1..=128).contains(&prefix) {
            findings.add(place.key("ipv6_prefix"), "write a number of bits from 1 to 128, such as 64");
        }
        Self {
            trusts_unix: proxies.contains(&None),
            trusted: Networks::new(&proxies.into_iter().flatten().collect::<Vec<_>>()),
            header: findings.take(place.key("header"), header).unwrap_or_default(),
            ipv6_prefix: prefix.clamp(1, 128),
            probes: AtomicU32::new(0),
        }
    }

    #[inline(always)]
    pub(crate) fn find(&self, request: &impl RequestView) -> Option<Client> {
        match request.peer()? {
            Peer::Ip(peer) => {
                let address = Address::from(peer);
                if self.trusted.contains(address) {
                    return Some(self.walk(address, request));
                }
                if self.probes.load(Ordering::Relaxed) < PROBES && address.is_private() {
                    self.probe(address, request);
                }
                Some(Client { address, evidence: Evidence::Peer })
            }
            Peer::Unix => self.trusts_unix.then(|| self.walk(IpAddr::V4(Ipv4Addr::UNSPECIFIED).into(), request)),
        }
    }

    fn walk(&self, mut hop: Address, request: &impl RequestView) -> Client {
        for entry in request.header(&self.header).rev().flat_map(|line| line.rsplit(|&byte| byte == b',')) {
            let entry = std::str::from_utf8(entry).ok();
            let node = if self.header == "forwarded" { entry.and_then(forwarded_for) } else { entry };
            let Some(address) = node.and_then(parse_address).map(Address::from) else { break };
            if !self.trusted.contains(address) {
                return Client { address, evidence: Evidence::Forwarded };
            }
            hop = address;
        }
        Client { address: hop, evidence: Evidence::Proxy }
    }

    #[cold]
    fn probe(&self, peer: Address, request: &impl RequestView) {
        if !self.is_forwarded(request) {
            self.probes.fetch_add(1, Ordering::Relaxed);
        } else if self.probes.swap(PROBES, Ordering::Relaxed) < PROBES {
            tracing::warn!(
                peer = %peer.ip(),
                "ignoring a forwarding header from a private peer, so all its clients share one address; \
                 if it is your proxy, add it to client_ip.trusted_proxies"
            );
        }
    }

    fn is_forwarded(&self, request: &impl RequestView) -> bool {
        FORWARDING_HEADERS.into_iter().chain([&*self.header]).any(|name| request.header(name).next().is_some())
    }

    /// Whether the address is the client's own, and not that of a proxy in front of it.
    pub(crate) fn is_certain(&self, client: Client, request: &impl RequestView) -> bool {
        match client.evidence {
            Evidence::Peer => !self.is_forwarded(request),
            Evidence::Forwarded => true,
            Evidence::Proxy => false,
        }
    }

    pub(crate) fn describe(&self, client: Client, request: &impl RequestView) -> &'static str {
        match client.evidence {
            Evidence::Peer if self.is_forwarded(request) => {
                "the peer; it is not a trusted proxy, so its forwarding header is ignored"
            }
            Evidence::Peer => "the peer",
            Evidence::Forwarded => "named by a trusted proxy",
            Evidence::Proxy => "a trusted proxy, which named no client that could be read",
        }
    }

    /// The part that a client is counted under.
    #[inline(always)]
    pub(crate) fn key(&self, address: impl Into<Address>) -> AddressKey {
        AddressKey { address: address.into(), ipv6_prefix: self.ipv6_prefix }
    }

    /// Shows a part that [`Self::key`] gave.
    pub(crate) fn show_key(&self, part: KeyRef<'_>) -> String {
        let text = part.to_string();
        text.parse().map_or(text, |bits| format!("{}/{}", Ipv6Addr::from_bits(bits), self.ipv6_prefix))
    }
}

pub(crate) struct AddressKey {
    address: Address,
    ipv6_prefix: u8,
}

impl Key for AddressKey {
    #[inline(always)]
    fn with_key<R>(&self, then: impl FnOnce(KeyRef<'_>) -> R) -> R {
        match self.address.v4() {
            Some(address) => address.with_key(then),
            None if self.ipv6_prefix == 64 => Ipv6Addr::from_bits(self.address.bits).with_key(then),
            // A key's own IPv6 parts are always a /64. No other part of ours is an integer.
            None => (self.address.bits & (u128::MAX << (128 - self.ipv6_prefix))).with_key(then),
        }
    }
}

/// The `for` parameter of one element of an RFC 7239 header.
fn forwarded_for(element: &str) -> Option<&str> {
    let mut pairs = element.rsplit(';').filter_map(|pair| pair.split_once('='));
    pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("for")).map(|(_, node)| node.trim().trim_matches('"'))
}

/// Reads an address with or without a port, as proxies and logs write them. Mapped IPv4 becomes plain IPv4.
pub fn parse_address(text: &str) -> Option<IpAddr> {
    let text = text.trim_ascii();
    let bare = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    let address = bare.parse::<IpAddr>().or_else(|_| text.parse::<SocketAddr>().map(|socket| socket.ip()));
    address.ok().map(|address| address.to_canonical())
}
