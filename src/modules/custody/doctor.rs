//! The doctor's checks of the relay: reaching it, its clock, signing in, and the channels.

use std::collections::BTreeSet;

use nostr::event::Event;

use super::state::Custody;
use super::tools::LIST_CHANNELS;
use crate::domain::ChannelId;
use crate::engine::SystemPermits;
use crate::relay::{Lookup, Rejection, Relay, Status, Wanted};
use crate::server::{Examination, Finding};
use crate::vault::CHANNEL;

/// Buzz refuses a sign-in at 60.
const MAX_SKEW_SECONDS: u64 = 30;

/// The channels that `doctor` was given, besides those in the policy.
#[derive(Clone)]
pub struct ChannelsToCheck(pub Vec<ChannelId>);

pub async fn examine(
    custody: &Custody,
    lookups: &SystemPermits<Lookup>,
    examination: &Examination<'_>,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !connect(&custody.relay, &mut findings).await {
        return findings;
    }
    let given = examination.handles.get().into_iter().flat_map(|ChannelsToCheck(all)| all.clone());
    let channels: BTreeSet<ChannelId> =
        given.chain(examination.policy.listed_uuids(CHANNEL)).collect();
    if channels.is_empty() {
        findings.push(Finding::warn(
            "channel",
            "the policy names none, so none was checked",
            "give one with --channel",
        ));
    }
    for channel in channels {
        findings.push(of_channel(custody, lookups, channel).await.unwrap_or_else(|why| {
            let message = format!("cannot look up {channel}: {why}");
            Finding::fail("channel", message, "check that `buzz.relay` is a Buzz relay")
        }));
    }
    findings
}

/// Returns whether there is a connection.
async fn connect(relay: &Relay, findings: &mut Vec<Finding>) -> bool {
    let (status, name) = (relay.status().await, relay.settings.relay.authority());
    findings.push(match &status {
        Status::Failed(why) => Finding::fail(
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
    findings.push(match &status {
        Status::Failed(_) => return false,
        Status::Up { is_signed_in: true, .. } => Finding::ok("sign-in", "accepted"),
        Status::Up { .. } => Finding::warn("sign-in", "the relay asked for none, or did not confirm ours, as Buzz would", "check `buzz.relay`"),
        Status::Refused(Rejection::NOT_AT_RELAY) => refused(&"not a relay member", "set `identity.auth_tag` to a member's owner tag, or have this key enrolled"),
        Status::Refused(Rejection::UNVERIFIED) => refused(
            &"it is for another URL than the relay's own, or a clock is wrong",
            "give `buzz.relay` the relay's own URL, and `connect_to` the address to dial; check the clock",
        ),
        Status::Refused(other) => refused(other, "ask the relay's admin"),
    });
    matches!(status, Status::Up { .. })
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

async fn of_channel(
    custody: &Custody,
    lookups: &SystemPermits<Lookup>,
    channel: ChannelId,
) -> Result<Finding, Rejection> {
    let newest = |wanted| {
        custody.relay.newest(lookups.grant(Lookup {
            tool: LIST_CHANNELS,
            channel: Some(channel),
            wanted,
        }))
    };
    let me = custody.vault.public_key().to_hex();
    let add = format!(
        "have its owner run `buzz channels add-member --channel {channel} --role bot --pubkey AGENT_KEY`"
    );
    let has = |event: &Option<Event>, name: &str, value: &str| {
        event
            .iter()
            .flat_map(|event| event.tags.iter())
            .any(|tag| tag.kind() == name && tag.content() == Some(value))
    };
    let description = newest(Wanted::Description).await?;
    let members = newest(Wanted::Members).await?;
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
    Ok(finding.naming(&custody.vault.public_key()))
}
