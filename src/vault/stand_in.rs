//! Stand-in keys, for programs that will not start without a key.

use std::sync::Arc;

use nostr::key::{Keys, SecretKey};
use nostr::nips::nip19::ToBech32;
use ring::hkdf::{HKDF_SHA256, Salt};
use secrecy::zeroize::Zeroizing;
use serde_json::json;

use super::Vault;
use super::detector::{KeyNumber, SharedDetector};
use crate::domain::PublicKey;
use crate::policy::SessionEntry;

/// Changing this, or what is taken from an entry, would change every stand-in key.
const SALT: &[u8] = b"keystile stand-in key 1";

/// A stand-in key that the vault looks for in text. Like a token, it may not be posted.
pub struct StandIn {
    pub public_key: PublicKey,
    number: KeyNumber,
    detector: Arc<SharedDetector>,
}

impl StandIn {
    /// Stops looking for the key, once its entry has gone.
    pub fn retire(self) {
        self.detector.change(|detector| detector.forget(self.number));
    }
}

impl Vault {
    /// Returns the entry's stand-in key, also as an nsec. It is the same at every start, it tells
    /// nothing about the real key, and an entry with other authority has another.
    pub fn derive_stand_in(&self, entry: &SessionEntry) -> Option<(StandIn, Zeroizing<String>)> {
        let info = json!([entry.name, entry.role.name, entry.vars, entry.generation]).to_string();
        let secret = Salt::new(HKDF_SHA256, SALT).extract(self.keys.secret_key().as_secret_bytes());
        let mut bytes = Zeroizing::new([0; 32]);
        secret.expand(&[info.as_bytes()], HKDF_SHA256).ok()?.fill(&mut *bytes).ok()?;
        let keys = Keys::new(SecretKey::from_slice(&*bytes).ok()?);
        let nsec = keys.secret_key().to_bech32().unwrap_or_default().into();
        let number = self.detector.change(|detector| detector.learn(keys.secret_key(), ""));
        let detector = Arc::clone(&self.detector);
        Some((StandIn { public_key: keys.public_key(), number, detector }, nsec))
    }
}
