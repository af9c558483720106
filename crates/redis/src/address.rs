//! Reads a URL. No message quotes it, since a misplaced password could be any part of it.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::RedisConfigError;

/// Where a server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Tcp(String, u16),
    #[cfg(unix)]
    Unix(String),
}

impl Host {
    /// An address that this server gave. It leaves the name empty to mean its own.
    pub(crate) fn peer(&self, name: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if name.is_empty() => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(name.trim_matches(['[', ']']).to_owned(), port),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(name, port) if name.contains(':') => write!(f, "[{name}]:{port}"),
            Self::Tcp(name, port) => write!(f, "{name}:{port}"),
            #[cfg(unix)]
            Self::Unix(path) => f.write_str(path),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The user is hidden too: `redis://secret@host` is a common slip.
        f.write_str(if self.password.is_some() { "(hidden)" } else { "(none)" })
    }
}

/// All that a URL says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    /// One server, some nodes of a cluster, or sentinels.
    pub(crate) hosts: Vec<Host>,
    pub(crate) tls: bool,
    pub(crate) database: u32,
    pub(crate) credentials: Credentials,
    /// The name by which sentinels know the primary, if the hosts are sentinels.
    pub(crate) service: Option<String>,
    pub(crate) sentinel_credentials: Credentials,
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self, RedisConfigError> {
        Self::read(url.trim()).map_err(|cause| RedisConfigError::new(format_args!("the Redis URL {cause}")))
    }

    fn read(url: &str) -> Result<Self, &'static str> {
        const SCHEME: &str =
            "must start with redis://, rediss://, redis+sentinel://, redis+cluster:// or redis+unix://";
        let (scheme, rest) = url.split_once("://").ok_or(SCHEME)?;
        let scheme = scheme.to_ascii_lowercase();
        let (base, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let tls = match base {
            "redis" | "valkey" => false,
            "rediss" | "valkeys" => true,
            _ => return Err(SCHEME),
        };
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if tail.contains(['@', '#']) {
            return Err("has a stray @ or #; in a password write / as %2F, ? as %3F, # as %23 and @ as %40");
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (path, query) = tail.split_once('?').unwrap_or((tail, ""));
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());

        let mut address = Self { tls, credentials: credentials(login)?, ..Self::default() };
        let tcp = |port| hosts.split(',').map(|text| host(text, port)).collect::<Result<_, _>>();
        match kind {
            "" if hosts.contains(',') => return Err("has several hosts; use redis+cluster:// or redis+sentinel://"),
            "" | "cluster" => address.hosts = tcp(6379)?,
            "sentinel" => {
                let service = segments.next().ok_or("needs the primary's name, as in redis+sentinel://HOST/NAME")?;
                (address.hosts, address.service) = (tcp(26379)?, decode(service)?);
            }
            #[cfg(unix)]
            "unix" if !tls => {
                let socket = decode(path)?.filter(|_| hosts.is_empty());
                address.hosts = vec![Host::Unix(socket.ok_or("needs a path, as in redis+unix:///run/redis.sock")?)];
                segments.by_ref().for_each(drop);
            }
            _ => return Err(SCHEME),
        }

        let database = |text: &str| text.parse().map_err(|_| "has a database that is not a number, as in /0");
        address.database = segments.next().map_or(Ok(0), database)?;
        if segments.next().is_some() {
            return Err("has more in its path than a database");
        }
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match (option.split_once('='), kind) {
                (Some(("db", value)), _) => address.database = database(value)?,
                (Some(("sentinel_user", value)), "sentinel") => address.sentinel_credentials.user = decode(value)?,
                (Some(("sentinel_password", value)), "sentinel") => {
                    address.sentinel_credentials.password = decode(value)?;
                }
                _ => {
                    return Err(
                        "has an unknown option; there are db and, for Sentinel, sentinel_user and sentinel_password",
                    );
                }
            }
        }
        if kind == "cluster" && address.database != 0 {
            return Err("names a database, but a cluster has only database 0");
        }
        Ok(address)
    }
}

fn credentials(login: &str) -> Result<Credentials, &'static str> {
    match login.split_once(':') {
        Some((user, password)) => Ok(Credentials { user: decode(user)?, password: decode(password)? }),
        None if login.is_empty() => Ok(Credentials::default()),
        None => Err("needs a colon before the password, as in redis://:PASSWORD@HOST or redis://USER:PASSWORD@HOST"),
    }
}

fn decode(text: &str) -> Result<Option<String>, &'static str> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| "has an escape that is not UTF-8; write % as %25")?;
    Ok((!text.is_empty()).then(|| text.into_owned()))
}

fn host(text: &str, default_port: u16) -> Result<Host, &'static str> {
    const BAD: &str = "has a bad host or port; write one such as redis://127.0.0.1:6379";
    let url = Url::parse(&format!("redis://{}", text.trim())).map_err(|_| BAD)?;
    let name = url.host_str().filter(|name| !name.is_empty()).ok_or(BAD)?;
    Ok(Host::Tcp(name.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(default_port)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(address: &Address) -> Vec<String> {
        address.hosts.iter().map(Host::to_string).collect()
    }

    #[test]
    fn every_deployment_has_a_url() {
        let plain = Address::parse(" REDISS://app:p%40s:s@[::1]/3\r\n").unwrap();
        assert_eq!((hosts(&plain), plain.tls, plain.database), (vec!["[::1]:6379".into()], true, 3));
        assert_eq!(plain.credentials, Credentials { user: Some("app".into()), password: Some("p@s:s".into()) });

        let cluster = Address::parse("redis+cluster://a:7000, b").unwrap();
        assert_eq!(hosts(&cluster), ["a:7000", "b:6379"]);

        let sentinel = Address::parse("redis+sentinel://:one@a,b:1/main/2?sentinel_password=t+wo").unwrap();
        assert_eq!(hosts(&sentinel), ["a:26379", "b:1"]);
        assert_eq!((sentinel.service.as_deref(), sentinel.database), (Some("main"), 2));
        assert_eq!(sentinel.sentinel_credentials.password.as_deref(), Some("t+wo"));
    }

    #[test]
    fn a_bad_url_says_why_and_quotes_nothing() {
        for (url, cause) in [
            ("localhost:6379", "must start with"),
            ("http://:secret@host", "must start with"),
            ("redis://", "bad host"),
            ("redis://user:secret", "bad host"),
            ("redis://:secret@host:99999", "bad host"),
            ("redis://secret@host", "colon"),
            ("redis://user:12/secret@host", "%2F"),
            ("redis://user:12#secret@host", "%23"),
            ("redis://host/secret", "not a number"),
            ("redis://host/0/secret", "more in its path"),
            ("redis://host?password=secret", "unknown option"),
            ("redis://a,b", "several hosts"),
            ("redis+sentinel://:secret@a", "primary's name"),
            ("redis+cluster://a/1", "only database 0"),
        ] {
            let message = Address::parse(url).unwrap_err().to_string();
            assert!(message.contains(cause) && !message.contains("secret"), "{url}: {message}");
        }
    }
}
