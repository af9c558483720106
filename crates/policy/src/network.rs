//! Sets of addresses, searched in logarithmic time.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

use crate::address::Address;
use crate::problem::quoted;

/// Reads an address or a network. One that is IPv4 mapped into IPv6 becomes plain IPv4, as clients do.
pub(crate) fn parse(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
        format!(r#"{} is not an address or a network; write one such as "192.0.2.1" or "10.0.0.0/8""#, quoted(text))
    })?;
    Ok(match (network, network.addr().to_canonical()) {
        (IpNet::V6(mapped), IpAddr::V4(address)) if mapped.prefix_len() >= 96 => {
            Ipv4Net::new_assert(address, mapped.prefix_len() - 96).into()
        }
        _ => network,
    })
}

#[derive(Debug, Default)]
pub(crate) struct Networks {
    v4: Ranges<u32>,
    v6: Ranges<u128>,
    has_any: bool,
}

impl Networks {
    pub(crate) fn new(networks: &[IpNet]) -> Self {
        let (mut v4, mut v6) = (Vec::new(), Vec::new());
        for network in networks {
            match network {
                IpNet::V4(network) => v4.push((network.network().to_bits(), network.broadcast().to_bits())),
                IpNet::V6(network) => v6.push((network.network().to_bits(), network.broadcast().to_bits())),
            }
        }
        Self { v4: Ranges::new(v4), v6: Ranges::new(v6), has_any: !networks.is_empty() }
    }

    #[inline(always)]
    pub(crate) fn contains(&self, address: Address) -> bool {
        self.has_any
            && match address.v4() {
                Some(address) => self.v4.contains(address.to_bits()),
                None => self.v6.contains(address.bits),
            }
    }
}

/// The first and last address of each network: in order, and without overlaps.
#[derive(Debug, Default)]
struct Ranges<T>(Vec<(T, T)>);

impl<T: Copy + Ord> Ranges<T> {
    fn new(mut ranges: Vec<(T, T)>) -> Self {
        ranges.sort_unstable_by_key(|&(first, last)| (first, std::cmp::Reverse(last)));
        // Two networks are nested or apart, so one that starts inside an earlier one adds nothing.
        ranges.dedup_by(|later, earlier| later.0 <= earlier.1);
        Self(ranges)
    }

    #[inline(always)]
    fn contains(&self, address: T) -> bool {
        // Most sets are a few neighbours, which most addresses are far from.
        let (Some(&(lowest, _)), Some(&(_, highest))) = (self.0.first(), self.0.last()) else { return false };
        // Which side it lies on is anybody's guess, so there is no branch on that.
        if address.max(lowest).min(highest) != address {
            return false;
        }
        let candidate = self.0.partition_point(|&(_, last)| last < address);
        self.0.get(candidate).is_some_and(|&(first, _)| first <= address)
    }
}
