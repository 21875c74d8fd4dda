//! What all calls to the tools share.

use std::sync::Arc;

use prometheus::IntCounter;
use tokio_util::sync::CancellationToken;

use super::{channel_types::ChannelTypes, files::store::Files, idempotency::IdempotencyCache};
use crate::domain::{ChannelId, PublicKey};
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
    /// A canvas is replaced under one of these, so two calls cannot both find their version current.
    pub(super) canvas_turns: [tokio::sync::Mutex<()>; 64],
    /// It stands for the channel of a repository that has none. It is random, so no real one has it.
    pub(super) unbound: ChannelId,
    pub(super) draining: CancellationToken,
}
