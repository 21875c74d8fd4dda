//! Who a request to the mock relay's HTTP routes is from.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use http::{HeaderMap, header::AUTHORIZATION};
use nostr::event::Event;

use crate::domain::{OwnerTag, PublicKey};

/// Returns the event in the `Authorization` header, if it is of this kind and verifies.
pub fn event_in(headers: &HeaderMap, kind: u16) -> Option<Event> {
    let text = headers.get(AUTHORIZATION)?.to_str().ok()?.strip_prefix("Nostr ")?;
    let event: Event = serde_json::from_slice(&STANDARD.decode(text).ok()?).ok()?;
    (event.kind.as_u16() == kind && event.verify().is_ok()).then_some(event)
}

/// Returns who attests the key. On these routes only the header counts.
pub fn owner_in(headers: &HeaderMap, key: &PublicKey) -> Option<PublicKey> {
    let tag: Vec<String> = serde_json::from_slice(headers.get("x-auth-tag")?.as_bytes()).ok()?;
    OwnerTag::verify(&tag, key).ok().map(|tag| tag.owner())
}
