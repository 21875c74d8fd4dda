//! The relay: reaching it, its clock, signing in, the channels, and activity frames.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nostr::event::{Event, Kind};
use nostr::filter::Filter;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::finding::{AGENT_KEY, Finding};
use crate::app::Loaded;
use crate::domain::{ChannelId, OwnerTag, PublicKey, kind};
use crate::engine::{Caller, Engine, NewSession};
use crate::os;
use crate::policy::{Catalog, Diagnostics, Document, Policy, Source};
use crate::relay::{Answer, Connection, Failure, Lookup, Rejection, Wanted};
use crate::relay::{Context, NostrRelay, Outcome};
use crate::telemetry::Metrics;
use crate::vault::{Reporter, TestFrame, Vault};

/// Its look-ups pass the engine like any others, under a role of its own.
const OWN_POLICY: &str = r#"version = 1
roles.doctor.allow = [{ target = "buzz", tools = ["list_channels"], channels = ["*"] }]"#;
/// Buzz refuses a sign-in at 60.
const MAX_SKEW_SECONDS: u64 = 30;

pub(super) async fn examine(loaded: &Loaded, more_channels: Vec<ChannelId>) -> Vec<Finding> {
    let (Some(relay), Some(vault), Ok(metrics)) = (&loaded.relay, &loaded.vault, Metrics::new([]))
    else {
        return Vec::new();
    };
    let engine = Arc::new(Engine::unattended());
    let context =
        Context { engine: Arc::clone(&engine), metrics: metrics.into(), stop: Default::default() };
    let _connected = AbortOnDropHandle::new(tokio::spawn(Arc::clone(relay).run(context)));
    let mut findings = Vec::new();
    let Some((connection, caller)) =
        connect(relay, &mut findings).await.zip(own_caller(&engine, loaded))
    else {
        return findings;
    };
    let visit = Visit { engine, caller, connection, vault, patience: relay.settings().timeout.0 };
    let channels: BTreeSet<ChannelId> = loaded.policy.channels().chain(more_channels).collect();
    if channels.is_empty() {
        findings.push(Finding::warn(
            "channel",
            "the policy names none, so none was checked",
            "give one with --channel",
        ));
    }
    for channel in channels {
        findings.push(visit.of_channel(channel).await.unwrap_or_else(|why| {
            Finding::fail(
                "channel",
                format_args!("cannot look up {channel}: {why}"),
                "check that `buzz.relay` is a Buzz relay",
            )
        }));
    }
    if let Some(activity) = loaded.modules.iter().find_map(|mounted| mounted.module.activity()) {
        findings.extend([
            visit.of_frames(activity.reporter()).await,
            visit.of_desktop(activity.reporter().owner()).await,
        ]);
    }
    findings
}

async fn connect(relay: &NostrRelay, findings: &mut Vec<Finding>) -> Option<Arc<dyn Connection>> {
    let (outcome, name) = (relay.first_outcome().await, relay.settings().relay.authority());
    findings.push(match &outcome {
        Outcome::Failed(why) => Finding::fail(
            "relay",
            format_args!("no Nostr relay answers at {name}: {why}"),
            "check `buzz.relay` (scheme, host, port and path), `connect_to`, and the network",
        ),
        _ => Finding::ok("relay", format_args!("{name} answers")),
    });
    findings.extend(relay.clock_ahead().map(of_clock));
    let refused = |why: &dyn std::fmt::Display, remedy| {
        Finding::fail("sign-in", format_args!("the relay refused it: {why}"), remedy)
    };
    findings.push(match &outcome {
        Outcome::Failed(_) => return None,
        Outcome::Up { is_signed_in: true, .. } => Finding::ok("sign-in", "accepted"),
        Outcome::Up { .. } => Finding::warn("sign-in", "the relay asked for none, or did not confirm ours, as Buzz would", "check `buzz.relay`"),
        Outcome::Refused(Rejection::NOT_AT_RELAY) => refused(&"not a relay member", "set `identity.auth_tag` to a member's owner tag, or have this key enrolled"),
        Outcome::Refused(Rejection::UNVERIFIED) => refused(
            &"it is for another URL than the relay's own, or a clock is wrong",
            "give `buzz.relay` the relay's own URL, and `connect_to` the address to dial; check the clock",
        ),
        Outcome::Refused(other) => refused(other, "ask the relay's admin"),
    });
    match outcome {
        Outcome::Up { connection, .. } => Some(connection),
        _ => None,
    }
}

fn of_clock(seconds_ahead: i64) -> Finding {
    let (skew, way) =
        (seconds_ahead.unsigned_abs(), if seconds_ahead > 0 { "ahead of" } else { "behind" });
    match skew > MAX_SKEW_SECONDS {
        true => Finding::fail(
            "clock",
            format_args!("this machine's clock is {skew} s {way} the relay's"),
            "set it by NTP",
        ),
        false => Finding::ok("clock", format_args!("within {} s of the relay's", skew + 1)),
    }
}

