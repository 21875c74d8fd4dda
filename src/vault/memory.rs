//! Kind 30174: the agent's own memory, which only it and its owner can read.

use nostr::event::{Event, Tag};
use serde_json::{Value, json};

use super::cipher::{Cipher, MAX_PLAINTEXT};
use super::{Recall, Remember, Signed, Vault, signing_failed};
use crate::domain::{Code, PublicKey, Refusal, Slug, kind, random};
use crate::engine::Permit;
use crate::os;

const ADDRESS_DOMAIN: &str = "agent-memory/v1/d-tag\0";

/// How the relay files the agent's records, or one of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MemoryAddress {
    pub agent: PublicKey,
    pub owner: PublicKey,
    /// A slug and its `d` tag.
    pub record: Option<(Slug, String)>,
}

impl Vault {
    pub fn memory_address(&self, slug: Option<&Slug>) -> Result<MemoryAddress, Refusal> {
        let (owner, cipher) = self.shared_with_owner()?;
        let record = slug.map(|slug| (slug.clone(), d_tag(cipher, slug)));
        Ok(MemoryAddress { agent: self.public_key(), owner, record })
    }

    pub fn sign_memory(&self, permit: Permit<Remember>) -> Result<Signed, Refusal> {
        let (Remember { slug, value, after }, permit) = self.verifier.spend(permit, os::now())?;
        let (owner, cipher) = self.shared_with_owner()?;
        value.iter().map(String::as_str).chain([slug.as_str()]).try_for_each(|t| self.screen(t))?;
        let plaintext = json!({ "slug": slug, value_member(&slug): value }).to_string();
        let size = plaintext.len();
        if size > MAX_PLAINTEXT {
            let message = format!(
                "As JSON the record is {size} bytes, and the limit is {MAX_PLAINTEXT}. Split it."
            );
            return Err(Refusal::new(Code::ContentTooLarge, message));
        }
        let content = cipher.encrypt(plaintext.as_bytes(), random()?).ok_or_else(signing_failed)?;
        let tags = self.attested(&[Tag::identifier(d_tag(cipher, &slug)), Tag::public_key(owner)]);
        let event = self.sign(self.draft(after, kind::MEMORY, &content, tags)?)?;
        Ok(Signed::new(event, Some(permit)))
    }

    /// Returns the slug and value in a record that this key signed. A deleted one has no value.
    pub fn read_memory(
        &self,
        permit: &Permit<Recall>,
        event: &Event,
    ) -> Option<(Slug, Option<String>)> {
        let (_, cipher) = self.shared_with_owner().ok()?;
        let is_ours = event.kind.as_u16() == kind::MEMORY && event.pubkey == self.public_key();
        (is_ours && event.verify().is_ok()).then_some(())?;
        let body: Value = serde_json::from_slice(&cipher.decrypt(&event.content)?).ok()?;
        let slug: Slug = body.get("slug")?.as_str()?.parse().ok()?;
        let filed_under = event.tags.iter().filter(|tag| tag.kind() == "d").map(Tag::content);
        filed_under.eq([Some(d_tag(cipher, &slug).as_str())]).then_some(())?;
        let value: Option<String> =
            serde_json::from_value(body.get(value_member(&slug))?.clone()).ok()?;
        match &self.verifier.check_issuer(permit).ok()?.slug {
            Some(wanted) => (*wanted == slug).then_some((slug, value)),
            // A list learns only that there is one.
            None => Some((slug, value.map(|_| String::new()))),
        }
    }

    fn shared_with_owner(&self) -> Result<(PublicKey, &Cipher), Refusal> {
        self.owner.as_ref().map(|(owner, cipher)| (*owner, cipher)).ok_or_else(|| {
            let message = "Memory is shared with the agent's owner, and none is known. Your \
                operator must set `auth_tag` or `owner` under [identity].";
            Refusal::new(Code::Unsupported, message)
        })
    }
}

fn d_tag(cipher: &Cipher, slug: &Slug) -> String {
    hex::encode(cipher.digest(format!("{ADDRESS_DOMAIN}{}", slug.as_str()).as_bytes()))
}

fn value_member(slug: &Slug) -> &'static str {
    if slug.is_core() { "profile" } else { "value" }
}
