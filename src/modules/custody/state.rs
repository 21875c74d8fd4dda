//! What all calls to the tools share.

use std::sync::Arc;

use prometheus::IntCounter;
use tokio_util::sync::CancellationToken;

use super::{channel_types::ChannelTypes, files::store::Files, idempotency::IdempotencyCache};
use crate::domain::PublicKey;
use crate::policy::TargetSchema;
use crate::relay::Relay;
use crate::server::mcp::Tool;
use crate::vault::Vault;

pub struct Custody {
    pub(super) vault: Arc<Vault>,
    /// The agent's public key.
    pub(super) key: PublicKey,
    pub(super) relay: Arc<Relay>,

    pub(super) schema: TargetSchema,
    pub(super) tools: Vec<Tool>,
    pub(super) published: IntCounter,
    pub(super) idempotency: IdempotencyCache,
    pub(super) channel_types: ChannelTypes,
    pub(super) files: Files,
    /// One canvas is replaced at a time, so two calls cannot both find their version current.
    pub(super) canvas_turn: tokio::sync::Mutex<()>,
    pub(super) draining: CancellationToken,
}
