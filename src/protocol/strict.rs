//! JSON that every parser reads alike: no repeated keys, and bounded depth.

use std::fmt;
use std::ops::Range;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::json::{JsonBuf, quote};
use super::tokens::{Token, Tokens};

/// The most that a depth limit can be. `serde_json` itself stops at 128.
pub const DEEPEST: usize = 120;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonError {
    Syntax,
    RepeatedKey,
    TooDeep { limit: usize },
}

/// Returns the value written afresh from what was checked: on one line, with the fewest escapes.
pub fn parse_strict(bytes: &[u8], max_depth: usize) -> Result<JsonBuf, JsonError> {
    let input = str::from_utf8(bytes).map_err(|_| JsonError::Syntax)?;
    let (tokens, output) = (Tokens::new(bytes), String::with_capacity(bytes.len()));
    let (cause, keys) = (JsonError::Syntax, Vec::new());
    let mut strict = Strict { input, tokens, output, keys, depth: 0, max_depth, cause };
    let mut parser = serde_json::Deserializer::from_str(input);
    strict.deserialize(&mut parser).and_then(|()| parser.end()).map_err(|_| strict.cause)?;
    Ok(JsonBuf::of_valid(strict.output))
}

struct Strict<'t> {
    input: &'t str,
    tokens: Tokens<'t>,
    output: String,
    /// Where the keys of the objects that are still open are in the output.
    keys: Vec<Range<usize>>,
    depth: usize,
    max_depth: usize,
    cause: JsonError,
}

impl Strict<'_> {
    fn refuse<E: Error>(&mut self, cause: JsonError) -> Result<(), E> {
        self.cause = cause;
        Err(E::custom("refused"))
    }

    fn write<E>(&mut self, text: &str) -> Result<(), E> {
        self.output.push_str(text);
        Ok(())
    }

    /// `serde_json` gives only a number's rounded value, but visits numbers in the text's order.
    fn next_number<E: Error>(&mut self) -> Result<(), E> {
        let place = |token| if let Token::Number(place) = token { Some(place) } else { None };
        let digits = self.tokens.find_map(place).and_then(|place| self.input.get(place));
        self.write(digits.ok_or_else(|| E::custom("no number"))?)
    }

    fn open<E: Error>(&mut self, bracket: &str) -> Result<(), E> {
        self.depth += 1;
        match self.depth > self.max_depth {
            true => self.refuse(JsonError::TooDeep { limit: self.max_depth }),
            false => self.write(bracket),
        }
    }

    fn close<E>(&mut self, bracket: &str) -> Result<(), E> {
        self.depth -= 1;
        self.output.truncate(self.output.trim_end_matches(',').len());
        self.write(bracket)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Strict<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Strict<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.write("null")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.write(if value { "true" } else { "false" })
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<(), E> {
        self.next_number()
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<(), E> {
        self.next_number()
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<(), E> {
        self.next_number()
    }

    /// A string is borrowed only if it has no escapes.
    fn visit_borrowed_str<E>(self, value: &str) -> Result<(), E> {
        ["\"", value, "\""].into_iter().try_for_each(|part| self.write(part))
    }

    fn visit_str<E>(self, value: &str) -> Result<(), E> {
        self.write(&quote(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.open("[")?;
        while items.next_element_seed(&mut *self)?.is_some() {
            self.write(",")?;
        }
        self.close("]")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.open("{")?;
        let (first, mut start) = (self.keys.len(), self.output.len());
        while members.next_key_seed(&mut *self)?.is_some() {
            // `serde_json` reads the string under such a key as more JSON, which nobody checked.
            if self.output.split_at(start).1.starts_with("\"$serde_json::private") {
                return self.refuse(JsonError::Syntax);
            }
            self.keys.push(start..self.output.len());
            self.write(":").and(members.next_value_seed(&mut *self)).and(self.write(","))?;
            start = self.output.len();
        }
        let key = |place: &Range<usize>| self.output.as_bytes().get(place.clone());
        let own = self.keys.split_at_mut(first).1;
        own.sort_unstable_by_key(key);
        if !own.is_sorted_by(|one, next| key(one) != key(next)) {
            return self.refuse(JsonError::RepeatedKey);
        }
        self.keys.truncate(first);
        self.close("}")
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
