use std::{fmt, sync::Arc};

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use crate::RedisConfigError;

/// Certificates as PEM.
#[derive(Clone, Default)]
pub(crate) struct Certificates {
    pub(crate) roots: Option<Vec<u8>>,
    /// A chain and its private key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Certificates {
    /// The connector, if the URL asks for TLS.
    pub(crate) fn connector(&self, tls: bool) -> Result<Option<TlsConnector>, RedisConfigError> {
        match (tls, self.roots.is_some() || self.identity.is_some()) {
            (true, _) => Ok(Some(Arc::new(self.config().map_err(RedisConfigError::new)?).into())),
            (false, true) => Err(RedisConfigError::new("Redis certificates were given, but the URL is not rediss://")),
            (false, false) => Ok(None),
        }
    }

    fn config(&self) -> Result<ClientConfig, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(pem) => chain(pem).ok_or("the root certificates for Redis are not PEM certificates")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("no root certificate for Redis can be read; give some, or install the system's".into());
        }
        // Naming the provider keeps rustls from panicking in a program that links two.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange; a program can install a provider that has"
        )]
        let provider =
            crypto::CryptoProvider::get_default().map_or_else(|| crypto::ring::default_provider().into(), Arc::clone);
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| format!("TLS for Redis cannot be set up: {error}"))?
            .with_root_certificates(roots);
        let Some((certificates, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let certificates = chain(certificates).ok_or("the client certificate for Redis is not a PEM certificate")?;
        let key =
            PrivateKeyDer::from_pem_slice(key).map_err(|_| "the client key for Redis is not a PEM private key")?;
        builder
            .with_client_auth_cert(certificates, key)
            .map_err(|error| format!("the client certificate for Redis cannot be used with its key: {error}"))
    }
}

fn chain(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|chain| !chain.is_empty())
}

impl fmt::Debug for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificates").finish_non_exhaustive()
    }
}
