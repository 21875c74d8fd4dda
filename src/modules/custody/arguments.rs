//! A tool's arguments, checked. No error quotes one.

use serde_json::Value;

use super::rules::allowed_channels;
use crate::domain::text::suggest;
use crate::domain::{ChannelId, Code, EventId, Refusal, Slug, Token, parse_event_id};
use crate::server::mcp::{Tool, ToolCall};

const MAX_OTHER_TEXT: usize = 256;
/// Buzz refuses longer text whatever its frame limit.
const MAX_CONTENT: usize = 262_144;
pub const MAX_PAGE: usize = 200;
pub const DEFAULT_PAGE: usize = 50;
pub const DEFAULT_PAGE_ACROSS_CHANNELS: usize = 20;

pub struct Arguments<'a> {
    call: &'a ToolCall,
    max_content: usize,
}

impl<'a> Arguments<'a> {
    /// Refuses any argument that the tool's schema does not have.
    pub fn of(call: &'a ToolCall, tool: &Tool, max_frame: Option<usize>) -> Result<Self, Refusal> {
        let known = tool.input_schema.get("properties").and_then(Value::as_object);
        let names = || known.into_iter().flat_map(|known| known.keys()).map(String::as_str);
        if let Some(unknown) = call.arguments.keys().find(|given| names().all(|n| n != *given)) {
            let hint = suggest(unknown, names());
            return Err(Refusal::invalid(format!("Unknown argument; {hint}")));
        }
        let max_content = max_frame.map_or(MAX_CONTENT, |frame| frame.min(MAX_CONTENT));
        Ok(Self { call, max_content })
    }

