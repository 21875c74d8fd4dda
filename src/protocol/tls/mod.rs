//! TLS with the system's roots. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.

mod verifier;

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::os::{files, net::Stream};
use verifier::Verifier;

const MAX_FILE_BYTES: usize = 4 << 20;

static SYSTEM: LazyLock<Trust> = LazyLock::new(|| Trust::with(Vec::new()));

/// The certificates that a client trusts: the system's, and perhaps more.
#[derive(Clone)]
pub struct Trust {
    more: Arc<[CertificateDer<'static>]>,
    connector: Arc<OnceLock<TlsConnector>>,
}

impl Default for Trust {
    fn default() -> Self {
        SYSTEM.clone()
    }
}

impl Trust {
    fn with(more: Vec<CertificateDer<'static>>) -> Self {
        Self { more: more.into(), connector: Arc::default() }
    }

    /// Adds the certificates of a PEM file.
    pub fn with_file(path: &Path) -> Result<Self, String> {
        let cannot = |why: String| format!("cannot read {}: {why}", path.display());
        let text = files::read_text(path, MAX_FILE_BYTES).map_err(|it| cannot(it.to_string()))?;
        let all = Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        match RootCertStore::empty().add_parsable_certificates(all.clone()) {
            (0, _) => Err(cannot("it holds no certificate in PEM form".into())),
            _ => Ok(Self::with(all)),
        }
    }

    /// Returns those that it trusts besides the system's.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.more
    }

    pub async fn secure(&self, stream: Stream, host: &str) -> io::Result<Stream> {
        let connector = match self.connector.get() {
            Some(connector) => connector,
            None => self.load().map(|loaded| self.connector.get_or_init(|| loaded))?,
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        Ok(Box::new(connector.connect(name, stream).await?))
    }

    fn load(&self) -> io::Result<TlsConnector> {
        let verifier = Verifier::new([&system_roots(), &*self.more].concat(), provider())?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

pub fn system_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far less C code")]
    Arc::new(rustls::crypto::ring::default_provider())
}
