//! Reading the domain's values from TOML. A number is read as its text, as from the environment.

use std::fmt::{self, Display};
use std::{marker::PhantomData, str::FromStr};

use serde::de::{Deserialize, Deserializer, Error, Visitor};
use toml::Spanned;

use super::Diagnostic;
use crate::domain::text::is_plain_name;
use crate::domain::{Address, ByteSize, Count, HostPort, Period, Rate, RelayUrl};

struct FromText<T>(PhantomData<T>);

impl<T: FromStr<Err: Display>> Visitor<'_> for FromText<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! deserialize_from_text {
    ($($value:ty),*) => {$(
        impl<'de> Deserialize<'de> for $value {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(FromText(PhantomData))
            }
        }
    )*};
}

deserialize_from_text!(Address, ByteSize, Count, HostPort, Period, Rate, RelayUrl, Text);

/// A string, or a whole number as text.
#[derive(Clone, Debug)]
pub struct Text(pub String);

impl FromStr for Text {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(text.to_owned()))
    }
}

pub fn check_name(name: &Spanned<String>) -> Result<(), Diagnostic> {
    let message = "a name is 1 to 64 of A-Z, a-z, 0-9, `_`, `-` and `.`";
    if is_plain_name(name.get_ref()) { Ok(()) } else { Err(Diagnostic::at(name, message)) }
}

/// A role's `ttl`.
#[derive(Clone, Copy, Debug, serde::Deserialize)]
#[serde(try_from = "Text")]
pub enum Ttl {
    Fixed(Period),
    /// A session that ends with its process needs no other end.
    Process,
}

impl TryFrom<Text> for Ttl {
    type Error = &'static str;

    fn try_from(Text(text): Text) -> Result<Self, Self::Error> {
        if text.trim() == "process" {
            Ok(Self::Process)
        } else {
            text.parse().map(Self::Fixed).map_err(|_| r#"expected a duration with a unit, from 1ms to a year, such as "8h"; or "process""#)
        }
    }
}
