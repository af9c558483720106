//! Finds the primary through sentinels, and notices when they name another.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use crate::address::Host;
use crate::connection::{Connection, Fault, Settings, first_of};

/// How often the sentinels are asked. A primary that they have replaced takes writes for some seconds more, so its own
/// errors would come too late.
const POLL: Duration = Duration::from_millis(500);

/// A sentinel that has answered.
pub(crate) struct Sentinel {
    connection: Connection,
    service: String,
}

impl Sentinel {
    /// The first sentinel to name the primary, and that primary. Each `turn` starts from another sentinel, in case
    /// one is cut off and behind.
    pub(crate) async fn find(settings: &Arc<Settings>, service: &str, turn: usize) -> Result<(Self, Host), Fault> {
        let mut hosts = settings.address.hosts.clone();
        hosts.rotate_left(turn % settings.address.hosts.len());
        first_of(&hosts, |host| {
            let (settings, service) = (settings.clone(), service.to_owned());
            async move {
                let connection =
                    Connection::open_as(&settings, &host, &settings.address.sentinel_credentials, 0).await?;
                let mut sentinel = Self { connection, service };
                let primary = sentinel.primary().await?;
                Ok((sentinel, primary))
            }
        })
        .await
    }

    async fn primary(&mut self) -> Result<Host, Fault> {
        let Self { connection, service } = self;
        let named = connection.query(redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&*service)).await?;
        let Some((name, port)): Option<(String, u16)> = named else {
            return Err(Fault::new(&connection.host, format_args!("it knows no primary named {service:?}")).in_setup());
        };
        Ok(connection.host.peer(&name, port))
    }

    /// Completes when the primary is no longer `current`. While no sentinel answers, it is taken to be.
    pub(crate) async fn until_failover(mut self, settings: Arc<Settings>, current: Host) {
        for turn in 1.. {
            sleep(POLL).await;
            let primary = match timeout(settings.longest_silence().min(2 * POLL), self.primary()).await {
                Ok(Ok(primary)) => primary,
                _ => {
                    let Ok((other, primary)) = Self::find(&settings, &self.service, turn).await else { continue };
                    self = other;
                    primary
                }
            };
            if primary != current {
                return;
            }
        }
    }
}
