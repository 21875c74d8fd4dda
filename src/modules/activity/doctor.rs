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
        let Status::Up { .. } = activity.relay.status().await else { return Vec::new() };
        vec![self.of_frames(activity).await, self.of_desktop(activity).await]
    }

    async fn of_frames(&self, activity: &Activity) -> Finding {
        let sent = match activity.reporter.sign_test(self.test_frames.grant(TestFrame)) {
            Ok(frame) => activity.relay.try_once(|connection| connection.publish(&frame)).await,
            Err(_) => Err(Rejection::Fault),
        };
        let (why, remedy) = match sent {
            Ok(_) => return Finding::ok("activity", "the relay accepts frames for the owner"),
            Err(Rejection::NOT_THE_OWNER) => (
                "it does not know this owner for this agent".to_owned(),
                "set `identity.auth_tag` to that owner's tag; a members-only relay may ignore it for a key that is enrolled itself",
            ),
            Err(why) => (why.to_string(), "see docs/activity.md"),
        };
        Finding::fail("activity", format!("the relay refuses frames: {why}"), remedy)
    }

    async fn of_desktop(&self, activity: &Activity) -> Finding {
        let (me, owner) = (activity.vault.public_key(), activity.reporter.owner());
        let own = async |kind| {
            let filter = Filter::new().kind(Kind::from_u16(kind)).author(me).limit(1);
            let wanted = Wanted::Filtered(filter.into());
            let lookup = Lookup { tool: REPORT, channel: None, wanted };
            activity.relay.newest(self.lookups.grant(lookup)).await.ok().flatten()
        };
        let names_owner = |profile: Event| {
            let tags = profile.tags.iter().map(|tag| OwnerTag::verify(tag.as_slice(), &me));
            tags.flatten().any(|tag| tag.owner() == owner)
        };
        let is_attested = own(kind::PROFILE).await.is_some_and(names_owner);
        let lacks = match (is_attested, own(kind::AGENT_LISTING).await.is_some()) {
            (true, true) => {
                let message = "it has an attested profile and is in the agent directory, \
                    as later Desktops require";
                return Finding::ok("desktop", message);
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
