//! An event from a client, read as the tool call that it amounts to.

use futures_util::future::OptionFuture;
use nostr::event::Event;
use serde_json::{Map, Value, json};

use super::reasons::lacks;
use super::request::{NostrRequest, event_in};
use crate::domain::{Code, EventId, Refusal, kind, parse_event_id, parse_public_key};
use crate::modules::custody::message::{not_found, reacted_to};
use crate::modules::custody::schema::{joined, members};
use crate::modules::custody::tools::*;
use crate::os;
use crate::relay::Wanted;
use crate::server::mcp::{CallError, call_tool};

/// Buzz has the same limit. It also keeps an old event from being posted again once its id is forgotten.
const FRESH_FOR_SECONDS: u64 = 900;

const STANDING_ALONE: [u16; 4] = [kind::CHAT_MESSAGE, kind::FORUM_POST, kind::DIFF, kind::CANVAS];

const MESSAGE_TAGS: &str = "A message takes one `h` tag, an `e` tag marked `root` and one marked \
    `reply`, `p` tags and `broadcast`. A diff takes `repo`, `commit`, `file` and `description` in place of the last two";
const OTHER_TAGS: &str = "This kind takes one `e` tag, and one `h` tag";

/// Returns the answer to a post, in the shape of Buzz's HTTP route.
fn accepted(id: EventId, message: &str) -> Value {
    json!({ "event_id": id, "accepted": true, "message": message })
}

/// The tags that some tool has a place for.
#[derive(Default)]
struct Tags<'e> {
    channel: Option<&'e str>,
    target: Option<EventId>,
    root: Option<EventId>,
    mentions: Vec<&'e str>,
    broadcast: bool,
    /// A diff's, by name.
    details: Map<String, Value>,
}

impl<'e> Tags<'e> {
    fn read(event: &'e Event, is_message: bool) -> Result<Self, Refusal> {
        let (mut read, is_diff) = (Self::default(), event.kind.as_u16() == kind::DIFF);
        for tag in event.tags.iter() {
            let words: Vec<&str> = tag.as_slice().iter().map(String::as_str).collect();
            let once = |place: &mut Option<EventId>, id| {
                parse_event_id(id).is_some_and(|id| place.replace(id).is_none())
            };
            let fits = match (words.as_slice(), is_message) {
                (["auth", ..], _) => true,
                ([name, value], _) if is_diff && DIFF_DETAILS.contains(name) => {
                    read.details.insert((*name).into(), (*value).into()).is_none()
                }
                // Buzz's command derives these from the others.
                (["l" | "alt", _], _) if is_diff => true,
                (["h", id, ..], _) => !id.is_empty() && read.channel.replace(id).is_none(),
                (["e", id, _, "root", ..], true) => once(&mut read.root, id),
                (["e", id, _, "reply", ..], true) => once(&mut read.target, id),
                (["e", id, ..], false) => once(&mut read.target, id),
                (["p", key, ..], true) if !is_diff => {
                    read.mentions.push(key);
                    true
                }
                (["broadcast", "1"], true) if !is_diff => {
                    !std::mem::replace(&mut read.broadcast, true)
                }
                _ => false,
            };
            if !fits {
                let allowed = if is_message { MESSAGE_TAGS } else { OTHER_TAGS };
                let message = format!("{allowed}. Keystile signs no others.");
                return Err(Refusal::new(Code::Unsupported, message));
            }
        }
        Ok(read)
    }
}

impl NostrRequest {
    pub async fn publish(self, event: Value) -> Result<Value, Refusal> {
        let event = &event_in(event)?;
        if event.pubkey != self.stand_in || event.verify().is_err() {
            return Err(Refusal::invalid("The event must be signed by the key that signed in."));
        }
        if event.created_at.as_secs().abs_diff(os::now().unix_seconds()) > FRESH_FOR_SECONDS {
            return Err(Refusal::invalid("The event's timestamp is too far from our time."));
        }
        let slot = self.client.aliases.slot(event.id);
        let mut posted = slot.lock().await;
        if let Some(id) = *posted {
            return Ok(accepted(id, "duplicate:"));
        }
        let (tool, arguments) = self.as_call(event).await?;
        let Self { custody, context, abandoned, .. } = self;
        let result = match call_tool(custody, context, tool, arguments, abandoned).await {
            Ok(result) => result,
            Err(CallError::Refused(refusal)) => return Err(refusal),
            Err(CallError::UnknownTool(_)) => return Err(lacks(tool)),
        };
        *posted = result
            .get("event_id")
            .or(result.get("version"))
            .and_then(Value::as_str)
            .and_then(parse_event_id);
        let id = posted.ok_or_else(|| Refusal::new(Code::Internal, "The call gave no id."))?;
        Ok(accepted(id, ""))
    }

