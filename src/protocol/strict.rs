//! JSON that every parser reads alike: no repeated keys, and bounded depth.

use std::cell::{Cell, RefCell};
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::tokens::{Token, Tokens};
use super::{Json, Object};

/// The most that a depth limit can be. `serde_json` itself stops at 128.
pub const DEEPEST: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    Syntax,
    RepeatedKey,
    TooDeep { limit: usize },
}

pub fn parse_strict(bytes: &[u8], max_depth: usize) -> Result<Json, JsonError> {
    let cause = Cell::new(JsonError::Syntax);
    let mut parser = serde_json::Deserializer::from_slice(bytes);
    let tokens = RefCell::new(Tokens::new(bytes));
    Strict { depth: 0, max_depth, cause: &cause, bytes, tokens: &tokens }
        .deserialize(&mut parser)
        .and_then(|value| parser.end().map(|()| value))
        .map_err(|_| cause.get())
}

#[derive(Clone, Copy)]
struct Strict<'a, 't> {
    depth: usize,
    max_depth: usize,
    cause: &'a Cell<JsonError>,
    bytes: &'t [u8],
    tokens: &'a RefCell<Tokens<'t>>,
}

impl Strict<'_, '_> {
    fn refuse<E: Error>(self, cause: JsonError) -> E {
        self.cause.set(cause);
        E::custom("refused")
    }

    /// `serde_json` gives only a number's rounded value, but visits numbers in the text's order.
    fn next_number<E: Error>(self) -> Result<Json, E> {
        let place = |token| if let Token::Number(place) = token { Some(place) } else { None };
        let digits = self.tokens.borrow_mut().find_map(place).and_then(|at| self.bytes.get(at));
        let text = digits.and_then(|digits| str::from_utf8(digits).ok());
        text.map(|text| Json::Number(text.to_owned())).ok_or_else(|| self.refuse(JsonError::Syntax))
    }

    fn descend<E: Error>(self) -> Result<Self, E> {
        match self.depth < self.max_depth {
            true => Ok(Self { depth: self.depth + 1, ..self }),
            false => Err(self.refuse(JsonError::TooDeep { limit: self.max_depth })),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_, '_> {
    type Value = Json;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_, '_> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Json, E> {
        self.next_number()
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Json, E> {
        self.next_number()
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Json, E> {
        self.next_number()
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        let inner = self.descend()?;
        let mut array = Vec::new();
        while let Some(item) = items.next_element_seed(inner)? {
            array.push(item);
        }
        Ok(Json::Array(array))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Json, A::Error> {
        let inner = self.descend()?;
        let mut object = Object::new();
        while let Some(key) = members.next_key::<String>()? {
            // `serde_json` reads the string under such a key as more JSON, which nobody checked.
            if key.starts_with("$serde_json::private") {
                return Err(self.refuse(JsonError::Syntax));
            }
            if object.insert(key, members.next_value_seed(inner)?).is_some() {
                return Err(self.refuse(JsonError::RepeatedKey));
            }
        }
        Ok(object.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_repeated_at_any_depth_and_in_any_escaping() {
        for json in [r#"{"a":1,"a":1}"#, r#"[{"x":{"a":1,"\u0061":2}}]"#] {
            assert_eq!(parse_strict(json.as_bytes(), 8), Err(JsonError::RepeatedKey), "{json}");
        }
    }

    #[test]
    fn numbers_keep_their_text_and_members_their_order() {
        let text =
            r#"{"z":"1\"2","a":[9007199254740993,-0,1.10,1E+2,123456789012345678901234567890]}"#;
        assert_eq!(parse_strict(text.as_bytes(), 8).unwrap().to_string(), text);
    }

    #[test]
    fn depth_is_exact() {
        let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse_strict(nested(DEEPEST).as_bytes(), DEEPEST).is_ok());
        let too_deep = parse_strict(nested(DEEPEST + 1).as_bytes(), DEEPEST);
        assert_eq!(too_deep, Err(JsonError::TooDeep { limit: DEEPEST }));
    }

    #[test]
    fn what_another_parser_might_read_differently_is_refused() {
        let smuggled = br#"{"$serde_json::private::RawValue":"{\"a\":1,\"a\":2}"}"#;
        for json in [&b"{}{}"[..], br#""\ud800""#, b"\"\xff\"", b"", smuggled] {
            assert_eq!(parse_strict(json, 8), Err(JsonError::Syntax));
        }
    }
}
