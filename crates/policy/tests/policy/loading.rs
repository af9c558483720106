use catraca_policy::{Claims, Policy, PolicySpec, Request, RuleSpec, Scope};

/// Each claim's rule, quota and key.
fn claims(policy: &Policy, method: &str, target: &str) -> Vec<String> {
    let request = Request::new(method, target).with_peer(std::net::IpAddr::from([10, 0, 0, 1]));
    let mut claims = Claims::new();
    policy.plan(&request.with_header("x-forwarded-for", "192.0.2.1"), Scope::default(), &mut claims).unwrap();
    let name = |rule: usize| policy.rules()[rule].name();
    let show = |claim: &catraca_policy::Claim| {
        format!(
            "{} {} {} {}",
            name(claim.rule),
            claim.quota,
            claim.quota.algorithm(),
            policy.show_key(claim.rule, &claim.key)
        )
    };
    claims.iter().map(show).collect()
}

#[test]
fn a_policy_as_people_save_it_means_the_same() {
    let typed = "\u{feff}algorithm = ' Sliding-Log '\r\n\r\n[[rule]]\r\nname = 'r'\r\nroutes = [' post  /Login/ ']\r\n\
                 key = [' IP ']\r\nwhen = ['Header: X-Forwarded-For']\r\nlimit = '100 / Minute'\r\n";
    assert_eq!(claims(&typed.parse().unwrap(), "POST", "/login"), ["r 100/min sliding-log ip=10.0.0.1"]);
}

#[test]
fn a_body_of_several_lines_does_not_depend_on_the_line_endings() {
    let policy: Policy = "extends = 'chatwoot'\r\nresponse.body = '''\r\nNot now\r\n'''\r\n".parse().unwrap();
    assert_eq!(policy.spec().response.body.as_deref(), Some("Not now\n"));
}

#[test]
fn an_integer_is_read_as_lenient_frameworks_read_it() {
    let policy = Policy::preset("chatwoot").unwrap();
    let key = |id| claims(&policy, "POST", &format!("/api/v1/accounts/{id}/upload")).remove(1);
    for id in ["10", "010", "+10", "%2010", "1_0", "10_", "10-acme", "10__1"] {
        assert_eq!(key(id), r#"upload 60/h fixed-window account="10""#, "{id}");
    }
    assert_eq!(key("_10"), "upload 60/h fixed-window ip=10.0.0.1");
}

#[test]
fn a_policy_can_be_built_in_code() {
    let rule = RuleSpec { routes: vec!["POST /login".into()], ..RuleSpec::new("login", &["ip"], "5/min") };
    let spec = PolicySpec { algorithm: Some("gcra".into()), rules: vec![rule], ..PolicySpec::default() };
    let policy =
        Policy::from_spec(spec).unwrap().with_prefix("/api").unwrap().with_trusted_proxies(["10.0.0.0/8"]).unwrap();
    assert_eq!(claims(&policy, "POST", "/api/login"), ["login 5/min gcra ip=192.0.2.1"]);
    assert!(claims(&policy, "POST", "/login").is_empty());
    let error = policy.edit(|spec| spec.rules[0].limit = Some("5".into())).unwrap_err();
    assert!(error.to_string().starts_with(r#"rule "login": "5" is not COUNT/PERIOD"#));
}

#[test]
fn presets_save_and_load_through_serde() {
    for name in Policy::PRESETS {
        let policy = Policy::preset(name).unwrap();
        assert!(policy.spec().rules.iter().all(|rule| rule.origin.is_some()), "{name}");
        let from_json: Policy = serde_json::from_str(&serde_json::to_string(&policy).unwrap()).unwrap();
        let from_toml: Policy = toml::to_string(&policy).unwrap().parse().unwrap();
        assert_eq!([from_json.spec(), from_toml.spec()], [policy.spec(); 2]);
    }
}

#[test]
fn an_extension_changes_only_what_it_names() {
    let json = r#"{"extends": "chatwoot", "format_suffix": false, "rule": [{"name": "signup", "limit": "9/h"}, {"name": "global", "enabled": false}]}"#;
    let policy: Policy = serde_json::from_str(json).unwrap();
    assert_eq!(claims(&policy, "POST", "/api/v1/accounts"), ["signup 9/h fixed-window ip=10.0.0.1"]);
    assert!(claims(&policy, "POST", "/api/v1/accounts.json").is_empty());
    assert_eq!(policy.rules().len(), 24);
}

#[test]
fn an_edit_can_extend_a_preset() {
    let policy: Policy = format!("{}limit = '1/s'", crate::RULE).parse().unwrap();
    assert_eq!(policy.edit(|spec| spec.extends = Some("chatwoot".into())).unwrap().rules().len(), 25);
}

#[test]
fn an_edit_keeps_the_environment_that_was_read() {
    let policy = Policy::preset("chatwoot").unwrap().with_env(|name| (name == "RACK_ATTACK_LIMIT").then(|| "7".into()));
    assert_eq!(
        claims(&policy.unwrap().with_prefix("/a").unwrap(), "GET", "/a/b"),
        ["global 7/min fixed-window ip=10.0.0.1"]
    );
}

#[test]
fn a_bound_operation_matches_by_its_routes() {
    let policy: Policy = "extends = 'notti'\n[operations]\nlogin = ['POST /session']".parse().unwrap();
    assert_eq!(claims(&policy, "POST", "/session"), ["login 10/min fixed-window ip=10.0.0.1"]);
    let unbound: Vec<_> = policy.unbound_operations().collect();
    assert!(
        unbound.contains(&"reauthenticate") && !unbound.contains(&"login") && !unbound.contains(&"android-delivery")
    );
}

#[test]
fn a_rule_can_count_only_some_statuses() {
    let policy: Policy =
        "[[rule]]\nname = 'r'\nalgorithm = 'gcra'\nkey = []\nlimit = '1/s'\ncount_statuses = [401, '5XX']"
            .parse()
            .unwrap();
    assert_eq!(
        [200, 401, 402, 500, 599].map(|status| policy.rules()[0].counts_status(status)),
        [false, true, false, true, true]
    );
}
