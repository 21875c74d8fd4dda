//! TLS with a throwaway certificate.

use std::net::SocketAddr;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// An acceptor for the name, and its self-signed certificate as PEM.
pub fn issue(name: &str) -> (TlsAcceptor, String) {
    let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    (acceptor(&issued.cert, &issued.signing_key), issued.cert.pem())
}

/// The same, marked as an authority's, as `openssl req -x509` marks it.
pub fn issue_as_authority(name: &str) -> (TlsAcceptor, String) {
    let (mut own, key) =
        (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let certificate = own.self_signed(&key).unwrap();
    (acceptor(&certificate, &key), certificate.pem())
}

/// An acceptor for the names, which have spaces between them, and the root that vouches for it.
pub fn issue_under_root(names: &str) -> (TlsAcceptor, String) {
    let mut root = CertificateParams::default();
    (root.is_ca, root.key_usages) =
        (IsCa::Ca(BasicConstraints::Unconstrained), vec![KeyUsagePurpose::KeyCertSign]);
    root.distinguished_name.push(DnType::CommonName, "Mock root");
    let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    let names = Vec::from_iter(names.split_whitespace().map(str::to_owned));
    let (mut leaf, key) = (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
    leaf.use_authority_key_identifier_extension = true;
    (acceptor(&leaf.signed_by(&key, &root).unwrap(), &key), root.pem())
}

fn acceptor(certificate: &Certificate, key: &KeyPair) -> TlsAcceptor {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "the provider that the product uses")]
    let config = ServerConfig::builder().with_no_client_auth();
    Arc::new(config.with_single_cert(vec![certificate.der().clone()], key).unwrap()).into()
}

/// Puts TLS for `localhost` in front of a plain server. Gives the port and the certificate.
pub async fn terminate_before(plain: SocketAddr) -> (u16, String) {
    terminate_with(issue("localhost"), plain).await
}

pub async fn terminate_with(
    (acceptor, certificate): (TlsAcceptor, String),
    plain: SocketAddr,
) -> (u16, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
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
