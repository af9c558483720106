use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{free_port, wait_until};

/// One `redis-server`, which saves nothing to disk.
#[derive(Debug)]
pub struct Server {
    process: Child,
    port: u16,
    is_sentinel: bool,
    directory: TempDir,
}

impl Server {
    /// A server with default settings.
    pub fn start() -> Self {
        Self::with("")
    }

    /// A server with more lines of configuration, in which `{port}` is its port and `{spare}` another free one.
    pub fn with(config: &str) -> Self {
        Self::launch(config, false)
    }

    pub(crate) fn launch(config: &str, is_sentinel: bool) -> Self {
        // Somebody else can take a free port before the server binds it.
        let mut log = String::new();
        for _ in 0..5 {
            let (directory, port) = (TempDir::new().expect("a temporary directory"), free_port());
            let path = directory.path().display();
            let data = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
            let config = format!(
                "bind 127.0.0.1\nport {port}\ndir {path}\nlogfile log\nunixsocket {path}/socket\n{data}\n{config}\n"
            )
            .replace("{port}", &port.to_string())
            .replace("{spare}", &free_port().to_string());
            std::fs::write(directory.path().join("config"), config).expect("a writable directory");
            let mut server = Self { process: spawn(directory.path(), is_sentinel), port, is_sentinel, directory };
            if server.comes_up() {
                return server;
            }
            log = server.log();
        }
        panic!("redis-server does not start:\n{log}");
    }

    /// Its Unix socket opens after its ports, and cannot be anybody else's.
    fn comes_up(&mut self) -> bool {
        let mut has_exited = false;
        wait_until("redis-server listens", || {
            has_exited = self.process.try_wait().expect("our own child").is_some();
            has_exited || self.try_query::<()>(&["PING"]).err().is_none_or(|error| error.code().is_some())
        });
        !has_exited
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    /// Runs one command.
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// Runs one command that may fail.
    pub fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut self.connection()?)
    }

    fn connection(&self) -> RedisResult<Connection> {
        let connection = redis::Client::open(format!("redis+unix://{}", self.socket().display()))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(connection)
    }

    /// The number after `prefix` on a line of `INFO everything`, such as `used_memory:`, or 0.
    pub fn statistic(&self, prefix: &str) -> u64 {
        let info: String = self.query(&["INFO", "everything"]);
        let rest = info.lines().find_map(|line| line.strip_prefix(prefix)).unwrap_or_default();
        rest.split(|character: char| !character.is_ascii_digit())
            .next()
            .and_then(|digits| digits.parse().ok())
            .unwrap_or(0)
    }

    /// How many times it was asked to run a script by its digest.
    pub fn script_calls(&self) -> u64 {
        self.statistic("cmdstat_evalsha:calls=")
    }

    /// Stops the process. Its sockets stay open and answer nothing.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let status = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.process.id())).status();
        assert!(status.expect("a shell").success(), "the server cannot be signalled");
    }

    /// Kills the process.
    pub fn kill(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }

    /// Kills the process if it runs, and starts it again on the same port with no data.
    pub fn restart(&mut self) {
        wait_until("redis-server restarts", || {
            self.kill();
            self.process = spawn(self.directory.path(), self.is_sentinel);
            self.comes_up()
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(directory: &Path, is_sentinel: bool) -> Child {
    let program = std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let mut command = Command::new(&program);
    command.arg(directory.join("config")).args(is_sentinel.then_some("--sentinel"));
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    child.unwrap_or_else(|error| panic!("{program} cannot be run; install it, or set REDIS_SERVER: {error}"))
}
