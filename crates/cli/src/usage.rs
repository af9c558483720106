use std::io::Write;

use catraca::{Counter, Gate};
use clap::Args;
use futures_lite::future::block_on;

use crate::source::{Source, redis};
use crate::table::write_table;

#[derive(Args)]
pub(crate) struct Client {
    #[command(flatten)]
    source: Source,
    /// The service's Redis
    #[arg(long, value_name = "URL", env = "CATRACA_STORE", hide_env_values = true)]
    store: String,
    /// The name that the service gives its gate
    #[arg(long, value_name = "NAME")]
    gate: String,
    /// The prefix that the service gives its store, if it sets one
    #[arg(long)]
    prefix: Option<String>,
    /// The client's plan, where the limit depends on it
    #[arg(long)]
    plan: Option<String>,
    /// The client's account, where the limit depends on it
    #[arg(long)]
    account: Option<String>,
    /// The rule's name
    rule: String,
    /// A value for each part of the rule's key. A secret may be sha256:DIGEST
    key: Vec<String>,
}

impl Client {
    fn counter(&self) -> anyhow::Result<Counter> {
        let policy = self.source.load()?;
        let mut store = redis(&self.store);
        if let Some(prefix) = &self.prefix {
            store = store.prefix(prefix);
        }
        let counter = Gate::with_store(&self.gate, policy, store.build()?).counter(&self.rule, &self.key)?;
        let counter = self.plan.iter().fold(counter, |counter, plan| counter.with_plan(plan));
        Ok(self.account.iter().fold(counter, |counter, account| counter.with_account(account)))
    }

    pub(crate) fn show(self, out: &mut impl Write) -> anyhow::Result<()> {
        let counter = self.counter()?;
        let usage = block_on(counter.usage())?;
        let rows = [
            Some(("key", counter.key())),
            Some(("limit", format!("{} {}", usage.quota, usage.quota.algorithm()))),
            Some(("used", usage.used.to_string())),
            Some(("remaining", usage.remaining.to_string())),
            usage
                .retry_after
                .map(|wait| (if usage.is_banned { "banned for" } else { "retry after" }, format!("{wait:.1?}"))),
        ];
        let rows: Vec<_> = rows.into_iter().flatten().map(|(name, value)| [name.to_owned(), value]).collect();
        writeln!(out, "{}", self.rule)?;
        Ok(write_table(out, &rows)?)
    }

    pub(crate) fn reset(self, out: &mut impl Write) -> anyhow::Result<()> {
        let counter = self.counter()?;
        let used = block_on(counter.usage())?.used;
        block_on(counter.reset())?;
        writeln!(out, "Reset {} for {}, which had used {used}.", self.rule, counter.key())?;
        if used == 0 {
            writeln!(out, "If it should have had some, check that --gate and --prefix are the service's.")?;
        }
        Ok(())
    }
}
