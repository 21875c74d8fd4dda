//! The key, and the closed list of things that it signs.
//!
//! There is one function per kind of event. Each takes a permit and builds kind, tags and time
//! itself. Nothing here signs, encrypts or decrypts bytes that a caller chose.

mod actions;
mod chat;
mod cipher;
mod detector;
mod frame;
mod memory;
mod new_keys;
mod observer;
mod open;
mod signed;

use std::collections::HashSet;
use std::sync::Mutex;

use nostr::event::{
    Event, EventBuilder, FinalizeUnsignedEvent, Kind, SignEvent, Tag, UnsignedEvent,
};
use nostr::key::Keys;
use nostr::types::Timestamp;
use sha2::{Digest, Sha256};

pub use actions::{
    ACTIVITY, Amend, Amendment, AnswerCancel, Authenticate, BUZZ, CancelRequest, Recall, Remember,
    Reply, SendMessage, ShowTurn, TestFrame, WatchFrames, tool,
};
pub use frame::{Frame, Stamp};
pub use memory::MemoryAddress;
pub use observer::Reporter;
pub use signed::{Signed, SignedAuth};

use crate::domain::{Code, EventId, OwnerTag, PublicKey, Refusal, Token, kind, lock};
use crate::engine::Permit;
use crate::os;
use cipher::Cipher;
use detector::Detector;

/// How far past our clock a new version may be dated, to come after the one that it replaces.
const MAX_SECONDS_AHEAD: u64 = 600;

pub struct Vault {
    keys: Keys,
    owner_tag: Option<OwnerTag>,
    owner: Option<(PublicKey, Cipher)>,
    detector: Detector,
    stand_ins: Mutex<Vec<Detector>>,
    passphrase_digest: Option<[u8; 32]>,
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

    /// Whether the bytes hold the key in one of its usual spellings.
    pub fn key_appears_in(&self, bytes: &[u8]) -> bool {
        self.detector.finds_key_in(bytes)
    }

    /// The text with a note in place of the key. Nothing if it does not hold the key.
    pub fn without_key(&self, text: &str) -> Option<String> {
        self.detector.remove_key_from(text)
    }

    /// Only for what the operator supplies: asked by an agent, it would confirm guesses.
    pub fn is_passphrase(&self, bytes: &[u8]) -> bool {
        self.passphrase_digest.is_some_and(|digest| digest == passphrase_digest(bytes))
    }

    /// Refuses text that holds the key, or any session's token or stand-in key.
    pub fn screen(&self, text: &str) -> Result<(), Refusal> {
        let holds_stand_in =
            lock(&self.stand_ins).iter().any(|one| one.finds_key_in(text.as_bytes()));
        if self.key_appears_in(text.as_bytes()) || Token::appears_in(text) || holds_stand_in {
            let message = "An argument holds a secret key or a session token, so nothing was \
                sent. Take it out, and tell your operator where you found it.";
            return Err(Refusal::new(Code::SecretInContent, message));
        }
        Ok(())
    }

    pub fn sign_auth(&self, permit: Permit<Authenticate>) -> Result<SignedAuth, Refusal> {
        let Authenticate { relay, challenge } = permit.into_action();
        let tags = [Tag::custom("relay", [relay.as_str()]), Tag::custom("challenge", [challenge])];
        let event = self.draft(kind::CLIENT_AUTH, "", self.attested(&tags));
        self.sign(event).map(SignedAuth::new)
    }

    /// The tags, and last the owner's attestation.
    fn attested(&self, tags: &[Tag]) -> Vec<Tag> {
        let owner_tag = self.owner_tag.as_ref().map(|tag| Tag::custom("auth", tag.values()));
        tags.iter().cloned().chain(owner_tag).collect()
    }

    fn draft(
        &self,
        kind: u16,
        content: &str,
        tags: impl IntoIterator<Item = Tag>,
    ) -> UnsignedEvent {
        EventBuilder::new(Kind::from_u16(kind), content)
            .tags(tags)
            .custom_created_at(os::now().unix_seconds().into())
            .finalize_unsigned(self.public_key())
    }

    /// Readers take the newest version, so a replacement must be later than the second `after`.
    fn draft_after(
        &self,
        after: Option<u64>,
        kind: u16,
        content: &str,
        tags: Vec<Tag>,
    ) -> Result<UnsignedEvent, Refusal> {
        let mut event = self.draft(kind, content, tags);
        let earliest = after.map_or(0, |second| second.saturating_add(1));
        if earliest > event.created_at.as_secs() + MAX_SECONDS_AHEAD {
            let message = "The version that this replaces is dated in the future. Try again later.";
            return Err(Refusal::new(Code::RateLimited, message));
        }
        (event.created_at, event.id) = (event.created_at.max(earliest.into()), None);
        Ok(event)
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

fn passphrase_digest(passphrase: &[u8]) -> [u8; 32] {
    Sha256::digest(passphrase.trim_ascii()).into()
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
