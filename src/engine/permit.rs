//! Proof that the engine allowed an action.

/// Owns the action, so what was checked is what is carried out. Only the engine can make one,
/// and it cannot be copied or changed.
#[must_use]
#[derive(Debug)]
pub struct Permit<A> {
    action: A,
}

impl<A> Permit<A> {
    pub(super) fn new(action: A) -> Self {
        Self { action }
    }

    pub fn action(&self) -> &A {
        &self.action
    }

    /// Uses the permit up.
    pub fn into_action(self) -> A {
        self.action
    }
}
