use crate::{Server, wait_until};

/// A primary named `main`, its replica, and three sentinels.
#[derive(Debug)]
pub struct Sentinels {
    /// The server that starts as the primary.
    pub primary: Server,
    /// The server that starts as its replica.
    pub replica: Server,
    /// Any two of them can agree on a failover.
    pub sentinels: Vec<Server>,
}

impl Sentinels {
    /// Starts them, and waits until a failover is possible.
    pub fn start() -> Self {
        let primary = Server::start();
        let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
        wait_until("the replica is in step", || replica.query::<String>(&["INFO"]).contains("master_link_status:up"));
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\n\
             sentinel down-after-milliseconds main 2000\n\
             sentinel failover-timeout main 3000",
            primary.port()
        );
        let sentinels: Vec<_> = (0..3).map(|_| Server::launch(&config, true)).collect();
        let knows_all = |sentinel: &Server| sentinel.query::<String>(&["INFO"]).contains("slaves=1,sentinels=3");
        wait_until("the sentinels know everybody", || sentinels.iter().all(knows_all));
        Self { primary, replica, sentinels }
    }

    /// Their `redis+sentinel://` URL.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.sentinels.iter().map(|sentinel| format!("127.0.0.1:{}", sentinel.port())).collect();
        format!("redis+sentinel://{}/main", hosts.join(","))
    }
}
