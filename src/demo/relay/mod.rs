//! A mock of Buzz's relay, in memory, for the demo and the tests.
//!
//! It gives the real relay's answers for sign-in, channels, messages, activity frames, stored
//! queries, files and git. It has no HTTP bridge or quotas, and searches for a substring.
//! This part has no socket and no clock.

mod credentials;
mod git;
mod hub;
mod media;
mod observer;
mod store;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use nostr::event::{Event, Tag};
use nostr::filter::{Filter, MatchEventOptions};
use nostr::key::Keys;
use serde_json::{Value, json};

pub use hub::{Behaviour, ClientId, Hub, Output};

use crate::domain::kind::{CLIENT_AUTH, OBSERVER_FRAME, OPEN_CONVERSATION};
use crate::domain::{OwnerTag, PublicKey, RelayUrl};
use observer::Observer;
use store::{Store, conversation_of, first_value, require, values_in};

const AUTH_WINDOW_SECONDS: u64 = 60;
const NOT_AUTHENTICATED: &str = "auth-required: not authenticated";

pub struct Relay {
    url: Option<RelayUrl>,
    /// The keys that are admitted. `None` admits every key.
    members: Option<HashSet<PublicKey>>,
    store: Store,
    observer: Observer,
    clients: BTreeMap<ClientId, Client>,
    pub max_frame: usize,
    pub media: Media,
    /// The folder for its repositories. Without one it serves no git.
    pub repositories: Option<PathBuf>,
}

#[derive(Default)]
pub struct Media {
    /// By digest, in hex.
    pub files: BTreeMap<String, Bytes>,
    /// Relays after June 2026 take any file at `/upload`, and want a credential for a download.
    pub is_later: bool,
}

struct Client {
    auth: Auth,
    subscriptions: BTreeMap<String, Vec<Filter>>,
}

enum Auth {
    Challenged(String),
    Failed,
    As(PublicKey),
}

impl Relay {
    pub fn new(url: &str, keys: Keys) -> Self {
        let (members, observer, clients, media, repositories) = Default::default();
        let (url, store) = (same_relay(url), Store::new(keys));
        Self { url, members, store, observer, clients, max_frame: 65_536, media, repositories }
    }

    /// Admits these keys, and agents that one of them attests.
    pub fn admit_only(&mut self, members: impl IntoIterator<Item = PublicKey>) {
        self.members = Some(members.into_iter().collect());
    }

    /// Takes an event as if its author had sent it. Returns what was stored as a result.
    pub fn ingest(&mut self, event: &Event, now: u64) -> Result<Vec<Event>, String> {
        self.store.ingest(event, now)
    }

    /// Returns the chat and forum messages, in order of arrival.
    pub fn messages(&self) -> impl Iterator<Item = &Event> {
        self.store.messages()
    }

    /// Returns the latest activity frames that it passed on.
    pub fn frames(&self) -> impl Iterator<Item = &Event> {
        self.observer.recent.iter()
    }

    /// Treats the client as signed in with this key.
    pub fn sign_in(&mut self, client: ClientId, key: PublicKey) {
        if let Some(client) = self.clients.get_mut(&client) {
            client.auth = Auth::As(key);
        }
    }

    fn admits(&self, key: PublicKey, owner: Option<PublicKey>) -> bool {
        let mut keys = owner.into_iter().chain([key]);
        self.members.as_ref().is_none_or(|all| keys.any(|key| all.contains(&key)))
    }

    fn http_base(&self) -> String {
        self.url.as_ref().map(RelayUrl::http_base).unwrap_or_default()
    }

    fn signed_in_as(&self, client: ClientId) -> Option<PublicKey> {
        match self.clients.get(&client)?.auth {
            Auth::As(key) => Some(key),
            Auth::Challenged(_) | Auth::Failed => None,
        }
    }

