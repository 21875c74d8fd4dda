//! Where a reply belongs.

use nostr::event::Event;

use super::courier::Courier;
use super::tags;
use crate::domain::{ChannelId, Code, EventId, Refusal, parse_event_id};
use crate::engine::Channels;
use crate::modules::relay::Wanted;
use crate::vault::{BUZZ, Reply};

const CHAT_KINDS: [u16; 3] = [9, 40002, 40008];
const FORUM_KINDS: [u16; 2] = [45001, 45003];

pub(super) async fn place_reply(
    courier: &Courier<'_>,
    channel: ChannelId,
    parent: EventId,
    broadcast: bool,
) -> Result<Reply, Refusal> {
    let not_found = || {
        let message = "No message with that id was found. Check `reply_to`, or leave it out.";
        Refusal::new(Code::NotFound, message)
    };
    let event =
        courier.look_up(channel, Wanted::Event(parent)).await?.pop().ok_or_else(not_found)?;
    let kind = event.kind.as_u16();
    let in_forum = FORUM_KINDS.contains(&kind);
    let its_channel = channel_of(&event).filter(|_| in_forum || CHAT_KINDS.contains(&kind));
    let allowed: Channels = courier.call.caller.channels(BUZZ, courier.call.tool);
    match its_channel {
        Some(same) if same == channel => {
            Ok(Reply { root: root_of(&event), parent, in_forum, broadcast })
        }
        Some(other) if allowed.contains(&other) => {
            let message = format!("That message is in channel {other}. Reply to it there.");
            Err(Refusal::new(Code::InvalidChannel, message))
        }
        // An event outside the rules answers as one that does not exist.
        _ => Err(not_found()),
    }
}

fn channel_of(event: &Event) -> Option<ChannelId> {
    tags(event, "h").find_map(|tag| tag.first()?.parse().ok())
}

/// As the relay sees it: a `root` marker counts only beside a `reply`, and the last of each wins.
fn root_of(parent: &Event) -> EventId {
    let marked = |wanted: &str| {
        tags(parent, "e").rev().find_map(|tag| match tag {
            [id, _, marker, ..] if marker == wanted => parse_event_id(id),
            _ => None,
        })
    };
    marked("reply").map_or(parent.id, |reply| marked("root").unwrap_or(reply))
}
