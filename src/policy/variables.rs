//! A role's variables. A value is a literal in one canonical spelling, never a pattern.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::de::{Deserializer, Error, MapAccess, Visitor};
use serde::{Deserialize, de::value::MapAccessDeserializer};

use super::values::Text;
use crate::domain::{Uuid, parse_event_id, parse_public_key, text::is_unreserved};

pub(super) const MAX_SEGMENT_LEN: usize = 255;

/// The values that a session has. A variable that is missing here is unset.
pub type Vars = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VarType {
    Uuid,
    Int,
    Hex64,
    Segment,
    OneOf(Arc<[String]>),
}

impl VarType {
    pub(super) const NAMES: [&str; 4] = ["uuid", "int", "hex64", "segment"];

    pub(super) fn named(name: &str) -> Option<Self> {
        let kinds = [Self::Uuid, Self::Int, Self::Hex64, Self::Segment];
        Self::NAMES.into_iter().zip(kinds).find(|(known, _)| *known == name).map(|(_, kind)| kind)
    }

    /// Whether the text is a value in its canonical spelling. Most texts fail with no allocation.
    pub(super) fn is_canonical(&self, text: &str) -> bool {
        let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        match self {
            Self::Uuid => {
                let is_right = |(at, byte)| match at {
                    8 | 13 | 18 | 23 => byte == b'-',
                    _ => is_hex(byte),
                };
                text.len() == 36 && text.bytes().enumerate().all(is_right)
            }
            Self::Int => {
                let digits = text.strip_prefix('-').unwrap_or(text);
                text == "0" || !digits.starts_with(['0', '+']) && text.parse::<i64>().is_ok()
            }
            Self::Hex64 => text.len() == 64 && text.bytes().all(is_hex),
            Self::Segment => is_segment(text),
            Self::OneOf(choices) => choices.iter().any(|choice| choice == text),
        }
    }

    /// Returns the canonical spelling of a value, or what was expected.
    pub fn canonical(&self, value: &str) -> Result<String, &'static str> {
        match self {
            Self::Uuid => value.parse().map(|id: Uuid| id.to_string()),
            Self::Int => value.parse().map(|n: i64| n.to_string()).or(Err("expected an integer")),
            Self::Hex64 => parse_event_id(value)
                .map(|id| id.to_hex())
                .or_else(|| parse_public_key(value).map(|key| key.to_hex()))
                .ok_or("expected 64 hex digits or an npub"),
            Self::Segment => is_segment(value)
                .then(|| value.to_owned())
                .ok_or("expected 1 to 255 of A-Z, a-z, 0-9, `-`, `.`, `_` and `~`"),
            Self::OneOf(choices) => Some(canonical_choice(value))
                .filter(|choice| choices.contains(choice))
                .ok_or("expected one of the values that the role lists"),
        }
    }

    pub(super) fn holds_uuids(&self) -> bool {
        match self {
            Self::Uuid => true,
            Self::OneOf(choices) => choices.iter().all(|id| id.parse::<Uuid>().is_ok()),
            Self::Int | Self::Hex64 | Self::Segment => false,
        }
    }
}

fn is_segment(value: &str) -> bool {
    (1..=MAX_SEGMENT_LEN).contains(&value.len())
        && !matches!(value, "." | "..")
        && value.chars().all(is_unreserved)
}

/// A hyphenated UUID is the same choice in either case. All else is taken as written.
fn canonical_choice(value: &str) -> String {
    let uuid = VarType::Uuid.canonical(value).ok().filter(|id| id.eq_ignore_ascii_case(value));
    uuid.unwrap_or_else(|| value.to_owned())
}

impl<'de> Deserialize<'de> for VarType {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NameOrChoices)
    }
}

struct NameOrChoices;

impl<'de> Visitor<'de> for NameOrChoices {
    type Value = VarType;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a type's name or { one_of = […] }")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<VarType, E> {
        VarType::named(name).ok_or_else(|| E::unknown_variant(name, &VarType::NAMES))
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<VarType, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Spec {
            one_of: Vec<Text>,
        }
        let choices = Spec::deserialize(MapAccessDeserializer::new(members))?.one_of;
        if choices.is_empty() {
            return Err(A::Error::custom("`one_of` is empty, so no value could be given"));
        }
        Ok(VarType::OneOf(choices.iter().map(|choice| canonical_choice(&choice.0)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nostr::key::Keys;
    use nostr::nips::nip19::ToBech32;

    #[test]
    fn every_spelling_of_a_value_becomes_one() {
        let key = Keys::generate().public_key();
        let uuid = "3f0c1a52-7b1e-4c55-9d0a-6e2f8b7c4d11";
        for (kind, given, canonical) in [
            (VarType::Uuid, uuid.to_uppercase(), uuid.to_owned()),
            (VarType::Uuid, uuid.replace('-', ""), uuid.to_owned()),
            (VarType::OneOf([uuid.into()].into()), uuid.to_uppercase(), uuid.to_owned()),
            (VarType::Hex64, key.to_bech32().unwrap(), key.to_hex()),
            (VarType::Hex64, key.to_hex().to_uppercase(), key.to_hex()),
            (VarType::Int, "007".into(), "7".into()),
        ] {
            assert!(kind.is_canonical(&canonical) && !kind.is_canonical(&given), "{given}");
            assert_eq!(kind.canonical(&given), Ok(canonical));
        }
    }

    #[test]
    fn no_value_is_a_pattern_or_a_path() {
        let choices = VarType::OneOf(["a".into()].into());
        for kind in [VarType::Uuid, VarType::Int, VarType::Hex64, VarType::Segment, choices] {
            for value in ["*", "{channel}", "..", "a/b", "%2f", ""] {
                assert!(kind.canonical(value).is_err(), "{kind:?} took {value}");
            }
        }
    }
}
