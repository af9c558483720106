//! Passwords, TLS, sockets, databases and runtimes.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use catraca_core::{Amendment, Mode};
use catraca_redis::{RedisStore, RedisStoreBuilder};
use catraca_store::Store;
use catraca_test_redis::{Server, free_port};
use futures_lite::future::block_on;
use tracing::subscriber::DefaultGuard;

use crate::support::*;

async fn limits(store: RedisStoreBuilder) {
    let store = store.prefix(format!("catraca:{}", fresh_prefix())).build().unwrap();
    assert!(allows(&store, charge("k", yearly(1))).await && !allows(&store, charge("k", yearly(1))).await);
}

async fn fault(store: RedisStoreBuilder) -> String {
    store.build().unwrap().ready().await.unwrap_err().to_string()
}

/// What this thread logs.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn capture() -> (Self, DefaultGuard) {
        let log = Self::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
        (log, tracing::subscriber::set_default(subscriber))
    }

    fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_password_comes_from_the_url_or_the_builder() {
    let server = Server::with("requirepass p@ss/w#rd");
    limits(patient(&format!("redis://:p%40ss%2Fw%23rd@127.0.0.1:{}", server.port()))).await;
    limits(patient(&server.url()).password("p@ss/w#rd")).await;
    assert!(fault(patient(&server.url())).await.contains("NOAUTH"));
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn the_acl_in_the_docs_is_enough() {
    let docs = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/redis.md")).unwrap();
    let rule = docs.lines().find_map(|line| line.strip_prefix("ACL SETUSER ")).unwrap();
    let server = Server::with(&format!("user default off\nuser {rule}"));
    let store = patient(&format!("redis://app:PASSWORD@127.0.0.1:{}/2", server.port())).build().unwrap();
    let charges = of_each_algorithm("2/year").map(|quota| charge("k", quota));
    for _ in 0..2 {
        assert!(decide(&store, &charges, Mode::AllOrNothing).await.unwrap().iter().all(|verdict| verdict.charged));
    }
    for span in [1 << 45, 1 << 46] {
        store.amend(&charges[2], Amendment::Pause(span)).await.unwrap();
    }
    assert_eq!(store.clear().await, Ok(3));

    let stranger = patient(&format!("redis://app:PASSWORD@127.0.0.1:{}", server.port())).prefix("other");
    assert!(fault(stranger).await.contains("NOPERM"), "a store that may not touch its keys is not ready");
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_wrong_password_or_address_is_logged_once_unasked_and_no_password_shows() {
    // With only one subscriber about, whichever thread first reaches a log line can switch it off for all.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let (wrong, no_auth) = (Server::with("requirepass right"), Server::with("rename-command AUTH \"\""));
    for (port, level) in [(wrong.port(), "ERROR"), (no_auth.port(), "ERROR"), (free_port(), "WARN")] {
        let (log, _guard) = Log::capture();
        let builder = patient(&format!("redis://app:hunter2@127.0.0.1:{port}"));
        let store = builder.clone().build().unwrap();
        within(30, "it is logged", async || log.text().contains(level)).await;
        // Time for another attempt.
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(log.text().lines().count(), 1, "{}", log.text());
        let error = check(&store, charge("k", yearly(1))).await.unwrap_err();
        let all = format!("{} {error} {error:?} {store:?} {builder:?}", log.text());
        assert!(!all.contains("hunter2"), "{all}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn tls_checks_the_server_and_can_present_a_certificate() {
    let make = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, stranger, directory) = (make(), make(), tempfile::tempdir().unwrap());
    let (certificate, key, path) = (own.cert.pem(), own.signing_key.serialize_pem(), directory.path().display());
    std::fs::write(directory.path().join("certificate"), &certificate).unwrap();
    std::fs::write(directory.path().join("key"), &key).unwrap();
    let server = Server::with(&format!(
        "port 0\ntls-port {{port}}\ntls-cert-file {path}/certificate\ntls-key-file {path}/key\n\
         tls-ca-cert-file {path}/certificate\ntls-auth-clients no"
    ));
    let to = |host: &str| patient(&format!("rediss://{host}:{}", server.port()));

    limits(to("127.0.0.1").root_certificates(&*certificate)).await;
    limits(to("127.0.0.1").root_certificates(format!("\u{feff}{}", certificate.replace('\n', "\r\n")))).await;
    assert!(fault(to("127.0.0.1").root_certificates(stranger.cert.pem())).await.contains("certificate"));
    assert!(fault(to("localhost").root_certificates(&*certificate)).await.contains("certificate"));

    server.query::<()>(&["CONFIG", "SET", "tls-auth-clients", "yes"]);
    fault(to("127.0.0.1").root_certificates(&*certificate)).await;
    limits(to("127.0.0.1").root_certificates(&*certificate).client_certificate(&*certificate, key)).await;
}

#[test]
fn settings_that_cannot_work_are_refused_when_built() {
    let url = format!("://127.0.0.1:{}", free_port());
    let (plain, tls) = (RedisStore::builder(format!("redis{url}")), RedisStore::builder(format!("rediss{url}")));
    for (builder, cause) in [
        (plain.clone().deadline(Duration::ZERO), "deadline is out of range"),
        (plain.clone().deadline(Duration::MAX), "deadline is out of range"),
        (plain.root_certificates("x"), "not rediss://"),
        (tls.root_certificates("ca.pem"), "not PEM"),
    ] {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_unix_socket_and_a_database_are_chosen_by_url() {
    let server = Server::start();
    limits(patient(&format!("redis+unix://{}?db=3", server.socket().display()))).await;
    limits(patient(&format!("{}/3", server.url()))).await;
    assert_eq!(server.statistic("db3:keys="), 2);
    fault(patient(&format!("{}/99", server.url()))).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
async fn a_replica_or_several_lone_servers_are_not_ready() {
    let primary = Server::start();
    let replica = Server::with(&format!("replicaof 127.0.0.1 {}", primary.port()));
    within(30, "it says why", async || fault(patient(&replica.url())).await.contains("it is a replica")).await;
    let url = format!("redis+cluster://127.0.0.1:{0},127.0.0.1:{0}", primary.port());
    assert!(fault(patient(&url)).await.contains("not part of a cluster"));
}

#[test]
#[ignore = "needs redis-server; run with `cargo test -- --ignored`"]
fn a_store_works_with_no_runtime_and_outlives_runtimes() {
    let server = Server::start();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (idle, charge) = (runtime(), charge("k", yearly(10)));
    let store = idle.block_on(async { patient(&server.url()).build().unwrap() });
    assert_eq!(block_on(check(&store, charge)).unwrap().remaining, 9);
    assert_eq!(runtime().block_on(check(&store, charge)).unwrap().remaining, 8);
    drop(idle);
    assert_eq!(runtime().block_on(check(&store, charge)).unwrap().remaining, 7);
    assert_eq!(block_on(patient(&server.url()).build().unwrap().clear()), Ok(1));

    drop(store);
    catraca_test_redis::wait_until("its connections close", || server.statistic("connected_clients:") == 1);
}
