//! JSON stays text, whatever its shape. A value is opened one level at a time, and only what is
//! asked for is decoded, so numbers keep their digits and members their order.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::ser::{Error, Serialize, Serializer};
use serde_json::{Value, value::RawValue};

use super::tokens::{Elements, Shape, Token, Tokens};
use crate::domain::{Code, Refusal, text::escape_unseen};

/// The text of one valid JSON value, and the longest string of its message, if that is known.
#[derive(Clone, Copy, Debug)]
pub struct Json<'a>(pub(super) &'a str, pub(super) &'a str);

/// An owned [`Json`]. It can be cut out of a message and put into another without a copy.
#[derive(Clone, Debug)]
pub struct JsonBuf {
    text: String,
    start: usize,
    longest_string: Range<usize>,
}

/// An object with its members indexed. Two are equal whatever the order of their members.
pub type Object = indexmap::IndexMap<String, JsonBuf>;

impl<'a> Json<'a> {
    pub const NULL: Self = Self::of_valid("null");
    pub const EMPTY_OBJECT: Self = Self::of_valid("{}");

    pub(super) const fn of_valid(text: &'a str) -> Self {
        Self(text, "")
    }

    /// Checks only the syntax. What will be judged and passed on goes through `parse_strict`.
    pub fn parse(text: &'a str) -> Option<Self> {
        serde_json::from_str::<IgnoredAny>(text).ok().map(|_| Self::of_valid(text.trim_ascii()))
    }

    pub fn text(self) -> &'a str {
        self.0
    }

    pub fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub fn is_object(self) -> bool {
        self.0.starts_with('{')
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.parse().ok()
    }

    pub fn as_number(self) -> Option<&'a str> {
        self.0.starts_with(|c: char| c == '-' || c.is_ascii_digit()).then_some(self.0)
    }

    pub fn as_str(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        match memchr::memchr(b'\\', inside.as_bytes()) {
            Some(_) => serde_json::from_str(self.0).ok().map(Cow::Owned),
            None => Some(inside.into()),
        }
    }

    /// Like [`Self::as_str`], but half a surrogate pair, which JavaScript can write, is replaced.
    pub fn as_str_lossy(self) -> Option<Cow<'a, str>> {
        let bytes =
            || self.0.starts_with('"').then(|| serde_json::from_str::<Bytes>(self.0).ok())?;
        self.as_str().or_else(|| Some(String::from_utf8_lossy(&bytes()?).into_owned().into()))
    }

    /// Returns the items, if it is an array.
    pub fn items(self) -> Option<impl Iterator<Item = Self> + Clone> {
        Some(Elements::inside(self.0, self.1, '[')?.map(move |item| Self(item, self.1)))
    }

    /// Returns the members. What is not an object has none.
    pub fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let parts = Elements::inside(self.0, self.1, '{').into_iter().flatten();
        let mut parts = parts.map(move |part| Self(part, self.1));
        std::iter::from_fn(move || Some((parts.next()?.as_str_lossy()?, parts.next()?)))
    }

    /// Returns each member as `"name": value`, for a person. The values must be escaped already.
    pub fn shown_members(self) -> impl Iterator<Item = String> {
        self.members()
            .map(|(name, value)| format!("{}: {}", escape_unseen(&quote(&name)), value.text()))
    }

    pub fn get(self, name: &str) -> Option<Self> {
        self.members().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn string(self, name: &str) -> Option<Cow<'a, str>> {
        self.get(name)?.as_str()
    }

    /// Returns each key, string and number, at any depth.
    pub fn leaves(self) -> impl Iterator<Item = Self> {
        Tokens::new(self.0.as_bytes()).filter_map(move |token| match token {
            Token::String(place) | Token::Number(place) => self.0.get(place).map(Self::of_valid),
            _ => None,
        })
    }

    pub fn to_object(self) -> Object {
        self.members().map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// Checks that a tree of it would take a small multiple of its text. Call it before a caller's
    /// JSON becomes a `Value`, where `{"":0}` takes 700 bytes.
    pub fn check_tree_size(self) -> Result<Self, Refusal> {
        let size = Tokens::new(self.0.as_bytes()).map(|token| match token {
            Token::OpenObject => 700,
            Token::OpenArray => 160,
            Token::Close => 0,
            Token::String(_) | Token::Number(_) | Token::Word => 64,
        });
        let message = "The JSON has too many small values for anything that is served here.";
        let fits = size.sum::<usize>() <= 4 * self.0.len() + (512 << 10);
        fits.then_some(self).ok_or(Refusal::new(Code::TooLarge, message))
    }

    /// Converts what we read ourselves and do not pass on. Long numbers are rounded.
    pub fn to_value(self) -> Value {
        serde_json::from_str(self.0).unwrap_or_default()
    }
}

/// The order of members does not count. Strings and numbers must be spelled alike.
impl PartialEq for Json<'_> {
    fn eq(&self, other: &Self) -> bool {
        let members = |json: Self| std::collections::BTreeMap::from_iter(json.members());
        self.0 == other.0
            || self.is_object() && other.is_object() && members(*self) == members(*other)
            || self.items().zip(other.items()).is_some_and(|(ours, theirs)| ours.eq(theirs))
    }
}

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.items() {
            Some(items) => to.collect_seq(items),
            None if self.is_object() => to.collect_map(self.members()),
            None => serde_json::from_str::<&RawValue>(self.0).map_err(Error::custom)?.serialize(to),
        }
    }
}

