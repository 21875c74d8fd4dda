//! One client of a session.

use crate::domain::SessionId;
use crate::engine::Session;

/// The label only keeps clients apart, and grants nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientKey {
    pub session: SessionId,
    pub label: String,
}

impl ClientKey {
    pub fn new(session: &Session, label: impl Into<String>) -> Self {
        Self { session: session.id.clone(), label: label.into() }
    }
}
