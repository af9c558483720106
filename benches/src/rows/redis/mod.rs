//! `RedisStore` beside one script call per decision on a multiplexed connection. Each cell starts its own server.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use catraca::{Algorithm, Limiter, Quota, RedisStore, Shared};
use catraca_test_redis::Server;
use fastrand::Rng;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, IntoConnectionInfo, Script, aio::MultiplexedConnection};
use tokio::runtime::{Builder, Runtime};

use super::keys::BenchKey;
use crate::{Cell, Peer, Row, Side};

const KEYS: usize = 10_000;
const SCRIPT: &str = "a script call per decision";
const SORTED_SET: &str = "a sorted-set script";

pub(super) fn rows() -> Vec<Row> {
    // Every key stays live, and none runs out.
    let gcra = Quota::gcra("1000/h").and_then(|quota| quota.with_burst(1_000_000)).expect("a valid quota");
    let log = Quota::sliding_log("1000/h").expect("a valid quota");
    let row = |id, work, peer, target, cells| Row { id, work, peers: vec![Peer::new(peer, target)], cells };
    let on_each = |cell: &dyn Fn(Threads) -> Cell| vec![cell(Threads::One), cell(Threads::PerCore)];
    let logs = [1, 50, 250].into_iter().flat_map(|hits| on_each(&|threads| allowed(log, 256, hits, threads)));
    vec![
        row("redis-256", "Redis, GCRA, 256 callers", SCRIPT, 3.0, on_each(&|threads| allowed(gcra, 256, 1, threads))),
        row("redis-16", "Redis, GCRA, 16 callers", SCRIPT, 2.0, on_each(&|threads| allowed(gcra, 16, 1, threads))),
        row("redis-alone", "Redis, GCRA, one caller", SCRIPT, 0.9, on_each(&|threads| allowed(gcra, 1, 1, threads))),
        row("redis-log", "Redis, sliding log, 256 callers", SORTED_SET, 3.0, logs.collect()),
        row(
            "redis-two",
            "Redis, two GCRA limits a request, 256 callers",
            "a script call per limit",
            0.0,
            on_each(&|threads| two_limits(gcra, threads)),
        ),
        row("redis-memory", "Redis memory, full logs of 100 and 500", SORTED_SET, 4.0, vec![memory(100), memory(500)]),
        row(
            "redis-flood",
            "Redis, one key flooding, 256 callers",
            SCRIPT,
            20.0,
            on_each(&|threads| flood(256, threads)),
        ),
    ]
}

/// The runtime that the callers are on. On a small machine, a thread per core leaves Redis no core of its own.
#[derive(Clone, Copy, Debug)]
enum Threads {
    One,
    PerCore,
}

fn allowed(quota: Quota, callers: u64, hits: u64, threads: Threads) -> Cell {
    Cell::timed(format!("{KEYS} keys with {hits} hits, threads: {threads:?}"), move || {
        let (rig, keys) = (Rig::start(threads), String::many(KEYS));
        let (ours, theirs) = (rig.ours(quota), rig.script(quota));
        rig.fill(ours.clone(), &keys, hits);
        rig.fill(theirs.clone(), &keys, hits);
        vec![side(&rig, ours, &keys, callers, true), side(&rig, theirs, &keys, callers, true)]
    })
}

fn two_limits(quota: Quota, threads: Threads) -> Cell {
    Cell::timed(format!("{KEYS} keys, threads: {threads:?}"), move || {
        let (rig, keys) = (Rig::start(threads), String::many(KEYS));
        let (ours, theirs) = (Twice(rig.ours(quota)), Twice(rig.script(quota)));
        let mut sides = vec![side(&rig, ours, &keys, 256, true), side(&rig, theirs, &keys, 256, true)];
        sides.iter_mut().for_each(|side| _ = side(5 * KEYS as u64));
        sides
    })
}

fn flood(callers: u64, threads: Threads) -> Cell {
    Cell::timed(format!("threads: {threads:?}"), move || {
        let (rig, keys, quota) = (Rig::start(threads), String::many(1), Quota::gcra("10/day").expect("a valid quota"));
        let (ours, theirs) = (rig.ours(quota), rig.script(quota));
        side(&rig, ours.clone(), &keys, 1, true)(quota.count());
        side(&rig, theirs.clone(), &keys, 1, true)(quota.count());

        let (mut ours, refusals, before) =
            (side(&rig, ours, &keys, callers, false), 1_000_000, rig.server.script_calls());
        ours(refusals);
        // A script call carries at most 128 decisions.
        assert!((rig.server.script_calls() - before) * 128 <= refusals / 100, "99% of refusals stay in the process");
        vec![ours, side(&rig, theirs, &keys, callers, false)]
    })
}

fn memory(count: u64) -> Cell {
    fn bytes_per_key(rig: &Rc<Rig>, contender: impl Contender, count: u64) -> f64 {
        let keys = String::many(20);
        for key in keys.iter() {
            side(rig, contender.clone(), &[key.clone()].into(), 20, true)(count);
        }
        let names: Vec<String> = rig.server.query(&["KEYS", "*"]);
        let bytes: u64 =
            names.iter().map(|name| rig.server.query::<u64>(&["MEMORY", "USAGE", name, "SAMPLES", "0"])).sum();
        rig.server.query::<()>(&["FLUSHALL"]);
        bytes as f64 / keys.len() as f64
    }
    Cell::figures(format!("{count} hits"), "B", move || {
        let (rig, quota) =
            (Rig::start(Threads::One), Quota::sliding_log(&format!("{count}/h")).expect("a valid quota"));
        vec![bytes_per_key(&rig, rig.ours(quota), count), bytes_per_key(&rig, rig.script(quota), count)]
    })
}

