//! Looking into JSON one level at a time, so that what is not changed stays byte for byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use serde::de::{Deserializer, IgnoredAny, Visitor};

use super::tokens::{Elements, Token, Tokens};
use crate::domain::text::folds_to;

/// Only the protocol's own objects are opened, and those have a handful.
const MAX_MEMBERS: usize = 1024;

/// An object whose values are still JSON text.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl<'a> Members<'a> {
    /// Returns `None` if the text is not an object, or repeats a key.
    pub fn parse(text: &'a str) -> Option<Self> {
        is_json(text).then(|| Self::split(text))?
    }

    /// Opens a part of what [`Self::parse`] has taken, without checking its syntax again. Also returns
    /// `None` if a key differs only by case from one of `read`, which some parsers allow.
    pub fn open(text: &'a str, read: &[&str]) -> Option<Self> {
        debug_assert!(is_json(text));
        let is_variant =
            |key: &str| !read.contains(&key) && read.iter().any(|name| folds_to(key, name));
        Self::split(text).filter(|members| !members.0.iter().any(|(key, _)| is_variant(key)))
    }

    fn split(text: &'a str) -> Option<Self> {
        let (mut elements, mut members) = (Elements::inside(text, '{')?, Vec::with_capacity(4));
        while let Some(key) = elements.next().filter(|_| members.len() <= MAX_MEMBERS) {
            members.push((decode(key)?, Cow::from(elements.next()?)));
        }
        let mut keys: Vec<&str> = members.iter().map(|(key, _)| &**key).collect();
        keys.sort_unstable();
        let is_sound = keys.len() <= MAX_MEMBERS && keys.is_sorted_by(|one, next| one != next);
        is_sound.then_some(Self(members))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn string(&self, name: &str) -> Option<String> {
        string(self.get(name)?)
    }

    pub fn is_changed(&self) -> bool {
        self.0.iter().any(|(_, value)| matches!(value, Cow::Owned(_)))
    }

    pub fn set(&mut self, name: &str, json: impl Into<String>) {
        let json = Cow::Owned(json.into());
        match self.0.iter_mut().find(|(key, _)| key == name) {
            Some((_, value)) => *value = json,
            None => self.0.push((name.to_owned().into(), json)),
        }
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_json(&self) -> String {
        let size: usize = self.0.iter().map(|(name, value)| name.len() + value.len() + 4).sum();
        let mut text = String::with_capacity(size + 2);
        text.push('{');
        for (place, (name, value)) in self.0.iter().enumerate() {
            text.extend([if place == 0 { "" } else { "," }, &quote(name), ":", value]);
        }
        text.push('}');
        text
    }
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Decodes a string of valid JSON.
fn decode(written: &str) -> Option<Cow<'_, str>> {
    match written.contains('\\') {
        true => string(written).map(Cow::from),
        false => Some(written.strip_prefix('"')?.strip_suffix('"')?.into()),
    }
}

/// Returns where a slice of the text is in it.
pub fn place_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr().saturating_sub(text.as_ptr().addr());
    start..start + part.len()
}

/// Keeps only that part, without a second copy: it may be megabytes.
pub fn narrow(mut text: String, to: Range<usize>) -> String {
    if text.get(to.clone()).is_some() {
        text.truncate(to.end);
        text.drain(..to.start);
    }
    text
}

/// Returns the items of an array within what [`Members::parse`] has taken.
pub fn items(text: &str) -> Option<Vec<&str>> {
    debug_assert!(is_json(text));
    Elements::inside(text, '[').map(Iterator::collect)
}

pub fn only_item(text: &str) -> Option<&str> {
    items(text)?.try_into().ok().map(|[item]: [&str; 1]| item)
}

pub fn array(items: &[impl AsRef<str>]) -> String {
    format!("[{}]", items.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(","))
}

pub fn string(text: &str) -> Option<String> {
    serde_json::from_str(text).ok()
}

/// Like [`string`], but half a surrogate pair, which JavaScript can write, is replaced.
pub fn lossy_string(text: &str) -> Option<String> {
    struct Lossy;

    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
            Ok(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    serde_json::Deserializer::from_str(text).deserialize_bytes(Lossy).ok()
}

pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// Offers each string, however it is escaped, and each number. All else stays byte for byte.
pub fn rewrite_strings(json: String, rewrite: impl Fn(&str) -> Option<String>) -> String {
    let (mut rewritten, mut copied) = (String::new(), 0);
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
        let decoded = match memchr::memchr(b'\\', written.as_bytes()).is_some() {
            true => lossy_string(written).unwrap_or_default().into(),
            false => Cow::from(written.trim_matches('"')),
        };
        if let Some(text) = rewrite(&decoded) {
            rewritten.extend([json.get(copied..place.start).unwrap_or_default(), &quote(&text)]);
            copied = place.end;
        }
    }
    if copied == 0 { json } else { rewritten + json.get(copied..).unwrap_or_default() }
}

/// Replaces line breaks by spaces. Valid JSON has them only between its tokens.
pub fn on_one_line(json: String) -> String {
    match memchr::memchr2(b'\n', b'\r', json.as_bytes()) {
        Some(_) => json.replace(['\n', '\r'], " "),
        None => json,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untouched_members_keep_their_text_and_order() {
        let mut members = Members::parse(r#"{"z":1.50,"b":0,"a":["\u00e9", 1e999]}"#).unwrap();
        members.set("b", "true");
        assert_eq!(members.to_json(), r#"{"z":1.50,"b":true,"a":["\u00e9", 1e999]}"#);
    }

    #[test]
    fn a_key_that_we_read_has_one_spelling() {
        for text in [r#"{"uris":1,"uris":2}"#, r#"{"uris":1,"URIS":2}"#, r#"{"uriſ":1}"#, "[]"] {
            assert!(Members::open(text, &["uris"]).is_none(), "{text}");
        }
        assert!(Members::open(r#"{"uris":1,"a":1,"A":2}"#, &["uris"]).is_some());
    }
}
