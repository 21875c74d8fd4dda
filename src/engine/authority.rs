//! What a session may do at one moment. A reload replaces its role, but not during a decision.

use std::sync::Arc;

use crate::policy::{Role, Vars};

pub struct Authority<'s> {
    pub(super) role: Arc<Role>,
    pub(super) vars: &'s Vars,
    pub(super) takes_turns: bool,
}
