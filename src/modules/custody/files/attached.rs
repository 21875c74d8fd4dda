//! What a message says of its attachments. Its author could say anything, so no URL is taken from it.

use nostr::event::Event;
use serde_json::{Value, json};

use crate::domain::decode_hex;
use crate::modules::custody::tags::tags;

const MAX_SHOWN: usize = 50;

pub struct Attached {
    name: Option<String>,
    pub media_type: Option<String>,
    pub size: Option<u64>,
    pub digest: [u8; 32],
}

impl Attached {
    pub fn all_in(event: &Event) -> impl Iterator<Item = Self> {
        tags(event, "imeta").filter_map(Self::of).take(MAX_SHOWN)
    }

    fn of(fields: &[String]) -> Option<Self> {
        let field =
            |name: &str| fields.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix(' '));
        let digest = decode_hex(field("x")?)?;
        let [name, media_type] = ["filename", "m"].map(|name| field(name).map(Into::into));
        Some(Self { name, media_type, size: field("size").and_then(|it| it.parse().ok()), digest })
    }

    pub fn describe(&self) -> Value {
        json!({ "name": self.name, "type": self.media_type, "size": self.size, "sha256": hex::encode(self.digest) })
    }
}
