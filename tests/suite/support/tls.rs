//! TLS with a throwaway certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// An acceptor for the name, and its self-signed certificate as PEM.
pub fn issue(name: &str) -> (TlsAcceptor, String) {
    let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "the provider that the product uses")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.der().clone()], key).unwrap();
    (Arc::new(config).into(), issued.cert.pem())
}

/// Puts TLS for `localhost` in front of a plain server. Gives the port and the certificate.
pub async fn terminate_before(plain: SocketAddr) -> (u16, String) {
    let ((acceptor, certificate), listener) =
        (issue("localhost"), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let secured = acceptor.accept(stream);
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(
                    &mut secured.await?,
                    &mut TcpStream::connect(plain).await?,
                )
                .await
            });
        }
    });
    (port, certificate)
}
