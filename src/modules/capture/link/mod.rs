//! The link between the two ends: Noise with the run's secret, then both bindings, then lines.

mod records;

use std::io;

use secrecy::zeroize::Zeroizing;
use snow::resolvers::{DefaultResolver, FallbackResolver, RingResolver};
use snow::{Builder, HandshakeState};
use toml::Spanned;

pub use records::{Plaintext, Sealer};

use super::Binding;
use crate::os::net::Stream;
use crate::policy::{Diagnostic, SecretSource};
use crate::protocol::Lines;
use crate::server::Host;
use records::{read_record, write_record};

/// No static keys: the secret authenticates both ends, and fresh keys keep past runs secret.
const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_SHA256";
const PROLOGUE: &[u8] = b"keystile link 1";
/// An ephemeral key and a tag.
const HANDSHAKE_MESSAGE: usize = 48;

pub struct Secret(Zeroizing<[u8; 32]>);

impl Secret {
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(text.trim(), &mut *bytes).ok().map(|()| Self(bytes))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LinkError {
    /// The other end hung up, as a guest does on a wrong secret or source address.
    Closed,
    /// It does not know the secret.
    Unauthentic,
    /// It knows the secret, and its binding differs in these parts.
    Mismatch(String),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::InvalidData { Self::Unauthentic } else { Self::Closed }
    }
}

impl From<snow::Error> for LinkError {
    fn from(_: snow::Error) -> Self {
        Self::Unauthentic
    }
}

/// What both ends must have in common.
pub struct Terms {
    pub secret: Secret,
    pub binding: Binding,
}

pub struct Link {
    pub lines: Lines<Plaintext>,
    pub sealer: Sealer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Guest,
}

impl Terms {
    pub(super) fn read(
        secret: &Spanned<SecretSource>,
        binding: &Binding,
        host: &mut Host<'_>,
    ) -> Result<Self, Diagnostic> {
        let invalid = Diagnostic::at(secret, "the link's secret must be 64 hex digits")
            .help("`keystile capture prepare` writes one");
        let secret = host.secret(secret)?.and_then(|text| Secret::parse(&text)).ok_or(invalid)?;
        Ok(Self { secret, binding: binding.clone() })
    }

    /// `limit` is the longest line that this end reads.
    pub async fn agree(&self, side: Side, mut io: Stream, limit: usize) -> Result<Link, LinkError> {
        // All but X25519 come from ring, which TLS brings already.
        let primitives = FallbackResolver::new(Box::new(RingResolver), Box::new(DefaultResolver));
        let builder = Builder::with_resolver(PROTOCOL.parse()?, Box::new(primitives));
        let builder = builder.prologue(PROLOGUE)?.psk(0, &self.secret.0)?;
        let mut noise =
            if side == Side::Host { builder.build_initiator() } else { builder.build_responder() }?;
        while !noise.is_handshake_finished() {
            step_handshake(&mut noise, &mut io).await?;
        }
        let (mut opener, mut sealer) = records::split(io, noise.into_stateless_transport_mode()?);

        // The host's first message could be a replay, so the guest speaks only after its second.
        let ours = serde_json::to_vec(&self.binding).map_err(|_| LinkError::Closed)?;
        if side == Side::Host {
            sealer.send(&ours).await?;
        }
        let theirs = Binding::parse(&opener.next().await?);
        if side == Side::Guest {
            sealer.send(&ours).await?;
        }
        match theirs.map_or(vec!["format"], |theirs| self.binding.differences(&theirs)).as_slice() {
            [] => Ok(Link { lines: Lines::new(opener.into_plaintext(), limit), sealer }),
            parts => Err(LinkError::Mismatch(parts.join(", "))),
        }
    }
}

async fn step_handshake(noise: &mut HandshakeState, stream: &mut Stream) -> Result<(), LinkError> {
    // The library wants room for one more tag than it writes.
    let mut message = [0; 2 * HANDSHAKE_MESSAGE];
    if noise.is_my_turn() {
        let length = noise.write_message(&[], &mut message)?;
        write_record(stream, message.split_at(length).0).await?;
    } else {
        noise.read_message(&read_record(stream, HANDSHAKE_MESSAGE).await?, &mut message)?;
    }
    Ok(())
}
