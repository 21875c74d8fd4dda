//! Credentials for the relay's HTTP routes. Each opens more than one request, so no caller sees one.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use nostr::event::Tag;
use serde_json::json;

use super::{OpenRepository, Transfer, Vault, signing_failed};
use crate::domain::{Refusal, kind};
use crate::engine::Permit;
use crate::os;

/// Strict relays take no credential that lasts over a minute.
const LIFE_SECONDS: u64 = 55;

impl Vault {
    /// Returns the headers with which the configured relay takes or gives those bytes, and no others.
    pub fn sign_transfer(&self, permit: &Permit<Transfer>) -> Result<HeaderMap, Refusal> {
        let Transfer { digest, is_upload, .. } = self.verifier.check(permit, os::now())?;
        let relay = self.relay.as_ref().ok_or_else(signing_failed)?;
        let (verb, content) =
            if *is_upload { ("upload", "Upload file") } else { ("get", "Get file") };
        let tags = vec![
            Tag::custom("t", [verb]),
            Tag::custom("x", [hex::encode(digest)]),
            Tag::custom("expiration", [(os::now().unix_seconds() + LIFE_SECONDS).to_string()]),
            Tag::custom("server", [relay.authority()]),
        ];
        self.credential(kind::MEDIA_AUTH, content, tags)
    }

    /// Returns the headers that open all of one repository at the configured relay, for a minute.
    pub fn sign_repository(&self, permit: Permit<OpenRepository>) -> Result<HeaderMap, Refusal> {
        let OpenRepository { repository, .. } = self.verifier.check(&permit, os::now())?;
        let base = self.relay.as_ref().ok_or_else(signing_failed)?.http_base();
        let tags = [
            Tag::custom("u", [format!("{base}/git/{repository}")]),
            Tag::custom("method", ["GET"]),
        ];
        self.credential(kind::HTTP_AUTH, "", self.attested(&tags))
    }

    fn credential(&self, kind: u16, content: &str, tags: Vec<Tag>) -> Result<HeaderMap, Refusal> {
        let event = self.sign(self.draft(None, kind, content, tags)?)?;
        let value = |text: String| HeaderValue::try_from(text).map_err(|_| signing_failed());
        let mut signed = value(format!("Nostr {}", STANDARD.encode(event.as_json())))?;
        signed.set_sensitive(true);
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, signed)]);
        for tag in self.attested(&[]) {
            headers.insert("x-auth-tag", value(json!(tag).to_string())?);
        }
        Ok(headers)
    }
}