    fn handle_auth(
        &mut self,
        client: ClientId,
        event: &Event,
        now: u64,
    ) -> Result<(), &'static str> {
        let auth = &mut self.clients.get_mut(&client).ok_or(NOT_AUTHENTICATED)?.auth;
        let challenge = match auth {
            Auth::As(_) => return Err("auth-required: already authenticated"),
            Auth::Failed => return Err("auth-required: authentication already failed"),
            Auth::Challenged(challenge) => std::mem::take(challenge),
        };
        *auth = Auth::Failed;
        let is_valid = event.kind.as_u16() == CLIENT_AUTH
            && event.verify().is_ok()
            && first_value(event, "challenge") == Some(&challenge)
            && first_value(event, "relay").and_then(same_relay) == self.url
            && event.created_at.as_secs().abs_diff(now) <= AUTH_WINDOW_SECONDS;
        require(is_valid, "auth-required: verification failed")?;
        let verify = |tag: &Tag| OwnerTag::verify(tag.as_slice(), &event.pubkey).ok();
        let owner = event.tags.iter().find_map(verify).map(|tag| tag.owner());
        require(self.admits(event.pubkey, owner), "restricted: not a relay member")?;
        self.sign_in(client, event.pubkey);
        owner.into_iter().for_each(|owner| self.observer.attest(event.pubkey, owner));
        Ok(())
    }

    fn handle_event(&mut self, client: ClientId, event: &Event, now: u64) -> Vec<Output> {
        let is_frame = event.kind.as_u16() == OBSERVER_FRAME;
        let stored = match self.signed_in_as(client) {
            None => Err(NOT_AUTHENTICATED.into()),
            Some(key) if key != event.pubkey => {
                Err("invalid: event pubkey does not match authenticated identity".into())
            }
            Some(_) if is_frame => self.observer.check(event, now),
            Some(_) => self.check_attachments(event).and_then(|()| self.store.ingest(event, now)),
        };
        let reason = match &stored {
            Ok(stored) if stored.is_empty() && !is_frame => "duplicate:".into(),
            Ok(stored) if event.kind.as_u16() == OPEN_CONVERSATION => {
                let channel = conversation_of(event);
                format!(
                    "response:{}",
                    json!({ "channel_id": channel, "created": stored.len() > 1 })
                )
            }
            Ok(_) => String::new(),
            Err(reason) => reason.clone(),
        };
        let ok = Output::Frame(client, json!(["OK", event.id, stored.is_ok(), reason]));
        let live = stored.iter().flatten().flat_map(|event| self.fan_out(event));
        [ok].into_iter().chain(live).collect()
    }

    /// Returns the frames that pass an event on to subscribers.
    pub fn fan_out(&self, event: &Event) -> Vec<Output> {
        // A channel's messages go only to subscriptions that name the channel.
        let needs_channel =
            first_value(event, "h").is_some() && event.kind.as_u16() != OBSERVER_FRAME;
        let wants = |filter: &Filter| {
            filter.match_event(event, MatchEventOptions::new())
                && (!needs_channel || values_in(filter, 'h').next().is_some())
        };
        let subscriptions = self.clients.iter().flat_map(|(id, client)| {
            client.subscriptions.iter().map(move |(name, filters)| (*id, name, filters))
        });
        subscriptions
            .filter(|(.., filters)| filters.iter().any(wants))
            .map(|(id, name, _)| Output::Frame(id, json!(["EVENT", name, event])))
            .collect()
    }

    fn handle_req(&mut self, client: ClientId, name: &str, filters: Vec<Filter>) -> Vec<Value> {
        let Some(reader) = self.signed_in_as(client) else {
            let notice = json!(["NOTICE", "auth-required: authenticate before subscribing"]);
            return vec![notice, json!(["CLOSED", name, NOT_AUTHENTICATED])];
        };
        let frames = match self.store.query(&reader, &filters) {
            Ok(events) => events.into_iter().map(|event| json!(["EVENT", name, event])),
            Err(reason) => return vec![json!(["CLOSED", name, reason])],
        };
        let frames = frames.chain([json!(["EOSE", name])]).collect();
        if let Some(client) = self.clients.get_mut(&client) {
            client.subscriptions.insert(name.to_owned(), filters);
        }
        frames
    }

    fn handle_frame(
        &mut self,
        client: ClientId,
        text: &str,
        now: u64,
    ) -> Result<Vec<Output>, String> {
        let malformed = |why: String| format!("Invalid message format: {why}");
        let frame: Vec<Value> = serde_json::from_str(text)
            .map_err(|error| malformed(format!("JSON parse error: {error}")))?;
        let parse = |event: &Value| {
            serde_json::from_value::<Event>(event.clone())
                .map_err(|error| malformed(format!("invalid event: {error}")))
        };
        let answers = match frame.as_slice() {
            [verb, event] if verb == "EVENT" => {
                return Ok(self.handle_event(client, &parse(event)?, now));
            }
            [verb, event] if verb == "AUTH" => {
                let event = parse(event)?;
                let refusal = self.handle_auth(client, &event, now).err();
                vec![json!(["OK", event.id, refusal.is_none(), refusal.unwrap_or_default()])]
            }
            [verb, Value::String(name), filters @ ..] if verb == "REQ" => {
                let filters = serde_json::from_value(filters.into());
                let filters = filters.map_err(|error| malformed(error.to_string()))?;
                self.handle_req(client, name, filters)
            }
            [verb, Value::String(name)] if verb == "CLOSE" => {
                self.clients.get_mut(&client).map(|client| client.subscriptions.remove(name));
                vec![json!(["CLOSED", name, ""])]
            }
            _ => return Err(malformed("unknown message type".into())),
        };
        Ok(answers.into_iter().map(|frame| Output::Frame(client, frame)).collect())
    }
}

impl Behaviour for Relay {
    fn information(&self) -> Option<Value> {
        let limitation = json!({ "max_message_length": self.max_frame, "auth_required": true });
        Some(json!({ "name": "Keystile's mock of a Buzz relay", "limitation": limitation }))
    }

    fn connect(&mut self, client: ClientId, challenge: &str) -> Vec<Output> {
        let auth = Auth::Challenged(challenge.to_owned());
        self.clients.insert(client, Client { auth, subscriptions: BTreeMap::new() });
        vec![Output::Frame(client, json!(["AUTH", challenge]))]
    }

    fn handle(&mut self, client: ClientId, text: &str, now: u64) -> Vec<Output> {
        if text.len() > self.max_frame {
            return vec![Output::Close(client)];
        }
        self.handle_frame(client, text, now).unwrap_or_else(|why| {
            vec![Output::Frame(client, json!(["NOTICE", format!("invalid message: {why}")]))]
        })
    }

    fn handle_http(&mut self, request: http::Request<Bytes>, now: u64) -> Response {
        match request.uri().path().starts_with("/git/") {
            true => self.serve_git(&request, now).into_response(),
            false => self.serve_media(&request, now),
        }
    }

    fn disconnect(&mut self, client: ClientId) {
        self.clients.remove(&client);
    }
}

/// Buzz takes `localhost` for `127.0.0.1`, but not `http` for `ws`.
fn same_relay(url: &str) -> Option<RelayUrl> {
    url.starts_with("ws").then(|| url.replacen("//localhost", "//127.0.0.1", 1).parse().ok())?
}
