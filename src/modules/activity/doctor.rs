//! The doctor's checks of activity: whether the relay takes frames, and Desktop would show them.

use nostr::event::{Event, Kind};
use nostr::filter::Filter;

use super::state::Activity;
use crate::domain::{OwnerTag, kind};
use crate::engine::SystemPermits;
use crate::relay::{Lookup, Rejection, Status, Wanted};
use crate::server::Finding;
use crate::vault::{REPORT, TestFrame};

pub struct Doctor {
    pub test_frames: SystemPermits<TestFrame>,
    pub lookups: SystemPermits<Lookup>,
}

impl Doctor {
    pub async fn examine(&self, activity: &Activity) -> Vec<Finding> {
        match activity.relay.status().await {
            Status::Up { .. } => {
                vec![self.of_frames(activity).await, self.of_desktop(activity).await]
            }
            Status::Failed(_) | Status::Refused(_) => Vec::new(),
        }
    }

    async fn of_frames(&self, activity: &Activity) -> Finding {
        let sent = match activity.reporter.sign_test(self.test_frames.grant(TestFrame)) {
            Ok(frame) => activity.relay.try_once(|connection| connection.publish(&frame)).await,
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

    async fn of_desktop(&self, activity: &Activity) -> Finding {
        let (me, owner) = (activity.vault.public_key(), activity.reporter.owner());
        let own = async |kind| {
            let filter = Filter::new().kind(Kind::from_u16(kind)).author(me).limit(1);
            let lookup =
                Lookup { tool: REPORT, channel: None, wanted: Wanted::Filtered(filter.into()) };
            activity.relay.newest(self.lookups.grant(lookup)).await.ok().flatten()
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
