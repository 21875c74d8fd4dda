//! Throwaway keys, for programs that will not start without one.

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use secrecy::zeroize::Zeroizing;

use super::{Detector, Vault};
use crate::domain::{PublicKey, lock};

impl Vault {
    /// A new key as an nsec, and its public half. Like a token, it may not be posted.
    pub fn make_stand_in(&self) -> (Zeroizing<String>, PublicKey) {
        let keys = Keys::generate();
        lock(&self.stand_ins).push(Detector::new(keys.secret_key(), ""));
        (keys.secret_key().to_bech32().unwrap_or_default().into(), keys.public_key())
    }
}
