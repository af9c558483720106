//! A store's connections, one set for each runtime that uses it.
//!
//! A request then never waits for another thread to wake, and no runtime depends on another being alive or driven.
//! Callers outside any runtime share one on a thread of the store's own.

use std::sync::{Arc, OnceLock};

use catraca_store::Unavailable;
use parking_lot::RwLock;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::connection::{Connection, Fault, Settings};
use crate::node::{Failure, Node, Target};
use crate::script::{Answer, Request};
use crate::sentinel::Sentinel;

pub(crate) struct Links {
    settings: Arc<Settings>,
    links: RwLock<Vec<(tokio::runtime::Id, Arc<Link>)>>,
    /// The thread ends when the sender is dropped.
    own_runtime: OnceLock<Result<(Handle, oneshot::Sender<()>), Unavailable>>,
}

impl Links {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, links: RwLock::default(), own_runtime: OnceLock::new() }
    }

    /// The link of the caller's runtime, which starts to connect on first use.
    pub(crate) fn current(&self) -> Result<Arc<Link>, Unavailable> {
        let runtime = Handle::try_current().or_else(|_| self.own_runtime())?;
        let find = |links: &[(_, Arc<Link>)]| {
            links.iter().find(|(id, link)| *id == runtime.id() && !link.home.is_gone()).map(|(_, link)| link.clone())
        };
        if let Some(link) = find(&self.links.read()) {
            return Ok(link);
        }
        let mut links = self.links.write();
        links.retain(|(_, link)| !link.home.is_gone());
        Ok(find(&links).unwrap_or_else(|| {
            let link = Arc::new(Link::new(self.settings.clone(), runtime.clone()));
            links.push((runtime.id(), link.clone()));
            link
        }))
    }

    fn own_runtime(&self) -> Result<Handle, Unavailable> {
        let start = || {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
            std::thread::Builder::new().name("catraca-redis".into()).spawn(move || runtime.block_on(dropped))?;
            std::io::Result::Ok((handle, alive))
        };
        let failed = |error| Unavailable::new(format_args!("no thread could be started to talk to Redis: {error}"));
        self.own_runtime
            .get_or_init(|| start().map_err(failed))
            .as_ref()
            .map(|(handle, _)| handle.clone())
            .map_err(Clone::clone)
    }
}

pub(crate) struct Link {
    pub(crate) home: Node,
    pub(crate) cluster: Arc<Cluster>,
    settings: Arc<Settings>,
    runtime: Handle,
}

impl Link {
    fn new(settings: Arc<Settings>, runtime: Handle) -> Self {
        let cluster = Arc::new(Cluster::new(settings.clone(), runtime.clone()));
        Self {
            home: Node::spawn(&runtime, settings.clone(), Target::Home(cluster.clone())),
            cluster,
            settings,
            runtime,
        }
    }

    /// Runs a request on the one primary. `None` if there is a cluster instead.
    pub(crate) async fn call_primary(
        &self,
        request: impl FnOnce() -> Request,
        deadline: Instant,
    ) -> Result<Option<Answer>, Unavailable> {
        if self.cluster.is_found() {
            return Ok(None);
        }
        match self.home.call(request(), deadline, false).await {
            Err(Failure::Clustered) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    /// Runs the script on every primary.
    pub(crate) async fn probe(&self) -> Result<(), Unavailable> {
        let deadline = Instant::now() + self.settings.patience();
        if self.call_primary(Request::probe, deadline).await?.is_none() {
            for (_, node) in self.cluster.primaries()? {
                node.call(Request::probe(), deadline, false).await?;
            }
        }
        Ok(())
    }

    /// Deletes the keys that match, over connections of its own so that no decision queues behind it.
    pub(crate) async fn delete(&self, pattern: String) -> Result<u64, Unavailable> {
        self.probe().await?;
        let settings = self.settings.clone();
        let mut hosts = match self.cluster.is_found() {
            true => self.cluster.primaries()?.into_iter().map(|(host, _)| host).collect(),
            false => settings.address.hosts.clone(),
        };
        let deletion = self.runtime.spawn(async move {
            if let Some(service) = &settings.address.service {
                hosts = vec![Sentinel::find(&settings, service, 0).await?.1];
            }
            let mut deleted = 0;
            for host in hosts {
                deleted += delete(Connection::open(&settings, &host).await?, &pattern).await?;
            }
            Ok(deleted)
        });
        deletion.await.map_err(Unavailable::new)?.map_err(|fault: Fault| fault.error)
    }
}

async fn delete(mut connection: Connection, pattern: &str) -> Result<u64, Fault> {
    let (mut cursor, mut deleted) = (0_u64, 0);
    loop {
        let keys: Vec<Vec<u8>>;
        (cursor, keys) =
            connection.query(redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000)).await?;
        if !keys.is_empty() {
            // One command each, since on a cluster they lie in different slots.
            let mut pipeline = redis::pipe();
            keys.iter().for_each(|key| _ = pipeline.add_command(redis::cmd("UNLINK").arg(key).clone()));
            deleted += connection.wait(|redis| pipeline.query_async::<Vec<u64>>(redis)).await?.iter().sum::<u64>();
        }
        if cursor == 0 {
            return Ok(deleted);
        }
    }
}
