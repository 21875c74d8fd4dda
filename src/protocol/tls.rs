//! TLS with the system's roots. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;

use crate::os::net::Stream;

static CONNECTOR: OnceLock<TlsConnector> = OnceLock::new();

pub async fn secure(stream: Stream, host: &str) -> io::Result<Stream> {
    let connector = match CONNECTOR.get() {
        Some(connector) => connector,
        None => load().map(|loaded| CONNECTOR.get_or_init(|| loaded))?,
    };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(connector.connect(name, stream).await?))
}

fn load() -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        return Err(io::Error::other("no root certificates; install some, or set SSL_CERT_FILE"));
    }
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far less C code")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