fn own_caller(engine: &Engine, loaded: &Loaded) -> Option<Caller> {
    let source = Source::new("(the doctor's policy)".as_ref(), OWN_POLICY.into());
    let catalog = Catalog { targets: loaded.baseline.targets.clone(), ..Catalog::default() };
    let policy = Policy::read(Document::read(&source).ok()?, &catalog, &mut Diagnostics::default());
    let new = NewSession {
        role: Arc::clone(policy.roles.select(None).ok()?),
        vars: Default::default(),
        ttl: None,
        standing: None,
    };
    engine.authenticate(&engine.mint(new, os::now()).ok()?.token, os::now()).ok()
}

struct Visit<'a> {
    engine: Arc<Engine>,
    caller: Caller,
    connection: Arc<dyn Connection>,
    vault: &'a Vault,
    patience: Duration,
}

impl Visit<'_> {
    async fn answer<T>(&self, answer: Answer<T>) -> Result<T, Rejection> {
        match timeout(self.patience, answer).await {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(Failure::Rejected(rejection))) => Err(rejection),
            _ => Err(Rejection::Final("it gave no answer")),
        }
    }

    async fn newest(
        &self,
        channel: Option<ChannelId>,
        wanted: Wanted,
    ) -> Result<Option<Event>, Rejection> {
        let permit = self.engine.authorize(
            &self.caller,
            Lookup { tool: "list_channels", channel, wanted },
            os::now(),
        );
        match self.answer(self.connection.query(&[permit.map_err(|_| Rejection::Fault)?])).await {
            Err(Rejection::NOT_IN_CHANNEL) => Ok(None),
            events => Ok(events?.into_iter().max_by_key(|event| event.created_at)),
        }
    }

    async fn of_channel(&self, channel: ChannelId) -> Result<Finding, Rejection> {
        let me = self.vault.public_key().to_hex();
        let add = format!(
            "have its owner run `buzz channels add-member --channel {channel} --role bot --pubkey {AGENT_KEY}`"
        );
        let has = |event: &Option<Event>, name: &str, value: &str| {
            event
                .iter()
                .flat_map(|event| event.tags.iter())
                .any(|tag| tag.kind() == name && tag.content() == Some(value))
        };
        let description = self.newest(Some(channel), Wanted::Description).await?;
        let members = self.newest(Some(channel), Wanted::Members).await?;
        let finding = match has(&members, "p", &me) {
            _ if has(&description, "archived", "true") => Finding::fail(
                "channel",
                format_args!("{channel} is archived"),
                "use another, or have it unarchived",
            ),
            true => Finding::ok("channel", format_args!("a member of {channel}")),
            false if description.is_some() => Finding::warn(
                "channel",
                format_args!(
                    "not a member of {channel}; it is open, so posts work, but nobody can mention the agent by name"
                ),
                add,
            ),
            false => Finding::fail(
                "channel",
                format_args!("not a member of {channel}, or there is no such channel"),
                format_args!("check the UUID, and {add}"),
            ),
        };
        Ok(finding.naming(&self.vault.public_key()))
    }

    async fn of_frames(&self, reporter: &Reporter) -> Finding {
        let sent = match reporter.sign_test(self.engine.grant(TestFrame)) {
            Ok(frame) => self.answer(self.connection.publish(&frame)).await,
            Err(_) => Err(Rejection::Fault),
        };
        match sent {
            Ok(_) => Finding::ok("activity", "the relay accepts frames for the owner"),
            Err(Rejection::NOT_THE_OWNER) => Finding::fail(
                "activity",
                "the relay refuses frames: it does not know this owner for this agent",
                "set `identity.auth_tag` to that owner's tag; a members-only relay may ignore it for a key that is enrolled itself",
            ),
            Err(why) => Finding::fail(
                "activity",
                format_args!("the relay refuses frames: {why}"),
                "see docs/activity.md",
            ),
        }
    }

    async fn of_desktop(&self, owner: PublicKey) -> Finding {
        let me = self.vault.public_key();
        let own = async |kind| {
            let filter = Filter::new().kind(Kind::from_u16(kind)).author(me).limit(1);
            self.newest(None, Wanted::Filtered(filter.into())).await.ok().flatten()
        };
        let names_owner = |profile: Event| {
            profile.tags.iter().any(|tag| {
                OwnerTag::verify(tag.as_slice(), &me).is_ok_and(|tag| tag.owner() == owner)
            })
        };
        let lacks = match (
            own(kind::PROFILE).await.is_some_and(names_owner),
            own(kind::AGENT_LISTING).await.is_some(),
        ) {
            (true, true) => {
                return Finding::ok(
                    "desktop",
                    "it has an attested profile and is in the agent directory, as later Desktops require",
                );
            }
            (true, false) => "no entry in the agent directory",
            (false, true) => "no profile with the owner tag",
            (false, false) => "no profile with the owner tag, and no entry in the agent directory",
        };
        Finding::warn(
            "desktop",
            format_args!("Desktop shows its frames only if it manages this agent: it has {lacks}"),
            "otherwise, once, with the real key and BUZZ_AUTH_TAG: `buzz users set-profile` and `buzz channels set-add-policy`",
        )
    }
}