    async fn as_call(&self, event: &Event) -> Result<(&'static str, Map<String, Value>), Refusal> {
        let tool = match event.kind.as_u16() {
            kind::CHAT_MESSAGE | kind::FORUM_POST | kind::FORUM_COMMENT => SEND_MESSAGE,
            kind::DIFF => SEND_DIFF,
            kind::CANVAS => SET_CANVAS,
            kind::EDIT => EDIT_MESSAGE,
            kind::DELETE_MESSAGE => DELETE_MESSAGE,
            kind::REACTION => ADD_REACTION,
            kind::DELETION => REMOVE_REACTION,
            _ => {
                let message = "Keystile signs messages (kinds 9, 45001 and 45003), diffs (40008), canvases (40100), \
                    edits (40003), deletions \
                    (9005), reactions (7) and their removal (5), and no other kind.";
                return Err(Refusal::new(Code::Unsupported, message));
            }
        };
        let tags = Tags::read(event, matches!(tool, SEND_MESSAGE | SEND_DIFF))?;
        let target = match tags.target.or(tags.root) {
            Some(id) => Some(self.client.aliases.real(id).await),
            None if STANDING_ALONE.contains(&event.kind.as_u16()) => None,
            None => return Err(Refusal::invalid("This kind needs an `e` tag.")),
        };
        let (content, channel) = (event.content.as_str(), tags.channel);
        let key = format!("event {}", event.id);
        let arguments = match (tool, target) {
            (SEND_MESSAGE | SEND_DIFF | SET_CANVAS, _) if channel.is_none() => {
                return Err(Refusal::new(Code::InvalidChannel, "A message needs an `h` tag."));
            }
            (SEND_MESSAGE, _) => {
                let real = |key: &&str| parse_public_key(key).map(|key| self.real_key(key));
                let keys: Option<Vec<_>> = tags.mentions.iter().map(real).collect();
                json!({
                    "content": content,
                    "reply_to": target,
                    "mentions": keys.ok_or_else(|| Refusal::invalid("A `p` tag holds no public key."))?,
                    "broadcast": tags.broadcast,
                    "idempotency_key": key,
                })
            }
            (SEND_DIFF, _) => joined(
                tags.details.into(),
                json!({ "diff": content, "reply_to": target, "idempotency_key": key }),
            ),
            // Nostr has no versions, so here the last write wins.
            (SET_CANVAS, _) => {
                let (relay, id) =
                    (self.relay_for(SET_CANVAS), channel.and_then(|it| it.parse().ok()));
                let current =
                    OptionFuture::from(id.map(|id| relay.canvas(id))).await.transpose()?.flatten();
                json!({ "content": content, "version": current.map(|it| it.id) })
            }
            (REMOVE_REACTION, Some(reaction)) => {
                let (message, emoji) = self.own_reaction(reaction).await?;
                json!({ "event_id": message, "emoji": emoji })
            }
            (ADD_REACTION, _) if content.is_empty() => json!({ "event_id": target, "emoji": "+" }),
            (ADD_REACTION, _) => json!({ "event_id": target, "emoji": content }),
            (EDIT_MESSAGE, _) => json!({ "event_id": target, "content": content }),
            _ => json!({ "event_id": target }),
        };
        let mut arguments = members(arguments);
        arguments.insert("channel".into(), channel.into());
        Ok((tool, arguments))
    }

    /// Returns the reaction's message and emoji.
    async fn own_reaction(&self, id: EventId) -> Result<(EventId, String), Refusal> {
        let event = self.relay_for(REMOVE_REACTION).look_up(None, Wanted::Event(id)).await?.pop();
        let ours =
            event.filter(|it| it.kind.as_u16() == kind::REACTION && it.pubkey == self.custody.key);
        ours.and_then(|it| Some((reacted_to(&it)?, it.content))).ok_or_else(not_found)
    }
}
