//! What an operator wants to know before turning a policy on.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver};

use catraca::{Gate, GateDecision, KeyBuf, Policy, Request};
use catraca_policy::{Claims, Scope};

use super::chart::Chart;
use super::ranking::Ranking;
use crate::table::{plural, write_table};

const TOP_KEYS: usize = 10;

#[derive(Clone, Copy, Default)]
struct Tally {
    requests: u64,
    refused: u64,
}

pub(super) struct Summary {
    policy: Policy,
    all: Tally,
    /// Allowed, though a shadow rule would have refused.
    shadowed: u64,
    /// Each shadow rule that would have refused the latest request. `None` is the blocked networks of a shadow policy.
    shadows: Receiver<Option<usize>>,
    by_rule: Vec<Tally>,
    /// Requests that were turned away before any rule, by status.
    rejected: BTreeMap<u16, u64>,
    busiest: Ranking<(usize, KeyBuf)>,
    most_refused: Ranking<(usize, KeyBuf)>,
    chart: Chart,
}

impl Summary {
    pub(super) fn new(gate: &Gate) -> Self {
        let (policy, (sender, shadows)) = (gate.policy(), mpsc::channel());
        if has_shadows(&policy) {
            let policy = policy.clone();
            gate.on_refusal(move |refusal| {
                if refusal.is_shadow() {
                    _ = sender.send(refusal.rule().and_then(|name| policy.find_rule(name).ok()));
                }
            });
        }
        Self {
            shadows,
            by_rule: vec![Tally::default(); policy.rules().len()],
            policy,
            all: Tally::default(),
            shadowed: 0,
            rejected: BTreeMap::new(),
            busiest: Ranking::new(),
            most_refused: Ranking::new(),
            chart: Chart::default(),
        }
    }

    pub(super) fn add(&mut self, at_us: u64, request: &Request<'_>, decision: &GateDecision) {
        let is_refused = !decision.is_allowed();
        self.all.requests += 1;
        self.all.refused += u64::from(is_refused);
        let shadows: Vec<_> = self.shadows.try_iter().collect();
        self.shadowed += u64::from(!is_refused && !shadows.is_empty());
        self.chart.add(at_us, is_refused);

        let mut claims = Claims::new();
        if self.policy.plan(request, Scope::default(), &mut claims).is_err() {
            return *self.rejected.entry(decision.status().unwrap_or_default()).or_default() += 1;
        }
        claims.dedup_by_key(|claim| claim.rule);
        let refusing = decision.rule().filter(|_| is_refused);
        for claim in claims {
            let tally = &mut self.by_rule[claim.rule];
            tally.requests += 1;
            if refusing == Some(self.policy.rules()[claim.rule].name()) || shadows.contains(&Some(claim.rule)) {
                tally.refused += 1;
                self.most_refused.add((claim.rule, claim.key.clone()));
            }
            self.busiest.add((claim.rule, claim.key));
        }
    }

    pub(super) fn write(&self, out: &mut impl Write, skipped: u64) -> io::Result<()> {
        let Tally { requests, refused } = self.all;
        let share = 100.0 * refused as f64 / requests.max(1) as f64;
        writeln!(
            out,
            "{}: {} allowed, {refused} refused ({share:.1}%).",
            plural(requests, "request"),
            requests - refused
        )?;
        if has_shadows(&self.policy) {
            writeln!(out, "Shadow rules would have refused {} more.", self.shadowed)?;
        }
        for (status, &count) in &self.rejected {
            writeln!(out, "{} got status {status} before any rule was charged.", plural(count, "request"))?;
        }
        if skipped > 0 {
            writeln!(out, "{} skipped.", plural(skipped, "line"))?;
        }

        let mut table = vec![["rule", "limit", "requests", "refused"].map(String::from)];
        for (index, tally) in self.by_rule.iter().enumerate().filter(|(_, tally)| tally.requests > 0) {
            let limit = self.policy.rules()[index].quota().to_string();
            table.push([self.name(index), limit, tally.requests.to_string(), tally.refused.to_string()]);
        }
        if table.len() > 1 {
            writeln!(out, "\nBy rule:")?;
            write_table(out, &table)?;
        }
        self.write_keys(out, "Keys refused most", "refused", &self.most_refused)?;
        self.write_keys(out, "Keys hit most", "requests", &self.busiest)?;
        self.chart.write(out)
    }

    fn name(&self, rule: usize) -> String {
        let rule = &self.policy.rules()[rule];
        format!("{}{}", rule.name(), if rule.is_shadow() { " (shadow)" } else { "" })
    }

    fn write_keys(
        &self,
        out: &mut impl Write,
        title: &str,
        unit: &str,
        ranking: &Ranking<(usize, KeyBuf)>,
    ) -> io::Result<()> {
        let top = ranking.top(TOP_KEYS, |(rule, key)| (*rule, self.policy.show_key(*rule, key)));
        if top.is_empty() {
            return Ok(());
        }
        writeln!(out, "\n{title}{}:", if ranking.is_exact { "" } else { " (at least these counts)" })?;
        let rows = top.into_iter().map(|(count, (rule, key))| [count.to_string(), self.name(rule), key]);
        write_table(out, &Vec::from_iter([[unit, "rule", "key"].map(String::from)].into_iter().chain(rows)))
    }
}

fn has_shadows(policy: &Policy) -> bool {
    policy.spec().shadow || policy.rules().iter().any(|rule| rule.is_shadow())
}
