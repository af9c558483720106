//! Plays recorded requests through a gate, on their own clock.

mod access_log;
mod answer;
mod chart;
mod json;
mod ranking;
mod record;
mod summary;
mod trace;

use std::io::Write;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use catraca::policy::Rule;
use catraca::{Gate, GateDecision, ManualClock, MemoryStore, Request, ShardedStore, StoreConfig};
use clap::Args;
use futures_lite::future::block_on;

pub(crate) use self::record::{origin_form, parse_peer};
use self::summary::Summary;
use self::trace::Trace;
use crate::source::{Source, redis};

const GATE: &str = "replay";

#[derive(Args)]
pub(crate) struct Replay {
    #[command(flatten)]
    source: Source,
    /// Where to count: sharded, memory, or redis://HOST:PORT
    #[arg(long, default_value = "sharded")]
    store: String,
    /// Print one line of JSON for each request, in place of the summary
    #[arg(long)]
    json: bool,
    /// Name the lines that cannot be read and go on, in place of stopping
    #[arg(long)]
    skip_unreadable: bool,
    /// JSON Lines, or an nginx or Apache access log. - is standard input
    trace: PathBuf,
}

impl Replay {
    pub(crate) fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let policy = self.source.load()?;
        let trace = Trace::open(&self.trace, self.skip_unreadable)?;
        let clock = ManualClock::at(0);
        let config = StoreConfig::new().clock(clock.clone());
        let gate = match self.store.to_ascii_lowercase().as_str() {
            "sharded" => Gate::with_store(GATE, policy, ShardedStore::with_config(config)),
            "memory" => Gate::with_store(GATE, policy, MemoryStore::with_config(config)),
            url if url.contains("://") => {
                let nanos = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
                let store = redis(&self.store).prefix(format!("catraca-replay-{}-{nanos}", std::process::id()));
                let store = store.clock(clock.clone()).build()?;
                block_on(store.ready())?;
                let played = self.play(&Gate::with_store(GATE, policy, store.clone()), &clock, trace, out);
                let cleared = block_on(store.clear()).context("the replay's keys stay in Redis until they expire");
                return played.and(cleared.map(drop));
            }
            // The text is not repeated, since a mistyped URL may hold a password.
            _ => bail!("--store takes sharded, memory, or a URL such as redis://127.0.0.1:6379"),
        };
        self.play(&gate, &clock, trace, out)
    }

    fn play(&self, gate: &Gate, clock: &ManualClock, trace: Trace, out: &mut impl Write) -> anyhow::Result<()> {
        let policy = gate.policy();
        let counts_by_status = policy.rules().iter().any(Rule::counts_by_status);
        let mut summary = (!self.json).then(|| Summary::new(gate));
        let skipped = trace.for_each(|record, warnings| {
            if let Some(name) = &record.operation {
                warnings.once(name, || policy.check_operation(name).err().map(|unknown| unknown.to_string()));
            }
            if clock.now() != record.at_us {
                clock.set(record.at_us);
            }
            let request = record.request();
            let decision = if counts_by_status {
                block_on(decide_and_settle(gate, &request, record.status))?
            } else {
                gate.decide_now(&request).unwrap_or_else(|| block_on(gate.decide(&request)))
            };
            ensure!(!decision.is_degraded(), "the store failed or is full, so this and later answers would be wrong");
            match &mut summary {
                Some(summary) => summary.add(record.at_us, &request, &decision),
                None => answer::write_answer(out, &decision)?,
            }
            Ok(())
        })?;
        Ok(summary.map_or(Ok(()), |summary| summary.write(out, skipped))?)
    }
}

/// As a layer does once the application has answered with `status`. Without one, the charges stand.
async fn decide_and_settle(gate: &Gate, request: &Request<'_>, status: Option<u16>) -> anyhow::Result<GateDecision> {
    let (decision, receipt) = gate.decide_with_receipt(request).await;
    if let Some(status) = decision.status().or(status) {
        receipt.settle_by_status(status).await?;
    }
    Ok(decision)
}
