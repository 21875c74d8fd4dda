//! Kind 24200: activity frames from an agent to its owner, and the owner's requests.

use std::sync::Arc;

use nostr::event::{Event, Tag};
use serde_json::Value;

use super::cipher::Cipher;
use super::frame::{answer_to_cancel, test_frame};
use super::{
    AnswerCancel, CancelRequest, EndTurn, Frame, ShowTurn, Signed, Stamp, TestFrame, Vault,
    WatchFrames, signing_failed,
};
use crate::domain::activity::Update;
use crate::domain::kind::OBSERVER_FRAME;
use crate::domain::{PublicKey, Refusal, random};
use crate::engine::{Permit, SystemPermit};

const FROM_AGENT: &str = "telemetry";
const FROM_OWNER: &str = "control";
const MAX_REQUEST_ID: usize = 256;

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
        self.seal(&frame.plaintext(self.vault.verifier.check_issuer(turn)?))
    }

    /// Signs an end, and no other frame.
    pub fn sign_end(
        &self,
        permit: &SystemPermit<EndTurn>,
        frame: &Frame,
    ) -> Result<Signed, Refusal> {
        let EndTurn(turn) = self.vault.verifier.check_system(permit)?;
        let Update::Ended(_) = frame.update else { return Err(signing_failed()) };
        self.seal(&frame.plaintext(turn))
    }

    pub fn sign_answer(
        &self,
        permit: SystemPermit<AnswerCancel>,
        stamp: Stamp,
    ) -> Result<Signed, Refusal> {
        self.seal(&answer_to_cancel(self.vault.verifier.check_system(&permit)?, stamp))
    }

    pub fn sign_test(&self, permit: SystemPermit<TestFrame>) -> Result<Signed, Refusal> {
        self.vault.verifier.check_system(&permit)?;
        self.seal(&test_frame())
    }

    pub fn owner(&self) -> PublicKey {
        self.owner
    }

    fn seal(&self, plaintext: &Value) -> Result<Signed, Refusal> {
        let plaintext = plaintext.to_string();
        self.vault.screen(&plaintext)?;
        let content =
            self.cipher.encrypt(plaintext.as_bytes(), random()?).ok_or_else(signing_failed)?;
        let route = route(&self.owner, &self.vault.public_key(), FROM_AGENT);
        let tags = route.map(|(name, value)| Tag::custom(name, [value])).into();
        let event = self.vault.draft(None, OBSERVER_FRAME, &content, tags)?;
        Ok(Signed::new(self.vault.sign(event)?, None))
    }

    /// Both directions share one key, so only the signature shows that the owner wrote it.
    pub fn read_cancel(
        &self,
        permit: &SystemPermit<WatchFrames>,
        event: &Event,
    ) -> Option<CancelRequest> {
        self.vault.verifier.check_system(permit).ok()?;
        let us = self.vault.public_key();
        (event.pubkey == self.owner && is_genuine(event, route(&us, &us, FROM_OWNER)))
            .then_some(())?;
        let request: Value = serde_json::from_slice(&self.cipher.decrypt(&event.content)?).ok()?;
        let text = |name| request.get(name).and_then(Value::as_str);
        let channel =
            text("channelId").filter(|_| text("type") == Some("cancel_turn"))?.parse().ok()?;
        let id = text("requestId").filter(|id| id.len() <= MAX_REQUEST_ID);
        Some(CancelRequest { channel, id: id.map(str::to_owned) })
    }
}

impl Vault {
    /// Returns the plaintext of a genuine frame that an agent addressed to us as its owner.
    pub fn read_frame(&self, permit: &SystemPermit<WatchFrames>, event: &Event) -> Option<Value> {
        self.verifier.check_system(permit).ok()?;
        is_genuine(event, route(&self.public_key(), &event.pubkey, FROM_AGENT)).then_some(())?;
        let cipher = Cipher::new(self.keys.secret_key(), &event.pubkey)?;
        serde_json::from_slice(&cipher.decrypt(&event.content)?).ok()
    }
}

type Route = [(&'static str, String); 3];

fn route(recipient: &PublicKey, agent: &PublicKey, direction: &str) -> Route {
    [("p", recipient.to_hex()), ("agent", agent.to_hex()), ("frame", direction.to_owned())]
}

fn is_genuine(event: &Event, route: Route) -> bool {
    let has_only = |(name, value): &(&str, String)| {
        let named = event.tags.iter().filter(|tag| tag.kind() == *name);
        named.map(Tag::content).eq([Some(value.as_str())])
    };
    event.kind.as_u16() == OBSERVER_FRAME && route.iter().all(has_only) && event.verify().is_ok()
}
