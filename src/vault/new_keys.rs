//! Making an agent's key.

use std::io;
use std::path::Path;

use nostr::key::Keys;
use nostr::nips::nip19::ToBech32;
use secrecy::zeroize::Zeroizing;

use super::Vault;
use crate::domain::PublicKey;
use crate::os::{Hardened, files};

impl Vault {
    /// Writes a new key to a new file, and gives only its public half.
    pub fn create_key(_: &Hardened, path: &Path) -> io::Result<PublicKey> {
        let keys = Keys::generate();
        let nsec = Zeroizing::new(keys.secret_key().to_bech32().unwrap_or_default());
        files::create_secret(path, &nsec).map(|()| keys.public_key())
    }
}
