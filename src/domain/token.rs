//! The opaque credential of a session.

use std::ops::Range;

use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

use super::{Refusal, random};

/// The variables that tell an agent where its sidecar is, and who it is there.
pub const URL_VARIABLE: &str = "KEYSTILE_URL";
pub const TOKEN_VARIABLE: &str = "KEYSTILE_TOKEN";
pub const TOKEN_FILE_VARIABLE: &str = "KEYSTILE_TOKEN_FILE";

const HEX_DIGITS: usize = 64;

/// `kst_` and 256 random bits in hex.
#[derive(Debug)]
pub struct Token(SecretString);

/// All that the engine keeps of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TokenHash([u8; 32]);

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Token {
    pub const PREFIX: &str = "kst_";

    pub fn generate() -> Result<Self, Refusal> {
        Ok(Self(format!("{}{}", Self::PREFIX, hex::encode(random::<32>()?)).into()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        let (prefix, digits) = text.split_at_checked(Self::PREFIX.len())?;
        (prefix.eq_ignore_ascii_case(Self::PREFIX) && digits.len() == HEX_DIGITS && is_hex(digits))
            .then(|| Self(text.into()))
    }

    /// Returns each thing in the text that is shaped like a token, in either case, and the place
    /// of its digits.
    pub fn find_in(text: &str) -> impl Iterator<Item = (Range<usize>, Self)> {
        memchr::memchr_iter(b'_', text.as_bytes()).filter_map(|underscore| {
            let digits = underscore + 1..underscore + 1 + HEX_DIGITS;
            let prefix = text.get(digits.start.checked_sub(Self::PREFIX.len())?..digits.start)?;
            prefix.eq_ignore_ascii_case(Self::PREFIX).then_some(())?;
            let hex = text.get(digits.clone()).filter(|it| is_hex(it))?.to_ascii_lowercase();
            Some((digits, Self(format!("{}{hex}", Self::PREFIX).into())))
        })
    }

    pub fn appears_in(text: &str) -> bool {
        Self::find_in(text).next().is_some()
    }

    pub fn hash(&self) -> TokenHash {
        TokenHash(Sha256::digest(self.expose()).into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}
