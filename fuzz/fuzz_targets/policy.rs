//! Any text gives errors that point into it, or a policy that saves, loads and answers consistently.
#![no_main]

use std::net::IpAddr;

use catraca_core::{NEVER, Outcome, Verdict};
use catraca_policy::{Claim, Claims, Policy, Problem, Request, Scope};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let policy = match text.parse::<Policy>() {
        Ok(policy) => policy,
        Err(error) => {
            assert!(!error.problems().is_empty());
            return error.problems().iter().for_each(|problem| check_problem(problem, text));
        }
    };
    policy.warnings().iter().for_each(|warning| check_problem(warning, text));

    let on_windows = format!("\u{feff}{}", text.replace("\r\n", "\n").replace('\n', "\r\n"));
    let copies: [Policy; 3] = [
        on_windows.parse().unwrap(),
        toml::to_string(&policy).unwrap().parse().unwrap(),
        serde_json::from_str(&serde_json::to_string(&policy).unwrap()).unwrap(),
    ];
    for copy in &copies {
        assert_eq!(copy.spec(), policy.spec());
    }
    assert_eq!(copies[0].limits_page(), policy.limits_page());

    for rule in &policy.spec().rules {
        let route = rule.routes.first().map_or("/", |route| route.trim());
        let (method, path) = route.split_once(' ').unwrap_or(("GET", route));
        let request = Request::new(method, path).with_peer(IpAddr::from([192, 0, 2, 1])).with_attr("plan", "pro");
        check_request(&policy, &request.with_operation(rule.operations.first().map_or("", |name| name)));
    }
});

fn check_problem(problem: &Problem, text: &str) {
    assert!(!problem.message.contains(char::is_control), "{:?}", problem.message);
    if let Some(at) = &problem.position {
        assert!(text.split('\n').nth(at.line - 1).unwrap().contains(&at.text));
        assert!(at.text.get(at.span.clone()).is_some());
    }
}

fn check_request(policy: &Policy, request: &Request<'_>) {
    let mut claims = Claims::new();
    let explanation = policy.explain(request);
    if policy.plan(request, Scope::default(), &mut claims).is_err() {
        return assert!(explanation.shortcut.is_some());
    }
    let parts = |claim: &Claim| (claim.rule, claim.key.clone(), claim.quota, claim.cost);
    assert!(explanation.rules.iter().flatten().flatten().map(parts).eq(claims.iter().map(parts)));

    for claim in &claims {
        check_refusal(policy, claim, Outcome::Limited, 1);
        check_refusal(policy, claim, Outcome::Never, NEVER);
    }
}

/// Whatever a template is filled with, headers can be sent and JSON stays JSON.
fn check_refusal(policy: &Policy, claim: &Claim, outcome: Outcome, wait: u64) {
    let ruling = policy.ruling(std::slice::from_ref(claim), &[Verdict { outcome, wait, ..Verdict::default() }]);
    let body = policy.body(&ruling);
    assert_eq!(body.is_none(), policy.rules()[claim.rule].is_shadow());
    policy.headers(&ruling, |name, value| {
        let value = value.to_string();
        assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{value:?}");
        if policy.header_names()[name] == "content-type" && value == "application/json" {
            serde_json::from_str::<serde::de::IgnoredAny>(body.as_ref().unwrap()).unwrap();
        }
    });
}
