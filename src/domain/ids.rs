//! Identifiers: read in every usual spelling, written in one.

use std::{fmt, str::FromStr};

pub use nostr::event::EventId;
pub use nostr::key::PublicKey;
use nostr::nips::nip19::FromBech32;
use secp256k1::{Secp256k1, schnorr::Signature};
use serde::{Serialize, Serializer};

use super::fixed_hex::decode_hex;
use super::{Refusal, random};

/// A Buzz channel.
pub type ChannelId = Uuid;

/// A UUID. It is shown lower-case and hyphenated, because relay filters compare text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(uuid::Uuid);

impl Uuid {
    pub fn generate() -> Result<Self, Refusal> {
        Ok(Self(uuid::Uuid::from_bytes(random()?)))
    }
}

impl FromStr for Uuid {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        uuid::Uuid::try_parse(text.trim()).map(Self).map_err(|_| "expected a UUID")
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.hyphenated().fmt(f)
    }
}

impl Serialize for Uuid {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Names a session in lists and audit lines. It grants nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct SessionId(String);

impl SessionId {
    const PREFIX: &str = "ses_";

    pub fn generate() -> Result<Self, Refusal> {
        Ok(Self(format!("{}{}", Self::PREFIX, hex::encode(random::<8>()?))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SessionId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix(Self::PREFIX).and_then(decode_hex::<8>) {
            Some(_) => Ok(Self(text.to_ascii_lowercase())),
            None => Err("a session id is `ses_` and 16 hex digits; see `keystile session list`"),
        }
    }
}

/// Reads 64 hex digits in either case.
pub fn parse_event_id(text: &str) -> Option<EventId> {
    decode_hex(text.trim()).map(EventId::from_byte_array)
}

/// Reads 64 hex digits, `npub1…` or `nostr:npub1…`, naming a point on the curve.
pub fn parse_public_key(text: &str) -> Option<PublicKey> {
    let text = text.trim();
    let key = match decode_hex(text) {
        Some(bytes) => PublicKey::from_byte_array(bytes),
        None => PublicKey::from_bech32(text.strip_prefix("nostr:").unwrap_or(text)).ok()?,
    };
    key.xonly().is_ok().then_some(key)
}

/// Whether it is this key's BIP-340 signature of the digest.
pub fn is_signature(signature: [u8; 64], digest: &[u8; 32], key: &PublicKey) -> bool {
    let (context, signature) =
        (Secp256k1::verification_only(), Signature::from_byte_array(signature));
    key.xonly().is_ok_and(|key| context.verify_schnorr(&signature, digest, &key).is_ok())
}

pub fn npub(key: &PublicKey) -> String {
    nostr::nips::nip19::ToBech32::to_bech32(key).unwrap_or_default()
}
