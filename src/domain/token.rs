//! The opaque credential of a session.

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

impl Token {
    pub const PREFIX: &str = "kst_";

    pub fn generate() -> Result<Self, Refusal> {
        Ok(Self(format!("{}{}", Self::PREFIX, hex::encode(random::<32>()?)).into()))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        (text.len() == Self::PREFIX.len() + HEX_DIGITS && Self::appears_in(text))
            .then(|| Self(text.into()))
    }

    /// Whether the text holds anything shaped like a token, whoever it belongs to.
    pub fn appears_in(text: &str) -> bool {
        text.as_bytes().windows(Self::PREFIX.len() + HEX_DIGITS).any(|window| {
            let (prefix, digits) = window.split_at(Self::PREFIX.len());
            prefix.eq_ignore_ascii_case(Self::PREFIX.as_bytes())
                && digits.iter().all(u8::is_ascii_hexdigit)
        })
    }

    /// Stars out each token, keeping the text's length.
    pub fn remove_from(mut text: String) -> String {
        let starts: Vec<usize> = text.match_indices(Self::PREFIX).map(|(start, _)| start).collect();
        for start in starts {
            let digits = start + Self::PREFIX.len()..start + Self::PREFIX.len() + HEX_DIGITS;
            if text.get(start..digits.end).is_some_and(Self::appears_in) {
                text.replace_range(digits, &"*".repeat(HEX_DIGITS));
            }
        }
        text
    }

    pub fn hash(&self) -> TokenHash {
        TokenHash(Sha256::digest(self.expose()).into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}
