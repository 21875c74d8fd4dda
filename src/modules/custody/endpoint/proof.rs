//! Signed events by which a client shows that it holds a key: NIP-42 and NIP-98.

use std::collections::HashMap;
use std::sync::Mutex;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use nostr::event::Event;
use sha2::{Digest, Sha256};

use crate::domain::{Code, EventId, PublicKey, Refusal, RelayUrl, kind, lock};
use crate::os;
use crate::server::http::only_header;

const FRESH_FOR_SECONDS: u64 = 60;
/// The limit is per key, so that no session can use up another's.
const MAX_REMEMBERED: usize = 16_384;

fn refuse(why: &str) -> Refusal {
    Refusal::new(Code::Unauthenticated, format!("The proof of your key is not valid: {why}."))
}

fn require(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refuse(otherwise)) }
}

/// Returns the URL by which the client reached us. The guard has checked that `Host` is loopback.
pub fn own_url(headers: &HeaderMap, path: &str) -> Option<RelayUrl> {
    format!("http://{}{path}", only_header(headers, HOST)?).parse().ok()
}

fn only_value<'e>(event: &'e Event, name: &str) -> Option<&'e str> {
    let mut named = event.tags.iter().filter(|tag| tag.kind() == name);
    named.next().filter(|_| named.next().is_none())?.content()
}

fn check(event: &Event, kind: u16, url_tag: &str, url: Option<&RelayUrl>) -> Result<(), Refusal> {
    let is_genuine = event.kind.as_u16() == kind && event.verify().is_ok();
    require(is_genuine, "its kind, id or signature is wrong")?;
    let skew = event.created_at.as_secs().abs_diff(os::now().unix_seconds());
    require(skew <= FRESH_FOR_SECONDS, "its time is over 60 s from ours")?;
    let named: Option<RelayUrl> = only_value(event, url_tag).and_then(|url| url.parse().ok());
    require(url.is_some() && named.as_ref() == url, "it is for another URL")
}

pub fn check_auth(event: &Event, url: Option<&RelayUrl>, challenge: &str) -> Result<(), Refusal> {
    check(event, kind::CLIENT_AUTH, "relay", url)?;
    require(only_value(event, "challenge") == Some(challenge), "it answers another challenge")
}

pub fn of_request(head: &Parts) -> Result<Event, Refusal> {
    let header = only_header(&head.headers, AUTHORIZATION).and_then(|value| value.split_once(' '));
    let encoded = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("nostr"));
    let decoded = encoded.and_then(|(_, encoded)| STANDARD.decode(encoded.trim()).ok());
    let malformed = || refuse("send `Authorization: Nostr` and a NIP-98 event in base64");
    let event = decoded.and_then(|json| Event::from_json(json).ok()).ok_or_else(malformed)?;
    let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
    check(&event, kind::HTTP_AUTH, "u", own_url(&head.headers, path).as_ref())?;
    require(names(&event, "method", head.method.as_str()), "it is for another method")?;
    Ok(event)
}

/// Returns whether the event's only tag of this name has this value, in any case.
fn names(event: &Event, tag: &str, value: &str) -> bool {
    only_value(event, tag).is_some_and(|named| named.eq_ignore_ascii_case(value))
}

pub fn check_payload(proof: &Event, body: &[u8]) -> Result<(), Refusal> {
    let digest = hex::encode(Sha256::digest(body));
    require(names(proof, "payload", &digest), "its `payload` tag is not the body's SHA-256")
}

#[derive(Default)]
pub struct UsedProofs(Mutex<HashMap<PublicKey, HashMap<EventId, u64>>>);

impl UsedProofs {
    /// Call it only for a key that has a session.
    pub fn spend(&self, proof: &Event) -> Result<(), Refusal> {
        let (mut all, now) = (lock(&self.0), os::now().unix_seconds());
        let used = all.entry(proof.pubkey).or_default();
        if used.len() >= MAX_REMEMBERED {
            used.retain(|_, time| *time + FRESH_FOR_SECONDS >= now);
        }
        if used.len() >= MAX_REMEMBERED {
            let message = "This key has made too many requests. Try again in a minute.";
            return Err(Refusal::new(Code::Overloaded, message));
        }
        let is_new = used.insert(proof.id, proof.created_at.as_secs()).is_none();
        require(is_new, "it was used before; sign a new one, with a `nonce` tag")
    }
}
