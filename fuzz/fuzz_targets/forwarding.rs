//! Nothing that a client writes into a forwarding header changes who it is, or makes it exempt.
//!
//! Each line is one line of the header.
#![no_main]

use std::net::{IpAddr, SocketAddr};
use std::sync::LazyLock;

use catraca_policy::{Claims, Policy, Request, Scope};

const PROXY: [u8; 4] = [10, 0, 0, 1];
const STRANGER: [u8; 4] = [192, 0, 2, 1];

/// Each header, how a proxy names the stranger in it, and a policy that reads it.
static HEADERS: LazyLock<[(&str, &str, Policy); 2]> = LazyLock::new(|| {
    [("x-forwarded-for", "192.0.2.1"), ("forwarded", "for=\"192.0.2.1:80\";proto=https")].map(|(name, entry)| {
        let policy = format!(
            "client_ip = {{ trusted_proxies = ['10.0.0.0/8'], header = '{name}' }}
             exempt.ips = ['10.0.0.0/8', '::1']
             rule = [{{ name = 'all', algorithm = 'gcra', key = ['ip'], limit = '1/s' }}]"
        );
        (name, entry, policy.parse().unwrap())
    })
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (name, entry, policy) in &*HEADERS {
        let client = |peer: [u8; 4], lines: &str| {
            let request = Request::new("GET", "/").with_peer(IpAddr::from(peer));
            let request = lines.split('\n').fold(request, |request, line| request.with_header(name, line));
            let mut claims = Claims::new();
            policy.plan(&request, Scope::default(), &mut claims).unwrap();
            let address = policy.client_address(&request).unwrap();
            assert_eq!(claims.is_empty(), address.is_ipv6() && address.is_loopback(), "who is exempt");
            address
        };
        assert_eq!(client(STRANGER, text), IpAddr::from(STRANGER));
        assert_eq!(client(PROXY, &format!("{text}, {entry}")), IpAddr::from(STRANGER));
        assert_eq!(client(PROXY, &format!("{text}\n{entry}")), IpAddr::from(STRANGER));

        let named = client(PROXY, text);
        assert_eq!(named, named.to_canonical());
        assert_eq!(named, client(PROXY, &text.replace('\n', ",")));
        if *name == "x-forwarded-for" {
            assert_eq!(named, walk(text));
        }
    }
});

fn walk(text: &str) -> IpAddr {
    let read = |entry: &str| {
        let with_port = |text: &str| text.parse::<SocketAddr>().map(|socket| socket.ip()).ok();
        let in_brackets = || entry.strip_prefix('[')?.strip_suffix(']')?.parse().ok();
        entry.parse().ok().or_else(|| with_port(entry)).or_else(in_brackets).map(|ip| ip.to_canonical())
    };
    let named = text.rsplit([',', '\n']).map_while(|entry| read(entry.trim_ascii()));
    let hops: Vec<IpAddr> = [PROXY.into()].into_iter().chain(named).collect();
    let is_trusted = |hop: &&IpAddr| matches!(hop, IpAddr::V4(hop) if hop.octets()[0] == 10);
    *hops.iter().find(|hop| !is_trusted(hop)).or(hops.last()).unwrap()
}
