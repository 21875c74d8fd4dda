//! The arguments of `send_message`, checked. No error quotes one.

use serde_json::{Map, Value};

use super::mentions::{MOST_MENTIONS, Mention};
use crate::domain::text::suggest;
use crate::domain::{ChannelId, Code, EventId, Refusal, parse_event_id};
use crate::modules::Call;
use crate::vault::{BUZZ, Vault};

const NAMES: [&str; 6] =
    ["channel", "content", "reply_to", "mentions", "broadcast", "idempotency_key"];
const LONGEST_OTHER_TEXT: usize = 256;
/// Buzz refuses longer text whatever its frame limit.
const LONGEST_CONTENT: usize = 262_144;

/// Two calls ask for the same post exactly when these are equal.
#[derive(Debug, Hash)]
pub(super) struct Post<'a> {
    pub channel: ChannelId,
    pub content: &'a str,
    pub reply_to: Option<EventId>,
    pub mentions: Vec<Mention<'a>>,
    pub broadcast: bool,
    pub idempotency_key: Option<&'a str>,
}

impl<'a> Post<'a> {
    pub fn parse(call: &'a Call, vault: &Vault, max_frame: Option<usize>) -> Result<Self, Refusal> {
        let given = Arguments { members: &call.arguments, vault };
        if let Some(unknown) = given.members.keys().find(|name| !NAMES.contains(&name.as_str())) {
            return Err(Refusal::invalid(format!("Unknown argument; {}", suggest(unknown, NAMES))));
        }
        let longest = max_frame.map_or(LONGEST_CONTENT, |frame| frame.min(LONGEST_CONTENT));
        Ok(Self {
            content: given.content(longest)?,
            channel: match given.filled("channel")? {
                Some(text) => text.parse().map_err(|_| bad_channel())?,
                None => only_channel(call)?,
            },
            reply_to: match given.filled("reply_to")? {
                Some(text) => Some(parse_event_id(text).ok_or_else(bad_event_id)?),
                None => None,
            },
            mentions: given.mentions()?,
            broadcast: match given.get("broadcast") {
                Some(value) => {
                    value.as_bool().ok_or_else(|| must_be("broadcast", "true or false"))?
                }
                None => false,
            },
            idempotency_key: given.filled("idempotency_key")?,
        })
    }
}

struct Arguments<'a, 'v> {
    members: &'a Map<String, Value>,
    vault: &'v Vault,
}

impl<'a> Arguments<'a, '_> {
    /// Models often fill an optional argument with "" when they mean to leave it out.
    fn get(&self, name: &str) -> Option<&'a Value> {
        self.members.get(name).filter(|value| !value.is_null() && *value != "")
    }

    /// Every string is screened, since any of them may reach the relay or come back in the result.
    fn text(&self, name: &str, value: &'a Value, longest: usize) -> Result<&'a str, Refusal> {
        let text = value.as_str().ok_or_else(|| must_be(name, "text"))?;
        if text.len() > longest {
            return Err(must_be(name, &format!("at most {longest} bytes")));
        }
        if text.contains('\0') {
            return Err(Refusal::invalid(format!("`{name}` holds a NUL character. Take it out.")));
        }
        self.vault.screen(text)?;
        Ok(text)
    }

    fn filled(&self, name: &str) -> Result<Option<&'a str>, Refusal> {
        self.get(name).map(|value| self.text(name, value, LONGEST_OTHER_TEXT)).transpose()
    }

    fn content(&self, longest: usize) -> Result<&'a str, Refusal> {
        let value = self.members.get("content").ok_or_else(|| must_be("content", "given"))?;
        if let Some(size) = value.as_str().map(str::len).filter(|size| *size > longest) {
            let message = format!(
                "The text is {size} bytes, and the relay's limit is {longest}. Send it in parts."
            );
            return Err(Refusal::new(Code::ContentTooLarge, message));
        }
        let content = self.text("content", value, longest)?;
        let is_invisible = |c: char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
        if content.chars().all(|c| c.is_whitespace() || is_invisible(c)) {
            return Err(Refusal::new(Code::EmptyContent, "`content` is blank. Write the message."));
        }
        Ok(content)
    }

    fn mentions(&self) -> Result<Vec<Mention<'a>>, Refusal> {
        let Some(value) = self.get("mentions") else { return Ok(Vec::new()) };
        let entries = value.as_array().filter(|entries| entries.len() <= MOST_MENTIONS);
        let expected = || must_be("mentions", &format!("a list of at most {MOST_MENTIONS} people"));
        let parse = |entry| Mention::parse(self.text("mentions", entry, LONGEST_OTHER_TEXT)?);
        entries.ok_or_else(expected)?.iter().map(parse).collect()
    }
}

fn only_channel(call: &Call) -> Result<ChannelId, Refusal> {
    let allowed = call.caller.channels(BUZZ, call.tool);
    if allowed.is_empty() {
        let message = "This session has no channel. Ask your operator to set its variables.";
        return Err(Refusal::new(Code::Denied, message));
    }
    let message = "This session may post in several channels. Give `channel`, a UUID.";
    allowed.sole().ok_or_else(|| Refusal::new(Code::InvalidChannel, message))
}

fn must_be(name: &str, expected: &str) -> Refusal {
    Refusal::invalid(format!("`{name}` must be {expected}."))
}

fn bad_channel() -> Refusal {
    Refusal::new(Code::InvalidChannel, "`channel` must be the channel's UUID, not its name.")
}

fn bad_event_id() -> Refusal {
    Refusal::new(Code::InvalidEventId, "`reply_to` must be an event id: 64 hex digits.")
}
