//! One connection to one server. The `redis` crate speaks the protocol; it never reconnects, resends or times out.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::{fmt, io, time::Duration};

use catraca_store::{Clock, Unavailable};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::{TlsConnector, rustls::pki_types::ServerName};

use crate::address::{Address, Credentials, Host};
use crate::script;

/// What every connection of a store shares.
pub(crate) struct Settings {
    pub(crate) address: Address,
    pub(crate) tls: Option<TlsConnector>,
    pub(crate) deadline: Duration,
    pub(crate) clock: Clock,
}

impl Settings {
    /// How long a connection may owe a reply before it is given up. One late reply must not do that.
    pub(crate) fn longest_silence(&self) -> Duration {
        self.deadline + self.deadline.clamp(Duration::from_millis(200), Duration::from_secs(1))
    }

    /// How long work that no request waits for may take, such as one attempt to connect.
    pub(crate) fn patience(&self) -> Duration {
        self.deadline.max(Duration::from_secs(5))
    }
}

/// What went wrong, in words that hold no password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) error: Unavailable,
    /// Waiting will not mend it: a password, a permission or a certificate is wrong.
    pub(crate) in_setup: bool,
}

impl Fault {
    pub(crate) fn new(host: &Host, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        // A server that does not know AUTH repeats its arguments.
        let cause = cause.split(", with args").next().unwrap_or_default();
        let in_setup = ["auth", "wrongpass", "noperm", "certificate", "db index", "switch database", "unknown command"]
            .iter()
            .any(|sign| cause.to_ascii_lowercase().contains(sign));
        Self { error: Unavailable::new(format_args!("Redis at {host}: {cause}")), in_setup }
    }

    pub(crate) fn in_setup(self) -> Self {
        Self { in_setup: true, ..self }
    }
}

pub(crate) struct Connection {
    pub(crate) host: Host,
    pub(crate) redis: MultiplexedConnection,
    pub(crate) driver: Driver,
    patience: Duration,
}

/// Reads and writes the socket. It is no task of its own: that would cost each call two more wake-ups.
pub(crate) struct Driver(Option<Pin<Box<dyn Future<Output = ()> + Send>>>);

impl Driver {
    /// Moves bytes both ways. Ready once the socket has closed.
    pub(crate) fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.0.take_if(|driver| driver.as_mut().poll(context).is_ready());
        if self.0.is_some() { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Connection {
    /// Connects to a server that holds data.
    pub(crate) async fn open(settings: &Settings, host: &Host) -> Result<Self, Fault> {
        Self::open_as(settings, host, &settings.address.credentials, settings.address.database).await
    }

    pub(crate) async fn open_as(settings: &Settings, host: &Host, login: &Credentials, db: u32) -> Result<Self, Fault> {
        let mut info = RedisConnectionInfo::default().set_db(db.into()).set_skip_set_lib_name();
        if login.user.is_some() || login.password.is_some() {
            // A user with `nopass` takes any password.
            info = info.set_password(login.password.as_deref().unwrap_or_default());
        }
        if let Some(user) = &login.user {
            info = info.set_username(user);
        }
        let patience = settings.patience();
        let connect = async {
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            MultiplexedConnection::new_with_config(&info, socket(settings, host).await?, config).await
        };
        match timeout(patience, connect).await {
            Ok(Ok((redis, driver))) => {
                Ok(Self { host: host.clone(), redis, driver: Driver(Some(Box::pin(driver))), patience })
            }
            Ok(Err(error)) => Err(Fault::new(host, error)),
            Err(_) => Err(Fault::new(host, "no connection in time")),
        }
    }

    pub(crate) async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Fault> {
        self.wait(|redis| command.query_async(redis)).await
    }

    /// Waits, within reason, for what `ask` sends.
    pub(crate) async fn wait<'a, T, F>(
        &'a mut self,
        ask: impl FnOnce(&'a mut MultiplexedConnection) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = redis::RedisResult<T>>,
    {
        let mut reply = pin!(ask(&mut self.redis));
        let driven = poll_fn(|context| {
            _ = self.driver.poll(context);
            reply.as_mut().poll(context)
        });
        match timeout(self.patience, driven).await {
            Ok(result) => result.map_err(|error| Fault::new(&self.host, error)),
            Err(_) => Err(Fault::new(&self.host, "no reply in time")),
        }
    }

    /// Checks that the server can run the script, leaves it cached there, and says what the server is.
    pub(crate) async fn greet(&mut self) -> Result<Role, Fault> {
        // Every ACL user may say HELLO. A proxy that does not know it stands for one primary.
        let hello: HashMap<String, Value> = match self.query(redis::cmd("HELLO").arg(2)).await {
            Err(fault) if fault.error.to_string().contains("NOAUTH") => {
                return Err(Fault::new(&self.host, "NOAUTH: it needs a password, as in redis://:PASSWORD@HOST"));
            }
            hello => hello.unwrap_or_default(),
        };
        let says = |field: &str, word: &str| matches!(hello.get(field), Some(Value::BulkString(text)) if text == word.as_bytes());
        if says("mode", "sentinel") {
            return Err(Fault::new(&self.host, "it is a sentinel; use redis+sentinel://HOST/NAME").in_setup());
        }
        self.query::<()>(&script::command([].into_iter(), None, false)).await?;
        match (says("mode", "cluster"), says("role", "replica")) {
            (true, _) => Ok(Role::ClusterNode),
            (false, true) => Err(Fault::new(&self.host, "it is a replica, not the primary")),
            (false, false) => Ok(Role::Primary),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    ClusterNode,
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

async fn socket(settings: &Settings, host: &Host) -> io::Result<Box<dyn Socket>> {
    let (name, port) = match host {
        Host::Tcp(name, port) => (name, *port),
        #[cfg(unix)]
        Host::Unix(path) => return Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
    };
    let stream = TcpStream::connect((name.as_str(), port)).await?;
    stream.set_nodelay(true)?;
    // Keeps an idle connection in the tables of NATs and load balancers.
    socket2::SockRef::from(&stream)
        .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
    let Some(tls) = &settings.tls else { return Ok(Box::new(stream)) };
    Ok(Box::new(tls.connect(ServerName::try_from(name.clone()).map_err(io::Error::other)?, stream).await?))
}

/// The first success among attempts at each of `hosts`, or else the most telling fault. Each attempt starts when the
/// one before has failed or had a short while, so that a silent host holds nothing up.
pub(crate) async fn first_of<T, F>(hosts: &[Host], attempt: impl Fn(Host) -> F) -> Result<T, Fault>
where
    T: Send + 'static,
    F: Future<Output = Result<T, Fault>> + Send + 'static,
{
    let mut attempts = JoinSet::new();
    let mut fault = Fault { error: Unavailable::new("no Redis server answered"), in_setup: false };
    let mut hosts = hosts.iter().cloned();
    loop {
        attempts.extend(hosts.next().map(&attempt));
        tokio::select! {
            result = attempts.join_next() => match result {
                Some(Ok(Ok(success))) => return Ok(success),
                Some(Ok(Err(latest))) if !fault.in_setup => fault = latest,
                Some(_) => {}
                None => return Err(fault),
            },
            () = sleep(Duration::from_millis(50)), if hosts.len() > 0 => {}
        }
    }
}
