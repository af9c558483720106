use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const MAPPED: u128 = 0xffff << 32;

/// By the first byte of an IPv4 address.
static MAY_BE_PRIVATE: [bool; 256] = {
    let mut table = [false; 256];
    (table[10], table[127], table[169], table[172], table[192]) = (true, true, true, true, true);
    table
};

/// An address as one number, with IPv4 mapped into IPv6, so that both spellings of it are equal. Unlike the 17 bytes
/// of an `IpAddr`, it stays in registers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub(crate) bits: u128,
    is_v4: bool,
}

impl Address {
    #[inline(always)]
    pub(crate) fn v4(self) -> Option<Ipv4Addr> {
        self.is_v4.then_some(Ipv4Addr::from_bits(self.bits as u32))
    }

    #[inline(always)]
    pub(crate) fn ip(self) -> IpAddr {
        self.v4().map_or(Ipv6Addr::from_bits(self.bits).into(), IpAddr::V4)
    }

    #[inline]
    pub(crate) fn is_private(self) -> bool {
        match self.ip() {
            // Addresses come at random, so a search that branches on them would be guessed wrong for every third.
            IpAddr::V4(address) => {
                MAY_BE_PRIVATE[usize::from(address.octets()[0])]
                    && (address.is_private() || address.is_loopback() || address.is_link_local())
            }
            IpAddr::V6(address) => {
                address.is_unique_local() || address.is_loopback() || address.is_unicast_link_local()
            }
        }
    }
}

impl From<IpAddr> for Address {
    #[inline(always)]
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self { bits: MAPPED | u128::from(address.to_bits()), is_v4: true },
            IpAddr::V6(address) => Self { bits: address.to_bits(), is_v4: address.to_bits() >> 32 == MAPPED >> 32 },
        }
    }
}
