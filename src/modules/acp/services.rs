//! What the wrapper needs of the sidecar.

use std::sync::Arc;

use crate::engine::Sessions;
use crate::modules::activity::Activity;
use crate::modules::custody::Custody;
use crate::server::mcp::{Tool, Tools};
use crate::server::{Pipeline, Secrets};

pub struct Services {
    pub sessions: Sessions,
    pub max_sessions: usize,
    pub pipeline: Arc<Pipeline>,
    pub secrets: Arc<Secrets>,
    pub custody: Option<Arc<Custody>>,
    pub activity: Option<Arc<Activity>>,
}

impl Services {
    pub(super) fn chat_tools(&self) -> &[Tool] {
        self.custody.as_ref().map_or(&[], |custody| custody.all())
    }
}
