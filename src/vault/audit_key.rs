//! The key that signs an audit file's checkpoints. It is not the agent's, and signs nothing else.

use nostr::key::Keys;

use super::open::{parse_key, unwrap_setting};
use crate::domain::PublicKey;

pub struct AuditKey(Keys);

impl AuditKey {
    /// It takes the text of a key file.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        parse_key(unwrap_setting(text)?).map(Keys::new).map(Self)
    }

    pub fn public_key(&self) -> PublicKey {
        self.0.public_key()
    }

    /// Returns the signature in hex.
    pub fn sign_checkpoint(&self, digest: [u8; 32]) -> String {
        self.0.sign_schnorr(digest).to_hex()
    }
}
