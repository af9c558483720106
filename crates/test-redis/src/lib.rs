//! Starts real `redis-server` processes on free loopback ports, for tests and benchmarks. Each is killed when dropped.
//!
//! `REDIS_SERVER` names another binary, such as Valkey's. Everything here panics on failure.

mod cluster;
mod proxy;
mod sentinel;
mod server;

use std::net::TcpListener;
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use proxy::{Proxy, Relay};
pub use sentinel::Sentinels;
pub use server::Server;

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a free port").port()
}

/// Polls until `holds`, for up to a minute.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
