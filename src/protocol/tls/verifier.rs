//! The usual check of a server's certificate, which also takes one that is itself trusted.
//!
//! `openssl req -x509` marks its certificate as an authority's. Other clients let a server present
//! such a one if it is listed, and rustls alone does not.

use std::{io, sync::Arc};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};

#[derive(Debug)]
pub struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    /// The digest of each trusted certificate.
    listed: Vec<[u8; 32]>,
}

impl Verifier {
    pub fn new(all: Vec<CertificateDer<'_>>, provider: Arc<CryptoProvider>) -> io::Result<Self> {
        let listed = all.iter().map(|one| Sha256::digest(one).into()).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(all);
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider).build();
        let none = |_| io::Error::other("no root certificates; install some, or set SSL_CERT_FILE");
        Ok(Self { usual: usual.map_err(none)?, listed })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // Its dates are checked before this error can arise.
            Err(Error::InvalidCertificate(CertificateError::Other(why)))
                if why.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
                    && self.listed.contains(&Sha256::digest(own).into()) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
