//! Passing on the lines that a server writes.

use std::pin::pin;
use std::time::Duration;

use tokio::io::AsyncBufRead;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::modules::gateway::upstream::Incoming;
use crate::protocol::budget::{Charged, Share};
use crate::protocol::{Line, Lines};

/// Ends with its input, or when a very large line goes on for longer than `limit`.
pub async fn pass_on(
    mut lines: Lines<impl AsyncBufRead + Unpin>,
    incoming: &mpsc::Sender<Incoming>,
    share: &Share,
    limit: Duration,
) -> &'static str {
    let (mut is_skipping, mut overdue, mut check) = (false, 0, pin!(sleep(limit / 2)));
    lines.held = share.reservation();
    loop {
        let line = tokio::select! {
            line = lines.next() => line,
            () = &mut check => {
                check.as_mut().reset(Instant::now() + limit / 2);
                // Other messages wait while a line has the overdraft.
                overdue = if is_skipping || lines.held.is_overdrawn() { overdue + 1 } else { 0 };
                if overdue > 2 { return "it wrote a line that does not end" } else { continue }
            }
        };
        overdue = 0;
        is_skipping = matches!(line, Ok(Some(Line::TooLong(_))));
        let message = match line {
            Ok(Some(Line::Whole(bytes))) => {
                Incoming::Message(Charged(bytes, lines.held.take()), None)
            }
            Ok(Some(Line::TooLong(start))) => Incoming::Oversized(start),
            Ok(Some(Line::Tail(end))) => Incoming::OversizedEnd(end),
            Ok(None) | Err(_) => return "its output ended",
        };
        let _ = incoming.send(message).await;
    }
}
