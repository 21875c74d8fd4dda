//! The owner's end of activity: a subscription that outlives reconnects.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::mpsc;
use tracing::level_filters::LevelFilter;

use super::recorder::Recorder;
use crate::domain::text::printable;
use crate::domain::{PublicKey, RelayUrl};
use crate::engine::{Engine, Permit};
use crate::os::{Hardened, STDERR};
use crate::policy::{Diagnostic, Diagnostics, Document, Identity, Limits, SecretSource, Source};
use crate::relay::{Context, NostrRelay};
use crate::relay::{Generation, Rejection, Relay, RelaySettings, Subscription};
use crate::telemetry::logs::{self, Format};
use crate::telemetry::{Audit, Metrics};
use crate::vault::{ACTIVITY, BUZZ, Vault, WatchFrames};

const BACKLOG: usize = 1_024;

pub enum Sighting {
    Subscribed,
    Frame(PublicKey, Value),
    Refused(Rejection),
}

pub struct Watcher(mpsc::Receiver<Sighting>);

impl Watcher {
    /// The policy is read only for what `key` and `relay` leave open. An error is ready to print.
    pub fn start(
        policy: &Path,
        key: Option<SecretSource>,
        relay: Option<RelayUrl>,
        hardened: &Hardened,
    ) -> Result<Self, String> {
        let (vault, settings) = configure(policy, key, relay, hardened)?;
        logs::start(LevelFilter::WARN, Format::Text, || &*STDERR);
        let metrics = Arc::new(Metrics::new([]).map_err(|error| error.to_string())?);
        // There are no sessions, so there is nothing to audit.
        let recorder = Recorder {
            audit: Audit::new(|| Ok(std::io::sink())).into(),
            metrics: Arc::clone(&metrics),
        };
        let engine = Arc::new(Engine::new(&Limits::default(), Arc::new(recorder)));
        let (vault, patience) = (Arc::new(vault), settings.timeout.0);
        let permit = engine.grant(WatchFrames { recipient: vault.public_key() });
        let relay = Arc::new(NostrRelay::new(settings, Arc::clone(&vault)));
        tokio::spawn(Arc::clone(&relay).run(Context { engine, metrics, stop: Default::default() }));

        let (sightings, receiver) = mpsc::channel(BACKLOG);
        tokio::spawn(async move {
            let Err(refusal) = follow(&*relay, &vault, &permit, patience, &sightings).await;
            sightings.send(Sighting::Refused(refusal)).await
        });
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Sighting {
        self.0.recv().await.unwrap_or(Sighting::Refused(Rejection::Fault))
    }
}

/// Ends only with a refusal that waiting will not cure.
async fn follow(
    relay: &dyn Relay,
    vault: &Vault,
    permit: &Permit<WatchFrames>,
    patience: Duration,
    sightings: &mpsc::Sender<Sighting>,
) -> Result<Infallible, Rejection> {
    let subscription = Subscription { relay, permit, patience };
    loop {
        let connection = relay.connection_after(Generation::default()).await?;
        if let Some(mut events) = subscription.open(&*connection).await? {
            let _ = sightings.send(Sighting::Subscribed).await;
            while let Some(event) = events.recv().await {
                if let Some(frame) = vault.read_frame(permit, &event) {
                    let _ = sightings.send(Sighting::Frame(event.pubkey, frame)).await;
                }
            }
        }
        subscription.pause(&*connection).await;
    }
}

fn configure(
    policy: &Path,
    key: Option<SecretSource>,
    relay: Option<RelayUrl>,
    hardened: &Hardened,
) -> Result<(Vault, RelaySettings), String> {
    let mut diagnostics = Diagnostics::default();
    let own = key.map(|key| Vault::open(hardened, &Identity::of_key(key), &mut diagnostics));
    let own = own
        .map(|vault| {
            vault.ok_or_else(|| format!("error: {}", printable(diagnostics.first_error())))
        })
        .transpose()?;
    let (own, relay) = match (own, relay.map(RelaySettings::new)) {
        (Some(vault), Some(settings)) => return Ok((vault, settings)),
        partial => partial,
    };

    let source =
        Source::read(policy).map_err(|why| format!("{why}; or give --key-file and --relay"))?;
    let mut document = Document::parse(&source)?;
    let lacks = |what: &str, flag: &str| {
        Diagnostic::new(None, format!("the policy has no {what}")).help(format!("give {flag}"))
    };
    let vault = own.or_else(|| {
        // A policy that reports activity holds the agent's key, which can read none of it.
        let identity = document.take("identity").filter(|_| !document.has(ACTIVITY));
        let identity =
            identity.ok_or_else(|| lacks("owner's key", "--key-file")).and_then(Identity::read);
        Vault::open(hardened, &diagnostics.ok(identity)?, &mut diagnostics)
    });
    let settings = relay.or_else(|| {
        let table = diagnostics.ok(document.take(BUZZ).ok_or_else(|| lacks("relay", "--relay")))?;
        RelaySettings::read(table, &mut diagnostics)
    });
    vault.zip(settings).ok_or_else(|| source.render(&diagnostics))
}
