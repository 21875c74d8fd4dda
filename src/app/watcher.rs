//! The owner's end of activity: a subscription that outlives reconnects.

use std::{convert::Infallible, path::Path, sync::Arc};

use serde_json::Value;
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;

use super::parts::Parts;
use crate::domain::{PublicKey, RelayUrl, text::printable};
use crate::engine::SystemPermit;
use crate::os::{Hardened, STDERR};
use crate::policy::{Diagnostic, Diagnostics, Document, Roles, SecretSource, Source};
use crate::relay::{Generation, Rejection, Relay, RelaySettings, Subscription, keep_connected};
use crate::telemetry::logs::{self, Format};
use crate::vault::{ACTIVITY, BUZZ, Identity, Vault, WatchFrames};

const BACKLOG: usize = 1_024;

pub enum WatchEvent {
    Subscribed,
    Frame(PublicKey, Value),
    Refused(Rejection),
}

pub struct Watcher(mpsc::Receiver<WatchEvent>);

impl Watcher {
    /// The policy is read only for what `key` and `relay` leave open. An error is ready to print.
    pub fn start(
        policy: &Path,
        key: Option<SecretSource>,
        relay: Option<RelayUrl>,
        hardened: &Hardened,
    ) -> Result<Self, String> {
        let (mut diagnostics, has_own_key) = (Diagnostics::default(), key.is_some());
        let (identity, settings, source) = configure(policy, key, relay)?;
        let mut parts = Parts::new(Default::default(), Roles::default(), None, &[])
            .map_err(|_| "cannot register metrics")?;
        parts.open_vault(hardened, &identity, Some(settings), &mut diagnostics);
        let permit = parts.permit_to_watch();
        let Some((vault, relay)) = parts.vault.zip(parts.relay) else {
            return Err(match source.filter(|_| !has_own_key) {
                Some(source) => source.render(&diagnostics),
                None => format!("error: {}", printable(diagnostics.first_error())),
            });
        };
        logs::start(LevelFilter::WARN, Format::Text, || STDERR.handle());
        tokio::spawn(keep_connected(Arc::clone(&relay), Default::default()));
        let (sender, receiver) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            let Err(refusal) = follow(&relay, &vault, &permit, &sender).await;
            sender.send(WatchEvent::Refused(refusal)).await
        });
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> WatchEvent {
        self.0.recv().await.unwrap_or(WatchEvent::Refused(Rejection::Fault))
    }
}

/// Ends only with a refusal that waiting will not cure.
async fn follow(
    relay: &Relay,
    vault: &Vault,
    permit: &SystemPermit<WatchFrames>,
    sender: &mpsc::Sender<WatchEvent>,
) -> Result<Infallible, Rejection> {
    let subscription = Subscription { relay, permit };
    loop {
        let connection = relay.connection_after(Generation::default()).await?;
        if let Some(mut events) = subscription.open(&connection).await? {
            let _ = sender.send(WatchEvent::Subscribed).await;
            while let Some(event) = events.recv().await {
                if let Some(frame) = vault.read_frame(permit, &event) {
                    let _ = sender.send(WatchEvent::Frame(event.pubkey, frame)).await;
                }
            }
        }
        subscription.pause(&connection).await;
    }
}

/// It also returns the policy, if it had to be read.
fn configure(
    policy: &Path,
    key: Option<SecretSource>,
    relay: Option<RelayUrl>,
) -> Result<(Identity, RelaySettings, Option<Source>), String> {
    let (identity, relay) = match (key.map(Identity::of_key), relay.map(RelaySettings::new)) {
        (Some(identity), Some(settings)) => return Ok((identity, settings, None)),
        partial => partial,
    };
    let source =
        Source::read(policy).map_err(|why| format!("{why}; or give --key-file and --relay"))?;
    let (document, mut diagnostics) = (Document::parse(&source)?, Diagnostics::default());
    let lacks = |what, flag| {
        Diagnostic::new(None, format!("the policy has no {what}")).help(format!("give {flag}"))
    };
    let identity = identity.or_else(|| {
        // A policy that reports activity holds the agent's key, which can read none of it.
        let table = document.peek(Identity::TABLE).filter(|_| !document.has(ACTIVITY));
        diagnostics
            .ok(table.ok_or_else(|| lacks("owner's key", "--key-file")).and_then(Identity::read))
    });
    let settings = relay.or_else(|| {
        let table = diagnostics.ok(document.peek(BUZZ).ok_or_else(|| lacks("relay", "--relay")))?;
        let dialer = diagnostics.or_default(super::modules::dialer(&document));
        RelaySettings::read(table, dialer, &mut diagnostics)
    });
    let (identity, settings) = identity.zip(settings).ok_or_else(|| source.render(&diagnostics))?;
    Ok((identity, settings, Some(source)))
}