impl JsonBuf {
    pub(super) fn of_valid(text: String) -> Self {
        Self { text, start: 0, longest_string: 0..0 }
    }

    pub fn encode(value: &impl Serialize) -> Self {
        serde_json::to_string(value).map_or_else(|_| Json::NULL.into(), Self::of_valid)
    }

    /// Checks only the syntax, and gives back what fails. Line breaks become spaces.
    pub fn parse(text: String) -> Result<Self, String> {
        Self::parse_with_depth(text).map(|(json, _)| json)
    }

    pub fn parse_with_depth(text: String) -> Result<(Self, usize), String> {
        let valid = Json::parse(text.trim_start_matches('\u{feff}'));
        let Some(valid) = valid else { return Err(text) };
        let (place, Shape { depth, has_line_break, longest_string }) =
            (place_in(&text, valid), Shape::of(&text));
        let text = if has_line_break { text.replace(['\n', '\r'], " ") } else { text };
        Ok((Self { text, start: 0, longest_string }.cut(place), depth))
    }

    /// Returns the length of its text.
    pub fn size(&self) -> usize {
        self.text.len() - self.start
    }

    pub fn json(&self) -> Json<'_> {
        let longest_string = self.text.get(self.longest_string.clone()).unwrap_or_default();
        Json(self.text.get(self.start..).unwrap_or_default(), longest_string)
    }

    /// Returns where a part of it is, for [`Self::cut`].
    pub fn place_of(&self, part: Json<'_>) -> Place {
        place_in(&self.text, part)
    }

    #[must_use]
    pub fn cut(mut self, Place(place): Place) -> Self {
        self.text.truncate(self.text.floor_char_boundary(place.end));
        Self { start: self.text.floor_char_boundary(place.start), ..self }
    }

    /// Returns its text between two others. That is done in place, since it may be megabytes.
    pub fn between(mut self, before: &str, after: &str) -> String {
        self.text.reserve_exact(before.len().saturating_sub(self.start) + after.len());
        self.text.replace_range(..self.start, before);
        self.text + after
    }

    #[must_use]
    pub fn rewrite_strings(self, rewrite: impl Fn(&str) -> Option<String>) -> Self {
        rewrite_strings(self.json().0, rewrite).map_or(self, Self::of_valid)
    }
}

/// Where a value is in a [`JsonBuf`].
pub struct Place(Range<usize>);

fn place_in(text: &str, Json(part, _): Json<'_>) -> Place {
    let start = part.as_ptr().addr().saturating_sub(text.as_ptr().addr());
    Place(start..start + part.len())
}

/// Offers each string, however it is escaped, and each number. All else stays byte for byte.
/// Returns `None` if nothing was changed.
pub fn rewrite_strings(json: &str, rewrite: impl Fn(&str) -> Option<String>) -> Option<String> {
    let (mut rewritten, mut copied) = (Vec::new(), 0);
    let mut tokens = Tokens::new(json.as_bytes()).peekable();
    while let Some(token) = tokens.next() {
        let is_number = matches!(token, Token::Number(_));
        let (Token::String(mut place) | Token::Number(mut place)) = token else { continue };
        // The numbers of a list are one text, since they may be the bytes of a secret.
        while let Some(Token::Number(next)) =
            tokens.next_if(|it| is_number && matches!(it, Token::Number(_)))
        {
            place.end = next.end;
        }
        let written = json.get(place.clone()).unwrap_or_default();
        let decoded = if is_number { None } else { Json::of_valid(written).as_str_lossy() };
        let changed = rewrite(&decoded.unwrap_or(written.into()));
        if let Some(text) = changed {
            rewritten.reserve(json.len() - copied);
            rewritten
                .extend_from_slice(json.as_bytes().get(copied..place.start).unwrap_or_default());
            let _ = serde_json::to_writer(&mut rewritten, &text);
            copied = place.end;
        }
    }
    rewritten.extend_from_slice(json.as_bytes().get(copied..).filter(|_| copied > 0)?);
    Some(String::from_utf8(rewritten).unwrap_or_default())
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

impl PartialEq for JsonBuf {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl fmt::Display for JsonBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.json().0)
    }
}

impl From<Json<'_>> for JsonBuf {
    fn from(json: Json<'_>) -> Self {
        Self::of_valid(json.0.to_owned())
    }
}

impl From<Value> for JsonBuf {
    fn from(value: Value) -> Self {
        Self::encode(&value)
    }
}

/// Makes a JSON string.
impl From<&str> for JsonBuf {
    fn from(text: &str) -> Self {
        Self::of_valid(quote(text))
    }
}

/// Makes an array.
impl<T: Into<Self>> FromIterator<T> for JsonBuf {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut text = String::from("[");
        for item in items {
            text.extend([if text.len() > 1 { "," } else { "" }, item.into().json().0]);
        }
        Self::of_valid(text + "]")
    }
}
