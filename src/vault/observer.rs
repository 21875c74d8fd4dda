//! Kind 24200: activity frames from an agent to its owner.

use std::sync::Arc;

use nostr::event::{Event, Tag};
use serde_json::Value;

use super::cipher::Cipher;
use super::{Frame, ShowTurn, Signed, Vault, WatchFrames, signing_failed};
use crate::domain::kind::OBSERVER_FRAME;
use crate::domain::{PublicKey, Refusal, random};
use crate::engine::Permit;

/// Encrypts and signs frames for the one owner that the policy names.
pub struct Reporter {
    vault: Arc<Vault>,
    owner: PublicKey,
    cipher: Cipher,
}

impl Reporter {
    pub fn new(vault: Arc<Vault>, owner: PublicKey) -> Option<Self> {
        let cipher = Cipher::new(vault.keys.secret_key(), &owner)?;
        Some(Self { vault, owner, cipher })
    }

    /// The permit is only borrowed: it covers this turn's frames, also after its session has ended.
    pub fn sign_frame(&self, turn: &Permit<ShowTurn>, frame: &Frame) -> Result<Signed, Refusal> {
        let plaintext = frame.plaintext(turn.action()).to_string();
        self.vault.screen(&plaintext)?;
        let content =
            self.cipher.encrypt(plaintext.as_bytes(), random()?).ok_or_else(signing_failed)?;
        let tags = route(&self.owner, &self.vault.public_key())
            .map(|(name, value)| Tag::custom(name, [value]));
        self.vault.sign(self.vault.draft(OBSERVER_FRAME, &content, tags)).map(Signed::new)
    }
}

impl Vault {
    /// The plaintext of a genuine frame that an agent addressed to us as its owner.
    pub fn read_frame(&self, _: &Permit<WatchFrames>, event: &Event) -> Option<Value> {
        let has_only = |(name, value): &(&str, String)| {
            let named = event.tags.iter().filter(|tag| tag.kind() == *name);
            named.map(Tag::content).eq([Some(value.as_str())])
        };
        let is_for_us = event.kind.as_u16() == OBSERVER_FRAME
            && route(&self.public_key(), &event.pubkey).iter().all(has_only)
            && event.verify().is_ok();
        if !is_for_us {
            return None;
        }
        let cipher = Cipher::new(self.keys.secret_key(), &event.pubkey)?;
        serde_json::from_slice(&cipher.decrypt(&event.content)?).ok()
    }
}

fn route(owner: &PublicKey, agent: &PublicKey) -> [(&'static str, String); 3] {
    [("p", owner.to_hex()), ("agent", agent.to_hex()), ("frame", "telemetry".to_owned())]
}
