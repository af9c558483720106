use std::{error::Error, fmt, time::Duration};

use catraca_store::Clock;

use crate::RedisStore;
use crate::address::{Address, Credentials};
use crate::connection::Settings;
use crate::keys::Keys;
use crate::tls::Certificates;

/// Sets up a [`RedisStore`]. See [`RedisStore::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RedisStoreBuilder {
    address: Result<Address, RedisConfigError>,
    prefix: String,
    deadline: Duration,
    clock: Clock,
    certificates: Certificates,
}

impl RedisStoreBuilder {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            address: Address::parse(url),
            prefix: "catraca".into(),
            deadline: Duration::from_millis(100),
            clock: Clock::default(),
            certificates: Certificates::default(),
        }
    }

    /// What every key starts with: `catraca` unless set. Only stores with the same prefix share counters.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The longest that a call waits, for connecting, queueing and the reply together: 100 ms unless set, and from
    /// 1 ms to an hour.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Given a [`ManualClock`](catraca_store::ManualClock), the store decides on its time instead of Redis's, and
    /// keys expire a day after their last write.
    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: clock.into(), ..self }
    }

    /// The ACL user, in place of the URL's.
    pub fn user(self, user: impl Into<String>) -> Self {
        self.change(|address| address.credentials.user = Some(user.into()))
    }

    /// The password, in place of the URL's. It needs no escaping.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.change(|address| address.credentials.password = Some(password.into()))
    }

    /// The ACL user and password that the sentinels ask for, in place of the URL's. Without ACLs the user is `default`.
    pub fn sentinel_login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let credentials = Credentials { user: Some(user.into()), password: Some(password.into()) };
        self.change(|address| address.sentinel_credentials = credentials)
    }

    /// The certificate authorities to trust, as PEM, in place of the system's.
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.roots = Some(pem.into());
        self
    }

    /// The certificate chain and private key to present, as PEM, for a server that asks for them.
    pub fn client_certificate(mut self, chain_pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.certificates.identity = Some((chain_pem.into(), key_pem.into()));
        self
    }

    /// Makes the store, which starts to connect in the background.
    ///
    /// # Errors
    ///
    /// If the URL, the deadline or a certificate is invalid. A server that is down is no error.
    pub fn build(self) -> Result<RedisStore, RedisConfigError> {
        let Self { address, prefix, deadline, clock, certificates } = self;
        let address = address?;
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&deadline) {
            return Err(RedisConfigError::new("the Redis deadline is out of range; set one from 1 ms to an hour"));
        }
        let tls = certificates.connector(address.tls)?;
        Ok(RedisStore::start(Settings { address, tls, deadline, clock }, Keys::new(&prefix)))
    }

    fn change(mut self, change: impl FnOnce(&mut Address)) -> Self {
        if let Ok(address) = &mut self.address {
            change(address);
        }
        self
    }
}

/// Why a [`RedisStore`] cannot be built. The message says how to mend it, and never quotes the URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisConfigError(String);

impl RedisConfigError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}

impl fmt::Display for RedisConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for RedisConfigError {}