struct Rig {
    runtime: Runtime,
    server: Server,
}

impl Rig {
    fn start(threads: Threads) -> Rc<Self> {
        let mut runtime = match threads {
            Threads::One => Builder::new_current_thread(),
            Threads::PerCore => Builder::new_multi_thread(),
        };
        Rc::new(Self { runtime: runtime.enable_all().build().expect("a runtime"), server: Server::start() })
    }

    /// Gives every key `hits` hits, by copying the first. The other side's keys wait in database 1 meanwhile.
    fn fill(self: &Rc<Self>, contender: impl Contender, keys: &Arc<[String]>, hits: u64) {
        const COPY_FIRST: &str = "for _, key in ipairs(redis.call('KEYS', '*')) do
            if key ~= KEYS[1] then redis.call('COPY', KEYS[1], key, 'REPLACE') end
            redis.call('COPY', key, key, 'DB', 1)
        end";
        self.server.query::<()>(&["SWAPDB", "0", "1"]);
        side(self, contender.clone(), &[keys[0].clone()].into(), 1, true)(hits);
        let first: String = self.server.query(&["RANDOMKEY"]);
        let mut tasks = tokio::task::JoinSet::new();
        for key in &keys[1..] {
            let (mut contender, key) = (contender.clone(), key.clone());
            tasks.spawn_on(async move { assert!(contender.allows(&key).await) }, self.runtime.handle());
        }
        self.runtime.block_on(tasks.join_all());
        self.server.query::<()>(&["EVAL", COPY_FIRST, "1", &first]);
        self.server.query::<()>(&["FLUSHDB"]);
        self.server.query::<()>(&["SWAPDB", "0", "1"]);
    }

    fn ours(&self, quota: Quota) -> Limiter<Shared> {
        self.runtime.block_on(async {
            // The deadline costs the same at any length. A long one keeps a busy machine from degrading a decision.
            let store = RedisStore::builder(self.server.url()).deadline(Duration::from_secs(5)).build().expect("a URL");
            store.ready().await.expect("Redis is up");
            Limiter::with_store("bench", quota, store)
        })
    }

    fn script(&self, quota: Quota) -> PerDecision {
        let (source, arguments) = match quota.algorithm() {
            Algorithm::SlidingLog => (include_str!("sorted_set.lua"), [quota.period_ticks(), quota.count()]),
            _ => (include_str!("gcra.lua"), [quota.period_ticks() / quota.count(), quota.burst()]),
        };
        let info = self.server.url().into_connection_info().expect("a URL");
        let client =
            redis::Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true))).expect("a URL");
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(5)));
        let connection = self.runtime.block_on(client.get_multiplexed_async_connection_with_config(&config));
        let hits = (quota.algorithm() == Algorithm::SlidingLog).then(Arc::default);
        PerDecision {
            connection: connection.expect("Redis is up"),
            script: Script::new(source).into(),
            arguments,
            hits,
        }
    }
}

trait Contender: Clone + Send + 'static {
    fn allows(&mut self, key: &str) -> impl Future<Output = bool> + Send;
}

impl Contender for Limiter<Shared> {
    async fn allows(&mut self, key: &str) -> bool {
        let decision = self.check(key).await;
        assert!(!decision.is_degraded(), "Redis decides");
        decision.is_allowed()
    }
}

/// Holds a request to one limit by its key and another by half of it.
#[derive(Clone)]
struct Twice<C>(C);

impl Contender for Twice<Limiter<Shared>> {
    async fn allows(&mut self, key: &str) -> bool {
        let decisions = self.0.check_all(&[key, &key[..16]].map(|key| (key, self.0.quota())), 1).await;
        assert!(!decisions.is_degraded(), "Redis decides");
        decisions.is_allowed()
    }
}

impl Contender for Twice<PerDecision> {
    async fn allows(&mut self, key: &str) -> bool {
        self.0.allows(key).await && self.0.allows(&key[..16]).await
    }
}

#[derive(Clone)]
struct PerDecision {
    connection: MultiplexedConnection,
    script: Arc<Script>,
    arguments: [u64; 2],
    /// Numbers a log's hits. A member must be unique among replicas, so it is 16 characters.
    hits: Option<Arc<AtomicU64>>,
}

impl Contender for PerDecision {
    async fn allows(&mut self, key: &str) -> bool {
        let member = self.hits.as_ref().map(|hits| format!("r{:015x}", hits.fetch_add(1, Relaxed)));
        let mut call = self.script.key(key);
        let answer = call.arg(&self.arguments).arg(member).invoke_async(&mut self.connection).await;
        let (allowed, _remaining, _wait): (bool, u64, u64) = answer.expect("Redis decides");
        allowed
    }
}

/// A side whose `callers` are tasks that share out the decisions, each on a key drawn at random.
fn side(rig: &Rc<Rig>, contender: impl Contender, keys: &Arc<[String]>, callers: u64, allowed: bool) -> Side {
    let (rig, keys, mut seeds) = (rig.clone(), keys.clone(), Rng::with_seed(0));
    Box::new(move |decisions| {
        let start = Instant::now();
        let tasks = (0..callers.min(decisions)).map(|caller| {
            let (mut contender, keys, mut rng) = (contender.clone(), keys.clone(), seeds.fork());
            rig.runtime.spawn(async move {
                for _ in (caller..decisions).step_by(callers as usize) {
                    assert_eq!(contender.allows(&keys[rng.usize(..keys.len())]).await, allowed);
                }
            })
        });
        let tasks: Vec<_> = tasks.collect();
        rig.runtime.block_on(async {
            for task in tasks {
                task.await.expect("every verdict is as expected");
            }
        });
        start.elapsed()
    })
}
