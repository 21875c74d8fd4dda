//! Signed events, as the frames that carry them. Only the vault can make one.

use std::sync::Arc;

use nostr::event::Event;
use serde_json::value::RawValue;

use crate::domain::{EventId, Moment};
use crate::engine::{LeaseCopy, LeaseError, Permit, Verifier};
use crate::policy::Request;

/// An `EVENT` frame. Sending it again can never make a second post.
#[derive(Clone)]
pub struct Signed {
    id: EventId,
    created_at: u64,
    frame: Arc<str>,
    /// The lease under which it may be sent. Keystile's own questions have none. Nor has an
    /// activity frame, since it may tell of the end of its session.
    permit: Option<Arc<Permit<Request<'static>>>>,
}

impl Signed {
    pub(super) fn new(event: Event, permit: Option<Permit<Request<'static>>>) -> Self {
        let frame = format!(r#"["EVENT",{}]"#, event.as_json()).into();
        let created_at = event.created_at.as_secs();
        Self { id: event.id, created_at, frame, permit: permit.map(Arc::new) }
    }

    /// Returns the text to keep for a retry. Only the vault can make it sendable again.
    pub fn to_saved(&self) -> Option<Box<RawValue>> {
        RawValue::from_string(self.frame.to_string()).ok()
    }

    pub fn created_at(&self) -> u64 {
        self.created_at
    }

    pub fn id(&self) -> EventId {
        self.id
    }

    /// Returns the frame, if it may still be sent.
    pub fn frame(&self, verifier: Verifier, now: Moment) -> Result<Arc<str>, LeaseError> {
        self.permit.as_ref().map(|permit| verifier.check(permit, now)).transpose()?;
        Ok(Arc::clone(&self.frame))
    }

    pub fn copy_lease(&self) -> Option<LeaseCopy> {
        self.permit.as_deref().map(Permit::copy_lease)
    }
}

#[cfg(test)]
impl Signed {
    pub fn mock(permit: Permit<Request<'static>>) -> Self {
        let id = EventId::from_byte_array([0; 32]);
        Self { id, created_at: 0, frame: "[]".into(), permit: Some(permit.into()) }
    }
}
