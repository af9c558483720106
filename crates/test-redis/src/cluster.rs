use crate::{Server, wait_until};

const CONFIG: &str =
    "cluster-enabled yes\ncluster-port {spare}\ncluster-node-timeout 60000\nrepl-ping-replica-period 1";

/// Three primaries with a third of the slots each.
#[derive(Debug)]
pub struct Cluster {
    /// The primaries in order of slot, and then any replicas.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Starts them, and waits until they serve.
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (epoch, [first, last]) in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]].into_iter().enumerate() {
            let node = Server::with(CONFIG);
            node.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(epoch + 1).to_string()]);
            node.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            cluster.join(node);
        }
        let serves = |node: &Server| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        wait_until("the cluster serves", || cluster.nodes.iter().all(serves));
        cluster
    }

    fn join(&mut self, node: Server) {
        let (_, bus): (String, String) = node.query(&["CONFIG", "GET", "cluster-port"]);
        for member in &self.nodes {
            member.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port().to_string(), &bus]);
        }
        self.nodes.push(node);
    }

    /// Adds a replica of the node at `index`, and waits until it could take over.
    pub fn add_replica(&mut self, index: usize) {
        self.join(Server::with(CONFIG));
        let (id, replica) = (self.id(index), &self.nodes[self.nodes.len() - 1]);
        wait_until("the replica is accepted", || replica.try_query::<()>(&["CLUSTER", "REPLICATE", &id]).is_ok());
        wait_until("the replica is in step", || replica.query::<String>(&["INFO"]).contains("master_link_status:up"));
        let knows = |node: &Server| node.query::<String>(&["CLUSTER", "NODES"]).contains(&format!("slave {id}"));
        wait_until("every node knows the replica", || self.nodes.iter().all(knows));
        // Only now, since a busy machine can make a live node miss a short timeout.
        self.nodes.iter().for_each(|node| node.query(&["CONFIG", "SET", "cluster-node-timeout", "2000"]));
    }

    /// Moves a slot and its keys between the nodes at two indexes. `midway` runs while the keys have moved and the
    /// slot has not.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        let (slot, source, target) = (slot.to_string(), &self.nodes[from], &self.nodes[to]);
        target.query::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &self.id(from)]);
        source.query::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &self.id(to)]);
        for key in source.query::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "100000"]) {
            source.query::<()>(&["MIGRATE", "127.0.0.1", &target.port().to_string(), &key, "0", "10000"]);
        }
        midway();
        for node in [target, source] {
            node.query::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &self.id(to)]);
        }
    }

    fn id(&self, index: usize) -> String {
        self.nodes[index].query(&["CLUSTER", "MYID"])
    }

    /// Its `redis+cluster://` URL.
    pub fn url(&self) -> String {
        let hosts: Vec<_> = self.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port())).collect();
        format!("redis+cluster://{}", hosts.join(","))
    }
}
