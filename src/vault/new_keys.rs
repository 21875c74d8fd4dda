//! Making keys: an agent's, and throwaway ones for programs that will not start without one.

use std::io;
use std::path::Path;

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use secrecy::zeroize::Zeroizing;

use super::Vault;
use crate::domain::{PublicKey, lock};
use crate::os::{Hardened, files};

impl Vault {
    /// Writes a new key to a new file, and gives only its public half.
    pub fn create_key(_: &Hardened, path: &Path) -> io::Result<PublicKey> {
        let keys = Keys::generate();
        let nsec = Zeroizing::new(keys.secret_key().to_bech32().unwrap_or_default());
        files::create_secret(path, &nsec).map(|()| keys.public_key())
    }

    /// Returns a new key as an nsec, and its public half. Like a token, it may not be posted.
    pub fn make_stand_in(&self) -> (Zeroizing<String>, PublicKey) {
        let keys = Keys::generate();
        lock(&self.detector).learn(keys.secret_key(), "");
        (keys.secret_key().to_bech32().unwrap_or_default().into(), keys.public_key())
    }
}
