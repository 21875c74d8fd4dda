//! Walking back through a channel's recent events, in pages that any relay returns whole.

use std::time::Duration;

use nostr::event::Event;
use tokio::time::timeout;

use crate::engine::Permit;
use crate::modules::custody::pages::LATER_MOST_ROWS;
use crate::os;
use crate::relay::{Connection, Failure, Lookup, MAX_ROWS, Rejection};

/// The second is for when the first comes to too many bytes.
const PAGE_SIZES: [usize; 2] = [200, 20];
/// No relay that we follow takes an event that is dated later than this from now.
const MAX_SECONDS_AHEAD: u64 = 24 * 60 * 60;

pub(super) enum Walk {
    Whole,
    /// Some events of this second or before it were not seen.
    CutAt(u64),
}

/// Shows `take` each event from `since` on, perhaps twice, until it has had enough.
pub(super) async fn walk(
    connection: &Connection,
    permit: &Permit<Lookup>,
    since: u64,
    page_timeout: Duration,
    mut take: impl FnMut(Event) -> bool,
) -> Result<Walk, Failure> {
    let ask = async |seconds, limit| {
        timeout(page_timeout, connection.page(permit, seconds, limit))
            .await
            .unwrap_or(Err(Failure::Lost))
    };
    let (mut until, [mut size, small]) = (os::now().unix_seconds() + MAX_SECONDS_AHEAD, PAGE_SIZES);
    while until >= since {
        let mut page = match ask(since..=until, size).await {
            Err(Failure::Rejected(Rejection::TOO_MUCH)) if size > small => {
                size = small;
                continue;
            }
            Err(Failure::Rejected(Rejection::TOO_MUCH)) => return Ok(Walk::CutAt(until)),
            page => page?,
        };
        // A full page looks shorter when some of it was not believed.
        let (is_last, newest) = (page.len() < size / 2, until);
        until = page.iter().map(|event| event.created_at.as_secs()).min().unwrap_or(until);
        if until == newest && !is_last {
            // A filter cannot start inside a second.
            page = match ask(until..=until, MAX_ROWS).await {
                Ok(second) if second.len() < LATER_MOST_ROWS * 9 / 10 => second,
                Ok(_) | Err(Failure::Rejected(Rejection::TOO_MUCH)) => {
                    return Ok(Walk::CutAt(newest));
                }
                Err(failure) => return Err(failure),
            };
            until = until.saturating_sub(1);
        }
        if !page.into_iter().all(&mut take) {
            return Ok(Walk::CutAt(newest));
        }
        if is_last {
            break;
        }
    }
    Ok(Walk::Whole)
}
