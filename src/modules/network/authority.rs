//! The certificate authority with which an API's host is opened. It can vouch for those hosts
//! alone, and its key is dropped once their certificates are made.

use std::collections::HashMap;
use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
    date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use crate::domain::random;
use crate::os;
use crate::protocol::tls;

/// Only a file that begins with this is written over.
pub const BUNDLE_NOTE: &str =
    "# The roots that Keystile trusts, and its own for the APIs whose credentials it holds.";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// macOS takes no certificate that lasts more than 825 days.
const LIFE_IN_DAYS: u32 = 800;

#[derive(Default)]
pub struct Authority {
    /// It is empty if there is no host to vouch for.
    root: String,
    acceptors: HashMap<String, TlsAcceptor>,
}

impl Authority {
    pub fn for_hosts(hosts: &[&str]) -> Result<Self, Box<dyn Error>> {
        if hosts.is_empty() {
            return Ok(Self::default());
        }
        let mut root =
            parameters(&format!("Keystile {}", hex::encode(random::<4>()?)), Vec::new())?;
        root.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        root.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        root.name_constraints = Some(constraints(hosts));
        let (issuer, mut acceptors) =
            (CertifiedIssuer::self_signed(root, KeyPair::generate()?)?, HashMap::new());
        for host in hosts {
            let (mut leaf, key) =
                (parameters("Keystile API", vec![(*host).to_owned()])?, KeyPair::generate()?);
            leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            // Python refuses a certificate without it.
            leaf.use_authority_key_identifier_extension = true;
            let chain = vec![leaf.signed_by(&key, &issuer)?.into()];
            let builder = ServerConfig::builder_with_provider(tls::provider())
                .with_safe_default_protocol_versions()?;
            let mut config = builder
                .with_no_client_auth()
                .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            acceptors.insert((*host).to_owned(), Arc::new(config).into());
        }
        Ok(Self { root: issuer.pem(), acceptors })
    }

    pub fn acceptor(&self, host: &str) -> Option<&TlsAcceptor> {
        self.acceptors.get(host)
    }

    /// Most programs take a file of certificates in place of the system's, so it has those too.
    pub fn bundle(&self) -> String {
        let roots = Vec::from_iter(
            tls::system_roots().iter().map(|root| pem::Pem::new("CERTIFICATE", root.as_ref())),
        );
        let style = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        format!("{BUNDLE_NOTE}\n{}{}", self.root, pem::encode_many_config(&roots, style))
    }
}

fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams, rcgen::Error> {
    let mut all = CertificateParams::new(names)?;
    all.distinguished_name = DistinguishedName::new();
    all.distinguished_name.push(DnType::CommonName, subject);
    let now = date_time_ymd(1970, 1, 1) + Duration::from_secs(os::now().unix_seconds());
    (all.not_before, all.not_after) = (now - DAY, now + DAY * LIFE_IN_DAYS);
    Ok(all)
}

/// A kind of name that is not mentioned would be unconstrained, so both kinds always are.
fn constraints(hosts: &[&str]) -> NameConstraints {
    let subnet = |address: IpAddr, bits| {
        GeneralSubtree::IpAddress(CidrSubnet::from_addr_prefix(address, bits))
    };
    let subtree = |host: &&str| match host.parse::<IpAddr>() {
        Ok(address) => subnet(address, if address.is_ipv4() { 32 } else { 128 }),
        Err(_) => GeneralSubtree::DnsName((*host).to_owned()),
    };
    let addresses = hosts.iter().filter(|host| host.parse::<IpAddr>().is_ok()).count();
    let no_name = (addresses == hosts.len()).then_some(&"invalid");
    let every_address =
        [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()].map(|it| subnet(it, 0));
    NameConstraints {
        permitted_subtrees: hosts.iter().chain(no_name).map(subtree).collect(),
        excluded_subtrees: if addresses == 0 { every_address.into() } else { Vec::new() },
    }
}
