//! A policy as a Markdown page for the API's users.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use catraca_core::{Algorithm, Charging, FailureMode, Outcome, Quota, format_period};

use crate::compile::Compiled;
use crate::field::{FieldId, Source};
use crate::limits::Caller;
use crate::policy::Policy;
use crate::retry::Advice;
use crate::rule::{Cost, Rule};
use crate::ruling::{Gauge, Refusal, Ruling};

impl Policy {
    /// The limits page, in Markdown. It leaves out what is not the public's: shadow rules, addresses, and the
    /// limits of single accounts and keys.
    pub fn limits_page(&self) -> String {
        Page(&self.0).to_string()
    }
}

struct Page<'a>(&'a Compiled);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let spec = &self.0.spec;
        match &spec.title {
            Some(title) => writeln!(f, "# {}: rate limits", prose(title))?,
            None => writeln!(f, "# Rate limits")?,
        }
        if let Some(description) = &spec.description {
            writeln!(f, "\n{}", prose(description))?;
        }
        let Some((first, _)) = self.rules().next() else { return writeln!(f, "\nNo limits are in force.") };
        self.limits(f)?;
        self.plans(f)?;
        self.counting(f)?;
        self.responses(f, first)?;
        self.retries(f)
    }
}

impl Page<'_> {
    fn rules(&self) -> impl Iterator<Item = (usize, &Rule)> {
        self.0.rules.iter().enumerate().filter(|(_, rule)| self.0.is_enabled && rule.is_enabled && !rule.is_shadow)
    }

    fn limits(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Limits\n\n| Rule | Requests | Limit | Counted by | Notes |\n|---|---|---|---|---|")?;
        for (index, rule) in self.rules() {
            let key = if rule.key.is_empty() {
                "everybody together".into()
            } else {
                join(rule.key.iter().map(|&id| self.field(id)), " and ")
            };
            let (name, notes) = (prose(&rule.name), self.notes(index, rule));
            writeln!(f, "| {name} | {} | {} | {key} | {notes} |", self.requests(rule), limit(rule.quota))?;
        }
        if !self.0.exempt_routes.is_empty() {
            writeln!(f, "\nNever limited: {}.", join(self.0.exempt_routes.iter().map(code), ", "))?;
        }
        Ok(())
    }

    fn field(&self, id: FieldId) -> String {
        let describe = |source: &Source| match source {
            Source::Ip => "client address".to_owned(),
            Source::Attr(name) => prose(&name.replace('_', " ")),
            Source::Path(name) => format!("{} in the path", code(name)),
            Source::Header(name) => format!("the {} header", code(name)),
            Source::Query(name) => format!("{} in the query", code(&name.dotted)),
            Source::Body(name) => format!("{} in the body", code(&name.dotted)),
        };
        join(self.0.fields[id].from.iter().map(describe), ", else ")
    }

    fn requests(&self, rule: &Rule) -> String {
        let unbound = rule.operations.iter().filter(|&name| self.0.spec.operations.get(name).is_none_or(Vec::is_empty));
        let mut text = join(rule.routes.iter().map(code).chain(unbound.map(|name| prose(name))), ", ");
        if rule.takes_every_route() {
            text += "all";
        }
        let others =
            rule.except_routes_of.iter().map(|&other| format!("those of {}", prose(&self.0.rules[other].name)));
        let exceptions = join(rule.except.iter().map(code).chain(others), " and ");
        if !exceptions.is_empty() {
            text += &format!(" but {exceptions}");
        }
        for condition in &rule.conditions {
            let word = if condition.wants_value { "with" } else { "without" };
            text += &format!(", {word} {}", code(&self.0.fields[condition.field].name));
        }
        text
    }

    fn notes(&self, index: usize, rule: &Rule) -> String {
        let spec = &self.0.spec.rules[index];
        let cost = match rule.cost {
            Cost::OfRequest => None,
            Cost::Fixed(cost) => Some(format!("Each request costs {cost}")),
            Cost::From(field) => Some(format!("The cost is {}", self.field(field))),
        };
        let statuses = rule.statuses.iter().map(|range| {
            if range.len() == 1 { range.start().to_string() } else { format!("{}xx", range.start() / 100) }
        });
        let notes = [
            spec.description.as_ref().map(|text| prose(text.trim().trim_end_matches('.'))),
            cost,
            rule.counts_by_status().then(|| format!("Only responses with status {} count", join(statuses, ", "))),
            rule.ban().map(|ban| match (format_period(ban.first()), format_period(ban.max())) {
                (first, max) if first == max => format!("Exceeding it brings a ban of {first}"),
                (first, max) => format!("Exceeding it brings a ban of {first}, growing to {max} on repeats"),
            }),
            spec.limit_env.as_ref().map(|name| format!("The operator can set the count with {}", code(name))),
            spec.enabled_env.as_ref().map(|name| format!("The operator can switch it off with {}", code(name))),
        ];
        join(notes.into_iter().flatten().map(|note| note + "."), " ")
    }

    fn plans(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let plans_of = |rule: &'_ Rule| {
            rule.lineage.iter().flat_map(|&index| self.0.rules[index].limits.plans.keys()).collect::<Vec<_>>()
        };
        let rules: Vec<_> = self.rules().filter(|(_, rule)| !plans_of(rule).is_empty()).collect();
        if rules.is_empty() {
            return Ok(());
        }
        writeln!(f, "\n## Limits by plan\n\n| Rule | Plan | Limit |\n|---|---|---|")?;
        for (index, rule) in rules {
            let quota = |plan: &[u8]| {
                Caller { rules: &self.0.rules, plan: Some(plan), ..Caller::default() }
                    .quota(index)
                    .unwrap_or(rule.quota)
            };
            let mut plans: Vec<_> = plans_of(rule).into_iter().map(|plan| (plan, quota(plan))).collect();
            plans.sort_by_key(|&(plan, quota)| (quota.count(), plan));
            plans.dedup();
            for (plan, quota) in plans {
                writeln!(
                    f,
                    "| {} | {} | {} |",
                    prose(&rule.name),
                    prose(&String::from_utf8_lossy(plan)),
                    limit(quota)
                )?;
            }
        }
        Ok(())
    }

    fn counting(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## How requests are counted\n")?;
        let algorithms: BTreeSet<_> = self.rules().map(|(_, rule)| rule.quota.algorithm()).collect();
        for &algorithm in &algorithms {
            let promise = match algorithm {
                Algorithm::FixedWindow => "Fixed windows: the count starts again when each window ends.",
                Algorithm::Gcra => "A steady rate: a rested client gets its burst at once, and then the rate, evenly.",
                Algorithm::SlidingLog => "A sliding window: a request counts for exactly one period.",
            };
            let names =
                self.rules().filter(|(_, rule)| rule.quota.algorithm() == algorithm).map(|(_, rule)| prose(&rule.name));
            let scope =
                if algorithms.len() > 1 { format!(" This holds for {}.", join(names, ", ")) } else { String::new() };
            writeln!(f, "- {promise}{scope}")?;
        }
        f.write_str(match self.0.charging {
            Charging::AllOrNothing => "- Every rule that matches applies. A refused request spends nothing.\n",
            Charging::InOrder => {
                "- Every rule that matches applies, from the top. A refused request still counts toward the rules \
                 above the one that refused it.\n"
            }
        })?;
        for (mode, effect) in [(FailureMode::Allow, "are allowed"), (FailureMode::Deny, "get status 503")] {
            let (named, others): (Vec<_>, Vec<_>) =
                self.rules().map(|(_, rule)| rule).partition(|rule| rule.failure_mode() == mode);
            let names = |rules: &[&Rule]| join(rules.iter().map(|rule| prose(&rule.name)), ", ");
            let scope = match (named.len(), others.len()) {
                (0, _) => continue,
                (_, 0) => String::new(),
                (some, more) if some <= more => format!(" under {}", names(&named)),
                _ => format!(", except under {}", names(&others)),
            };
            writeln!(f, "- If the counters cannot be reached, requests {effect}{scope}.")?;
        }
        Ok(())
    }

    fn responses(&self, f: &mut Formatter<'_>, rule: usize) -> fmt::Result {
        let quota = self.0.rules[rule].quota;
        let wait = quota.period() / 5;
        let gauge = Gauge {
            rule,
            remaining: 0,
            limit: quota.count(),
            period: quota.period_ticks(),
            reset: quota.period_ticks() / 5,
        };
        let refusal = Refusal::Limited { outcome: Outcome::Limited, wait: catraca_core::ticks(wait) };
        let ruling = Ruling { refusal: Some(refusal), advertised: Some(gauge), ..Ruling::default() };
        let names = &self.0.responses.header_names;
        let mut example = format!("HTTP/1.1 {}\n", self.0.status(refusal));
        self.0.headers(&ruling, |name, value| example += &format!("{}: {value}\n", names[name]));
        example += &format!("\n{}", self.0.body(&ruling, refusal).trim_end());
        let fence = fence(&example, 3);
        writeln!(f, "\n## When a limit is exceeded\n\n{fence}http\n{example}\n{fence}\n")?;
        f.write_str(match self.0.spec.response.retry_after {
            Some(false) => "There is no `Retry-After` header.\n",
            _ => "`Retry-After` is the number of seconds to wait before trying again.\n",
        })?;
        match &names[names.len() - self.0.responses.headers.len()..] {
            [] => writeln!(f, "Responses do not say how much of a limit is left."),
            names => writeln!(f, "Every limited response carries {}.", join(names.iter().map(code), ", ")),
        }
    }

    fn retries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n## Retrying\n\n{}", Advice(&self.0.retry))?;
        for (rule, profile) in self.rules().filter_map(|(_, rule)| Some((rule, rule.retry()?))) {
            writeln!(f, "\n**Under {}.** {}", prose(&rule.name), Advice(profile))?;
        }
        Ok(())
    }
}

fn limit(quota: Quota) -> String {
    if quota.algorithm() == Algorithm::Gcra { format!("{quota}, burst {}", quota.burst()) } else { quota.to_string() }
}

fn join(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.collect::<Vec<_>>().join(separator)
}

/// The author's text on one line, with nothing that Markdown or HTML would act on.
fn prose(text: &str) -> String {
    let mut safe = String::new();
    for letter in text.trim().chars() {
        if "\\`*_[]<>|#&~".contains(letter) {
            safe.push('\\');
        }
        safe.push(if letter.is_control() { ' ' } else { letter });
    }
    safe
}

pub(crate) fn code(text: impl Display) -> String {
    let text = text.to_string().replace(char::is_control, " ").replace('|', "\\|");
    let (fence, padding) = (fence(&text, 1), if text.contains('`') { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A run of backticks that `text` cannot close.
fn fence(text: &str, shortest: usize) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(shortest.max(longest + 1))
}
