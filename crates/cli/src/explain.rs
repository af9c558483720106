use std::io::Write;

use anyhow::{Context, ensure};
use catraca::{Algorithm, Peer, Policy, Request};
use catraca_policy::Claim;
use clap::Args;

use crate::replay::{origin_form, parse_peer};
use crate::source::Source;
use crate::table::write_table;

#[derive(Args)]
pub(crate) struct Explain {
    #[command(flatten)]
    source: Source,
    /// The request, such as: POST /login?next=1
    #[arg(value_name = "METHOD TARGET", num_args = 1..=2, required_unless_present = "operation")]
    request: Vec<String>,
    /// The other end of the connection: an address, or unix
    #[arg(long, value_name = "ADDRESS", default_value = "203.0.113.1", value_parser = parse_peer)]
    peer: Peer,
    /// A header line
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// A value that the application supplies
    #[arg(long = "attr", value_name = "NAME=VALUE")]
    attrs: Vec<String>,
    /// The body: JSON, or a form
    #[arg(long, default_value = "", hide_default_value = true)]
    body: String,
    /// The operation that the application tags the request with
    #[arg(long, value_name = "NAME")]
    operation: Option<String>,
    /// The cost, for rules that name none of their own
    #[arg(long, default_value_t = 1)]
    cost: u64,
}

impl Explain {
    pub(crate) fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let policy = self.source.load()?;
        let line = self.request.join(" ");
        let explanation = policy.explain(&self.request(&policy, &line)?);
        match explanation.client {
            Some((address, how)) => writeln!(out, "Client: {address} ({how})")?,
            None => writeln!(out, "Client: unknown, since the Unix socket is not a trusted proxy")?,
        }
        if let Some(shortcut) = &explanation.shortcut {
            writeln!(out, "The request is {shortcut}")?;
        }
        let (mut applying, mut others) = (Vec::new(), Vec::new());
        for (rule, outcome) in policy.rules().iter().zip(explanation.rules) {
            match outcome {
                Ok(claims) => applying.extend(claims.iter().map(|claim| describe(&policy, claim))),
                Err(reason) => others.push([rule.name().to_owned(), reason]),
            }
        }
        if !applying.is_empty() {
            writeln!(out, "\nRules that apply:")?;
            write_table(out, &applying)?;
        } else if explanation.shortcut.is_none() {
            writeln!(out, "No rule applies.")?;
        }
        if !others.is_empty() {
            writeln!(out, "\nRules that do not:")?;
            write_table(out, &others)?;
        }
        Ok(())
    }

    fn request<'a>(&'a self, policy: &Policy, line: &'a str) -> anyhow::Result<Request<'a>> {
        let (method, target) = line.trim().split_once(' ').unwrap_or(("GET", line.trim()));
        let target = origin_form(target.trim());
        ensure!(target.starts_with('/') || line.is_empty(), "write the request as a method and a path: POST /login");
        let mut request = Request::new(method, target).with_peer(self.peer).with_body(&self.body).with_cost(self.cost);
        if let Some(operation) = &self.operation {
            policy.check_operation(operation)?;
            request = request.with_operation(operation);
        }
        for header in &self.headers {
            let (name, value) = header.split_once(':').context("write a header as 'NAME: VALUE'")?;
            request = request.with_header(name.trim(), value.trim());
        }
        let has_type = self.headers.iter().any(|header| header.trim().to_ascii_lowercase().starts_with("content-type"));
        if !has_type && !self.body.is_empty() && !self.body.trim_start().starts_with(['{', '[']) {
            request = request.with_header("content-type", "application/x-www-form-urlencoded");
        }
        for attr in &self.attrs {
            let (name, value) = attr.split_once('=').context("write an attribute as NAME=VALUE")?;
            request = request.with_attr(name.trim(), value);
        }
        Ok(request)
    }
}

fn describe(policy: &Policy, claim: &Claim) -> [String; 3] {
    let (rule, quota) = (&policy.rules()[claim.rule], claim.quota);
    let parts = [
        Some(format!("{quota} {}", quota.algorithm())),
        (quota.algorithm() == Algorithm::Gcra).then(|| format!("burst {}", quota.burst())),
        (claim.cost != 1).then(|| format!("cost {}", claim.cost)),
        rule.is_shadow().then(|| "shadow".to_owned()),
    ];
    let limit = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    [rule.name().to_owned(), limit, policy.show_key(claim.rule, &claim.key)]
}
