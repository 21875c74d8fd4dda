//! Reading and editing one of a protocol's own objects. What is not changed stays byte for byte.

use std::borrow::Cow;

use super::json::{Json, JsonBuf, Object, quote};
use super::tokens::Elements;
use crate::domain::text::folds_to;

/// Only a protocol's own objects are opened, and those have a handful.
const MAX_MEMBERS: usize = 1024;

/// An object whose values are still JSON text, and the longest string of its message.
#[derive(Clone, Debug, Default)]
pub struct Members<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>, &'a str);

impl<'a> Members<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        Self::of(Json::parse(text)?)
    }

    /// Returns `None` if it is not an object, or repeats a key.
    pub fn of(json: Json<'a>) -> Option<Self> {
        let (mut elements, mut members) =
            (Elements::inside(json.0, json.1, '{')?, Vec::with_capacity(4));
        while let Some(key) = elements.next().filter(|_| members.len() <= MAX_MEMBERS) {
            members.push((Json::of_valid(key).as_str()?, Cow::from(elements.next()?)));
        }
        let mut keys: Vec<&str> = members.iter().map(|(key, _)| &**key).collect();
        keys.sort_unstable();
        let is_sound = keys.len() <= MAX_MEMBERS && keys.is_sorted_by(|one, next| one != next);
        is_sound.then_some(Self(members, json.1))
    }

    /// Also returns `None` if a key differs only by case from one of `read`, as some parsers allow.
    pub fn open(json: Json<'a>, read: &[&str]) -> Option<Self> {
        Self::of(json).filter(|members| !read.iter().any(|name| members.has_variant_of(name)))
    }

    pub fn has_variant_of(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key != name && folds_to(key, name))
    }

    pub fn get(&self, name: &str) -> Option<Json<'_>> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| Json(value, self.1))
    }

    pub fn string(&self, name: &str) -> Option<String> {
        self.get(name)?.as_str().map(String::from)
    }

    pub fn is_changed(&self) -> bool {
        self.0.iter().any(|(_, value)| matches!(value, Cow::Owned(_)))
    }

    pub fn set(&mut self, name: &'a str, value: impl Into<JsonBuf>) {
        let json = Cow::Owned(value.into().between("", ""));
        match self.0.iter_mut().find(|(key, _)| key == name) {
            Some((_, value)) => *value = json,
            None => self.0.push((name.into(), json)),
        }
    }

    #[must_use]
    pub fn with(mut self, name: &'a str, value: impl Into<JsonBuf>) -> Self {
        self.set(name, value);
        self
    }

    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.0.retain(|(key, _)| key != name);
        self
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_json(&self) -> JsonBuf {
        join(self.0.iter().map(|(name, value)| (&**name, Json::of_valid(value))))
    }
}

/// Makes an object of these members.
pub fn object<'a, T: Into<JsonBuf>>(all: impl IntoIterator<Item = (&'a str, T)>) -> Members<'a> {
    all.into_iter().fold(Members::default(), |members, (name, value)| members.with(name, value))
}

fn join<'a>(members: impl Iterator<Item = (&'a str, Json<'a>)> + Clone) -> JsonBuf {
    let size: usize = members.clone().map(|(name, value)| name.len() + value.0.len() + 4).sum();
    let mut text = String::with_capacity(size + 2) + "{";
    for (name, value) in members {
        text.extend([if text.len() > 1 { "," } else { "" }, &quote(name), ":", value.0]);
    }
    JsonBuf::of_valid(text + "}")
}

impl From<Members<'_>> for JsonBuf {
    fn from(members: Members<'_>) -> Self {
        members.to_json()
    }
}

impl From<&Object> for JsonBuf {
    fn from(members: &Object) -> Self {
        join(members.iter().map(|(name, value)| (&**name, value.json())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untouched_members_keep_their_text_and_order() {
        let members = Members::parse(r#"{"z":1.50,"b":0,"a":["\u00e9", 1e999]}"#).unwrap();
        let edited = members.with("b", serde_json::json!(true)).to_json();
        assert_eq!(edited.to_string(), r#"{"z":1.50,"b":true,"a":["\u00e9", 1e999]}"#);
    }

    #[test]
    fn members_are_the_same_whether_or_not_the_longest_string_is_known() {
        let text = r#" {"a":{"b":["x","the \"longest\", one\\",{"c":"]"}],"d":1},"e":"y"}"#;
        let known = JsonBuf::parse(text.into()).unwrap();
        let place = known.place_of(known.json().get("a").unwrap());
        assert_eq!(known.json().string("e").unwrap(), "y");
        let known = known.cut(place);
        for json in [known.json(), Json::parse(text).unwrap().get("a").unwrap()] {
            let members = Members::of(json).unwrap();
            let items = Vec::from_iter(members.get("b").unwrap().items().unwrap().map(Json::text));
            assert_eq!(items, [r#""x""#, r#""the \"longest\", one\\""#, r#"{"c":"]"}"#]);
            assert_eq!(members.get("d").unwrap().text(), "1");
        }
    }

    #[test]
    fn a_key_that_we_read_has_one_spelling() {
        let open = |text| Members::open(Json::parse(text).unwrap(), &["uris"]);
        for text in [r#"{"uris":1,"uris":2}"#, r#"{"uris":1,"URIS":2}"#, r#"{"uriſ":1}"#, "[]"] {
            assert!(open(text).is_none(), "{text}");
        }
        assert!(open(r#"{"uris":1,"a":1,"A":2}"#).is_some());
    }
}
