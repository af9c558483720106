use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::wait_until;

/// What a [`Proxy`] does with the server's replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relay {
    /// Passes them on.
    Pass,
    /// Holds them back until it is told otherwise.
    Hold,
    /// Closes the connection in place of the next one.
    DropOne,
}

/// A loopback port in front of a server: a stand-in for a network, or for a name that moves to another server.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    route: Arc<Mutex<Route>>,
}

#[derive(Debug)]
struct Route {
    /// `None` once the proxy is dropped.
    port: Option<u16>,
    relay: Relay,
}

impl Route {
    fn next_relay(&mut self) -> Relay {
        if self.relay == Relay::Hold { Relay::Hold } else { std::mem::replace(&mut self.relay, Relay::Pass) }
    }
}

impl Proxy {
    /// A proxy to this loopback port.
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let route = Arc::new(Mutex::new(Route { port: Some(port), relay: Relay::Pass }));
        let proxy = Self { port: listener.local_addr().expect("a bound port").port(), route: route.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(port) = route.lock().unwrap().port else { return };
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                copy(&client, &server, || Relay::Pass);
                let route = route.clone();
                copy(&server, &client, move || route.lock().unwrap().next_relay());
            }
        });
        proxy
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Sends new connections to another port. Open ones stay as they are.
    pub fn point_at(&self, port: u16) {
        self.route.lock().unwrap().port = Some(port);
    }

    /// Sets what happens to replies from now on.
    pub fn relay(&self, relay: Relay) {
        self.route.lock().unwrap().relay = relay;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.route.lock().unwrap().port = None;
        // Wakes the thread that accepts, so that it ends.
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn copy(from: &TcpStream, to: &TcpStream, relay: impl Fn() -> Relay + Send + 'static) {
    let [mut from, mut to] = [from, to].map(|stream| stream.try_clone().expect("a spare descriptor"));
    thread::spawn(move || {
        let mut buffer = [0; 16_384];
        _ = to.set_nodelay(true);
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let mut next = Relay::Hold;
            wait_until("the reply is let go", || {
                next = relay();
                next != Relay::Hold
            });
            if next == Relay::DropOne || to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
