//! Changing the policy while serving.

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use catraca::policy::LimitSpec;
use catraca::{Policy, Subject};
use catraca_test_redis::wait_until;

use crate::layer::{echo, visit};
use crate::stores::{Site, exhaust, on_every_store};
use crate::support::{Rig, log_of, policy, request};

on_every_store!(usage_carries_over_while_name_algorithm_and_period_stay, limits_set_at_run_time_survive);

fn rule(name: &str, limit: &str) -> String {
    format!("[[rule]]\nname = '{name}'\nkey = ['ip']\nlimit = '{limit}'\n")
}

async fn usage_carries_over_while_name_algorithm_and_period_stay(site: Site) {
    let gate = site.gate(&rule("r", "5/min"));
    assert_eq!(exhaust(&gate, &request("GET /")).await.0, 5);
    for (toml, passing) in [
        (rule("new", "99/min") + &rule("r", "8/min"), 3),
        (rule("r", "2/min"), 0),
        (rule("r", "2/h"), 2),
        (rule("r", "4/h") + "algorithm = 'gcra'", 4),
        (rule("renamed", "6/min"), 6),
    ] {
        gate.clone().reload(policy(&toml)).unwrap();
        assert_eq!(exhaust(&gate, &request("GET /")).await.0, passing, "{toml}");
    }
}

async fn limits_set_at_run_time_survive(site: Site) {
    let gate = site.gate(&rule("r", "1/min"));
    gate.set_limit("r", Subject::Account("acme"), "7/min").unwrap();
    gate.reload(policy(&rule("other", "1/min"))).unwrap();
    gate.reload(policy(&(rule("first", "99/min") + &rule("r", "2/min")))).unwrap();
    assert_eq!(exhaust(&gate, &request("GET /").with_attr("account", "acme")).await.0, 7);
}

#[test]
fn a_policy_that_voids_a_limit_set_at_run_time_is_turned_down() {
    let rig = Rig::of(&(rule("r", "1/min") + "algorithm = 'gcra'"));
    let limit = LimitSpec::WithBurst { limit: "5/min".into(), burst: Some(9) };
    rig.gate.set_limit("r", Subject::Account("acme"), limit).unwrap();
    let error = rig.gate.reload(policy(&rule("r", "1/min"))).unwrap_err().to_string();
    assert!(error.starts_with(r#"rule "r": for a limit set at run time"#), "{error}");
    assert_eq!(rig.exhaust(request("GET /").with_attr("account", "acme")).0, 9);
}

#[tokio::test]
async fn tags_survive_and_an_operation_that_no_route_has_is_turned_down() {
    let toml = |limit, operation| rule("r", limit) + &format!("operations = ['{operation}']");
    let gate = Rig::of(&toml("1/min", "login")).gate;
    let app = echo().layer(gate.operation("login").unwrap()).layer(gate.layer().unwrap());
    let log = log_of(|| {
        gate.reload(policy(&toml("2/min", "login"))).unwrap();
        assert!(gate.reload(policy(&toml("9/min", "logn"))).unwrap_err().to_string().contains("nothing: logn."));
    });
    assert!(log.contains("a new policy is in force") && log.contains("nothing: logn."), "{log}");
    assert_eq!(visit(&app, &["/a"; 3]).await, "200 200 429");
}

#[test]
fn a_policy_that_needs_routes_for_a_tagged_operation_is_turned_down() {
    let login = rule("login", "1/min") + "operations = ['login']\n";
    let gate = Rig::of(&login).gate;
    let _tag = gate.operation("login").unwrap();
    let with_rest = login + &rule("rest", "9/min") + "except_routes_of = ['login']\n";
    assert!(gate.reload(policy(&with_rest)).unwrap_err().to_string().contains("a tag is not enough"));
    gate.reload(policy(&format!("{with_rest}[operations]\nlogin = ['/login']"))).unwrap();
}

#[test]
fn a_gate_for_jobs_needs_no_routes() {
    let gate = Rig::of(&rule("r", "1/min")).gate;
    gate.reload(policy(&(rule("r", "1/min") + "operations = ['job']"))).unwrap();
}

#[tokio::test]
async fn a_reload_between_two_layers_charges_no_rule_twice() {
    let gate = Rig::of(&rule("r", "2/min")).gate;
    let reloader = gate.clone();
    let reload = from_fn(move |request: Request, next: Next| {
        reloader.reload(policy(&(rule("first", "99/min") + &rule("r", "2/min")))).unwrap();
        next.run(request)
    });
    let app: Router = echo().layer(gate.layer().unwrap()).layer(reload).layer(gate.edge_layer());
    assert_eq!(visit(&app, &["/a"; 3]).await, "200 200 429");
}

#[test]
fn no_request_is_lost_or_counted_twice_during_reloads() {
    let policies =
        [rule("r", "3000/min"), rule("first", "9999/min") + &rule("r", "3000/min")].map(|toml| policy(&toml));
    let rig = Rig::new(policies[0].clone());
    let passed: usize = std::thread::scope(|scope| {
        let clients = [(); 3].map(|()| scope.spawn(|| (0..2000).filter(|_| rig.allows(request("GET /"))).count()));
        for policy in policies.iter().cycle().take_while(|_| clients.iter().any(|client| !client.is_finished())) {
            rig.gate.reload(policy.clone()).unwrap();
        }
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(passed, 3000);
}

#[test]
fn a_watched_file_is_reloaded_with_the_changes_made_in_code() {
    let directory = tempfile::TempDir::new().unwrap();
    let path = directory.path().join("limits.toml");
    let write = |limit| std::fs::write(&path, rule("r", limit) + "algorithm = 'gcra'\n").unwrap();
    let adjust = |policy: Policy| policy.with_trusted_proxies(["10.0.0.1"]);
    write("1/min");
    let gate = Rig::new(adjust(Policy::from_file(&path).unwrap()).unwrap()).gate;
    assert!(gate.watch_file(&path).unwrap_err().to_string().contains("watch_file_with"));

    let watch = gate.watch_file_with(&path, adjust).unwrap();
    write("many");
    wait_until("the file is turned down", || watch.error().is_some());
    write("2/min");
    wait_until("the file is accepted", || watch.error().is_none());
    assert_eq!(gate.policy().rules()[0].quota().count(), 2);
    assert_eq!(gate.policy().spec().client_ip.trusted_proxies, ["10.0.0.1"]);
}
