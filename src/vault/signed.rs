//! Signed events, as the frames that carry them. Only the vault can make one.

use std::sync::Arc;
use std::time::Duration;

use nostr::event::Event;

use crate::domain::{EventId, Moment};

/// An `EVENT` frame. Sending it again can never make a second post.
#[derive(Clone)]
pub struct Signed {
    id: EventId,
    created_at: u64,
    frame: Arc<str>,
}

impl Signed {
    pub(super) fn new(event: Event) -> Self {
        let frame = format!(r#"["EVENT",{}]"#, event.as_json()).into();
        Self { id: event.id, created_at: event.created_at.as_secs(), frame }
    }

    pub fn age(&self, now: Moment) -> Duration {
        Duration::from_secs(now.unix_seconds().saturating_sub(self.created_at))
    }

    pub fn id(&self) -> EventId {
        self.id
    }

    pub fn frame(&self) -> &Arc<str> {
        &self.frame
    }
}

/// An `AUTH` frame.
pub struct SignedAuth {
    id: EventId,
    frame: String,
}

impl SignedAuth {
    pub(super) fn new(event: Event) -> Self {
        Self { id: event.id, frame: format!(r#"["AUTH",{}]"#, event.as_json()) }
    }

    pub fn id(&self) -> EventId {
        self.id
    }

    pub fn into_frame(self) -> String {
        self.frame
    }
}
