//! Why each rule does or does not apply to one request.

use std::net::IpAddr;

use crate::matching::Matches;
use crate::plan::{Claim, Claims, Halt, Planner, Scope, Skip};
use crate::policy::Policy;
use crate::request::RequestView;
use crate::rule::Rule;
use crate::ruling::{Refusal, Ruling};
use crate::selection::{Selection, Standing};

/// How a policy sees one request.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The client's address, and how it was found.
    pub client: Option<(IpAddr, &'static str)>,
    /// Why no limit is consulted, if none is: the request is exempt, or is turned away.
    pub shortcut: Option<String>,
    /// For each rule in file order, what it claims or why it does not. Empty if the request is exempt or blocked.
    pub rules: Vec<Result<Vec<Claim>, String>>,
}

impl Policy {
    /// Goes through a request as a gate does, and keeps the reasons.
    pub fn explain(&self, request: &impl RequestView) -> Explanation {
        let policy = &*self.0;
        let found = policy.clients.find(request);
        let client = found.map(|client| (client.address.ip(), policy.clients.describe(client, request)));
        let mut matches = Matches::default();
        let selection = Selection::new(policy, request, &mut matches);
        let shortcut = match selection.standing {
            Standing::Limited => None,
            Standing::SwitchedOff => Some("allowed: the policy is switched off"),
            Standing::ExemptAddress => Some("allowed: the address is exempt"),
            Standing::ExemptRoute => Some("allowed: the route is exempt"),
            Standing::Blocked => Some("turned away with 403: the address is blocked"),
        };
        if let Some(shortcut) = shortcut {
            return Explanation { client, shortcut: Some(shortcut.to_owned()), rules: Vec::new() };
        }

        let mut rules: Vec<_> = policy.rules.iter().map(|rule| Err(mismatch(rule))).collect();
        let mut planner = Planner::new(&selection, request, Scope::default());
        for of_rule in selection.hits.chunk_by(|a, b| a.rule() == b.rule()) {
            let mut claims = Claims::new();
            let reasons: Vec<_> =
                of_rule.iter().filter_map(|&hit| self.reason(planner.claim(hit, &mut claims))).collect();
            rules[of_rule[0].rule()] = match reasons.into_iter().next() {
                Some(reason) if claims.is_empty() => Err(reason),
                _ => Ok(claims.into_vec()),
            };
        }
        let halt = selection.claim(request, Scope::default(), &mut Claims::new()).err();
        Explanation { client, shortcut: halt.and_then(|halt| self.reason(Err(halt))), rules }
    }

    fn reason(&self, result: Result<Option<Skip>, Halt>) -> Option<String> {
        Some(match result.transpose()? {
            Ok(Skip::Disabled) => "it is switched off".to_owned(),
            Ok(Skip::Excepted) => "the route is one of its exceptions".to_owned(),
            Ok(Skip::LeftTo(other)) => format!("it leaves this route to {}", self.rules()[other].name),
            Ok(Skip::Unmet(condition)) => {
                let has = if condition.wants_value { "no" } else { "a" };
                format!("{} has {has} value", self.0.fields[condition.field].name)
            }
            Err(Halt::NeedsBody) => "it needs the body, which has not been read".to_owned(),
            Err(Halt::Rejected(rejection)) => {
                let refusal = Refusal::Rejected(rejection);
                format!("turned away with {}: {}", self.0.status(refusal), self.0.detail(&Ruling::default(), refusal))
            }
        })
    }
}

fn mismatch(rule: &Rule) -> String {
    let routes = rule.routes.iter().map(ToString::to_string);
    let operations = rule.operations.iter().map(|operation| format!("operation {operation}"));
    format!("only for {}", routes.chain(operations).collect::<Vec<_>>().join(", "))
}
