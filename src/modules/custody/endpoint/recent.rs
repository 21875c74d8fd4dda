//! Walking back through a channel's recent events, in pages that any relay returns whole.

use nostr::event::Event;

use crate::engine::Permit;
use crate::modules::custody::pages::SILENT_ROW_LIMIT;
use crate::os;
use crate::protocol::budget::{Share, SharedReservation};
use crate::relay::{Connection, Failure, Lookup, MAX_ROWS, Rejection, Relay};

/// The second is for when the first comes to too many bytes.
const PAGE_SIZES: [usize; 2] = [200, 20];
/// No relay that we follow takes an event that is dated later than this from now.
const MAX_SECONDS_AHEAD: u64 = 24 * 60 * 60;
const TOO_MUCH: Failure = Failure::Rejected(Rejection::TOO_MUCH);

/// Shows `take` each event from `since` on, perhaps twice, until it returns false.
/// If some events were not seen, it returns a second that none of those is later than.
pub async fn walk(
    relay: &Relay,
    connection: &Connection,
    permit: &Permit<Lookup>,
    since: u64,
    share: &Share,
    mut take: impl FnMut(Event) -> bool,
) -> Result<Option<u64>, Failure> {
    let held = SharedReservation::new(share);
    let ask = |since, until, limit| {
        // One page is held at a time.
        drop(held.take());
        relay.in_time(connection.page(permit, (since, until), limit, &held))
    };
    let (mut until, [mut size, small]) = (os::now().unix_seconds() + MAX_SECONDS_AHEAD, PAGE_SIZES);
    while until >= since {
        let mut page = match ask(since, until, size).await {
            Err(TOO_MUCH | Failure::NoRoom) if size > small => {
                size = small;
                continue;
            }
            Err(TOO_MUCH | Failure::NoRoom) => return Ok(Some(until)),
            page => page?,
        };
        // A full page looks shorter when some of it failed verification.
        let (is_last, newest) = (page.len() < size / 2, until);
        until = page.iter().map(|event| event.created_at.as_secs()).min().unwrap_or(until);
        if until == newest && !is_last {
            // A filter cannot start inside a second.
            page = match ask(until, until, MAX_ROWS).await {
                Ok(second) if second.len() < SILENT_ROW_LIMIT * 9 / 10 => second,
                Ok(_) | Err(TOO_MUCH | Failure::NoRoom) => return Ok(Some(newest)),
                Err(failure) => return Err(failure),
            };
            until = until.saturating_sub(1);
        }
        if !page.into_iter().all(&mut take) {
            return Ok(Some(newest));
        }
        if is_last {
            break;
        }
    }
    Ok(None)
}
