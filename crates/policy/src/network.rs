//! Sets of addresses, searched in logarithmic time.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};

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
    /// The first and last address of each network: in order, and without overlaps.
    ranges: Vec<(Number, Number)>,
}

/// An address in a form that compares quickly. The flag keeps the two families apart.
type Number = (bool, u128);

#[inline]
fn number(address: IpAddr) -> Number {
    match address {
        IpAddr::V4(address) => (false, address.to_bits().into()),
        IpAddr::V6(address) => (true, address.to_bits()),
    }
}

impl Networks {
    pub(crate) fn new(networks: &[IpNet]) -> Self {
        let range = |network: &IpNet| (number(network.network()), number(network.broadcast()));
        let mut ranges: Vec<_> = networks.iter().map(range).collect();
        ranges.sort_unstable_by_key(|&(first, last)| (first, std::cmp::Reverse(last)));
        // Two networks are nested or apart, so one that starts inside an earlier one adds nothing.
        ranges.dedup_by(|later, earlier| later.0 <= earlier.1);
        Self { ranges }
    }

    #[inline]
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        let address = number(address);
        let candidate = self.ranges.partition_point(|&(_, last)| last < address);
        self.ranges.get(candidate).is_some_and(|&(first, _)| first <= address)
    }
}
