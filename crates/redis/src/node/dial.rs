use std::sync::Arc;

use tokio::sync::Notify;

use crate::address::Host;
use crate::cluster::{self, Cluster, Layout};
use crate::connection::{Connection, Fault, Role, Settings, first_of};
use crate::sentinel::Sentinel;

/// What a node connects to.
#[derive(Clone)]
pub(crate) enum Target {
    /// Whatever the URL leads to. If that is a cluster, the node's task goes on to keep this map of it.
    Home(Arc<Cluster>),
    /// One node of a cluster, and whom to tell when the map may be out of date.
    Member(Host, Arc<Notify>),
}

pub(super) enum Found {
    Primary(Connection, Option<Box<Sentinel>>),
    Cluster(Arc<Cluster>, Layout),
}

impl Target {
    /// One attempt to connect. `turn` counts them.
    pub(super) async fn dial(self, settings: Arc<Settings>, turn: usize) -> Result<Found, Fault> {
        match (self, &settings.address.service) {
            (Self::Member(host, _), _) => Ok(Found::Primary(greeted(&settings, &host).await?.0, None)),
            (Self::Home(_), Some(service)) => {
                let (sentinel, host) = Sentinel::find(&settings, service, turn).await?;
                Ok(Found::Primary(greeted(&settings, &host).await?.0, Some(sentinel.into())))
            }
            (Self::Home(map), None) => {
                first_of(&settings.address.hosts, |host| {
                    let (settings, map) = (settings.clone(), map.clone());
                    async move {
                        match greeted(&settings, &host).await? {
                            (mut node, Role::ClusterNode) => Ok(Found::Cluster(map, cluster::layout(&mut node).await?)),
                            (primary, Role::Primary) if settings.address.hosts.len() == 1 => {
                                Ok(Found::Primary(primary, None))
                            }
                            // Replicas would each settle on another of the hosts, and share nothing.
                            (_, Role::Primary) => Err(Fault::new(&host, "it is not part of a cluster").in_setup()),
                        }
                    }
                })
                .await
            }
        }
    }

    pub(super) fn doubt_the_map(&self) {
        if let Self::Member(_, stale) = self {
            stale.notify_one();
        }
    }

    pub(super) fn hosts<'a>(&'a self, settings: &'a Settings) -> &'a [Host] {
        match self {
            Self::Home(_) => &settings.address.hosts,
            Self::Member(host, _) => std::slice::from_ref(host),
        }
    }
}

async fn greeted(settings: &Settings, host: &Host) -> Result<(Connection, Role), Fault> {
    let mut connection = Connection::open(settings, host).await?;
    let role = connection.greet().await?;
    Ok((connection, role))
}
