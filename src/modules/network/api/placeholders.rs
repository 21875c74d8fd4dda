//! What an agent has in place of a credential. Each stands for its token, at one API alone.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use crate::domain::{Refusal, Token, lock, random};

const PREFIX: &str = "keystile-placeholder-";
/// Claude Code remembers that a key was approved by its last 20 characters.
const SUFFIX: &str = "-in-place-of-a-secret";

/// An API's name and a placeholder's hash, so that the time of a look-up tells nothing.
type Key = (String, [u8; 32]);

#[derive(Default)]
pub struct Placeholders(Mutex<HashMap<Key, Arc<Token>>>);

impl Placeholders {
    pub fn issue(&self, api: &str, token: &Arc<Token>) -> Result<String, Refusal> {
        let text = format!("{PREFIX}{}{SUFFIX}", hex::encode(random::<16>()?));
        lock(&self.0).insert((api.to_owned(), Sha256::digest(&text).into()), Arc::clone(token));
        Ok(text)
    }

    pub fn find(&self, api: &str, text: &str) -> Option<Arc<Token>> {
        lock(&self.0).get(&(api.to_owned(), Sha256::digest(text).into())).cloned()
    }

    pub fn appears_in(bytes: &[u8]) -> bool {
        memchr::memmem::find(bytes, PREFIX.as_bytes()).is_some()
    }
}
