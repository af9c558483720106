//! A rule matches exactly the paths that a naive reading of its route does, and an exemption is never wider.
//!
//! The first line is a request, and each further line a route.
#![no_main]

use catraca_policy::{Claims, Policy, PolicySpec, Request, RuleSpec, Scope};
use percent_encoding::percent_decode_str;

type Segments = Vec<Vec<u8>>;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Some((line, routes)) = text.split_once('\n') else { return };
    let Some((method, target)) = line.split_once(' ') else { return };
    let (routes, path): (Vec<&str>, _) = (routes.lines().collect(), target.split('?').next().unwrap());
    let rule = |(index, route): (usize, &&str)| RuleSpec {
        routes: vec![route.to_string()],
        ..RuleSpec::new(&index.to_string(), &[], "1/s")
    };
    let rules = routes.iter().enumerate().map(rule).collect();
    let format_suffix = text.len().is_multiple_of(2);
    let spec = PolicySpec { algorithm: Some("gcra".into()), format_suffix, rules, ..PolicySpec::default() };
    let Ok(policy) = Policy::from_spec(spec) else { return };

    let readings = readings(path, format_suffix);
    let takes = |&index: &usize| readings.iter().any(|segments| matches(routes[index], method, segments));
    let expected: Vec<usize> = (0..routes.len()).filter(takes).collect();
    assert_eq!(claimed(&policy, method, target), expected);

    let exempting = policy.edit(|spec| {
        spec.exempt.routes = vec![routes[0].to_owned()];
        spec.rules = vec![RuleSpec::new("all", &[], "1/s")];
    });
    if claimed(&exempting.unwrap(), method, target).is_empty() {
        assert!(readings[..3].iter().all(|segments| matches(routes[0], method, segments)));
    }
});

fn claimed(policy: &Policy, method: &str, target: &str) -> Vec<usize> {
    let mut claims = Claims::new();
    policy.plan(&Request::new(method, target), Scope::default(), &mut claims).unwrap();
    claims.iter().map(|claim| claim.rule).collect()
}

fn split(path: &str) -> Segments {
    path.split('/').map(|segment| percent_decode_str(segment).collect()).collect()
}

fn without_empty(segments: Segments) -> Segments {
    segments.into_iter().filter(|segment| !segment.is_empty()).collect()
}

fn resolve(segments: Segments) -> Segments {
    segments.into_iter().fold(Vec::new(), |mut kept, segment| {
        match &segment[..] {
            b"." => {}
            b".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
        kept
    })
}

/// The path as it stands, resolved in both ways, and then each of those without its suffix.
fn readings(path: &str, format_suffix: bool) -> Vec<Segments> {
    let whole = [split(path), resolve(split(path)), resolve(without_empty(split(path)))].map(without_empty);
    let bare = whole.iter().filter(|_| format_suffix).filter_map(|segments| {
        let (last, others) = segments.split_last()?;
        let dot = last.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0)?;
        Some([others, &[last[..dot].to_vec()]].concat())
    });
    whole.iter().cloned().chain(bare).collect()
}

fn matches(route: &str, method: &str, segments: &[Vec<u8>]) -> bool {
    let mut words = route.split_whitespace().rev();
    let (pattern, own_method) = (words.next().unwrap(), words.next().map(str::to_ascii_uppercase));
    let method = method.to_ascii_uppercase();
    if own_method.is_some_and(|own| own != method && (&*own, &*method) != ("GET", "HEAD")) {
        return false;
    }
    let mut sent = segments.iter();
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        if part.starts_with("{*") {
            return true;
        }
        if !sent.next().is_some_and(|segment| part.starts_with('{') || split(part)[0].eq_ignore_ascii_case(segment)) {
            return false;
        }
    }
    sent.next().is_none()
}
