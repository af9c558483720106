use std::net::IpAddr;

use catraca_policy::{Claims, Policy, Request, Scope};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() }
}

fn pieces(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(select(pieces), 0..most)
}

fn matches(route: &[&str], path: &[&str]) -> bool {
    match (route, path) {
        (["{*rest}"], _) | ([], []) => true,
        ([own, route @ ..], [sent, path @ ..]) => {
            (own.starts_with('{') || own.eq_ignore_ascii_case(&sent.replace("%61", "a"))) && matches(route, path)
        }
        _ => false,
    }
}

#[test]
fn a_huge_or_deep_request_is_limited_like_any_other() {
    const HUGE: usize = 200_000;
    let policy = Policy::preset("chatwoot").unwrap().with_trusted_proxies(["10.0.0.0/8"]).unwrap();
    let (deep, climbing) = ("/a".repeat(HUGE), "/%2e.".repeat(HUGE));
    let target = format!("{deep}{climbing}/auth/password?{}", "x=1&".repeat(HUGE));
    let hops = format!("192.0.2.1{}", ", 10.0.0.2".repeat(HUGE));
    let body = format!(r#"{{"a": {}{}, "email": "{}"}}"#, "[".repeat(HUGE), "]".repeat(HUGE), "e".repeat(HUGE));
    let request = Request::new("POST", &target).with_peer(IpAddr::from([10, 0, 0, 1])).with_body(&body);
    let mut claims = Claims::new();
    policy.plan(&request.with_header("x-forwarded-for", &hops), Scope::default(), &mut claims).unwrap();
    let keys: Vec<_> = claims.iter().map(|claim| format!("{:.13}", policy.show_key(claim.rule, &claim.key))).collect();
    assert_eq!(keys, ["ip=192.0.2.1", "ip=192.0.2.1", "email=sha256:"]);
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn the_trie_agrees_with_trying_each_route(
        routes in prop::collection::vec((pieces(&["a", "b", "c", "d", "e", "f", "g", "{}", "{}"], 4), any::<bool>()), 1..40),
        paths in prop::collection::vec(pieces(&["a", "A", "%61", "b", "g", "z", ""], 5), 20),
    ) {
        let routes: Vec<Vec<&str>> = routes.into_iter().map(|(route, rest)| route.into_iter().chain(rest.then_some("{*rest}")).collect()).collect();
        let rule = |(index, route): (usize, &Vec<&str>)| {
            let route: Vec<_> = route.iter().enumerate().map(|(at, segment)| segment.replace("{}", &format!("{{p{at}}}"))).collect();
            format!("[[rule]]\nname = '{index}'\nalgorithm = 'gcra'\nkey = []\nlimit = '1/s'\nroutes = ['/{}']\n", route.join("/"))
        };
        let policy: Policy = routes.iter().enumerate().map(rule).collect::<String>().parse().unwrap();
        for mut path in paths {
            let mut claims = Claims::new();
            policy.plan(&Request::new("GET", &format!("/{}", path.join("/"))), Scope::default(), &mut claims).unwrap();
            path.retain(|segment| !segment.is_empty());
            let expected: Vec<_> = (0..routes.len()).filter(|&index| matches(&routes[index], &path)).collect();
            prop_assert_eq!(claims.iter().map(|claim| claim.rule).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_damaged_policy_gives_an_error_or_a_policy(
        name in select(&Policy::PRESETS[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), select(&["é", "'", "\"", "{", "x", "0", "\n", "[", ".", "${", ""][..])), 1..4),
    ) {
        let mut text = toml::to_string(&Policy::preset(name).unwrap()).unwrap();
        for (at, edit) in edits {
            let (at, letter) = text.char_indices().nth(at.index(text.chars().count())).unwrap();
            text.replace_range(at..at + letter.len_utf8(), edit);
        }
        match text.parse::<Policy>() {
            Ok(policy) => prop_assert!(policy.limits_page().starts_with("# ") && policy.warnings().len() <= 50),
            Err(error) => {
                for at in error.problems().iter().filter_map(|problem| problem.position.as_ref()) {
                    prop_assert!(at.text.get(at.span.clone()).is_some());
                }
            }
        }
    }
}
