//! Looking into JSON one level at a time, so that what is not changed stays byte for byte.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use indexmap::IndexMap;
use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::tokens::{Token, Tokens};
use crate::domain::text::fold_case;

/// Only the protocol's own objects are opened, and those have a handful.
const MOST_MEMBERS: usize = 1024;

/// An object whose values are still JSON text.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(IndexMap<String, Cow<'a, str>>);

impl<'a> Members<'a> {
    /// Nothing if it is not an object, or repeats a key.
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let members = parser.deserialize_map(Self::default()).ok()?;
        parser.end().ok().map(|()| members)
    }

    /// Also nothing if a key differs only by case from one of `read`, which some parsers allow.
    pub fn parse_reading(text: &'a str, read: &[&str]) -> Option<Self> {
        let is_variant = |key: &String| {
            !read.contains(&key.as_str()) && {
                let folded = fold_case(key);
                read.iter().any(|name| name.eq_ignore_ascii_case(&folded))
            }
        };
        Self::parse(text).filter(|members| !members.0.keys().any(is_variant))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(AsRef::as_ref)
    }

    pub fn string(&self, name: &str) -> Option<String> {
        string(self.get(name)?)
    }

    pub fn is_changed(&self) -> bool {
        self.0.values().any(|value| matches!(value, Cow::Owned(_)))
    }

    pub fn set(&mut self, name: &str, json: impl Into<String>) {
        self.0.insert(name.to_owned(), Cow::Owned(json.into()));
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

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = members.next_entry::<String, &RawValue>()? {
            if self.0.insert(name, value.get().into()).is_some() || self.0.len() > MOST_MEMBERS {
                return Err(A::Error::custom("a key is repeated, or there are too many"));
            }
        }
        Ok(self)
    }
}

/// Where a slice of the text is in it.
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

pub fn items(text: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

pub fn only_item(text: &str) -> Option<&str> {
    serde_json::from_str(text).ok().map(|[item]: [&RawValue; 1]| item.get())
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
    for token in Tokens::new(json.as_bytes()) {
        let (Token::String(place) | Token::Number(place)) = token else { continue };
        let written = json.get(place.clone()).unwrap_or_default();
        let decoded = match written.contains('\\') {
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

/// Valid JSON has line breaks only between its tokens, where a space does as well.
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
            assert!(Members::parse_reading(text, &["uris"]).is_none(), "{text}");
        }
        assert!(Members::parse_reading(r#"{"uris":1,"a":1,"A":2}"#, &["uris"]).is_some());
    }
}