    /// Models often fill an optional argument with "" when they mean to leave it out.
    fn get(&self, name: &str) -> Option<&'a Value> {
        self.call.arguments.get(name).filter(|value| !value.is_null() && *value != "")
    }

    /// The pipeline has refused our own tokens. Another sidecar's are not for the relay either.
    fn checked(&self, name: &str, value: &'a Value, max: usize) -> Result<&'a str, Refusal> {
        let text = value.as_str().ok_or_else(|| must_be(name, "text"))?;
        if text.len() > max {
            return Err(must_be(name, &format!("at most {max} bytes")));
        }
        if text.contains('\0') {
            return Err(Refusal::invalid(format!("`{name}` holds a NUL character. Take it out.")));
        }
        if Token::appears_in(text) { Err(Refusal::secret_in_content()) } else { Ok(text) }
    }

    pub fn optional(&self, name: &str) -> Result<Option<&'a str>, Refusal> {
        self.get(name).map(|value| self.checked(name, value, MAX_OTHER_TEXT)).transpose()
    }

    /// Returns the text without white space around it.
    pub fn required(&self, name: &str) -> Result<&'a str, Refusal> {
        let text = self.optional(name)?.map(str::trim).filter(|text| !text.is_empty());
        text.ok_or_else(|| must_be(name, "given"))
    }

    pub fn list(&self, name: &str, max: usize) -> Result<Vec<&'a str>, Refusal> {
        let Some(value) = self.get(name) else { return Ok(Vec::new()) };
        let entries = value
            .as_array()
            .filter(|entries| entries.len() <= max && entries.iter().all(Value::is_string));
        let entries =
            entries.ok_or_else(|| must_be(name, &format!("a list of at most {max} texts")))?;
        entries.iter().map(|entry| self.checked(name, entry, MAX_OTHER_TEXT)).collect()
    }

    pub fn flag(&self, name: &str) -> Result<bool, Refusal> {
        let flag = self.get(name).map_or(Some(false), Value::as_bool);
        flag.ok_or_else(|| must_be(name, "true or false"))
    }

    pub fn limit(&self, default: usize) -> Result<usize, Refusal> {
        let Some(given) = self.get("limit") else { return Ok(default) };
        // Some models write every number with a decimal point.
        let same = |limit: &u32| given.as_f64() == Some(f64::from(*limit));
        let limit = (1..).take(MAX_PAGE).find(same).and_then(|limit| limit.try_into().ok());
        limit.ok_or_else(|| must_be("limit", &format!("a whole number from 1 to {MAX_PAGE}")))
    }

    pub fn whole_number(&self, name: &str) -> Result<Option<u32>, Refusal> {
        let read = |given: &Value| given.as_f64()?.to_string().parse().ok();
        let wrong = || must_be(name, &format!("a whole number from 0 to {}", u32::MAX));
        self.get(name).map(|given| read(given).ok_or_else(wrong)).transpose()
    }

    /// Returns text that only the size of the request limits.
    pub fn unlimited(&self, name: &str) -> Result<Option<&'a str>, Refusal> {
        self.get(name).map(|value| value.as_str().ok_or_else(|| must_be(name, "text"))).transpose()
    }

    /// Returns text of any length that the relay takes. It must be given, and null counts as "".
    pub fn long_text(&self, name: &str) -> Result<&'a str, Refusal> {
        let value = self.call.arguments.get(name).ok_or_else(|| must_be(name, "given"))?;
        if value.is_null() {
            return Ok("");
        }
        let max = self.max_content;
        if let Some(size) = value.as_str().map(str::len).filter(|size| *size > max) {
            let message = format!(
                "The text is {size} bytes, and the relay's limit is {max}. Send it in parts."
            );
            return Err(Refusal::new(Code::ContentTooLarge, message));
        }
        self.checked(name, value, max)
    }

    /// The same, but null is an error.
    pub fn text(&self, name: &str) -> Result<&'a str, Refusal> {
        match self.call.arguments.get(name) {
            Some(Value::Null) => Err(must_be(name, "text")),
            _ => self.long_text(name),
        }
    }

    pub fn content(&self) -> Result<&'a str, Refusal> {
        self.not_blank("content")
    }

    pub fn not_blank(&self, name: &str) -> Result<&'a str, Refusal> {
        let content = self.text(name)?;
        let is_invisible = |c: char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}');
        if content.chars().all(|c| c.is_whitespace() || is_invisible(c)) {
            return Err(Refusal::new(
                Code::EmptyContent,
                format!("`{name}` is blank. Write the message."),
            ));
        }
        Ok(content)
    }

    pub fn optional_event(&self, name: &str) -> Result<Option<EventId>, Refusal> {
        let parse = |text| {
            let message = format!("`{name}` must be an event id: 64 hex digits.");
            parse_event_id(text).ok_or_else(|| Refusal::new(Code::InvalidEventId, message))
        };
        self.optional(name)?.map(parse).transpose()
    }

    pub fn slug(&self) -> Result<Slug, Refusal> {
        self.required("slug")?.parse().map_err(Refusal::invalid)
    }

    pub fn event_id(&self) -> Result<EventId, Refusal> {
        self.optional_event("event_id")?.ok_or_else(|| must_be("event_id", "given"))
    }

    pub fn named_channel(&self) -> Result<Option<ChannelId>, Refusal> {
        let message = "`channel` must be the channel's UUID, not its name.";
        let channel = self.optional("channel")?.map(str::parse).transpose();
        channel.map_err(|_| Refusal::new(Code::InvalidChannel, message))
    }

    /// Returns the named channel, or else the only one that the session may use the tool in.
    pub fn channel(&self) -> Result<ChannelId, Refusal> {
        if let Some(named) = self.named_channel()? {
            return Ok(named);
        }
        let message = "This session may use several channels. Give `channel`, a UUID.";
        let allowed = allowed_channels(&self.call.context, self.call.tool)?;
        allowed.sole().ok_or_else(|| Refusal::new(Code::InvalidChannel, message))
    }
}

pub fn must_be(name: &str, expected: &str) -> Refusal {
    Refusal::invalid(format!("`{name}` must be {expected}."))
}
