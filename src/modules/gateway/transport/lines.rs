//! Passing on the lines that a server writes.

use std::time::Duration;

use tokio::io::AsyncBufRead;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::modules::gateway::upstream::Incoming;
use crate::protocol::{Line, Lines};

/// Ends with its input, or when an oversized line goes on for longer than `limit`.
pub async fn pass_on(
    mut lines: Lines<impl AsyncBufRead + Unpin>,
    incoming: &mpsc::Sender<Incoming>,
    limit: Duration,
) -> &'static str {
    let mut is_skipping = false;
    loop {
        let line = tokio::select! {
            line = lines.next() => line,
            () = async { sleep(limit).await }, if is_skipping => return "it wrote a line that does not end",
        };
        is_skipping = matches!(line, Ok(Some(Line::TooLong(_))));
        let message = match line {
            Ok(Some(Line::Whole(bytes))) => Incoming::Message(bytes, None),
            Ok(Some(Line::TooLong(start))) => Incoming::Oversized(start),
            Ok(Some(Line::Tail(end))) => Incoming::OversizedEnd(end),
            Ok(None) | Err(_) => return "its output ended",
        };
        let _ = incoming.send(message).await;
    }
}
