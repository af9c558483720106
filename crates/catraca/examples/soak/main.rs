//! Two replicas of the example API on one Redis, under load on loopback, while Redis is frozen, killed and restarted
//! and the policy is reloaded: `cargo run --release --features redis --example soak [SECONDS]`.
//!
//! It needs `redis-server`, stops by itself, and fails if any promise was broken.

#[allow(unreachable_pub)]
#[path = "../api.rs"]
mod api;
mod load;
mod promises;
mod replica;

use std::error::Error;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use catraca_test_redis::Server;
use clap::Parser;

use crate::load::Load;
use crate::promises::History;
use crate::replica::Replica;

/// The period of every limit in the policy.
const PERIOD: Duration = Duration::from_secs(1);
/// The counts that reloads switch between.
const LIMITS: [usize; 2] = [100, 200];
/// Longer than the period, so that what a killed Redis forgets has expired anyway.
const PHASE: Duration = Duration::from_secs(3);
/// Redis is up, frozen, up, down and up.
const PHASES_PER_CYCLE: u64 = 5;

/// Loads two replicas while their Redis fails
#[derive(Parser)]
struct Options {
    /// How long to run, rounded up to whole cycles of 15 s
    #[arg(default_value_t = 60, value_parser = clap::value_parser!(u64).range(30..=3600))]
    seconds: u64,
}

fn main() -> Result<(), Box<dyn Error>> {
    if Replica::is_this_process() {
        return Replica::serve();
    }
    let cycles = Options::parse().seconds.div_ceil(PHASES_PER_CYCLE * PHASE.as_secs());
    let (mut redis, directory) = (Server::start(), tempfile::tempdir()?);
    let policy = directory.path().join("limits.toml");
    write_policy(&policy, LIMITS[0])?;
    let mut replicas = [Replica::start(&redis.url(), &policy)?, Replica::start(&redis.url(), &policy)?];

    let (load, mut history) = (Load::start(&replicas)?, History::default());
    for cycle in 1..=cycles {
        println!("cycle {cycle} of {cycles}: freeze, thaw, reload, kill, reload, restart");
        sleep(PHASE);
        redis.freeze();
        sleep(PHASE);
        history.returns.push(Instant::now());
        redis.thaw();
        write_policy(&policy, LIMITS[1])?;
        sleep(PHASE);
        redis.kill();
        write_policy(&policy, LIMITS[0])?;
        sleep(PHASE);
        history.returns.push(Instant::now());
        redis.restart();
        sleep(PHASE);
        let [first, second] = replicas.each_mut().map(Replica::resident_bytes);
        history.memory.push([first?, second?, redis.statistic("used_memory:")]);
    }
    if promises::report(&load.stop(), &history) { Ok(()) } else { Err("a promise was broken".into()) }
}

/// A rule for each failure mode, and one that gets a new key with every request.
fn write_policy(path: &Path, limit: usize) -> std::io::Result<()> {
    let policy = format!(
        r#"
algorithm = "sliding-log"

[response.headers]
x-limit = "${{limit}}"

[[rule]]
name = "local"
routes = ["POST /messages"]
key = ["attr:account"]
limit = "{limit}/s"

[[rule]]
name = "deny"
routes = ["GET /templates"]
key = ["attr:account"]
limit = "1x local"
failure_mode = "deny"

[[rule]]
name = "allow"
routes = ["POST /v1/{{phone}}/media"]
key = ["attr:account"]
limit = "1x local"
failure_mode = "allow"

[[rule]]
name = "new-keys"
routes = ["POST /v1/{{phone}}/messages"]
key = ["path:phone"]
algorithm = "gcra"
limit = "1/s"
"#
    );
    let draft = path.with_extension("new");
    std::fs::write(&draft, policy)?;
    std::fs::rename(draft, path)
}
