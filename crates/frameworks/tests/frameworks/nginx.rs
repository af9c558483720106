//! The recipe for nginx, read from the manual and run on a real one.

use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

use crate::client::post;
use crate::servers::{Framework, PATH, Server};

struct Nginx(Child);

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn recipe(language: &str) -> &'static str {
    let section = include_str!("../../../../docs/recipes.md").split_once("## Run behind nginx").unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[tokio::test]
#[ignore = "needs nginx: cargo test -p catraca-frameworks -- --ignored"]
async fn clients_behind_nginx_are_told_apart_and_cannot_forge_an_address() {
    let server = Server::start(Framework::Axum, recipe("toml")).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr().unwrap();
    let directory = tempfile::TempDir::new().unwrap();
    let location = recipe("nginx").replace("127.0.0.1:3000", &server.address.to_string());
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
    let config = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}\n\
         http {{ access_log off; {} server {{ listen {proxy}; {location} }} }}",
        paths.concat()
    );
    std::fs::write(directory.path().join("nginx.conf"), config).unwrap();
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
    let mut nginx = Nginx(command.spawn().expect("nginx is installed"));
    while TcpStream::connect(proxy).await.is_err() {
        assert!(nginx.0.try_wait().unwrap().is_none(), "nginx does not start");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    // Each client has a loopback address of its own, and claims another with every request.
    for client in [2, 3] {
        for attempt in 0..=60 {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(SocketAddr::from(([127, 0, 0, client], 0))).unwrap();
            let (socket, forged) = (socket.connect(proxy).await.unwrap(), format!("192.0.2.{attempt}"));
            let response = post(socket, PATH, &[("x-forwarded-for", &forged)], "".into()).await;
            let expected = if attempt < 60 { (200, false) } else { (429, true) };
            assert_eq!((response.status().as_u16(), response.headers().contains_key("retry-after")), expected);
        }
    }
}
