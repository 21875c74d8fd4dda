//! What all calls to the tools share.

use std::sync::Arc;
use std::time::Duration;

use prometheus::IntCounter;
use tokio_util::sync::CancellationToken;

use super::idempotency::IdempotencyCache;
use crate::domain::PublicKey;
use crate::policy::TargetSchema;
use crate::relay::Relay;
use crate::server::mcp::Tool;
use crate::vault::Vault;

pub struct Custody {
    pub(super) vault: Arc<Vault>,
    pub(super) relay: Arc<Relay>,
    pub(super) timeout: Duration,
    pub(super) schema: TargetSchema,
    pub(super) tools: Vec<Tool>,
    pub(super) published: IntCounter,
    pub(super) idempotency: IdempotencyCache,
    pub(super) draining: CancellationToken,
}

impl Custody {
    /// Returns a result's `is_own`, which is left out unless it is true.
    pub(super) fn own(&self, key: &PublicKey) -> Option<bool> {
        (*key == self.vault.public_key()).then_some(true)
    }
}
