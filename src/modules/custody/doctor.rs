//! The doctor's checks of the relay: reaching it, its clock, signing in, and the channels.

use std::collections::BTreeSet;

use nostr::event::Event;

use super::state::Custody;
use super::tags::tags;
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
        let message = "the policy names none, so none was checked";
        findings.push(Finding::warn("channel", message, "give one with --channel"));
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
        Status::Failed(why) => {
            let remedy =
                "check `buzz.relay` (scheme, host, port and path), `connect_to`, and the network";
            Finding::fail("relay", format!("no Nostr relay answers at {name}: {why}"), remedy)
        }
        _ => Finding::ok("relay", format!("{name} answers")),
    });
    findings.extend(relay.clock_ahead().map(of_clock));
    let refused = |why: &dyn std::fmt::Display, remedy| {
        Finding::fail("sign-in", format!("the relay refused it: {why}"), remedy)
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
    let skew = seconds_ahead.unsigned_abs();
    if skew <= MAX_SKEW_SECONDS {
        return Finding::ok("clock", format!("within {} s of the relay's", skew + 1));
    }
    let way = if seconds_ahead > 0 { "ahead of" } else { "behind" };
    let message = format!("this machine's clock is {skew} s {way} the relay's");
    Finding::fail("clock", message, "set it by NTP")
}

fn has_tag(event: Option<&Event>, name: &str, value: &str) -> bool {
    event.is_some_and(|it| tags(it, name).any(|tag| tag.first().is_some_and(|it| it == value)))
}

async fn of_channel(
    custody: &Custody,
    lookups: &SystemPermits<Lookup>,
    channel: ChannelId,
) -> Result<Finding, Rejection> {
    let newest = |wanted| {
        let lookup = Lookup { tool: LIST_CHANNELS, channel: Some(channel), wanted };
        custody.relay.newest(lookups.grant(lookup))
    };
    let add = format!(
        "have its owner run `buzz channels add-member --channel {channel} --role bot --pubkey AGENT_KEY`"
    );
    let description = newest(Wanted::Description).await?;
    let members = newest(Wanted::Members).await?;
    let finding = if has_tag(description.as_ref(), "archived", "true") {
        let remedy = "use another, or have it unarchived";
        Finding::fail("channel", format!("{channel} is archived"), remedy)
    } else if has_tag(members.as_ref(), "p", &custody.key.to_hex()) {
        Finding::ok("channel", format!("a member of {channel}"))
    } else if description.is_some() {
        let effect = "it is open, so posts work, but nobody can mention the agent by name";
        Finding::warn("channel", format!("not a member of {channel}; {effect}"), add)
    } else {
        let message = format!("not a member of {channel}, or there is no such channel");
        Finding::fail("channel", message, format!("check the UUID, and {add}"))
    };
    Ok(finding.naming(&custody.key))
}
