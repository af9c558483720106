//! Each stated limit on a policy's size.

use catraca_policy::{Policy, PolicySpec, RuleSpec};

use crate::{RULE, errors};

fn numbered(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

#[test]
fn text_past_a_limit_is_refused_before_it_is_parsed() {
    for (text, error) in [
        ("#".repeat((4 << 20) + 1), "policy: a policy may be at most 4 MiB"),
        (format!("a = {}", "[".repeat(1 << 20)), "policy:1:13: a policy may nest at most 8 deep"),
        (format!("a = {}", "{a=".repeat(1 << 20)), "policy:1:29: a policy may nest at most 8 deep"),
        (format!("{}a = 1", "a.".repeat(1 << 20)), "policy:1:18: a policy may nest at most 8 deep"),
        ("[a]\n".repeat(200_001), "policy:200001:1: a policy may have at most 200000 tables and lists"),
    ] {
        assert!(matches!(&errors(&text)[..], [only] if only.starts_with(error)), "{error}: {:?}", errors(&text));
    }
}

#[test]
fn a_setting_past_a_limit_is_named() {
    let (long, list) = ("x".repeat(129), |count, item: &str| format!("[{}]", format!("'{item}',").repeat(count)));
    for (more, words) in [
        (format!("routes = ['{}']", "/a".repeat(33)), "at most 32 segments"),
        (format!("routes = ['/{}']", "a".repeat(512)), "at most 512 bytes"),
        (format!("when = {}", list(33, "ip")), "when may have at most 32 items"),
        (format!("when = ['attr:{long}']"), "at most 128 bytes"),
        (format!("when = ['body:{}a']", "a.".repeat(8)), "8 dotted steps"),
        (format!("except = {}", list(1001, "/a")), "except may have at most 1000 items"),
        (format!("operations = ['{long}']"), "at most 128 bytes"),
        (format!("plans.{long} = '1/s'"), "at most 128 bytes"),
        (format!("labels.a = '{}'", "x".repeat(1025)), "at most 1024 bytes"),
        (numbered(33, |n| format!("retry.except.'header:h{n}' = 'a'\n")), "except may have at most 32 items"),
        (format!("[[rule]]\nname = '{long}'"), "at most 128 bytes"),
        (format!("[fields.a]\nfrom = {}", list(33, "ip")), "from may have at most 32 items"),
        (format!("[exempt]\nroutes = {}", list(1001, "/a")), "routes may have at most 1000 items"),
        (format!("[response]\nbody = '{}'", "x".repeat((64 << 10) + 1)), "at most 65536 bytes"),
        (format!("[response.headers]\n{}", numbered(33, |n| format!("h{n} = 'a'\n"))), "at most 32 items"),
    ] {
        let errors = errors(&format!("{RULE}limit = '1/s'\n{more}"));
        assert!(matches!(&errors[..], [only] if only.contains(words)), "{words}: {errors:?}");
    }
}

#[test]
fn small_text_cannot_stand_for_a_huge_policy() {
    let rules = |more: &str| numbered(1001, |n| format!("[[rule]]\nname = 'r{n}'\nkey = []\n{more}\n"));
    let bound = format!("[operations]\nop = [{}]\n{}", "'/a',".repeat(250), rules("operations = ['op']"));
    assert!(errors(&bound)[0].contains("at most 250000 segments in all"));

    let plans = numbered(1000, |n| format!("plans.p{n} = '1/s'\n"));
    let followed = format!("{RULE}limit = '1/s'\n{plans}{}", rules("limit = '2x r'"));
    assert!(errors(&followed)[0].contains("at most 1000000 limits for plans"));
}

#[test]
fn the_limits_hold_for_a_policy_built_in_code() {
    let spec = PolicySpec { rules: vec![RuleSpec::default(); 25_001], ..PolicySpec::default() };
    assert_eq!(Policy::from_spec(spec).unwrap_err().to_string(), "rule: a policy may have at most 25000 rules");
}

#[test]
fn a_hopeless_file_gets_a_short_report() {
    let error = format!("{RULE}limit = '1/s'\nroutes = [{}]", "'é',".repeat(20_000)).parse::<Policy>().unwrap_err();
    assert_eq!(error.problems().len(), 50);
    assert!(error.problems().iter().all(|problem| problem.position.as_ref().unwrap().text.len() < 1000));
}

#[test]
fn the_search_for_mistakes_says_where_it_gave_up() {
    let routes = numbered(4000, |n| format!("'/{n}',"));
    let policy: Policy = format!(
        "{RULE}limit = '1/s'\nroutes = [{routes}]\n[[rule]]\nname = 's'\nkey = []\nlimit = '9/s'\nroutes = [{routes}]"
    )
    .parse()
    .unwrap();
    assert!(matches!(&policy.warnings()[..], [only] if only.message.contains("were not searched")));
}
