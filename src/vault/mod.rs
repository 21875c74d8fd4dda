//! The key, and the closed list of things that it signs.
//!
//! There is one function per kind of event. Each takes a permit and builds kind, tags and time
//! itself. The agent's key never signs, encrypts or decrypts bytes that a caller chose.

mod actions;
mod audit_key;
mod chat;
mod cipher;
mod detector;
mod frame;
mod http;
mod identity;
mod memory;
mod new_keys;
mod observer;
mod open;
mod question;
mod signed;
mod stand_in;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use nostr::event::{
    Event, EventBuilder, FinalizeUnsignedEvent, Kind, SignEvent, Tag, UnsignedEvent,
};
use nostr::key::Keys;
use nostr::types::Timestamp;
use secrecy::zeroize::Zeroizing;

pub use actions::*;
pub use audit_key::AuditKey;
pub use frame::{Frame, Stamp};
pub use identity::Identity;
pub use memory::MemoryAddress;
pub use observer::Reporter;
pub use question::{AskOwner, QUESTION_TAG};
pub use signed::Signed;
pub use stand_in::StandIn;

use crate::domain::text::{MIN_SECRET_LEN, REDACTED};
use crate::domain::{Code, EventId, OwnerTag, PublicKey, Refusal, RelayUrl, Token, kind, lock};
use crate::engine::{SystemPermit, Verifier};
use crate::os;
use cipher::Cipher;
use detector::{Detector, SharedDetector};

/// How far past our clock a new version may be dated, to come after the one that it replaces.
const MAX_SECONDS_AHEAD: u64 = 600;

/// Why a value that a policy names is refused.
pub const HOLDS_THE_KEY: &str = "this holds the Nostr key, which no server is given";

pub struct Vault {
    keys: Keys,
    owner_tag: Option<OwnerTag>,
    owner: Option<(PublicKey, Cipher)>,
    /// The only relay that it signs in to.
    relay: Option<RelayUrl>,
    verifier: Verifier,
    /// Knows the key, and each stand-in key.
    detector: Arc<SharedDetector>,
    passphrase: Option<Zeroizing<String>>,
    /// The second in which we last signed a message, and the ids signed in it.
    recent: Mutex<(Timestamp, HashSet<EventId>)>,
}

impl Vault {
    pub fn public_key(&self) -> PublicKey {
        self.keys.public_key()
    }

    pub fn owner(&self) -> Option<PublicKey> {
        self.owner.as_ref().map(|(owner, _)| *owner)
    }

    pub fn attested_owner(&self) -> Option<PublicKey> {
        self.owner_tag.as_ref().map(OwnerTag::owner)
    }

    /// Returns whether the bytes hold the key, or a stand-in key, in one of the usual spellings.
    pub fn key_appears_in(&self, bytes: &[u8]) -> bool {
        self.detector.current().finds_key_in(bytes)
    }

    /// Returns the text without any key, or `None` if it holds none.
    pub fn remove_keys(&self, text: &str) -> Option<String> {
        self.detector.remove_keys_from(text)
    }

    /// Returns the text without any key or the passphrase, or `None` if it holds neither.
    pub fn redact(&self, text: &str) -> Option<String> {
        let without_keys = self.remove_keys(text);
        let text = without_keys.as_deref().unwrap_or(text);
        let is_in_text = |it: &&str| it.len() >= MIN_SECRET_LEN && text.contains(*it);
        let passphrase = self.passphrase.as_ref().map(|it| it.trim()).filter(is_in_text);
        passphrase.map(|it| text.replace(it, REDACTED)).or(without_keys)
    }

    pub fn is_passphrase(&self, bytes: &[u8]) -> bool {
        self.passphrase.as_ref().is_some_and(|it| it.trim().as_bytes() == bytes.trim_ascii())
    }

    /// The last check before signing: refuses a key, and anything shaped like a token.
    fn screen(&self, text: &str) -> Result<(), Refusal> {
        let holds_secret = self.key_appears_in(text.as_bytes()) || Token::appears_in(text);
        if holds_secret { Err(Refusal::secret_in_content()) } else { Ok(()) }
    }

    /// Returns the id of the answer to a challenge, and its `AUTH` frame.
    pub fn sign_auth(
        &self,
        permit: SystemPermit<Authenticate>,
    ) -> Result<(EventId, String), Refusal> {
        let Authenticate { challenge } = self.verifier.check_system(&permit)?;
        let relay = self.relay.as_ref().ok_or_else(signing_failed)?;
        let tags = [Tag::custom("relay", [relay.as_str()]), Tag::custom("challenge", [challenge])];
        let event = self.sign(self.draft(None, kind::CLIENT_AUTH, "", self.attested(&tags))?)?;
        Ok((event.id, format!(r#"["AUTH",{}]"#, event.as_json())))
    }

    /// Returns the tags, and last the owner's attestation.
    fn attested(&self, tags: &[Tag]) -> Vec<Tag> {
        let owner_tag = self.owner_tag.as_ref().map(|tag| Tag::custom("auth", tag.values()));
        tags.iter().cloned().chain(owner_tag).collect()
    }

    /// Readers take the newest version, so a replacement must be later than the second `after`.
    fn draft(
        &self,
        after: Option<u64>,
        kind: u16,
        content: &str,
        tags: Vec<Tag>,
    ) -> Result<UnsignedEvent, Refusal> {
        let now = os::now().unix_seconds();
        let earliest = after.map_or(0, |second| second.saturating_add(1));
        if earliest > now + MAX_SECONDS_AHEAD {
            let message = "The version that this replaces is dated in the future. Try again later.";
            return Err(Refusal::new(Code::RateLimited, message));
        }
        let event = EventBuilder::new(Kind::from_u16(kind), content).tags(tags);
        Ok(event.custom_created_at(now.max(earliest).into()).finalize_unsigned(self.public_key()))
    }

    fn sign(&self, event: UnsignedEvent) -> Result<Event, Refusal> {
        self.keys.sign_event(event).map_err(|_| signing_failed())
    }

    fn is_new(&self, event: &mut UnsignedEvent) -> bool {
        let (second, ids) = &mut *lock(&self.recent);
        if *second != event.created_at {
            (*second, *ids) = (event.created_at, HashSet::new());
        }
        ids.insert(event.id())
    }
}

fn signing_failed() -> Refusal {
    Refusal::new(Code::Internal, "Signing failed, so nothing was sent. Tell your operator.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signing_matches_the_first_vector_of_bip_340() {
        let keys = Keys::parse(&format!("{:064x}", 3)).unwrap();
        let signature =
            keys.sign_schnorr_with_aux_rand(&secp256k1::Secp256k1::new(), [0; 32], &[0; 32]);
        let expected = "e907831f80848d1069a5371b402410364bdf1c5f8307b0084c55f1ce2dca8215\
            25f66a4a85ea8b71e482a74f382d2ce5ebeee8fdb2172f477df4900d310536c0";
        assert_eq!(signature.to_hex(), expected);
    }
}
