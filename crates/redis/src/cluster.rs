//! Which node of a cluster holds which slots.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use catraca_store::Unavailable;
use parking_lot::RwLock;
use redis::{FromRedisValue, Value};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use crate::address::Host;
use crate::connection::{Connection, Fault, Settings, first_of};
use crate::keys;
use crate::node::{Failure, Node, Target};
use crate::script::{Answer, Request};

/// The least time between two readings of the layout.
const REREAD: Duration = Duration::from_millis(200);
const MAX_REDIRECTS: usize = 8;

/// A cluster as one node describes it.
#[derive(Default)]
pub(crate) struct Layout {
    /// In order of slot.
    primaries: Vec<(RangeInclusive<u16>, Host)>,
    /// Primaries and replicas: any of them can describe the cluster later.
    members: Vec<Host>,
}

impl Layout {
    /// A cluster behind a proxy that passes for one server, and yet takes only one slot per call.
    pub(crate) fn behind(proxy: &Host) -> Self {
        Self { primaries: vec![(0..=keys::SLOTS - 1, proxy.clone())], members: Vec::new() }
    }
}

pub(crate) async fn layout(connection: &mut Connection) -> Result<Layout, Fault> {
    let ranges: Vec<Vec<Value>> = connection.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
    let host = |node: &Value| {
        let [name, port, ..] = node.as_sequence()? else { return None };
        let name = Option::<String>::from_redis_value_ref(name).ok()?.unwrap_or_default();
        Some(connection.host.peer(&name, u16::from_redis_value_ref(port).ok()?))
    };
    let mut layout = Layout::default();
    for range in &ranges {
        let [Value::Int(first), Value::Int(last), nodes @ ..] = range.as_slice() else { continue };
        layout.primaries.extend(nodes.first().and_then(host).map(|primary| (*first as u16..=*last as u16, primary)));
        for member in nodes.iter().filter_map(host) {
            if !layout.members.contains(&member) {
                layout.members.push(member);
            }
        }
    }
    layout.primaries.sort_by_key(|(slots, _)| *slots.start());
    if layout.primaries.is_empty() {
        Err(Fault::new(&connection.host, "its cluster has no slots yet"))
    } else {
        Ok(layout)
    }
}

/// The map of a cluster, empty until the URL is found to lead to one.
pub(crate) struct Cluster {
    settings: Arc<Settings>,
    runtime: Handle,
    is_found: AtomicBool,
    map: RwLock<Map>,
    stale: Arc<Notify>,
}

#[derive(Default)]
struct Map {
    layout: Layout,
    nodes: HashMap<Host, Node>,
}

impl Cluster {
    pub(crate) fn new(settings: Arc<Settings>, runtime: Handle) -> Self {
        Self { settings, runtime, is_found: false.into(), map: RwLock::default(), stale: Arc::default() }
    }

    pub(crate) fn is_found(&self) -> bool {
        self.is_found.load(Ordering::Acquire)
    }

    pub(crate) fn install(&self, layout: Layout) {
        let mut map = self.map.write();
        let mut known = std::mem::take(&mut map.nodes);
        for (_, host) in &layout.primaries {
            map.nodes.entry(host.clone()).or_insert_with(|| known.remove(host).unwrap_or_else(|| self.spawn(host)));
        }
        map.layout = layout;
        self.is_found.store(true, Ordering::Release);
    }

    /// Reads the layout again whenever a node doubts it. Never completes.
    pub(crate) async fn keep_current(&self) {
        for turn in 0.. {
            self.stale.notified().await;
            // Each turn starts from another node, in case one is cut off and behind.
            let mut hosts = self.map.read().layout.members.clone();
            hosts.extend_from_slice(&self.settings.address.hosts);
            let first = turn % hosts.len();
            hosts.rotate_left(first);
            let read = first_of(&hosts, |host| {
                let settings = self.settings.clone();
                async move { layout(&mut Connection::open(&settings, &host).await?).await }
            });
            // When every node is silent, a fresh turn finds the first to come back sooner than this one would.
            if let Ok(Ok(layout)) = tokio::time::timeout(self.settings.longest_silence() * 4, read).await {
                self.install(layout);
            }
            sleep(REREAD).await;
        }
    }

    /// Every primary, provided that every slot has one.
    pub(crate) fn primaries(&self) -> Result<Vec<(Host, Node)>, Unavailable> {
        let map = self.map.read();
        if map.layout.primaries.iter().map(|(slots, _)| slots.len()).sum::<usize>() < keys::SLOTS.into() {
            return Err(self.uncovered());
        }
        let serves = |host: &Host| map.layout.primaries.iter().any(|(_, primary)| primary == host);
        Ok(map.nodes.iter().filter(|(host, _)| serves(host)).map(|(host, node)| (host.clone(), node.clone())).collect())
    }

    /// Runs a request whose charges all name one key, following that key from node to node.
    pub(crate) async fn call(&self, request: Request, deadline: Instant) -> Result<Answer, Unavailable> {
        let slot = request.charges.first().map_or(0, |(key, _)| keys::slot(key));
        let (mut node, mut asking) = (self.owner(slot).ok_or_else(|| self.uncovered())?, false);
        let mut redirects = 0;
        loop {
            match node.call(request.clone(), deadline, asking).await {
                Err(Failure::Redirected { to, once }) if redirects < MAX_REDIRECTS => {
                    if !once {
                        self.stale.notify_one();
                    }
                    node = self.map.write().nodes.entry(to).or_insert_with_key(|host| self.spawn(host)).clone();
                    (asking, redirects) = (once, redirects + 1);
                }
                result => return Ok(result?),
            }
        }
    }

    fn owner(&self, slot: u16) -> Option<Node> {
        let Map { layout: Layout { primaries, .. }, nodes } = &*self.map.read();
        let (slots, host) = primaries.get(primaries.partition_point(|(slots, _)| *slots.end() < slot))?;
        nodes.get(host).filter(|_| slots.contains(&slot)).cloned()
    }

    fn uncovered(&self) -> Unavailable {
        self.stale.notify_one();
        Unavailable::new("some slots of the Redis cluster have no primary")
    }

    fn spawn(&self, host: &Host) -> Node {
        Node::spawn(&self.runtime, self.settings.clone(), Target::Member(host.clone(), self.stale.clone()))
    }
}
